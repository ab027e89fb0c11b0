"""A fleet's table of units, as people keep it: a DataFrame or a file, with any other columns beside lpmdp's."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model.cells import distinct, is_number
from lpmdp.model.columns import column_names, heading_key, place_of, tidy
from lpmdp.model.comments import marked_rows, without_rows
from lpmdp.model.frames import read_frame
from lpmdp.model.names import Names, listing, quoted, unknown
from lpmdp.model.renaming import Columns, Renaming
from lpmdp.model.rows import Rows
from lpmdp.model.spelling import find_in_any_case, find_typed
from lpmdp.model.table_files import DELIMITERS, table_suffix

_OPTIONAL = "model", "count", "size"
COLUMNS = "state", *_OPTIONAL
_SAMPLE = 100  # rows that show whether a column holds numbers
_NUMERAL, _LONGEST_NUMERAL = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?", 15  # characters, all of which a float keeps
_MOST_UNITS = 10**12  # float64 counts them exactly, and a sum over them still resolves one unit
_SMALLEST, _LARGEST = 1e-100, 1e100  # of a size, so that no product with a metric overflows


class _UnitRenaming(Renaming):
    def __init__(self, columns: Columns):
        super().__init__(["state"], columns, _OPTIONAL)
        for ours in (ours for ours in self._chosen.values() if heading_key(ours) not in COLUMNS):
            raise unknown("column of lpmdp's called", ours, COLUMNS)

    def lacking(self, headings: Sequence[Any]) -> str:
        return (
            f"It has no column 'state', only {listing(headings, len(headings), 9) or 'none'}. Say which that is, as in "
            "columns={'HEADING': 'state'}. A state with variables takes one cell, such as 'mode=up, age=1'."
        )


class UnitTable(Rows):
    """The table under lpmdp's headings. ``given`` has the same rows under the user's own.

    ``usual`` has the renamings of the fleet's first table, each of which applies if this one has its heading.
    """

    def __init__(
        self,
        given: Any,
        usual: Mapping[Any, str],
        columns: Columns = None,
        decimal: str | None = None,
        **reading: Any,
    ):
        self._path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        with self.naming():
            frame, renaming = self._read(given, usual, columns, reading)
            renaming.require(list(frame.columns))
            frame = frame.set_axis(headings := _with_margins_named(frame), axis=1)
            present = [name for name in COLUMNS if name in map(heading_key, renaming(headings))]
            meanings = renaming.meanings(headings)
            self.frame = tidy(frame, present, _without_comments, meanings)
        self.frame.attrs["decimal"] = decimal
        self.place = partial(place_of, self.frame)
        own = [heading for heading, name in zip(headings, column_names(headings, present, meanings)) if name]
        self.given = self.frame.set_axis(own, axis=1)

    def _read(self, given: Any, usual: Mapping[Any, str], columns: Columns, reading: Any) -> tuple[Any, Renaming]:
        renaming = _UnitRenaming(usual if columns is None else columns)
        if self._path is None:
            frame = renaming.headed(_as_frame(given))
        else:
            frame = read_frame(self._path, renaming.required, renaming=renaming, **reading)
        keys = set(map(heading_key, frame.columns))
        fitting = {theirs: ours for theirs, ours in usual.items() if heading_key(theirs) in keys}
        return frame, _UnitRenaming(fitting) if columns is None else renaming

    def type_cells(self, own: Mapping[str, Any]) -> None:
        """A text file has only text. lpmdp's columns become ``own``, and the others numbers if that loses nothing."""
        is_text = self._path is not None and table_suffix(Path(self._path)) in DELIMITERS
        for position, name in enumerate(self.frame.columns if self._path is not None else ()):
            cells = self.given.iloc[:, position]
            typed = own[name] if name in own else _numeric(cells) if is_text else cells.infer_objects()
            self.given.isetitem(position, typed)

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Any error in the block names the table."""
        try:
            yield
        except ModelError as error:
            where = "" if self._path is None else f" {self._path}"
            raise ModelError(f"In the table of units{where}: {error}") from None

    def kinds(self, names: Names) -> Ints:
        """The position of each row's model."""
        if "model" not in self:
            if len(names) > 1:
                raise ModelError(
                    f"There are {len(names):,} models, but no column 'model' to say which each unit has. Add one, or "
                    "name it, as in columns={'HEADING': 'model'}."
                )
            return np.zeros(len(self.frame), np.int64)
        codes, cells = distinct(self.frame["model"], untrimmed=names)
        return self._required("model", _found(names, cells)[codes], lambda row: (names, ""))

    def states(self, kinds: Ints, models: Mapping[Any, Names]) -> Ints:
        """The position of each row's state in its own model, given each model's states."""
        numbers: dict[Any, int] = {}  # models with the same states are searched together
        group_of = np.array([numbers.setdefault(names.values, len(numbers)) for names in models.values()])
        every = list(models.items())
        examples = [every[kind][1] for kind in np.unique(group_of, return_index=True)[1]]
        codes, cells = distinct(self.frame["state"], untrimmed=examples[0])
        keys, places = np.unique(group_of[kinds] * len(cells) + codes, return_inverse=True)
        by_group = np.split(keys % len(cells), keys.searchsorted(np.arange(1, len(examples)) * len(cells)))
        found = [_found(names, [cells[code] for code in own]) for names, own in zip(examples, by_group)]

        def context(row: int) -> tuple[Names, str]:
            kind, names = every[kinds[row]]
            return names, f", a unit of the model {quoted(kind)}"

        return self._required("state", np.concatenate(found)[places], context)

    def counts(self) -> Ints:
        """How many units each row stands for."""
        counts = self._amounts("count", "a whole number, 0 or more", lambda count: (count >= 0) & (count % 1 == 0))
        if not 0 < counts.sum() <= _MOST_UNITS:
            raise ModelError(f"It has {counts.sum():,.0f} units. Give from 1 to {_MOST_UNITS:,}.")
        return counts.astype(np.int64)

    def sizes(self) -> Floats:
        """What multiplies the metrics of each of a row's units."""
        return self._amounts("size", "a number above 0", lambda size: (size >= _SMALLEST) & (size <= _LARGEST))

    def with_columns(self, rows: Ints, columns: Mapping[str, Any], metrics: Collection[str] = ()) -> Any:
        """These rows of the user's table. A column of the user's own that has a new one's name becomes "given ...".

        The ``count`` is replaced. The columns of an earlier allocation go, with those of the ``metrics`` beside them.
        """
        table = self.given.take(rows)
        table.attrs = {}
        numbered = table.index.name is None and table.index.dtype.kind == "i"
        if self._path is not None or (numbered and not table.index.is_unique):
            table = table.reset_index(drop=True)
        headings = list(table.columns)
        first = next((k for k, two in enumerate(pairwise(headings)) if two == ("action", "priority")), None)
        if columns and first is not None and all(map(is_number, distinct(table["priority"].iloc[:_SAMPLE])[1])):
            table = table.drop(columns=["action", "priority", *takewhile(metrics.__contains__, headings[first + 2 :])])
        for name, values in columns.items():
            if name == "count":
                table[self.heading("count")] = values
                continue
            for heading in [heading for heading in table.columns if heading_key(heading) == heading_key(name)]:
                spare = (f"{'given ' * times}{heading}" for times in range(1, len(table.columns) + 1))
                taken = set(map(heading_key, table.columns))
                table = table.rename(columns={heading: next(own for own in spare if heading_key(own) not in taken)})
            table[name] = values
        return table

    def heading(self, column: str) -> Any:
        """The user's heading for one of lpmdp's columns, or ``None`` if the table lacks it."""
        return self.given.columns[list(self.frame.columns).index(column)] if column in self else None

    def _amounts(self, column: str, wanted: str, allowed: Any) -> Floats:
        if column not in self:
            return np.ones(len(self.frame))
        for row in np.flatnonzero(self.frame[column].isna() | self.frame[column].eq("").fillna(False))[:1].tolist():
            raise ModelError(f"In {self.place(row)}, the {column} is blank. Give {wanted}.")
        amounts = self.numbers(column)
        for row in np.flatnonzero(~allowed(amounts))[:1].tolist():
            raise ModelError(f"In {self.place(row)}, the {column} is {amounts[row]:.10g}. Give {wanted}.")
        return amounts

    def _required(self, column: str, found: Ints, context: Any) -> Ints:
        for row in np.flatnonzero(found < 0)[:1].tolist():
            cell, (names, remark) = self.cell(column, row), context(row)
            fault = f"The {column} is blank. Fill it in, or remove the row."
            raise ModelError(f"In {self.place(row)}{remark}: {fault if cell is None else unknown(column, cell, names)}")
        return found


