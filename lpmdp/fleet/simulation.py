"""Runs an allocation rule. Units of one state and size move as a count, so the time does not grow with it."""

from collections.abc import Callable
from functools import cache, lru_cache
from math import ceil, log
from numbers import Integral

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.criteria import Criterion, Discounted
from lpmdp.errors import ConvergenceError, InfeasibleError, ModelError, UnsupportedError
from lpmdp.fleet.allocation import Allocator
from lpmdp.fleet.control_variate import ControlVariate
from lpmdp.fleet.runs import History
from lpmdp.model import MDP
from lpmdp.model.fleet import Units
from lpmdp.model.periods import row_of
from lpmdp.model.stages import stage_of
from lpmdp.policy.sampling import Sampler
from lpmdp.quantities import expected

_OPEN_STEPS = 1000  # under Average and Total
_NEGLIGIBLE = 1e-5  # the share of the discounted weight that the default number of steps leaves out
_MOST_NUMBERS = 10**8  # in a history: 800 MB
_MOST_NAMES = 24  # of states, for which a history has the total size
_REMEMBERED_ROWS = 2**17  # over all the allocations that are kept, since a small fleet's states recur


def steps_for(criterion: Criterion, steps: int | None) -> int:
    """The user's number of steps, or as many as the criterion needs."""
    if steps is not None:
        _require_count("steps", steps)
        if criterion.periods is not None and steps > criterion.periods:
            raise ModelError(f"The plan has {criterion.periods} periods, not {steps}. Simulate at most that many.")
        return int(steps)
    if isinstance(criterion, Discounted):
        return ceil(log(_NEGLIGIBLE) / log(criterion.discount)) if criterion.discount else 1
    return criterion.periods or _OPEN_STEPS


class Simulator:
    """Fills a `History`, one episode at a time."""

    def __init__(self, allocator: Allocator, episodes: int, steps: int, random: np.random.Generator):
        _require_count("episodes", episodes)
        question = allocator.question
        self._mdp = mdp = question.fleet.union
        members, self._steps = question.fleet.members, steps
        self._first = members.take(members.count > 0).merged()[0]
        until = question.criterion.ends(mdp)
        self._stops: Mask = np.zeros(mdp.n_states, bool) if until is None else until & ~mdp.terminal

        metrics = [name for name, values in mdp.metrics.items() if values.ndim == 1 or len(values) >= steps]
        self._earned = {name: expected(name).per_pair(mdp) for name in [*metrics, *mdp.labels]}
        stated = [question.stated.objective, *(limit.quantity for limit in question.stated.limits.values())]
        self._events = {event: (event.decided(mdp), event.happens(mdp)) for part in stated for event in part.events}
        given = getattr(question.criterion, "terminal_values", None) or {}
        self._finals = {name: np.array(values) for name, values in given.items() if steps == question.criterion.periods}
        names, self._codes = question.fleet.state_names
        n_names = len(names) * (len(names) <= _MOST_NAMES)
        if episodes * steps * (len(self._earned) + n_names) > _MOST_NUMBERS:
            raise UnsupportedError(f"{episodes:,} episodes of {steps:,} steps are too many to hold. Simulate fewer.")
        self.history = History(
            {name: np.zeros((episodes, steps)) for name in self._earned},
            {term: np.zeros(episodes) for term in [*self._events, *self._finals]},
            np.zeros((episodes, steps, n_names)),
            np.zeros(episodes),
            np.zeros(episodes),
        )
        self._control = ControlVariate(question, allocator.solution, steps)

        @cache
        def sampler(stage: MDP) -> Sampler:
            return Sampler(stage.outcomes.probability, stage.outcomes.offsets, random)

        @lru_cache(_REMEMBERED_ROWS // len(self._first.state))
        def decide(state: bytes, size: bytes, count: bytes, period: int) -> tuple[Ints, Floats, Ints]:
            units = Units(np.frombuffer(state, np.int64), np.frombuffer(size), np.frombuffer(count, np.int64))
            row, pair, counts, *_ = allocator.allocate(units, period)
            return pair, units.size.take(row), counts

        self._sampler: Callable[[MDP], Sampler] = sampler
        self._decide, self._stationary = decide, question.criterion.periods is None

    def run(self, episode: int) -> None:
        units, history = self._first, self.history
        for event, (_, happens) in self._events.items():
            history.once[event][episode] = units.mass @ happens[units.state]
        for step in range(self._steps):
            monitor.check()
            units = units.take(~self._stops.take(units.state))
            if not len(units.state):
                break
            if history.sizes.size:
                history.sizes[episode, step] = add_up(self._codes[units.state], units.mass, history.sizes.shape[-1])
            try:
                decided = self._decide(*(array.tobytes() for array in units), 0 if self._stationary else step)
            except (InfeasibleError, ConvergenceError) as error:
                error.args = (f"At step {step} of episode {episode}: {error}",)
                raise
            units = self._step(episode, step, *decided)
        for name, values in self._finals.items():
            history.once[name][episode] = units.mass @ values[units.state]
        history.left[episode] = units.mass @ ~self._stops[units.state]

    def _step(self, episode: int, step: int, pairs: Ints, size: Floats, count: Ints) -> Units:
        """Records what the pairs pay, and returns the units afterwards. Those in a terminal state pay and leave."""
        mdp, stage = self._mdp, stage_of(self._mdp, step)
        outcomes, ended = stage.outcomes, mdp.terminal.take(mdp.pair_state.take(pairs))
        moving = np.flatnonzero(~ended)
        rows, drawn, counts = self._sampler(stage).multinomial(pairs.take(moving), count.take(moving))
        rows = moving.take(rows)
        after, mass = Units(outcomes.next_state.take(drawn).astype(np.int64), size.take(rows), counts), size * count
        for name, earned in self._earned.items():
            terms = row_of(earned, step).take(pairs) * mass
            if name in outcomes.metrics:
                terms = np.append(terms[ended], row_of(outcomes.metrics[name], step).take(drawn) * after.mass)
            self.history.by_period[name][episode, step] = terms.sum()
        self.history.control[episode] += self._control(step, pairs, mass, after)
        for event, (decided, happens) in self._events.items():
            arriving = happens[after.state] & ~decided[mdp.pair_state[pairs[rows]]]
            self.history.once[event][episode] += after.mass @ arriving
        return after.merged()[0] if len(rows) else after


def _require_count(name: str, count: int) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise ModelError(f"{name} is {count!r}. Give a whole number, at least 1.")
