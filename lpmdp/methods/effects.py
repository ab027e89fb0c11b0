"""What changing a few actions does to a policy's totals."""

from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.criteria.base import Transient
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import NOISE


class Effects:
    """Evaluates a series of similar rules, each from the values of the one before."""

    def __init__(self, process: Transient):
        self.process = process
        self._guesses: dict[int, Floats] = {}

    def values(self, row: int, rule: Rule, reward: Any, accuracy: float) -> Floats:
        values = self.process.evaluate(rule, reward, accuracy, self._guesses.get(row))
        if self.process.periods is None:  # otherwise a guess is of no use, and large
            self._guesses[row] = values
        return values

    def on_limits(self, rule: Rule, pairs: Ints, mains: Ints, accuracy: float) -> tuple[Floats, Floats]:
        """Each limit's total, and what a unit of flow changes in it by moving from the main pairs to these."""
        process, count = self.process, len(self.process.rows)
        totals, effects = np.empty(count - 1), np.empty((count - 1, len(pairs)))
        compared, places = np.unique(np.concatenate([pairs, mains]), return_inverse=True)
        for k in range(1, count):
            reward = process.reward(np.eye(1, k + 1, k)[0])
            values = self.values(k, rule, reward, accuracy)
            own, base = process.advantages(reward, values, compared)[places].reshape(2, -1)
            noise = 8 * NOISE * np.abs(values[process.owner[pairs]])
            totals[k - 1], effects[k - 1] = process.at_start(values), np.where(abs(own - base) > noise, own - base, 0)
        return totals, effects
