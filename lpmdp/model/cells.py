"""Names, numbers and flags as people type them into the cells of a table."""

import ast
import math
import re
import unicodedata
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from datetime import time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model.names import plain, quoted

_LONGEST = 400  # characters of a number, or of a name that could be one or a tuple
_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
# What a program prints for a float, whatever its value: numpy.savetxt, MATLAB's save -ascii and C's %f.
_PRINTED_FLOAT = re.compile(r"-?(?:[0-9]\.[0-9]{6,}e[+-][0-9]{2}|(?:0|[1-9][0-9]{0,14})\.0{6,})")
_WHOLE_TUPLE = re.compile(r"\((?:0|-?[1-9][0-9]*)(?:, ?(?:0|-?[1-9][0-9]*))+\)")
_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_TIDY = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": " ", "'": " "} | dict.fromkeys("$€£¥₩₹"))
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} ]\d{{2,3}})*[{other} ]\d{{3}}([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: re.compile(rf"[+-]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d{{1,4}})?") for mark in ".,"}
_REMARKS = re.compile("note|comment|remark|descri|source", re.IGNORECASE)
_WITH_UNIT = re.compile(r"([A-Z]{3} ?)?[+-]?\d[\d.,]*( ?[^\W\d]{1,10}\.?)?")


def cells_of(column: Any) -> Any:
    """A DataFrame's column as a NumPy array, unless Arrow holds it as text: a Python string for each cell is slow."""
    if _is_arrow_text(column):
        return column.array
    return column.to_numpy(object if column.dtype.kind in "mM" else None)  # NumPy would make integers of times


def _is_arrow_text(cells: Any) -> bool:
    return getattr(cells.dtype, "storage", None) == "pyarrow" and cells.dtype.type is str


def distinct(cells: Any, untrimmed: Container[Any] = ()) -> tuple[Ints, list[Any]]:
    """A column's different cells, trimmed and with ``None`` for a blank, and which of them each row holds.

    Text that is in ``untrimmed`` stays as it is.
    """
    import pandas as pd

    try:
        codes, found = pd.factorize(cells)
    except TypeError:  # Parquet and JSON turn tuples into arrays and lists
        try:
            boxed = (tuple(cell) if isinstance(cell, list | np.ndarray) else cell for cell in cells)
            codes, found = pd.factorize(np.fromiter(boxed, object))
        except TypeError as error:
            raise ModelError(f"A cell of the table is neither a name nor a number ({error}).") from None
    values = [
        (cell if cell in untrimmed else cell.strip() or None) if isinstance(cell, str) else plain(cell)
        for cell in (found.to_numpy(object) if _is_arrow_text(found) else found).tolist()
    ]
    if (codes < 0).any():
        codes[codes < 0] = len(values)
        values.append(None)
    return codes, values


def typed_names(cells: Sequence[Any]) -> list[Any]:
    """The names that a file's cells stand for: integers, decimals and tuples, where written as Python would.

    If any numeral is not, as with ``007``, then the numerals are codes and all stay text. A number that a program
    printed as a float, such as ``1.000000e+00``, is no code.

    Examples
    --------
    >>> typed_names(["1", "NA", "(0, 2)"]), typed_names(["007", "100"])
    ([1, 'NA', (0, 2)], ['007', '100'])
    """
    texts = [unicodedata.normalize("NFC", cell) if isinstance(cell, str) else cell for cell in cells]
    short = [text for text in dict.fromkeys(texts) if isinstance(text, str) and len(text) <= _LONGEST]
    printed = {text: float(text) for text in short if "." in text and _PRINTED_FLOAT.fullmatch(text)}
    numerals = (text for text in filter(_NUMERAL.fullmatch, short) if text not in printed)
    meaning: dict[Any, Any] = {text: float(text) if "." in text else int(text) for text in numerals}
    if list(map(repr, meaning.values())) != list(meaning):
        meaning = {}
    elif len(set(printed.values())) == len(printed):
        meaning |= {text: int(number) if number.is_integer() else number for text, number in printed.items()}
    meaning |= {text: _tuple(text) for text in short if text.startswith("(") and text.endswith(")")}
    return list(map(meaning.get, texts, texts))


def _tuple(text: str) -> Any:
    if _WHOLE_TUPLE.fullmatch(text):  # the common kind, many times faster than the parser
        return tuple(map(int, text[1:-1].split(",")))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = ast.literal_eval(text)
        hash(value)
        if isinstance(value, tuple) and repr(value) == text:
            return value
    return text


def _readings(cell: Any) -> dict[str, float]:
    """A cell's value under each decimal mark that makes a number of it."""
    if not isinstance(cell, str):
        return dict.fromkeys(".,", _real(cell)) if isinstance(cell, Real | Decimal) else {}
    if len(cell) > _LONGEST:
        return {}
    if cell.casefold() in ("true", "false"):
        return dict.fromkeys(".,", float(_FLAGS[cell.casefold()]))
    text = " ".join(unicodedata.normalize("NFKC", cell).translate(_TIDY).replace("\u2044", "/").split())
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = "-" + text[1:-1].strip()
    elif text.endswith("-"):
        text = "-" + text[:-1].strip()
    text = text.replace("- ", "-", 1) if text.startswith("- ") else text
    shift = -2 if text.endswith("%") else 0
    top, slash, bottom = (part.strip() for part in text.removesuffix("%").partition("/"))
    readings = {}
    for mark in ".,":
        numerator, denominator = _digits(top, mark), _digits(bottom, mark) if slash else "1"
        if numerator and denominator and float(denominator):
            readings[mark] = float(Decimal(numerator).scaleb(shift) if shift else numerator) / float(denominator)
    return readings


def is_number(cell: Any) -> bool:
    """Whether a cell is a number under some decimal mark."""
    return bool(_readings(cell))


def _real(number: Any) -> float:
    try:
        return float(number)
    except (OverflowError, ValueError):
        return math.inf


def _digits(text: str, mark: str) -> str | None:
    """The numeral as Python writes one."""
    if _PLAIN[mark].fullmatch(text):
        return text.replace(mark, ".")
    if _GROUPED[mark].fullmatch(text):
        return text.replace("," if mark == "." else ".", "").replace(" ", "").replace(mark, ".")
    return None


def number_columns(
    columns: Mapping[str, NDArray[Any]],
    place: Callable[[int], str],
    optional: Sequence[str] = (),
    decimal: str | None = None,
    commas_likely: bool = False,
) -> dict[str, Floats]:
    """Finite numbers from columns of cells such as ``0.7``, ``0,7``, ``70%``, ``1/3`` and ``$1,200.50``.

    Parameters
    ----------
    place
        Names a row for a message.
    optional
        The columns that are left out if they hold no number at all.
    decimal
        The decimal mark. By default the cells that can be read only one way settle it for the rest.
    commas_likely
        Whether even ``1.250`` is in doubt, as it is in a file with semicolons.
    """
    if decimal not in (None, ".", ","):
        raise ModelError(f"The decimal mark is '.' or ',', not {quoted(decimal)}.")
    done = {name: array for name, cells in columns.items() if (array := _clean(cells)) is not None}
    spelled = {name: distinct(cells) for name, cells in columns.items() if name not in done}
    read = {name: list(map(_readings, cells)) for name, (_, cells) in spelled.items()}
    seen = (readings for column in read.values() for readings in column)
    if commas_likely or decimal == "," or any(r.get(".") != r.get(",") and "," in r for r in seen):
        for name in [name for name in done if columns[name].dtype.kind in "OU"]:  # its points need a second look
            del done[name]
            spelled[name] = distinct(columns[name])
            read[name] = list(map(_readings, spelled[name][1]))
    marks = {decimal} if decimal else {mark for column in read.values() for r in column if len(r) == 1 for mark in r}
    for name, (codes, cells) in spelled.items():
        if name in optional and not any(read[name]) and not _meant_as_metric(name, cells):
            continue
        values = np.empty(len(cells))
        for code, (cell, readings) in enumerate(zip(cells, read[name])):
            meant = {readings[decimal]} if decimal in readings else set() if decimal else set(readings.values())
            if len(meant) > 1 and (len(marks) == 1 or not (marks or commas_likely or "," in cell)):
                meant = {readings[next(iter(marks), ".")]}
            if len(meant) != 1 or not math.isfinite(min(meant)):
                raise _bad_number(name, cell, meant, place(int((codes == code).argmax())), name in optional)
            values[code] = meant.pop()
        done[name] = values[codes]
    return {name: done[name] for name in columns if name in done}


def _clean(cells: NDArray[Any]) -> Floats | None:
    """The column, if it holds nothing but finite numbers as Python reads them."""
    if _is_arrow_text(cells):
        import pyarrow as pa

        try:
            array: Floats = pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:  # Python also takes spaces around a number
            return _clean(np.asarray(cells, object))
        return array if np.isfinite(array).all() else None
    if cells.dtype.kind in "biufO":
        with suppress(TypeError, ValueError, OverflowError):
            if cells.dtype == object:  # a pair's metric is repeated in each of its rows, and converting is slow
                fresh = np.append(True, cells[1:] != cells[:-1])[: len(cells)]
                array = cells[fresh].astype(float)[fresh.cumsum() - 1]
            else:
                array = cells.astype(float)
            return array if np.isfinite(array).all() else None
    return None


def _meant_as_metric(name: str, cells: Sequence[Any]) -> bool:
    """Whether a column that holds no number should: its cells are like ``5 hours``, or it was left empty."""
    filled = [cell for cell in cells if cell is not None]
    if any(isinstance(cell, timedelta | time) for cell in filled):
        return True
    return not _REMARKS.search(name) and all(
        isinstance(c, str) and len(c) <= _LONGEST and _WITH_UNIT.fullmatch(c) for c in filled
    )


def _bad_number(column: str, cell: Any, meant: set[float], place: str, optional: bool) -> ModelError:
    where = f"In {place}, column {quoted(column)}" if column else f"In {place}, a cell"
    if len(meant) > 1:
        return ModelError(
            f"{where} holds {quoted(cell)}, which could be {min(meant):g} or {max(meant):g}. "
            "Write it without a thousands separator, or give decimal='.' or decimal=','."
        )
    other = f" If the column is not a metric, remove it or give ignore=[{quoted(column)}]." if optional else ""
    if cell is None:
        return ModelError(f"{where} is blank. Give a number, even if it is 0.{other}")
    if hasattr(cell, "month"):
        other = " A spreadsheet turns a fraction such as 1/3 into a date; type =1/3."
    return ModelError(f"{where} holds {quoted(cell)}. Give a finite number, with no unit.{other}")


def flag_of(cell: Any) -> bool | None:
    """True or false for ``true``, ``no``, ``1`` and the like, and ``None`` for anything else. A blank is false."""
    return False if cell is None else _FLAGS.get(str(cell).casefold())


def flag_column(name: str, cells: NDArray[Any], place: Callable[[int], str]) -> NDArray[np.bool_]:
    """`flag_of` each cell of a column, all of which must be flags."""
    codes, found = distinct(cells)
    flags = list(map(flag_of, found))
    if None in flags:
        bad = flags.index(None)
        where = f"In {place(int((codes == bad).argmax()))}, column {quoted(name)}"
        raise ModelError(f"{where} holds {quoted(found[bad])}. Give true or false.")
    return np.array(flags, bool)[codes]
