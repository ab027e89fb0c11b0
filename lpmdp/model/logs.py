"""A draft from a log: a table with a row for each observed transition, or with a count of each."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.errors import ModelError
from lpmdp.model.cells import cells_of, flag_column, typed_names
from lpmdp.model.columns import OBJECTIVES, heading_key, missing, place_of
from lpmdp.model.draft import Draft, normalized
from lpmdp.model.frames import read_frame
from lpmdp.model.headings import METRIC, MODEL_PERIOD, TERMINATED
from lpmdp.model.labelled import is_pandas
from lpmdp.model.names import quoted
from lpmdp.model.renaming import Columns, MissingColumn, Renaming
from lpmdp.model.support import Support
from lpmdp.model.table import draft_of
from lpmdp.model.table_rows import TRANSITION, Rows, tidy_table

COUNT = "count"
MAX_COUNT = 2**53  # floats hold every whole number up to this
_ROWS_SEEN = 100  # enough to tell the columns of variables

# Headings, as `heading_key` leaves them.
_EPISODES = {
    name + ending
    for name in ("episode", "ep", "run", "trial", "trajectory", "rollout")
    for ending in ("", "id", "index", "number")
}
_STAMPS = {*_EPISODES, "step", "timestep", "timestamp", "date", "datetime", "id", "index", "row", "seed"}
_CLOCKS = {"t", "time", "period", "hour", "day", "week", "month", "year"}  # these may also be metrics
_TRUNCATED = {
    beginning + name + ending
    for beginning in ("", "is", "timelimit", "infotimelimit")
    for name in ("trunc", "truncated", "truncation", "timeout")
    for ending in ("", "s")
}
_UNNAMED_SERIES = "0"  # the heading that pandas gives to the result of `groupby(...).size()`
_LIKE_COUNTS = {"n", "cnt", "num", "number", "freq", "frequency", "occurrences", "times", "visits", "weight", "size"}
_LIKE_COUNTS |= {"observations", "nobs", "samples", "transitions", "tally"}
_SHARES_TOLERANCE = 0.02  # how far the sum of rounded shares may be from the whole


def draft_from_log(
    log: Any,
    support: Any,
    columns: Columns,
    sheet: str | None,
    encoding: str,
    decimal: str | None,
    ignore: Iterable[str],
    exact_names: bool,
) -> Draft:
    """The frequencies and counts of a log. Rows that are alike in all that the model keeps become one outcome."""
    renaming = Renaming(TRANSITION, columns, [COUNT])
    try:
        if isinstance(log, str | PathLike):
            log = read_frame(log, TRANSITION, sheet=sheet, encoding=encoding, renaming=renaming)
            renaming = renaming.once_headed()
        elif is_pandas(log) and log.index.nlevels >= len(TRANSITION) and all(log.index.names):
            log = _ungrouped(log, renaming)
        frame, exact_names = tidy_table(log, renaming, ignore, exact_names)
    except MissingColumn as error:
        if "no column 'next_state'" in str(error):
            error.args = (
                f"{error} If each row is a visit, add the state of the next visit, and drop the last row of each "
                "episode. If there is a column of counts for each next state, use pandas.melt with "
                f"var_name='next_state' and value_name={COUNT!r}.",
            )
        raise
    rows = _merged(_observations(frame, decimal, exact_names))
    possible = None if support is None else Support.of(support, renaming, encoding)
    if possible is not None:
        possible.require_same_names(rows)
        rows = possible.with_states_added(rows, rows.numbers[COUNT] > 0)
    draft = draft_of(rows, COUNT)
    draft.counts, draft.matrix = draft.matrix.astype(np.int64), normalized(draft.matrix)
    draft.removed = np.diff(draft.matrix.indptr) == 0
    terminal = np.zeros(len(draft.pairs.states), bool) if draft.terminal is None else draft.terminal
    if draft.ends is not None:  # a state in which episodes end, and which none leaves
        terminal[np.setdiff1d(draft.matrix.indices[draft.ends], draft.pairs.state[~draft.removed])] = True
    if possible is not None:
        draft.support = possible.matrix(draft.pairs)
        terminal |= possible.terminal(draft.pairs.states)
    draft.terminal = terminal
    return draft


def _ungrouped(log: Any, renaming: Renaming) -> Any:
    """What ``value_counts`` or ``groupby`` gives, with all its keys as columns: they may include metrics and flags."""
    frame = log.to_frame() if log.ndim == 1 else log
    if not missing(renaming(list(frame.columns)), TRANSITION):
        return frame
    return frame.reset_index([name for name in frame.index.names if name not in frame.columns])


def _observations(frame: Any, decimal: str | None, exact_names: bool) -> Rows:
    """The rows with a count each, and without the columns that only say when they were observed."""
    frame = frame.drop(columns=[*_variable_columns(frame), *_dict_columns(frame)])
    frame = frame.rename(columns={name: COUNT for name in frame.columns if heading_key(name) == COUNT})
    _require_clear_counts(list(frame.columns))
    keys = {name: heading_key(name) for name in frame.columns if name not in TRANSITION}
    for name in (name for name, key in keys.items() if key == heading_key(MODEL_PERIOD)):
        raise ModelError(
            f"A log gives the same transitions in every period, but this one has the column {quoted(name)}. Give "
            f"ignore=[{quoted(name)}] to pool the periods, or make the period part of the state."
        )
    unused = {*_STAMPS, *_TRUNCATED, "probability"}
    stamps = [name for name, key in keys.items() if key in unused or frame[name].dtype.kind == "M"]
    rows = Rows.of(frame.drop(columns=stamps), COUNT, decimal, exact_names)
    for name in (name for name, key in keys.items() if key in _CLOCKS and name in rows.numbers and COUNT not in keys):
        episodes = [np.asarray(frame[other]) for other, key in keys.items() if key in _EPISODES]
        if _is_clock(rows.numbers[name], episodes):
            del rows.numbers[name]
    if TERMINATED in rows.flags and TERMINATED not in keys.values():  # `done` also marks where a run was cut off
        cut_off = [name for name, key in keys.items() if key in _TRUNCATED]
        for name in cut_off:
            rows.flags[TERMINATED] &= ~flag_column(name, cells_of(frame[name]), rows.place)
        if not cut_off:
            _require_no_time_limit(rows)
    if COUNT not in rows.numbers and not stamps:
        _require_no_summary(rows)
    count = rows.numbers.setdefault(COUNT, np.ones(len(frame)))
    for bad in np.flatnonzero((count < 0) | (count != count.round()) | (count > MAX_COUNT))[:1].tolist():
        raise ModelError(
            f"In {place_of(frame, bad)}, {rows.pairs.mention(bad)} has the count {count[bad]:.10g}. Give a whole "
            "number from 0. For weights, read the column as 'probability', with normalize=True."
        )
    if not count.any():
        raise ModelError("Every count is 0. Give at least one transition that was observed.")
    return rows


def _variable_columns(frame: Any) -> Iterator[str]:
    """The columns that only repeat the parts of the tuple to their left, as ``to_frame()`` gives them."""
    head = frame.head(_ROWS_SEEN)
    for kind in TRANSITION:
        names = typed_names([tuple(cell) if isinstance(cell, list | np.ndarray) else cell for cell in head[kind]])
        if all(isinstance(name, tuple) for name in names):
            for heading, parts in zip(head.columns[head.columns.get_loc(kind) + 1 :], zip(*names)):
                if heading in TRANSITION or list(map(str, parts)) != list(map(str, head[heading])):
                    break
                yield heading


def _dict_columns(frame: Any) -> list[str]:
    """Notes such as Gymnasium's ``info``, which a file would hold as text."""
    others = frame.head(_ROWS_SEEN).drop(columns=list(TRANSITION))
    return [name for name, cells in others.items() if any(isinstance(cell, Mapping) for cell in cells)]


