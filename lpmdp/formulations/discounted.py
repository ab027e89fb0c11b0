"""The expected discounted sum.

The optimal values solve ``v = max(r + discount * P v)``. That map is a contraction, so a Bellman residual of ``e``
proves an error of at most ``e / (1 - discount)``. `lpmdp.dp.bounds` has that bound and finer ones.
"""

from fractions import Fraction

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.bellman.compiled import bellman_for
from lpmdp.criteria import Discounted
from lpmdp.dp.chain_values import ChainValues, Estimate, mean_reward
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.occupancy_lp import OccupancyLP, Posed
from lpmdp.formulations.stationary_lp import StationaryLP
from lpmdp.formulations.stationary_pricing import StationaryPricing
from lpmdp.formulations.tabular import TabularMDP
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.pair_subset import PairSubset
from lpmdp.reductions.presolve import ALWAYS, Forbidden, above_least_cost, ceiling_of
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.reduction import Reduction
from lpmdp.verify.proof import Values


class DiscountedFormulation(Formulation[Discounted]):
    def presolve_row(self, product: ProductMDP, row: Row, side: int, start: Floats) -> Forbidden | None:
        discount = self.criterion.discount
        if not discount:
            return None
        cost = side * product.metric_rewards(row.quantity, discount)
        found = above_least_cost(cost, ceiling_of(row, side), 1 / (1 - Fraction(discount)), product.terminating)
        return None if found is None else Forbidden([(ALWAYS, found.costlier | found.ending_early)], least=found.least)

    def lp(self, posed: Posed) -> OccupancyLP:
        question, product, rows, ban = posed
        discount = self.criterion.discount
        if ban is None:
            reduction = Reduction(product, question.start)
        else:
            graph = product.graph
            safe = graph.avoiding(np.zeros(product.dynamics.n_states, bool), ~ban.never)
            reduction = PairSubset(product, question.start, ban, graph, safe)
        table = [reduction.restrict(product.metric_rewards(row.quantity, discount)) for row in rows]
        model = TabularMDP(
            bellman_for(reduction.dynamics, discount, product.solver_state if ban is None else None), table
        )
        return StationaryLP(posed, self.criterion, reduction, StationaryPricing(reduction, model), model)

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return _Evaluator(product, rule, start, self.criterion.discount)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        discount = self.criterion.discount
        return product.metric_rewards(quantity, discount) + bellman_for(product.dynamics, discount).expect(values)


class _Evaluator(PolicyEvaluator):
    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats, discount: float):
        super().__init__(product, rule, start)
        bellman = bellman_for(product.dynamics, discount, product.solver_state)
        self._bellman = bellman.for_rule(rule, solves=2)  # values and occupancy

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        return self._solved(quantity, absolute).estimate()

    def proven(self, quantity: Quantity, absolute: bool = False, guess: Floats | None = None) -> Values:
        return self._solved(quantity, absolute, guess).proven()

    def _solved(self, quantity: Quantity, absolute: bool, guess: Floats | None = None) -> ChainValues:
        reward = self.product.metric_rewards(quantity, self._bellman.discount)
        reward = np.abs(reward) if absolute else reward
        return ChainValues(self._bellman, *mean_reward(self._bellman, self.rule, reward), self.start, guess)

    def occupancy(self) -> Occupancy:
        return self.flow(proven_visits(self._bellman, self.start))
