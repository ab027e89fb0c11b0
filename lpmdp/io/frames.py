"""Tables on disk: CSV, TSV, Excel and Parquet, read as people really save them."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.io.atomic import atomic
from lpmdp.model.columns import lacking, missing, tidy
from lpmdp.model.names import quoted, unknown

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
SUFFIXES = (*DELIMITERS, ".xlsx", ".parquet")
MAX_COLUMNS = 2000
MAX_CELLS = 500_000_000
MAX_BYTES = 2 << 30  # of a text file, or of a workbook once unpacked
_TITLE_LINES = 100  # the headings are looked for this far down
_EXCEL_ROWS, _EXCEL_TEXT = 1_048_576, 32_767
_FORMULA = re.compile(r"'*(?:[=+@]|-(?![0-9]+(\.[0-9]+)?$))")  # what a spreadsheet would run, and its escapes


def read_frame(
    path: str | os.PathLike[str],
    required_columns: Sequence[str],
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> Any:
    """The table in a file, as a DataFrame with clean headings, indexed by line.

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
    suffix = _suffix(path)
    if sheet is not None and suffix != ".xlsx":
        raise ModelError("Only an Excel workbook has sheets. Leave out `sheet`.")
    try:
        if suffix in DELIMITERS:
            frame = _read_text(path, required_columns, encoding)
        else:
            with path.open("rb") as file, _foreign(suffix):
                frame = _read_excel(file, required_columns, sheet) if suffix == ".xlsx" else _read_parquet(file)
    except OSError as error:
        raise ModelError(f"The file cannot be read: {error.strerror or error}.") from error
    frame.attrs["from_file"] = True
    return tidy(frame, required_columns)


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise ModelError(f"A table's file name ends in {', '.join(SUFFIXES)}; {path.name!r} does not.")
    return path.suffix.lower()


