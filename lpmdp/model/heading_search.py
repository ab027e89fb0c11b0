"""Finds where a table begins among the first rows of a file, and how those rows are split into cells."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from lpmdp.errors import ModelError
from lpmdp.model.cells import is_number
from lpmdp.model.columns import heading_key, lacking, missing
from lpmdp.model.renaming import INDEX, MissingColumn, Renaming

Sample = Sequence[Sequence[Any]]  # the cells of the first rows
Way = TypeVar("Way")  # of splitting the rows

MATRIX = (
    "This is a matrix, with a column for each next state, but a table has a row for each outcome. Give a matrix for "
    "each action to MDP.from_arrays, as in {action: pandas.read_csv(path, index_col=0)}, or put each on a sheet of one "
    "workbook. Either way, each row and each column needs a state's name: add those, and remove any totals."
)


class NoTable(MissingColumn):
    """No row holds the required headings."""


def find_table(samples: Sequence[Mapping[Way, Sample]], required: Sequence[str], renaming: Renaming | None) -> Any:
    """The row at which the table begins, and the way of splitting that shows it.

    ``samples`` are tried in turn. Within each, the first row that holds the headings under any way wins.
    """
    if renaming is not None and renaming.listed is not None:
        return _first_data({way: rows for group in samples for way, rows in group.items()}, renaming.listed)
    best, rank = None, (len(required) + 1, False, 0, 0, 0)
    for turn, group in enumerate(samples):
        for number, splits in enumerate(zip(*group.values())):
            for way, row in zip(group, splits):
                cells = _filled(row)
                headings = [INDEX, *cells] if cells and not _filled(row[:1]) else cells
                absent = len(missing(cells if renaming is None else renaming(headings), required))
                if not absent:
                    return _own_headings(group, number, required) or (number, way)
                if cells and (own := (absent, len(cells) == 1, turn, number, -len(cells))) < rank:
                    best, rank = (number, cells if renaming is None else headings), own
    if best is None:
        raise NoTable("The file is empty from line 1. A table has a row of headings and then its data.")
    if "next_state" in required and any(is_matrix(rows) for group in samples for rows in group.values()):
        raise NoTable(MATRIX)
    number, cells = best
    fault = lacking(cells, required) if renaming is None else renaming.lacking(cells)
    raise NoTable(f"Line {number + 1} is most like a row of headings. {fault}")


def _own_headings(group: Mapping[Way, Sample], first: int, required: Sequence[str]) -> tuple[int, Way] | None:
    """Where lpmdp's own headings stand, from row ``first`` up to the data. Synonyms above them are a title."""
    for number, splits in islice(enumerate(zip(*group.values())), first, None):
        for way, row in zip(group, splits):
            if not missing(_filled(row), required):
                return number, way
        if any(is_number(cell) for row in splits for cell in _filled(row)):
            break
    return None


def is_matrix(rows: Sample) -> bool:
    """Whether these rows hold numbers, with the same names down and across or else with sums of 1."""
    rows = [cells for cells in map(_filled, rows) if len(cells) > 1]
    if len(rows) < 2 or not all(is_number(cell) for cells in rows[1:] for cell in cells[1:]):
        return False
    down = [str(cells[0]).strip() for cells in rows[1:]]
    if len(set(down)) == len(down) > 1 and set(down) <= {str(cell).strip() for cell in rows[0]}:
        return True
    try:
        return all(abs(sum(map(float, cells)) - 1) < 0.05 for cells in rows[1:])  # rows may be rounded
    except (TypeError, ValueError):
        return False


def _first_data(samples: Mapping[Way, Sample], listed: Sequence[str]) -> tuple[int, Way]:
    """For a table with no headings: the way under which most rows are as wide as the list."""
    widths = {way: [len(_filled(cells)) for cells in rows] for way, rows in samples.items()}
    way = max(widths, key=lambda way: widths[way].count(len(listed)))
    if len(listed) not in widths[way]:
        found = max((counts[len(counts) // 2] for counts in map(sorted, widths.values()) if counts), default=0)
        raise NoTable(f"`columns` lists {len(listed)} headings, but the rows have {found} cells. List one for each.")
    # A row that lacks one cell is data with a slip. Shorter ones are titles.
    top = next(number for number, width in enumerate(widths[way]) if width >= max(len(listed) - 1, 2))
    first = _filled(samples[way][top])
    own_headings = not any(map(is_number, first)) and not str(first[0]).startswith("#")
    # A log may hold no number at all. Then its first action, unlike a heading, comes again in other rows.
    later = (cells for cells in map(_filled, samples[way][top + 1 :]) if cells != first)
    own_headings &= "probability" in listed or not any(first[1] in cells for cells in later)
    if own_headings and list(map(heading_key, first)) != list(map(heading_key, listed)):
        raise ModelError(
            f"Line {top + 1} holds no number, so it could be headings or a title, but `columns` lists those of a table "
            "that has none. Begin the line with #, or rename its headings, as in columns={'HEADING': 'state'}."
        )
    return top, way


def _filled(cells: Sequence[Any]) -> list[Any]:
    return [cell for cell in cells if cell is not None and str(cell).strip()]
