"""Loops over a model's transitions. Those with ``first`` and ``last`` work on one block, so that threads can share.

Indices are unsigned, which spares numba a check for negative ones at every access.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.engine.jit import kernel
from lpmdp.model.dynamics import Dynamics

Index = NDArray[np.uint32]
_ONE = np.uint32(1)
_NO_LEAK = frozen(np.zeros(0))


def fixed(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. numba would compile a kernel again for each mix of writable and read-only arguments."""
    return frozen(np.ascontiguousarray(array).view())


def unsigned(indices: Ints) -> Index:
    return fixed(indices.astype(np.int32, copy=False).view(np.uint32))


def arrays_of(dynamics: Dynamics) -> tuple[Index, Index, Index, Floats, Floats]:
    """The first arguments of the kernels below. ``leak`` is empty if nothing leaks."""
    matrix, leak = dynamics.matrix, _NO_LEAK if dynamics.leak is None else fixed(dynamics.leak)
    return unsigned(dynamics.offsets), unsigned(matrix.indptr), unsigned(matrix.indices), fixed(matrix.data), leak


@kernel
def _dot(ends: Index, columns: Index, data: Floats, row: int, vector: Floats) -> float:
    begin, end = ends[row], ends[row + _ONE]
    total = 0.0
    if end - begin >= 16 and columns[end - _ONE] - columns[begin] == end - begin - _ONE:
        # The row has no gaps, so its indices need not be read and its loop vectorises.
        weights, run = data[begin:end], vector[columns[begin] :]
        for k in range(len(weights)):
            total += weights[k] * run[k]
    else:
        for k in range(begin, end):
            total += data[k] * vector[columns[k]]
    return total


@kernel
def _advantage(
    ends: Index,
    columns: Index,
    data: Floats,
    leak: Floats,
    discount: float,
    reward: Floats,
    values: Floats,
    row: int,
    state: int,
) -> tuple[float, float, float]:
    """One pair's advantage before discounting fades it, the size of its terms, and about its chance of moving."""
    begin, end, own = ends[row], ends[row + _ONE], values[state]
    total = size = 0.0
    away = leak[row] if len(leak) else 0.0
    lost = away * own
    if end - begin >= 16 and columns[end - _ONE] - columns[begin] == end - begin - _ONE:
        weights, run = data[begin:end], values[columns[begin] :]
        for k in range(len(weights)):
            move = weights[k] * (run[k] - own)
            total += move
            size += abs(move)
        away = 1.0
    else:
        for k in range(begin, end):
            move = data[k] * (values[columns[k]] - own)
            total += move
            size += abs(move)
            away += data[k] if columns[k] != state else 0.0
    return reward[row] + discount * (total - lost), abs(reward[row]) + discount * (size + abs(lost)), away


@kernel
def advantages(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    leak: Floats,
    discount: float,
    fade: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    pairs: Index,
    owners: Index,
    result: Floats,
    error: Floats,
    first: int,
    last: int,
) -> None:
    """``fade`` is ``1 - discount``. It is passed in so that the compiler cannot take it apart."""
    for k in range(first, last):
        own = values[owners[k]]
        gain, size, _ = _advantage(ends, columns, data, leak, discount, reward, values, pairs[k], owners[k])
        result[k] = gain - fade * own
        error[k] = rounding * (size + fade * abs(own))