def _as_frame(given: Any) -> Any:
    import pandas as pd

    try:
        return pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise ModelError(f"Give a DataFrame, anything that makes one, or the path of a table ({error}).") from None


def _with_margins_named(frame: Any) -> list[Any]:
    """The headings. A column before the first of them may hold the units' names, so it gets one unless it is empty."""
    headings = list(frame.columns)
    for position, _ in enumerate(takewhile(lambda name: not name, column_names(headings, []))):
        if any(cell is not None for cell in distinct(frame.iloc[:, position])[1]):
            headings[position] = f"column {position + 1}"
    return headings


def _numeric(texts: Any) -> Any:
    """Codes such as ``007`` stay text, and so do ``1.1`` and ``1.10`` in one column."""
    filled = texts[texts.fillna("") != ""].astype("string")
    if not len(filled) or not filled.str.fullmatch(_NUMERAL).all() or filled.str.len().max() > _LONGEST_NUMERAL:
        return texts
    numbers = filled.astype("float64" if filled.str.contains(".", regex=False).any() else "int64")
    if numbers.nunique() < filled.nunique():
        return texts
    return numbers if len(filled) == len(texts) else numbers.convert_dtypes().reindex(texts.index)


def _found(names: Names, cells: list[Any]) -> Ints:
    """The position of the name in each cell, as it is typed or else in any case, or -1."""
    found = find_typed(names, cells)
    if others := [k for k in np.flatnonzero(found < 0).tolist() if cells[k] is not None]:
        found[others] = find_in_any_case([cells[k] for k in others], names)
    return found


def _without_comments(frame: Any) -> Any:
    """A unit's own name may begin with ``#``, so such a row is a comment only if it has nothing else."""
    rows = marked_rows(frame)[0]
    if not len(rows) or frame.shape[1] == 1:
        return frame
    rest = (distinct(frame.iloc[rows, position]) for position in range(1, frame.shape[1]))
    blank = [np.array([cell is None for cell in cells])[codes] for codes, cells in rest]
    return without_rows(frame, rows[np.all(blank, axis=0)])
