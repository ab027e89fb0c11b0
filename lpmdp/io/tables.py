"""Models as tables with a row for each outcome."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.io.frame_writer import write_frame
from lpmdp.io.matrices import draft_from_sheets
from lpmdp.io.written import written_metrics
from lpmdp.model import headings, table
from lpmdp.model.cells import typed_names
from lpmdp.model.columns import WRITTEN_METRICS, column_names, heading_key, missing
from lpmdp.model.declarations import LONGEST, declaration
from lpmdp.model.frames import read_frame
from lpmdp.model.logs import COUNT
from lpmdp.model.mdp import MDP
from lpmdp.model.names import Names, as_plain_tuple, quoted
from lpmdp.model.options import Options
from lpmdp.model.rates import TIME
from lpmdp.model.renaming import RATE_TABLE_KEYS, Columns, MissingColumn, Renaming
from lpmdp.model.stages import has_endings, stages_of
from lpmdp.model.table_files import table_suffix
from lpmdp.model.table_rows import TRANSITION
from lpmdp.model.typos import spelled_alike

_ALTERED = re.compile("[\0\r\ud800-\udfff]")  # characters that do not survive in a text file


def read_table(
    path: Path,
    *,
    columns: Columns = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    ignore: Iterable[str] = (),
    exact_names: bool = False,
    counts: bool = False,
    support: Any = None,
    **options: Unpack[Options],
) -> MDP:
    """The model or log in a CSV, TSV, Excel or Parquet file. A workbook with no such table may hold matrices."""
    reading: dict[str, Any] = {"sheet": sheet, "encoding": encoding}

    def from_log() -> MDP:
        own: Any = reading | {"columns": columns, "decimal": decimal, "ignore": ignore, "exact_names": exact_names}
        return MDP.from_counts(path, support=support, **own, **options)

    if counts:
        return from_log()
    try:
        renaming = Renaming(table.COLUMNS, columns)
        frame = read_frame(path, table.COLUMNS, renaming=renaming, **reading)
    except MissingColumn:
        if _has_counts(path, columns, reading):
            return from_log()
        whole_workbook = table_suffix(path) == ".xlsx" and sheet is None and columns is None and support is None
        if not whole_workbook or (draft := draft_from_sheets(path, decimal, ignore)) is None:
            raise
        return MDP(draft, **options)
    if missing(renaming(list(frame.columns)), table.COLUMNS):  # Parquet's headings are not searched for
        if _has_counts(path, columns, reading):
            return from_log()
    elif support is not None:
        raise ModelError("`support` is for a log, and this table has probabilities. Leave it out.")
    if columns is None and (metrics := written_metrics(frame)) is not None:
        frame.attrs[WRITTEN_METRICS] = metrics
        exact_names = exact_names or frame.attrs.get("unedited", False)
    columns = columns if renaming.listed is None else None  # listed headings are in place already
    return MDP.from_table(frame, columns=columns, decimal=decimal, ignore=ignore, exact_names=exact_names, **options)


def _has_counts(path: Path, columns: Columns, reading: dict[str, Any]) -> bool:
    required = (*TRANSITION, COUNT)
    try:
        renaming = Renaming(required, columns)
        renaming.require(list(read_frame(path, required, renaming=renaming, **reading).columns))
    except MissingColumn:
        return False
    return True


def write_table(mdp: MDP, path: Path) -> None:
    """Writes a row for each outcome. A terminal state gets a loop to itself, and a mark in its own column."""
    import pandas as pd

    _check_headings(mdp)
    write_frame(pd.DataFrame(_columns(mdp) if mdp.periods is None else _columns_by_period(mdp), copy=False), path)


def _columns_by_period(mdp: MDP) -> dict[str, Any]:
    import pandas as pd

    frames = {stage: pd.DataFrame(_columns(stage), copy=False) for stage in stages_of(mdp)}
    for frame in frames.values() if has_endings(mdp) else ():
        frame[headings.TERMINATED] = frame.get(headings.TERMINATED, False)
    parts = [frames[mdp.at(period)] for period in range(mdp.periods or 0)]
    # With one period, a column under the plain heading would be a metric.
    heading = headings.PERIOD if len(parts) > 1 else headings.MODEL_PERIOD
    columns = {heading: np.arange(len(parts)).repeat(list(map(len, parts)))}
    for name, column in pd.concat(parts, ignore_index=True).items():
        columns[headings.METRIC * (heading_key(name) == headings.PERIOD) + str(name)] = column
    return columns


def _columns(mdp: MDP) -> dict[str, Any]:
    outcomes, ended = mdp.outcomes, np.flatnonzero(mdp.terminal[mdp.pair_state])

    def with_loops(by_outcome: Any, by_loop: Any) -> Any:
        return np.insert(by_outcome, outcomes.offsets[ended], by_loop)

    pair = with_loops(outcomes.pair, ended)
    state, states, actions = mdp.pair_state[pair], _cells(mdp.states), _cells(mdp.actions)
    target, probability = with_loops(outcomes.next_state, mdp.pair_state[ended]), with_loops(outcomes.probability, 1)
    columns = dict(zip(table.COLUMNS, (states[state], actions[mdp.pair_action[pair]], states[target], probability)))
    if (time := mdp.continuous_time) is not None:
        columns["rate"] = columns.pop("probability") * time.rates[pair]
        columns |= {headings.ACCRUAL + name: own[pair] for name, own in time.accruals.items() if name != TIME}
    for name, means in (mdp.metrics if time is None else time.lumps).items():
        paid = with_loops(outcomes.metrics[name], means[ended]) if name in outcomes.metrics else means[pair]
        doubtful = time and (heading_key(name) in RATE_TABLE_KEYS or name.casefold().startswith(headings.ACCRUAL))
        columns[headings.METRIC + name if doubtful else headings.metric_heading(name)] = paid
    if outcomes.ends is not None:
        columns[headings.TERMINATED] = with_loops(outcomes.ends, False)
    if mdp.has_start:
        columns[headings.START] = mdp.start[state]
    if len(ended):
        columns[headings.TERMINAL] = mdp.terminal[state]
    columns |= {headings.LABEL + name: mask[state] for name, mask in mdp.labels.items()}
    if mdp.discount is not None:
        columns[headings.DISCOUNT] = np.full(len(pair), mdp.discount)
    for names in (names for names in (mdp.states, mdp.actions) if names.variables):
        columns[headings.VARIABLES[names.kind]] = _declaration_cells(names, len(pair))
    if _needs_exact_names(mdp):
        columns[headings.EXACT_NAMES] = np.ones(len(pair), bool)
    return columns


def _declaration_cells(names: Names, n_rows: int) -> Any:
    """A column that is blank below its first row."""
    import pandas as pd

    if len(text := repr(declaration(names))) > LONGEST:
        raise ModelError(f"A table cannot list so many values of the {names.kind}s' variables. Use .npz.")
    return pd.Categorical.from_codes(np.where(np.arange(n_rows), -1, 0), pd.Index([text], dtype=object))


def _needs_exact_names(mdp: MDP) -> bool:
    """Whether a reader could take some names for comments or for slips of the finger."""
    like_comments = any(isinstance(state, str) and state.startswith("#") for state in mdp.states)
    return like_comments or bool(spelled_alike(mdp.states) or spelled_alike(mdp.actions))


def _check_headings(mdp: MDP) -> None:
    names = [*map(headings.metric_heading, mdp.metrics), *(headings.LABEL + name for name in mdp.labels)]
    read_back = column_names([*table.COLUMNS, *names], table.COLUMNS)[len(table.COLUMNS) :]
    for name, other in zip(names, map(headings.standard_heading, read_back)):
        if name != other or name.casefold() in table.COLUMNS or not name.isprintable():
            raise ModelError(f"A table's column {quoted(name)} would be read as something else. Rename it or use .npz.")


def _cells(names: Names) -> Any:
    """The names as an array of cells, if each will be read back as itself."""
    import pandas as pd

    if all(type(name) is int and abs(name) < 2**53 for name in names):
        return np.array(names.values)
    texts = list(map(str, map(as_plain_tuple, names)))
    for name, text, other in zip(names, texts, typed_names([text.strip() for text in texts])):
        if other != name or not text or _ALTERED.search(text):
            raise ModelError(
                f"A table cannot hold the {names.kind} {quoted(name)}: it would be read back as something else. "
                "Rename it or use .npz."
            )
    return pd.Categorical.from_codes(np.arange(len(texts)), pd.Index(texts, dtype=object))
