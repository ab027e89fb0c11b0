"""A formulation: what the solvers need of one criterion.

It poses a question as an `OccupancyLP`, which it puts together from a `Reduction` and a `Pricing`, and it gives a
policy its `PolicyEvaluator`. Limits and linear programs are written once, against these classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, TypeVar

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Criterion
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.occupancy_lp import OccupancyLP, Posed
from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Question, Row, weighted_sum
from lpmdp.reductions.presolve import Ban, Forbidden
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.time_change import time_change

C = TypeVar("C", bound=Criterion)


class Formulation(ABC, Generic[C]):
    def __init__(self, criterion: C):
        self.criterion, self.periods = criterion, criterion.periods

    def pose(self, question: Question, presolve: Collection[str] = ()) -> OccupancyLP:
        """The question's occupancy LP.

        The limits named in ``presolve`` are enforced by removing pairs, where that is possible: see `Ban`.
        """
        rows, product = question.rows(self.periods), self.product(question)
        ban = self.ban(product, rows, question.start, presolve)
        return self.lp(Posed(question, product, rows if ban is None else ban.with_slack_bounds(rows), ban))

    def presolves_limits(self, question: Question) -> bool:
        """Whether the presolve applies to any of the question's limits."""
        rows = question.rows(self.periods)
        return self.ban(self.product(question), rows, question.start, question.limits) is not None

    def product(self, question: Question) -> ProductMDP:
        """The model with as much memory as the question's probabilities need."""
        mdp = question.mdp
        quantities = [question.objective, *(limit.quantity for limit in question.limits.values())]
        for quantity in quantities:
            self.criterion.accept(mdp, quantity)
        ends = self.criterion.ends(mdp)
        events = question.objective.events
        if ends is None and len(events) == len(question.objective.terms) == len(quantities) == 1:
            # The only quantity is one probability. Ending the episode once its event is decided saves a memory bit.
            ends = next(iter(events)).decided(mdp)
        return ProductMDP.tracking(mdp, quantities, ends, time_change(mdp, self.criterion))

    def ban(self, product: ProductMDP, rows: Sequence[Row], start: Floats, names: Collection[str]) -> Ban | None:
        """What the limits with these names forbid, if the graph decides any of them."""
        if not names or product.mdp.dynamics.comm.size > 1:  # the searches need the whole graph
            return None
        found = []
        for number, row in enumerate(rows[1:], 1):
            if row.name not in names:
                continue
            for side in [row.side] if row.side else [1, -1]:
                if (forbidden := self.presolve_row(product, row, side, start)) is not None:
                    found.append((number, side, forbidden))
                    break
        return Ban.of(found, rows, product.dynamics.n_pairs, self.periods) if found else None

    def admits(self, policy: AnyPolicy, start: Floats) -> bool:
        """Whether the policy is among those that the criterion compares."""
        return not self.excludes(policy)[start > 0].any()

    def excludes(self, policy: AnyPolicy) -> Mask:
        """The states from which the policy is not among those that the criterion compares."""
        return np.zeros(policy.mdp.n_states, bool)

    def needs_start(self, mdp: MDP) -> bool:
        """Whether the set of feasible occupancies depends on the start distribution."""
        return True

    def priced_q(self, lp: OccupancyLP, weights: Sequence[float], values: Floats) -> Floats:
        """The Q-value of each of the product's pairs for a weighted sum of the LP's rows, given its lifted values."""
        return self.q(lp.product, weighted_sum(lp.rows, weights), values, None)

    @abstractmethod
    def presolve_row(self, product: ProductMDP, row: Row, side: int, start: Floats) -> Forbidden | None:
        """The pairs to avoid, if that is the same as meeting the row, read as a ceiling on ``side`` times its terms."""

    @abstractmethod
    def lp(self, posed: Posed) -> OccupancyLP:
        """The occupancy LP of the policies that obey the ban. Raises an `InfeasibleError` if there are none."""

    @abstractmethod
    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        """The policy evaluator for this rule."""

    @abstractmethod
    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        """The Q-value of each pair, given the values of the next state."""
