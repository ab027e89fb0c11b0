"""Dantzig-Wolfe decomposition for a series of related problems, which share one pool of columns.

Each problem maximises its own weighted sum of the rows of one occupancy LP, subject to some of the limits. A policy's
flow is a valid column in all of them. The results are totals and not policies, and are not certified.
"""

from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Mask
from lpmdp.constrained.master import RAY_BONUS, SMOOTHING, Bounds, Column
from lpmdp.constrained.pricing import Pricer
from lpmdp.errors import ConvergenceError
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.small import maximise
from lpmdp.tolerances import LIMIT, TERMS

_WARM_STARTS = 256  # the policies of a large model that are kept to warm-start later pricing


class Point(NamedTuple):
    """Each row's total under a convex combination of policies, and the size of the terms in those sums."""

    totals: Floats
    sizes: Floats


class _MasterSolution(NamedTuple):
    point: Point
    violation: float
    duals: Floats


class ColumnPool:
    """The columns found so far, and the problems solved over them. Masks are over the LP's limit rows.

    Attributes
    ----------
    accuracy
        How near the optimum an answer is, relative to the size of its terms.
    solves
        How many times dynamic programming has run.
    """

    def __init__(self, lp: OccupancyLP):
        self.lp, self.bounds = lp, Bounds(lp)
        self.accuracy = TERMS if lp.modest else LIMIT / 4
        self.solves = 0
        self._columns: list[Column] = []
        self._pricer = Pricer(lp, proven=True)
        self._relaxation = 0.0
        self._price(np.zeros(1))  # any policy, to begin with

    def meets(self, held: Mask) -> bool:
        """Phase I: whether these limits can be met together. If so, `best` and `nearest` may hold them."""
        if not held.any():
            return True
        no_objective = np.zeros(len(held) + 1)
        violation = self._generate(
            no_objective, held, self._units() * held, LIMIT / 100, feasibility_only=True
        ).violation
        self._relaxation = violation if violation < LIMIT else 0.0
        return violation < LIMIT

    def best(self, weights: Floats, held: Mask) -> Point:
        """The point with the largest weighted sum of the rows, within the held limits. May raise `Unbounded`."""
        if held.any():
            return self._generate(weights, held, np.zeros(len(held)), self.accuracy).point
        column = self._price(weights)[0]
        self._columns = self._columns[-1 if self.lp.modest else -_WARM_STARTS :]
        if column.ray is not None:
            raise Unbounded
        return Point(column.totals, column.sizes)

    def nearest(self, eased: Mask, held: Mask) -> Point:
        """The point that minimises the largest violation of the ``eased`` limits, and meets the ``held`` ones."""
        elasticity = self._units()[eased].max() * eased
        return self._generate(np.zeros(len(held) + 1), held | eased, elasticity, self.accuracy).point

    def _generate(
        self, weights: Floats, held: Mask, elasticity: Floats, accuracy: float, feasibility_only: bool = False
    ) -> _MasterSolution:
        """Maximises ``weights @ totals - t``, where each held limit may be exceeded by ``t * elasticity``.

        With ``feasibility_only`` it stops as soon as it is clear whether the violation ``t`` can be 0.
        """
        bounds = self.bounds
        solution = None
        smoothing = 0.0
        centre = np.zeros(len(bounds.rows))  # the duals with the least Lagrangian bound so far
        least_bound = np.inf
        for _ in range(500 + 200 * len(held)):
            monitor.check()
            if (latest := self._master(weights, held, elasticity)) is None:
                break
            solution = latest
            value = weights @ solution.point.totals - solution.violation
            size = np.abs(weights) @ solution.point.sizes + solution.violation
            if elasticity.any() and solution.violation <= (accuracy if feasibility_only else 0):
                break
            if least_bound - value <= accuracy * size or (feasibility_only and least_bound < -1000 * LIMIT):
                break
            duals = solution.duals + smoothing * (centre - solution.duals)
            prices = bounds.prices(duals)
            column, new = self._price(weights - np.append(0, prices))
            lagrangian = weights @ column.totals - prices @ (column.totals[1:] - bounds.levels)
            if column.ray is None and lagrangian < least_bound:
                centre, least_bound = duals, lagrangian
            if not new and not smoothing:
                break
            smoothing = SMOOTHING if new and least_bound < np.inf else 0.0
        if solution is None:
            raise ConvergenceError("float64 is too coarse to trade these limits off. Loosen them a little.")
        return solution

    def _master(self, weights: Floats, held: Mask, elasticity: Floats) -> _MasterSolution | None:
        """Solves the restricted master, and drops old unused columns if there are many."""
        bounds, columns = self.bounds, self._columns
        active = held[bounds.rows]
        rows = bounds.rows[active]
        n, m = len(columns), int(active.sum())
        totals, sizes = np.array([c.totals for c in columns]), np.array([c.sizes for c in columns])
        convexity = np.array([column.ray is None for column in columns], float)
        units = self._units()[rows]
        excess = bounds.excess(totals, sizes, convexity).T[active]
        excess = (excess - RAY_BONUS * (1 - convexity) * sizes.T[rows + 1]) / units[:, None]
        matrix = np.block([[excess, -(elasticity[rows] / units)[:, None], np.eye(m)], [convexity, np.zeros(m + 1)]])
        objective = totals @ weights
        objective[np.abs(objective) <= TERMS * (1 - convexity) * (sizes @ np.abs(weights))] = (
            0  # a ray that breaks even
        )
        right = np.append(self._relaxation * ((bounds.stated != 0) & (elasticity == 0))[rows], 1)
        guess = np.append(np.zeros(m), objective[convexity > 0].max())
        if (vertex := maximise(np.concatenate([objective, [-1], np.zeros(m)]), matrix, right, guess)) is None:
            return None
        column_weights = vertex.x[:n]
        duals = np.zeros(len(active))
        duals[active] = np.maximum(vertex.duals[:m], 0) / units
        most = 100 + 20 * m
        if n > most:
            self._columns = [c for k, c in enumerate(columns) if column_weights[k] > 0 or k >= n - most // 2]
        return _MasterSolution(Point(column_weights @ totals, column_weights @ sizes), float(vertex.x[n]), duals)

    def _units(self) -> Floats:
        """The scale of each limit: its bound, or if that is 0 the least non-zero size that it has in any column."""
        sizes = np.array([column.sizes[1:] for column in self._columns])
        least = sizes.min(axis=0, where=sizes > 0, initial=np.inf)
        stated = np.abs(self.bounds.stated)
        return np.where(stated > 0, stated, np.where(least < np.inf, least, 1))

    def _price(self, weights: Floats) -> tuple[Column, bool]:
        """Adds the best column for these weights, and says whether it is new."""
        self.solves += 1
        self._pricer.resume(self._columns, weights)
        self._pricer.precision = max(self.accuracy / 100, TERMS)
        column = self._pricer.best(weights, self.accuracy)
        column.visits = None  # no policy is made from these columns
        new = all(
            self.lp.comm.any_rank(not np.array_equal(known.pair_deltas, column.pair_deltas)) for known in self._columns
        )
        if new:
            self._columns.append(column)
        return column, new
