"""Tells the rows that are commented out with ``#`` from those whose first cell only begins with one."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model.cells import distinct, is_number
from lpmdp.model.columns import WRITTEN_METRICS, place_of
from lpmdp.model.names import quoted

_STATES = ("state", "next_state")


def marked_rows(frame: Any) -> tuple[Ints, list[str]]:
    """The rows whose first cell begins with ``#``, and those cells."""
    column = frame.iloc[:, 0]
    if column.dtype.kind not in "OU":
        return np.zeros(0, np.int64), []
    codes, cells = distinct(column)
    rows = np.flatnonzero(np.array([isinstance(cell, str) and cell[0] == "#" for cell in cells], bool)[codes])
    return rows, [cells[code] for code in codes[rows]]


def without_rows(frame: Any, rows: Ints) -> Any:
    """The frame without the rows at these positions."""
    return frame.iloc[np.delete(np.arange(len(frame)), rows)] if len(rows) else frame


def without_comments(frame: Any, exact_names: bool, ignore: Collection[str]) -> Any:
    """A model's table without its comments. A whole row that could be either data or a comment is an error."""
    rows, cells = marked_rows(frame)
    if not len(rows):
        return frame
    heading, whole = frame.columns[0], _are_whole(frame.iloc[rows])
    unmarked = without_rows(frame, rows)
    unmarked = unmarked[_are_whole(unmarked)]
    whole |= frame["state"].iloc[rows].isin(unmarked["state"]).to_numpy(bool)  # a row with a slip is no sentence
    complete = without_rows(frame, rows[~whole])
    # Only a row that is surely data can show that the names of states begin with #.
    in_names = any(name.startswith("#") for name in _texts(unmarked, ["next_state"]))
    arrivals = _texts(complete, ["next_state"]) if heading == "state" and (in_names or unmarked.empty) else set()
    may_comment = not in_names and not unmarked.empty and WRITTEN_METRICS not in frame.attrs
    columns = {"state": _STATES, "next_state": _STATES, "action": ["action"]}.get(heading, [])
    known = _texts(complete, columns)
    ignored = heading.casefold() in (str(name).casefold() for name in ignore)
    numeric = not columns and not ignored and all(map(is_number, distinct(unmarked.iloc[:, 0])[1]))

    def is_comment(row: int, cell: str, is_whole: bool) -> bool:
        rest = cell[1:].strip()
        if cell in arrivals:
            return False
        if not is_whole:
            return True
        if exact_names or (unmarked.empty and not rest.startswith("#")):
            return False
        if may_comment and (is_number(rest) if numeric else rest in known):
            return True
        raise ModelError(
            f"In {place_of(frame, row)}, {quoted(cell)} could begin a comment or be a name. If the row is a comment, "
            "delete it. If it is data, give exact_names=True, or add a column 'model:exact_names' that holds true."
        )

    return without_rows(frame, rows[np.fromiter(map(is_comment, rows.tolist(), cells, whole), bool)])


def _are_whole(rows: Any) -> Mask:
    """Which rows have all their names and any probability or count, unlike a sentence that commas have split."""
    whole = np.ones(len(rows), bool)
    for heading in (*_STATES, "action"):
        codes, cells = distinct(rows[heading])
        whole &= np.array([cell is not None for cell in cells], bool)[codes]
    for heading in [heading for heading in ("probability", "count") if heading in rows][:1]:
        codes, cells = distinct(rows[heading])
        whole &= np.array([is_number(str(cell).removeprefix("#")) for cell in cells], bool)[codes]
    return whole


def _texts(frame: Any, headings: Sequence[str]) -> set[str]:
    cells = (cell for heading in headings for cell in distinct(frame[heading])[1])
    return {str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in cells}
