"""Loops over a model's transitions. Those with ``first`` and ``last`` work on one block, so that threads can share.

Indices are unsigned, which spares numba a check for negative ones at every access.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Sparse, frozen
from lpmdp.backends.jit import lean_kernel, prefetch, scalar_kernel
from lpmdp.model.dynamics import Dynamics
from lpmdp.tolerances import NOISE, UNDERFLOW

Index = NDArray[np.uint32]
_ONE = np.uint32(1)
_AHEAD = 8
_WIDE = 16
_LINE = 8  # entries in a line of the cache
NO_ROWS = frozen(np.zeros(0, np.intp))
_NO_TERMINATION = frozen(np.zeros(0))


def fixed(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. numba would compile a kernel again for each mix of writable and read-only arguments."""
    return frozen(np.ascontiguousarray(array).view())


def unsigned(indices: Ints) -> Index:
    return fixed(indices.astype(np.int32, copy=False).view(np.uint32))


def rows_of(matrix: Sparse) -> tuple[Index, Index, Floats]:
    return unsigned(matrix.indptr), unsigned(matrix.indices), fixed(matrix.data)


def arrays_of(dynamics: Dynamics) -> tuple[Index, Index, Index, Floats, Floats]:
    """The first arguments of the kernels below. ``termination`` is empty if nothing leaks."""
    termination = _NO_TERMINATION if dynamics.termination is None else fixed(dynamics.termination)
    return unsigned(dynamics.offsets), *rows_of(dynamics.matrix), termination


@lean_kernel
def _look_ahead(ends: Index, columns: Index, data: Floats, rows: Ints, k: int) -> None:
    """Starts loading the rows that follow ``rows[k]``. Rows picked from a large model miss every cache."""
    if len(data) > 24 * len(rows) and k + 2 * _AHEAD < len(rows):
        prefetch(ends, rows[k + 2 * _AHEAD])
        begin = ends[rows[k + _AHEAD]]
        prefetch(columns, begin)
        prefetch(columns, begin + 9)
        prefetch(data, begin)
        prefetch(data, begin + 8)


@lean_kernel
def _read_on(ends: Index, columns: Index, data: Floats, row: int) -> None:
    """Starts loading what comes some rows later. While it waits for scattered values, a processor forgets to."""
    if len(data) >= _LINE * len(ends):
        prefetch(data, ends[row] + 128)
        prefetch(data, ends[row] + 136)
        prefetch(columns, ends[row] + 192)


@lean_kernel
def _eager(ends: Index, begin: int, end: int, contested: float) -> bool:
    """Whether to read all of a state's rows: a mispredicted skip costs as much as reading forty entries."""
    return bool(40 * contested > 0.6 * (ends[end] - ends[begin]) and contested < 0.9 * (end - begin))


@lean_kernel
def _wide_dot(columns: Index, data: Floats, begin: int, end: int, vector: Floats) -> float:
    total = 0.0
    if columns[end - _ONE] - columns[begin] == end - begin - _ONE:  # no gaps, so the indices need not be read
        weights, run = data[begin:end], vector[columns[begin] :]
        for k in range(len(weights)):
            total += weights[k] * run[k]
    else:
        for k in range(begin, end):
            total += data[k] * vector[columns[k]]
    return total


@scalar_kernel
def _dot(ends: Index, columns: Index, data: Floats, row: int, vector: Floats, wide: bool) -> float:
    """One row's product. Where rows are known not to be ``wide``, leaving out the test below saves a third."""
    begin, end = ends[row], ends[row + _ONE]
    if wide and end - begin >= _WIDE:
        return float(_wide_dot(columns, data, begin, end, vector))
    total = 0.0
    for k in range(begin, end):
        total += data[k] * vector[columns[k]]
    return total


@lean_kernel
def _moves(weights: Floats, run: Floats, own: float) -> tuple[float, float, bool]:
    """The sums of `_advantage` for a row with no gaps."""
    total, size, uneven = 0.0, 0.0, False
    for k in range(len(weights)):
        move = weights[k] * (run[k] - own)
        total += move
        size += abs(move)
        uneven |= run[k] != own
    return total, size, uneven


@scalar_kernel
def _advantage(
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
    discount: float,
    reward: Floats,
    values: Floats,
    row: int,
    state: int,
) -> tuple[float, float, float]:
    """One pair's advantage before discounting fades it, the size of its terms, and about its chance of moving."""
    begin, end, own = ends[row], ends[row + _ONE], values[state]
    total, size, uneven = 0.0, 0.0, False
    away = termination[row] if len(termination) else 0.0
    lost, leaving = away * own, (away != 0) & (own != 0)
    if end - begin >= _WIDE and columns[end - _ONE] - columns[begin] == end - begin - _ONE:
        (total, size, uneven), away = _moves(data[begin:end], values[columns[begin] :], own), 1.0
    else:
        for k in range(begin, end):
            move = data[k] * (values[columns[k]] - own)
            total += move
            size += abs(move)
            uneven |= values[columns[k]] != own
            away += data[k] * (columns[k] != state)
    return (
        reward[row] + discount * (total - lost),
        abs(reward[row]) + discount * (size + abs(lost) + UNDERFLOW * (uneven | leaving)),
        away,
    )


