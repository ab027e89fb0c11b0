"""Tables on disk: CSV, TSV, Excel and Parquet, read as people really save them."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from lpmdp.errors import ModelError
from lpmdp.model.columns import lacking, missing
from lpmdp.model.names import quoted, unknown

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
SUFFIXES = (*DELIMITERS, ".xlsx", ".parquet")
MAX_COLUMNS = 2000
MAX_CELLS = 500_000_000
MAX_BYTES = 2 << 30  # of a text file, or of a workbook once unpacked
_TITLE_LINES = 100  # the headings are looked for this far down
_BLOCK = 1 << 16  # characters that are decoded at a time, which spares two copies of the whole file
EXCEL_ROWS = 1_048_576
SHEET = "lpmdp"  # the title of the sheet that is written
# What a spreadsheet would run, and its escapes. It skips leading tabs and returns, and some skip spaces too.
FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*(?:[=+@]|-(?![0-9]+(\.[0-9]+)?$)))")


def read_frame(
    path: str | os.PathLike[str],
    required_columns: Sequence[str],
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> Any:
    """The table in a file, as a DataFrame that is indexed by line, for `lpmdp.model.columns.tidy`.

    Its cells are as the file has them, which in CSV is text. `lpmdp.model.cells` reads names and numbers from them.

    Parameters
    ----------
    required_columns
        The headings by which the table is recognised, in any case and under any title.
    sheet
        The sheet of a workbook, if more than one has such a table.
    encoding
        That of a text file.
    """
    path = Path(path).expanduser()
    suffix = table_suffix(path)
    if sheet is not None and suffix != ".xlsx":
        raise ModelError("Only an Excel workbook has sheets. Leave out `sheet`.")
    try:
        if suffix in DELIMITERS:
            frame = _read_text(path, required_columns, encoding)
        else:
            with path.open("rb") as file, foreign_errors(suffix):
                frame = _read_excel(file, required_columns, sheet) if suffix == ".xlsx" else _read_parquet(file)
    except OSError as error:
        raise ModelError(f"The file cannot be read: {error.strerror or error}.") from error
    frame.attrs["from_file"] = True
    return frame


def table_suffix(path: Path) -> str:
    """The suffix in lower case, if it is a table's."""
    if path.suffix.lower() not in SUFFIXES:
        raise ModelError(f"A table's file name ends in {', '.join(SUFFIXES)}; {path.name!r} does not.")
    return path.suffix.lower()


@contextmanager
def foreign_errors(suffix: str) -> Iterator[None]:
    """openpyxl and pyarrow raise errors of every kind at a damaged file, and openpyxl is optional."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
            yield
    except ImportError as error:
        package = "openpyxl" if suffix == ".xlsx" else "pyarrow"
        raise ModelError(f"{suffix} files need {package}. Install it with: pip install {package}") from error
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"This is not a whole {suffix} file ({error}). Save it again, or correct its name.") from error


def _check_size(rows: int, columns: int, cells: int = MAX_CELLS) -> None:
    if columns > MAX_COLUMNS or rows * columns > min(cells, MAX_CELLS):
        raise ModelError(
            f"The table spans {rows:,} rows by {columns:,} columns. The limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells, and a text file must fill most of them. Remove stray cells far from the table."
        )


def _headings(candidates: Iterable[tuple[Any, Sequence[Any]]], required: Sequence[str]) -> Any:
    """The key of the first candidate row that holds the required headings. A key begins with the row's number."""
    best, fewest = None, len(required) + 1
    for key, cells in candidates:
        absent = len(missing(cells[:MAX_COLUMNS], required))
        if not absent:
            return key
        if absent < fewest and (filled := [cell for cell in cells[:MAX_COLUMNS] if str(cell).strip()]):
            best, fewest = f"Line {key[0] + 1} is most like a row of headings. {lacking(filled, required)}", absent
    raise ModelError(best or "The file is empty from line 1. A table has a row of headings and then its data.")


def _read_text(path: Path, required: Sequence[str], encoding: str) -> Any:
    import pandas as pd

    from lpmdp.model.delimited import split_cells

    data = _utf8_lines(path, encoding)
    lines = list(islice(io.BytesIO(data), _TITLE_LINES))
    rows = {(number, delimiter): _split(line, delimiter) for number, line in enumerate(lines) for delimiter in ",;\t|"}
    top, delimiter = _headings(rows.items(), required)
    body = data[sum(map(len, lines[:top])) :]
    width = mode(len(row) for number in range(top, len(lines)) if (row := rows[number, delimiter]))
    check_size = partial(_check_size, cells=10 * len(body) + 1_000_000)
    columns, numbers = split_cells(body, delimiter, width, top + 1, check_size)
    if b"'" in body:
        columns = list(map(_unescaped, columns))
    grid = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))), numbers, copy=False)
    return _under_headings(grid, delimiter=delimiter)


