"""What the optional columns of a model's table mean."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError
from lpmdp.model.by_state import ROW_TOLERANCE
from lpmdp.model.cells import distinct, flag_column, flag_of
from lpmdp.model.columns import heading_key
from lpmdp.model.names import quoted

TERMINATED, START, TERMINAL = "terminated", "state:start", "state:terminal"
DISCOUNT, EXACT_NAMES = "model:discount", "model:exact_names"
LABEL, METRIC = "label:", "metric:"  # a name follows
OUTCOME = "idoutcome"  # in CRAAM's files, which of several models a row belongs to

_STANDARD = {heading_key(name): name for name in (TERMINATED, START, TERMINAL, DISCOUNT, EXACT_NAMES, OUTCOME)}
_PREFIXED = re.compile(r"(label|metric)\s*:\s*(.+)", re.IGNORECASE | re.DOTALL)
# Headings that may as well be a metric's, so that their cells must decide.
_DONE = {"done", "isdone", "isterminated"}
_ENDING = {
    "terminal",
    "isterminal",
    "stateterminal",
    "terminalstate",
    "absorbing",
    "end",
    "ends",
    "ended",
    "terminates",
}
_STARTING = {"start", "isstart", "statestart", "startstate", "startprobability", "initial", "isinitial", "initialstate"}


def standard_heading(heading: str) -> str:
    """An optional heading as lpmdp spells it, whatever its case and spaces. Any other is left as it is."""
    if prefixed := _PREFIXED.fullmatch(heading):
        return f"{prefixed[1].lower()}:{prefixed[2]}"
    return _STANDARD.get(heading_key(heading), heading)


def metric_heading(name: str) -> str:
    """The heading under which a metric is not taken for an optional column."""
    doubtful = heading_key(name) in {*_STANDARD, *_DONE, *_ENDING, *_STARTING} or _PREFIXED.fullmatch(name)
    return METRIC + name if doubtful else name


def renamed(columns: dict[str, NDArray[Any]], rename: Callable[[str], str]) -> dict[str, NDArray[Any]]:
    """The columns under new headings, which must differ."""
    former: dict[str, str] = {}
    for heading in columns:
        if (other := former.setdefault(rename(heading), heading)) != heading:
            raise ModelError(f"The columns {quoted(other)} and {quoted(heading)} mean the same. Remove one.")
    return {new: columns[old] for new, old in former.items()}


def recognised(columns: dict[str, NDArray[Any]], state: Ints) -> dict[str, NDArray[Any]]:
    """The columns under their standard headings. One that could be a metric or something else is an error."""
    columns = renamed(columns, standard_heading)
    for heading, cells in list(columns.items()):
        key = heading_key(heading)
        if key in _DONE and not _are_counts(cells):
            if TERMINATED in columns or None in _flags(cells) or _are_written_metrics(cells):
                raise _doubtful(heading, f"{TERMINATED!r} if it marks the outcomes that end the episode")
            columns[TERMINATED] = columns.pop(heading)
        elif key in _ENDING and set(_flags(cells)) - {False} == {True}:
            raise _doubtful(
                heading,
                f"{TERMINATED!r} if it marks the outcomes that end the episode, {TERMINAL!r} if it marks the rows of "
                "terminal states",
            )
        elif key in _STARTING and START not in columns and _is_distribution(cells, state):
            raise _doubtful(heading, f"{START!r} if it is the probability of starting in the row's state")
        elif heading.startswith(METRIC) and None not in _flags(cells):
            columns[heading] = flag_column(heading, cells, str)
    return columns


def _doubtful(heading: str, choices: str) -> ModelError:
    return ModelError(
        f"The column {quoted(heading)} could mean several things. Rename it {choices}, or {METRIC + heading!r} if it "
        f"is a metric; or give ignore=[{quoted(heading)}]."
    )


def _numbers(cells: Iterable[Any]) -> list[float] | None:
    """A number for each cell, with 0 for a blank, if they all are plain numbers or flags."""
    try:
        return [float(cell if (flag := flag_of(cell)) is None else flag) for cell in cells]
    except (TypeError, ValueError):
        return None


def _are_counts(cells: NDArray[Any]) -> bool:
    numbers = _numbers(distinct(cells)[1])
    return numbers is not None and not set(numbers) <= {0, 1}


def _flags(cells: NDArray[Any]) -> list[bool | None]:
    return list(map(flag_of, distinct(cells)[1]))


def _are_written_metrics(cells: NDArray[Any]) -> bool:
    """Whether the cells are 0 and 1 as lpmdp writes a metric in text, which is never how it writes a flag."""
    return set(distinct(cells)[1]) <= {"0.0", "1.0"}


def _is_distribution(cells: NDArray[Any], state: Ints) -> bool:
    """Whether each state's rows have one number, and those of all states sum to 1."""
    codes, found = distinct(cells)
    if (numbers := _numbers(found)) is None:
        return False
    by_row, by_state = np.array(numbers)[codes], np.zeros(state.max() + 1)
    by_state[state] = by_row
    return bool((by_state[state] == by_row).all() and abs(by_state.sum() - 1) <= ROW_TOLERANCE)
