"""Follows one belief through a history of any length."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse, add_up, frozen, read_only
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.draft import csr, starts
from lpmdp.model.names import Names, quoted
from lpmdp.pickling import Picklable

_VANISHED = -2000  # a power of two that is zero in float64


class HiddenModel(Protocol):
    """What tracking needs of a `POMDP`."""

    @property
    def mdp(self) -> MDP: ...

    @property
    def observations(self) -> Names: ...

    @property
    def moves(self) -> Sparse: ...

    def sensing_actions(self, action: Any, count: int) -> Ints: ...

    def chances(self, actions: Ints | int, states: Ints, observations: Ints | int) -> Floats: ...

    def impossible(self, observation: int, states: Ints, where: str) -> ModelError: ...


class Tracker:
    """A belief that holds only the states still possible, each with a binary exponent of its own.

    In plain floats a few hundred readings against a state would round it to zero for good. Here its weight keeps full
    precision however small it gets, and a step takes time in proportion to the transitions that it follows.
    """

    def __init__(self, pomdp: HiddenModel, start: Any = None):
        self.pomdp, self.steps = pomdp, 0
        vector = pomdp.mdp.start_vector(start)
        self.states: Ints = np.flatnonzero(vector)
        self._mantissas, exponents = np.frexp(vector[self.states])
        self._exponents: Ints = exponents.astype(np.int64)

    def step(self, action: Any, observation: Any) -> None:
        """Takes an action, unless it is ``None``, and sees an observation. After an error nothing has changed."""
        pomdp, states, mantissas, exponents = self.pomdp, self.states, self._mantissas, self._exponents
        taken, seen = int(pomdp.sensing_actions(action, 1)[0]), pomdp.observations.index(observation)
        if action is not None or None in pomdp.mdp.actions:
            states, mantissas, exponents = self._moved(taken)
        chances, powers = np.frexp(pomdp.chances(taken, states, seen))
        possible = chances.nonzero()[0]
        if not len(possible):
            raise pomdp.impossible(seen, states, f"at step {self.steps + 1}")
        self._mantissas, carry = np.frexp((mantissas * chances)[possible])
        self.states, self._exponents = states[possible], (exponents + powers)[possible] + carry
        self.steps += 1

    def _moved(self, action: int) -> tuple[Ints, Floats, Ints]:
        moves = self.pomdp.moves
        rows = self.states + action * self.pomdp.mdp.n_states
        ends = moves.indptr[rows + 1]
        counts = ends - moves.indptr[rows]
        source = np.arange(len(rows)).repeat(counts)
        entries = np.arange(len(source)) + (ends - counts.cumsum())[source]
        order = moves.indices[entries].argsort(kind="stable")
        source, entries = source[order], entries[order]
        targets, fresh = moves.indices[entries], np.ones(len(entries), dtype=bool)
        fresh[1:] = targets[1:] != targets[:-1]
        first = fresh.nonzero()[0]
        chances, powers = np.frexp(moves.data[entries])
        exponents = self._exponents[source] + powers
        top = np.maximum.reduceat(exponents, first)
        terms = _scaled(self._mantissas[source] * chances, exponents - top[fresh.cumsum() - 1])
        return targets[first], np.add.reduceat(terms, first), top

    @property
    def probabilities(self) -> Floats:
        """The probability of each of ``states``."""
        weights = _scaled(self._mantissas, self._exponents - self._exponents.max())
        return np.asarray(weights / weights.sum())

    @property
    def belief(self) -> Floats:
        """The ``(S,)`` distribution."""
        return add_up(self.states, self.probabilities, self.pomdp.mdp.n_states)

    @property
    def log_likelihood(self) -> float:
        """The weights are never normalised, so their sum is the chance of all that was seen."""
        top = int(self._exponents.max())
        return math.log(_scaled(self._mantissas, self._exponents - top).sum()) + top * math.log(2)


def _scaled(mantissas: Floats, exponents: Ints) -> Floats:
    return np.asarray(np.ldexp(mantissas, np.maximum(exponents, _VANISHED).astype(np.int32)))


@dataclass(frozen=True, eq=False)
class History(Picklable):
    """What `POMDP.filter` found.

    Attributes
    ----------
    sparse_beliefs
        CSR: the start, then the belief after each step.
    log_likelihood
        The natural logarithm of the chance of the observations, given the actions.
    """

    sparse_beliefs: Sparse
    log_likelihood: float

    @classmethod
    def follow(cls, tracker: Tracker, steps: Iterable[tuple[Any, Any]]) -> Self:
        """Runs a tracker through ``(action, observation)`` steps."""
        states, masses = [tracker.states], [tracker.probabilities]
        for step in steps:
            if not isinstance(step, tuple | list | np.ndarray) or len(step) != 2:
                raise ModelError(f"Step {len(states)} is {quoted(step)}. Give each step as (action, observation).")
            tracker.step(*step)
            states.append(tracker.states)
            masses.append(tracker.probabilities)
        offsets = starts(np.array([len(row) for row in states]))
        beliefs = csr(np.concatenate(masses), np.concatenate(states), offsets, tracker.pomdp.mdp.n_states)
        return cls(read_only(beliefs), tracker.log_likelihood)

    @cached_property
    def beliefs(self) -> Floats:
        """``sparse_beliefs`` as a ``(steps + 1, S)`` array."""
        return frozen(self.sparse_beliefs.toarray())

    @property
    def belief(self) -> Floats:
        """The last belief."""
        return np.asarray(self.sparse_beliefs[[-1]].toarray()[0])

    @property
    def likelihood(self) -> float:
        """The chance of the observations, which rounds to zero over a long history: its logarithm does not."""
        return math.exp(self.log_likelihood)
