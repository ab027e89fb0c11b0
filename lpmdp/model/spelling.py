"""Finds the model's names from the way that they are typed in a file or on a command line."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError
from lpmdp.model.cells import typed_names
from lpmdp.model.names import Names, quoted

_PUNCTUATION = str.maketrans("", "", " '\"")


def spelling(name: Any) -> str:
    """A name's plainest text. A tuple loses its brackets, quotes and spaces."""
    text = unicodedata.normalize("NFC", str(name)).strip()
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # as a text file is read
    return _bare(text) if isinstance(name, tuple) else text


def spellings(word: str) -> set[str]:
    """The `spelling` of any name that a typed word may stand for."""
    text = spelling(word)
    return {text, _bare(text)} if "," in text or text.startswith("(") else {text}


def _bare(text: str) -> str:
    return text.translate(_PUNCTUATION).removeprefix("(").removesuffix(")").removesuffix(",")


def find_typed(names: Names, cells: Sequence[Any]) -> Ints:
    """The position of the name that each cell stands for, or -1. The text ``3`` finds the number, ``0,3`` a tuple."""
    positions, by_text = [], None
    for cell, typed in zip(cells, typed_names(cells)):
        found = [] if (exact := names.find(cell)) is None else [exact]
        if typed is not cell and (other := names.find(typed)) is not None and other != exact:
            found.append(other)
        if not found and cell is not None:
            by_text = by_text or _by_text(names)
            found = [position for text in spellings(str(cell)) for position in by_text.get(text, ())]
        if len(found) > 1:
            raise ModelError(f"{quoted(cell)} could be the {names.kind}s {names.mention(found)}. Rename one.")
        positions.append(found[0] if found else -1)
    return np.array(positions, np.int64)


def _by_text(names: Names) -> dict[str, list[int]]:
    table: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        table.setdefault(spelling(name), []).append(position)
    return table
