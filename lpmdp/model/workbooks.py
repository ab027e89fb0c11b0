"""The cells of an Excel workbook, within stated limits."""

import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from lpmdp.errors import ModelError
from lpmdp.model.table_files import MAX_BYTES, check_size

EXCEL_ROWS = 1_048_576
SHEET = "lpmdp"  # the title of the sheet that is written


class Workbook:
    """An open workbook. Use it within `lpmdp.model.table_files.foreign_errors`.

    Attributes
    ----------
    titles
        Those of its sheets, in order.
    unedited
        Whether lpmdp wrote it and no program has saved it since.
    """

    def __init__(self, file: Any):
        import openpyxl

        archive = zipfile.ZipFile(file)
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise ModelError(f"Unpacked, the workbook is past the limit of {MAX_BYTES >> 30} GiB. Use Parquet.")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        self._pages = {page.title: page for page in book.worksheets}
        self.titles: list[str] = list(self._pages)
        # lpmdp streams its one sheet, which therefore states no size. A program that saves the workbook again states
        # one, or leaves out the properties.
        streamed = self.titles == [SHEET] and self._pages[SHEET].max_row is None
        self.unedited = streamed and "docProps/core.xml" in archive.namelist()

    def rows(self, title: str) -> Iterator[tuple[Any, ...]]:
        """Each row of a sheet, with ``None`` in its empty cells."""
        self._pages[title].reset_dimensions()  # what a sheet claims is often wrong
        return islice(self._pages[title].values, EXCEL_ROWS)

    def grid(self, title: str, top: int = 0) -> Any:
        """A sheet's rows that are not empty, without the first ``top``, as a DataFrame that is indexed by line."""
        import pandas as pd

        cells, width = {}, 0
        for number, row in enumerate(islice(self.rows(title), top, None), top + 1):
            if row.count(None) < len(row):
                end = len(row) if row[-1] is not None else max(i for i, cell in enumerate(row) if cell is not None) + 1
                cells[number], width = row[:end], max(width, end)
                check_size(len(cells), width)
        padded = [(*row, *[None] * (width - len(row))) for row in cells.values()]
        return pd.DataFrame(padded, index=list(cells), dtype=object)
