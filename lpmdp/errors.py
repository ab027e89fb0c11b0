"""Every way in which lpmdp declines to answer."""

from collections.abc import Mapping, Sequence
from typing import Any


class LpmdpError(Exception):
    """The base of all of lpmdp's errors."""


class ModelError(LpmdpError, ValueError):
    """Bad input. The message names the place, the number and the remedy."""


class UnsupportedError(LpmdpError):
    """A question that lpmdp cannot answer rightly. The message names one that it can."""


class UnboundedError(LpmdpError):
    """The optimum from the start is infinite. The message names the loop."""


class InfeasibleError(LpmdpError):
    """No policy meets the limits, by a proof checked on the model.

    Attributes
    ----------
    clash
        The names of limits that cannot hold together, none of which can be left out.
    relaxations
        For each limit that could mend the question alone, the nearest bound that would.
    proof
        What `lpmdp.verify` needs to check that the question has no policy. With ``deterministic=True`` it is ``None``
        if only the solver's search shows that.
    """

    def __init__(
        self, message: str, clash: Sequence[str] = (), relaxations: Mapping[str, float] | None = None, proof: Any = None
    ):
        super().__init__(message)
        self.clash = tuple(clash)
        self.relaxations = dict(relaxations or {})
        self.proof = proof


class ProofError(LpmdpError):
    """A proof does not hold for this model and question. The message names the step that fails."""


class ConvergenceError(LpmdpError):
    """Time or precision ran out.

    Attributes
    ----------
    bounds
        The narrowest interval found that holds the optimum from the start.
    solution
        With ``deterministic=True``, the `Solution` of the best policy found that meets the limits, or else ``None``.
        The ``bounds`` are then its certificate's ``lower`` and ``upper``.
    """

    def __init__(self, message: str, bounds: tuple[float, float] = (float("-inf"), float("inf")), solution: Any = None):
        super().__init__(message)
        self.bounds = bounds
        self.solution = solution

    @property
    def policy(self) -> Any:
        """The policy of ``solution``, or ``None``."""
        return None if self.solution is None else self.solution.policy
