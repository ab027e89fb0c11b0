"""Reads what users say about states: sets of them, a number for each, and where to start."""

from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.errors import ModelError
from lpmdp.model.labelled import aligned, as_mapping, has_labels, is_pandas, is_partial
from lpmdp.model.names import Names, quoted

ROW_TOLERANCE = 1e-5  # published files miss 1 by up to 5e-6; a slip of the finger misses by far more
ROUNDING = 4 * float(np.finfo(float).eps)  # a sum this near 1 would gain nothing from being divided again
_SURELY_ROUNDED = 0.02  # rounding may explain this miss in any row, through entries that became 0
_MOST_DIGITS = 6  # rounding to more cannot explain a miss


def numbers(values: Any, what: str) -> Floats:
    """``values`` as an array of floats, which may share the caller's memory."""
    inner = values
    while isinstance(inner, list | tuple) and inner:
        inner = inner[0]
    if inner is not values and has_labels(inner):
        raise ModelError(
            f"The labels of the pandas objects in the list for {what} cannot be matched by name. Give one DataFrame, "
            "or one matrix for each action. To read them by position, give the .to_numpy() of each."
        )
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        if array.dtype.kind in "cSUmM":
            raise TypeError(f"found {quoted(array.flat[0]) if array.size else array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        cause = str(error).removesuffix(".")
        raise ModelError(
            f"Expected real numbers, in rows of equal length, for {what}: {cause}{_remedy(values)}"
        ) from None


def _remedy(values: Any) -> str:
    """For the usual ways in which names come to be among the numbers."""
    if is_pandas(values) and values.ndim == 2 and values.size and isinstance(values.iloc[0, 0], str):
        return ". If the first column holds names, make it the index, as pandas.read_csv(path, index_col=0) does."
    if isinstance(values, Mapping):
        return (
            ". Give a matrix for each action. For dicts within dicts, give MDP.from_table a row of state, action, "
            "next_state and probability for each outcome."
        )
    if isinstance(values, list) and values and isinstance(values[0], Mapping):
        return ". In place of dicts within a dict, give one dict whose keys are (state, action)."
    if isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 2 and 1 in values.shape:
        return ". If it is a cell array from MATLAB, give its .squeeze() and leave out action_axis."
    return ""


def state_mask(states: Names, chosen: Any, labels: Mapping[str, Mask], what: str = "the set of states") -> Mask:
    """Which states are meant by one, a label, a collection, a boolean mask, a predicate or ``{variable: value}``."""
    mask = np.zeros(len(states), bool)
    if isinstance(chosen, np.ndarray) and chosen.ndim == 0:
        chosen = chosen.item()
    if isinstance(chosen, str) and chosen in labels and chosen not in states:
        return labels[chosen].copy()
    if callable(chosen) and chosen not in states:
        return np.fromiter((bool(chosen(state)) for state in states), bool, len(states))
    if isinstance(chosen, str | bytes | tuple) or not isinstance(chosen, Iterable) or _is_state(chosen, states):
        mask[_one(states, chosen)] = True
        return mask
    if isinstance(chosen, Mapping) and _is_by_variable(chosen, states):
        return _having(states, chosen, what)
    if isinstance(chosen, Mapping):
        chosen = {state for state, member in chosen.items() if member}
    elif not isinstance(chosen, Set | range):
        if is_pandas(chosen):
            chosen = np.asarray(aligned(chosen, states) if np.asarray(chosen).dtype == bool else chosen)
        elif not isinstance(chosen, np.ndarray):
            chosen = list(chosen)
            flags = all(isinstance(item, bool | np.bool_) for item in chosen)
            if chosen and flags and not any(isinstance(state, bool) for state in states[:2]):
                chosen = np.array(chosen)
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool:
            if chosen.shape != mask.shape:
                raise ModelError(f"The mask for {what} has shape {chosen.shape}, but there are {len(states)} states.")
            return chosen.copy()
        if len(chosen) == len(states) > 2 and all(np.isscalar(item) and item in (0, 1) for item in chosen):
            raise ModelError(f"The 0s and 1s for {what} could be states or a mask. Give a mask as True and False.")
    mask[states.indices(chosen)] = True
    return mask


def _is_by_variable(given: Mapping[Any, Any], states: Names) -> bool:
    """Whether it is ``{variable: value}``. The values of a sole variable may stand for states, and be text too."""
    return any(isinstance(key, str) and (key in states.variables or len(states.variables) > 1) for key in given)


def _having(states: Names, values: Mapping[str, Any], what: str) -> Mask:
    mask = np.ones(len(states), bool)
    for name, value in values.items():
        own = states.variable(name)
        mask &= own.codes == (own.code.get(own.grid.snapped(value), -1) if isinstance(value, Hashable) else -1)
    if not mask.any():
        raise ModelError(f"No state has {quoted(values)}, for {what}. Give one value of each variable, or a function.")
    return mask


def _one(states: Names, state: Any) -> int:
    if isinstance(state, tuple) and state not in states and not any(isinstance(other, tuple) for other in states):
        raise ModelError(f"There is no state {quoted(state)}. A tuple is one state; give several things as a list.")
    return states.index(state)


def _is_state(chosen: Any, states: Names) -> bool:
    return isinstance(chosen, frozenset) and chosen in states


def state_values(states: Names, values: Any, what: str) -> Floats:
    """A finite number for each state, from one number, a sequence, a mapping (0 where silent) or a function."""
    if is_partial(values, states):
        values = as_mapping(values, states)
    if isinstance(values, Mapping):
        given = numbers(list(values.values()), what)
        if given.ndim != 1:
            raise ModelError(f"Give one number for each state in {what}.")
        array = np.zeros(len(states))
        array[states.indices(values)] = given
    else:
        array = numbers([values(state) for state in states] if callable(values) else aligned(values, states), what)
        if array.shape not in ((), (len(states),)):
            raise ModelError(f"Found shape {array.shape} for {what}. Give one number for each of {len(states)} states.")
        array = np.full(len(states), array)
    if not np.isfinite(array).all():
        bad = np.isfinite(array).argmin()
        raise ModelError(f"Found {array[bad]} for {what} in state {quoted(states[bad])}. Give a finite number.")
    return array


def normalize_advice(entries: Floats, total: float) -> str:
    """A sentence for a message, if counting or rounding would explain why these do not sum to 1."""
    if not 0 < total < np.inf or abs(total - 1) <= ROW_TOLERANCE:
        return ""
    if abs(total - 100) < 100 * _SURELY_ROUNDED:
        return " If they are percentages, divide them by 100, or give normalize=True."
    entries = entries[entries != 0]
    if (entries == entries.round()).all():
        return " If they are counts, give normalize=True."
    with np.errstate(over="ignore"):
        digits = next((k for k in range(1, _MOST_DIGITS) if (entries == entries.round(k)).all()), _MOST_DIGITS)
    rounded = abs(total - 1) <= max(len(entries) / 2 * 10.0**-digits + ROUNDING, _SURELY_ROUNDED)
    return " If they were rounded, give more digits, or normalize=True." * bool(rounded)


def start_vector(states: Names, start: Any, normalize: bool | None = None) -> Floats:
    """The distribution meant by one state, a mapping, a sequence of probabilities, or a set (uniform).

    ``normalize`` is ``None`` where the user has no such option.
    """
    if isinstance(start, np.ndarray) and start.ndim == 0:
        start = start.item()
    if isinstance(start, Mapping) and _is_by_variable(start, states):
        start = states[states.index(start)]
    if isinstance(start, str | bytes | tuple | Set) or not isinstance(start, Iterable):
        vector = np.zeros(len(states))
        several = isinstance(start, Set) and not _is_state(start, states)
        vector[states.indices(start) if several else _one(states, start)] = 1
        vector /= max(vector.sum(), 1)
    elif isinstance(start, list) and (len(start) != len(states) or any(isinstance(p, str | tuple) for p in start[:1])):
        raise ModelError(
            f"A list given as the start holds a probability for each of the {len(states)} states, not {quoted(start)}. "
            "Or give one state, or {state: probability}."
        )
    else:
        vector = state_values(states, start, "the start")
    require_no_negative(states, vector)
    total = vector.sum()
    if not (normalize and 0 < total < np.inf):
        require_total_of_one(total, "" if normalize is None else normalize_advice(vector, total))
    return vector if abs(total - 1) <= ROUNDING and np.count_nonzero(vector) > 1 else vector / total


def require_no_negative(states: Names, start: Floats) -> None:
    if start.min(initial=0) < 0:
        bad = start.argmin()
        raise ModelError(f"The start gives state {quoted(states[bad])} the negative probability {start[bad]:g}.")


def require_total_of_one(total: float, advice: str = "") -> None:
    if abs(total - 1) > ROW_TOLERANCE:
        raise ModelError(
            f"The start's probabilities sum to {total:.10g}. Make them sum to 1, or name one state.{advice}"
        )