@contextmanager
def _foreign(suffix: str) -> Iterator[None]:
    """openpyxl and pyarrow are optional, and raise errors of every kind at a damaged file."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
            yield
    except ImportError as error:
        raise ModelError(f"{suffix} files need {error.name or 'more packages'}: pip install 'lpmdp[tables]'.") from None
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

    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"The file is past the limit of {MAX_BYTES >> 30} GiB for a table in text. Use Parquet.")
    remedy = "Save it as CSV UTF-8, or give its encoding, as in encoding='cp1252' or encoding='utf-16'."
    try:
        text = path.read_text(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(f"Line {line} is not {error.encoding.upper()} text. {remedy}") from None
    except (LookupError, UnicodeError) as error:
        raise ModelError(f"The encoding {quoted(encoding)} cannot read the file: {error}.") from None
    if (zero := text.find("\0")) >= 0:
        line = text.count("\n", 0, zero) + 1
        raise ModelError(f"Line {line} holds a zero byte, so the file is binary or UTF-16. {remedy}")
    lines = text.split("\n")
    longest = csv.field_size_limit()
    rows = (
        ((number, delimiter), next(csv.reader([line[:longest]], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in enumerate(lines[:_TITLE_LINES])
        for delimiter in ",;\t|"
    )
    top, delimiter = _headings(rows, required)
    width = _width(lines, top, delimiter, quotes='"' in text)
    _check_size(len(lines) - top, width, 10 * len(text) + 1_000_000)
    body = text[sum(map(len, lines[:top])) + top :]
    n_lines = len(lines) - top - text.endswith("\n")
    del lines, text
    try:
        grid = pd.read_csv(
            io.BytesIO(body.encode(errors="replace")),
            sep=delimiter,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"(row|line) (\d+)", str(error))
        line = top + (int(found[2]) + (found[1] == "row") if found else 1)
        raise ModelError(f"A double quote in or near line {line} is never closed. Close it or remove it.") from None
    grid.index = np.arange(len(grid)) + top + 1
    if len(grid) < n_lines:  # some cells hold line breaks
        breaks = sum(np.fromiter(map(str.count, grid[column], repeat("\n")), int) for column in grid)
        grid.index += np.cumsum(breaks) - breaks
    if "'" in body:
        grid = grid.map(lambda cell: cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell)
    return _under_headings(grid, 0, delimiter=delimiter)


def _width(lines: list[str], top: int, delimiter: str, quotes: bool) -> int:
    """The most cells in any row, which pandas must be told if rows are ragged."""
    if not quotes:
        return max(map(str.count, islice(lines, top, None), repeat(delimiter))) + 1
    reader = csv.reader(islice(lines, top, None), delimiter=delimiter, skipinitialspace=True)
    try:
        return max(map(len, reader))
    except csv.Error as error:
        raise ModelError(f"Line {top + reader.line_num} cannot be read ({error}). Is a quote left open?") from None


def _under_headings(grid: Any, top: int, **attrs: Any) -> Any:
    frame = grid.iloc[top + 1 :].set_axis(grid.iloc[top].tolist(), axis=1)
    frame.attrs.update(attrs, lines=True)
    return frame


def _read_excel(file: Any, required: Sequence[str], sheet: str | None) -> Any:
    import openpyxl
    import pandas as pd

    if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
        raise ModelError(f"Unpacked, the workbook is past the limit of {MAX_BYTES >> 30} GiB. Use Parquet.")
    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    pages = {page.title: page for page in book.worksheets}
    if sheet is not None and sheet not in pages:
        raise unknown("sheet", sheet, pages)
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
    for number, row in enumerate(islice(pages[title].values, top, _EXCEL_ROWS), top + 1):
        if row.count(None) < len(row):
            end = len(row) if row[-1] is not None else max(i for i, cell in enumerate(row) if cell is not None) + 1
            cells[number], width = row[:end], max(width, end)
            _check_size(len(cells), width)
    return _under_headings(pd.DataFrame(list(cells.values()), index=list(cells), dtype=object), 0)


def _read_parquet(file: Any) -> Any:
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(file)
    _check_size(source.metadata.num_rows, source.metadata.num_columns)
    table = source.read()
    kept = [name for name in table.column_names if not name.startswith("__index_level_")]
    return table.select(kept).to_pandas(ignore_metadata=True)


def write_frame(frame: Any, path: str | os.PathLike[str]) -> None:
    """Writes a DataFrame, without its index, in the format that the suffix names.

    Tuples are written as text. Text that a spreadsheet would run as a formula stays text: in CSV it gets a leading
    apostrophe, which `read_frame` takes off again.
    """
    suffix = _suffix(Path(path))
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
            with _foreign(suffix):
                raise


def _escaped(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def _cells(column: Any, convert: Any) -> list[Any]:
    """``convert`` applied once to each different value of a column, and to ``None`` for a missing one."""
    import pandas as pd

    codes, found = pd.factorize(column)
    values = np.fromiter(map(convert, [*found.tolist(), None]), object, len(found) + 1)
    return list(values[codes].tolist())


def _write_text(frame: Any, path: Path, delimiter: str) -> None:
    special = re.compile(f'[{delimiter}"\r\n]')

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
    try:
        path.write_text(text, "ascii" if text.isascii() else "utf-8-sig", newline="")
    except UnicodeEncodeError as error:
        raise ModelError(f"A table cannot hold the character {error.object[error.start]!r}. Use .npz.") from None


def _write_parquet(frame: Any, path: Path) -> None:
    import pandas as pd
    import pyarrow  # noqa: F401 - so that its absence is reported by name

    columns = {}
    for name, column in frame.items():
        mixed = column.dtype == object
        columns[name] = _cells(column, lambda value: None if value is None else str(value)) if mixed else column.array
    pd.DataFrame(columns).to_parquet(path, index=False)


def _write_excel(frame: Any, path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(frame) >= _EXCEL_ROWS:
        raise ModelError(f"A sheet holds {_EXCEL_ROWS:,} rows, and this table has {len(frame):,}. Use CSV or Parquet.")

    def spelled(value: Any) -> Any:
        """A value that openpyxl writes rightly by itself, or its text and type."""
        if value is None or isinstance(value, bool) or (isinstance(value, int) and abs(value) < 10**15):
            return value
        if isinstance(value, float) and np.isfinite(value):  # openpyxl keeps 16 digits, and a float needs 17
            return value if float(f"{value:.16g}") == value else (repr(float(value)), "n")
        text = str(value)
        if ILLEGAL_CHARACTERS_RE.search(text) or len(text) > _EXCEL_TEXT:
            raise ModelError(f"A workbook cannot hold the text {quoted(text)}. Use CSV or Parquet.")
        return (text, "s") if text.startswith(("=", "#")) else text

    def typed(text: str, kind: str) -> Any:
        cell = WriteOnlyCell(page, text)
        cell.data_type = kind
        return cell

    columns = [[spelled(name), *_cells(column, spelled)] for name, column in frame.items()]
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet("lpmdp")
    for row in zip(*columns):
        page.append([typed(*value) if isinstance(value, tuple) else value for value in row])
    book.save(path)
