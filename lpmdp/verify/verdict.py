"""What the checker finds."""

from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from typing import Any, Literal

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.verify.proof import Proof


@dataclass(frozen=True)
class Certificate:
    """What has been proven about a solution, allowing for the rounding of float64.

    Attributes
    ----------
    bound
        No policy that meets the limits does better.
    gap
        The distance from the objective to ``bound``. What the policy truly earns is also this near the objective.
    value_error
        No finite entry of ``values`` is further from the truth.
    kind
        ``"duality"``; ``"bounds"`` if both sides are proven but need not meet; or ``"solver"`` if the bound is a
        solver's word and only the policy has been checked.
    lower, upper
        When maximising, the policy earns at least ``lower``, and ``upper`` is ``bound``. When minimising, ``lower`` is
        ``bound``, and the policy costs at most ``upper``.
    """

    bound: float
    gap: float
    value_error: float
    kind: Literal["duality", "bounds", "solver"]
    lower: float
    upper: float

    @classmethod
    def around(cls, objective: Any, sign: int, gap: Any, error: Any, value_error: Any, kind: Any) -> "Certificate":
        """For a policy that earns ``objective`` to within ``error``, while none does better by more than ``gap``."""
        bound, earned = objective + sign * gap, objective - sign * error
        return cls(bound, gap, value_error, kind, *((earned, bound) if sign > 0 else (bound, earned)))


class Refusal(Enum):
    """Why a candidate was not accepted."""

    LIMIT = auto()
    """The policy is not proven to meet a limit."""
    GAP = auto()
    """The bound is too far from what the policy earns. That includes a candidate that passes, but is not yet tight."""
    POLICY = auto()
    """The policy is not one that the criterion admits, or a value is not finite."""
    DENOMINATOR = auto()
    """The policy is not proven to keep the denominator of a ratio positive."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """The checker's findings, in the user's sense of the objective.

    Attributes
    ----------
    failure, refusal
        Why the proof is not accepted, if it is not, in words and in kind.
    tight
        Whether the gap is small on the scale of the start, and not only of the largest value.
    passing_tolerance
        The tolerance at which a proof that has failed would pass.
    values, errors
        The policy's value in each state, as maximised and without the objective's constant, and a bound on the errors.
    usage, size
        With limits: what the policy uses of each, and a lower bound on the size of the objective's terms.
    denominators
        What the policy collects of the denominator of each of the question's ``ratios``.
    """

    proof: Proof
    objective: float
    certificate: Certificate
    failure: str | None = None
    refusal: Refusal = Refusal.GAP
    tight: bool = False
    passing_tolerance: float = inf
    values: Floats = field(default_factory=lambda: np.zeros(0))
    errors: Floats | float = inf
    usage: dict[str, Any] = field(default_factory=dict)
    size: float = 0.0
    denominators: dict[str | None, float] = field(default_factory=dict)

    @classmethod
    def failed(cls, proof: Proof, sign: int, failure: str, refusal: Refusal) -> "Verdict":
        """For a proof that gives no bounds at all."""
        return cls(proof, np.nan, Certificate(sign * inf, inf, inf, "duality", -inf, inf), failure, refusal)