def _require_clear_counts(headings: list[str]) -> None:
    """Counting each row once would be wrong if another column says how often it occurs."""
    for heading in () if COUNT in headings else headings:
        if heading_key(heading) == "probability":
            raise ModelError(
                f"The table has a column {quoted(heading)} and no {COUNT!r}, so it may be a model and not a log. Read "
                f"it without counts=True; or, if each row was observed once, give ignore=[{quoted(heading)}]."
            )
        if heading_key(heading) in (*_LIKE_COUNTS, _UNNAMED_SERIES):
            raise _may_be_counts(heading)


def _require_no_summary(rows: Rows) -> None:
    """A table that lists no transition twice may have its counts or shares under any heading."""
    pair, transition = _groups(rows, []), _groups(rows, [rows.target])
    if transition.max() + 1 < len(pair):
        return
    for heading, column in rows.numbers.items():
        if heading in OBJECTIVES or ":" in heading or column.min() < 0 or (column == column[_firsts(pair)][pair]).all():
            continue
        if column.max() > 1 and (column == column.round()).all():
            raise _may_be_counts(heading)
        sums = add_up(pair, column)
        wholes = (sums, sums / 100, sums.sum(), sums.sum() / 100)
        if (column % 1).any() and any(np.allclose(whole, 1, atol=_SHARES_TOLERANCE) for whole in wholes):
            raise ModelError(
                f"The column {quoted(heading)} looks like shares, which do not say how often each row was observed. "
                f"Put a column {COUNT!r} in its place. If it is a metric, rename it {METRIC + heading!r}; or give "
                f"ignore=[{quoted(heading)}]."
            )


