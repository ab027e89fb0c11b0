"""The states and pairs of a model that is stated by its variables, and the user's functions of them."""

import os
from collections.abc import Callable, Generator
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from math import inf
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lpmdp import monitor
from lpmdp.arrays import Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model.draft import MAX_INDEX
from lpmdp.model.names import Pairs, quoted
from lpmdp.model.variables import Product, on_arrays, one_each

BATCH = 16_200  # entries: NumPy's overhead is small, and arrays stay in the cache. Rows of 2^14 would collide there
PAIR_BYTES = 64  # the least that a pair takes to build and solve
MAX_PERIODS = 100_000  # each takes about a millisecond to build, however small it is
_MANY = 1 << 22  # combinations from which a sample is tried before all are
_SPARSE = 64  # combinations for each state, beyond which a table of all would outweigh the model
_SMALLER = "Give the variables fewer values"


class Space:
    """The valid states, and all actions. ``combinations`` has the combination of each state.

    If the model has ``periods``, each has a copy, whose functions are given its ``period``.
    """

    period: int | None = None
    periods = 1

    def __init__(self, states: Any, actions: Any, valid: Any, allowed: Any, progress: bool | None, has_rates: bool):
        self.states, self.actions, self.has_rates = Product("state", states), Product("action", actions), has_rates
        for name, function in (("valid", valid), ("allowed", allowed)):
            if not (function is None or callable(function)):
                raise ModelError(f"`{name}` must be a function that gives True or False, not {quoted(function)}.")
        self._valid, self._allowed, self._progress = valid, allowed, progress
        self._require_room()
        parts = self.batches(self.states.size, BATCH, "combinations")
        self.combinations = np.concatenate([part[self._is_valid(part)] for part in parts])
        if not len(self.combinations):
            raise ModelError(f"`valid` is false for all {self.states.size:,} combinations of {self.states}.")
        self._require_few(len(self.combinations) * self.actions.size)
        self.state_names = self.states.names(self.combinations)
        self.action_names = self.actions.names(np.arange(self.actions.size))

    def by_period(self, periods: Any) -> list[Self]:
        if not isinstance(periods, Integral) or not 1 <= int(periods) <= MAX_PERIODS:
            raise ModelError(f"`periods` is {quoted(periods)}. Give a whole number from 1 to {MAX_PERIODS:,}.")
        if "period" in self.states.variables:
            raise ModelError("periods= adds s.period, so no state variable can be called 'period'. Rename it.")
        shared = vars(self) | {"periods": int(periods), "_table": self._table, "_progress": False}
        copies = [copy(self) for _ in range(int(periods))]
        for period, space in enumerate(copies):
            vars(space).update(shared, period=period)
        return copies

    def pairs(self, terminal: Mask) -> Pairs:
        """The allowed pairs of the states that are not terminal."""
        live, count = np.flatnonzero(~terminal).astype(np.int32), self.actions.size
        parts = []
        for part in self.batches(len(live), max(BATCH // count, 1), "states"):
            state, action = live[part].repeat(count), np.tile(np.arange(count, dtype=np.int32), len(part))
            kept = self._is_allowed(self.combinations[state], action)
            for stuck in live[part[~kept.reshape(-1, count).any(axis=1)]][:1]:
                raise ModelError(
                    f"No action is allowed in state {quoted(self.state_names.labelled(stuck))}. Allow one, make the "
                    "state not `valid`, or put it in `terminal` if the episode ends there."
                )
            parts.append((state[kept], action[kept]))
        state, action = map(np.concatenate, zip(*parts)) if parts else (live, live)
        return Pairs(self.state_names, self.action_names, state, action)

    def batches(self, count: int, size: int, things: str) -> Generator[Ints, None, None]:
        """``range(count)`` in parts of this size, with a display of how many of these things are done."""
        if count <= size:  # the display takes longer to load than a small model takes to build
            yield from [np.arange(count)] * (count > 0)
            return
        with monitor.progress_bar(self._progress, "{n:,} of {total:,} " + things, count) as bar:
            for first in range(0, count, size):
                monitor.check()
                yield (part := np.arange(first, min(first + size, count)))
                bar.update(len(part))

    def positions(self, combinations: Ints) -> Ints:
        """The number of the state that each combination is, or -1. A negative one is no state."""
        if self._table is not None:
            return self._table.take(combinations + 1, mode="clip")
        place = self.combinations[:-1].searchsorted(combinations)
        return np.where(self.combinations[place] == combinations, place, -1).astype(np.int32)

    def arguments(self, *positions: NDArray[Any]) -> list[Any]:
        """The first few of the state, the action, the next state and the reward, as a function is given them."""
        following = partial(self._state_arrays, later=1)
        kinds: list[Callable[[Any], Any]] = [self._state_arrays, self.actions.arrays, following, np.copy]
        return [kind(part) for kind, part in zip(kinds, positions)]

    def evaluate(self, function: Callable[..., Any], what: str, *positions: NDArray[Any]) -> NDArray[Any]:
        """A function of these `arguments`, in batches."""
        parts = [
            _called(function, what, len(part), *self.arguments(*(array[part] for array in positions)))
            for part in self.batches(len(positions[0]), BATCH, "values")
        ]
        return np.concatenate(parts or [np.zeros(0)])

    def mask(self, function: Callable[..., Any], what: str) -> Mask:
        """The states where a function is true."""
        return _truths(self.evaluate(function, what, np.arange(len(self.combinations))), what)

    def mention(self, state: Any, action: Any) -> str:
        """Text that names a pair."""
        return f"state {quoted(self.state_names.labelled(state))}, action {quoted(self.action_names.labelled(action))}"

    def _state_arrays(self, states: Ints, later: int = 0) -> Any:
        return self.states.arrays(self.combinations[states], None if self.period is None else self.period + later)

    def _is_valid(self, combinations: Ints) -> Mask:
        if self._valid is None:
            return np.ones(len(combinations), bool)
        return _truths(_called(self._valid, "`valid`", len(combinations), self.states.arrays(combinations)), "`valid`")

    def _is_allowed(self, combinations: Ints, actions: Ints) -> Mask:
        if self._allowed is None or not len(actions):
            return np.ones(len(actions), bool)
        arguments = self.states.arrays(combinations), self.actions.arrays(actions)
        return _truths(_called(self._allowed, "`allowed`", len(actions), *arguments), "`allowed`")

    @cached_property
    def _table(self) -> Ints | None:
        if self.states.size > max(_SPARSE * len(self.combinations), _MANY):
            return None
        table = np.full(self.states.size + 1, -1, np.int32)
        table[self.combinations + 1] = np.arange(len(self.combinations))
        return table

    def _require_room(self) -> None:
        """Refuses too large a product before it is listed, to judge by a sample."""
        self._require_few(max(self.states.size, self.actions.size))
        if (size := self.states.size * self.actions.size) > _MANY:
            random = np.random.default_rng(0)
            states = random.integers(self.states.size, size=BATCH)
            states = states[self._is_valid(states)]
            self._require_few(size * len(states) // BATCH)
            pairs = size * int(self._is_allowed(states, random.integers(self.actions.size, size=len(states))).sum())
            self.require_memory(pairs // BATCH, "pairs", PAIR_BYTES * pairs / BATCH)

    def _require_few(self, count: int) -> None:
        if count > MAX_INDEX:
            raise ModelError(
                f"{self._product()} At most {MAX_INDEX:,} combinations can be tried as states, and as many as the "
                f"pairs of valid states. {_SMALLER}."
            )

    def require_memory(self, count: int, things: str, size: float) -> None:
        """Raises if this many things of this size in all cannot be held, in each period."""
        count, size = count * self.periods, size * self.periods
        if count > MAX_INDEX or size > memory():
            limit = f"A model holds at most {MAX_INDEX:,}"
            limit = limit if count > MAX_INDEX else f"This machine has {memory() / 1e9:.3g} GB"
            raise ModelError(
                f"{self._product()} That makes about {int(float(f'{count:.2g}')):,} {things}, which would take "
                f"{size / 1e9:.3g} GB. {limit}. {_SMALLER}, or leave more out with `valid` and `allowed`."
            )

    def _product(self) -> str:
        return (
            f"The model is too large: the states {self.states} have {self.states.size:,} combinations, and there are "
            f"{self.actions.size:,} actions{f', in {self.periods:,} periods' * (self.periods > 1)}."
        )


def memory() -> float:
    """The bytes that this machine has, or its container."""
    size = inf
    with suppress(AttributeError, ValueError, OSError):
        size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        size = min(size, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return size


def _called(function: Callable[..., Any], what: str, count: int, *arguments: Any) -> NDArray[Any]:
    with on_arrays(what):
        result = function(*arguments)
    array = one_each(result, count, what)
    return array if len(array) == count else array.repeat(count)


def _truths(array: NDArray[Any], what: str) -> Mask:
    if array.dtype.kind not in "biuf":
        raise ModelError(f"Found {quoted(array[0])} for {what}. Return True or False for each entry.")
    return array.astype(bool, copy=False)
