"""The pricing problem of Dantzig-Wolfe decomposition.

At prices ``p`` the column with the best reduced cost is an optimal policy of the unconstrained MDP with reward
``r - p C``, which dynamic programming finds. If that MDP is unbounded, the column is an extreme ray.

Two numbers say how much work is done. The *accuracy* is the share of the priced objective by which the policy may fall
short. The *precision* is the flow that its column may leave unbalanced.
"""

from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.column import Column
from lpmdp.dp.proper import UnboundedRay
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.occupancy_lp import OccupancyLP, TransientLP
from lpmdp.formulations.pricing import DPResult
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import TERMS

_TRACE = 1e-30  # stands for a flow that the graph shows to be positive, but that the linear solve lost
_UNIFORM_WEIGHT = (
    0.1  # the share of an estimated loss that is taken over all states, since a better policy may go there
)


class Pricer:
    """Solves the pricing problems of one LP, each warm-started from the one before.

    If no certificate will check the results, ``proven`` must be set. Accuracy and precision are then not estimated.

    Attributes
    ----------
    dp_result
        The latest solution, or a guess from which to start.
    latest
        The rule and the visits of the latest column that is a policy.
    exact
        Whether it solves to rounding error whatever accuracy is asked for, since that costs no more.
    """

    latest: tuple[DecisionRule, Floats]

    def __init__(self, lp: OccupancyLP, proven: bool = False):
        self.lp, self._proven = lp, proven
        self.dp_result: DPResult | None = None
        self._visits: Floats | None = None  # of a policy near the next one
        self._sizes = np.zeros(len(lp.rows))  # of the latest policy's totals
        self._stationary = isinstance(lp, TransientLP) and lp.periods is None
        self._estimates_loss = (self._stationary or (lp.periods is None and lp.has_smooth_rules)) and not proven
        self.exact = lp.periods is not None or (lp.pricing.exact_is_cheap and not self._estimates_loss)

    def resume(self, columns: list[Column], weights: Floats) -> None:
        """On a large model, warm-starts the next solve from the known policy that is best for these weights."""
        if not self._stationary or self.dp_result is None or self.lp.pricing.exact_is_cheap:
            return
        if policies := [column for column in columns if column.ray is None]:
            column = max(policies, key=lambda known: weights @ known.totals)
            self.dp_result = self.dp_result._replace(rule=column.rule)
            self._visits = self._visits if column.visits is None else column.visits

    def optimise(self, weights: Floats, accuracy: float) -> DPResult:
        """The optimum for a weighted sum of the rows, to a proven accuracy. Raises `UnboundedRay` if unbounded."""
        return self._optimise(weights, self._stopping_rule(accuracy))

    def best(self, weights: Floats, accuracy: float, precision: float) -> Column:
        """The best policy as a column, or an extreme ray with a positive priced reward."""
        stopping, comm = self._stopping_rule(accuracy), self.lp.comm
        if self._estimates_loss and self._visits is not None and accuracy >= TERMS:
            # A policy's loss is about its Bellman residuals times its visits, which is far less than can be proven.
            total, n_states = comm.sum(self._visits), comm.add(len(self._visits))
            distribution = (1 - _UNIFORM_WEIGHT) / total * self._visits + _UNIFORM_WEIGHT / n_states
            loss = accuracy * float(np.abs(weights) @ self._sizes)
            stopping = replace(stopping, weights=distribution, residual=loss / total)
        try:
            return self.column(self._optimise(weights, stopping).rule, precision)
        except UnboundedRay as ray:
            return Column.of_ray(self.lp, ray)

    def column(self, rule: DecisionRule, precision: float, guess: Floats | None = None) -> Column:
        """Evaluates a deterministic rule. ``guess`` is an estimate of its visits.

        A precision of 0 is for chains that mix very slowly. Even the least of the visits then has a small relative
        error. Where that would cost too much, the totals come from the values, by a linear solve for each row.
        """
        lp = self.lp
        guess = self._visits if guess is None else guess
        if precision <= TERMS:
            freed = lp.without_traps(rule, guess)
            # The way out of a trap may lose something, so the most precise columns take it only if it is never needed.
            if precision or freed is rule or lp.visits(freed, TERMS, guess)[freed.pairs != rule.pairs].sum() <= TERMS:
                rule = freed
        if (entrywise := None if precision else lp.entrywise_visits(rule)) is not None:
            visits = entrywise
        elif self._proven and precision:
            visits = lp.proven_visits(rule, precision, guess)
        else:
            visits = lp.visits(rule, max(precision, TERMS), guess)
        if self._stationary and not all(row.bound for row in lp.rows[1:]):
            # Against a bound of 0 any flow at all counts, and only the graph can tell it from rounding.
            visits = np.where(lp.reached(rule), np.where(visits > 0, visits, _TRACE), 0)
        column = Column.of(lp, rule.pairs, visits)
        self._visits, self._sizes, self.latest = visits, column.sizes, (rule, visits)
        if not precision and entrywise is None:
            column.totals = lp.pricing.measure(rule)
        if lp.periods is None and not self._proven:  # otherwise they are large, or no policy is made from them
            column.visits = visits
        return column

    def _stopping_rule(self, accuracy: float) -> StoppingRule:
        return StoppingRule(tolerance=0.0 if self.lp.pricing.exact_is_cheap or accuracy < TERMS else accuracy)

    def _optimise(self, weights: Floats, stopping: StoppingRule) -> DPResult:
        self.dp_result = self.lp.pricing.optimise(self.lp.pricing.reward(weights), stopping, self.dp_result)
        return self.dp_result
