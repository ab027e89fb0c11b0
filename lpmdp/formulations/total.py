"""The expected undiscounted sum, for ever or until a label is reached.

`ShortestPath` reduces it to a problem in which ``v = max(r + P v)`` has one solution. A given policy is evaluated by
solving ``v = r + P v`` on its transient states.
"""

from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.bellman.compiled import bellman_for, bellman_like
from lpmdp.criteria import Total
from lpmdp.dp.bounds import enclose_gains
from lpmdp.dp.chain_values import ChainValues, Estimate, mean_reward
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.dp.proper import improper_states
from lpmdp.dp.relative_values import Groups, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.occupancy_lp import OccupancyLP, Posed
from lpmdp.formulations.pricing import Pricing
from lpmdp.formulations.stationary_lp import StationaryLP
from lpmdp.formulations.tabular import TabularMDP
from lpmdp.formulations.total_pricing import TotalPricing
from lpmdp.linalg.solver_state import SolverState
from lpmdp.policy import AnyPolicy, Mixture
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.presolve import ALWAYS, Forbidden, almost_sure_target, is_zero_ceiling
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.shortest_path import ShortestPath
from lpmdp.verify.proof import Values


class TotalFormulation(Formulation[Total]):
    def excludes(self, policy: AnyPolicy) -> Mask:
        if self.criterion.until is None:
            return super().excludes(policy)
        if isinstance(policy, Mixture):
            parts = [self.excludes(part) for part, weight in zip(policy.policies, policy.weights) if weight]
            return np.asarray(np.any(parts, axis=0))
        product, rule = ProductMDP.of(policy, None, self.criterion.ends(policy.mdp))
        graph = product.graph
        played = graph.pair_mask(rule.pairs)
        failing = improper_states(graph, rule.pairs) | graph.states_of(played & product.ending_elsewhere)
        return graph.reaching(failing, played)[: policy.mdp.n_states]

    def presolve_row(self, product: ProductMDP, row: Row, side: int, start: Floats) -> Forbidden | None:
        if (almost_sure := almost_sure_target(product, row, side, start)) is not None:
            losing, pending = almost_sure
            return Forbidden([(ALWAYS, losing)], pending[product.dynamics.pair_state], pending=pending)
        if not is_zero_ceiling(product, row, side, start):
            return None
        cost = side * product.undiscounted_rewards(row.quantity)
        return None if cost.min() < 0 else Forbidden([(ALWAYS, cost > 0)])

    def lp(self, posed: Posed) -> OccupancyLP:
        question, product, rows, ban = posed
        reduction = ShortestPath(product, rows, question.start, ban, self.criterion.until)
        solver_state = SolverState(reduction.product.graph) if reduction.keeps_all_states else None
        model = TabularMDP(bellman_for(reduction.dynamics, 1.0, solver_state), reduction.table)
        return _ShortestPathLP(posed, self.criterion, reduction, TotalPricing(reduction, model), model)

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return _Evaluator(product, rule, start)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        q: Floats = product.undiscounted_rewards(quantity) + product.dynamics.matrix @ values
        return q


class _ShortestPathLP(StationaryLP):
    """Without a discount, flow can circulate in an end component, and only a proper rule has a finite flow."""

    reduction: ShortestPath

    def __init__(self, posed: Posed, criterion: Total, reduction: ShortestPath, pricing: Pricing, model: TabularMDP):
        super().__init__(posed, criterion, reduction, pricing, model)
        self.end_component_pairs = reduction.finite.in_end_component
        self.may_need_mixture = criterion.until is None

    def admits(self, rule: DecisionRule) -> bool:
        return self.reduction.is_proper(rule, self.bellman.graph)


class _Evaluator(PolicyEvaluator):
    """The chain is cut where it enters a closed class, which adds either nothing or an infinite amount."""

    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats):
        super().__init__(product, rule, start)
        self._whole = whole = bellman_for(product.dynamics, 1.0, product.solver_state).for_rule(rule)
        self._classes, self._closed = whole.graph.end_components()
        self._bellman = bellman_like(whole, whole.dynamics.ending_at(self._closed))

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        solved, divergent = self._solved(quantity, absolute)
        values, error = solved.estimate()
        return Estimate(values + divergent, np.where(divergent == 0, error, 0))

    def proven(self, quantity: Quantity, absolute: bool = False, guess: Floats | None = None) -> Values:
        solved, divergent = self._solved(quantity, absolute, guess)
        found = solved.proven()
        above, below = (replace(witness, values=witness.values + divergent) for witness in (found.above, found.below))
        return Values(found.values + divergent, above, below)

    def rank(self) -> Ints:
        return self._whole.graph.distances(self._closed | self._whole.graph.terminating)

    def _solved(self, quantity: Quantity, absolute: bool, guess: Floats | None = None) -> tuple[ChainValues, Floats]:
        """The finite part of the values, and each state's infinite part: 0, an infinity or NaN."""
        rule = self.rule
        pair_reward = self.product.undiscounted_rewards(quantity)
        pair_reward = np.abs(pair_reward) if absolute else pair_reward
        reward, error_bound = mean_reward(self._whole, rule, pair_reward)
        divergent = np.zeros(len(reward))
        if (self._closed[rule.states] & (pair_reward[rule.pairs] != 0)).any():
            rising, falling = (self._whole.graph.reaching(signs) for signs in self._diverging(pair_reward))
            divergent = np.select([rising & falling, rising, falling], [np.nan, np.inf, -np.inf])
        finite = divergent == 0
        return ChainValues(self._bellman, reward * finite, error_bound * finite, self._scale(finite), guess), divergent

    def occupancy(self) -> Occupancy:
        return self.flow(proven_visits(self._bellman, self.start))

    def _scale(self, finite: Mask) -> Floats | None:
        return self.start if self.start[finite].any() else None

    def _diverging(self, pair_reward: Floats) -> tuple[Mask, Mask]:
        """The recurrent states whose total diverges upward, and downward. One that may oscillate is in both."""
        rule, closed = self.rule, self._closed
        played = pair_reward[rule.pairs]
        groups = Groups(self._classes[closed])
        rising, falling = (
            groups.greatest(rule.mean(signs.astype(float))[closed]) > 0 for signs in (played > 0, played < 0)
        )
        if (rising & falling).any():
            bellman = bellman_for(self._whole.dynamics.restricted(closed)[0], 1.0)
            reward = rule.mean(played)[closed]
            error_bound = self._whole.rounding * rule.mean(np.abs(played))[closed]
            choice, _, bias = relative_values(bellman, groups, reward, StoppingRule())
            above, below = enclose_gains(bellman, groups, reward, choice, bias, np.inf, error_bound)
            rising, falling = rising & (above.gain >= 0), falling & (below.gain >= 0)
        return closed & rising[self._classes], closed & falling[self._classes]
