"""Recognises the form in which lpmdp writes a table.

Version 0.1.0 put every metric under its bare name and marked no name as exact. Its tables may thus hold a metric called
``done`` or a state called ``# new``, which mean something else in a table that was typed.
"""

import re
from itertools import takewhile
from typing import Any

from lpmdp.model.headings import DISCOUNT, LABEL, START, TERMINAL, TERMINATED, VARIABLES
from lpmdp.model.table import COLUMNS
from lpmdp.model.workbooks import SHEET

_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?e[+-]\d+)")
_ROWS = 1000  # enough to show the form


def written_metrics(frame: Any) -> list[str] | None:
    """The headings of the metrics, if a file's table has that form. Other programs can give a table this form too.

    It has the required headings as lpmdp spells them, then metrics, which hold floats, and then optional columns.
    """
    headings, sheet = list(map(str, frame.columns)), frame.attrs.get("sheet")
    if tuple(headings[: len(COLUMNS)]) != COLUMNS or sheet not in (None, SHEET):
        return None
    metrics = list(takewhile(lambda heading: not _is_optional(heading), headings[len(COLUMNS) :]))
    end = len(COLUMNS) + len(metrics)
    cells = frame.iloc[:_ROWS, len(COLUMNS) - 1 : end].to_numpy(object).ravel()
    # A workbook does not tell 1.0 from 1.
    floats = all(type(cell) in (int, float) if sheet else _FLOAT.fullmatch(str(cell)) for cell in cells)
    return metrics if floats and all(map(_is_optional, headings[end:])) else None


def _is_optional(heading: str) -> bool:
    return heading in (TERMINATED, START, TERMINAL, DISCOUNT, *VARIABLES.values()) or heading.startswith(LABEL)
