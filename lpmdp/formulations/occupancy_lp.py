"""The occupancy LP: maximise ``r . z`` over flows ``z >= 0`` with ``B z = b``, subject to the limits' rows.

This is the dual LP of an MDP, and without limits its vertices are the deterministic policies. Every method works
through three parts, each of which can be replaced alone:

- ``lp.reduction`` numbers the states and pairs, and lifts an answer back to the product MDP.
- ``lp`` itself has the matrices, and the flow and the totals of a rule.
- ``lp.pricing`` optimises a weighted sum of the rows by dynamic programming, and finds witnesses of that optimum.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.criteria import Criterion
from lpmdp.dp.chain_values import expectation
from lpmdp.formulations.pricing import Pricing
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Question, Row
from lpmdp.reductions.presolve import Ban
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.reduction import Reduction


class Posed(NamedTuple):
    """A question as rows over a product MDP, with the ban that the presolve has made of some of its limits."""

    question: Question
    product: ProductMDP
    rows: Sequence[Row]
    ban: Ban | None = None


class OccupancyLP(ABC):
    """The LP over a flow, or occupancy measure, through the pairs of the reduced MDP.

    ``rows`` are linear functions of the flow: row 0 is maximised, and the others are limits.
    """

    may_need_mixture = False
    """Whether a flow may be that of no stationary policy."""

    has_smooth_rules = True
    """Whether it `is_smooth` at most rules."""

    end_component_pairs: Mask | None = None
    """The product MDP's pairs on which flow can circulate. None with a discount or a horizon."""

    def __init__(self, posed: Posed, criterion: Criterion, reduction: Reduction, pricing: Pricing):
        self.question, self.product, self.rows, self.ban = posed
        self.criterion, self.reduction, self.pricing = criterion, reduction, pricing
        self.start, self.periods, self.comm = reduction.start, criterion.periods, self.product.mdp.dynamics.comm

    @cached_property
    def pair_state(self) -> Ints:
        """The state of each pair."""
        return self.reduction.dynamics.pair_state

    @cached_property
    def first_pairs(self) -> Ints:
        """The first pair of each state."""
        return np.flatnonzero(np.diff(self.pair_state, prepend=-1))

    @cached_property
    def constants(self) -> Floats:
        """The constant term of each row."""
        return self.reduction.constant_terms(self.rows)

    @abstractmethod
    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        """``B`` and ``b``. The first variables are the pairs' flows, and the first rows' duals the states' values."""

    @abstractmethod
    def coefficients(self) -> Sparse:
        """The rows as a matrix over the pairs."""

    @abstractmethod
    def totals(self, pairs: Ints, amounts: Floats) -> tuple[Floats, Floats]:
        """Each row's total for a flow through these pairs, and the total size of its terms."""

    @abstractmethod
    def visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """The rule's flow through each state."""

    def entrywise_visits(self, rule: DecisionRule) -> Floats | None:
        """`visits` of which even the least has a small relative error, if state elimination can find them."""
        return None

    @abstractmethod
    def reached(self, rule: DecisionRule) -> Mask:
        """The states that the rule may visit, however rarely."""

    def proven_visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """`visits` for a result that no certificate will check.

        With a discount or a horizon, a small residual in the flow balance already implies a small error.
        """
        return self.visits(rule, tolerance, guess)

    def admits(self, rule: DecisionRule) -> bool:
        """Whether the rule has a finite flow."""
        return True

    def is_smooth(self, rule: DecisionRule) -> bool:
        """Whether the performance difference lemma holds around this rule.

        A change of rule then changes each total by the old rule's advantages, weighted by the new rule's flow.
        """
        return self.admits(rule)

    def response(self, rule: DecisionRule, pairs: Ints, shifts: Floats, accuracy: float) -> Floats | None:
        """The change in the rule's visits when ``shifts`` is added to the flow of ``pairs``.

        None if no state can affect its own visits, as under a horizon.
        """
        return None

    def without_traps(self, rule: DecisionRule, guess: Floats | None = None) -> DecisionRule:
        """A rule with the same flow, at which the LP `is_smooth` if it can be. ``guess`` estimates its visits."""
        return rule

    def basis(self, rule: DecisionRule) -> Ints:
        """The variables that are basic at the rule's vertex."""
        return rule.pairs

    def transient_visits(self, rule: DecisionRule) -> Floats | None:
        """Under `Average`, the expected visits to each transient state. They earn nothing, and are not in `visits`."""
        return None

    def regimes(self, flows: Sequence[Floats]) -> list[int]:
        """Numbers the flows, so that a rule that mixes those of one number moves between them often."""
        return [0] * len(flows)

    def is_nearly_decomposable(self, rule: DecisionRule, flows: Sequence[Floats]) -> bool:
        """Whether the rule joins some of these flows, which are of different regimes, in one recurrent class."""
        return False

    def at_start(self, values: Floats) -> float:
        """The expectation of these values in the first state."""
        n = self.reduction.dynamics.n_states  # of one period
        return self.comm.add(expectation(self.start[:n], values[:n]))

    def size_at_start(self, values: Floats) -> float:
        """`at_start` for the values' sizes, as the user sees them."""
        return self.at_start(self.reduction.magnitudes(values[: self.reduction.dynamics.n_states]))

    def answering(self, question: Question) -> Self:
        """A copy for a question that has further limits, which every flow of this LP must meet anyway."""
        lp = copy(self)
        lp.question = question
        return lp


class TransientLP(OccupancyLP):
    """An occupancy LP whose flow enters at the start and leaves, so that every rule that it admits has one flow."""
