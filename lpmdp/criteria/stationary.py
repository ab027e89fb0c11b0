"""What the discounted and total criteria share: one reward for each pair, and a chain that is discounted or ends."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse, add_up
from lpmdp.criteria.base import Estimate, Plan, Process, Transient, combine, expectation
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import exact_zeros, iterate
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.dp.search import Search
from lpmdp.dp.visits import Unmeasurable, visits
from lpmdp.engine.bellman import Engine
from lpmdp.engine.size import is_modest
from lpmdp.model.dynamics import Dynamics
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import EVALUATION, TERMS


class Tabular(Process):
    """A process whose rows are arrays over the pairs of ``dynamics``."""

    dynamics: Dynamics
    engine: Engine
    table: list[Floats]
    _kept: Ints | None = None

    def keep(self, playable: Mask) -> None:
        """Narrows ``dynamics`` and ``table`` to these pairs, of which every state has one."""
        self._kept = kept = np.flatnonzero(playable)
        self.dynamics = self.dynamics.select(kept, self.dynamics.owner[kept])
        self.table = [row[kept] for row in self.table]

    def lift(self, rule: Rule) -> Rule:
        return rule if self._kept is None else Rule(self._kept[rule.pairs], rule.weights, rule.owners)

    def unfold_flow(self, flow: Floats) -> Floats:
        return flow if self._kept is None else add_up(self._kept, flow, self.space.dynamics.n_pairs)

    @cached_property
    def owner(self) -> Ints:  # type: ignore[override]
        return self.dynamics.owner

    def reward(self, weights: Sequence[float] | Floats) -> Floats:
        return combine(self.table, weights)

    def totals(self, pairs: Ints, amounts: Floats) -> tuple[Floats, Floats]:
        terms = np.array([row[pairs] for row in self.table]) * amounts
        return self.team.add(terms.sum(axis=1)), self.team.add(np.abs(terms).sum(axis=1))

    def visits(self, rule: Rule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        if self.entrywise:
            try:
                return self._occupancy(rule, entrywise=True).flow
            except Unmeasurable:
                self.entrywise = False
        return self._visits(rule, tolerance, guess)

    def proven_visits(self, rule: Rule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        if self.engine.discount < 1:
            return self.visits(rule, tolerance, guess)
        return self._occupancy(rule, entrywise=False).flow

    @abstractmethod
    def _visits(self, rule: Rule, tolerance: float, guess: Floats | None) -> Floats:
        """The quickest estimate of `visits`."""

    @abstractmethod
    def _occupancy(self, rule: Rule, entrywise: bool) -> Occupancy:
        """`visits` with a proven error."""

    def played(self, reward: Floats, rule: Rule) -> Floats:
        return reward[rule.pairs]

    def reached(self, rule: Rule) -> Mask:
        graph = self.engine.graph
        return (
            np.ones(len(self.start), bool)
            if self.team.all(self.start)
            else graph.reachable(self.start > 0, graph.pair_mask(rule.pairs))
        )

    def coefficients(self) -> Sparse:
        return sp.csr_array(np.array(self.table))


class Stationary(Tabular, Transient):
    """The LP ``sum_a z(s, a) - discount * sum P(s | s', a) z(s', a) = start(s)``, and its Bellman equation."""

    _followed: tuple[Rule, Engine] | None = None

    def optimise(self, reward: Floats, search: Search, guess: Plan | None = None) -> Plan:
        first = (None, None) if guess is None else (guess.values, guess.rule.pairs)
        choice, values = iterate(self.engine, reward, search, self.start, *first)
        return Plan(Rule(choice), values)

    def enclose(self, reward: Floats, plan: Plan, goal: float) -> tuple[Floats, Floats]:
        return enclose(self.engine, reward, plan.rule.pairs, plan.values, goal)

    def polish(self, reward: Floats, plan: Plan) -> Plan:
        """Solves once more with the advantages as rewards, which shows gains that the values' rounding hid."""
        plan = self.optimise(reward, Search(), plan)
        advantage = self.advantages(reward, plan.values)
        more = self.optimise(advantage, Search(), plan._replace(values=np.zeros(len(plan.values))))
        return Plan(more.rule, plan.values + more.values)

    def settled(self, reward: Floats, plan: Plan, error: Floats) -> Floats:
        return _with_zeros(self.engine, reward, plan.rule.pairs, plan.values, error)

    def evaluate(self, rule: Rule, reward: Floats, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        earned = rule.mean(reward[rule.pairs])
        return iterate(self._under(rule), earned, Search(tolerance=tolerance), self.start, guess)[1]

    def _visits(self, rule: Rule, tolerance: float, guess: Floats | None) -> Floats:
        return visits(self._under(rule), self.start, tolerance, guess)

    def _occupancy(self, rule: Rule, entrywise: bool) -> Occupancy:
        return proven_visits(self._under(rule), self.start, entrywise=entrywise)

    def advantages(self, reward: Floats, values: Floats, pairs: Ints | None = None) -> Floats:
        return self.engine.advantages(reward, values, pairs)[0]

    def response(self, rule: Rule, pairs: Ints, shifts: Floats, reduction: float) -> Floats:
        chain = self._under(rule).chain(np.arange(rule.n_states))
        return chain.solve(self.engine.inflow(pairs, shifts), reduction, transposed=True)

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        return outflow(self.dynamics, self.engine.discount), start

    def _under(self, rule: Rule) -> Engine:
        if self._followed is None or self._followed[0] is not rule:
            self._followed = rule, self.engine.under(rule, 1 if rule.weights is None else len(self.rows) + 1)
        return self._followed[1]


def outflow(dynamics: Dynamics, discount: float) -> Sparse:
    """States by pairs: what a unit of flow takes out of each state. The diagonal is the sum of the other entries."""
    matrix, owner, pairs = dynamics.matrix, dynamics.owner, np.arange(dynamics.n_pairs)
    rows = pairs.repeat(np.diff(matrix.indptr))
    moves = discount * matrix.data * (matrix.indices != owner[rows])
    out = (
        np.bincount(rows, moves, len(pairs))
        + (1 - discount)
        + discount * (0 if dynamics.leak is None else dynamics.leak)
    )
    own = sp.csr_array((out, owner, np.arange(len(pairs) + 1, dtype=np.int32)), matrix.shape)
    return (own - sp.csr_array((moves, matrix.indices, matrix.indptr), matrix.shape)).T


def mean_reward(engine: Engine, rule: Rule, reward: Floats) -> tuple[Floats, Floats | float]:
    """A rule's expected reward in each state, and the error of that sum."""
    played = reward[rule.pairs]
    return rule.mean(played), 0.0 if rule.weights is None else engine.rounding * rule.mean(np.abs(played))


def chain_values(engine: Engine, reward: Floats, doubt: Floats | float = 0.0, start: Floats | None = None) -> Estimate:
    """What a chain that is discounted or ends collects from each state, accurate on the scale of the start's value.

    A chain that lasts too long for its residuals to prove that is solved by state elimination.
    """
    values, team = None, engine.team

    def size(array: Floats) -> float:
        return team.max(array) if start is None else team.add(expectation(start, array))

    for tolerance in (0.0,) if is_modest(engine.dynamics) else (EVALUATION / 10, 0.0):
        only, values = iterate(engine, reward, Search(tolerance=tolerance), start, values)
        goal = EVALUATION * size(np.abs(values))
        error = np.maximum(*enclose(engine, reward, only, values, goal, doubt=doubt))
        if size(error) <= goal:
            break
    assert values is not None
    values = _with_zeros(engine, reward, only, values, error)
    if not (team.all(values) or team.all(reward)):
        error = np.where(engine.graph.reaching((reward != 0) | (doubt != 0)), error, 0)
    if not size(error) <= goal:
        cancelling = TERMS * team.max(np.abs(values)) * (team.min(reward) < 0 < team.max(reward))
        if not size(error) <= cancelling and engine.elimination is not None:
            exact, exact_error = engine.elimination.values(reward, doubt)
            exact_error = np.where(engine.graph.reaching((reward != 0) | (doubt != 0)), exact_error, 0)
            values, error = np.where(error <= exact_error, values, exact), np.fmin(error, exact_error)
    return Estimate(values, error)


def _with_zeros(engine: Engine, reward: Floats, choice: Ints, values: Floats, error: Floats) -> Floats:
    if (zeros := exact_zeros(engine, reward, choice, values, error)) is not None:
        values = values.copy()
        values[zeros] = 0
    return values
