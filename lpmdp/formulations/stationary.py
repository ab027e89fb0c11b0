"""The occupancy LP with one reward for each pair, and policy evaluation for a chain that is discounted or ends.

`Discounted` and `Total` share `StationaryLP`. `Average` shares only its storage, `TabularLP`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse, add_up
from lpmdp.backends.size import is_modest
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import exact_zeros, iterate
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.dp.slow_chains import long_enclosure
from lpmdp.dp.stopping import StoppingRule
from lpmdp.dp.visits import Unmeasurable, visits
from lpmdp.formulations.evaluator import Estimate
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP, TransientLP, combine, expectation
from lpmdp.model.dynamics import Dynamics
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION, TERMS
from lpmdp.verify.proof import Values, Witness


class TabularLP(OccupancyLP):
    """An occupancy LP whose rows are arrays over the pairs of ``dynamics``."""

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

    def visits(
        self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None, entrywise: bool = False
    ) -> Floats:
        if entrywise:
            with suppress(Unmeasurable):
                return self._occupancy(rule, entrywise=True).flow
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
        if self.comm.all(self.start):
            return np.ones(len(self.start), bool)
        return graph.reachable(self.start > 0, graph.pair_mask(rule.pairs))

    def coefficients(self) -> Sparse:
        return sp.csr_array(np.array(self.table))


class StationaryLP(TabularLP, TransientLP):
    """The LP ``sum_a z(s, a) - discount * sum P(s | s', a) z(s', a) = start(s)``, and its Bellman equation."""

    _last_chain: tuple[DecisionRule, BellmanOperator] | None = None

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        first = (None, None) if guess is None else (guess.values, guess.rule.pairs)
        choice, values = iterate(self.bellman, reward, stopping, self.start, *first)
        return DPResult(DecisionRule(choice), values)

    def witnesses(self, reward: Floats, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        above, below = enclose(
            self.bellman, reward, dp_result.rule.pairs, dp_result.values, goal, both_sides=both_sides
        )
        return Witness(above.values, above.correction), Witness(below.values, below.correction)

    def polish(self, reward: Floats, dp_result: DPResult) -> DPResult:
        """Iterative refinement: a second solve, with the advantages as rewards, finds what rounding hid."""
        dp_result = self.optimise(reward, StoppingRule(), dp_result)
        advantage = self.advantages(reward, dp_result.values)
        correction = self.optimise(
            advantage, StoppingRule(), dp_result._replace(values=np.zeros(len(dp_result.values)))
        )
        return DPResult(correction.rule, dp_result.values + correction.values)

    def with_exact_zeros(self, reward: Floats, dp_result: DPResult, error: float) -> Floats:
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
        chain = self._under(rule).policy_system(np.arange(rule.n_states))
        return chain.solve(self.bellman.inflow(pairs, shifts), reduction, transposed=True)

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        return outflow(self.dynamics, self.bellman.discount), start

    def _under(self, rule: DecisionRule) -> BellmanOperator:
        if self._last_chain is None or self._last_chain[0] is not rule:
            self._last_chain = rule, self.bellman.for_rule(rule, 1 if rule.weights is None else len(self.rows) + 1)
        return self._last_chain[1]


def outflow(dynamics: Dynamics, discount: float) -> Sparse:
    """The flow balance matrix, states by pairs: what a unit of flow takes out of each state.

    A pair's entry for its own state is summed from the ways of leaving, since ``1 - discount * P(s | s, a)`` cancels.
    """
    matrix, pair_state = dynamics.matrix, dynamics.pair_state
    pairs = np.arange(dynamics.n_pairs)
    rows = pairs.repeat(np.diff(matrix.indptr))
    moves = discount * matrix.data * (matrix.indices != pair_state[rows])
    out = (
        np.bincount(rows, moves, len(pairs))
        + (1 - discount)
        + discount * (0 if dynamics.termination is None else dynamics.termination)
    )
    leaving = sp.csr_array((out, pair_state, np.arange(len(pairs) + 1, dtype=np.int32)), matrix.shape)
    return (leaving - sp.csr_array((moves, matrix.indices, matrix.indptr), matrix.shape)).T


def mean_reward(bellman: BellmanOperator, rule: DecisionRule, reward: Floats) -> tuple[Floats, Floats | float]:
    """A rule's expected reward in each state, and the error of that sum."""
    played = reward[rule.pairs]
    return rule.mean(played), 0.0 if rule.weights is None else bellman.rounding * rule.mean(np.abs(played))


