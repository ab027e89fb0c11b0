"""The occupancy LP: maximise ``r . z`` over flows ``z >= 0`` with ``B z = b``, subject to the limits' rows.

This is the dual LP of an MDP, and without limits its vertices are the deterministic policies. Every method works
through this interface: it can have the matrices, optimise any weighted sum of the rows by dynamic programming, and get
witnesses of that optimum for the checker.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.backends.size import is_modest
from lpmdp.criteria import Criterion
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.presolve import Ban
from lpmdp.graph.analysis import Graph
from lpmdp.policy import MemoryPolicy, Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Question, Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import EPSILON
from lpmdp.verify.proof import Witness


class DPResult(NamedTuple):
    """A deterministic rule and the values claimed for it. Under `Average` they are gains, and come with a bias."""

    rule: DecisionRule
    values: Floats
    bias: Floats | None = None


class OccupancyLP(ABC):
    """The LP over a flow, or occupancy measure, ``z >= 0`` with ``B z = b``.

    ``rows`` are linear functions of ``z``: row 0 is maximised, and the others are limits. The LP numbers its own states
    and pairs, and `lift`, `unfold` and `unfold_flow` map back to the product MDP. Each subclass chooses how to store a
    reward: a ``reward`` argument is whatever its `reward` method returns.
    """

    start: Floats
    """The distribution of the first state."""

    pair_state: Ints
    """The state of each pair."""

    periods: int | None = None

    omits_policies = False
    """Whether there are policies with an infinite total, which no flow describes."""

    may_need_mixture = False
    """Whether a flow may be that of no stationary policy."""

    end_component_pairs: Mask | None = None
    """The product MDP's pairs that lie in end components. None with a discount or a horizon."""

    zero_reward_pairs: Mask | None = None
    """The product MDP's pairs in zero-reward end components. The LP has a stay action for each such component."""

    excluded: Mask | None = None
    """The pairs that the LP numbers, but whose flow a ban fixes at 0."""

    unsafe: Mask | None = None
    """The product MDP's states from which no policy obeys the ban, shaped like the result of `unfold`."""

    period_discounts: Floats | float = 1.0
    """The factor that turns each period's flow into discounted visits."""

    question: Question
    criterion: Criterion
    """What the LP was posed for."""

    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None):
        self.product, self.rows, self.ban, self.comm = product, rows, ban, product.mdp.dynamics.comm
        self.modest = is_modest(product.dynamics)
        self._model_start = start

    @cached_property
    def constants(self) -> Floats:
        """The constant term of each row."""
        by_row = (self.product.constant_term(row.quantity) for row in self.rows)
        return np.array([term if isinstance(term, float) else (self._model_start * term).sum() for term in by_row])

    @abstractmethod
    def reward(self, weights: Sequence[float] | Floats) -> Any:
        """The weighted sum of the leading rows, rounded up so that a bound for it holds for the exact sum."""

    @abstractmethod
    def optimise(self, reward: Any, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        """A rule that is optimal in every state, ignoring limits. Raises `UnboundedRay` if the reward is unbounded."""

    @abstractmethod
    def visits(
        self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None, entrywise: bool = False
    ) -> Floats:
        """The rule's flow through each state. If ``entrywise``, even the least has a small relative error if it can."""

    @abstractmethod
    def totals(self, pairs: Ints, amounts: Floats) -> tuple[Floats, Floats]:
        """Each row's total for a flow through these pairs, and the total size of its terms."""

    @abstractmethod
    def measure(self, rule: DecisionRule) -> Floats:
        """Each row's total under a rule, found from its values and not from its flow."""

    @abstractmethod
    def played(self, reward: Any, rule: DecisionRule) -> Floats:
        """The reward of each pair that the rule plays."""

    @abstractmethod
    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        """``B`` and ``b``. The first variables are the pairs' flows, and the first rows' duals the states' values."""

    @abstractmethod
    def coefficients(self) -> Sparse:
        """The rows as a matrix over the pairs."""

    @abstractmethod
    def reached(self, rule: DecisionRule) -> Mask:
        """The states that the rule may visit, however rarely."""

    def proven_visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """`visits` for a result that no certificate will check.

        With a discount or a horizon, a small residual in the flow balance already implies a small error.
        """
        return self.visits(rule, tolerance, guess)

    def witnesses(self, reward: Any, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        """Witnesses over the product MDP, within about ``goal`` of the result's values. A horizon needs none.

        The first bounds the optimum, and the second, if ``both_sides``, what the result's rule collects of the negated
        reward. Raises `UnboundedRay` if the reward turns out to be unbounded.
        """
        raise NotImplementedError

    @cached_property
    def graph(self) -> Graph:
        """The product MDP's graph."""
        return Graph(self.product.dynamics)

    @property
    def outside(self) -> Mask | None:
        """The product MDP's states that the LP leaves out, if there are any."""
        return self.unsafe

    def at_start(self, values: Floats) -> float:
        """The expectation of these values in the first state."""
        return self.comm.add(expectation(self.start, values))

    def size_at_start(self, values: Floats) -> float:
        return self.at_start(self.magnitudes(values[: len(self.start) // (self.periods or 1)]))

    def magnitudes(self, values: Floats) -> Floats:
        """The size of each value as the user sees it."""
        return np.abs(values)

    def polish(self, reward: Any, dp_result: DPResult) -> DPResult:
        """The result, refined as far as float64 allows."""
        return self.optimise(reward, StoppingRule(), dp_result)

    def method_name(self, method: str) -> str:
        """The name of the dynamic programming algorithm that ``method`` selects for this LP."""
        if method != "auto":
            return method
        return "policy_iteration" if self.modest else "inexact_policy_iteration"

    def basis(self, rule: DecisionRule) -> Ints:
        """The variables that are basic at the rule's vertex."""
        return rule.pairs

    def transient_visits(self, rule: DecisionRule) -> Floats | None:
        """Under `Average`, the expected visits to each transient state. They earn nothing, and are not in `visits`."""
        return None

    def is_nearly_decomposable(self, rule: DecisionRule, flows: Sequence[Floats | None]) -> bool:
        """Whether the rule that mixes these flows moves between them too rarely for float64 to measure."""
        return False

    def with_exact_zeros(self, reward: Any, dp_result: DPResult, error: float) -> Floats:
        """The result's values, with those within ``error`` of 0 set to 0 where the graph proves that they are."""
        return dp_result.values

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Any) -> DPResult | None:
        """A warm start from a rule of the LP or values over the product MDP, or None if this LP cannot use one."""
        return None

    def lift(self, rule: DecisionRule) -> DecisionRule:
        """The rule over the product MDP."""
        return rule

    def unfold(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        """The values of a weighted sum of the rows, over the states of the product MDP."""
        return values

    def unfold_flow(self, flow: Floats) -> Floats:
        """The flow through the pairs of the product MDP."""
        return flow

    def product_pairs(self) -> Ints:
        """The product MDP's pair for each pair of the LP, numbered on through the periods. -1 for a stay action."""
        numbers = self.unfold_flow(np.arange(1.0, len(self.pair_state) + 1)).ravel().astype(np.intp)
        origins = np.full(len(self.pair_state) + 1, -1)
        origins[numbers] = np.arange(len(numbers))
        return origins[1:]

    def places(self) -> Ints:
        """The LP's state for each entry of `unfold`, or -1 if it has none."""
        base = self.unfold(np.zeros(len(self.start)))
        known = np.isfinite(base)
        places = np.full(base.shape, -1)
        places[known] = np.rint(self.unfold(np.arange(1.0, len(self.start) + 1))[known] - base[known]) - 1
        return places

    def name(self, states: Ints) -> str:
        """Text that names these states, for a message."""
        return self.product.name(states)

    def policy(self, rule: DecisionRule, everywhere: bool = False) -> Policy | MemoryPolicy:
        """The user's form of a rule: the same from the start, or from every state."""
        sources = np.ones(len(self._model_start)) if everywhere else self._model_start
        return self.product.policy(self.lift(rule), self.periods, self.product.lift_start(sources) > 0)


class TransientLP(OccupancyLP):
    """An occupancy LP for which the performance difference lemma holds.

    A change of rule changes each total by the old rule's advantages, weighted by the new rule's flow.
    """

    @abstractmethod
    def evaluate(self, rule: DecisionRule, reward: Any, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """The values of any rule that it `admits`."""

    @abstractmethod
    def advantages(self, reward: Any, values: Floats, pairs: Ints | None = None) -> Floats:
        """``r + discount * P v - v`` for these pairs, or for all."""

    def measure(self, rule: DecisionRule) -> Floats:
        return np.array(
            [self.at_start(self.evaluate(rule, self.reward(weights))) for weights in np.eye(len(self.rows))]
        )

    def response(self, rule: DecisionRule, pairs: Ints, shifts: Floats, reduction: float) -> Floats | None:
        """The change in the rule's visits when ``shifts`` is added to the flow of ``pairs``.

        None if no state can affect its own visits, as under a horizon.
        """
        return None

    def admits(self, rule: DecisionRule) -> bool:
        """Whether the rule has a finite flow."""
        return True


def expectation(weights: Floats, values: Floats) -> float:
    """A pairwise sum, whose rounding does not grow with the length. Where the weight is 0, any value counts 0."""
    if not values.max(initial=0) < np.inf:
        weights, values = weights[weights > 0], values[weights > 0]
    return float((weights * values).sum())


def combine(arrays: Sequence[Floats], weights: Sequence[float] | Floats) -> Floats:
    """A weighted sum that is no smaller than the exact one. A single term is only scaled."""
    terms = [(array, weight) for array, weight in zip(arrays, weights) if weight]
    if len(terms) <= 1:
        array, weight = terms[0] if terms else (arrays[0], 0.0)
        return array if weight == 1 else weight * array
    total, size = np.zeros((2, len(arrays[0])))
    for array, weight in terms:
        part = weight * array
        total += part
        size += np.abs(part, out=part)
    size *= len(terms) * EPSILON
    return total + size
