"""A formulation: what the solvers need of one criterion.

It poses a question as an `OccupancyLP`, and gives a policy its `PolicyEvaluator`. Limits and linear programs are
written once, against these three classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, TypeVar

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Criterion
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.formulations.presolve import Ban
from lpmdp.graph.analysis import Graph
from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Question, Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.verify.proof import TightLimit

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
        lp = self.lp(product, rows if ban is None else ban.with_slack_bounds(rows), question.start, ban)
        lp.question, lp.criterion = question, self.criterion
        return lp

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
        return ProductMDP.tracking(mdp, quantities, ends)

    def ban(self, product: ProductMDP, rows: Sequence[Row], start: Floats, names: Collection[str]) -> Ban | None:
        if not names or product.mdp.dynamics.comm.size > 1:  # the searches need the whole graph
            return None
        graph, n_pairs = Graph(product.dynamics), product.dynamics.n_pairs
        ban = Ban(np.zeros((self.periods, n_pairs) if self.periods else n_pairs, bool), np.zeros(n_pairs, bool))
        for index, row in enumerate(rows[1:], 1):
            for side in [row.side] if row.side else [1, -1]:
                if (
                    row.name in names
                    and (reason := self.presolve_row(ban, product, graph, row, side, start)) is not None
                ):
                    ban.limits.append(
                        TightLimit(index, side, *((reason, None) if np.isscalar(reason) else (0.0, reason)))
                    )
                    break
        ban.names.extend(dict.fromkeys(rows[limit.row].name for limit in ban.limits))
        return ban if ban.limits else None

    def admits(self, policy: AnyPolicy, start: Floats) -> bool:
        """Whether the policy is among those that the criterion compares."""
        return not self.excludes(policy)[start > 0].any()

    def excludes(self, policy: AnyPolicy) -> Mask:
        """The states from which the policy is not among those that the criterion compares."""
        return np.zeros(policy.mdp.n_states, bool)

    def needs_start(self, mdp: MDP) -> bool:
        """Whether the set of feasible occupancies depends on the start distribution."""
        return True

    @abstractmethod
    def presolve_row(
        self, ban: Ban, product: ProductMDP, graph: Graph, row: Row, side: int, start: Floats
    ) -> float | Mask | None:
        """Presolves the row, read as a ceiling on ``side`` times its terms.

        If meeting it is the same as avoiding certain pairs, adds those to ``ban`` and returns why: the least cost,
        which every step must pay, or the states in which a payoff that it demands is still to come.
        """

    @abstractmethod
    def lp(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None = None) -> OccupancyLP:
        """The occupancy LP of the policies that obey the ban. Raises an `InfeasibleError` if there are none."""

    @abstractmethod
    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        """The policy evaluator for this rule."""

    @abstractmethod
    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        """The Q-value of each pair, given the values of the next state."""
