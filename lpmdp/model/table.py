"""A draft from a table with a row for each outcome."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError
from lpmdp.model.cells import cells_of, distinct, flag_column, flag_of, number_columns, typed_names
from lpmdp.model.columns import OBJECTIVES, WRITTEN_METRICS, missing, place_of, tidy
from lpmdp.model.comments import without_comments
from lpmdp.model.declarations import declared_in_table
from lpmdp.model.draft import Draft
from lpmdp.model.heading_search import MATRIX, is_matrix
from lpmdp.model.headings import (
    ACCRUAL,
    DISCOUNT,
    EXACT_NAMES,
    LABEL,
    METRIC,
    OUTCOME,
    START,
    TERMINAL,
    TERMINATED,
    VARIABLES,
    as_written,
    recognised,
    renamed,
    standard_heading,
)
from lpmdp.model.jump_chain import no_periods
from lpmdp.model.labelled import has_labels
from lpmdp.model.listed import draft_from_outcomes, in_natural_order
from lpmdp.model.metrics import ByPeriod, Earnings
from lpmdp.model.names import Names, Pairs, quoted, unknown
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.renaming import Columns, Renaming
from lpmdp.model.table_periods import split_by_period, take_periods
from lpmdp.model.typos import require_one_spelling

COLUMNS = ("state", "action", "next_state", "probability")
_ROWS_SEEN = 100  # enough to tell a matrix


def draft_from_table(
    frame: Any, columns: Columns, decimal: str | None, ignore: Iterable[str], exact_names: bool
) -> Draft | ByPeriod:
    """Groups the rows by state and action, in a draft for each period if the table has periods."""
    renaming = Renaming(COLUMNS, columns)
    frame = renaming.headed(_as_frame(frame))
    headings = list(frame.columns)
    if missing(renaming(headings), COLUMNS) and _is_matrix(frame):
        raise ModelError(MATRIX)
    renaming.require(headings)
    has_rates = bool(renaming.rate_column(headings))
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    exact_names = exact_names or _asks_for_exact_names(frame)
    uncommented = partial(without_comments, exact_names=exact_names, ignore=ignore)
    frame = _without(tidy(frame, COLUMNS, uncommented, renaming.meanings(headings)), ignore)
    if not len(frame):
        raise ModelError("The table has headings but no rows. Give a row for each outcome of each action.")
    place = partial(place_of, frame)
    cells = {name: cells_of(column) for name, column in frame.items() if name not in COLUMNS[:3]}
    states, (state, target) = _names("state", frame, ("state", "next_state"))
    actions, (action,) = _names("action", frame, ("action",))
    written = frame.attrs.get(WRITTEN_METRICS, ())
    cells = recognised(as_written(cells, written) if exact_names else cells, state, written)
    cells.pop(EXACT_NAMES, None)
    states, actions = (declared_in_table(names, cells.pop(VARIABLES[names.kind], None)) for names in (states, actions))
    if OUTCOME in cells:
        _require_one_model(cells.pop(OUTCOME), place)
    flags = {
        name: flag_column(name, cells.pop(name), place)
        for name in list(cells)
        if name in (TERMINATED, TERMINAL) or (name.startswith(LABEL) and name != LABEL)
    }
    weight = "rate" if has_rates else "probability"
    cells = {weight if name == "probability" else name: column for name, column in cells.items()}
    optional = [name for name in cells if name not in (weight, START, DISCOUNT, *OBJECTIVES)]
    optional = [name for name in optional if not name.startswith((METRIC, ACCRUAL) if has_rates else METRIC)]
    values = number_columns(cells, place, optional, decimal, frame.attrs.get("delimiter") == ";")
    chances = values[weight] * (not has_rates)  # rates that sum to 1 show nothing
    period = take_periods(cells, values, Pairs(states, actions, state, action), chances, flags.get(TERMINAL), place)
    periods, dated = (1, state) if period is None else (int(period.max()) + 1, period * len(states) + state)
    if has_rates and period is not None:
        raise no_periods()
    probability = values.pop(weight)
    if probability.min() < 0 and not has_rates:
        bad = int((probability < 0).argmax())
        raise ModelError(
            f"In {place(bad)}, {Pairs(states, actions, state, action).mention(bad)} has the probability "
            f"{probability[bad]:.10g}. Give a number from 0 to 1, or head a column of rates 'rate'."
        )
    accrued = [name for name in values if has_rates and name.casefold().startswith(ACCRUAL)]
    accruals = {name[len(ACCRUAL) :].strip() or name: values.pop(name) for name in accrued}
    start, discount = values.pop(START, None), values.pop(DISCOUNT, None)
    values = renamed(values, lambda heading: heading.removeprefix(METRIC) or heading)

    key = dated * len(actions) + action
    order = np.argsort(key, kind="stable")
    indptr = np.append(np.flatnonzero(np.diff(key[order], prepend=-1)), len(key))
    first = order[indptr[:-1]]
    pairs = Pairs(states, actions, state[first], action[first])
    ends = flags.pop(TERMINATED)[order] if TERMINATED in flags else None
    metrics = {name: column[order] for name, column in values.items()}
    draft = draft_from_outcomes(pairs, Outcomes(indptr, target[order], probability[order], ends, metrics))
    draft.locate_row = lambda row: place(int(first[row]))
    if not exact_names:
        require_one_spelling(states, pairs.state, pairs.action, draft.locate_row, has_rates)
        require_one_spelling(actions, pairs.action, pairs.state, draft.locate_row, has_rates)
    draft.locate_state = lambda number: place(int((target == number).argmax()))

    by_state = partial(_shared, state, len(states), place, "for all rows of a state")
    by_dated_state = partial(_shared, dated, periods * len(states), place, "for all rows of a state")
    if TERMINAL in flags:
        marked = flags.pop(TERMINAL)
        draft.terminal = by_state(TERMINAL, marked)
        arrival = {name: by_dated_state(name, column * marked) for name, column in values.items()}
        draft.metrics = {name: replace(earned, states=arrival[name]) for name, earned in draft.metrics.items()}
    if has_rates:
        by_pair = partial(
            _shared, key[first].searchsorted(key), len(first), place, "for all rows of a state and action"
        )
        ended = np.zeros(len(state), bool) if draft.terminal is None else draft.terminal[state]
        draft.has_rates = True
        draft.accruals = {
            name: Earnings(by_pair(ACCRUAL + name, column), by_state(ACCRUAL + name, column * ended))
            for name, column in accruals.items()
        }
    draft.labels = {name.removeprefix(LABEL): by_state(name, column) for name, column in flags.items()}
    draft.start = None if start is None else by_state(START, start)
    if discount is not None:
        draft.discount = _shared(np.zeros_like(state), 1, place, "in every row", DISCOUNT, discount)[0]
    return draft if period is None else split_by_period(draft, periods)


def _as_frame(given: Any) -> Any:
    import pandas as pd

    if isinstance(given, str) or hasattr(given, "__fspath__"):
        raise ModelError("MDP.from_table takes a DataFrame. For a file, use lpmdp.read(path).")
    try:
        frame = given if isinstance(given, pd.DataFrame) else pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise ModelError(f"MDP.from_table takes a DataFrame, or a dict of columns: {error}") from None
    keys = [name for name in frame.index.names if name in COLUMNS and name not in frame.columns]
    return frame.reset_index(keys) if keys else frame


def _is_matrix(frame: Any) -> bool:
    """Whether a frame is one, with the states in its index or in its first column."""
    head = frame.head(_ROWS_SEEN)
    ways = head.itertuples(name=None), head.itertuples(index=False, name=None)
    labelled = has_labels(head)  # or its row numbers would match its column numbers
    return any(is_matrix([list(head.columns), *rows]) for rows in ways[not labelled :])


def _asks_for_exact_names(frame: Any) -> bool:
    columns = (column for heading, column in frame.items() if standard_heading(str(heading)) == EXACT_NAMES)
    return any(flag_of(cell) for column in columns for cell in distinct(column)[1])


def _require_one_model(cells: NDArray[Any], place: Callable[[int], str]) -> None:
    codes, models = distinct(cells)
    if len(models) > 1:
        raise ModelError(
            f"The column {OUTCOME!r} packs {len(models)} models into one table; the second begins in "
            f"{place(int(codes.astype(bool).argmax()))}. Keep the rows of one."
        )


def _without(frame: Any, ignore: Iterable[str]) -> Any:
    others = {name.casefold(): name for name in frame.columns if name not in COLUMNS}
    for name in ignore:
        if str(name).casefold() not in others:
            raise unknown("column to ignore called", name, others.values())
        frame = frame.drop(columns=others.pop(name.casefold()))
    return frame


def _names(kind: str, frame: Any, columns: Sequence[str]) -> tuple[Names, list[Ints]]:
    """The names in these columns, and the number that each row has in each."""
    from_file = frame.attrs.get("from_file")
    found: list[Any] = []
    coded = []
    for column in columns:
        codes, names = distinct(frame[column])
        if None in names:
            row = int(np.array([name is None for name in names])[codes].argmax())
            hint = "" if from_file else " (pandas reads names such as NA as blank; lpmdp.read does not.)"
            raise ModelError(
                f"In {place_of(frame, row)}, column {column!r} is blank. "
                f"Name the {kind} in every row, and remove rows of totals or units.{hint}"
            )
        coded.append(codes + len(found))
        found += names
    kinds = set(map(type, found))
    if str in kinds and (from_file or kinds & {int, float}):
        typed = typed_names(found)
        numerals = {name for name in found if not isinstance(name, str)}  # pandas types each column by itself
        found = typed if from_file else [new if new in numerals else old for old, new in zip(found, typed)]
    if all(type(name) is int or (type(name) is float and name.is_integer()) for name in found):
        found = list(map(int, found))  # one empty row makes pandas hold integers as floats
    number: dict[Any, int] = {}
    merged = np.array([number.setdefault(name, len(number)) for name in found])
    ordered, merged = in_natural_order(kind, list(number), merged)
    return ordered, [merged[codes] for codes in coded]


def _shared(
    group: Ints, n_groups: int, place: Callable[[int], str], rule: str, name: str, column: NDArray[Any]
) -> NDArray[Any]:
    """The one value that a column has in each group of rows."""
    values = np.zeros(n_groups, column.dtype)
    values[group[::-1]] = column[::-1]
    if (differs := values[group] != column).any():
        bad = int(differs.argmax())
        raise ModelError(
            f"In {place(bad)}, column {quoted(name)} holds {column[bad]}, but earlier it holds {values[group[bad]]}. "
            f"It must be the same {rule}."
        )
    return values
