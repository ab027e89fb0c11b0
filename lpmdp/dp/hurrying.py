"""How inexact policy iteration divides its work between evaluating, improving and spreading values."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.search import Search
from lpmdp.engine.bellman import Engine
from lpmdp.engine.experience import Remedy
from lpmdp.engine.size import is_small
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


class Hurry:
    """The shortcuts of the method ``"auto"``. None affects the answer, which the residual alone decides."""

    def __init__(self, engine: Engine, reward: Floats, search: Search):
        self.engine, self.reward, self.search, self.experience = engine, reward, search, engine.experience
        self.on, self.small = search.method == "auto" and engine.has_choices, is_small(engine.dynamics)
        self.n = self.changes = engine.n_states
        self.round = self.creeping = 0
        self.spread, self.widest = np.inf, 0.0
        self.caution, self.next_leap, self.dwindling = 1.0, MANY_ROUNDS + 2, False

    def first_choice(self) -> Ints:
        """The best for one step, or for a few where those cost far less than a direct solve."""
        engine, worth = self.engine, self.reward
        for _ in range(_LOOKAHEAD * (self.on and self.small)):
            worth = self.reward + engine.expect(engine.greatest(worth))
        return engine.best(worth)

    def note(self, spread: float, changes: int) -> None:
        """Takes a round's residual, and the number of states whose action it changed."""
        self.creeping = self.creeping + 1 if 2 * spread > self.spread and changes > 0.4 * self.changes else 0
        self.dwindling = changes < 0.75 * self.changes
        self.round, self.spread, self.changes = self.round + 1, spread, changes
        self.widest = max(self.widest, spread)
        if self.round > MANY_ROUNDS and not self.dwindling:  # inexact evaluations may be what keeps it changing
            self.caution /= 4
        if self.on and not self.small and changes > self.n / 100 and self._creeps():
            self.experience.remedy = max(self.experience.remedy, Remedy.INCOMPLETE)

    def evaluation(self, horizon: float) -> tuple[float, float]:
        """By what factor to reduce the present policy's residual, and after how many plain sweeps to stop anyway.

        A long horizon magnifies what is left, and with many actions improving costs more than evaluating well.
        """
        # A policy that stands still under a residual as large as ever has only been evaluated too roughly.
        unrest = 1.0 if not self.changes and 2 * self.spread > self.widest else self.changes / self.n
        if not (self.on and unrest):
            return 0.0, np.inf
        actions = self.engine.n_pairs / self.n
        forcing = _FORCING * self.caution * min(1, 4 / actions, max(10 / horizon**0.5, 0.005))
        if not self.round and self.engine.discount == 1:  # from true values, later rounds can only shorten episodes
            forcing /= 100
        # Without much of a discount, values that are far off can lead to a policy too slow to evaluate.
        patient = self.small or self.engine.discount > _MOST_DISCOUNT
        return min(forcing, unrest), np.inf if patient else 8 + 1.5 * actions

    def rehearsal(self) -> Engine | None:
        """The model with a trace of a discount, if it has none and every step costs.

        Its policies are all solvable, while some that undiscounted iteration would meet all but never end.
        """
        engine = self.engine
        if not self.on or self.small or engine.discount < 1:
            return None
        if not engine.team.all((self.reward < 0) | (graph := engine.graph).leaking):
            return None
        remoteness = max(engine.team.max(graph.distances(graph.owning(graph.leaking))), 100)
        return type(engine)(engine.dynamics, 1 - _TRACE / remoteness, self.experience)

    def spread_values(self, values: Floats, horizon: float) -> None:
        """Makes Gauss-Seidel sweeps, which carry an improvement across many states at once, where they pay."""
        engine, experience = self.engine, self.experience
        if not (self.on and self.changes and (experience.slow or self._creeps())):
            return
        stuck = self.round >= MANY_ROUNDS and self.creeping >= _CREEPING
        if engine.discount < 1 and stuck and self.round >= self.next_leap and not self.dwindling:
            self.next_leap = 2 * self.round
            self._leap(values, 1e-10)
        elif engine.discount < 1 and self._fronting():
            self._leap(values, _FORCING / 10)
        if self.small:
            worthwhile = self.round > 0 and self.round % (2 * MANY_ROUNDS) == 0
        else:
            cheap = engine.n_pairs <= _FEW_ACTIONS * self.n and (self._creeps() or self.changes > self.n / 100)
            cheap = cheap and (not self._scattered or "order" in vars(experience) or self._creeps(1))
            ordered = engine.discount == 1 or stuck or (cheap and self._scattered)
            worthwhile = not (ordered and self.cascade(values, horizon)) and (cheap or stuck)
        if worthwhile:
            self.sweep(values, _SWEEPS)

    def cascade(self, values: Floats, horizon: float) -> bool:
        search = self.search
        tolerance = max(search.tolerance / horizon / 100, NOISE)
        return search.method == "auto" and self.engine.cascade(self.reward, values, tolerance, search.residual)

    @cached_property
    def sweep(self) -> Callable[[Floats, int], None]:
        return self.engine.sweeper(self.reward)

    def _fronting(self) -> bool:
        """Whether this is the round that shows a wide front of changes to be crossing the model."""
        wide = self.changes > max(self.n / 5, _LONG_FRONT) and self.experience.slow
        return wide and self.round == 2 * _CREEPING and self.spread > self.widest / 2

    def _creeps(self, more: int = 0) -> bool:
        """Remedies are dear where states are numbered at random, so there it takes more evidence."""
        return self.creeping >= _CREEPING and self.creeping >= _CREEPING + more + self._scattered

    @property
    def _scattered(self) -> bool:
        return self.engine.team.size == 1 and self.experience.scattered

    def _leap(self, values: Floats, reduction: float) -> None:
        """Raises the values to those of heading straight for the best states, however far away they are."""
        engine, team = self.engine, self.engine.team
        greedy, top = engine.improver(self.reward)(values, None).choice, team.max(values)
        best = values >= top - (top - team.min(values)) / 1000
        choice = engine.graph.approach(engine.graph.pair_mask(greedy[best]))
        choice = np.where(choice >= 0, choice, greedy)
        np.maximum(values, engine.chain(choice).solve(self.reward[choice], reduction), out=values)
