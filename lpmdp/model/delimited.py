"""Splits delimited text into cells, with Arrow's CSV reader.

Arrow wants rows of one width, and takes a quote behind a space for part of the cell. People write both.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError

_BLOCK_BYTES = 4 << 20  # Arrow parses this much at a time, and may refuse a longer row
_SENTENCE = re.compile(rb"^[ \t]*+#[ \t].*", re.MULTILINE)  # a comment, whose words are not cells


def split_cells(
    data: bytes, delimiter: str, usual_width: int, first_line: int, check_size: Callable[[int, int], None]
) -> tuple[list[Any], Ints]:
    """The columns, as Arrow arrays of text, and the line on which each row begins.

    Short rows are filled with empty cells. Spaces at the start of a cell are dropped, unless they are in quotes.

    Parameters
    ----------
    data
        UTF-8 whose lines end in a line feed. The last must be empty, and gives no row: it shows that all quotes closed.
    usual_width
        The number of cells in most rows. Other rows take longer.
    check_size
        Is given the numbers of lines and columns before memory is taken for them.
    """
    n_lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    has_spaces = b" " in data
    quotes_matter = has_spaces and b'"' in data and (b' "' in data or b'" ' in data)
    if quotes_matter:
        data = _without_leading_spaces(data, delimiter)
    try:
        columns = _columns(data, delimiter, usual_width, lambda width: check_size(n_lines - 1, width))
    except pa.ArrowInvalid:
        raise _overlong_row(data, first_line) from None
    if any(column[-1].as_py() for column in columns):
        raise _overlong_row(data, first_line)
    columns = [column[:-1] for column in columns]
    if has_spaces and not quotes_matter:
        columns = [pc.ascii_ltrim(column, " ") for column in columns]
    lines = np.arange(first_line, first_line + len(columns[0]))
    if len(lines) < n_lines - 1:  # some cells hold line breaks
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        lines += np.cumsum(breaks) - breaks
    return columns, lines


def blanks_as_tabs(data: bytes) -> bytes:
    """Lines whose cells are separated by runs of spaces or tabs, with one tab for each run outside double quotes."""
    data = data.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    text = np.frombuffer(_SENTENCE.sub(b"", data) if b"#" in data else data, np.uint8)
    blank = (text == ord(" ")) | (text == ord("\t"))
    if b'"' in data:
        blank &= ~np.logical_xor.accumulate(text == ord('"'))
    kept = ~(blank & np.roll(blank | (text == ord("\n")), -1))  # the last of a run, unless it ends its line
    text, blank = text[kept], blank[kept]
    text[blank] = ord("\t")
    return bytes(text[~(blank & np.roll(text == ord("\n"), 1))])


def _without_leading_spaces(data: bytes, delimiter: str) -> bytes:
    """Each match is the spaces that begin a cell, and then all up to the next cell that begins with one."""
    cell = f'(?:"[^"]*+"?)*+[^{delimiter}\n]*+'
    return b"".join(re.findall(f" *+({cell}(?:[{delimiter}\n](?! ){cell})*+[{delimiter}\n]?)".encode(), data))


def _columns(data: bytes, delimiter: str, usual_width: int, check_width: Callable[[int], None]) -> list[Any]:
    """Rows of each other width are set aside, parsed together and put back in their places."""
    aside: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: Any) -> str:
        aside[row.actual_columns][row.number - 1] = row.text + "\n"
        return "skip"

    check_width(usual_width)
    table = _parse(data, delimiter, usual_width, set_aside)
    if not aside:
        return list(table.columns)
    check_width(max(aside))
    # Arrow drops one byte-order mark, so a row that begins with one needs another before it.
    parts = [_parse("".join(rows.values()).encode("utf-8-sig"), delimiter, width) for width, rows in aside.items()]
    table = pa.concat_tables([table, *parts], promote_options="default")
    places = [place for rows in aside.values() for place in rows]
    order = np.argsort(np.append(np.delete(np.arange(len(table)), places), places), kind="stable")
    return [column.take(order).fill_null("") for column in table.columns]


def _parse(data: bytes, delimiter: str, width: int, on_other_width: Callable[[Any], str] | None = None) -> Any:
    names = list(map(str, range(width)))
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        # On several threads, Arrow does not know the number of a row.
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_other_width
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )


def _overlong_row(data: bytes, first_line: int) -> ModelError:
    """Why a row runs on to the end of the file, or of Arrow's block."""
    for number, line in enumerate(data.split(b"\n"), first_line):
        if line.count(b'"') % 2:
            return ModelError(f"A double quote in or below line {number} is never closed. Close it or remove it.")
        if len(line) >= _BLOCK_BYTES:
            return ModelError(
                f"Line {number} is past the limit of {_BLOCK_BYTES >> 20} MiB. Shorten it or use Parquet."
            )
    return ModelError(f"A double quote in or below line {first_line} is never closed. Close it or remove it.")
