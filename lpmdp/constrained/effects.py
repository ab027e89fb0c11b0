"""The first-order effect on each limit of changing a policy's action.

By the performance difference lemma, moving a unit of flow from one pair to another of the same state changes a total by
the difference of their advantages under the policy's own values. Sequential LP and purification both rest on this.
"""

from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.formulations.occupancy_lp import TransientLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import NOISE


class Effects:
    """Evaluates a series of similar rules, each warm-started from the values of the one before."""

    def __init__(self, lp: TransientLP):
        self.lp = lp
        self._guesses: dict[int, Floats] = {}

    def values(self, row: int, rule: DecisionRule, reward: Any, accuracy: float) -> Floats:
        values = self.lp.evaluate(rule, reward, accuracy, self._guesses.get(row))
        if self.lp.periods is None:  # otherwise a guess is of no use, and large
            self._guesses[row] = values
        return values

    def on_limits(self, rule: DecisionRule, pairs: Ints, mains: Ints, accuracy: float) -> tuple[Floats, Floats]:
        """Each limit's total, and its change for each unit of flow moved from ``mains[i]`` to ``pairs[i]``.

        A change that is within the rounding of the values is returned as 0.
        """
        lp, n_rows = self.lp, len(self.lp.rows)
        totals, effects = np.empty(n_rows - 1), np.empty((n_rows - 1, len(pairs)))
        compared, places = np.unique(np.concatenate([pairs, mains]), return_inverse=True)
        for k in range(1, n_rows):
            reward = lp.reward(np.eye(1, k + 1, k)[0])
            values = self.values(k, rule, reward, accuracy)
            own, base = lp.advantages(reward, values, compared)[places].reshape(2, -1)
            noise = 8 * NOISE * np.abs(values[lp.pair_state[pairs]])
            totals[k - 1] = lp.at_start(values)
            effects[k - 1] = np.where(abs(own - base) > noise, own - base, 0)
        return totals, effects