@kernel
def improve(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    leak: Floats,
    discount: float,
    fade: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    caps: Floats,
    drift: float,
    scale: float,
    tie: float,
    current: Ints,
    choice: Ints,
    residual: Floats,
    noise: Floats,
    excess: Floats,
    first: int,
    last: int,
) -> None:
    """Greedy choices, reading only the rows that could win.

    ``caps + drift`` bounds each pair's ``r + discount * P v`` from above, and ``caps`` is lowered wherever a row is
    read. Pairs within rounding of the best are then compared by their accurate advantages. ``scale`` bounds the values
    and the drift. If ``excess`` is not empty it receives a proven bound on every advantage, and choices stay.
    """
    for state in range(np.uint32(first), np.uint32(last)):
        begin, end = offsets[state], offsets[state + _ONE]
        own = values[state]
        kept = np.uint32(current[state]) if len(current) else begin
        if not len(current):
            for row in range(begin, end):
                if caps[row] > caps[kept]:
                    kept = np.uint32(row)
        gain, size, away = _advantage(ends, columns, data, leak, discount, reward, values, kept, state)
        error = rounding * (size + fade * abs(own)) + tie * (away + fade) * abs(own)
        best = gain + discount * own
        caps[kept] = best - drift
        floor = best - 4 * rounding * (abs(best) + scale)
        rival = -np.inf
        for row in range(begin, end):
            if caps[row] + drift >= floor and row != kept:
                q = reward[row] + discount * _dot(ends, columns, data, row, values)
                caps[row] = q - drift
                rival = max(rival, q)
        gain -= fade * own
        top = gain + error
        pick = kept
        if rival >= floor:
            floor = max(floor, rival - 4 * rounding * (abs(rival) + scale))
            bar = np.inf if len(excess) else top
            for row in range(begin, end):
                if caps[row] + drift >= floor and row != kept:
                    other, size, away = _advantage(ends, columns, data, leak, discount, reward, values, row, state)
                    other -= fade * own
                    doubt = rounding * (size + fade * abs(own)) + tie * (away + fade) * abs(own)
                    top = max(top, other + doubt)
                    if other - doubt > bar:
                        pick, gain, error, bar = np.uint32(row), other, doubt, other - doubt
        choice[state] = pick
        residual[state] = gain
        noise[state] = error
        if len(excess):
            excess[state] = top


@kernel
def backup(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    discount: float,
    reward: Floats,
    following: Floats,
    values: Floats,
    choice: Ints,
    offset: int,
    first: int,
    last: int,
) -> None:
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick = -np.inf, offsets[state]
        for row in range(offsets[state], offsets[state + _ONE]):
            q = reward[row] + discount * _dot(ends, columns, data, row, following)
            pick = row if q > best else pick
            best = max(best, q)
        values[state] = best
        choice[state] = pick + offset


@kernel
def sweep(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    leak: Floats,
    discount: float,
    reward: Floats,
    values: Floats,
    backward: bool,
) -> None:
    """One Gauss-Seidel sweep. Each state's own equation is solved, so a rare way out costs no extra sweeps."""
    n = len(values)
    for count in range(n):
        state = np.uint32(n - 1 - count if backward else count)
        best = -np.inf
        for row in range(offsets[state], offsets[state + _ONE]):
            total = 0.0
            away = leak[row] if len(leak) else 0.0
            for k in range(ends[row], ends[row + _ONE]):
                p = data[k] if columns[k] != state else 0.0
                total += p * values[columns[k]]
                away += p
            rate = away if discount == 1 else (1 - discount) + discount * away
            if rate > 0:
                best = max(best, (reward[row] + discount * total) / rate)
        if best > -np.inf:
            values[state] = best


@kernel
def multiply(
    ends: Index,
    columns: Index,
    data: Floats,
    rows: Ints,
    factor: float,
    vector: Floats,
    result: Floats,
    first: int,
    last: int,
) -> None:
    """The product with these rows, or with all if none is given."""
    for k in range(np.uint32(first), np.uint32(last)):
        result[k] = factor * _dot(ends, columns, data, np.uint32(rows[k]) if len(rows) else k, vector)


@kernel
def scatter(ends: Index, columns: Index, data: Floats, rows: Ints, amounts: Floats, result: Floats) -> None:
    """Adds these multiples of these rows to the result."""
    for k in range(len(rows)):
        if amounts[k]:
            for entry in range(ends[rows[k]], ends[rows[k] + 1]):
                result[columns[entry]] += amounts[k] * data[entry]


@kernel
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
    for k in range(first, last):
        source, target = ends[rows[k]], new_ends[k]
        for entry in range(new_ends[k + 1] - target):
            new_columns[target + entry] = columns[source + entry]
            new_data[target + entry] = data[source + entry]
