"""Metrics in a table of their own, with a row for each state, pair or transition."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.errors import ModelError
from lpmdp.model.by_state import numbers
from lpmdp.model.cells import distinct, is_number
from lpmdp.model.columns import OBJECTIVES, column_names, heading_key, missing
from lpmdp.model.frames import read_by_state
from lpmdp.model.headings import METRIC, PERIOD
from lpmdp.model.labelled import is_labelled, is_pandas
from lpmdp.model.names import Names, Pairs, listing, quoted, unknown
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.renaming import Columns, Renaming
from lpmdp.model.rows import Rows
from lpmdp.model.spelling import find_in_any_case, find_typed

_KEYS = ("state", "action", "next_state")


@dataclass(frozen=True, eq=False)
class MetricTable:
    """A table under lpmdp's headings, and the file that it came from."""

    frame: Any
    path: str | None = None


def read_metrics(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    columns: Columns = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
) -> dict[str, MetricTable]:
    """The metrics in a table of their own, to give as ``metrics=`` to a constructor or to `read`.

    The table has a column ``state``, perhaps ``action`` and ``next_state``, and a column for each metric. What it
    leaves out is 0.

    Parameters
    ----------
    name
        That of the one metric to take. The table may then also have a column for each action.
    columns, sheet, encoding, decimal
        As for `read`.
    """
    renaming = _renaming(columns)
    with _naming(os.fspath(path)):
        frame, meanings = read_by_state(path, renaming, sheet=sheet, encoding=encoding)
        frame.attrs["decimal"] = decimal
        table = MetricTable(_renamed(frame, meanings), os.fspath(path))
        return dict.fromkeys(map(_metric_name, _number_headings(table.frame)) if name is None else [name], table)


def is_table(values: Any, states: Names, actions: Names) -> bool:
    """Whether a metric is a table with a column ``state``, or the path of one, and not an array."""
    if isinstance(values, MetricTable | os.PathLike | str):
        return not is_number(values)
    if not is_pandas(values) or values.ndim != 2 or not is_labelled(values.columns):
        return False
    if any(all(heading in names for heading in values.columns) for names in (states, actions)):
        return False
    return not missing(_renaming(None)([*values.index.names, *values.columns]), _KEYS[:1])


def _loaded(values: Any, name: str) -> MetricTable:
    if isinstance(values, MetricTable):
        return values
    if is_pandas(values):
        frame = values.reset_index([key for key in values.index.names if key is not None and key not in values.columns])
        return MetricTable(_renamed(frame, _renaming(None).meanings(list(frame.columns))))
    try:
        return read_metrics(values, name)[name]
    except ModelError as error:
        advice = f" For this file, give that as in metrics=read_metrics(path, {name!r}, ...)."
        raise ModelError(str(error) + advice * ("=" in str(error))) from None


def from_table(values: Any, name: str, pairs: Pairs, outcomes: Outcomes) -> tuple[list[Ints], Floats]:
    """The positions of the state, and perhaps the action and the next state, of each different entry; and its value."""
    table = _loaded(values, name)
    with _naming(table.path):
        rows = Rows(pairs, table.frame, _KEYS[:1], _KEYS[1:])
        if "next_state" in rows and "action" not in rows:
            raise ModelError("The table has a 'next_state' but no 'action'. Give the action in each row.")
        for heading in (heading for heading in rows.frame.columns if heading_key(heading) == PERIOD):
            raise ModelError(
                f"The column {quoted(heading)} cannot say when a metric is paid. Put the metric into the model's own "
                f"table, or give by_period([...]) a table for each period. If it is a metric, head it "
                f"{METRIC + PERIOD!r}."
            )
        keys = [rows.positions(key, names) for key, names in zip(_KEYS, _axes(pairs)) if key in rows]
        headings = _number_headings(rows.frame)
        _require_no_key_among_notes(rows, keys, headings, pairs)
        own = [heading for heading in rows.frame.columns if _metric_name(heading).casefold() == name.casefold()]
        actions = find_typed(pairs.actions, headings)
        actions = np.where(actions < 0, find_in_any_case(headings, pairs.actions), actions)
        if len(keys) == 1 and (actions >= 0).all() and (len(headings) > 1 or not own):
            if own:
                raise ModelError(
                    f"The columns {listing(headings, len(headings))} could be metrics or actions. If they are actions, "
                    "name the metric, as in metrics=read_metrics(path, 'reward'). If not, rename them."
                )
            keys = [np.tile(keys[0], len(headings)), actions.repeat(len(keys[0]))]
        elif own or len(headings) == 1:
            chosen = name if name in own else (own or headings)[0]
            _require_no_key_among_numbers(rows, keys, [other for other in headings if other != chosen], pairs, outcomes)
            headings = [chosen]
        else:
            odd = [heading for heading, action in zip(headings, actions) if action < 0]
            slip = f" {unknown('action', odd[0], pairs.actions)}" if 0 < len(odd) < len(headings) else ""
            raise ModelError(
                f"The table has no column {name!r}, and its columns {listing(headings, len(headings), 9)} are not all "
                f"actions.{slip} Name the metric as its column is named, or give a column for each action and no other."
            )
        return _without_repeats(keys, np.concatenate([rows.numbers(heading) for heading in headings]), rows, name)


