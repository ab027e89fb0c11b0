"""Compiled products of a CSR matrix, or of some of its rows, with a vector."""

import numpy as np

from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.backends.jit import lean_kernel, prefetch, scalar_kernel
from lpmdp.backends.views import ONE, Index

ALL_ROWS = frozen(np.zeros(0, np.intp))
WIDE_ROW = 16  # entries from which a row is summed by vector code
CACHE_LINE = 8  # float64 entries in a cache line
_AHEAD = 8  # rows between a prefetch and its use
_ENTRIES_AHEAD = _AHEAD * WIDE_ROW


@lean_kernel
def multiply(
    ends: Index,
    columns: Index,
    data: Floats,
    rows: Ints,
    factor: float,
    identity_factor: float,
    vector: Floats,
    result: Floats,
    first: int,
    last: int,
) -> None:
    """``result = factor * P[rows] @ vector + identity_factor * vector``. Empty ``rows`` means all rows."""
    if not len(rows) and len(data) < WIDE_ROW * len(ends):
        for k in range(np.uint32(first), np.uint32(last)):
            result[k] = factor * row_dot(ends, columns, data, k, vector, False)
    else:
        for k in range(np.uint32(first), np.uint32(last)):
            prefetch_selected(ends, columns, data, rows, k)
            result[k] = factor * row_dot(ends, columns, data, np.uint64(rows[k]) if len(rows) else k, vector, True)
    if identity_factor:
        for k in range(np.uint32(first), np.uint32(last)):
            result[k] += identity_factor * vector[k]


@lean_kernel
def scatter(
    ends: Index, columns: Index, data: Floats, rows: Ints, factor: float, amounts: Floats, result: Floats
) -> None:
    """``result += factor * amounts @ P[rows]``. Empty ``rows`` means all rows."""
    for k in range(len(amounts)):
        row, amount = np.uint32(rows[k] if len(rows) else k), factor * amounts[k]
        for entry in range(ends[row], ends[row + ONE]):
            result[columns[entry]] += amount * data[entry]


@lean_kernel
def copy_rows(
    ends: Index,
    columns: Index,
    data: Floats,
    rows: Ints,
    new_ends: Index,
    new_columns: Index,
    new_data: Floats,
    first: int,
    last: int,
) -> None:
    for k in range(np.uint32(first), np.uint32(last)):
        prefetch_selected(ends, columns, data, rows, k)
        source, target = ends[rows[k]], new_ends[k]
        for entry in range(new_ends[k + ONE] - target):
            new_columns[target + entry] = columns[source + entry]
            new_data[target + entry] = data[source + entry]


@scalar_kernel
def row_dot(ends: Index, columns: Index, data: Floats, row: int, vector: Floats, wide: bool) -> float:
    """One row's product with the vector. If no row is ``wide``, leaving out the test of width saves a third."""
    begin, end = ends[row], ends[row + ONE]
    if wide and end - begin >= WIDE_ROW:
        return float(_wide_dot(columns, data, begin, end, vector))
    total = 0.0
    for k in range(begin, end):
        total += data[k] * vector[columns[k]]
    return total


@lean_kernel
def _wide_dot(columns: Index, data: Floats, begin: int, end: int, vector: Floats) -> float:
    total = 0.0
    # Consecutive columns, so the indices need not be read.
    if columns[end - ONE] - columns[begin] == end - begin - ONE:
        weights, run = data[begin:end], vector[columns[begin] :]
        for k in range(len(weights)):
            total += weights[k] * run[k]
    else:
        for k in range(begin, end):
            total += data[k] * vector[columns[k]]
    return total


@lean_kernel
def prefetch_selected(ends: Index, columns: Index, data: Floats, rows: Ints, k: int) -> None:
    """Prefetches the rows that follow ``rows[k]``. Rows picked from a large model miss every cache."""
    if len(data) > WIDE_ROW * len(rows) and k + 2 * _AHEAD < len(rows):
        prefetch(ends, rows[k + 2 * _AHEAD])
        begin = ends[rows[k + _AHEAD]]
        prefetch(columns, begin)
        prefetch(columns, begin + CACHE_LINE)
        prefetch(data, begin)
        prefetch(data, begin + CACHE_LINE)


@lean_kernel
def prefetch_following(ends: Index, columns: Index, data: Floats, row: int) -> None:
    """Prefetches the entries some rows ahead. The hardware prefetcher lags while it waits for scattered values."""
    if len(data) >= CACHE_LINE * len(ends):
        prefetch(data, ends[row] + _ENTRIES_AHEAD)
        prefetch(data, ends[row] + _ENTRIES_AHEAD + CACHE_LINE)
        prefetch(columns, ends[row] + _ENTRIES_AHEAD + _ENTRIES_AHEAD // 2)
