"""Calls the user's ``step`` on a batch of pairs, and checks what it yields."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.errors import ModelError
from lpmdp.model.by_state import ROUNDING, ROW_TOLERANCE, numbers
from lpmdp.model.names import listing, quoted, unknown
from lpmdp.model.row_faults import row_advice
from lpmdp.model.spaces import Space
from lpmdp.model.variables import Arrays, on_arrays, one_each

MAX_OUTCOMES = 100_000  # of one pair: a loop that never ends gets here in seconds
_MAX_ENTRIES = 100_000_000  # of one batch: they take a few gigabytes
_AGREEMENT = 1e-6  # NumPy's functions may round one entry otherwise than many, also in 32 bits


@dataclass(frozen=True)
class Batch:
    """The outcomes of some pairs. Each array has a row for each ``yield``, and a column for each pair.

    An outcome of probability 0 leads to some state, and pays anything.
    """

    probability: Floats
    next_state: Ints
    metrics: Mapping[str, NDArray[Any]]

    @cached_property
    def possible(self) -> Mask:
        return self.probability > 0

    @cached_property
    def all_possible(self) -> bool:
        return bool(self.possible.all())

    @cached_property
    def first_possible(self) -> Ints:
        return np.asarray(self.possible.argmax(axis=0, keepdims=True))


def take_step(step: Any, space: Space, state: Ints, action: Ints) -> Batch:
    """The outcomes of the pairs with these states and actions."""
    reader = _Reader(space, state, action)
    most = min(MAX_OUTCOMES, _MAX_ENTRIES // len(state))
    with on_arrays("step()"):
        outcomes = step(reader.s, space.actions.arrays(action))
        if not isinstance(outcomes, Iterable):
            raise _malformed(outcomes)
        for count, outcome in enumerate(outcomes):
            if count == most:
                raise ModelError(f"step() yields more than {most:,} outcomes. End its loop, or join outcomes.")
            reader.add(outcome)
    return reader.batch()


def as_distributions(batch: Batch, space: Space, state: Ints, action: Ints, normalize: bool) -> Batch:
    """The batch with probabilities that sum to 1 for each pair, as they nearly must unless ``normalize``."""
    with np.errstate(over="ignore"):
        sums = batch.probability.sum(axis=0)
    miss = np.abs(sums - 1)
    for place in np.flatnonzero((sums == 0) | (sums == np.inf) if normalize else miss > ROW_TOLERANCE + ROUNDING)[:1]:
        remedy = "Make them sum to 1." + row_advice(batch.probability[:, place], sums[place])
        raise ModelError(
            f"The probabilities that step() yields for {space.mention(state[place], action[place])} sum to "
            f"{sums[place]:.10g}, not 1. {remedy if sums[place] else 'Rule the action out with `allowed`.'}"
        )
    if miss.max() <= ROUNDING:
        return batch
    return replace(batch, probability=batch.probability / np.where(miss > ROUNDING, sums, 1))


def require_pairs_apart(step: Any, space: Space, state: Ints, action: Ints, batch: Batch) -> None:
    """Raises if the batch's first or last pair has other outcomes alone, as after ``np.max`` for ``np.maximum``."""
    for place in {0, len(state) - 1}:
        try:
            alone = take_step(step, space, state[place : place + 1], action[place : place + 1])
        except ModelError:
            alone = None
        if alone is None or not _agree(batch, place, alone):
            raise ModelError(
                f"step() gives other outcomes for {space.mention(state[place], action[place])} alone than among other "
                "pairs. Work entry by entry: write np.maximum for np.max, and np.minimum for np.min. Yield each "
                "outcome with its probability, and draw nothing at random."
            )


def _agree(batch: Batch, place: int, alone: Batch) -> bool:
    """Whether the chance of each next state and the mean of each metric are the same."""
    signed = np.append(batch.probability[:, place], -alone.probability[:, 0])
    possible = signed != 0
    _, arrival = np.unique(np.append(batch.next_state[:, place], alone.next_state[:, 0]), return_inverse=True)
    with np.errstate(all="ignore"):  # what is not finite is reported by name later
        if np.abs(add_up(arrival, signed)).max(initial=0) > _AGREEMENT * np.abs(signed).sum():
            return False
        for name in batch.metrics.keys() & alone.metrics.keys():
            amounts = batch.metrics[name]
            terms = (signed * np.append(amounts[:, place], alone.metrics[name][:, 0]))[possible]
            largest = np.abs(amounts).max(initial=1, where=np.isfinite(amounts))  # such numbers may have cancelled
            if abs(terms.sum()) > _AGREEMENT * (np.abs(terms).sum() + _AGREEMENT * largest):
                return False
    return True


