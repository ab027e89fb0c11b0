"""The restricted master LP of Dantzig-Wolfe decomposition.

Column ``j`` holds the totals ``(r_j, c_j)`` of a deterministic policy, or of an extreme ray. The master is

    maximise    sum_j w_j r_j - penalty * t          over w >= 0 and t >= 0
    subject to  sum_j w_j c_j <= d + t * e           the limits, of which the elastic ones have e > 0
                sum_j w_j = 1                        the convexity row, over the policies

Every solution with ``t = 0`` is a feasible flow, so its value is at most the optimum.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.constrained.column import Column
from lpmdp.constrained.limits import Inequalities
from lpmdp.lp.highs import Columns
from lpmdp.lp.result import Unbounded
from lpmdp.lp.small import maximise
from lpmdp.tolerances import LIMIT

_COLUMNS_WITH_FLOWS = 16  # to save memory, only those in use and this many recent ones keep their flows
_COLUMNS_PER_ROW = 60  # with more, the older half of the unused columns is dropped, to keep the master quick
# A ray is made to look better by this share of its size, so that at the master's prices it loses despite rounding.
_RAY_BONUS = 1e-11
PRICE_MARGIN = 1e-10
"""A price at which two policies tie is raised by this share, so that rounding cannot favour the wrong one."""


@dataclass(frozen=True, eq=False)
class Problem:
    """What the master maximises. The same columns serve any number of problems.

    Attributes
    ----------
    weights
        The objective is this weighted sum of the LP's rows.
    held
        The limits that apply.
    elastic, penalty
        The held limits that may be violated, and the cost of the largest violation ``t``.
    violation_unit
        The amount of each elastic limit that ``t = 1`` stands for. By default it is the limit's own unit.
    """

    weights: Floats
    held: Mask
    elastic: Mask | None = None
    penalty: float = 1.0
    violation_unit: float | None = None


class MasterSolution(NamedTuple):
    """A solution of the restricted master.

    Attributes
    ----------
    parts
        The columns in use with their weights, heaviest first.
    totals, sizes
        Each row's total, and the size of the terms in that sum.
    value, size
        The same for the problem's objective.
    violation
        The largest violation ``t`` of an elastic limit.
    zero_bound_binds
        Whether a limit has a bound of 0, no column is below that bound, and its price is not 0.
    """

    parts: list[tuple[float, Column]]
    prices: Floats
    totals: Floats
    sizes: Floats
    value: float
    size: float
    violation: float
    zero_bound_binds: bool

    @property
    def rays(self) -> list[Column]:
        return [column for _, column in self.parts if column.ray is not None]


class Master:
    """The columns found so far. Before it is solved, it needs a column that is a policy.

    Attributes
    ----------
    relaxation
        The share of its bound by which each limit that is not elastic may be exceeded. It is within their tolerance.
    in_use
        The columns of the latest solution.
    """

    def __init__(self, limits: Inequalities):
        self.limits = limits
        self.relaxation = 0.0
        self.in_use: list[Column] = []
        self._columns: dict[tuple[bool, bytes], Column] = {}  # by their keys, oldest first

    @property
    def columns(self) -> list[Column]:
        return list(self._columns.values())

    def add(self, columns: list[Column]) -> bool:
        """Adds the columns that are not duplicates, and says whether there were any."""
        new = {column.key: column for column in columns if column.key not in self._columns}
        self._columns |= new
        known = self.columns
        in_use = set(self.in_use)
        for column in known[:-_COLUMNS_WITH_FLOWS]:
            if column not in in_use:
                column.visits = None
        if len(known) > _COLUMNS_PER_ROW * (len(self.limits.rows) + 1):
            for column in known[: len(known) // 2]:
                if column not in in_use:
                    del self._columns[column.key]
        return bool(new)

    def replace_columns(self, columns: list[Column]) -> None:
        self._columns, self.in_use = {column.key: column for column in columns}, []

    def solve(self, problem: Problem, prices: Floats) -> MasterSolution | None:
        """The optimum, found from a guess at its prices, or ``None`` if there is none. May raise `Unbounded`."""
        try:
            return self._solve(problem, prices, np.abs(problem.weights) + np.append(0, np.abs(prices)))
        except Unbounded:  # two rays may cancel in a limit, and then gain only their bonuses on it
            return self._solve(problem, prices, np.abs(problem.weights))

    def rays_improve(self) -> bool:
        """Whether some sum of rays that uses none of the limits improves the objective by more than rounding."""
        totals, sizes, rays = self._arrays()
        excess = self._scaled_excess(totals, sizes, rays)[0][:, rays]
        m = len(excess)
        gain = np.append(totals[rays, 0] - _RAY_BONUS * sizes[rays, 0], np.zeros(m))
        matrix = Columns.with_groups(excess, np.zeros(rays.sum(), int), m)  # the rays' weights sum to 1
        vertex = maximise(gain, matrix, np.append(np.zeros(m), 1), np.zeros(m + 1))
        return vertex is not None and bool(gain @ vertex.x > 0)

    def _solve(self, problem: Problem, prices: Floats, bonus_weights: Floats) -> MasterSolution | None:
        limits = self.limits
        totals, sizes, rays = self._arrays()
        held = problem.held[limits.rows]
        rows = limits.rows[held]
        excess, units = (array[held] for array in self._scaled_excess(totals, sizes, rays))
        m, n = excess.shape
        elastic = np.zeros(m, bool) if problem.elastic is None else problem.elastic[rows]
        objective = totals @ problem.weights
        if problem.weights.any():
            objective[rays] += _RAY_BONUS * sizes[rays] @ bonus_weights
        else:
            excess[:, rays] -= _RAY_BONUS * sizes[rays].T[rows + 1] / units[:, None]

        # The variables are the columns' weights, then t, and then a slack for each inequality.
        elasticity = elastic * (1.0 if problem.violation_unit is None else problem.violation_unit / units)
        matrix = Columns.with_groups(np.column_stack([excess, -elasticity]), np.where(np.append(rays, True), -1, 0), m)
        gain = np.concatenate([objective, [-problem.penalty * elastic.any()], np.zeros(m)])
        zero_bound = limits.bounds[rows] == 0
        allowed = self.relaxation * (~zero_bound & ~elastic)
        duals = limits.duals(prices)[held] * units
        convexity_dual = (objective - duals @ excess)[~rays].max(initial=-np.inf)
        vertex = maximise(gain, matrix, np.append(allowed, 1), np.append(duals, convexity_dual))
        if vertex is None:
            return None

        # A bound of 0 on what cannot be negative excludes every column that uses any, however small its weight.
        no_column_has_slack = (excess >= 0).all(axis=1) & ~elastic
        weights = vertex.x[:n] * ~(excess[zero_bound & no_column_has_slack] > 0).any(axis=0)
        if not (policy_weight := weights[~rays].sum()):
            return None
        weights[~rays] /= policy_weight

        duals = vertex.duals[:m] * (vertex.x[n + 1 :] <= LIMIT)
        surplus = objective - vertex.duals[m] * ~rays  # over the dual of the convexity row
        for row in np.flatnonzero(no_column_has_slack & (duals > 0) & (allowed == 0)):
            # No column has slack here, so any higher price is optimal too. The least is the true slope.
            duals[row] = 0
            over = excess[row] > 0
            slopes = (surplus[over] - duals @ excess[:, over]) / excess[row, over]
            duals[row] = slopes.max(initial=0) * (1 + PRICE_MARGIN)
        unscaled = np.zeros(len(held))
        unscaled[held] = duals / units

        columns = self.columns
        parts = [(float(weights[j]), columns[j]) for j in np.argsort(-weights, kind="stable") if weights[j] > 0]
        self.in_use = [column for _, column in parts]
        totals, sizes = weights @ totals, weights @ sizes
        violation = float(vertex.x[n]) if elastic.any() else 0.0
        value = float(problem.weights @ totals) - problem.penalty * violation
        size = float(np.abs(problem.weights) @ sizes) + problem.penalty * violation
        zero_bound_binds = bool((zero_bound & no_column_has_slack & (duals > 0)).any())
        return MasterSolution(parts, limits.prices(unscaled), totals, sizes, value, size, violation, zero_bound_binds)

    def _arrays(self) -> tuple[Floats, Floats, Mask]:
        """The columns' totals and sizes, and which are rays."""
        columns = self._columns.values()
        rays = np.array([column.ray is not None for column in columns])
        return np.array([column.totals for column in columns]), np.array([column.sizes for column in columns]), rays

    def _scaled_excess(self, totals: Floats, sizes: Floats, rays: Mask) -> tuple[Floats, Floats]:
        """The inequalities' rows over the columns, each in its own unit, and those units.

        The convexity row moves the levels to the left side, so the solver sees the differences from them, and not two
        nearly equal numbers.
        """
        limits = self.limits
        excess = limits.excess(totals, sizes, (~rays).astype(float)).T
        least = np.empty(len(limits.bounds))  # against a bound of 0, even the least excess of any column must show
        least[limits.rows] = np.abs(excess).min(axis=1, where=excess != 0, initial=np.inf)
        units = limits.units(least)[limits.rows]
        return excess / units[:, None], units
