"""The restricted master LP of Dantzig-Wolfe decomposition.

Maximise ``sum_j w_j r_j`` over ``w >= 0``, subject to the limits ``sum_j w_j c_j <= d`` and to the convexity row, by
which the policies' weights sum to 1. Column ``j`` holds the totals of a deterministic policy, or of an extreme ray,
which has no entry in the convexity row. Every solution is a feasible flow, so its value is at most the optimum.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.dp.proper import UnboundedRay
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.small import maximise
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

SMOOTHING = 0.6  # dual smoothing: the weight of the best prices so far, which damps the oscillation of the master's
_RECENT = 16  # only this many of the latest columns keep their flows, to save memory
# A ray is made to look better by this share of its size, so that at the master's prices it loses despite rounding.
RAY_BONUS = 10 * TERMS


@dataclass(eq=False)
class Column:
    """A deterministic policy's flow, or an extreme ray: a circulation that can carry any amount of flow.

    Attributes
    ----------
    pair_deltas
        The pairs that it plays, delta-encoded in the smallest integer type that fits.
    totals, sizes
        What it adds to each row, and the size of the terms in that sum.
    ray
        For an extreme ray, the flow through each of its pairs. ``None`` for a policy.
    visits
        A policy's flow through each state, unless it has been dropped to save memory.
    """

    pair_deltas: Ints
    totals: Floats
    sizes: Floats
    ray: Floats | None = None
    visits: Floats | None = None

    @classmethod
    def of(cls, lp: OccupancyLP, pairs: Ints, flow: Floats) -> "Column":
        pair_deltas = np.diff(pairs, prepend=0)
        return cls(pair_deltas.astype(np.min_scalar_type(pair_deltas.max())), *lp.totals(pairs, flow))

    @classmethod
    def of_ray(cls, lp: OccupancyLP, ray: UnboundedRay) -> "Column":
        return replace(cls.of(lp, ray.pairs, ray.shares), ray=ray.shares)

    @property
    def rule(self) -> DecisionRule:
        return DecisionRule(np.cumsum(self.pair_deltas, dtype=np.intp))


class MasterSolution(NamedTuple):
    """A solution of the restricted master. ``parts`` has the columns in use with their weights, heaviest first."""

    parts: list[tuple[float, Column]]
    prices: Floats
    value: float
    """The objective. In phase I it is minus the largest relative violation of a limit."""
    size: float
    """The size of the objective's terms."""
    zero_bound_binds: bool = False
    """Whether a limit has a bound of 0, no column is below that bound, and its price is not 0."""

    @property
    def rays(self) -> list[Column]:
        return [column for _, column in self.parts if column.ray is not None]


class Bounds:
    """The limits as inequalities ``sign * total[row] <= sign * level[row]``. An equality gives two.

    Attributes
    ----------
    stated, levels, sides
        For each limit: its bound as given, that bound less the row's constant, and its `Row.side`.
    rows, signs
        For each inequality: its limit and its sign.
    """

    def __init__(self, lp: OccupancyLP):
        limits = lp.rows[1:]
        self.stated = np.array([row.bound for row in limits])
        self.levels = self.stated - lp.constants[1:]
        self.sides = np.array([row.side for row in limits])
        self.rows = np.concatenate([np.flatnonzero(self.sides >= 0), np.flatnonzero(self.sides <= 0)])
        self.signs = np.repeat([1.0, -1.0], [np.count_nonzero(self.sides >= 0), np.count_nonzero(self.sides <= 0)])

    def excess(self, totals: Floats, sizes: Floats, convexity: Floats | float = 1.0) -> Floats:
        """By how much these totals exceed each inequality. An excess within rounding is returned as 0.

        ``convexity`` is the entry in the convexity row: 1 for a policy and 0 for a ray.
        """
        over = totals[..., 1:] - np.multiply.outer(convexity, self.levels)
        over[np.abs(over) <= TERMS / 64 * sizes[..., 1:]] = 0
        excess: Floats = over[..., self.rows] * self.signs
        return excess

    def tighten(self, share: float) -> None:
        """Moves each inequality inward by this share of its bound."""
        self.levels = self.levels - share * self.sides * np.abs(self.stated)

    def prices(self, duals: Floats) -> Floats:
        """The price of each limit, given that of each inequality."""
        return add_up(self.rows, self.signs * np.maximum(duals, 0), len(self.sides))

    def duals(self, prices: Floats) -> Floats:
        """The dual of each inequality, given the price of each limit."""
        duals: Floats = np.maximum(prices[self.rows] * self.signs, 0)
        return duals


