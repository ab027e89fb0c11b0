"""Compiled products of a CSR matrix, or of some of its rows, with a vector."""

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.backends.jit import copy_entries, lean_kernel, prefetch, scalar_kernel
from lpmdp.backends.views import ONE, Index, Rows

ALL_ROWS = frozen(np.zeros(0, np.uint32))
WIDE_ROW = 16  # entries from which a row is summed by vector code
CACHE_LINE = 8  # float64 entries in a cache line
_AHEAD = 8  # rows between a prefetch and its use
_ENTRIES_AHEAD = 512  # the same in entries, for rows that are read in order: about the latency of memory


@lean_kernel
def multiply(
    ends: Index,
    columns: Index,
    data: Floats,
    rows: Index,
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
            prefetch_listed((ends, columns, data), rows, np.int64(k))
            result[k] = factor * row_dot(ends, columns, data, np.uint64(rows[k]) if len(rows) else k, vector, True)
    if identity_factor:
        for k in range(np.uint32(first), np.uint32(last)):
            result[k] += identity_factor * vector[k]


@scalar_kernel
def next_term(
    ends: Index,
    columns: Index,
    data: Floats,
    factor: float,
    term: Floats,
    total: Floats,
    result: Floats,
    first: int,
    last: int,
) -> tuple[float, float]:
    """``total += term`` and ``result = factor * P @ term``, in one pass. Returns the least and greatest result."""
    low, high = np.inf, -np.inf
    long_rows = len(data) >= CACHE_LINE * len(ends)
    for k in range(np.uint32(first), np.uint32(last)):
        if long_rows:
            prefetch_following(ends, columns, data, k)
        total[k] += term[k]
        result[k] = entry = factor * row_dot(ends, columns, data, k, term, long_rows)
        low, high = entry if entry < low else low, entry if entry > high else high
    return low, high


@lean_kernel
def multiply_matrix(
    ends: Index,
    columns: Index,
    data: Floats,
    rows: Index,
    factor: float,
    matrix: Floats,
    result: Floats,
    first: int,
    last: int,
) -> None:
    """``result = factor * P[rows] @ matrix``."""
    for k in range(np.uint32(first), np.uint32(last)):
        row = np.uint32(rows[k])
        for j in range(matrix.shape[1]):
            result[k, j] = 0.0
        for entry in range(ends[row], ends[row + ONE]):
            weight, column = factor * data[entry], columns[entry]
            for j in range(matrix.shape[1]):
                result[k, j] += weight * matrix[column, j]


@lean_kernel
def scatter(
    ends: Index, columns: Index, data: Floats, rows: Index, factor: float, amounts: Floats, result: Floats
) -> None:
    """``result += factor * amounts @ P[rows]``. Empty ``rows`` means all rows."""
    for k in range(len(amounts)):
        row, amount = np.uint32(rows[k] if len(rows) else k), factor * amounts[k]
        for entry in range(ends[row], ends[row + ONE]):
            result[columns[entry]] += amount * data[entry]


@lean_kernel
def replace_rows(
    source: Rows,
    old: Rows,
    places: Index,
    rows: Index,
    new_ends: Index,
    new_columns: Index,
    new_data: Floats,
    first: int,
    last: int,
) -> None:
    """Copies the matrix ``old``, with row ``rows[k]`` of ``source`` at ``places[k]``. The places ascend.

    Step ``k`` copies the old rows that come just before ``places[k]``, so there is one more step than there are places.
    """
    ends, columns, data = source
    old_ends, old_columns, old_data = old
    for k in range(first, last):
        begin, end = places[k - 1] + 1 if k else 0, places[k] if k < len(places) else len(new_ends) - 1
        if begin < end:
            count = new_ends[end] - new_ends[begin]
            copy_entries(new_columns, new_ends[begin], old_columns, old_ends[begin], count)
            copy_entries(new_data, new_ends[begin], old_data, old_ends[begin], count)
        if k < len(places):
            prefetch_listed(source, rows, k)
            count = new_ends[end + 1] - new_ends[end]
            copy_entries(new_columns, new_ends[end], columns, ends[rows[k]], count)
            copy_entries(new_data, new_ends[end], data, ends[rows[k]], count)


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
def prefetch_listed(matrix: Rows, rows: Index, k: int) -> None:
    """Prefetches the rows that follow ``rows[k]``. Rows picked from a large model miss every cache."""
    ends, columns, data = matrix
    if len(data) > WIDE_ROW * len(rows) and k + 2 * _AHEAD < len(rows):
        prefetch(ends, rows[np.uint64(k + 2 * _AHEAD)])
        begin = ends[rows[np.uint64(k + _AHEAD)]]
        prefetch(columns, begin)
        prefetch(columns, begin + CACHE_LINE)
        prefetch(data, begin)
        prefetch(data, begin + CACHE_LINE)


@lean_kernel
def prefetch_following(ends: Index, columns: Index, data: Floats, row: int) -> None:
    """Prefetches the entries some rows ahead. The hardware prefetcher lags while it waits for scattered values."""
    for entry in range(ends[row] + _ENTRIES_AHEAD, ends[row + ONE] + _ENTRIES_AHEAD, CACHE_LINE):
        prefetch(data, entry)
        prefetch(columns, entry)
