"""How inexact policy iteration divides its work between evaluating, improving and spreading values."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_small
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.stopping import StoppingRule
from lpmdp.linalg.solver_state import LinearSolver
from lpmdp.tolerances import NOISE

MANY_ROUNDS = 14  # policy iteration that takes longer is waiting for values to spread
_FORCING = 0.02  # how far a policy that is still changing is evaluated
_CREEPING = 2  # so many rounds in a row that leave as much to do are waiting for that too
_FEW_ACTIONS = 8  # up to here a sweep over all actions costs about as much as a few over one policy
_MOST_DISCOUNT = 0.99999
_LONG_FRONT = 100_000  # fewer changes than this cross a model in about as many rounds as a leap costs
_TRACE = 3e-3  # what a trace of a discount takes off the longest of the shortest ways to an end
_SWEEPS = 4
_LOOKAHEAD = 4


class ForcingTerms:
    """The shortcuts of the method ``"auto"``. None affects the answer, which the residual alone decides."""

    def __init__(self, bellman: BellmanOperator, reward: Floats, stopping: StoppingRule):
        self.bellman, self.reward, self.stopping, self.solver_state = bellman, reward, stopping, bellman.solver_state
        self.on, self.small = stopping.method == "auto" and bellman.has_choices, is_small(bellman.dynamics)
        self.n = self.changes = bellman.n_states
        self.round = self.creeping = 0
        self.spread, self.widest = np.inf, 0.0
        self.caution, self.next_leap, self.dwindling = 1.0, MANY_ROUNDS + 2, False

    def first_choice(self) -> Ints:
        """The best for one step, or for a few where those cost far less than a direct solve."""
        bellman, worth = self.bellman, self.reward
        for _ in range(_LOOKAHEAD * (self.on and self.small)):
            worth = self.reward + bellman.expect(bellman.greatest(worth))
        return bellman.best(worth)

    def note(self, spread: float, changes: int) -> None:
        """Takes a round's residual, and the number of states whose action it changed."""
        self.creeping = self.creeping + 1 if 2 * spread > self.spread and changes > 0.4 * self.changes else 0
        self.dwindling = changes < 0.75 * self.changes
        self.round, self.spread, self.changes = self.round + 1, spread, changes
        self.widest = max(self.widest, spread)
        if self.round > MANY_ROUNDS and not self.dwindling:  # inexact evaluations may be what keeps it changing
            self.caution /= 4
        if self.on and not self.small and changes > self.n / 100 and self._creeps():
            self.solver_state.solver = max(self.solver_state.solver, LinearSolver.DILU)

    def evaluation(self, horizon: float) -> tuple[float, float]:
        """By what factor to reduce the present policy's residual, and after how many plain sweeps to stop anyway.

        A long horizon magnifies what is left, and with many actions improving costs more than evaluating well.
        """
        # A policy that stands still under a residual as large as ever has only been evaluated too roughly.
        unrest = 1.0 if not self.changes and 2 * self.spread > self.widest else self.changes / self.n
        if not (self.on and unrest):
            return 0.0, np.inf
        actions = self.bellman.n_pairs / self.n
        forcing = _FORCING * self.caution * min(1, 4 / actions, max(10 / horizon**0.5, 0.005))
        if not self.round and self.bellman.discount == 1:  # from true values, later rounds can only shorten episodes
            forcing /= 100
        # Without much of a discount, values that are far off can lead to a policy too slow to evaluate.
        patient = self.small or self.bellman.discount > _MOST_DISCOUNT
        return min(forcing, unrest), np.inf if patient else 8 + 1.5 * actions

    def discounted_warm_start(self) -> BellmanOperator | None:
        """The model with a trace of a discount, if it has none and every step costs.

        Its policies are all solvable, while some that undiscounted iteration would meet all but never end.
        """
        bellman = self.bellman
        if not self.on or self.small or bellman.discount < 1:
            return None
        if not bellman.comm.all((self.reward < 0) | (graph := bellman.graph).terminating):
            return None
        remoteness = max(bellman.comm.max(graph.distances(graph.owning(graph.terminating))), 100)
        return type(bellman)(bellman.dynamics, 1 - _TRACE / remoteness, self.solver_state)

    def spread_values(self, values: Floats, horizon: float) -> None:
        """Makes Gauss-Seidel sweeps, which carry an improvement across many states at once, where they pay."""
        bellman, solver_state = self.bellman, self.solver_state
        if not (self.on and self.changes and (solver_state.slow or self._creeps())):
            return
        stuck = self.round >= MANY_ROUNDS and self.creeping >= _CREEPING
        if bellman.discount < 1 and stuck and self.round >= self.next_leap and not self.dwindling:
            self.next_leap = 2 * self.round
            self._shortest_path_restart(values, 1e-10)
        elif bellman.discount < 1 and self._fronting():
            self._shortest_path_restart(values, _FORCING / 10)
        if self.small:
            worthwhile = self.round > 0 and self.round % (2 * MANY_ROUNDS) == 0
        else:
            cheap = bellman.n_pairs <= _FEW_ACTIONS * self.n and (self._creeps() or self.changes > self.n / 100)
            cheap = cheap and (not self._scattered or "order" in vars(solver_state) or self._creeps(1))
            ordered = bellman.discount == 1 or stuck or (cheap and self._scattered)
            worthwhile = not (ordered and self.cascade(values, horizon)) and (cheap or stuck)
        if worthwhile:
            self.sweep(values, _SWEEPS)

    def cascade(self, values: Floats, horizon: float) -> bool:
        stopping = self.stopping
        tolerance = max(stopping.tolerance / horizon / 100, NOISE)
        return stopping.method == "auto" and self.bellman.cascade(self.reward, values, tolerance, stopping.residual)

    @cached_property
    def sweep(self) -> Callable[[Floats, int], None]:
        return self.bellman.sweeper(self.reward)

    def _fronting(self) -> bool:
        """Whether this is the round that shows a wide front of changes to be crossing the model."""
        wide = self.changes > max(self.n / 5, _LONG_FRONT) and self.solver_state.slow
        return wide and self.round == 2 * _CREEPING and self.spread > self.widest / 2

    def _creeps(self, more: int = 0) -> bool:
        """Remedies are dear where states are numbered at random, so there it takes more evidence."""
        return self.creeping >= _CREEPING and self.creeping >= _CREEPING + more + self._scattered

    @property
    def _scattered(self) -> bool:
        return self.bellman.comm.size == 1 and self.solver_state.scattered

    def _shortest_path_restart(self, values: Floats, reduction: float) -> None:
        """Raises the values to those of heading straight for the best states, however far away they are."""
        bellman, comm = self.bellman, self.bellman.comm
        greedy, top = bellman.improver(self.reward)(values, None).choice, comm.max(values)
        best = values >= top - (top - comm.min(values)) / 1000
        choice = bellman.graph.approach(bellman.graph.pair_mask(greedy[best]))
        choice = np.where(choice >= 0, choice, greedy)
        np.maximum(values, bellman.chain(choice).solve(self.reward[choice], reduction), out=values)
