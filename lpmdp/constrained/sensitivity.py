"""Sensitivity analysis of a policy: the first-order effect on each total of changing its actions.

By the performance difference lemma, moving a unit of flow from one pair to another of the same state changes a total by
the difference of their advantages under the policy's own values. Sequential LP, purification and local search all rest
on this. A state's likeliest pair is called its *main* pair, and the others that it plays are *spare*.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.small import ROUNDING
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION

ADVANTAGE_NOISE = 2 * ROUNDING
"""The rounding error of a difference of two advantages, relative to the state's value."""


class Sensitivity:
    """Evaluates a series of similar rules, each warm-started from the values of the one before."""

    def __init__(self, lp: OccupancyLP):
        self.lp = lp
        self._guess: Floats | None = None
        self._prices = np.zeros(len(lp.rows) - 1)  # of that guess
        self._limit_guesses: dict[int, Floats] = {}

    def of_priced_reward(
        self, rule: DecisionRule, main: Ints, prices: Floats, accuracy: float
    ) -> tuple[Floats, Floats]:
        """The rule's values of the priced reward, and what each pair gains over its main pair in each visit."""
        reward = self.lp.pricing.reward([1.0, *-prices])
        values = self.lp.pricing.evaluate(rule, reward, accuracy, self.predicted_values(prices))
        self._prices = prices
        self._guess = values if self.lp.periods is None else None  # otherwise a guess is of no use, and large
        pricing = self.lp.pricing
        gain = (pricing.action_values if accuracy > EVALUATION else pricing.advantages)(reward, values)
        gain -= gain[main][self.lp.pair_state]
        return values, gain

    @property
    def latest_values(self) -> list[Floats]:
        """Each row's values under the latest rule. It is empty if they are not kept."""
        if self._guess is None or not (limits := list(self._limit_guesses.values())):
            return []
        return [self._guess + self._prices @ limits, *limits]

    def predicted_values(self, prices: Floats) -> Floats | None:
        """The latest rule's values of the reward at other prices, if they are kept."""
        if self._guess is None or not self._limit_guesses:
            return self._guess
        predicted: Floats = self._guess - (prices - self._prices) @ list(self._limit_guesses.values())
        return predicted

    def of_limits(
        self, rule: DecisionRule, main: Ints, pairs: Ints, visits: Floats, accuracy: float
    ) -> tuple[Floats, Floats]:
        """Each limit's total, and its slope in the probability that is moved from a main pair to each of ``pairs``.

        A slope that is within the rounding of the values is returned as 0.
        """
        states = self.lp.pair_state[pairs]
        compared, places = np.unique(np.concatenate([pairs, main[states]]), return_inverse=True)
        totals, advantages, values = self.lp.pricing.of_limits(rule, compared, accuracy, self._limit_guesses)
        own, base = np.split(places, 2)
        slopes = advantages[:, own] - advantages[:, base]
        slopes[np.abs(slopes) <= ADVANTAGE_NOISE * np.abs(values[:, own])] = 0
        return totals, slopes * visits[states]
