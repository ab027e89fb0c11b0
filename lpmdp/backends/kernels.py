"""The compiled loops over a model's transitions: Bellman backups, advantages, Gauss-Seidel sweeps and products.

The transitions arrive as CSR arrays (``ends``, ``columns``, ``data``) with a row for each pair, and state ``s`` has the
rows ``offsets[s]:offsets[s + 1]``. A kernel with ``first`` and ``last`` works on that block alone, so that threads can
share the work. Indices are unsigned, which spares numba a check for negative ones at every access.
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
_AHEAD = 8  # rows between a prefetch and its use
_WIDE = 16  # entries from which a row is summed by vector code
_CACHE_LINE = 8  # float64 entries in a cache line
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
    """The first arguments of the kernels below. ``termination`` is empty if no pair can end the episode."""
    termination = _NO_TERMINATION if dynamics.termination is None else fixed(dynamics.termination)
    return unsigned(dynamics.offsets), *rows_of(dynamics.matrix), termination


@lean_kernel
def _prefetch_selected(ends: Index, columns: Index, data: Floats, rows: Ints, k: int) -> None:
    """Prefetches the rows that follow ``rows[k]``. Rows picked from a large model miss every cache."""
    if len(data) > 24 * len(rows) and k + 2 * _AHEAD < len(rows):
        prefetch(ends, rows[k + 2 * _AHEAD])
        begin = ends[rows[k + _AHEAD]]
        prefetch(columns, begin)
        prefetch(columns, begin + 9)
        prefetch(data, begin)
        prefetch(data, begin + 8)


@lean_kernel
def _prefetch_following(ends: Index, columns: Index, data: Floats, row: int) -> None:
    """Prefetches the entries some rows ahead. The hardware prefetcher lags while it waits for scattered values."""
    if len(data) >= _CACHE_LINE * len(ends):
        prefetch(data, ends[row] + 128)
        prefetch(data, ends[row] + 136)
        prefetch(columns, ends[row] + 192)


@lean_kernel
def _reads_all_rows(ends: Index, begin: int, end: int, mean_rivals: float) -> bool:
    """Whether to read all of a state's rows rather than skip the eliminated ones.

    A mispredicted skip costs as much as reading forty entries. ``mean_rivals`` is a moving average, over recent states,
    of the number of pairs besides the current one that survived elimination.
    """
    return bool(40 * mean_rivals > 0.6 * (ends[end] - ends[begin]) and mean_rivals < 0.9 * (end - begin))


@lean_kernel
def _wide_dot(columns: Index, data: Floats, begin: int, end: int, vector: Floats) -> float:
    total = 0.0
    # Consecutive columns, so the indices need not be read.
    if columns[end - _ONE] - columns[begin] == end - begin - _ONE:
        weights, run = data[begin:end], vector[columns[begin] :]
        for k in range(len(weights)):
            total += weights[k] * run[k]
    else:
        for k in range(begin, end):
            total += data[k] * vector[columns[k]]
    return total


@scalar_kernel
def _dot(ends: Index, columns: Index, data: Floats, row: int, vector: Floats, wide: bool) -> float:
    """One row's product with the vector. If no row is ``wide``, leaving out the test of width saves a third."""
    begin, end = ends[row], ends[row + _ONE]
    if wide and end - begin >= _WIDE:
        return float(_wide_dot(columns, data, begin, end, vector))
    total = 0.0
    for k in range(begin, end):
        total += data[k] * vector[columns[k]]
    return total


