"""What the optional columns of a model's table mean."""

import re
from collections.abc import Callable, Collection, Iterable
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
VARIABLES = {"state": "model:state_variables", "action": "model:action_variables"}
PERIOD, MODEL_PERIOD = "period", "model:period"  # the first can also be a metric
LABEL, METRIC, ACCRUAL = "label:", "metric:", "accrual:"  # a name follows
OUTCOME = "idoutcome"  # in CRAAM's files, which of several models a row belongs to

_STANDARD = {
    heading_key(name): name
    for name in (TERMINATED, START, TERMINAL, DISCOUNT, EXACT_NAMES, MODEL_PERIOD, OUTCOME, *VARIABLES.values())
}
_PREFIXED = re.compile(r"(label|metric)\s*:\s*(.+)", re.IGNORECASE | re.DOTALL)
# Headings that may as well be a metric's, so that their cells must decide.
_DONE = {"done", "dones", "isdone", "isterminated"}
_ENDING = re.compile(
    "(is|has|not)?(episode|ep|game|state|nextstate)?(is|has)?"
    "(terminal|terminate|terminated|termination|truncated|truncation|absorbing|absorbed|end|ended|ending|done|finished"
    "|(?<=game)over|(?<=episode)over|(?<=is)over|(?<=is)last|(?<=is)final)s?"
    "(state|flag|(of)?(episode|game))?"
)
_STARTING = {"start", "isstart", "statestart", "startstate", "startprobability", "initial", "isinitial", "initialstate"}


def standard_heading(heading: str) -> str:
    """An optional heading as lpmdp spells it, whatever its case and spaces. Any other is left as it is."""
    if prefixed := _PREFIXED.fullmatch(heading):
        return f"{prefixed[1].lower()}:{prefixed[2]}"
    return _STANDARD.get(heading_key(heading), heading)


def metric_heading(name: str) -> str:
    """The heading under which a metric is not taken for an optional column."""
    key = _letters(name)
    doubtful = heading_key(name) in _STANDARD or key in _STARTING or _ENDING.fullmatch(key) or _PREFIXED.fullmatch(name)
    return METRIC + name if doubtful else name


def _letters(heading: str) -> str:
    return re.sub(r"\W", "", heading_key(heading))


def renamed(columns: dict[str, NDArray[Any]], rename: Callable[[str], str]) -> dict[str, NDArray[Any]]:
    """The columns under new headings, which must differ."""
    former: dict[str, str] = {}
    for heading in columns:
        if (other := former.setdefault(rename(heading), heading)) != heading:
            raise ModelError(f"The columns {quoted(other)} and {quoted(heading)} mean the same. Remove one.")
    return {new: columns[old] for new, old in former.items()}


def as_written(columns: dict[str, NDArray[Any]], metrics: Collection[str]) -> dict[str, NDArray[Any]]:
    """The columns, with these metrics under headings that can mean nothing else."""
    bare = {heading for heading in metrics if not heading.startswith(METRIC)}
    return renamed(columns, lambda heading: metric_heading(heading) if heading in bare else heading)


def recognised(columns: dict[str, NDArray[Any]], state: Ints, written: Collection[str]) -> dict[str, NDArray[Any]]:
    """The columns under their standard headings. One that could be a metric or something else is an error.

    ``written`` are the columns that are metrics if lpmdp wrote the table.
    """

    def doubtful(heading: str, choices: str) -> ModelError:
        stored = " If lpmdp wrote the file, give exact_names=True." * (heading in written)
        return ModelError(
            f"The column {quoted(heading)} could mean several things. Rename it {choices}, or {METRIC + heading!r} if "
            f"it is a metric; or give ignore=[{quoted(heading)}].{stored}"
        )

    for heading in (heading for heading in written if heading in columns):
        if (standard := standard_heading(heading)) != heading:
            raise doubtful(heading, f"{standard!r} if it means that")
    columns = renamed(columns, standard_heading)
    for heading, cells in list(columns.items()):
        key = "" if heading in _STANDARD.values() or _PREFIXED.fullmatch(heading) else _letters(heading)
        if key in _DONE and not _are_counts(cells):
            if TERMINATED in columns or None in _flags(cells) or heading in written or _are_floats(cells):
                raise doubtful(heading, f"{TERMINATED!r} if it marks the outcomes that end the episode")
            columns[TERMINATED] = columns.pop(heading)
        elif _ENDING.fullmatch(key) and set(_flags(cells)) - {False} == {True}:
            raise doubtful(
                heading,
                f"{TERMINATED!r} if it marks the outcomes that end the episode, {TERMINAL!r} if it marks the rows of "
                "terminal states",
            )
        elif key in _STARTING and START not in columns and _is_distribution(cells, state):
            raise doubtful(heading, f"{START!r} if it is the probability of starting in the row's state")
        elif heading.startswith(METRIC) and None not in _flags(cells):
            columns[heading] = flag_column(heading, cells, str)
    return columns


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


def _are_floats(cells: NDArray[Any]) -> bool:
    """Whether the cells are 0 and 1 as lpmdp writes a metric, which is never how it writes a flag."""
    return set(map(str, distinct(cells)[1])) <= {"0.0", "-0.0", "1.0"}


def _is_distribution(cells: NDArray[Any], state: Ints) -> bool:
    """Whether each state's rows have one number, and those of all states sum to 1."""
    codes, found = distinct(cells)
    if (numbers := _numbers(found)) is None:
        return False
    by_row, by_state = np.array(numbers)[codes], np.zeros(state.max() + 1)
    by_state[state] = by_row
    return bool((by_state[state] == by_row).all() and abs(by_state.sum() - 1) <= ROW_TOLERANCE)
