"""Pricing: the optimum of the Lagrangian reward ``sum_k weight_k * r_k`` over all policies, by dynamic programming.

Without limits that is the whole solve. With limits it gives the next column, and by weak duality a bound on the LP.
Everything here is over the reduced MDP but the witnesses, which the checker needs over the product.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_modest
from lpmdp.dp.chain_values import expectation
from lpmdp.dp.stopping import StoppingRule
from lpmdp.model.periods import largest
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.reduction import Reduction
from lpmdp.verify.proof import Witness


class DPResult(NamedTuple):
    """A deterministic rule and the values claimed for it. Under `Average` they are gains, and come with a bias."""

    rule: DecisionRule
    values: Floats
    bias: Floats | None = None


class LimitValues(NamedTuple):
    """A row for each limit: a rule's total, the advantages of some pairs, and the values of those pairs' states."""

    totals: Floats
    advantages: Floats
    values: Floats


class Pricing(ABC):
    """Each subclass chooses how to store a reward: a ``reward`` argument is whatever its `reward` method returns.

    Attributes
    ----------
    exact_is_cheap
        Whether the model is so small that solving to rounding error takes no time that a person would notice.
    """

    def __init__(self, reduction: Reduction, n_rows: int):
        self.reduction, self._n_rows = reduction, n_rows
        self.exact_is_cheap = is_modest(largest(reduction.product.dynamics))

    @abstractmethod
    def reward(self, weights: Sequence[float] | Floats) -> Any:
        """The weighted sum of the leading rows, rounded up so that a bound for it holds for the exact sum."""

    @abstractmethod
    def optimise(self, reward: Any, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        """A rule that is optimal in every state, ignoring limits. Raises `UnboundedRay` if the reward is unbounded."""

    @abstractmethod
    def evaluate(self, rule: DecisionRule, reward: Any, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """The values of a rule at which the LP `is_smooth`. Under `Average` they are relative values."""

    @abstractmethod
    def advantages(self, reward: Any, values: Floats, pairs: Ints | None = None) -> Floats:
        """``r + discount * P v - v`` for these pairs, or for all."""

    def action_values(self, reward: Any, values: Floats) -> Floats:
        """`advantages` plus any number for each state, by a quicker sum that has the rounding error of the values."""
        return self.advantages(reward, values)

    def of_limits(self, rule: DecisionRule, pairs: Ints, tolerance: float, guesses: dict[int, Floats]) -> LimitValues:
        """Evaluates each limit's row under a rule. ``guesses`` holds each row's latest values, and is updated."""
        totals, (advantages, own) = np.empty(self._n_rows - 1), np.empty((2, self._n_rows - 1, len(pairs)))
        states = self.reduction.dynamics.pair_state[pairs]
        for k in range(self._n_rows - 1):
            reward = self.reward(np.eye(1, k + 2, k + 1)[0])
            values = guesses[k] = self.evaluate(rule, reward, tolerance, guesses.get(k))
            totals[k] = self._total(rule, reward, values)
            advantages[k], own[k] = self.advantages(reward, values, pairs), values[states]
        return LimitValues(totals, advantages, own)

    def measure(self, rule: DecisionRule) -> Floats:
        """Each row's total under a rule, found from its values and not from its flow."""
        return np.array([self._at_start(self.evaluate(rule, self.reward(weights))) for weights in np.eye(self._n_rows)])

    def witnesses(self, reward: Any, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        """Witnesses over the product MDP, within about ``goal`` of the result's values. A horizon needs none.

        The first bounds the optimum, and the second, if ``both_sides``, what the result's rule collects of the negated
        reward. Raises `UnboundedRay` if the reward turns out to be unbounded.
        """
        raise NotImplementedError

    def quick_witnesses(self, reward: Any, dp_result: DPResult, tolerance: float) -> tuple[Witness, Witness] | None:
        """Both `witnesses`, if a few passes find some that are likely to be within this relative tolerance."""
        return None

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Any) -> DPResult | None:
        """A warm start from a reduced rule or from values over the product MDP, or None if it has no use for one."""
        return None

    def polish(self, reward: Any, dp_result: DPResult) -> DPResult:
        """The result, refined as far as float64 allows."""
        return self.optimise(reward, StoppingRule(), dp_result)

    def with_exact_zeros(self, reward: Any, dp_result: DPResult, error: float) -> Floats:
        """The result's values, with those within ``error`` of 0 set to 0 where the graph proves that they are."""
        return dp_result.values

    def vanishing(self, reward: Any) -> float:
        """An optimum so near to 0 that it is proven only to be that small, and not to its own digits."""
        return 0.0

    def method_name(self, method: str) -> str:
        """The name of the algorithm that ``method`` selects."""
        if method != "auto":
            return method
        return "policy_iteration" if self.exact_is_cheap else "inexact_policy_iteration"

    def _total(self, rule: DecisionRule, reward: Any, values: Floats) -> float:
        """What the rule earns from the start, given what `evaluate` returned."""
        return self._at_start(values)

    def _at_start(self, values: Floats) -> float:
        dynamics = self.reduction.dynamics
        n = dynamics.n_states  # of one period
        return dynamics.comm.add(expectation(self.reduction.start[:n], values[:n]))
