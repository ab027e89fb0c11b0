"""The kinds of file that hold tables, and their limits."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lpmdp.errors import ModelError

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
SUFFIXES = (*DELIMITERS, ".xlsx", ".parquet")
MAX_COLUMNS = 2000
MAX_CELLS = 500_000_000
MAX_BYTES = 2 << 30  # of a text file, or of a workbook once unpacked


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


def check_size(rows: int, columns: int, cells: int = MAX_CELLS) -> None:
    if columns > MAX_COLUMNS or rows * columns > min(cells, MAX_CELLS):
        raise ModelError(
            f"The table spans {rows:,} rows by {columns:,} columns. The limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells, and a text file must fill most of them. Remove stray cells far from the table."
        )
