"""What the discounted and total criteria share: one reward for each pair, and a chain that is discounted or ends."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse, add_up
from lpmdp.backends.size import is_modest
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.criteria.base import DPResult, Estimate, OccupancyLP, TransientLP, combine, expectation
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import exact_zeros, iterate
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.dp.stopping import StoppingRule
from lpmdp.dp.visits import Unmeasurable, visits
from lpmdp.model.dynamics import Dynamics
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION, TERMS


class TabularLP(OccupancyLP):
    """A process whose rows are arrays over the pairs of ``dynamics``."""

    dynamics: Dynamics
    bellman: BellmanOperator
    table: list[Floats]
    _kept: Ints | None = None

    def keep(self, playable: Mask) -> None:
        """Narrows ``dynamics`` and ``table`` to these pairs, of which every state has one."""
        self._kept = kept = np.flatnonzero(playable)
        self.dynamics = self.dynamics.select(kept, self.dynamics.pair_state[kept])
        self.table = [row[kept] for row in self.table]

    def lift(self, rule: DecisionRule) -> DecisionRule:
        return rule if self._kept is None else DecisionRule(self._kept[rule.pairs], rule.weights, rule.owners)

    def unfold_flow(self, flow: Floats) -> Floats:
        return flow if self._kept is None else add_up(self._kept, flow, self.product.dynamics.n_pairs)

    @cached_property
    def pair_state(self) -> Ints:  # type: ignore[override]
        return self.dynamics.pair_state

    def reward(self, weights: Sequence[float] | Floats) -> Floats:
        return combine(self.table, weights)

    def totals(self, pairs: Ints, amounts: Floats) -> tuple[Floats, Floats]:
        terms = np.array([row[pairs] for row in self.table]) * amounts
        return self.comm.add(terms.sum(axis=1)), self.comm.add(np.abs(terms).sum(axis=1))

    def visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        if self.entrywise:
            try:
                return self._occupancy(rule, entrywise=True).flow
            except Unmeasurable:
                self.entrywise = False
        return self._visits(rule, tolerance, guess)

    def proven_visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        if self.bellman.discount < 1:
            return self.visits(rule, tolerance, guess)
        return self._occupancy(rule, entrywise=False).flow

    @abstractmethod
    def _visits(self, rule: DecisionRule, tolerance: float, guess: Floats | None) -> Floats:
        """The quickest estimate of `visits`."""

    @abstractmethod
    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        """`visits` with a proven error."""

    def played(self, reward: Floats, rule: DecisionRule) -> Floats:
        return reward[rule.pairs]

    def reached(self, rule: DecisionRule) -> Mask:
        graph = self.bellman.graph
        return (
            np.ones(len(self.start), bool)
            if self.comm.all(self.start)
            else graph.reachable(self.start > 0, graph.pair_mask(rule.pairs))
        )

    def coefficients(self) -> Sparse:
        return sp.csr_array(np.array(self.table))


class StationaryLP(TabularLP, TransientLP):
    """The LP ``sum_a z(s, a) - discount * sum P(s | s', a) z(s', a) = start(s)``, and its Bellman equation."""

    _followed: tuple[DecisionRule, BellmanOperator] | None = None

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        first = (None, None) if guess is None else (guess.values, guess.rule.pairs)
        choice, values = iterate(self.bellman, reward, stopping, self.start, *first)
        return DPResult(DecisionRule(choice), values)

    def enclose(self, reward: Floats, dp_result: DPResult, goal: float) -> tuple[Floats, Floats]:
        return enclose(self.bellman, reward, dp_result.rule.pairs, dp_result.values, goal)

    def polish(self, reward: Floats, dp_result: DPResult) -> DPResult:
        """Solves once more with the advantages as rewards, which shows gains that the values' rounding hid."""
        dp_result = self.optimise(reward, StoppingRule(), dp_result)
        advantage = self.advantages(reward, dp_result.values)
        more = self.optimise(advantage, StoppingRule(), dp_result._replace(values=np.zeros(len(dp_result.values))))
        return DPResult(more.rule, dp_result.values + more.values)

    def settled(self, reward: Floats, dp_result: DPResult, error: Floats) -> Floats:
        return _with_zeros(self.bellman, reward, dp_result.rule.pairs, dp_result.values, error)

    def evaluate(
        self, rule: DecisionRule, reward: Floats, tolerance: float = 0.0, guess: Floats | None = None
    ) -> Floats:
        earned = rule.mean(reward[rule.pairs])
        return iterate(self._under(rule), earned, StoppingRule(tolerance=tolerance), self.start, guess)[1]

    def _visits(self, rule: DecisionRule, tolerance: float, guess: Floats | None) -> Floats:
        return visits(self._under(rule), self.start, tolerance, guess)

    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        return proven_visits(self._under(rule), self.start, entrywise=entrywise)

    def advantages(self, reward: Floats, values: Floats, pairs: Ints | None = None) -> Floats:
        return self.bellman.advantages(reward, values, pairs)[0]

    def response(self, rule: DecisionRule, pairs: Ints, shifts: Floats, reduction: float) -> Floats:
        chain = self._under(rule).chain(np.arange(rule.n_states))
        return chain.solve(self.bellman.inflow(pairs, shifts), reduction, transposed=True)

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        return outflow(self.dynamics, self.bellman.discount), start

    def _under(self, rule: DecisionRule) -> BellmanOperator:
        if self._followed is None or self._followed[0] is not rule:
            self._followed = rule, self.bellman.under(rule, 1 if rule.weights is None else len(self.rows) + 1)
        return self._followed[1]


