"""What every solver of a policy's linear system offers to the rule in `lpmdp.linalg.policy_system` that picks one.

Work is counted in sweeps: products of the policy's matrix with a vector. Progress is counted in digits: the powers of
ten by which the residual has fallen.
"""

from math import inf, log10
from typing import NamedTuple, Protocol

from lpmdp.arrays import Floats

LEAST_REDUCTION = 1e-12
"""No iterative solver reduces a residual by more in one go: its recurrences lose the remaining digits to rounding."""


class Budget(NamedTuple):
    """The work that a solver may spend: ``setup``, and ``per_digit`` for each digit, but at most ``limit``."""

    setup: float
    per_digit: float = 0.0
    limit: float = inf

    def for_reduction(self, reduction: float) -> float:
        """The work allowed once the residual is ``reduction`` times the first. The digit under way counts too."""
        digits = -log10(min(max(reduction, LEAST_REDUCTION), 1))
        return min(self.setup + self.per_digit * (digits + 1), self.limit)


class Attempt(NamedTuple):
    """What a solver achieved within its budget."""

    solution: Floats
    residual: Floats | None
    """The residual that is left, or ``None`` if the reduction asked for was reached."""
    work: float


class LinearSolver(Protocol):
    """A solver that has been set up for one `SystemMatrix`."""

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        """Reduces the residual by the factor ``reduction``, but stops as soon as its work exceeds the budget."""