class _Reader:
    """Copies each outcome as it comes, since ``step`` may use its arrays again."""

    def __init__(self, space: Space, state: Ints, action: Ints):
        self._space, self._state, self._action = space, state, action
        self._combinations = space.combinations[state]
        self.s = space.states.arrays(self._combinations, space.period)
        self._probabilities: list[NDArray[Any]] = []
        self._next_states: list[Ints] = []
        self._metrics: dict[str, dict[int, NDArray[Any]]] = {}
        self._kept: dict[tuple[str, ...], Ints] = {}
        self._unchanging: dict[tuple[str, int], tuple[NDArray[Any], Ints]] = {}

    def add(self, outcome: Any) -> None:
        if not isinstance(outcome, tuple | list) or len(outcome) not in (2, 3):
            raise _malformed(outcome)
        given, changes, earned = (*outcome, None)[:3]
        earned = {} if earned is None else earned if isinstance(earned, Mapping) else {"reward": earned}
        for name, amount in earned.items():
            if not (isinstance(name, str) and name):
                raise ModelError(f"step() yields a metric called {quoted(name)}. Name metrics with text.")
            amounts = self._numbers(amount, f"the metric {name!r} that step() yields")
            self._metrics.setdefault(name, {})[len(self._probabilities)] = amounts
        probability = self._numbers(given, "a probability that step() yields")
        self._next_states.append(self._arrivals(self._by_variable(changes), probability))
        self._probabilities.append(probability)

    def batch(self) -> Batch:
        if not self._probabilities:
            raise ModelError(f"step() yields no outcome for {self._mention(0)}. Yield at least one.")
        probability = self._block(dict(enumerate(self._probabilities)), float)
        if not (probability.min() >= 0 and probability.max() < np.inf):
            place, outcome = np.argwhere(~((probability >= 0) & (probability < np.inf)).T)[0]
            kind, allowed = ("rate", "from 0 up") if self._space.has_rates else ("probability", "from 0 to 1")
            raise ModelError(
                f"In {self._mention(place)}, outcome {outcome + 1} of step() has the {kind} "
                f"{probability[outcome, place]:.10g}. Give a number {allowed}."
            )
        metrics = {
            name: self._block(rows, np.result_type(*{row.dtype for row in rows.values()}))
            for name, rows in self._metrics.items()
        }
        return Batch(probability, np.array(self._next_states), metrics)

    def _block(self, rows: Mapping[int, NDArray[Any]], dtype: Any) -> NDArray[Any]:
        block = np.empty((len(self._probabilities), len(self._state)), dtype)
        for number in range(len(block)):
            block[number] = rows.get(number, 0)
        return block

    def _numbers(self, given: Any, what: str) -> NDArray[Any]:
        array = one_each(given, len(self._state), what)
        return array.copy() if array.dtype.kind in "bi" else numbers(array, what).copy()

    def _by_variable(self, given: Any) -> dict[str, NDArray[Any]]:
        variables = self._space.states.variables
        if not isinstance(given, Mapping):
            whole = tuple(given) if isinstance(given, tuple | Arrays) else (given,)
            if len(whole) != len(variables):
                raise _malformed(given, " as a next state")
            given = dict(zip(variables, whole))
        for name in given.keys() - variables.keys():
            raise ModelError(f"step() sets {quoted(name)}. {unknown('state variable', name, variables)}")
        for name, value in given.items():
            if isinstance(value, Arrays):
                raise ModelError(f"step() sets {name!r} to {value!r}. Name the variable, as in {value._example}.")
        count = len(self._state)
        return {name: one_each(value, count, f"the next {name!r} that step() yields") for name, value in given.items()}

    def _arrivals(self, changes: Mapping[str, NDArray[Any]], probability: NDArray[Any]) -> Ints:
        product, names = self._space.states, tuple(changes)
        if names not in self._kept:
            former = (product.codes(name, self._combinations) * product.strides[name] for name in names)
            self._kept[names] = self._combinations - sum(former)
        combinations = self._kept[names].copy()
        for name, values in changes.items():
            combinations += self._offsets(name, values)
        arrivals = self._space.positions(combinations)
        if arrivals.min() < 0:  # what cannot happen may well name a state that does not exist
            for place in np.flatnonzero((arrivals < 0) & (probability > 0))[:1]:
                raise self._astray(place, changes, combinations[place])
            np.maximum(arrivals, 0, out=arrivals)
        return arrivals

    def _offsets(self, name: str, values: NDArray[Any]) -> Ints:
        """What these values of a variable add to a combination. It is kept for the arrays that ``step`` was given."""
        if (key := (name, id(values))) in self._unchanging:
            return self._unchanging[key][1]
        codes, stride = self._space.states.variables[name].codes(values), self._space.states.strides[name]
        offsets = codes if stride == 1 else codes * stride
        if values.flags.owndata and not values.flags.writeable:
            self._unchanging[key] = values, offsets
        return offsets

    def _astray(self, place: int, changes: Mapping[str, NDArray[Any]], combination: int) -> ModelError:
        product, remedy = (
            self._space.states,
            "give that outcome the probability 0, or rule the action out with `allowed`",
        )
        for name, values in changes.items():
            variable, value = product.variables[name], values[place % len(values) :][:1]
            if variable.codes(value)[0] < 0:
                known = variable.values.values
                listed = listing(map(variable.values.tidy, known), len(known), 8)
                among = f"in {known}" if isinstance(known, range) else f"among {listed}"
                return ModelError(
                    f"In {self._mention(place)}, step() sets {name!r} to {quoted(value[0])}, which is not {among}. "
                    f"Add that value, keep {name!r} to its values, {remedy}."
                )
        arrival = quoted(product.names(np.array([combination])).labelled(0))
        return ModelError(
            f"In {self._mention(place)}, step() leads to {arrival}, which is not `valid`. Make it valid, {remedy}."
        )

    def _mention(self, place: int) -> str:
        return self._space.mention(self._state[place], self._action[place])


def _malformed(given: Any, role: str = "") -> ModelError:
    return ModelError(
        f"step() gave {quoted(given)}{role}. It must yield (probability, {{variable: next value}}, {{metric: value}})."
    )
