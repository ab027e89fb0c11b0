"""The smaller records inside a solution."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.pickling import Picklable


@dataclass(frozen=True, eq=False)
class LimitResult(Picklable):
    """How a solution stands against one limit. For `each_period` the numbers are arrays.

    Attributes
    ----------
    value
        What the policy uses.
    slack
        How much room is left: 0 if the limit binds.
    price
        The change in the objective for one unit more of the bound. At a corner it lies between the two slopes.
        A deterministic solution has none.
    """

    relation: str
    value: Any
    bound: Any
    slack: Any
    price: Any
    _ranging: Callable[[], Floats] | None = field(default=None, repr=False)

    @cached_property
    def price_range(self) -> tuple[Any, Any] | None:
        """The least and the greatest bound at which the price still holds, if the other bounds stay as they are.

        It takes further solves, so it is found on first use. Only the plain LP has one.
        """
        if self._ranging is None:
            return None
        low, high = self._ranging().T
        return (frozen(low), frozen(high)) if np.ndim(self.bound) else (float(low[0]), float(high[0]))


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
