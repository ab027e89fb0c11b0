"""Compiled cancellation-free advantages, and the policy improvement that is built on them.

State ``s`` has the pairs ``offsets[s]:offsets[s + 1]``.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import lean_kernel, scalar_kernel
from lpmdp.backends.views import ONE, Index, Rows
from lpmdp.bellman.backup_kernels import Shared, expectation
from lpmdp.linalg.products import WIDE_ROW, prefetch_listed
from lpmdp.tolerances import UNDERFLOW

_TIE = 4  # roundings: two plain Q-values that differ by more are in that order, as each errs by less than two
_BATCH = 512  # states whose surviving rows are listed at a time, so that they are still in the cache when they are read


@lean_kernel
def advantages(
    matrix: Rows,
    termination: Floats,
    discount: float,
    discount_gap: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    pairs: Index,
    rows: Index,
    states: Index,
    result: Floats,
    error: Floats,
    first: int,
    last: int,
) -> None:
    """Fills in the advantages of these pairs, which have these rows, and a bound on the rounding error of each.

    ``discount_gap`` is ``1 - discount``. It is passed in so that the compiler cannot reassociate the subtraction.
    """
    for k in range(first, last):
        prefetch_listed(matrix, rows, k)
        pair, state, own = np.uint64(pairs[k]), np.uint64(states[k]), values[states[k]]
        ending = termination[pair] if len(termination) else 0.0
        gain, size, _ = _advantage(matrix, np.uint64(rows[k]), ending, discount, reward[pair], values, state)
        result[k] = gain - discount_gap * own
        error[k] = rounding * (size + discount_gap * abs(own))


@lean_kernel
def improve(
    offsets: Index,
    matrix: Rows,
    termination: Floats,
    discount: float,
    discount_gap: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    shared: Shared,
    q_bounds: Floats,
    drift: float,
    scale: float,
    value_noise: float,
    doubt: float,
    current: Ints,
    held: Rows,
    held_rows: Index,
    survivors: Index,
    listed: Index,
    owners: Index,
    floors: Floats,
    choice: Ints,
    residual: Floats,
    noise: Floats,
    first: int,
    last: int,
) -> None:
    """Policy improvement with action elimination: reads only the rows that could beat the current pair.

    ``q_bounds + drift`` bounds each pair's ``r + discount * P v`` from above, and ``q_bounds`` is tightened wherever a
    row is read. The rows that could beat the current pair are first listed and then read, since skipping the others as
    they come would mispredict a branch and miss the cache. Pairs within rounding of the best are then compared by their
    cancellation-free advantages.

    Parameters
    ----------
    scale
        Bounds the magnitude of the values and of the drift.
    value_noise
        The relative error of the values, which counts toward ``noise``.
    doubt
        -1 if a pair must win beyond its noise. With 1, ``residual + noise`` bounds every advantage from above.
    held, held_rows
        A matrix that has the rows of the current pairs, and where it has them.
    survivors, listed, owners, floors
        Scratch space: by pair, a read-only view of that, by pair, and by state.
    """
    start = np.uint64(offsets[first])
    for batch in range(first, last, _BATCH):
        count = start
        for state in range(np.uint32(batch), np.uint32(min(batch + _BATCH, last))):
            prefetch_listed(held, held_rows, np.int64(state))
            own, kept = values[state], np.uint64(current[state])
            ending = termination[kept] if len(termination) else 0.0
            gain, size, away = _advantage(
                held, np.uint64(held_rows[state]), ending, discount, reward[kept], values, state
            )
            choice[state], residual[state] = kept, gain - discount_gap * own
            noise[state] = rounding * (size + discount_gap * abs(own)) + value_noise * (away + discount_gap) * abs(own)
            best = gain + discount * own
            floors[state] = floor = best - _TIE * rounding * (abs(best) + scale) - drift
            q_bounds[kept] = np.nan  # so that it is not listed
            for row in range(offsets[state], offsets[state + ONE]):
                if q_bounds[row] >= floor:
                    survivors[count], owners[count] = row, state
                    count += ONE
            q_bounds[kept] = best - drift
        for k in range(start, count):
            if not len(shared[0]):
                prefetch_listed(matrix, listed[start:count], np.int64(k - start))
            pair, owner = np.uint64(survivors[k]), np.uint64(owners[k])
            q = reward[pair] + expectation(matrix, shared, pair, discount, values)
            q_bounds[pair] = q - drift
            floors[owner] = max(floors[owner], q - _TIE * rounding * (abs(q) + scale) - drift)
        for k in range(start, count):
            pair, owner = np.uint64(survivors[k]), np.uint64(owners[k])
            if q_bounds[pair] >= floors[owner]:
                own, ending = values[owner], termination[pair] if len(termination) else 0.0
                place = np.uint64(shared[0][pair]) if len(shared[0]) else pair
                gain, size, away = _advantage(matrix, place, ending, discount, reward[pair], values, owner)
                gain -= discount_gap * own
                error = rounding * (size + discount_gap * abs(own)) + value_noise * (away + discount_gap) * abs(own)
                margin = noise[owner] if choice[owner] == current[owner] else doubt * noise[owner]
                if gain + doubt * error > residual[owner] + margin:
                    choice[owner], residual[owner], noise[owner] = pair, gain, error


@scalar_kernel
def _advantage(
    matrix: Rows, row: int, ending: float, discount: float, reward: float, values: Floats, state: int
) -> tuple[float, float, float]:
    """One pair's advantage, without the term ``-(1 - discount) * v`` that all of a state's pairs share.

    Also returns the absolute sum of its terms, which scales the rounding error, and the probability of leaving the
    state. That is taken as 1 for a wide row with consecutive columns.
    """
    ends, columns, data = matrix
    begin, end, own = ends[row], ends[row + ONE], values[state]
    total, size, uneven, away = 0.0, 0.0, False, ending
    lost, leaving = away * own, (away != 0) & (own != 0)
    if end - begin >= WIDE_ROW and columns[end - ONE] - columns[begin] == end - begin - ONE:
        (total, size, uneven), away = _consecutive_sums(data[begin:end], values[columns[begin] :], own), 1.0
    else:
        for k in range(begin, end):
            move = data[k] * (values[columns[k]] - own)
            total += move
            size += abs(move)
            uneven |= values[columns[k]] != own
            away += data[k] * (columns[k] != state)
    return (
        reward + discount * (total - lost),
        abs(reward) + discount * (size + abs(lost) + UNDERFLOW * (uneven | leaving)),
        away,
    )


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
