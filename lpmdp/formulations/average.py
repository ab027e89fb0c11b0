"""The long-run average reward, or gain: the limit of ``(r_0 + ... + r_{n-1}) / n``, and 0 if the episode ends.

The MDP may be multichain, so the gain may differ between states. `MultichainLP` is its flow LP, `AveragePricing`
optimises and proves it, and `Recurrence` evaluates a given policy.
"""

from fractions import Fraction

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.bellman.compiled import bellman_for
from lpmdp.criteria import Average
from lpmdp.dp.chain_values import Estimate, mean_reward
from lpmdp.dp.occupancy import Occupancy
from lpmdp.formulations.average_lp import MultichainLP
from lpmdp.formulations.average_pricing import AveragePricing, in_models_units
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.occupancy_lp import OccupancyLP, Posed
from lpmdp.formulations.recurrence import Recurrence
from lpmdp.formulations.tabular import TabularMDP
from lpmdp.graph.analysis import Graph
from lpmdp.model import MDP
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.pair_subset import PairSubset
from lpmdp.reductions.presolve import ALWAYS, Forbidden, above_least_cost, ceiling_of
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.reduction import Reduction
from lpmdp.tolerances import EVALUATION
from lpmdp.verify.proof import Values

_SAME_GAIN = 10 * EVALUATION
"""An action keeps the gain if it changes it by less than this share: several times the error of the evaluated gains."""


class AverageFormulation(Formulation[Average]):
    def needs_start(self, mdp: MDP) -> bool:
        return bool(Graph(mdp.dynamics).components().any()) or mdp.dynamics.termination is not None

    def presolve_row(self, product: ProductMDP, row: Row, side: int, start: Floats) -> Forbidden | None:
        cost = side * product.metric_rewards(row.quantity)
        found = above_least_cost(cost, ceiling_of(row, side), Fraction(1), product.terminating)
        return None if found is None else Forbidden([(ALWAYS, found.ending_early)], found.costlier, found.least)

    def lp(self, posed: Posed) -> OccupancyLP:
        question, product, rows, ban = posed
        if ban is None:
            reduction = Reduction(product, question.start)
        else:
            graph = product.graph
            may_stay = graph.end_components(~ban.never & ~ban.not_for_ever)[1]
            safe = graph.almost_surely(may_stay | graph.terminating, ~ban.never)
            reduction = PairSubset(product, question.start, ban, graph, safe, transient=ban.not_for_ever & safe)
        table = [reduction.restrict(product.metric_rewards(row.quantity)) for row in rows]
        model = TabularMDP(bellman_for(reduction.dynamics, 1.0, product.solver_state if ban is None else None), table)
        return MultichainLP(posed, self.criterion, reduction, AveragePricing(reduction, model), model)

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return _Evaluator(product, rule, start)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        """``r - gain * duration + P bias``, or infinite for an action that changes the gain itself."""
        assert bias is not None
        expect = ProductMDP(product.mdp, product.events, product.ends).dynamics.expect
        durations = 1 if product.change is None else product.tiled(product.change.divisor)
        gains = values[product.dynamics.pair_state]
        change = expect(values) - gains
        kept = np.abs(change) <= _SAME_GAIN * np.abs(values).max()
        excess = (product.metric_rewards(quantity) - gains) * durations
        q: Floats = np.where(kept, excess + expect(bias), np.copysign(np.inf, change))
        return q


class _Evaluator(PolicyEvaluator):
    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats):
        super().__init__(product, rule, start)
        self._recurrence = Recurrence(bellman_for(product.dynamics, 1.0, product.solver_state).for_rule(rule))

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        return self._recurrence.gains(*self._reward(quantity, absolute), self.start)[0]

    def proven(self, quantity: Quantity, absolute: bool = False, guess: Floats | None = None) -> Values:
        found = self._recurrence.proven_gains(*self._reward(quantity, absolute), self.start, bias=guess)
        return Values(found.values, *(in_models_units(self.product, side) for side in (found.above, found.below)))

    def occupancy(self) -> Occupancy:
        return self.flow(self._recurrence.proven_shares(self.start))

    def bias(self, quantity: Quantity) -> Floats:
        change = self.product.change
        return self._recurrence.bias(*self._reward(quantity)) * (1 if change is None else change.step)

    def _reward(self, quantity: Quantity, absolute: bool = False) -> tuple[Floats, Floats | float]:
        reward = self.product.metric_rewards(quantity)
        return mean_reward(self._recurrence.chain, self.rule, np.abs(reward) if absolute else reward)
