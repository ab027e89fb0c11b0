"""The answer to a partially observed question."""

import html
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from lpmdp.pomdp.policy import BeliefPolicy
from lpmdp.quantities import Quantity

_ADVICE = {
    "time limit": "the time limit ran out. Raise time_limit to narrow the gap",
    "interrupt": "the search was interrupted",
    "size": "the search reached its limit on memory",
    "precision": "the gap stopped narrowing. Raise the tolerance",
}


@dataclass(frozen=True, eq=False, repr=False)
class BeliefSolution:
    """A policy, and two numbers that enclose the optimum however the search ended.

    Attributes
    ----------
    objective
        What ``policy`` is sure to earn from the start, in expectation; when minimising, the most that it costs.
    bound
        What no policy can beat.
    stopped_by
        ``None`` if the bounds met. Otherwise ``"time limit"``, ``"interrupt"``, ``"size"`` or ``"precision"``.
    quantity, maximized, criterion
        The question.
    """

    objective: float
    bound: float
    policy: BeliefPolicy
    stopped_by: str | None
    seconds: float
    quantity: Quantity
    maximized: bool
    criterion: Any

    @property
    def converged(self) -> bool:
        """Whether the gap is within ``tolerance * max(1, |bound|)``."""
        return self.stopped_by is None

    @property
    def gap(self) -> float:
        """The most by which the policy can fall short of the best."""
        return abs(self.bound - self.objective)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"criterion": self.criterion.tabulated(self.policy.pomdp.mdp)}

    def __str__(self) -> str:
        # Each number is rounded away from the other, so that the printed ones are bounds too.
        low, high = sorted((self.objective, self.bound))
        ends = [f"at least {_rounded(low, ROUND_FLOOR)}", f"at most {_rounded(high, ROUND_CEILING)}"]
        own, best = ends if self.maximized else ends[::-1]
        lines = [
            f"{'Maximize' if self.maximized else 'Minimize'} {self.quantity} under {self.criterion}",
            f"  this policy   {own}",
            f"  any policy    {best}",
            f"  first action  {self.policy.action(self.policy.start)}",
        ]
        if self.stopped_by is None:
            return "\n".join([*lines, "The bounds met, within the tolerance."])
        return "\n".join([*lines, f"The bounds did not meet, by {self.gap:.3g}: {_ADVICE[self.stopped_by]}."])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def _rounded(value: float, direction: str) -> str:
    # First to 11 digits, or the allowance for rounding would turn an exact 2 into 1.99999.
    return f"{float(Context(prec=6, rounding=direction).create_decimal(f'{value:.11g}')) + 0:.6g}"