def outflow(dynamics: Dynamics, discount: float) -> Sparse:
    """States by pairs: what a unit of flow takes out of each state. The diagonal is the sum of the other entries."""
    matrix, pair_state, pairs = dynamics.matrix, dynamics.pair_state, np.arange(dynamics.n_pairs)
    rows = pairs.repeat(np.diff(matrix.indptr))
    moves = discount * matrix.data * (matrix.indices != pair_state[rows])
    out = (
        np.bincount(rows, moves, len(pairs))
        + (1 - discount)
        + discount * (0 if dynamics.termination is None else dynamics.termination)
    )
    own = sp.csr_array((out, pair_state, np.arange(len(pairs) + 1, dtype=np.int32)), matrix.shape)
    return (own - sp.csr_array((moves, matrix.indices, matrix.indptr), matrix.shape)).T


def mean_reward(bellman: BellmanOperator, rule: DecisionRule, reward: Floats) -> tuple[Floats, Floats | float]:
    """A rule's expected reward in each state, and the error of that sum."""
    played = reward[rule.pairs]
    return rule.mean(played), 0.0 if rule.weights is None else bellman.rounding * rule.mean(np.abs(played))


def chain_values(
    bellman: BellmanOperator, reward: Floats, error_bound: Floats | float = 0.0, start: Floats | None = None
) -> Estimate:
    """What a chain that is discounted or ends collects from each state, accurate on the scale of the start's value.

    A chain that lasts too long for its residuals to prove that is solved by state elimination.
    """
    values, comm = None, bellman.comm

    def size(array: Floats) -> float:
        return comm.max(array) if start is None else comm.add(expectation(start, array))

    for tolerance in (0.0,) if is_modest(bellman.dynamics) else (EVALUATION / 10, 0.0):
        only, values = iterate(bellman, reward, StoppingRule(tolerance=tolerance), start, values)
        goal = EVALUATION * size(np.abs(values))
        error = np.maximum(*enclose(bellman, reward, only, values, goal, error_bound=error_bound))
        if size(error) <= goal:
            break
    assert values is not None
    values = _with_zeros(bellman, reward, only, values, error)
    if not (comm.all(values) or comm.all(reward)):
        error = np.where(bellman.graph.reaching((reward != 0) | (error_bound != 0)), error, 0)
    if not size(error) <= goal:
        cancelling = TERMS * comm.max(np.abs(values)) * (comm.min(reward) < 0 < comm.max(reward))
        if not size(error) <= cancelling and bellman.elimination is not None:
            exact, exact_error = bellman.elimination.values(reward, error_bound)
            exact_error = np.where(bellman.graph.reaching((reward != 0) | (error_bound != 0)), exact_error, 0)
            values, error = np.where(error <= exact_error, values, exact), np.fmin(error, exact_error)
    return Estimate(values, error)


def _with_zeros(bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, error: Floats) -> Floats:
    if (zeros := exact_zeros(bellman, reward, choice, values, error)) is not None:
        values = values.copy()
        values[zeros] = 0
    return values
