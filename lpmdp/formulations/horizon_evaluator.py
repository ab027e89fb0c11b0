"""Policy evaluation over a finite horizon: values by a pass backward, and state probabilities by a pass forward.

Both are exact but for rounding. Each period adds at most the relative error of its longest sum, so the whole error is
at most the number of periods times that, as a share of the same pass with no signs.
"""

from functools import cached_property

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.criteria import Horizon
from lpmdp.dp.backward_induction import PeriodOperators, follow_backward, follow_forward
from lpmdp.dp.chain_values import Estimate
from lpmdp.dp.occupancy import Occupancy
from lpmdp.formulations.evaluator import PolicyEvaluator, summation_error
from lpmdp.model.periods import in_period, row_of
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.rewards import PeriodRewards
from lpmdp.tolerances import EPSILON, EVALUATION
from lpmdp.verify.arithmetic import Arithmetic


class HorizonEvaluator(PolicyEvaluator):
    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats, horizon: Horizon):
        super().__init__(product, rule, start)
        self._horizon = horizon
        self._bellman = PeriodOperators(product.dynamics, 1.0, horizon.periods)

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        rewards = PeriodRewards(self.product, [Row(quantity)], self._horizon)
        reward = abs(rewards.schedule([1.0])) if absolute else rewards.schedule([1.0])
        values = follow_backward(rewards.bellman, reward, self.rule)
        cancels = not reward.one_signed(self._bellman.comm)
        sizes = follow_backward(rewards.bellman, abs(reward), self.rule) if cancels else np.abs(values)
        return Estimate(values, sizes * self._over_horizon(self._bellman.rounding))

    def occupancy(self) -> Occupancy:
        periods = self._horizon.periods
        visits = (self._horizon.common_discount ** np.arange(periods)[:, None] * self._state_probabilities).ravel()
        flow, error = self.flow(Occupancy(visits, self._forward_error * self._bellman.comm.sum(visits)))
        return Occupancy(flow.reshape(periods, -1), error)

    def each_period(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        dynamics, reward = self.product.dynamics, self.product.metric_rewards(quantity)
        comm = dynamics.comm
        if self._forward_error <= EVALUATION:
            probabilities, relative_error = self._state_probabilities, self._forward_error
        else:
            probabilities = self._compensated_probabilities
            relative_error = self._over_horizon(self._bellman.rounding + comm.size * EPSILON)
        sums = np.zeros((2, self._horizon.periods))
        for t, by_state in enumerate(probabilities):
            now = self.rule.block(t, dynamics.n_states, dynamics.n_pairs)
            terms = row_of(reward, t)[now.pairs] * now.spread(by_state)
            sums[:, t] = terms.sum(), np.abs(terms).sum()
        totals, sizes = comm.add(sums)
        relative_error += summation_error(dynamics.n_pairs, comm)
        return Estimate(sizes if absolute else totals, sizes * relative_error)

    @cached_property
    def _state_probabilities(self) -> Floats:
        """The probability of each state in each period."""
        return follow_forward(self._bellman, self.rule, self.start)

    @cached_property
    def _forward_error(self) -> float:
        """The relative error of `_state_probabilities`, whose longest sum is over the transitions into one state."""
        comm = self._bellman.comm
        widest = max(comm.max(comm.fold(bellman.dynamics.in_degrees())) for bellman in self._bellman.distinct)
        return self._over_horizon(self._bellman.rounding + widest * EPSILON)

    @cached_property
    def _compensated_probabilities(self) -> Floats:
        """`_state_probabilities` by slower sums, which on each rank round only once however many terms they have."""
        dynamics = self.product.dynamics
        probabilities = np.empty((self._horizon.periods, dynamics.n_states))
        probabilities[0] = self.start
        for t in range(len(probabilities) - 1):
            monitor.check()
            now = self.rule.block(t, dynamics.n_states, dynamics.n_pairs)
            rows = in_period(dynamics, t).rows(now.pairs)
            amounts = rows.data * now.spread(probabilities[t]).repeat(np.diff(rows.indptr))
            probabilities[t + 1] = dynamics.comm.fold(Arithmetic().add_up_closely(rows.indices, amounts, rows.shape[1]))
        return probabilities

    def _over_horizon(self, per_period: float) -> float:
        """The relative error over all periods. A randomised rule takes a second sum in each."""
        randomised = self._bellman.comm.any_rank(self.rule.weights is not None)
        return (self._horizon.periods + 1) * per_period * (2 if randomised else 1)
