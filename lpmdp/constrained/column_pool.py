"""Column generation for a series of related problems, which share the policies found so far.

Each problem weights the rows of one process in its own way, and holds only some of the limits.
"""

from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Mask
from lpmdp.constrained.master import FLATTERY, SMOOTHING, Bounds, Column
from lpmdp.constrained.pricing import Pricer
from lpmdp.criteria.base import OccupancyLP
from lpmdp.errors import ConvergenceError
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.small import maximise
from lpmdp.tolerances import LIMIT, TERMS

_STARTS = 256  # the policies of a large model that are kept for later searches to start from


class Point(NamedTuple):
    """What a blend of policies adds to each row, and the size of the terms in those sums."""

    totals: Floats
    sizes: Floats


class _MasterSolution(NamedTuple):
    point: Point
    easing: float
    duals: Floats


class ColumnPool:
    """Masks are over the process's limit rows.

    Attributes
    ----------
    accuracy
        How near the optimum an answer is, relative to the size of its terms.
    solves
        How many times dynamic programming has run.
    """

    def __init__(self, lp: OccupancyLP):
        self.lp, self.bounds = lp, Bounds(lp)
        self.accuracy, self.solves = TERMS if lp.modest else LIMIT / 4, 0
        self._columns: list[Column] = []
        self._pricer = Pricer(lp, proven=True)
        self._leeway = 0.0
        self._price(np.zeros(1))  # any policy, to begin with

    def meets(self, held: Mask) -> bool:
        """Whether some blend meets these limits. `best` and `nearest` may then hold them."""
        if not held.any():
            return True
        easing = self._generate(np.zeros(len(held) + 1), held, self._units() * held, LIMIT / 100, True).easing
        self._leeway = easing if easing < LIMIT else 0.0
        return easing < LIMIT

    def best(self, weights: Floats, held: Mask) -> Point:
        """The blend with the largest weighted sum of the rows. Raises `Unbounded` if there is none."""
        if held.any():
            return self._generate(weights, held, np.zeros(len(held)), self.accuracy).point
        column = self._price(weights)[0]
        self._columns = self._columns[-1 if self.lp.modest else -_STARTS :]
        if column.shares is not None:
            raise Unbounded
        return Point(column.totals, column.sizes)

    def nearest(self, eased: Mask, held: Mask) -> Point:
        """The blend that exceeds the worst of the eased limits least, and meets the others."""
        give = self._units()[eased].max() * eased
        return self._generate(np.zeros(len(held) + 1), held | eased, give, self.accuracy).point

    def _generate(
        self, weights: Floats, held: Mask, give: Floats, accuracy: float, deciding: bool = False
    ) -> _MasterSolution:
        """Maximises ``weights @ totals - t`` where each held limit may be exceeded by ``t * give``."""
        bounds, master_solution, smoothing = self.bounds, None, 0.0
        centre, ceiling = np.zeros(len(bounds.rows)), np.inf
        for _ in range(500 + 200 * len(held)):
            monitor.check()
            if (latest := self._master(weights, held, give)) is None:
                break
            master_solution = latest
            value = weights @ master_solution.point.totals - master_solution.easing
            size = np.abs(weights) @ master_solution.point.sizes + master_solution.easing
            if give.any() and master_solution.easing <= (accuracy if deciding else 0):
                break
            if ceiling - value <= accuracy * size or (deciding and ceiling < -1000 * LIMIT):
                break
            duals = master_solution.duals + smoothing * (centre - master_solution.duals)
            prices = bounds.prices(duals)
            column, new = self._price(weights - np.append(0, prices))
            room = weights @ column.totals - prices @ (column.totals[1:] - bounds.levels)
            if column.shares is None and room < ceiling:
                centre, ceiling = duals, room
            if not new and not smoothing:
                break
            smoothing = SMOOTHING if new and ceiling < np.inf else 0.0
        if master_solution is None:
            raise ConvergenceError("float64 is too coarse to trade these limits off. Loosen them a little.")
        return master_solution

    def _master(self, weights: Floats, held: Mask, give: Floats) -> _MasterSolution | None:
        bounds, columns = self.bounds, self._columns
        active = held[bounds.rows]
        rows, n, m = bounds.rows[active], len(columns), int(active.sum())
        totals, sizes = np.array([c.totals for c in columns]), np.array([c.sizes for c in columns])
        policies, units = np.array([column.shares is None for column in columns], float), self._units()[rows]
        excess = bounds.excess(totals, sizes, policies).T[active]
        excess = (excess - FLATTERY * (1 - policies) * sizes.T[rows + 1]) / units[:, None]
        matrix = np.block([[excess, -(give[rows] / units)[:, None], np.eye(m)], [policies, np.zeros(m + 1)]])
        worth = totals @ weights
        worth[np.abs(worth) <= TERMS * (1 - policies) * (sizes @ np.abs(weights))] = 0  # a loop that breaks even
        right = np.append(self._leeway * ((bounds.stated != 0) & (give == 0))[rows], 1)
        guess = np.append(np.zeros(m), worth[policies > 0].max())
        if (vertex := maximise(np.concatenate([worth, [-1], np.zeros(m)]), matrix, right, guess)) is None:
            return None
        shares, duals = vertex.x[:n], np.zeros(len(active))
        duals[active] = np.maximum(vertex.duals[:m], 0) / units
        if n > (most := 100 + 20 * m):
            self._columns = [c for k, c in enumerate(columns) if shares[k] > 0 or k >= n - most // 2]
        return _MasterSolution(Point(shares @ totals, shares @ sizes), float(vertex.x[n]), duals)

    def _units(self) -> Floats:
        """Each limit is measured by its bound, or if that is 0 by the least that any policy uses of it."""
        sizes = np.array([column.sizes[1:] for column in self._columns])
        least, stated = sizes.min(axis=0, where=sizes > 0, initial=np.inf), np.abs(self.bounds.stated)
        return np.where(stated > 0, stated, np.where(least < np.inf, least, 1))

    def _price(self, weights: Floats) -> tuple[Column, bool]:
        """Adds the best column for these weights, and says whether it is new."""
        self.solves += 1
        self._pricer.resume(self._columns, weights)
        self._pricer.precision = max(self.accuracy / 100, TERMS)
        column = self._pricer.best(weights, self.accuracy)
        column.visits = None  # no policy is made from these columns
        new = all(self.lp.comm.anyone(not np.array_equal(known.steps, column.steps)) for known in self._columns)
        if new:
            self._columns.append(column)
        return column, new
