"""Finds the pairs that have the same row of transitions, in a model that was given a row for each pair.

A backup then costs the entries of the distinct rows, and one step for each pair. Rows are hashed, and then compared in
full. `lpmdp.model.row_store` does the same while a model is built from its variables.
"""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.blocks import Blocks, run, split
from lpmdp.backends.jit import lean_kernel, same_entries
from lpmdp.backends.views import ONE, Index, rows_of, unsigned
from lpmdp.linalg.products import prefetch_following
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.row_store import sample_of, sharing

_LEAST_SHARING = 8  # pairs for each distinct row: with fewer, a solve does not repay the pass that finds them
_PROBES = 8  # places of the hash table that are tried before a row is taken to be new
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing
_HALF_WORD = np.uint64(32)

_found: WeakKeyDictionary[Dynamics, Dynamics | None] = WeakKeyDictionary()


def with_shared_rows(dynamics: Dynamics) -> Dynamics:
    """The same model with equal rows stored once, unless few pairs share a row. A model is searched once."""
    if dynamics.row_number is None and dynamics not in _found:
        _found[dynamics] = _shared(dynamics)
    return _found.get(dynamics) or dynamics


def _shared(dynamics: Dynamics) -> Dynamics | None:
    n, sample = dynamics.n_pairs, sample_of(dynamics.n_pairs)
    if sharing(_numbered(dynamics, sample, [(0, len(sample))], 2 * len(sample))[1], n) < _LEAST_SHARING:
        return None
    distinct, number = _numbered(dynamics, np.arange(n, dtype=np.int32), split(n, dynamics.n_entries), n // 2)
    shared = replace(dynamics, stored=dynamics.rows(distinct), row_number=number)
    return shared if shared.saves_half else None


def _numbered(dynamics: Dynamics, rows: Ints, blocks: Blocks, table_size: int) -> tuple[Ints, Ints]:
    """``distinct`` and ``number``, such that pair ``rows[i]`` has the row of pair ``distinct[number[i]]``."""
    ends, columns, data = rows_of(dynamics.matrix)
    table, (distinct, number) = np.zeros(table_size + 1, np.uint32), np.empty((2, len(rows)), np.uint32)
    counts = run(
        _number_rows, blocks, ends, columns, data, data.view(np.uint64), unsigned(rows), table, distinct, number
    )
    before = 0
    for (first, last), count in zip(blocks, counts):  # each block has numbered its rows from its own start
        if first > before:
            distinct[before : before + count] = distinct[first : first + count]
            number[first:last] -= first - before
        before += count
    return distinct[:before].astype(np.intp), number.astype(np.int32)


@lean_kernel
def _number_rows(
    ends: Index,
    columns: Index,
    data: Floats,
    bits: Ints,
    rows: Index,
    table: Index,
    distinct: Index,
    number: Index,
    first: int,
    last: int,
) -> int:
    """Numbers the distinct ``rows`` from ``first`` on, and returns how many there are.

    The block has its share of the hash table, which holds one more than each number.
    """
    base = len(table) * first // len(rows)
    size, count = len(table) * last // len(rows) - base, first
    for k in range(np.uint32(first), np.uint32(last)):
        begin, end = np.uint64(ends[rows[k]]), np.uint64(ends[rows[k] + ONE])
        prefetch_following(ends, columns, data, np.uint64(rows[k]))
        key = end - begin
        if end > begin:
            key = ((key * _MIX + columns[begin]) * _MIX + columns[end - ONE]) * _MIX
            key = ((key + bits[begin]) * _MIX + bits[end - ONE]) * _MIX
        place: Any = np.int64((key >> _HALF_WORD) * np.uint64(size) >> _HALF_WORD)
        found: Any = count
        for slot in range(base + place, base + min(place + _PROBES, size)):
            if not table[slot]:
                table[slot] = count + 1
                break
            other = distinct[table[slot] - ONE]
            start, width = ends[other], end - begin
            same = ends[other + ONE] - start == width and same_entries(columns, begin, columns, start, width)
            if same and same_entries(data, begin, data, start, width):
                found = np.int64(table[slot]) - 1
                break
        number[k] = found
        if found == count:
            distinct[count], count = rows[k], count + 1
    return count - first
