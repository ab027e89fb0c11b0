"""Finds the pairs that have the same row of transitions, so that a backup takes each product once.

They are the pairs with one post-decision state, such as the stock after ordering or the wealth after saving. A backup
then costs the entries of the distinct rows, and one step for each pair. Rows are hashed, and then compared in full.
"""

from math import isqrt
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.blocks import Blocks, run, split
from lpmdp.backends.jit import lean_kernel, same_entries
from lpmdp.backends.views import ONE, Index, fixed, rows_of, unsigned
from lpmdp.linalg.products import prefetch_following
from lpmdp.model.dynamics import Dynamics

_LEAST_SHARING = 8  # pairs for each distinct row: with fewer, a solve does not repay the pass that finds them
_SAMPLE = 4  # times the root of the pairs: rows that are shared by 8 then give 56 repeats, give or take 8
_PROBES = 8  # places of the hash table that are tried before a row is taken to be new
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing
_HALF_WORD = np.uint64(32)


class SharedRows(NamedTuple):
    """Pair ``i`` has the same row as the pair ``distinct[number[i]]``."""

    distinct: Ints
    number: Index


_found: WeakKeyDictionary[Dynamics, SharedRows | None] = WeakKeyDictionary()


def shared_rows(dynamics: Dynamics) -> SharedRows | None:
    """``None`` if a sample shows that few pairs share a row. A model is searched once."""
    if dynamics not in _found:
        n = dynamics.n_pairs
        blocks = split(n, dynamics.matrix.nnz)
        worthwhile = _sharing(dynamics) >= _LEAST_SHARING
        _found[dynamics] = _numbered(dynamics, np.arange(n, dtype=np.int32), blocks, n // 2) if worthwhile else None
    return _found[dynamics]


def _sharing(dynamics: Dynamics) -> float:
    """An estimate of how many pairs have a typical pair's row, from the repeats in a sample."""
    n = dynamics.n_pairs
    sample = np.sort(np.random.default_rng(0).choice(n, min(n, _SAMPLE * isqrt(n)), replace=False))
    counts = np.bincount(_numbered(dynamics, sample, [(0, len(sample))], 2 * len(sample)).number)
    return 1 + (n - 1) * float((counts * (counts - 1)).sum()) / max(len(sample) * (len(sample) - 1), 1)


def _numbered(dynamics: Dynamics, rows: Ints, blocks: Blocks, table_size: int) -> SharedRows:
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
    return SharedRows(distinct[:before].astype(np.intp), fixed(number))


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
