"""The interface of a criterion: it poses a question as an `OccupancyLP`, and gives a policy its `PolicyEvaluator`.

Limits, linear programs and certificates are written once, against these three classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.presolve import Ban
from lpmdp.graph.analysis import Graph
from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Question, Row
from lpmdp.reductions.product import ProductMDP

if TYPE_CHECKING:
    from lpmdp.formulations.occupancy_lp import OccupancyLP


class Criterion(ABC):
    """How a policy's rewards add up to one number."""

    periods: int | None
    """The number of decisions, if it is finite."""

    def pose(self, question: Question, presolve: Collection[str] = ()) -> "OccupancyLP":
        """The question's occupancy LP.

        The limits named in ``presolve`` are enforced by removing pairs, where that is possible: see `Ban`.
        """
        rows, product = question.rows(self.periods), self._product(question)
        ban = self._ban(product, rows, question.start, presolve)
        return self.lp(product, rows if ban is None else ban.with_slack_bounds(rows), question.start, ban)

    def presolves_limits(self, question: Question) -> bool:
        """Whether the presolve applies to any of the question's limits."""
        rows = question.rows(self.periods)
        return self._ban(self._product(question), rows, question.start, question.limits) is not None

    def _product(self, question: Question) -> ProductMDP:
        mdp = question.mdp
        quantities = [question.objective, *(limit.quantity for limit in question.limits.values())]
        for quantity in quantities:
            self.accept(mdp, quantity)
        ends = self.ends(mdp)
        events = question.objective.events
        if ends is None and len(events) == len(question.objective.terms) == len(quantities) == 1:
            # The only quantity is one probability. Ending the episode once its event is decided saves a memory bit.
            ends = next(iter(events)).decided(mdp)
        return ProductMDP.tracking(mdp, quantities, ends)

    def _ban(self, product: ProductMDP, rows: Sequence[Row], start: Floats, names: Collection[str]) -> Ban | None:
        if not names or product.mdp.dynamics.comm.size > 1:  # the searches need the whole graph
            return None
        graph, n_pairs = Graph(product.dynamics), product.dynamics.n_pairs
        ban = Ban(np.zeros((self.periods, n_pairs) if self.periods else n_pairs, bool), np.zeros(n_pairs, bool))
        for index, row in enumerate(rows[1:]):
            for side in [row.side] if row.side else [1, -1]:
                if row.name in names and self.presolve_row(ban, product, graph, row, side, start):
                    ban.sides[index] = side
                    break
        ban.names.extend(dict.fromkeys(rows[index + 1].name for index in ban.sides))
        return ban if ban.sides else None

    def accept(self, mdp: MDP, quantity: Quantity) -> None:
        """Raises unless the quantity has a meaning under this criterion."""
        for name in quantity.metrics:
            if name in mdp.metrics and mdp.metrics[name].ndim == 2:
                if self.periods is None:
                    periods = len(mdp.metrics[name])
                    raise UnsupportedError(f"The metric {name!r} varies by period. Use Horizon({periods}).")
                if len(mdp.metrics[name]) < self.periods:
                    raise ModelError(
                        f"The metric {name!r} is given for {len(mdp.metrics[name])} periods, but the horizon has "
                        f"{self.periods}. Give it for every period, or shorten the horizon."
                    )

    def ends(self, mdp: MDP) -> Mask | None:
        """The states in which the criterion stops counting, beside the terminal ones."""
        return None

    def admits(self, policy: AnyPolicy, start: Floats) -> bool:
        """Whether the policy is among those that the criterion compares."""
        return not self.excludes(policy)[start > 0].any()

    def excludes(self, policy: AnyPolicy) -> Mask:
        """The states from which the policy is not among those that the criterion compares."""
        return np.zeros(policy.mdp.n_states, bool)

    def discounts_beside_probability(self) -> Floats | None:
        """Each period's discount factor for an expected sum that is added to a probability, or None if all are 1."""
        return None

    def tabulated(self, mdp: MDP) -> Self:
        """The same criterion with a list in place of each function of the state: a lambda cannot be pickled."""
        return self

    def needs_start(self, mdp: MDP) -> bool:
        """Whether the set of feasible occupancies depends on the start distribution."""
        return True

    @abstractmethod
    def presolve_row(self, ban: Ban, product: ProductMDP, graph: Graph, row: Row, side: int, start: Floats) -> bool:
        """Presolves the row, read as a ceiling on ``side`` times its terms.

        If meeting it is the same as avoiding certain pairs, adds those to ``ban`` and returns True.
        """

    @abstractmethod
    def lp(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None = None) -> "OccupancyLP":
        """The occupancy LP of the policies that obey the ban. Raises an `InfeasibleError` if there are none."""

    @abstractmethod
    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        """The policy evaluator for this rule."""

    @abstractmethod
    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        """The Q-value of each pair, given the values of the next state."""
