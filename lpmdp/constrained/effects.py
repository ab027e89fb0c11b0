"""What changing a few actions does to a policy's totals."""

from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.criteria.base import TransientLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import NOISE


class Effects:
    """Evaluates a series of similar rules, each from the values of the one before."""

    def __init__(self, lp: TransientLP):
        self.lp = lp
        self._guesses: dict[int, Floats] = {}

    def values(self, row: int, rule: DecisionRule, reward: Any, accuracy: float) -> Floats:
        values = self.lp.evaluate(rule, reward, accuracy, self._guesses.get(row))
        if self.lp.periods is None:  # otherwise a guess is of no use, and large
            self._guesses[row] = values
        return values

    def on_limits(self, rule: DecisionRule, pairs: Ints, mains: Ints, accuracy: float) -> tuple[Floats, Floats]:
        """Each limit's total, and what a unit of flow changes in it by moving from the main pairs to these."""
        lp, count = self.lp, len(self.lp.rows)
        totals, effects = np.empty(count - 1), np.empty((count - 1, len(pairs)))
        compared, places = np.unique(np.concatenate([pairs, mains]), return_inverse=True)
        for k in range(1, count):
            reward = lp.reward(np.eye(1, k + 1, k)[0])
            values = self.values(k, rule, reward, accuracy)
            own, base = lp.advantages(reward, values, compared)[places].reshape(2, -1)
            noise = 8 * NOISE * np.abs(values[lp.pair_state[pairs]])
            totals[k - 1], effects[k - 1] = lp.at_start(values), np.where(abs(own - base) > noise, own - base, 0)
        return totals, effects