def _may_be_counts(heading: str) -> ModelError:
    return ModelError(
        f"The column {quoted(heading)} could say how often each row was observed. If it does, give "
        f"columns={{{heading!r}: {COUNT!r}}}. If it is a metric, rename it {METRIC + heading!r}; or give "
        f"ignore=[{quoted(heading)}]."
    )


def _require_no_time_limit(rows: Rows) -> None:
    """To take a run that was cut off for one that ended would lose all that could have followed."""
    done, transition = rows.flags[TERMINATED], _groups(rows, [rows.target])
    for row in np.flatnonzero(done & np.isin(transition, transition[~done]))[:1].tolist():
        raise ModelError(
            f"In {rows.place(row)}, the episode is done after {rows.pairs.mention(row)}, but elsewhere it goes on "
            "after the same transition. If a time limit cut it off, mark such rows in a column 'truncated', or leave "
            f"out the column of flags and list the last states in `terminal`. If it did end, head that {TERMINATED!r}."
        )


def _is_clock(times: Floats, episodes: list[NDArray[Any]]) -> bool:
    """Whether the numbers rise from each row to the next within an episode."""
    rises = times[1:] > times[:-1]
    within = np.all([episode[1:] == episode[:-1] for episode in episodes], axis=0)
    return bool((rises & within).any() and (rises | ~within).all())


def _merged(rows: Rows) -> Rows:
    """The first of each set of rows that differ only in their counts, with the sum of those."""
    others = {name: column for name, column in rows.numbers.items() if name != COUNT}
    group = _groups(rows, [rows.target, *rows.flags.values(), *others.values()])
    kept = replace(rows, numbers=others).take(_firsts(group))
    kept.numbers[COUNT] = add_up(group, rows.numbers[COUNT])
    return kept


def _groups(rows: Rows, columns: list[NDArray[Any]]) -> Ints:
    """A number for each row, the same for those that are alike in their pair and these columns. They count from 0."""
    import pandas as pd

    pairs = rows.pairs
    group, kinds = pd.factorize(pairs.state * len(pairs.actions) + pairs.action)
    for column in columns:
        if len(kinds) < len(group):
            codes, found = pd.factorize(column)
            group, kinds = pd.factorize(group * len(found) + codes)
    return np.asarray(group)


def _firsts(group: Ints) -> Ints:
    """The first row of each of the `_groups`, which are numbered as they occur."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1))
