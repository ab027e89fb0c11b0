"""The Bellman operator ``T v = max_a (r + discount * P v)`` in NumPy: the reference for `lpmdp.bellman.compiled`."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.backends.size import is_tiny
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.dense import DenseSystem
from lpmdp.linalg.policy_system import NUMPY_SOLVERS, Option, PolicySystem, SparseSystem
from lpmdp.linalg.solver_state import SolverState
from lpmdp.linalg.state_elimination import StateElimination
from lpmdp.linalg.system_matrix import SystemMatrix
from lpmdp.model.dynamics import Dynamics
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EPSILON, NOISE, UNDERFLOW

_SHORT_HORIZON_DISCOUNT = 0.9999  # below it, overstating the noise costs under 1e-11 of the values, and saves a pass


class Step(NamedTuple):
    """One round of policy improvement, with an entry for each state."""

    choice: Ints
    residual: Floats
    """The advantage of the chosen pair."""
    noise: Floats
    """How much of the residual rounding could explain."""


class Improver(Protocol):
    def __call__(self, values: Floats, current: Ints | None, slack: float = 0.0) -> Step:
        """Keeps each ``current`` pair unless another wins beyond rounding. It may err by ``slack`` to be quicker."""


class BellmanOperator:
    """Computes with ``r + discount * P v`` for any rewards ``r`` and values ``v``.

    The advantage of a pair, ``r + discount * P v - v``, is always taken as ``r + discount * sum(p (v' - v)) - stop v``
    with ``stop = 1 - discount + discount * termination``. That form loses nothing to cancellation when the discount is
    near 1 or a state is left rarely.

    Arrays are over the states and pairs of one rank, while ``n_states`` and ``n_pairs`` count those of all ranks.
    """

    compiled = False
    linear_solvers: Sequence[Option] = NUMPY_SOLVERS

    def __init__(self, dynamics: Dynamics, discount: float, solver_state: SolverState | None = None):
        self.dynamics = dynamics
        self.discount = discount
        self.solver_state = solver_state or SolverState(Graph(dynamics))
        self.stop = 1 - discount if dynamics.termination is None else 1 - discount + discount * dynamics.termination
        self.comm = dynamics.comm
        self.n_states, self.n_pairs = self.comm.add((dynamics.n_states, dynamics.n_pairs))
        self.has_choices = self.n_pairs > self.n_states
        self.solves = 1
        self._latest: tuple[Ints, PolicySystem] | None = None

    def for_rule(self, rule: DecisionRule, solves: int = 1) -> Self:
        """The operator of a decision rule's Markov chain, whose system is likely to be solved ``solves`` times."""
        bellman = type(self)(rule.chain(self.dynamics), self.discount, self.solver_state)
        bellman.solves = solves
        if self.comm.any_rank(rule.weights is not None):  # its rows are sums, with rounding of their own
            bellman.rounding = self.rounding + bellman.rounding + self.comm.max(np.bincount(rule.states)) * EPSILON
        return bellman

    def with_discount(self, discount: float) -> Self:
        """The same model's operator with another discount."""
        bellman = type(self)(self.dynamics, discount, self.solver_state)
        bellman.solves = self.solves
        return bellman

    @cached_property
    def graph(self) -> Graph:
        known = self.solver_state.graph
        return known if known.dynamics is self.dynamics else Graph(self.dynamics)

    @cached_property
    def rounding(self) -> float:
        """A bound on the rounding error of any advantage, relative to the size of its terms."""
        return (self.comm.max(self._widths) + 4) * EPSILON

    @cached_property
    def elimination(self) -> StateElimination | None:
        """For a Markov chain on one rank: its GTH factors, which lose no digits, or ``None`` if they are unusable."""
        if self.comm.size > 1:
            return None
        return StateElimination.of(self.dynamics.matrix, self.discount, self.stop, self.rounding)

    def expect(self, values: Floats, pairs: Ints | None = None) -> Floats:
        """``discount * P v`` for these pairs, or for all. With pairs, ``v`` may be a matrix."""
        expectation: Floats = self.discount * self.dynamics.expect(values)
        return expectation if pairs is None else expectation[pairs]

    def inflow(self, pairs: Ints, amounts: Floats) -> Floats:
        """The discounted flow into each state that these flows through the pairs bring."""
        flow = np.zeros(self.dynamics.n_pairs)
        flow[pairs] = self.discount * amounts
        arriving = flow[self._entry_rows] * self.dynamics.matrix.data
        return add_up(self._entry_columns, arriving, self.dynamics.n_states)

    def advantages(self, reward: Floats, values: Floats, pairs: Ints | None = None) -> tuple[Floats, Floats]:
        """The advantage of these pairs or of all, and a bound on the rounding error of each."""
        rows, n = self._entry_rows, len(reward)
        own = values[self._pair_state]
        moves = values[self._entry_columns]
        moves -= own[rows]
        uneven = add_up(rows, moves != 0, n) + self.stop * (own != 0) > 0 if self.discount == 1 else None
        moves *= self._weights
        lost = self.stop * own
        advantage = reward + add_up(rows, moves, n) - lost
        error = (np.abs(reward) + add_up(rows, np.abs(moves), n) + np.abs(lost)) * self.rounding
        if uneven is not None:
            error += self.rounding * UNDERFLOW * uneven
        return (advantage, error) if pairs is None else (advantage[pairs], error[pairs])

    def residuals(self, reward: Floats, values: Floats, choice: Ints) -> tuple[Floats, Floats]:
        """In each state, proven bounds on the best advantage from above and on that of ``choice`` from below."""
        advantage, error = self.advantages(reward, values)
        return self.greatest(advantage + error), (advantage - error)[choice]

    def improver(self, reward: Floats) -> Improver:
        """The policy improvement step for these rewards."""

        def improve(values: Floats, current: Ints | None, slack: float = 0.0) -> Step:
            advantage, error = self.advantages(reward, values)
            error += self._value_noise * np.abs(values)[self._pair_state]
            merit = advantage - error
            if current is not None:
                merit[current] = np.nextafter((advantage + error)[current], np.inf)
            choice = self.best(merit)
            return Step(choice, advantage[choice], error[choice])

        return improve

    def backup(self, reward: Floats, following: Floats, values: Floats, choice: Ints, offset: int) -> None:
        """Fills in each state's largest ``r + discount * P following``, and its pair counted from ``offset``."""
        q = reward + self.expect(following)
        best = self.best(q)
        values[:], choice[:] = q[best], best + offset

    def policy_system(self, choice: Ints) -> PolicySystem:
        """The linear system of a deterministic policy. The latest is kept, with whatever it has factorised."""
        latest = self._latest
        if latest is None or (self.has_choices and not self._same(latest[0], choice)):
            self._latest = latest = None  # frees the old factors before new ones are made
            self._latest = latest = choice, self._system(choice)
        return latest[1]

    def greatest(self, per_pair: Floats) -> Floats:
        """The largest entry of each state."""
        return np.maximum.reduceat(per_pair, self._firsts)

    def best(self, per_pair: Floats) -> Ints:
        """The first pair with the largest entry in each state."""
        if self._uniform_action_count:
            choice: Ints = per_pair.reshape(-1, self._uniform_action_count).argmax(axis=1) + self._firsts
            return choice
        top = np.flatnonzero(~(per_pair < self.greatest(per_pair)[self.dynamics.pair_state]))
        return top[top.searchsorted(self._firsts)]

    def _same(self, choice: Ints, other: Ints) -> bool:
        return not self.comm.any_rank(choice is not other and bool((choice != other).any()))

    def _stops(self, choice: Ints) -> Floats | float:
        return self.stop[choice] if isinstance(self.stop, np.ndarray) else self.stop

    def _system(self, choice: Ints) -> PolicySystem:
        if is_tiny(self.dynamics):
            return DenseSystem(self._dense[choice], self._stops(choice))
        state = self.solver_state
        matrix = SystemMatrix(self.dynamics.matrix[choice], self.discount, self._stops(choice), state.orderings)
        return SparseSystem(matrix, self.linear_solvers, state)

    @cached_property
    def _dense(self) -> Floats:
        """``discount * P`` as a dense array, with the self-loops set to zero."""
        dense: Floats = self.discount * self.dynamics.matrix.toarray()
        dense[np.arange(len(dense)), self._pair_state] = 0
        return dense

    @cached_property
    def _value_noise(self) -> Floats | float:
        """How much noise in the values moves each advantage, relative to them: little for a near self-loop."""
        if self.discount < _SHORT_HORIZON_DISCOUNT:
            return NOISE
        moving = self.dynamics.matrix.data * (self._entry_columns != self._pair_state[self._entry_rows])
        return NOISE * (np.bincount(self._entry_rows, moving, len(self._pair_state)) + self.stop)

    @cached_property
    def _weights(self) -> Floats:
        weights: Floats = self.discount * self.dynamics.matrix.data
        return weights

    @cached_property
    def _firsts(self) -> Ints:
        return self.dynamics.offsets[:-1]

    @cached_property
    def _pair_state(self) -> Ints:
        return self.dynamics.pair_state.astype(np.intp)

    @cached_property
    def _widths(self) -> Ints:
        return self.dynamics.widths()

    @cached_property
    def _entry_rows(self) -> Ints:
        return np.arange(len(self._widths)).repeat(self._widths)

    @cached_property
    def _entry_columns(self) -> Ints:
        columns: Ints = self.dynamics.matrix.indices.astype(np.intp)
        return columns

    @cached_property
    def _uniform_action_count(self) -> int:
        """The number of actions if every state has the same, or else 0."""
        count = int(self.dynamics.offsets[1])
        return count if (self.dynamics.offsets[1:] - self._firsts == count).all() else 0