@lean_kernel
def _consecutive_sums(weights: Floats, run: Floats, own: float) -> tuple[float, float, bool]:
    """The sums of `_advantage` for a row with consecutive columns."""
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
    """One pair's advantage, without the term ``-(1 - discount) * v`` that all of a state's pairs share.

    Also returns the absolute sum of its terms, which scales the rounding error, and the probability of leaving the
    state. That is taken as 1 for a wide row with consecutive columns.
    """
    begin, end, own = ends[row], ends[row + _ONE], values[state]
    total, size, uneven = 0.0, 0.0, False
    away = termination[row] if len(termination) else 0.0
    lost, leaving = away * own, (away != 0) & (own != 0)
    if end - begin >= _WIDE and columns[end - _ONE] - columns[begin] == end - begin - _ONE:
        (total, size, uneven), away = _consecutive_sums(data[begin:end], values[columns[begin] :], own), 1.0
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
    discount_gap: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    pairs: Index,
    states: Index,
    result: Floats,
    error: Floats,
    first: int,
    last: int,
) -> None:
    """Fills in the advantages of these pairs, and a bound on the rounding error of each.

    ``discount_gap`` is ``1 - discount``. It is passed in so that the compiler cannot reassociate the subtraction.
    """
    for k in range(first, last):
        own = values[states[k]]
        gain, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, pairs[k], states[k])
        result[k] = gain - discount_gap * own
        error[k] = rounding * (size + discount_gap * abs(own))


@lean_kernel
def improve(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
    discount: float,
    discount_gap: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    q_bounds: Floats,
    drift: float,
    scale: float,
    current: Ints,
    choice: Ints,
    residual: Floats,
    noise: Floats,
    first: int,
    last: int,
) -> None:
    """Policy improvement with action elimination: reads only the rows that could beat the current pair.

    ``q_bounds + drift`` bounds each pair's ``r + discount * P v`` from above, and ``q_bounds`` is tightened wherever a
    row is read. Pairs within rounding of the best are then compared by their cancellation-free advantages. ``scale``
    bounds the magnitude of the values and of the drift.
    """
    mean_rivals = 0.0
    for state in range(np.uint32(first), np.uint32(last)):
        _prefetch_selected(ends, columns, data, current, state)
        begin, end, own, kept = offsets[state], offsets[state + _ONE], values[state], np.uint32(current[state])
        gain, size, away = _advantage(ends, columns, data, termination, discount, reward, values, kept, state)
        error = rounding * (size + discount_gap * abs(own)) + NOISE * (away + discount_gap) * abs(own)
        best, rival, pick = gain + discount * own, -np.inf, kept
        floor = best - 4 * rounding * (abs(best) + scale)
        read_all, survivors = _reads_all_rows(ends, begin, end, mean_rivals), 0
        for row in range(begin, end):
            survives = q_bounds[row] + drift >= floor
            survivors += survives
            if read_all:
                _prefetch_following(ends, columns, data, row)
            if read_all | survives:
                q = (
                    reward[row] + discount * _dot(ends, columns, data, row, values, True)
                    if read_all or row != kept
                    else best
                )
                q_bounds[row] = q - drift
                rival = max(rival, q if row != kept else -np.inf)
        mean_rivals += (survivors - 1 - mean_rivals) / 16
        gain -= discount_gap * own
        if rival >= floor:
            floor, to_beat = max(floor, rival - 4 * rounding * (abs(rival) + scale)), gain + error
            for row in range(begin, end):
                if q_bounds[row] + drift >= floor and row != kept:
                    other, size, away = _advantage(
                        ends, columns, data, termination, discount, reward, values, row, state
                    )
                    other -= discount_gap * own
                    error_bound = rounding * (size + discount_gap * abs(own)) + NOISE * (away + discount_gap) * abs(own)
                    if other - error_bound > to_beat:
                        pick, gain, error, to_beat = np.uint32(row), other, error_bound, other - error_bound
        choice[state], residual[state], noise[state] = pick, gain, error


