"""Pricing for a finite horizon, by backward induction: ``v_t = max(r_t + discount * P_t v_{t+1})``.

The recursion is exact but for rounding. The checker runs its own, in `lpmdp.verify.induction`, and needs no witness.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.dp.backward_induction import Schedule, backward_induction, follow_backward
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.pricing import DPResult, LimitValues, Pricing
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.time_expansion import TimeExpansion


class HorizonPricing(Pricing):
    reduction: TimeExpansion

    def __init__(self, reduction: TimeExpansion):
        super().__init__(reduction, reduction.rewards.n_rows)
        self._bellman = reduction.rewards.bellman

    def reward(self, weights: Sequence[float] | Floats) -> Schedule:
        schedule = self.reduction.rewards.schedule(weights)
        if self.reduction.excluded is None:
            return schedule
        excluded = self.reduction.excluded.reshape(schedule.periods, -1)
        return replace(schedule, at=lambda t: np.where(excluded[t], -np.inf, schedule.at(t)), constant=False)

    def optimise(self, reward: Schedule, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        choice, values = backward_induction(self._bellman, reward)
        if stopping.final:
            monitor.report(0.0)
        return DPResult(DecisionRule(frozen(choice).ravel()), frozen(values)[:-1].ravel())

    def evaluate(
        self, rule: DecisionRule, reward: Schedule, tolerance: float = 0.0, guess: Floats | None = None
    ) -> Floats:
        return follow_backward(self._bellman, reward, rule)[:-1].ravel()

    def advantages(self, reward: Schedule, values: Floats, pairs: Ints | None = None) -> Floats:
        pair_state = self.reduction.dynamics.pair_state
        by_period = [*values.reshape(reward.periods, -1), reward.final]
        chosen = [slice(None)] * reward.periods if pairs is None else self.reduction.by_period(pairs)
        parts = []
        for t in range(reward.periods):
            q = reward.at(t) + self._bellman.at(t).expect(by_period[t + 1])
            parts.append(q[chosen[t]] - by_period[t][pair_state[chosen[t]]])
        return np.concatenate(parts)

    def of_limits(self, rule: DecisionRule, pairs: Ints, tolerance: float, guesses: dict[int, Floats]) -> LimitValues:
        """One backward pass evaluates all the rows, and keeps the values of only one period."""
        reduction, rewards, dynamics = self.reduction, self.reduction.rewards, self.reduction.dynamics
        values = np.column_stack([rewards.final(weights) for weights in np.eye(self._n_rows)])
        advantages, own = [], []
        for t, asked in reversed(list(enumerate(reduction.by_period(pairs)))):
            monitor.check()
            now = rule.block(t, dynamics.n_states, dynamics.n_pairs)
            both = np.append(now.pairs, asked)
            q = self._bellman.at(t).expect(values, both)
            q += rewards.in_period(t, both)
            values = now.mean(q[: len(now.pairs)])
            own.append(values[dynamics.pair_state[asked]])
            advantages.append(q[len(now.pairs) :] - own[-1])
        totals = np.array([self._at_start(column) for column in values.T[1:]])
        return LimitValues(totals, np.concatenate(advantages[::-1]).T[1:], np.concatenate(own[::-1]).T[1:])

    def method_name(self, method: str) -> str:
        return "backward_induction"