def is_keyed_by_pair(values: Any, states: Names) -> bool:
    """Whether this is a mapping from ``(state, action)`` or ``(state, action, next_state)``, and not from states."""
    if not isinstance(values, Mapping) or all(key in states for key in values):
        return False
    lengths = {len(key) if isinstance(key, tuple) else 0 for key in values}
    return lengths in ({2}, {3}) and any(states.match(key[0]) is not None for key in values)


def from_mapping(values: Mapping[Any, Any], what: str, pairs: Pairs) -> tuple[list[Ints], Floats]:
    """`from_table` for a mapping that `is_keyed_by_pair`."""
    amounts = numbers(list(values.values()), what)
    if amounts.ndim != 1:
        raise ModelError(f"Give one number for each key in {what}.")
    return [names.indices(column) for names, column in zip(_axes(pairs), zip(*values))], amounts


def by_pair(keys: list[Ints], amounts: Floats, pairs: Pairs) -> Sparse:
    """A row for each pair, and a column for each next state or just one. Pairs that the model lacks are left out."""
    row, kept = _pair_rows(keys, pairs)
    column, width = (keys[2], len(pairs.states)) if len(keys) > 2 else (np.zeros_like(row), 1)
    return sp.csr_array((amounts[kept], (row[kept], column[kept])), (len(pairs), width))


def _pair_rows(keys: list[Ints], pairs: Pairs) -> tuple[Ints, Mask]:
    """Where each state and action is among the pairs, and whether it is there at all."""
    known = pairs.state.astype(np.int64) * len(pairs.actions) + pairs.action
    wanted = keys[0] * len(pairs.actions) + keys[1]
    row = np.minimum(known.searchsorted(wanted), len(known) - 1)
    return row, known[row] == wanted


def _axes(pairs: Pairs) -> tuple[Names, Names, Names]:
    return pairs.states, pairs.actions, pairs.states


def _renaming(columns: Columns) -> Renaming:
    return Renaming(_KEYS[:1], columns, _KEYS[1:])


def _renamed(frame: Any, meanings: Mapping[int, str]) -> Any:
    return frame.set_axis(column_names(list(frame.columns), _KEYS, meanings), axis=1)


def _require_no_key_among_notes(rows: Rows, keys: list[Ints], headings: list[str], pairs: Pairs) -> None:
    """A column of actions or next states that was passed over would spread each amount over all of them."""
    if len(keys) == len(_KEYS):
        return
    key, names = _KEYS[len(keys)], _axes(pairs)[len(keys)]
    for heading in (heading for heading in rows.frame.columns if heading not in (*_KEYS, *headings)):
        found = rows.found(heading, names)
        repeats_state = np.array_equal(rows.found(heading, pairs.states), keys[0])
        if (found >= 0).all() and not repeats_state:
            raise ModelError(
                f"The column {quoted(heading)} holds {names.kind}s, so it could be the {key} or a note. If it is the "
                f"{key}, say so, as in columns={{{heading!r}: {key!r}}}. If not, remove it."
            )


def _require_no_key_among_numbers(
    rows: Rows, keys: list[Ints], headings: list[str], pairs: Pairs, outcomes: Outcomes
) -> None:
    """Raises if one of these columns would make each row a pair of the model or, beside the action, a transition."""
    if len(keys) == len(_KEYS):
        return
    key, names = _KEYS[len(keys)], _axes(pairs)[len(keys)]
    for heading in (heading for heading in headings if heading not in OBJECTIVES and _metric_name(heading) == heading):
        found = rows.found(heading, names)
        if (found < 0).any():
            continue
        row, known = _pair_rows([*keys, found], pairs)
        if len(keys) == 1:
            fits, choices = known, np.bincount(pairs.state)[keys[0]]
        else:
            transitions = outcomes.pair.astype(np.int64) * len(names) + outcomes.next_state
            fits, choices = known & np.isin(row * len(names) + found, transitions), np.diff(outcomes.offsets)[row]
        if fits.all() and (choices > 1).any():  # with nothing to choose from, both readings are the same
            raise ModelError(
                f"The column {quoted(heading)} holds {names.kind}s, so it could be the {key} or a metric. Head it "
                f"{key!r} or {METRIC + heading!r}; or say which, as in columns={{{heading!r}: {key!r}}}."
            )


def _metric_name(heading: str) -> str:
    return heading.removeprefix(METRIC) or heading


def _number_headings(frame: Any) -> list[str]:
    """The headings of the columns that hold a number. The others are notes."""
    others = ((heading, column) for heading, column in frame.items() if heading and heading not in _KEYS)
    if not (headings := [heading for heading, column in others if any(map(is_number, distinct(column)[1]))]):
        raise ModelError("The table has no column of numbers beside its names. Give one for each metric.")
    return headings


def _without_repeats(keys: list[Ints], amounts: Floats, rows: Rows, name: str) -> tuple[list[Ints], Floats]:
    order = np.lexsort(keys)
    same = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
    for place in np.flatnonzero(same & (np.diff(amounts[order]) != 0))[:1]:
        first, second = (f"{amounts[k]:.10g} in {rows.place(k % len(rows.frame))}" for k in order[place : place + 2])
        advice = " If a column holds the action, say so, as in columns={'HEADING': 'action'}." * (len(keys) == 1)
        raise ModelError(f"For the same names, {quoted(name)} is {first} and {second}. Keep one.{advice}")
    kept = order[np.append(True, ~same)]
    return [key[kept] for key in keys], amounts[kept]


@contextmanager
def _naming(path: str | None) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"In the table of metrics{'' if path is None else ' ' + path}: {error}") from None
