"""Tables on disk: CSV, TSV, Excel and Parquet, read as people really save them."""

import csv
import io
import os
import re
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from lpmdp.errors import ModelError
from lpmdp.model.cells import distinct, is_number
from lpmdp.model.heading_search import NoTable, Sample, find_table
from lpmdp.model.names import quoted, unknown
from lpmdp.model.renaming import Renaming
from lpmdp.model.table_files import DELIMITERS, MAX_BYTES, MAX_COLUMNS, check_size, foreign_errors, table_suffix
from lpmdp.model.workbooks import Workbook

_TITLE_LINES = 100  # the headings are looked for this far down
_BLOCK = 1 << 16  # characters that are decoded at a time, which spares two copies of the whole file
# What a spreadsheet would run, and its escapes. It skips leading tabs and returns, and some skip spaces too.
FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*(?:[=+@]|-(?![0-9]+(\.[0-9]+)?$)))")


def read_frame(
    path: str | os.PathLike[str],
    required_columns: Sequence[str],
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    renaming: Renaming | None = None,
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
    renaming
        Other headings by which the table is recognised. They stay as they are, except that a list replaces them.
    """
    path = Path(path).expanduser()
    suffix = table_suffix(path)
    if sheet is not None and suffix != ".xlsx":
        raise ModelError("Only an Excel workbook has sheets. Leave out `sheet`.")
    try:
        if path.exists() and not path.is_file():
            raise ModelError("This is not an ordinary file.")
        if suffix in DELIMITERS:
            frame = _read_text(path, required_columns, renaming, encoding)
        else:
            with path.open("rb") as file, foreign_errors(suffix):
                if suffix == ".xlsx":
                    frame = _read_excel(file, required_columns, renaming, sheet)
                else:
                    frame = _read_parquet(file) if renaming is None else renaming.headed(_read_parquet(file))
    except OSError as error:
        raise ModelError(f"The file cannot be read: {error.strerror or error}.") from error
    frame.attrs["from_file"] = True
    return frame


def read_by_state(path: str | os.PathLike[str], renaming: Renaming, **options: Any) -> tuple[Any, dict[int, str]]:
    """`read_frame` for a table about a model's states, and what its headings stand for, by position.

    The states need no heading if they come first, as a pandas index does, and cannot be row numbers.
    """
    try:
        frame = read_frame(path, renaming.required, renaming=renaming, **options)
        return frame, renaming.meanings(list(frame.columns))
    except NoTable as error:
        if renaming.listed is not None:
            raise
        refusal, renaming = error, renaming.with_states_in_index()
    try:
        frame = read_frame(path, renaming.required, renaming=renaming, **options)
    except NoTable:
        raise refusal from None
    meanings = renaming.meanings(list(frame.columns))
    index = next(position for position, name in meanings.items() if name == "state")
    names = [cell for cell in distinct(frame.iloc[:, index])[1] if cell is not None]
    if not names:  # it is a margin
        raise refusal
    if all(map(is_number, names)):
        option = ", or give columns={'': 'state'}" * renaming.takes_columns
        raise ModelError(
            "The first column has no heading, so its numbers could be states or row numbers. If they are states, put "
            f"'state' above them{option}. If not, put that above the column of states."
        )
    return frame, meanings


def _read_text(path: Path, required: Sequence[str], renaming: Renaming | None, encoding: str) -> Any:
    import pandas as pd

    from lpmdp.model.delimited import blanks_as_tabs, split_cells

    data = _utf8_lines(path, encoding)
    lines = list(islice(io.BytesIO(data), _TITLE_LINES))
    samples = _samples(lines, headed=renaming is None or renaming.listed is None)
    top, way = find_table(samples, required, renaming)
    (rows,), (delimiter, commented) = (group[way] for group in samples if way in group), way
    body = data[sum(map(len, lines[:top])) :]
    body = body.lstrip(b"# \t") if commented else body
    if blanks := delimiter == " ":
        body, delimiter = blanks_as_tabs(body), "\t"
    width = mode(len(cells) for cells in rows[top:] if cells)
    columns, numbers = split_cells(body, delimiter, width, top + 1, partial(check_size, cells=10 * len(body) + 10**6))
    if b"'" in body:
        columns = list(map(_unescaped, columns))
    grid = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))), numbers, copy=False)
    frame = _under_headings(grid, renaming, delimiter=delimiter, blanks=blanks)
    if "next_state" in required and (renaming is None or renaming.listed is None) and _lacks_first_heading(frame):
        return frame.set_axis(["", *frame.columns[:-1]], axis=1)
    return frame


def _lacks_first_heading(frame: Any) -> bool:
    """Whether each row has one cell more than the headings, and begins with its number, as R and pandas print it."""
    if frame.columns[-1] or not frame.columns[0] or len(frame) < 2 or not frame.iloc[0, -1]:
        return False
    rows = frame[(frame.iloc[:, 0] != "") | (frame.iloc[:, -1] != "")]
    numbers, first = rows.iloc[:, 0], int(rows.iloc[0, 0] == "1")
    return bool((rows.iloc[:, -1] != "").all()) and all(cell == str(k) for k, cell in enumerate(numbers, first))


def _samples(lines: list[bytes], headed: bool) -> list[dict[tuple[str, bool], Sample]]:
    """The first lines under each delimiter, and again as if they were headings behind a ``#``, as NumPy writes them.

    A title or a comment is more likely to resemble headings in the later groups.
    """
    bare = [b"\n" if line.startswith(b"#") and headed else line for line in lines]
    uncommented = [line.lstrip(b"# \t") for line in lines]
    groups = [(lines, ",;\t|", False), (bare, " ", False)] + [(uncommented, ",;\t| ", True)] * headed
    return [
        {(delimiter, commented): [_split(line, delimiter) for line in texts] for delimiter in delimiters}
        for texts, delimiters, commented in groups
    ]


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
    text = line[:-1][: csv.field_size_limit()].decode(errors="ignore")
    text = " ".join(text.split()) if delimiter == " " else text
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])[: MAX_COLUMNS + 1]


def _unescaped(column: Any) -> Any:
    """The column without the apostrophes that keep a spreadsheet from running its cells."""
    import pyarrow as pa
    import pyarrow.compute as pc

    marked = column.filter(pc.starts_with(column, "'")).unique().to_pylist()
    if not (escaped := list(filter(FORMULA.match, marked))):
        return column
    return pc.if_else(pc.is_in(column, pa.array(escaped)), pc.utf8_slice_codeunits(column, 1), column)


def _under_headings(grid: Any, renaming: Renaming | None, **attrs: Any) -> Any:
    if renaming is None or renaming.listed is None:
        frame = grid.iloc[1:].set_axis(grid.iloc[0].fillna("").tolist(), axis=1)
    else:
        margin = next(position for position in grid if any(cell is not None for cell in distinct(grid[position])[1]))
        headings = [""] * margin + renaming.listed + [""] * grid.shape[1]
        frame = grid.set_axis(headings[: grid.shape[1]], axis=1)
    frame.attrs.update(attrs, lines=True)
    return frame


def _read_excel(file: Any, required: Sequence[str], renaming: Renaming | None, sheet: str | None) -> Any:
    book = Workbook(file)
    if sheet is not None and sheet not in book.titles:
        raise unknown("sheet", sheet, book.titles)
    tops, failures = {}, []
    for title in book.titles if sheet is None else [sheet]:
        rows = [row[: MAX_COLUMNS + 1] for row in islice(book.rows(title), _TITLE_LINES)]
        try:
            tops[title], _ = find_table([{title: rows}], required, renaming)
        except ModelError as error:
            failures.append(type(error)(f"In sheet {title!r}: {error}"))
    if not tops:
        raise failures[0]
    if len(tops) > 1:
        raise ModelError(f"The sheets {', '.join(map(repr, tops))} each hold such a table. Choose one with sheet=.")
    ((title, top),) = tops.items()
    return _under_headings(book.grid(title, top), renaming, sheet=title, unedited=book.unedited)


def _read_parquet(file: Any) -> Any:
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(file)
    check_size(source.metadata.num_rows, source.metadata.num_columns)
    table = source.read()
    table.validate(full=True)  # or damaged text would fail only when it is first used
    kept = [name for name in table.column_names if not name.startswith("__index_level_")]
    return table.select(kept).to_pandas(ignore_metadata=True)
