"""Writes tables that spreadsheets open safely and that `read_frame` reads back exactly."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.frames import DELIMITERS, EXCEL_ROWS, FORMULA, SHEET, foreign_errors, table_suffix
from lpmdp.model.names import quoted

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_EXCEL_TEXT = 32_767  # characters in one cell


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


def _cells(column: Any, convert: Any) -> list[Any]:
    """``convert`` applied once to each different value of a column, and to ``None`` for a missing one."""
    import pandas as pd

    codes, found = pd.factorize(column)
    values = np.fromiter(map(convert, [*found.tolist(), None]), object, len(found) + 1)
    return list(values[codes].tolist())


def _write_text(frame: Any, path: Path, delimiter: str) -> None:
    special = re.compile(f'^ |[{delimiter}"\r\n]')

    def quote(text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if special.search(text) else text

    def cell(value: Any) -> str:
        if type(value) in (float, int):
            return repr(value)
        return "" if value is None else quote(_escaped(str(value)))

    # Excel takes a file with no byte-order mark for the local code page; other programs prefer none.
    header = delimiter.join(map(quote, frame.columns))
    columns = [_cells(frame.iloc[:, position], cell) for position in range(frame.shape[1])]
    text = "\n".join([header, *map(delimiter.join, zip(*columns)), ""])
    path.write_text(text, "ascii" if text.isascii() else "utf-8-sig", newline="")


def _write_parquet(frame: Any, path: Path) -> None:
    import pandas as pd
    import pyarrow  # noqa: F401 - so that its absence is reported by name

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

    columns = [[spelled(name), *_cells(column, spelled)] for name, column in frame.items()]
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet(SHEET)
    for row in zip(*columns):
        page.append([typed(*value) if isinstance(value, tuple) else value for value in row])
    book.save(path)
