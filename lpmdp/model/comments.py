"""Tells the rows that are commented out with ``#`` from those whose first cell only begins with one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model.cells import distinct, is_number
from lpmdp.model.columns import place_of
from lpmdp.model.names import quoted

_NAMES = ("state", "action", "next_state")


def marked_rows(frame: Any) -> tuple[Ints, list[str]]:
    """The rows whose first cell begins with ``#``, and those cells."""
    column = frame.iloc[:, 0]
    if column.dtype.kind != "O":
        return np.zeros(0, np.int64), []
    codes, cells = distinct(column)
    rows = np.flatnonzero(np.array([isinstance(cell, str) and cell[0] == "#" for cell in cells], bool)[codes])
    return rows, [cells[code] for code in codes[rows]]


def without_rows(frame: Any, rows: Ints) -> Any:
    """The frame without the rows at these positions."""
    return frame.iloc[np.delete(np.arange(len(frame)), rows)] if len(rows) else frame


def without_comments(frame: Any, exact_names: bool) -> Any:
    """A model's table without its comments. A row that could as well be data is an error."""
    rows, cells = marked_rows(frame)
    if not len(rows):
        return frame
    heading = frame.columns[0]
    whole = _are_whole(frame.iloc[rows])
    data = without_rows(frame, rows[~whole])
    arrivals = _texts(data, ["next_state"]) if heading == "state" else set()
    known = _texts(data, ["state", "next_state"] if heading in ("state", "next_state") else [heading])
    # Names begin with # if a state that is moved to does, or if every row does.
    in_names = any(name.startswith("#") for name in arrivals) or np.count_nonzero(whole) == len(data)

    def is_comment(row: int, cell: str, is_whole: bool) -> bool:
        rest = cell[1:].strip()
        if cell in arrivals or (is_whole and exact_names):
            return False
        if not is_whole or not heading or rest in known or (is_number(rest) and not in_names and heading not in _NAMES):
            return True
        if in_names or cell[1:2].isspace():
            return not in_names
        raise ModelError(
            f"In {place_of(frame, row)}, {quoted(cell)} could begin a comment or be a name. For a comment, put a space "
            "after the #. For a name, give exact_names=True, or add a column 'model:exact_names' that holds true."
        )

    return without_rows(frame, rows[np.fromiter(map(is_comment, rows.tolist(), cells, whole), bool)])


def _are_whole(rows: Any) -> Mask:
    """Which rows have all their names and a probability, unlike a sentence that commas have split."""
    whole = np.ones(len(rows), bool)
    for heading in _NAMES:
        codes, cells = distinct(rows[heading])
        whole &= np.array([cell is not None for cell in cells])[codes]
    codes, cells = distinct(rows["probability"])
    whole &= np.array([is_number(str(cell).removeprefix("#")) for cell in cells])[codes]
    return whole


def _texts(frame: Any, headings: Sequence[str]) -> set[str]:
    cells = (cell for heading in headings if heading for cell in distinct(frame[heading])[1])
    return {str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in cells}