class Master:
    """The columns found so far. Each row is scaled by its own bound, so that HiGHS sees no tiny numbers."""

    def __init__(self, lp: OccupancyLP):
        self.bounds = Bounds(lp)
        self.columns: list[Column] = []
        self._bonus_on_limits = True
        """Whether a ray's bonus counts the size of its priced limits as well as that of its objective."""
        self.relaxation = 0.0
        """The relative amount by which the limits have had to be relaxed, within their tolerance."""

    def add(self, column: Column) -> bool:
        """Adds the column unless one with the same totals is there already, and says whether it did."""
        if any(
            (known.totals == column.totals).all() and (known.ray is None) == (column.ray is None)
            for known in self.columns
        ):
            return False
        self.columns.append(column)
        if len(self.columns) > _RECENT:
            self.columns[-_RECENT - 1].visits = None
        return True

    def least_violation(self) -> MasterSolution | None:
        """Phase I: minimises the largest violation of a limit. The prices show which limits conflict."""
        matrix, units = self._matrix(RAY_BONUS)
        m = len(units)
        matrix = np.column_stack([matrix, np.append(-np.ones(m), 0)])
        gain = np.append(np.zeros(matrix.shape[1] - 1), -1)
        try:
            vertex = maximise(gain, matrix, np.append(np.zeros(m), 1), np.zeros(m + 1))
        except Unbounded:  # a numerical failure, since the violation cannot be negative
            return None
        if vertex is None:
            return None
        return MasterSolution(self._parts(vertex.x), self.bounds.prices(vertex.duals[:m] / units), -vertex.x[-1], 1.0)

    def best(self, prices: Floats) -> MasterSolution | None:
        """Phase II: the best convex combination that meets the limits, found from a guess at its prices."""
        bounds, columns = self.bounds, self.columns
        matrix, units = self._matrix()
        m = len(units)
        row_weights = np.append(1, np.abs(prices) if self._bonus_on_limits else np.zeros(len(prices)))
        bonuses = [0 if column.ray is None else RAY_BONUS * row_weights @ column.sizes for column in columns]
        objective = np.array([column.totals[0] + bonus for column, bonus in zip(columns, bonuses)])
        gain = np.append(objective, np.zeros(m))
        duals = bounds.duals(prices) * units
        convexity_dual = (objective - duals @ matrix[:m, : len(columns)])[matrix[m, : len(columns)] > 0].max()
        right = np.append(self.relaxation * (bounds.stated != 0)[bounds.rows], 1)
        try:
            vertex = maximise(gain, matrix, right, np.append(duals, convexity_dual))
        except Unbounded:
            if not self._bonus_on_limits:
                raise
            self._bonus_on_limits = False  # two rays may cancel in a limit, and then gain only their bonuses
            return self.best(prices)
        if vertex is None:
            return None
        slack = vertex.x[len(columns) :] > LIMIT
        # A bound of 0 on what cannot be negative excludes every column that uses any, however small its weight.
        none_below = (matrix[:m, : len(columns)] >= 0).all(axis=1)
        zero_bound = (bounds.stated == 0)[bounds.rows] & none_below
        parts = self._parts(vertex.x[: len(columns)] * ~(matrix[:m, : len(columns)][zero_bound] > 0).any(axis=0))
        if not parts:
            return None
        value, size = sum(weight * np.array([column.totals[0], column.sizes[0]]) for weight, column in parts)  # type: ignore[misc]
        duals = np.append(vertex.duals[:m] * ~slack, vertex.duals[m])
        for row in np.flatnonzero(none_below & (duals[:m] > 0) & (right[:m] == 0)):
            # Any higher price is optimal too. The least is the true slope, and a little more avoids ties in rounding.
            duals[row] = 0
            over = np.flatnonzero(matrix[row, : len(columns)])
            slopes = (gain[over] - duals @ matrix[:, over]) / matrix[row, over]
            duals[row] = slopes.max(initial=0) * (1 + 100 * TERMS)
        zero_bound_binds = bool((zero_bound & (duals[:m] > 0)).any())
        return MasterSolution(parts, bounds.prices(duals[:m] / units), value, size, zero_bound_binds)

    def rays_improve(self) -> bool:
        """Whether some sum of rays that uses none of the limits improves the objective by more than rounding."""
        matrix, units = self._matrix()
        matrix[-1] = np.append(1 - matrix[-1, : len(self.columns)], np.zeros(len(units)))  # now the rays sum to 1
        kept = np.append([column.ray is not None for column in self.columns], np.ones(len(units), bool))
        rewards = [column.totals[0] - RAY_BONUS * column.sizes[0] for column in self.columns]
        gain = np.append(rewards, np.zeros(len(units)))[kept]
        vertex = maximise(gain, matrix[:, kept], np.append(np.zeros(len(units)), 1), np.zeros(len(units) + 1))
        return vertex is not None and bool(gain @ vertex.x > 0)

    def _matrix(self, ray_bonus: float = 0.0) -> tuple[Floats, Floats]:
        """The scaled inequalities with their slacks, above the convexity row, and the scale of each inequality."""
        convexity = np.array([column.ray is None for column in self.columns], float)
        totals = np.array([column.totals for column in self.columns])
        sizes = np.array([column.sizes for column in self.columns])
        excess = self.bounds.excess(totals, sizes, convexity).T
        excess -= ray_bonus * (1 - convexity) * sizes.T[self.bounds.rows + 1]
        least = np.abs(excess).min(axis=1, where=excess != 0, initial=np.inf)
        units = np.abs(self.bounds.stated)[self.bounds.rows]
        units = np.where(units > 0, units, np.where(least < np.inf, least, 1))
        m = len(units)
        return np.block([[excess / units[:, None], np.eye(m)], [convexity, np.zeros(m)]]), units

    def _parts(self, weights: Floats) -> list[tuple[float, Column]]:
        """The columns with a positive weight, heaviest first, rescaled to meet the convexity row."""
        parts = [(float(weight), column) for weight, column in zip(weights, self.columns) if weight > 0]
        total = sum(weight for weight, column in parts if column.ray is None)
        return sorted(((weight / total, column) for weight, column in parts if total), key=lambda part: -part[0])
