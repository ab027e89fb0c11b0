"""The pricing problem of Dantzig-Wolfe decomposition.

At prices ``p`` the column with the best reduced cost is an optimal policy of the unconstrained MDP with reward
``r - p C``, which dynamic programming finds. If that MDP is unbounded, the column is an extreme ray.
"""

from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.master import Column
from lpmdp.dp.proper import UnboundedRay
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP, TransientLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import TERMS

_TRACE = 1e-30  # stands for a flow that the graph shows to be positive, but that the linear solve lost


class Pricer:
    """Solves pricing problems, each warm-started from the one before. If ``proven``, the columns' flows are checked.

    Attributes
    ----------
    precision
        The flow that a column may leave unbalanced.
    by_values
        Whether a column's totals come from its values and not its flow. In a chain that mixes very slowly the values
        keep digits that the flow loses, at the cost of a linear solve for each row.
    """

    def __init__(self, lp: OccupancyLP, precision: float = TERMS, proven: bool = False):
        self.lp, self.precision = lp, precision
        self.by_values = False
        self._find_visits = lp.proven_visits if proven else lp.visits
        self.dp_result: DPResult | None = None
        self._visits: Floats | None = None
        self._stationary = isinstance(lp, TransientLP) and lp.periods is None

    def resume(self, columns: list[Column], weights: Floats) -> None:
        """On a large model, warm-starts the next solve from the known policy that is best for these weights."""
        if not self._stationary or self.dp_result is None or self.lp.modest:
            return
        if policies := [column for column in columns if column.ray is None]:
            column = max(policies, key=lambda known: weights @ known.totals[: len(weights)])
            self.dp_result = self.dp_result._replace(rule=column.rule)
            self._visits = self._visits if column.visits is None else column.visits

    def optimise(self, weights: Floats, accuracy: float, loss: float = 0.0, ceiling: float = -np.inf) -> DPResult:
        """The optimum for a weighted sum of the rows, to a relative accuracy. Raises `UnboundedRay` if unbounded.

        It also stops once the policy seems to fall short by no more than ``loss``, or once no policy can earn
        more than ``ceiling``.
        """
        lp = self.lp
        stopping = StoppingRule(tolerance=0.0 if lp.modest or accuracy < TERMS else accuracy, ceiling=ceiling)
        if loss and self._stationary and self._visits is not None:
            total = lp.comm.sum(self._visits)
            mostly_visited = (0.9 / total) * self._visits + 0.1 / lp.comm.add(len(self._visits))
            stopping = replace(stopping, weights=mostly_visited, residual=loss / total)
        self.dp_result = lp.optimise(lp.reward(weights), stopping, self.dp_result)
        return self.dp_result

    def best(self, weights: Floats, accuracy: float, loss: float = 0.0) -> Column:
        """The best policy as a column, or an extreme ray with a positive priced reward."""
        try:
            return self.column(self.optimise(weights, accuracy, loss).rule)
        except UnboundedRay as ray:
            return Column.of_ray(self.lp, ray)

    def column(self, rule: DecisionRule, guess: Floats | None = None) -> Column:
        """Evaluates a deterministic rule. ``guess`` is an estimate of its visits."""
        lp = self.lp
        visits = self._find_visits(rule, self.precision, self._visits if guess is None else guess)
        if self._stationary and not all(row.bound for row in lp.rows[1:]):
            # Against a bound of 0 any flow at all counts, and only the graph can tell it from rounding.
            visits = np.where(lp.reached(rule), np.where(visits > 0, visits, _TRACE), 0)
        column = Column.of(lp, rule.pairs, visits)
        self._visits = visits
        if self.by_values:
            column.totals = lp.measure(rule)
        column.visits = visits if lp.periods is None else None
        return column
