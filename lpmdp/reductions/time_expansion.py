"""The time expansion of a finite horizon: an acyclic MDP with a copy of each state and pair for each period.

Period ``t`` numbers its states from ``t * n_states`` and its pairs from ``t * n_pairs``. A stationary rule of the
expansion is a Markov policy of the product. It copies no transitions: each period uses the product's own.
"""

from collections.abc import Sequence

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.dp.backward_induction import PeriodOperators
from lpmdp.reductions.presolve import Ban
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.reduction import Reduction
from lpmdp.reductions.rewards import PeriodRewards


class TimeExpansion(Reduction):
    """Banned pairs keep their numbers, and are `excluded`. Raises an `InfeasibleError` if a start cannot avoid them."""

    periods: int

    def __init__(self, product: ProductMDP, start: Floats, rewards: PeriodRewards, ban: Ban | None):
        super().__init__(product, start)
        self.rewards, self.periods, self.period_discounts = rewards, rewards.periods, rewards.discounts
        self.start = np.zeros(self.periods * self.dynamics.n_states)
        self.start[: len(start)] = start
        if ban is not None:
            self.excluded, self.unsafe = self._risking(ban)
            ban.require(self.unsafe[0], self.start[: self.dynamics.n_states] > 0)

    @property
    def state_from_product(self) -> Ints:
        numbers = np.arange(len(self.start)).reshape(self.periods, -1)
        return np.vstack([numbers, np.full(self.dynamics.n_states, -1)])  # the terminal values are given

    def lift_values(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        return np.vstack([values.reshape(self.periods, -1), self.rewards.final(weights)])

    def lift_flow(self, flow: Floats) -> Floats:
        return flow.reshape(self.periods, -1)

    def period_starts(self, pairs: Ints) -> Ints:
        """Where each period after the first begins among these ascending pairs."""
        return pairs.searchsorted(np.arange(1, self.periods) * self.dynamics.n_pairs)

    def by_period(self, pairs: Ints) -> list[Ints]:
        """Splits ascending pairs by period, and gives each part the product's numbers."""
        n_pairs = self.dynamics.n_pairs
        return [part - t * n_pairs for t, part in enumerate(np.split(pairs, self.period_starts(pairs)))]

    def _risking(self, ban: Ban) -> tuple[Mask, Mask]:
        """The pairs that risk breaking the ban then or later, and the states that have no other, by period."""
        operators = PeriodOperators(self.dynamics, 1.0, self.periods)
        excluded = np.empty_like(ban.never)
        unsafe = np.zeros((self.periods + 1, self.dynamics.n_states), bool)
        for t in reversed(range(self.periods)):
            monitor.check()
            bellman = operators.at(t)
            safe = ~ban.never[t] & (bellman.expect(unsafe[t + 1].astype(float)) == 0)
            excluded[t], unsafe[t] = ~ban.playable(bellman.graph, safe, t), ~bellman.graph.states_of(safe)
        return excluded.ravel(), unsafe
