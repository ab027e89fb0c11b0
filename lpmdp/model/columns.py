"""Finds a table's columns under the headings that people give them, and drops what is not data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.model.cells import distinct
from lpmdp.model.names import listing, nearest, quoted

OBJECTIVES = ("reward", "cost")  # a question falls back on these names, so their case never matters
# The key in a frame's attrs that says that lpmdp may have written its file, and which columns would then be metrics.
WRITTEN_METRICS = "written_metrics"
_SYNONYMS = {
    "idstatefrom": "state",
    "idstate": "state",
    "idaction": "action",
    "idstateto": "nextstate",
    "prob": "probability",
}
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # pandas's name for a column without a heading
_RULE = re.compile(r":?-{3,}:?")  # the cells below the headings of a table in Markdown


def heading_key(heading: Any) -> str:
    """What is left of a heading without its case and separators."""
    key = re.sub(r"[\s_.\-\ufeff]+", "", str(heading).casefold())
    return _SYNONYMS.get(key, key)


def missing(headings: Iterable[Any], required: Sequence[str]) -> list[str]:
    """The required columns that these headings lack."""
    keys = set(map(heading_key, headings))
    return [name for name in required if heading_key(name) not in keys]


def lacking(headings: Sequence[Any], required: Sequence[str]) -> str:
    """A message about the columns that these headings lack."""
    absent = missing(headings, required)
    others = [heading for heading in headings if heading_key(heading) not in map(heading_key, required)]
    guess = "".join(f" Is {quoted(name)} meant for it?" for name in nearest(absent[0], others))
    return (
        f"The table has no column {quoted(absent[0])}.{guess} It needs {listing(required, len(required), 9)}, "
        f"and has {listing(headings, len(headings), 9) or 'none'}."
    )


def column_names(
    headings: Sequence[Any], required: Sequence[str], meanings: Mapping[int, str] | None = None
) -> list[str]:
    """The clean name of each column, or ``""`` if it has none. ``meanings`` gives some of them, by position.

    A table that capitalises even the required headings does not mean the capitals of the others.
    """
    texts = ["" if heading is None else str(heading).strip() for heading in headings]
    standard = {heading_key(name): name for name in (*required, *OBJECTIVES)}
    exact = set(texts)
    meant = {position: standard.get(heading_key(name), name) for position, name in (meanings or {}).items()}
    usual = (meant.get(position) or standard.get(heading_key(text)) for position, text in enumerate(texts))
    styled = any(text != text.lower() for text, name in zip(texts, usual) if name in required)
    names = []
    for text in texts:
        name = standard.get(heading_key(text), text.lower() if styled else text)
        names.append("" if _UNNAMED.fullmatch(text) else text if name in OBJECTIVES and name in exact else name)
    return [meant.get(position, name) for position, name in enumerate(names)]


def place_of(frame: Any, row: int) -> str:
    """Where a row came from: its line in a file, or its index in a DataFrame."""
    return f"{'line' if frame.attrs.get('lines') else 'row'} {quoted(frame.index[row])}"


def tidy(
    frame: Any,
    required: Sequence[str],
    without_comments: Callable[[Any], Any],
    meanings: Mapping[int, str] | None = None,
) -> Any:
    """The frame under clean headings, without empty rows, comment rows, repeated headings and unnamed margins.

    Only the caller can tell a comment from a name that begins with ``#``, so it gives the function that drops them.
    """
    headings = list(frame.columns)
    names = column_names(headings, required, meanings)
    if missing(names, required):
        raise ModelError(lacking(headings, required))
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            split = " Blanks separate these columns, so write a heading of two words as in next_state."
            raise ModelError(
                f"The table has {count} columns called {quoted(name)}. Rename or remove one."
                + split * frame.attrs.get("blanks", False)
            )
    named = [position for position, name in enumerate(names) if name]
    frame = without_comments(frame.set_axis(names, axis=1))
    keys = {name: heading_key(headings[names.index(name)]) for name in required}
    frame = _data_rows(frame.iloc[:, named[0] :], keys)  # what is left of them is row numbers
    for position in (position for position, name in enumerate(frame.columns) if not name):
        codes, cells = distinct(frame.iloc[:, position])
        for code in (code for code, cell in enumerate(cells) if cell is not None):
            raise ModelError(
                f"In {place_of(frame, int((codes == code).argmax()))}, {quoted(cells[code])} has no heading above it. "
                "Give its column one; or, if a comma split a number or a name, put that in double quotes."
            )
    return frame.loc[:, [bool(name) for name in frame.columns]]


def _data_rows(frame: Any, required: Mapping[str, str]) -> Any:
    """``required`` has the key of each required heading, as the table gives it."""
    # Rows are judged in full only if one required column, not the first, already looks like no data.
    probe = next((name for name in required if name != frame.columns[0]), frame.columns[0])
    codes, cells = distinct(frame[probe])
    key = required[probe]
    repeated = (isinstance(cell, str) and cell[0].isalpha() and heading_key(cell) == key for cell in cells)
    odd = np.fromiter(repeated, bool) | np.fromiter(map(_is_empty, cells), bool)
    rows = np.flatnonzero(odd[codes])
    if not len(rows):
        return frame
    blank, heading = np.ones((2, len(rows)), bool)
    for position, name in enumerate(frame.columns):
        codes, cells = distinct(frame.iloc[rows, position])
        blank &= np.array(list(map(_is_empty, cells)))[codes]
        if name in required:
            heading &= np.array([heading_key(cell) == required[name] for cell in cells])[codes]
    keep = np.ones(len(frame), bool)
    keep[rows[blank | heading]] = False
    return frame.iloc[keep]


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and _RULE.fullmatch(cell) is not None)
