"""Gathers rows of transitions batch by batch, and keeps equal ones once.

Rows are equal where pairs have one post-decision state, such as the stock after ordering or the wealth after saving.
"""

from math import isqrt

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.model.draft import csr

LEAST_SHARING = 4  # pairs for a typical pair's row: with fewer, the search for equal rows is not repaid
_RECENT = 1 << 17  # places of a cache that spares most rows the dict
_SAMPLE = 4  # times the root of the pairs: rows that are shared by 8 then give 56 repeats, give or take 8


def sample_of(n_pairs: int, least: int = 0) -> Ints:
    """Enough pairs, in order, for `sharing`."""
    size = min(n_pairs, max(_SAMPLE * isqrt(n_pairs), least))
    return np.sort(np.random.default_rng(0).choice(n_pairs, size, replace=False))


def sharing(row_number: Ints, n_pairs: int) -> float:
    """An estimate of how many pairs have a typical pair's row, from the repeats in a sample."""
    counts, size = np.bincount(row_number), len(row_number)
    return 1 + (n_pairs - 1) * float((counts * (counts - 1)).sum()) / max(size * (size - 1), 1)


class RowStore:
    """A CSR matrix that grows in place. It begins with room for ``entries``, which costs nothing until it is used."""

    def __init__(self, n_states: int, entries: int = 0):
        self.n_rows = 0
        self._n_states = n_states
        self._data, self._columns, self._ends = np.empty(entries), np.empty(entries, np.int32), np.zeros(1, np.int64)

    @property
    def n_entries(self) -> int:
        return int(self._ends[self.n_rows])

    def add(self, rows: Sparse) -> Ints:
        """Stores the rows, and returns their numbers."""
        begin, first = self.n_entries, self.n_rows
        self.n_rows += rows.shape[0]
        parts = (self._data, begin, rows.data), (self._columns, begin, rows.indices)
        for array, place, part in (*parts, (self._ends, first + 1, rows.indptr[1:].astype(np.int64) + begin)):
            if place + len(part) > len(array):
                array.resize(max(place + len(part), len(array) + len(array) // 8), refcheck=False)
            array[place : place + len(part)] = part
        return np.arange(first, self.n_rows, dtype=np.int32)

    def matrix(self) -> Sparse:
        """The rows so far, on the store's own arrays. The next `add` may move those, so drop the matrix before it."""
        for array in (self._data, self._columns):
            array.resize(self.n_entries, refcheck=False)
        return csr(self._data, self._columns, self._ends[: self.n_rows + 1], self._n_states)


class DistinctRowStore(RowStore):
    """Rows are hashed by their product with a random vector, and then compared in full."""

    def __init__(self, n_states: int):
        super().__init__(n_states)
        self._weights = 1 + np.random.default_rng(0).random(n_states)
        self._known: dict[float, int] = {}
        self._recent_keys, self._recent_numbers = np.zeros(_RECENT), np.zeros(_RECENT, np.int32)

    def add(self, rows: Sparse) -> Ints:
        keys = rows @ self._weights
        slots = keys.view(np.int64) & (_RECENT - 1)
        number: Ints = self._recent_numbers[slots]
        if len(missed := np.flatnonzero(self._recent_keys[slots] != keys)):
            number[missed] = self._looked_up(rows, missed, keys[missed])
            self._recent_keys[slots[missed]], self._recent_numbers[slots[missed]] = keys[missed], number[missed]
        if len(others := _differing(self.matrix()[number], rows)):
            number[others] = super().add(rows[others])
        return number

    def _looked_up(self, rows: Sparse, chosen: Ints, keys: Floats) -> Ints:
        """The number of the first row with each key, which is stored now if there was none."""
        keys, first, group = np.unique(keys, return_index=True, return_inverse=True)
        number = np.array([self._known.get(key, -1) for key in keys.tolist()], np.int32)
        if len(new := np.flatnonzero(number < 0)):
            new = new[first[new].argsort()]  # in the order of the pairs, so that a pass reads them in sequence
            number[new] = super().add(rows[chosen[first[new]]])
            self._known.update(zip(keys[new].tolist(), number[new].tolist()))
        return number[group]


def _differing(one: Sparse, other: Sparse) -> Ints:
    same = all(np.array_equal(getattr(one, part), getattr(other, part)) for part in ("indptr", "indices", "data"))
    return np.zeros(0, np.intp) if same else np.flatnonzero(np.diff((one != other).indptr))
