"""The expected discounted sum.

The optimal values solve ``v = max(r + discount * P v)``. That map is a contraction, so a Bellman residual of ``e``
proves an error of at most ``e / (1 - discount)``. `lpmdp.dp.bounds` has that bound and finer ones.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.bellman.compiled import bellman_for
from lpmdp.criteria import Discounted
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.formulations.evaluator import Estimate, PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP
from lpmdp.formulations.presolve import Ban, above_least_cost, ceiling_of
from lpmdp.formulations.stationary import ChainValues, StationaryLP, mean_reward
from lpmdp.graph.analysis import Graph
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.verify.proof import Values


class DiscountedFormulation(Formulation[Discounted]):
    def presolve_row(
        self, ban: Ban, product: ProductMDP, graph: Graph, row: Row, side: int, start: Floats
    ) -> float | Mask | None:
        cost = side * product.metric_rewards(row.quantity, self.criterion.discount)
        if not self.criterion.discount:
            return None
        steps = 1 / (1 - Fraction(self.criterion.discount))
        forbidden = above_least_cost(cost, ceiling_of(row, side), steps, graph)
        if forbidden is None:
            return None
        least, costlier, ending_early = forbidden
        ban.never |= costlier | ending_early
        return least

    def lp(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None = None) -> OccupancyLP:
        return _LP(product, rows, start, ban, self.criterion.discount)

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return _Evaluator(product, rule, start, self.criterion.discount)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        return product.metric_rewards(quantity, self.criterion.discount) + bellman_for(
            product.dynamics, self.criterion.discount
        ).expect(values)


class _LP(StationaryLP):
    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None, discount: float):
        super().__init__(product, rows, start, ban)
        self.dynamics, self.start = product.dynamics, start
        self.table = [product.metric_rewards(row.quantity, discount) for row in rows]
        if ban is not None:
            graph = Graph(self.dynamics)
            safe = graph.avoiding(np.zeros(len(start), bool), ~ban.never)
            self.unsafe = ~graph.states_of(safe)
            ban.require(self.unsafe, start > 0)
            self.keep(ban.playable(graph, safe))
        self.bellman = bellman_for(self.dynamics, discount)

    def reached(self, rule: DecisionRule) -> Mask:
        return super().reached(rule) if self.bellman.discount else self.start > 0

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Floats) -> DPResult | None:
        if values is None or not np.isfinite(values).all():
            return None if rule is None else DPResult(DecisionRule(rule.likeliest()), self.evaluate(rule, reward))
        return DPResult(
            DecisionRule(self.bellman.improver(reward)(values, None).choice if rule is None else rule.likeliest()),
            values,
        )


class _Evaluator(PolicyEvaluator):
    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats, discount: float):
        super().__init__(product, rule, start)
        self._bellman = bellman_for(product.dynamics, discount).for_rule(rule, solves=2 if rule.weights is None else 4)

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        return self._solved(quantity, absolute).estimate()

    def proven(self, quantity: Quantity, absolute: bool = False) -> Values:
        return self._solved(quantity, absolute).proven()

    def _solved(self, quantity: Quantity, absolute: bool) -> ChainValues:
        reward = self.product.metric_rewards(quantity, self._bellman.discount)
        reward = np.abs(reward) if absolute else reward
        return ChainValues(self._bellman, *mean_reward(self._bellman, self.rule, reward), self.start)

    def occupancy(self) -> Occupancy:
        return self.flow(proven_visits(self._bellman, self.start))
