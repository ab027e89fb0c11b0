"""The time-expanded occupancy LP: ``sum_a z_t(s, a) = discount * sum P_{t-1}(s | s', a) z_{t-1}(s', a)``.

A rule's flow follows by one pass forward, with no system to solve.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.dp.backward_induction import follow_forward
from lpmdp.formulations.occupancy_lp import TransientLP
from lpmdp.model.periods import in_period
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.time_expansion import TimeExpansion


class HorizonLP(TransientLP):
    reduction: TimeExpansion
    periods: int

    @cached_property
    def pair_state(self) -> Ints:
        dynamics = self.reduction.dynamics
        return (np.arange(self.periods, dtype=np.int32)[:, None] * dynamics.n_states + dynamics.pair_state).ravel()

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        dynamics, discount = self.reduction.dynamics, self.reduction.rewards.bellman.discount
        leaving = sp.csr_array((np.ones(dynamics.n_pairs), np.arange(dynamics.n_pairs), dynamics.offsets))
        balance = sp.kron(sp.eye_array(self.periods), leaving, format="csr")
        if self.periods == 1:
            return balance, start
        moves = sp.vstack([in_period(dynamics, t).matrix for t in range(self.periods - 1)], format="coo")
        following = moves.col + (moves.row // dynamics.n_pairs + 1).astype(np.int64) * dynamics.n_states
        return balance - sp.csr_array((discount * moves.data, (following, moves.row)), balance.shape), start

    def coefficients(self) -> Sparse:
        rewards = self.reduction.rewards

        def unrolled(weights: Floats) -> Sparse:
            reward = rewards.schedule(weights)
            table = np.array([reward.at(t) for t in range(self.periods)])
            table[-1] += rewards.bellman.last.expect(reward.final)
            return sp.csr_array(table.reshape(1, -1))

        return sp.vstack([unrolled(weights) for weights in np.eye(len(self.rows))], format="csr")

    def totals(self, pairs: Ints, amounts: Floats) -> tuple[Floats, Floats]:
        totals, sizes = self.comm.add(self.reduction.rewards.totals(pairs, amounts))
        return totals, sizes

    def visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        return follow_forward(self.reduction.rewards.bellman, rule, self._first_period).ravel()

    def reached(self, rule: DecisionRule) -> Mask:
        return self.product.reached(rule, self.periods, self._first_period > 0)

    @property
    def _first_period(self) -> Floats:
        return self.start[: self.reduction.dynamics.n_states]
