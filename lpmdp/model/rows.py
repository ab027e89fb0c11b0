"""Tables about a model that already has its names: policies, values and metrics."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model.cells import cells_of, distinct, number_columns
from lpmdp.model.columns import missing, place_of, tidy
from lpmdp.model.comments import marked_rows, without_rows
from lpmdp.model.names import Names, Pairs, unknown
from lpmdp.model.spelling import find_typed


class Rows:
    """A user's table about a model, with its headings in any case and its names as they were typed."""

    def __init__(self, pairs: Pairs, frame: Any, required: Sequence[str], optional: Sequence[str] = ()):
        keys = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(keys) if keys else frame
        present = [*required, *(name for name in optional if not missing(frame.columns, [name]))]
        self.frame = tidy(frame, present, partial(_without_comments, pairs))
        self.place = partial(place_of, self.frame)
        if not len(self.frame):
            raise ModelError("The table has headings but no rows. Give a row for each state.")

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def found(self, column: str, names: Names) -> Ints:
        """The position of each row's name, or -1."""
        codes, cells = distinct(self.frame[column], untrimmed=names)
        return find_typed(names, cells)[codes]

    def positions(self, column: str, names: Names) -> Ints:
        """The position of each row's name, which must be known."""
        found = self.found(column, names)
        for row in np.flatnonzero(found < 0)[:1].tolist():
            cell = self.cell(column, row)
            fault = f"The {column} is blank." if cell is None else unknown(names.kind, cell, names)
            raise ModelError(f"In {self.place(row)}: {fault}")
        return found

    def cell(self, column: str, row: int) -> Any:
        return distinct(self.frame[column].iloc[row : row + 1])[1][0]

    def numbers(self, column: str, rows: Any = slice(None)) -> Floats:
        """The finite numbers in a column, or in some of its rows."""
        part, attrs = self.frame[column].iloc[rows], self.frame.attrs
        cells, place = {column: cells_of(part)}, partial(place_of, part)
        return number_columns(cells, place, (), attrs.get("decimal"), attrs.get("delimiter") == ";")[column]

    def counted(self, column: str) -> tuple[Ints, int | None]:
        """Each row's number in a column that counts from 0, and how many numbers there are if it is present."""
        if column not in self:
            return np.zeros(len(self.frame), np.int64), None
        values = self.numbers(column)
        seen = np.unique(values)
        for gap in np.flatnonzero(seen != np.arange(len(seen)))[:1]:
            raise ModelError(
                f"The table has {column} {seen[gap]:g} where {column} {gap} should be. Count from 0, with no gaps."
            )
        return values.astype(np.int64), len(seen)


def _without_comments(pairs: Pairs, frame: Any) -> Any:
    """A row that begins with ``#`` is a comment, unless that begins one of the model's names, or every row."""
    rows, cells = marked_rows(frame)
    if len(rows) in (0, len(frame)):
        return frame
    names = {"state": pairs.states, "action": pairs.actions}.get(frame.columns[0])
    return without_rows(frame, rows if names is None else rows[find_typed(names, cells) < 0])
