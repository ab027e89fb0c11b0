"""Finds the model's names from the way that they are typed in a file or on a command line."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model.cells import typed_names
from lpmdp.model.names import Names, as_plain_tuple, quoted

_PUNCTUATION = str.maketrans("", "", " '\"")
_TRUTH = re.compile(r"\b(?:true|false)\b")  # as model checkers print a state
_TYPE = re.compile(r"^\w*\((?=.*\)$)")  # as a named tuple prints
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d) 00:00:00$")  # a spreadsheet's date comes with a time


def spelling(name: Any) -> str:
    """A name's plainest text. A tuple loses its brackets, quotes and spaces, and a date its midnight."""
    text = unicodedata.normalize("NFC", str(as_plain_tuple(name))).strip()
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # as a text file is read
    return _bare(text) if isinstance(name, tuple) else _MIDNIGHT.sub("", text)


def spellings(word: str) -> set[str]:
    """The `spelling` of any name that a typed word may stand for."""
    text = spelling(word)
    return {text, _bare(text)} if "," in text or text.startswith("(") else {text}


def _bare(text: str) -> str:
    text = _TRUTH.sub(lambda word: word[0].title(), text)
    return text.translate(_PUNCTUATION).removeprefix("(").removesuffix(")").removesuffix(",")


def assignments(word: str) -> dict[str, str]:
    """The text for each variable in ``stock=3, due=1``, with or without brackets. Any other word has none."""
    if "=" not in word:
        return {}
    parts = [part.partition("=") for part in _bare(_TYPE.sub("", spelling(word))).split(",")]
    assigned = {name: value for name, _, value in parts if name and value and "=" not in value}
    return assigned if len(assigned) == len(parts) else {}


def is_spelled(value: Any, text: str) -> bool:
    """Whether a variable's value is the one that was typed."""
    if type(value) in (int, float):
        with suppress(ValueError):
            return bool(type(value)(text) == value)
    return _bare(spelling(value)) == _bare(text)


def having(names: Names, assigned: Mapping[str, str]) -> Mask:
    """The names whose variables have these `assignments`."""
    mask = np.ones(len(names), bool)
    for variable, text in assigned.items():
        own = names.variable(variable)
        fits = [is_spelled(value, text) or is_spelled(own.grid.tidy(value), text) for value in own.values]
        mask &= np.array(fits)[own.codes]
    return mask


def find_typed(names: Names, cells: Sequence[Any]) -> Ints:
    """The position of the name that each cell stands for, or -1. The text ``3`` finds the number, ``0,3`` a tuple."""
    positions, by_text = [], None
    for cell, typed in zip(cells, typed_names(cells)):
        found = [] if (exact := names.find(cell)) is None else [exact]
        if typed is not cell and (other := names.find(typed)) is not None and other != exact:
            found.append(other)
        if not found and cell is not None:
            by_text = by_text or _by_text(names)
            texts = spellings(str(cell))
            if names.variables and (assigned := assignments(str(cell))).keys() == set(names.variables):
                texts = {",".join(map(assigned.__getitem__, names.variables))}
            found = [position for text in texts for position in by_text.get(text, ())]
        if not found and (near := names.match(typed)) is not None:
            found = [near]
        if len(found) > 1:
            raise ModelError(f"{quoted(cell)} could be the {names.kind}s {names.mention(found)}. Rename one.")
        positions.append(found[0] if found else -1)
    return np.array(positions, np.int64)


def find_in_any_case(labels: Sequence[Any], names: Names) -> Ints:
    """The position of each label, or -1. Capitals count only between names that differ in nothing else."""
    texts = list(map(folded, names))
    counts = Counter(texts)
    loosely = {text: position for position, text in enumerate(texts) if counts[text] == 1}
    exact = map(names.find, labels)
    return np.array([loosely.get(folded(label), -1) if k is None else k for label, k in zip(labels, exact)], np.int64)


def folded(label: Any) -> str:
    """A name's text without its case."""
    return str(label).casefold()


def _by_text(names: Names) -> dict[str, list[int]]:
    table: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        for text in {spelling(name), spelling(names.tidy(name))}:
            table.setdefault(text, []).append(position)
    return table
