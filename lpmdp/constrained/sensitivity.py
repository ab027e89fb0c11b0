"""Sensitivity analysis of a policy: the first-order effect on each total of changing its actions.

By the performance difference lemma, moving a unit of flow from one pair to another of the same state changes a total by
the difference of their advantages under the policy's own values. Sequential LP, purification and local search all rest
on this. A state's likeliest pair is called its *main* pair, and the others that it plays are *spare*.
"""

from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.small import ROUNDING
from lpmdp.policy.rule import DecisionRule

ADVANTAGE_NOISE = 2 * ROUNDING
"""The rounding error of a difference of two advantages, relative to the state's value."""


class Sensitivity:
    """Evaluates a series of similar rules, each warm-started from the values of the one before."""

    def __init__(self, lp: OccupancyLP):
        self.lp = lp
        self._guesses: dict[int, Floats] = {}

    def of_priced_reward(
        self, rule: DecisionRule, main: Ints, prices: Floats, accuracy: float
    ) -> tuple[Floats, Floats]:
        """The rule's values of the priced reward, and what each pair gains over its main pair in each visit."""
        reward = self.lp.pricing.reward([1.0, *-prices])
        values = self._values(0, rule, reward, accuracy)
        gain = self.lp.pricing.advantages(reward, values)
        gain -= gain[main][self.lp.pair_state]
        return values, gain

    def of_limits(
        self, rule: DecisionRule, main: Ints, pairs: Ints, visits: Floats, accuracy: float
    ) -> tuple[Floats, Floats]:
        """Each limit's total, and its slope in the probability that is moved from a main pair to each of ``pairs``.

        A slope that is within the rounding of the values is returned as 0.
        """
        lp, n_rows = self.lp, len(self.lp.rows)
        states = lp.pair_state[pairs]
        totals, slopes = np.empty(n_rows - 1), np.empty((n_rows - 1, len(pairs)))
        compared, places = np.unique(np.concatenate([pairs, main[states]]), return_inverse=True)
        for k in range(1, n_rows):
            reward = lp.pricing.reward(np.eye(1, k + 1, k)[0])
            values = self._values(k, rule, reward, accuracy)
            own, base = lp.pricing.advantages(reward, values, compared)[places].reshape(2, -1)
            totals[k - 1] = lp.pricing.total(rule, reward, values)
            slopes[k - 1] = np.where(abs(own - base) > ADVANTAGE_NOISE * np.abs(values[states]), own - base, 0)
        return totals, slopes * visits[states]

    def _values(self, row: int, rule: DecisionRule, reward: Any, accuracy: float) -> Floats:
        values = self.lp.pricing.evaluate(rule, reward, accuracy, self._guesses.get(row))
        if self.lp.periods is None:  # otherwise a guess is of no use, and large
            self._guesses[row] = values
        return values
