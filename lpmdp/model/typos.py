"""Finds names in a table that differ only in capitals or spaces, and so may be one name typed in two ways."""

import unicodedata
from collections.abc import Callable
from itertools import combinations

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError
from lpmdp.model.draft import starts
from lpmdp.model.names import Names, quoted

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))  # spaces of no width, which str.split keeps
_COMPARED = 64  # names that are spelled alike, beyond which case is plainly part of the names


def spelled_alike(names: Names) -> list[list[int]]:
    """The positions of each group of names that differ only in capitals or spaces."""
    if not any(isinstance(name, str) for name in names):
        return []
    texts = (
        text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
        for text in map(str, names)
    )
    keys = ["".join(text.casefold().split()) for text in texts]
    if len(set(keys)) == len(keys):
        return []
    groups: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        groups.setdefault(key, []).append(position)
    return [group for group in groups.values() if len(group) > 1]


def require_one_spelling(names: Names, own: Ints, other: Ints, place: Callable[[int], str], any_sum: bool) -> None:
    """Raises if two states that are spelled alike share no action, or two such actions share no state.

    Those that do share one cannot be the same, since a pair's probabilities would then sum to 2. Rates and counts
    have ``any_sum``. Pair ``i`` has the name ``own[i]`` of this kind and ``other[i]`` of the other kind, and begins in
    ``place(i)``.
    """
    groups = [group for group in spelled_alike(names) if len(group) <= _COMPARED]
    if not groups:
        return
    order, offsets = np.argsort(own, kind="stable"), starts(np.bincount(own, minlength=len(names)))
    for group in groups:
        pairs = [order[offsets[name] : offsets[name + 1]] for name in group]
        partners = [(rows[0], set(other[rows].tolist())) for rows in pairs if len(rows)]
        for (first, firsts), (second, seconds) in combinations(partners, 2):
            if any_sum or firsts.isdisjoint(seconds):
                raise ModelError(
                    f"The {names.kind}s {quoted(names[own[first]])} ({place(first)}) and {quoted(names[own[second]])} "
                    f"({place(second)}) differ only in capitals or spaces. Spell them alike. If they do differ, give "
                    "exact_names=True, or add a column 'model:exact_names' that holds true."
                )