@lean_kernel
def residuals(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
    discount: float,
    discount_gap: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    max_expectation: float,
    scale: float,
    choice: Ints,
    excess: Floats,
    shortfall: Floats,
    first: int,
    last: int,
) -> None:
    """Bounds each state's largest advantage from above (``excess``), and the chosen pair's from below (``shortfall``).

    ``max_expectation`` bounds ``discount * P v``. A pair is skipped only if it is worse than the chosen one by more
    than rounding could explain.
    """
    mean_rivals = 0.0
    for state in range(np.uint32(first), np.uint32(last)):
        _prefetch_selected(ends, columns, data, choice, state)
        begin, end, own, kept = offsets[state], offsets[state + _ONE], values[state], np.uint32(choice[state])
        gain, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, kept, state)
        error, best = rounding * (size + discount_gap * abs(own)), gain + discount * own
        floor = best - 4 * rounding * (abs(best) + scale)
        top, shortfall[state] = gain - discount_gap * own + error, gain - discount_gap * own - error
        read_all, survivors = _reads_all_rows(ends, begin, end, mean_rivals), 0
        for row in range(begin, end):
            survives = reward[row] + max_expectation >= floor
            survivors += survives
            if read_all:
                _prefetch_following(ends, columns, data, row)
            if read_all | survives:  # noqa: SIM102
                if (reward[row] + discount * _dot(ends, columns, data, row, values, True) >= floor) & (row != kept):
                    other, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, row, state)
                    top = max(top, other - discount_gap * own + rounding * (size + discount_gap * abs(own)))
        mean_rivals += (survivors - 1 - mean_rivals) / 16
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
            _prefetch_following(ends, columns, data, row)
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
    """One Bellman backup of ``following``. Fills in each state's value, and its best pair plus ``offset``."""
    if len(data) < _CACHE_LINE * len(ends):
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
    q_bounds: Floats,
    current: Ints,
    choice: Ints,
    residual: Floats,
    noise: Floats,
    first: int,
    last: int,
) -> None:
    """`improve` by a plain backup, which takes a third of the time but suffers cancellation.

    It reads every row, and so leaves ``q_bounds`` equal to ``r + discount * P v``.
    """
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick, kept = -np.inf, offsets[state], np.uint32(current[state])
        for row in range(offsets[state], offsets[state + _ONE]):
            q_bounds[row] = q = reward[row] + discount * _dot(ends, columns, data, row, values, True)
            pick, best = (row, q) if q > best else (pick, best)
        choice[state] = pick if best - q_bounds[kept] > 2 * rounding * abs(best) else kept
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
    max_sweeps: int,
    tolerance: float,
    absolute_tolerance: float,
) -> None:
    """Gauss-Seidel value iteration, in place, on each block ``order[cuts[i]:cuts[i + 1]]`` in turn.

    A block is swept up to ``max_sweeps`` times, while its total change falls quickly and some value still moves by more
    than ``absolute_tolerance + tolerance * abs(value)``. Self-loops are solved exactly, however rarely a state is left.
    """
    for part in range(len(cuts) - 1):
        allowed_change = np.inf
        for count in range(max_sweeps if cuts[part + 1] - cuts[part] > 1 else 1):
            change, excess = 0.0, -1.0
            for place in range(cuts[part], cuts[part + 1]):
                state = order[place]
                if max_sweeps > 1 and place + 12 < len(order):  # a topological order jumps about in memory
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
                    excess = max(excess, moved - absolute_tolerance - tolerance * abs(best))
            allowed_change = 4 * change if count == 0 else 0.7 * allowed_change
            if excess <= 0 or change > allowed_change:
                break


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
    if not len(rows) and len(data) < _WIDE * len(ends):
        for k in range(np.uint32(first), np.uint32(last)):
            result[k] = factor * _dot(ends, columns, data, k, vector, False)
    else:
        for k in range(np.uint32(first), np.uint32(last)):
            _prefetch_selected(ends, columns, data, rows, k)
            result[k] = factor * _dot(ends, columns, data, np.uint32(rows[k]) if len(rows) else k, vector, True)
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
        _prefetch_selected(ends, columns, data, rows, k)
        source, target = ends[rows[k]], new_ends[k]
        for entry in range(new_ends[k + 1] - target):
            new_columns[target + entry] = columns[source + entry]
            new_data[target + entry] = data[source + entry]