def chain_values(
    bellman: BellmanOperator, reward: Floats, error_bound: Floats | float = 0.0, start: Floats | None = None
) -> Estimate:
    """Solves ``v = r + discount * P v`` with proven error bounds, accurate on the scale of the start's value."""
    return ChainValues(bellman, reward, error_bound, start).estimate()


class ChainValues:
    """The values of a chain that is discounted or ends. ``error_bound`` is the uncertainty of the rewards.

    If its episodes are too long for residuals in float64 to prove them, it is solved by state elimination.
    """

    def __init__(
        self, bellman: BellmanOperator, reward: Floats, error_bound: Floats | float = 0.0, start: Floats | None = None
    ):
        self._bellman, self._reward, self._error_bound, self._start = bellman, reward, error_bound, start
        comm, values = bellman.comm, None
        for tolerance in (0.0,) if is_modest(bellman.dynamics) else (EVALUATION / 10, 0.0):
            choice, values = iterate(bellman, reward, StoppingRule(tolerance=tolerance), start, values)
            goal = EVALUATION * self._size(np.abs(values))
            self._above, self._below = enclose(bellman, reward, choice, values, goal, error_bound=error_bound)
            error = np.maximum(self._above.error, self._below.error)
            if self._size(error) <= goal:
                break
        assert values is not None
        self._values = values = _with_zeros(bellman, reward, choice, values, error)
        self._earning: Mask | None = None  # the states that can reach a reward, if some cannot
        if not (comm.all(values) or comm.all(reward)):
            self._earning = bellman.graph.reaching((reward != 0) | (error_bound != 0))
        self._error = self._zeroed(error)
        self.is_loose = not self._size(self._error) <= goal
        if self.is_loose and comm.min(reward) < 0 < comm.max(reward):  # what cancels leaves its rounding behind
            self.is_loose = not self._size(self._error) <= TERMS * comm.max(np.abs(values))

    def estimate(self) -> Estimate:
        if not self.is_loose or self._bellman.elimination is None:
            return Estimate(self._values, self._error)
        exact, error = self._bellman.elimination.values(self._reward, self._error_bound)
        error = self._zeroed(error)
        return Estimate(np.where(self._error <= error, self._values, exact), np.fmin(self._error, error))

    def proven(self) -> Values:
        """The values with witnesses for the checker."""
        if self.is_loose and (found := long_enclosure(self._bellman, self._reward, self._error_bound)) is not None:
            values, correction = found
            if not self._size(self._error) <= self._size(correction.sum(axis=0)):
                return Values(values[::-1].sum(axis=0), Witness(values, correction), Witness(-values, correction))
        above, below = (
            Witness(self._zeroed(bound.values), self._zeroed(bound.correction)) for bound in (self._above, self._below)
        )
        return Values(self._values, above, below)

    def _zeroed(self, array: Floats) -> Floats:
        return array if self._earning is None else np.where(self._earning, array, 0.0)

    def _size(self, array: Floats) -> float:
        comm = self._bellman.comm
        return comm.max(array) if self._start is None else comm.add(expectation(self._start, array))


def _with_zeros(
    bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, error: Floats | float
) -> Floats:
    if (zeros := exact_zeros(bellman, reward, choice, values, error)) is not None:
        values = values.copy()
        values[zeros] = 0
    return values
