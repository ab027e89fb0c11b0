"""The occupancy LP with one reward for each pair and row, which every criterion without periods shares.

Row ``k`` of a flow ``z`` is ``table[k] . z``. The flow balance differs between them, and is left to the subclasses.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.criteria import Criterion
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.poisson import PoissonEquation
from lpmdp.dp.visits import Unmeasurable
from lpmdp.formulations.occupancy_lp import OccupancyLP, Posed
from lpmdp.formulations.pricing import Pricing
from lpmdp.graph.analysis import Graph
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.reduction import Reduction
from lpmdp.reductions.rewards import combine


class TabularMDP:
    """The reduced MDP's Bellman operator and rewards.

    The LP and its pricing share it, so that one factorisation of a rule's chain gives both its flow and its values.
    """

    def __init__(self, bellman: BellmanOperator, table: list[Floats]):
        self.bellman, self.table = bellman, table
        self._last_chain: tuple[DecisionRule, BellmanOperator] | None = None
        self._last_poisson: PoissonEquation | None = None

    def chain(self, rule: DecisionRule) -> BellmanOperator:
        """The rule's Markov chain. The last one is cached."""
        if self._last_chain is None or self._last_chain[0] is not rule:
            self._last_chain = rule, self.bellman.for_rule(rule, 1 if rule.weights is None else len(self.table) + 1)
        return self._last_chain[1]

    def poisson(self, rule: DecisionRule) -> PoissonEquation:
        """The equations of the rule's chain, taken to have one recurrent class. The last ones are cached."""
        chain = self.chain(rule)
        if self._last_poisson is None or self._last_poisson.chain is not chain:
            self._last_poisson = PoissonEquation(chain)
        return self._last_poisson


class TabularPricing(Pricing):
    """Pricing in which a reward is one number for each pair."""

    def __init__(self, reduction: Reduction, model: TabularMDP):
        super().__init__(reduction, len(model.table))
        self._model, self._bellman = model, model.bellman

    def reward(self, weights: Sequence[float] | Floats) -> Floats:
        return combine(self._model.table, weights)

    def advantages(self, reward: Floats, values: Floats, pairs: Ints | None = None) -> Floats:
        return self._bellman.advantages(reward, values, pairs)[0]

    def action_values(self, reward: Floats, values: Floats) -> Floats:
        return reward + self._bellman.expect(values)


class TabularLP(OccupancyLP):
    def __init__(self, posed: Posed, criterion: Criterion, reduction: Reduction, pricing: Pricing, model: TabularMDP):
        super().__init__(posed, criterion, reduction, pricing)
        self._model, self.bellman, self.table = model, model.bellman, model.table

    def coefficients(self) -> Sparse:
        return sp.csr_array(np.array(self.table))

    def totals(self, pairs: Ints, amounts: Floats) -> tuple[Floats, Floats]:
        terms = np.array([row[pairs] for row in self.table]) * amounts
        return self.comm.add(terms.sum(axis=1)), self.comm.add(np.abs(terms).sum(axis=1))

    def entrywise_visits(self, rule: DecisionRule) -> Floats | None:
        try:
            return self._occupancy(rule, entrywise=True).flow
        except Unmeasurable:
            return None

    def proven_visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        if self.bellman.discount < 1:
            return self.visits(rule, tolerance, guess)
        return self._occupancy(rule, entrywise=False).flow

    def reached(self, rule: DecisionRule) -> Mask:
        if not self.bellman.discount:
            return self.start > 0
        if self.comm.all(self.start):
            return np.ones(len(self.start), bool)
        graph = self.bellman.graph
        if graph.dynamics.row_number is not None:  # the rule's chain is far smaller than a row for each pair
            return Graph(rule.chain(graph.dynamics)).reachable(self.start > 0)
        return graph.reachable(self.start > 0, graph.pair_mask(rule.pairs))

    @abstractmethod
    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        """`visits` with a proven error."""
