"""The limits of an occupancy LP as inequalities, which is the form that the small LPs of this package take."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.tolerances import CANCELLED, EVALUATION, LIMIT


@dataclass(frozen=True, eq=False)
class Inequalities:
    """The limits as ``sign * total[row] <= sign * level[row]``. An equality gives two inequalities.

    Attributes
    ----------
    bounds, levels, sides
        For each limit: its bound as given, that bound less the row's constant, and its `Row.side`.
    rows, signs
        For each inequality: its limit and its sign.
    """

    bounds: Floats
    levels: Floats
    sides: Ints
    rows: Ints
    signs: Floats

    @classmethod
    def of(cls, lp: OccupancyLP) -> Self:
        bounds, sides = np.array([row.bound for row in lp.rows[1:]], float), np.array([row.side for row in lp.rows[1:]])
        caps, floors = np.flatnonzero(sides >= 0), np.flatnonzero(sides <= 0)
        signs = np.repeat([1.0, -1.0], [len(caps), len(floors)])
        return cls(bounds, bounds - lp.constants[1:], sides, np.concatenate([caps, floors]), signs)

    def tightened(self, share: float, sizes: Floats | float) -> Self:
        """The limits with each cap and floor moved inward by this share of its bound, or more where its terms cancel.

        A total is evaluated to `EVALUATION` of the ``sizes`` of its terms, however near to 0 its bound is.
        """
        scales = np.maximum(np.abs(self.bounds), EVALUATION / LIMIT * sizes)
        return replace(self, levels=self.levels - share * self.sides * scales)

    def units(self, otherwise: Floats | float = 1.0) -> Floats:
        """What each limit is divided by, so that a solver's absolute tolerance becomes a relative one.

        It is the size of the bound. For a bound of 0 it is ``otherwise``, or 1 if that is 0 or infinite.
        """
        units = np.where(self.bounds != 0, np.abs(self.bounds), otherwise)
        return np.where((units > 0) & (units < np.inf), units, 1.0)

    def excess(self, totals: Floats, sizes: Floats, share: Floats | float = 1.0) -> Floats:
        """By how much these totals exceed a share of each level. An excess within rounding is returned as 0."""
        over = totals[..., 1:] - np.multiply.outer(share, self.levels)
        over[np.abs(over) <= CANCELLED * sizes[..., 1:]] = 0
        excess: Floats = over[..., self.rows] * self.signs
        return excess

    def prices(self, duals: Floats) -> Floats:
        """The price of each limit, given the dual of each inequality."""
        return add_up(self.rows, self.signs * np.maximum(duals, 0), len(self.sides))

    def duals(self, prices: Floats) -> Floats:
        """The dual of each inequality, given the price of each limit."""
        duals: Floats = np.maximum(prices[self.rows] * self.signs, 0)
        return duals
