"""The smaller records inside a solution."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class LimitResult:
    """How a solution stands against one limit. For `each_period` the numbers are arrays.

    Attributes
    ----------
    value
        What the policy uses.
    slack
        How much room is left: 0 if the limit binds.
    price
        The change in the objective for one unit more of the bound. At a corner it lies between the two slopes.
    """

    relation: str
    value: Any
    bound: Any
    slack: Any
    price: Any


@dataclass(frozen=True)
class Stats:
    """What a solve did.

    Attributes
    ----------
    residuals
        The error bound after each iteration, or with limits the estimated gap.
    repairs
        What the named method got wrong, and how it was put right.
    """

    seconds: float
    residuals: tuple[float, ...]
    repairs: tuple[str, ...] = ()

    @property
    def iterations(self) -> int:
        return len(self.residuals)
