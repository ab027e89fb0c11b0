"""The master problem of column generation: the best blend of the flows found so far."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.criteria.base import OccupancyLP
from lpmdp.dp.proper import UnboundedRay
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.small import maximise
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

SMOOTHING = 0.6  # the weight of the best prices so far, which keeps the master's from swinging
_RECENT = 16  # the columns that keep their flows
FLATTERY = 10 * TERMS  # a loop is made to look this much better, so that at the prices found it surely loses


@dataclass(eq=False)
class Column:
    """A deterministic policy's flow, or a loop that any amount of flow may go round.

    Attributes
    ----------
    steps
        The differences of the pairs that it plays, in the smallest type that holds them.
    totals, sizes
        What it adds to each row, and the size of the terms in that sum.
    shares
        For a loop, the flow through each pair.
    visits
        A policy's flow, while it is worth the memory.
    """

    steps: Ints
    totals: Floats
    sizes: Floats
    shares: Floats | None = None
    visits: Floats | None = None

    @classmethod
    def of(cls, lp: OccupancyLP, pairs: Ints, flow: Floats) -> "Column":
        steps = np.diff(pairs, prepend=0)
        return cls(steps.astype(np.min_scalar_type(steps.max())), *lp.totals(pairs, flow))

    @classmethod
    def of_loop(cls, lp: OccupancyLP, loop: UnboundedRay) -> "Column":
        return replace(cls.of(lp, loop.pairs, loop.shares), shares=loop.shares)

    @property
    def rule(self) -> DecisionRule:
        return DecisionRule(np.cumsum(self.steps, dtype=np.intp))


class MasterSolution(NamedTuple):
    """A solution of the master problem."""

    parts: list[tuple[float, Column]]
    prices: Floats
    value: float
    """The objective, or while the limits are not met the least that the worst is exceeded by, negated."""
    size: float
    cornered: bool = False
    """Whether a limit allows no more than the least that any policy uses."""

    @property
    def loops(self) -> list[Column]:
        return [column for _, column in self.parts if column.shares is not None]


class Bounds:
    """The limits of a process as inequalities ``sign * total[row] <= sign * bound[row]``: two for an equality."""

    def __init__(self, lp: OccupancyLP):
        limits = lp.rows[1:]
        self.stated = np.array([row.bound for row in limits])
        self.levels = self.stated - lp.constants[1:]
        self.sides = np.array([row.side for row in limits])
        self.rows = np.concatenate([np.flatnonzero(self.sides >= 0), np.flatnonzero(self.sides <= 0)])
        self.signs = np.repeat([1.0, -1.0], [np.count_nonzero(self.sides >= 0), np.count_nonzero(self.sides <= 0)])

    def excess(self, totals: Floats, sizes: Floats, policies: Floats | float = 1.0) -> Floats:
        """By how much these totals exceed each inequality, with what is only rounding taken as 0."""
        over = totals[..., 1:] - np.multiply.outer(policies, self.levels)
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
        duals: Floats = np.maximum(prices[self.rows] * self.signs, 0)
        return duals


class Master:
    """Holds the columns. Rows are measured in units of their own bound, so no small number reaches HiGHS."""

    def __init__(self, lp: OccupancyLP):
        self.bounds = Bounds(lp)
        self.columns: list[Column] = []
        self.flatters_limits = True
        self.leeway = 0.0
        """How far the limits have had to be eased within their tolerance."""

    def add(self, column: Column) -> bool:
        """Adds the column, unless one like it is there already."""
        if any(
            (known.totals == column.totals).all() and (known.shares is None) == (column.shares is None)
            for known in self.columns
        ):
            return False
        self.columns.append(column)
        if len(self.columns) > _RECENT:
            self.columns[-_RECENT - 1].visits = None
        return True

    def least_excess(self) -> MasterSolution | None:
        """The blend that exceeds the limits least. Its prices show which are hard to meet together."""
        matrix, units = self._matrix(FLATTERY)
        m = len(units)
        matrix = np.column_stack([matrix, np.append(-np.ones(m), 0)])
        gain = np.append(np.zeros(matrix.shape[1] - 1), -1)
        try:
            vertex = maximise(gain, matrix, np.append(np.zeros(m), 1), np.zeros(m + 1))
        except Unbounded:  # HiGHS's mistake: no excess is below 0
            return None
        if vertex is None:
            return None
        return MasterSolution(self._parts(vertex.x), self.bounds.prices(vertex.duals[:m] / units), -vertex.x[-1], 1.0)

    def best(self, prices: Floats) -> MasterSolution | None:
        """The best blend that meets the limits, found from a guess at its prices."""
        bounds, columns = self.bounds, self.columns
        matrix, units = self._matrix()
        m = len(units)
        worth = np.append(1, np.abs(prices) * self.flatters_limits)
        objective = np.array([c.totals[0] + (0 if c.shares is None else FLATTERY * worth @ c.sizes) for c in columns])
        gain = np.append(objective, np.zeros(m))
        duals = bounds.duals(prices) * units
        level = (objective - duals @ matrix[:m, : len(columns)])[matrix[m, : len(columns)] > 0].max()
        right = np.append(self.leeway * (bounds.stated != 0)[bounds.rows], 1)
        try:
            vertex = maximise(gain, matrix, right, np.append(duals, level))
        except Unbounded:
            if not self.flatters_limits:
                raise
            self.flatters_limits = False  # two loops may cancel in a limit
            return self.best(prices)
        if vertex is None:
            return None
        slack = vertex.x[len(columns) :] > LIMIT
        # A bound of 0 on what cannot be negative admits no trace of a column that uses any.
        tightest = (matrix[:m, : len(columns)] >= 0).all(axis=1)
        strict = (bounds.stated == 0)[bounds.rows] & tightest
        parts = self._parts(vertex.x[: len(columns)] * ~(matrix[:m, : len(columns)][strict] > 0).any(axis=0))
        if not parts:
            return None
        value, size = sum(weight * np.array([column.totals[0], column.sizes[0]]) for weight, column in parts)  # type: ignore[misc]
        duals = np.append(vertex.duals[:m] * ~slack, vertex.duals[m])
        for row in np.flatnonzero(tightest & (duals[:m] > 0) & (right[:m] == 0)):
            # Here any higher price holds too. The least is the true slope, and a trifle more leaves rounding no ties.
            over, duals[row] = np.flatnonzero(matrix[row, : len(columns)]), 0
            slopes = (gain[over] - duals @ matrix[:, over]) / matrix[row, over]
            duals[row] = slopes.max(initial=0) * (1 + 100 * TERMS)
        return MasterSolution(
            parts, bounds.prices(duals[:m] / units), value, size, bool((strict & (duals[:m] > 0)).any())
        )

    def _matrix(self, flattery: float = 0.0) -> tuple[Floats, Floats]:
        """The inequalities with their slacks, above the row that makes the policies' weights sum to 1."""
        policies = np.array([column.shares is None for column in self.columns], float)
        totals, sizes = (np.array([getattr(column, name) for column in self.columns]) for name in ("totals", "sizes"))
        excess = self.bounds.excess(totals, sizes, policies).T
        excess -= flattery * (1 - policies) * sizes.T[self.bounds.rows + 1]
        least = np.abs(excess).min(axis=1, where=excess != 0, initial=np.inf)
        units = np.abs(self.bounds.stated)[self.bounds.rows]
        units = np.where(units > 0, units, np.where(least < np.inf, least, 1))
        m = len(units)
        return np.block([[excess / units[:, None], np.eye(m)], [policies, np.zeros(m)]]), units

    def _parts(self, weights: Floats) -> list[tuple[float, Column]]:
        parts = [(float(weight), column) for weight, column in zip(weights, self.columns) if weight > 0]
        total = sum(weight for weight, column in parts if column.shares is None)
        return sorted(((weight / total, column) for weight, column in parts if total), key=lambda part: -part[0])