@lean_kernel
def advantages(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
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
        gain, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, pairs[k], owners[k])
        result[k] = gain - fade * own
        error[k] = rounding * (size + fade * abs(own))


@lean_kernel
def improve(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
    discount: float,
    fade: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    caps: Floats,
    drift: float,
    scale: float,
    current: Ints,
    choice: Ints,
    residual: Floats,
    noise: Floats,
    first: int,
    last: int,
) -> None:
    """Greedy choices, reading only the rows that could win.

    ``caps + drift`` bounds each pair's ``r + discount * P v`` from above, and ``caps`` is lowered wherever a row is
    read. Pairs within rounding of the best are then compared by their accurate advantages. ``scale`` bounds the values
    and the drift.
    """
    contested = 0.0
    for state in range(np.uint32(first), np.uint32(last)):
        _look_ahead(ends, columns, data, current, state)
        begin, end, own, kept = offsets[state], offsets[state + _ONE], values[state], np.uint32(current[state])
        gain, size, away = _advantage(ends, columns, data, termination, discount, reward, values, kept, state)
        error = rounding * (size + fade * abs(own)) + NOISE * (away + fade) * abs(own)
        best, rival, pick = gain + discount * own, -np.inf, kept
        floor = best - 4 * rounding * (abs(best) + scale)
        eager, open_rows = _eager(ends, begin, end, contested), 0
        for row in range(begin, end):
            hopeful = caps[row] + drift >= floor
            open_rows += hopeful
            if eager:
                _read_on(ends, columns, data, row)
            if eager | hopeful:
                q = (
                    reward[row] + discount * _dot(ends, columns, data, row, values, True)
                    if eager or row != kept
                    else best
                )
                caps[row] = q - drift
                rival = max(rival, q if row != kept else -np.inf)
        contested += (open_rows - 1 - contested) / 16
        gain -= fade * own
        if rival >= floor:
            floor, bar = max(floor, rival - 4 * rounding * (abs(rival) + scale)), gain + error
            for row in range(begin, end):
                if caps[row] + drift >= floor and row != kept:
                    other, size, away = _advantage(
                        ends, columns, data, termination, discount, reward, values, row, state
                    )
                    other -= fade * own
                    error_bound = rounding * (size + fade * abs(own)) + NOISE * (away + fade) * abs(own)
                    if other - error_bound > bar:
                        pick, gain, error, bar = np.uint32(row), other, error_bound, other - error_bound
        choice[state], residual[state], noise[state] = pick, gain, error


@lean_kernel
def residuals(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
    discount: float,
    fade: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    most: float,
    scale: float,
    choice: Ints,
    excess: Floats,
    shortfall: Floats,
    first: int,
    last: int,
) -> None:
    """Bounds every advantage from above, and the chosen pair's from below. ``most`` bounds ``discount * P v``.

    A pair is passed over only if it is worse than the chosen one by more than rounding could explain.
    """
    contested = 0.0
    for state in range(np.uint32(first), np.uint32(last)):
        _look_ahead(ends, columns, data, choice, state)
        begin, end, own, kept = offsets[state], offsets[state + _ONE], values[state], np.uint32(choice[state])
        gain, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, kept, state)
        error, best = rounding * (size + fade * abs(own)), gain + discount * own
        floor = best - 4 * rounding * (abs(best) + scale)
        top, shortfall[state] = gain - fade * own + error, gain - fade * own - error
        eager, open_rows = _eager(ends, begin, end, contested), 0
        for row in range(begin, end):
            hopeful = reward[row] + most >= floor
            open_rows += hopeful
            if eager:
                _read_on(ends, columns, data, row)
            if eager | hopeful:  # noqa: SIM102
                if (reward[row] + discount * _dot(ends, columns, data, row, values, True) >= floor) & (row != kept):
                    other, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, row, state)
                    top = max(top, other - fade * own + rounding * (size + fade * abs(own)))
        contested += (open_rows - 1 - contested) / 16
        excess[state] = top


@lean_kernel
def _best(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    discount: float,
    reward: Floats,
    following: Floats,
    state: int,
    wide: bool,
) -> tuple[float, int]:
    best, pick = -np.inf, offsets[state]
    for row in range(offsets[state], offsets[state + _ONE]):
        if wide:
            _read_on(ends, columns, data, row)
        q = reward[row] + discount * _dot(ends, columns, data, row, following, wide)
        pick, best = (row, q) if q > best else (pick, best)
    return best, pick


