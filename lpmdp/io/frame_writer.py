"""Writes tables that spreadsheets open safely and that `read_frame` reads back exactly."""

import os
import re
from functools import partial
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.atomic import atomic
from lpmdp.backends.jit import in_parallel, threads
from lpmdp.errors import ModelError
from lpmdp.model.frames import FORMULA
from lpmdp.model.names import as_plain_tuple, quoted
from lpmdp.model.table_files import DELIMITERS, foreign_errors, table_suffix
from lpmdp.model.workbooks import EXCEL_ROWS, SHEET

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_EXCEL_TEXT = 32_767  # characters in one cell
_BATCH_ROWS = 1 << 15  # of text, made at a time, so that it stays in the cache


def write_frame(frame: Any, path: str | os.PathLike[str]) -> None:
    """Writes a DataFrame, without its index, in the format that the suffix names.

    Tuples are written as text. Text that a spreadsheet would run as a formula stays text: in CSV it gets a leading
    apostrophe, which `read_frame` takes off again.
    """
    suffix = table_suffix(Path(path))
    frame = frame.set_axis(
        [_escaped(str(name)) if suffix in DELIMITERS else str(name) for name in frame.columns], axis=1
    )
    with atomic(path) as temporary:
        if suffix in DELIMITERS:
            _write_text(frame, temporary, DELIMITERS[suffix])
            return
        try:
            (_write_excel if suffix == ".xlsx" else _write_parquet)(frame, temporary)
        except ImportError:
            with foreign_errors(suffix):
                raise


def _escaped(text: str) -> str:
    return "'" + text if FORMULA.match(text) else text


def _converted(column: Any, convert: Any) -> tuple[Ints, list[Any]]:
    """``convert`` of each different value of a column, and last of ``None``; and which of them each row has."""
    import pandas as pd

    codes, found = pd.factorize(column)
    codes[codes < 0] = len(found)
    return codes, list(map(convert, [*map(as_plain_tuple, found.tolist()), None]))


def _cells(column: Any, convert: Any) -> list[Any]:
    codes, values = _converted(column, convert)
    return list(np.fromiter(values, object, len(values))[codes].tolist())


def _write_text(frame: Any, path: Path, delimiter: str) -> None:
    """Arrow spells the numbers and joins the cells. Its own CSV writer would put every name in quotes."""
    import pyarrow as pa

    special = re.compile(f'^ |[{delimiter}"\r\n]')

    def quote(text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if special.search(text) else text

    def cell(value: Any) -> str:
        if type(value) in (float, int):
            return repr(value)
        return "" if value is None else quote(_escaped(str(value)))

    header = delimiter.join(map(quote, frame.columns))
    is_ascii, columns = header.isascii(), []
    for _, column in frame.items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
            columns.append(column.to_numpy())
        else:
            codes, texts = _converted(column, cell)
            is_ascii &= all(map(str.isascii, texts))
            columns.append(pa.DictionaryArray.from_arrays(codes, pa.array(texts, pa.string())))
    batches = range(0, len(frame) if columns else 0, _BATCH_ROWS)
    with path.open("wb") as file:
        # Excel takes a file with no byte-order mark for the local code page; other programs prefer none.
        file.write(f"{header}\n".encode("ascii" if is_ascii else "utf-8-sig"))
        for first in range(0, len(batches), at_once := threads()):
            for lines in in_parallel(partial(_lines, columns, delimiter), batches[first : first + at_once]):
                file.writelines([lines, b"\n"])


def _lines(columns: list[Any], delimiter: str, first: int) -> Any:
    """The bytes of the batch of rows that begins at ``first``, without the last line feed."""
    import pyarrow as pa
    import pyarrow.compute as pc

    lines = pc.binary_join_element_wise(*(_texts(column[first : first + _BATCH_ROWS]) for column in columns), delimiter)
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()


def _texts(values: Any) -> Any:
    """An Arrow array of text, from NumPy's numbers or from Arrow's codes for texts."""
    import pyarrow as pa

    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return pa.array(values).cast(pa.string())
    values = values.astype(float)
    bits = values.view(np.int64)  # which tell -0.0 from 0.0
    fresh = np.append(True, bits[1:] != bits[:-1])  # a pair's metric is repeated in each of its rows
    return _float_texts(values[fresh]).take(fresh.cumsum() - 1)


def _float_texts(values: Floats) -> Any:
    """Each float as ``repr`` spells it, since a reader knows names and metrics by that. NaN is an empty cell.

    Arrow finds the same shortest digits, but drops the ``.0`` of a whole number and has its own rule for exponents.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    size = np.abs(values)
    alike = (size != np.floor(size)) & (((size >= 1e-4) & (size < 1e10)) | (size < 1e-9))
    texts = pa.array(values, mask=~alike).cast(pa.string())
    if alike.all():
        return texts
    others, codes = np.unique(values[~alike].view(np.int64), return_inverse=True)
    spelled = pa.array(["" if isnan(value) else repr(value) for value in others.view(float).tolist()])
    return pc.replace_with_mask(texts, ~alike, spelled.take(codes))


def _write_parquet(frame: Any, path: Path) -> None:
    import pandas as pd

    columns = {}
    for name, column in frame.items():
        mixed = column.dtype in (object, "category")
        columns[name] = _cells(column, lambda value: None if value is None else str(value)) if mixed else column.array
    pd.DataFrame(columns).to_parquet(path, index=False)


def _write_excel(frame: Any, path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    if len(frame) >= EXCEL_ROWS:
        raise ModelError(f"A sheet holds {EXCEL_ROWS:,} rows, and this table has {len(frame):,}. Use CSV or Parquet.")

    def spelled(value: Any) -> Any:
        """A value that openpyxl writes rightly by itself, or its text and type."""
        if value is None or isinstance(value, bool) or (isinstance(value, int) and abs(value) < 10**15):
            return value
        if isinstance(value, float) and np.isfinite(value):  # openpyxl keeps 16 digits, and a float needs 17
            return value if float(f"{value:.16g}") == value else (repr(float(value)), "n")
        text = str(value)
        if _NOT_XML.search(text) or len(text) > _EXCEL_TEXT:
            raise ModelError(f"A workbook cannot hold the text {quoted(text)}. Use CSV or Parquet.")
        return (text, "s") if text.startswith(("=", "#")) else text

    def typed(text: str, kind: str) -> Any:
        cell = WriteOnlyCell(page, text)
        cell.data_type = kind
        return cell

    def cells(column: Any) -> list[Any]:
        dates = isinstance(column.dtype, np.dtype) and column.dtype.kind == "M"
        return _cells(column, (lambda date: date) if dates else spelled)

    columns = [[spelled(name), *cells(column)] for name, column in frame.items()]
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet(SHEET)
    for row in zip(*columns):
        page.append([typed(*value) if isinstance(value, tuple) else value for value in row])
    book.save(path)
