"""Reads a table of transitions into arrays: the names, numbers and flags of each row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model import headings
from lpmdp.model.cells import cells_of, distinct, flag_column, flag_of, number_columns, typed_names
from lpmdp.model.columns import OBJECTIVES, WRITTEN_METRICS, missing, place_of, tidy
from lpmdp.model.comments import without_comments
from lpmdp.model.declarations import declared_in_table
from lpmdp.model.heading_search import MATRIX, is_matrix
from lpmdp.model.headings import ACCRUAL, DISCOUNT, EXACT_NAMES, LABEL, METRIC, OUTCOME, START, TERMINAL, TERMINATED
from lpmdp.model.labelled import has_labels
from lpmdp.model.listed import in_natural_order
from lpmdp.model.names import Names, Pairs, unknown
from lpmdp.model.renaming import Renaming

TRANSITION = ("state", "action", "next_state")
_ROWS_SEEN = 100  # enough to tell a matrix


def tidy_table(given: Any, renaming: Renaming, ignore: Iterable[str], exact_names: bool) -> tuple[Any, bool]:
    """The rows of data under lpmdp's headings, and whether the user or the table asks for exact names."""
    required = renaming.required
    frame = renaming.headed(as_frame(given, required))
    found = list(frame.columns)
    if missing(renaming(found), required) and _is_matrix(frame):
        raise ModelError(MATRIX)
    renaming.require(found)
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    exact_names = exact_names or _asks_for_exact_names(frame)
    uncommented = partial(without_comments, exact_names=exact_names, ignore=ignore)
    frame = _without(tidy(frame, required, uncommented, renaming.meanings(found)), ignore, required)
    if not len(frame):
        raise ModelError("The table has headings but no rows. Give a row for each outcome of each action.")
    return frame, exact_names


@dataclass(frozen=True)
class Rows:
    """A table in which each array has an entry for each row.

    Attributes
    ----------
    numbers, flags
        The columns of each kind, under their standard headings. Those of text are in neither.
    cells
        The columns that are neither names nor flags, as they were given.
    place
        Names a row for a message.
    """

    pairs: Pairs
    target: Ints
    numbers: dict[str, Floats]
    flags: dict[str, Mask]
    cells: dict[str, Any]
    place: Callable[[int], str]
    exact_names: bool

    @classmethod
    def of(cls, frame: Any, weight: str, decimal: str | None, exact_names: bool) -> "Rows":
        """From a `tidy_table`. ``weight`` is the heading that the probabilities, rates or counts are to have."""
        place = partial(place_of, frame)
        cells = {name: cells_of(column) for name, column in frame.items() if name not in TRANSITION}
        states, (state, target) = _names("state", frame, ("state", "next_state"))
        actions, (action,) = _names("action", frame, ("action",))
        written = frame.attrs.get(WRITTEN_METRICS, ())
        cells = headings.recognised(headings.as_written(cells, written) if exact_names else cells, state, written)
        cells.pop(EXACT_NAMES, None)
        states, actions = (
            declared_in_table(names, cells.pop(headings.VARIABLES[names.kind], None)) for names in (states, actions)
        )
        if OUTCOME in cells:
            _require_one_model(cells.pop(OUTCOME), place)
        flags = {
            name: flag_column(name, cells.pop(name), place)
            for name in list(cells)
            if name in (TERMINATED, TERMINAL) or (name.startswith(LABEL) and name != LABEL)
        }
        cells = {weight if name == "probability" else name: column for name, column in cells.items()}
        optional = [name for name in cells if name not in (weight, START, DISCOUNT, *OBJECTIVES)]
        optional = [name for name in optional if not name.startswith((METRIC, ACCRUAL) if weight == "rate" else METRIC)]
        numbers = number_columns(cells, place, optional, decimal, frame.attrs.get("delimiter") == ";")
        return cls(Pairs(states, actions, state, action), target, numbers, flags, cells, place, exact_names)

    def take(self, rows: Ints) -> "Rows":
        """These rows, without their cells."""
        pairs, place = self.pairs, self.place
        return replace(
            self,
            pairs=Pairs(pairs.states, pairs.actions, pairs.state[rows], pairs.action[rows]),
            target=self.target[rows],
            numbers={name: column[rows] for name, column in self.numbers.items()},
            flags={name: column[rows] for name, column in self.flags.items()},
            cells={},
            place=lambda row: place(int(rows[row])),
        )


def as_frame(given: Any, required: Sequence[str]) -> Any:
    """A DataFrame, with the required columns taken out of its index."""
    import pandas as pd

    if isinstance(given, str) or hasattr(given, "__fspath__"):
        raise ModelError("MDP.from_table takes a DataFrame. For a file, use lpmdp.read(path).")
    try:
        frame = given if isinstance(given, pd.DataFrame) else pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise ModelError(f"A table is a DataFrame, or a dict of columns: {error}") from None
    keys = [name for name in frame.index.names if name in required and name not in frame.columns]
    return frame.reset_index(keys) if keys else frame


def _is_matrix(frame: Any) -> bool:
    """Whether a frame is one, with the states in its index or in its first column."""
    head = frame.head(_ROWS_SEEN)
    ways = head.itertuples(name=None), head.itertuples(index=False, name=None)
    labelled = has_labels(head)  # or its row numbers would match its column numbers
    return any(is_matrix([list(head.columns), *rows]) for rows in ways[not labelled :])


def _asks_for_exact_names(frame: Any) -> bool:
    columns = (column for heading, column in frame.items() if headings.standard_heading(str(heading)) == EXACT_NAMES)
    return any(flag_of(cell) for column in columns for cell in distinct(column)[1])


def _require_one_model(cells: NDArray[Any], place: Callable[[int], str]) -> None:
    codes, models = distinct(cells)
    if len(models) > 1:
        raise ModelError(
            f"The column {OUTCOME!r} packs {len(models)} models into one table; the second begins in "
            f"{place(int(codes.astype(bool).argmax()))}. Keep the rows of one."
        )


def _without(frame: Any, ignore: Iterable[str], required: Sequence[str]) -> Any:
    others = {name.casefold(): name for name in frame.columns if name not in required}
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