def _utf8_lines(path: Path, encoding: str) -> bytes:
    """The file's text in UTF-8, with a line feed after each line and an empty line at the end."""
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"The file is past the limit of {MAX_BYTES >> 30} GiB for a table in text. Use Parquet.")
    remedy = "Save it as CSV UTF-8, or give its encoding, as in encoding='cp1252' or encoding='utf-16'."
    recoded = io.BytesIO()
    try:
        with path.open("rb") as raw, io.TextIOWrapper(raw, encoding) as file:
            try:
                while text := file.read(_BLOCK):
                    recoded.write(text.encode(errors="replace"))
            except UnicodeDecodeError as error:
                place = raw.tell() - len(error.object) + error.start
                line = path.read_bytes().count(b"\n", 0, place) + 1
                raise ModelError(f"Line {line} is not {error.encoding.upper()} text. {remedy}") from None
    except (LookupError, UnicodeError) as error:
        raise ModelError(f"The encoding {quoted(encoding)} cannot read the file: {error}.") from None
    recoded.write(b"\n" if recoded.getvalue().endswith(b"\n") else b"\n\n")
    data = recoded.getvalue()
    if (zero := data.find(0)) >= 0:
        line = data.count(b"\n", 0, zero) + 1
        raise ModelError(f"Line {line} holds a zero byte, so the file is binary or UTF-16. {remedy}")
    return data


def _split(line: bytes, delimiter: str) -> list[str]:
    text = line.decode()[:-1][: csv.field_size_limit()]
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _unescaped(column: Any) -> Any:
    """The column without the apostrophes that keep a spreadsheet from running its cells."""
    import pyarrow as pa
    import pyarrow.compute as pc

    marked = column.filter(pc.starts_with(column, "'")).unique().to_pylist()
    if not (escaped := list(filter(FORMULA.match, marked))):
        return column
    return pc.if_else(pc.is_in(column, pa.array(escaped)), pc.utf8_slice_codeunits(column, 1), column)


def _under_headings(grid: Any, **attrs: Any) -> Any:
    frame = grid.iloc[1:].set_axis(grid.iloc[0].fillna("").tolist(), axis=1)
    frame.attrs.update(attrs, lines=True)
    return frame


def _read_excel(file: Any, required: Sequence[str], sheet: str | None) -> Any:
    import openpyxl
    import pandas as pd

    archive = zipfile.ZipFile(file)
    if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
        raise ModelError(f"Unpacked, the workbook is past the limit of {MAX_BYTES >> 30} GiB. Use Parquet.")
    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    pages = {page.title: page for page in book.worksheets}
    if sheet is not None and sheet not in pages:
        raise unknown("sheet", sheet, pages)
    # lpmdp streams its one sheet, which therefore states no size. A program that saves the workbook again states one,
    # or leaves out the properties.
    unedited = list(pages) == [SHEET] and pages[SHEET].max_row is None and "docProps/core.xml" in archive.namelist()
    tops, failures = {}, []
    for title in pages if sheet is None else [sheet]:
        pages[title].reset_dimensions()  # what a sheet claims is often wrong
        rows = enumerate(islice(pages[title].values, _TITLE_LINES))
        try:
            (tops[title],) = _headings((((n,), [c for c in row if c is not None]) for n, row in rows), required)
        except ModelError as error:
            failures.append(ModelError(f"In sheet {title!r}: {error}"))
    if not tops:
        raise failures[0]
    if len(tops) > 1:
        raise ModelError(f"The sheets {', '.join(map(repr, tops))} each hold such a table. Choose one with sheet=.")
    ((title, top),) = tops.items()
    cells, width = {}, 0
    for number, row in enumerate(islice(pages[title].values, top, EXCEL_ROWS), top + 1):
        if row.count(None) < len(row):
            end = len(row) if row[-1] is not None else max(i for i, cell in enumerate(row) if cell is not None) + 1
            cells[number], width = row[:end], max(width, end)
            _check_size(len(cells), width)
    grid = pd.DataFrame(list(cells.values()), index=list(cells), dtype=object)
    return _under_headings(grid, sheet=title, unedited=unedited)


def _read_parquet(file: Any) -> Any:
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(file)
    _check_size(source.metadata.num_rows, source.metadata.num_columns)
    table = source.read()
    table.validate(full=True)  # or damaged text would fail only when it is first used
    kept = [name for name in table.column_names if not name.startswith("__index_level_")]
    return table.select(kept).to_pandas(ignore_metadata=True)