@lean_kernel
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
    if len(data) < _LINE * len(ends):
        for state in range(np.uint32(first), np.uint32(last)):
            values[state], pick = _best(offsets, ends, columns, data, discount, reward, following, state, False)
            choice[state] = pick + offset
    else:
        for state in range(np.uint32(first), np.uint32(last)):
            values[state], pick = _best(offsets, ends, columns, data, discount, reward, following, state, True)
            choice[state] = pick + offset


@lean_kernel
def plain_backup(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    discount: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    caps: Floats,
    current: Ints,
    choice: Ints,
    residual: Floats,
    noise: Floats,
    first: int,
    last: int,
) -> None:
    """`improve` by a plain backup, which takes a third of the time but loses digits. It leaves ``caps`` exact."""
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick, kept = -np.inf, offsets[state], np.uint32(current[state])
        for row in range(offsets[state], offsets[state + _ONE]):
            caps[row] = q = reward[row] + discount * _dot(ends, columns, data, row, values, True)
            pick, best = (row, q) if q > best else (pick, best)
        choice[state] = pick if best - caps[kept] > 2 * rounding * abs(best) else kept
        residual[state], noise[state] = best - values[state], NOISE * abs(best)


@lean_kernel
def argmax(offsets: Index, per_pair: Floats, choice: Ints, first: int, last: int) -> None:
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick = -np.inf, offsets[state]
        for row in range(offsets[state], offsets[state + _ONE]):
            pick, best = (row, per_pair[row]) if per_pair[row] > best else (pick, best)
        choice[state] = pick


@scalar_kernel
def sweep(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
    discount: float,
    reward: Floats,
    values: Floats,
    order: Index,
    cuts: Index,
    most: int,
    tolerance: float,
    enough: float,
) -> None:
    """Gauss-Seidel sweeps over each range of ``order`` in turn, while the change is falling quickly and is above both
    ``enough`` and ``tolerance`` times the values. Each state's own equation is solved, however rarely it is left.
    """
    for part in range(len(cuts) - 1):
        pace = np.inf
        for count in range(most if cuts[part + 1] - cuts[part] > 1 else 1):
            change, excess = 0.0, -1.0
            for place in range(cuts[part], cuts[part + 1]):
                state = order[place]
                if most > 1 and place + 12 < len(order):  # such an order jumps about in memory
                    prefetch(offsets, order[place + 12])
                    prefetch(ends, offsets[order[place + 8]])
                    prefetch(reward, offsets[order[place + 8]])
                    prefetch(data, ends[offsets[order[place + 4]]])
                    prefetch(columns, ends[offsets[order[place + 4]]])
                best = -np.inf
                for row in range(offsets[state], offsets[state + _ONE]):
                    total = 0.0
                    away = termination[row] if len(termination) else 0.0
                    for k in range(ends[row], ends[row + _ONE]):
                        p = data[k] * (columns[k] != state)
                        total += p * values[columns[k]]
                        away += p
                    rate = away if discount == 1 else (1 - discount) + discount * away
                    if rate > 0:
                        best = max(best, (reward[row] + discount * total) * (1 / rate))
                if best > -np.inf:
                    moved, values[state] = abs(best - values[state]), best
                    change += moved
                    excess = max(excess, moved - enough - tolerance * abs(best))
            pace = 4 * change if count == 0 else 0.7 * pace
            if excess <= 0 or change > pace:
                break


@lean_kernel
def multiply(
    ends: Index,
    columns: Index,
    data: Floats,
    rows: Ints,
    factor: float,
    own: float,
    vector: Floats,
    result: Floats,
    first: int,
    last: int,
) -> None:
    """``factor`` times the product with these rows, or with all if none is given, plus ``own`` times the vector."""
    if not len(rows) and len(data) < _WIDE * len(ends):
        for k in range(np.uint32(first), np.uint32(last)):
            result[k] = factor * _dot(ends, columns, data, k, vector, False)
    else:
        for k in range(np.uint32(first), np.uint32(last)):
            _look_ahead(ends, columns, data, rows, k)
            result[k] = factor * _dot(ends, columns, data, np.uint32(rows[k]) if len(rows) else k, vector, True)
    if own:
        for k in range(np.uint32(first), np.uint32(last)):
            result[k] += own * vector[k]


@lean_kernel
def scatter(
    ends: Index, columns: Index, data: Floats, rows: Ints, factor: float, amounts: Floats, result: Floats
) -> None:
    """Adds to the result these multiples of these rows, or of all if none is given."""
    for k in range(len(amounts)):
        row, amount = np.uint32(rows[k] if len(rows) else k), factor * amounts[k]
        for entry in range(ends[row], ends[row + _ONE]):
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
    for k in range(first, last):
        _look_ahead(ends, columns, data, rows, k)
        source, target = ends[rows[k]], new_ends[k]
        for entry in range(new_ends[k + 1] - target):
            new_columns[target + entry] = columns[source + entry]
            new_data[target + entry] = data[source + entry]
