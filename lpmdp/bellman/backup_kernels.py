"""Compiled Bellman backups in their plain form, ``max_a (r + discount * P v)``.

State ``s`` has the pairs ``offsets[s]:offsets[s + 1]``. Each has a row of transitions, or one that is `Shared`.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import lean_kernel
from lpmdp.backends.views import ONE, Index, Rows
from lpmdp.linalg.products import CACHE_LINE, prefetch_following, row_dot
from lpmdp.tolerances import NOISE

Shared = tuple[Index, Floats]
"""The number of each pair's row among the distinct ones, and their ``discount * P v``. Empty if rows are not shared."""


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
    if len(data) < CACHE_LINE * len(ends):
        for state in range(np.uint32(first), np.uint32(last)):
            values[state], pick = _best(offsets, ends, columns, data, discount, reward, following, state, False)
            choice[state] = pick + offset
    else:
        for state in range(np.uint32(first), np.uint32(last)):
            values[state], pick = _best(offsets, ends, columns, data, discount, reward, following, state, True)
            choice[state] = pick + offset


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
    for row in range(offsets[state], offsets[state + ONE]):
        if wide:
            prefetch_following(ends, columns, data, row)
        q = reward[row] + discount * row_dot(ends, columns, data, row, following, wide)
        pick, best = (row, q) if q > best else (pick, best)
    return best, pick


@lean_kernel
def shared_backup(
    offsets: Index, shared: Shared, reward: Floats, values: Floats, choice: Ints, offset: int, first: int, last: int
) -> None:
    """`backup` where rows are shared."""
    number, expectations = shared
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick = -np.inf, offsets[state]
        for pair in range(offsets[state], offsets[state + ONE]):
            q = reward[pair] + expectations[number[pair]]
            pick, best = (pair, q) if q > best else (pick, best)
        values[state], choice[state] = best, pick + offset


@lean_kernel
def expectation(matrix: Rows, shared: Shared, row: int, discount: float, values: Floats) -> float:
    """One pair's ``discount * P v``."""
    number, expectations = shared
    if len(number):
        return float(expectations[number[row]])
    ends, columns, data = matrix
    return float(discount * row_dot(ends, columns, data, row, values, True))


@lean_kernel
def plain_backup(
    offsets: Index,
    matrix: Rows,
    discount: float,
    rounding: float,
    reward: Floats,
    values: Floats,
    shared: Shared,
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
    ends, columns, data = matrix
    long_rows = len(data) >= CACHE_LINE * len(ends) and not len(shared[0])
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick, kept = -np.inf, offsets[state], np.uint32(current[state])
        for row in range(offsets[state], offsets[state + ONE]):
            if long_rows:
                prefetch_following(ends, columns, data, row)
            q_bounds[row] = q = reward[row] + expectation(matrix, shared, row, discount, values)
            pick, best = (row, q) if q > best else (pick, best)
        choice[state] = pick if best - q_bounds[kept] > 2 * rounding * abs(best) else kept
        residual[state], noise[state] = best - values[state], NOISE * abs(best)


@lean_kernel
def argmax(offsets: Index, per_pair: Floats, choice: Ints, first: int, last: int) -> None:
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick = -np.inf, offsets[state]
        for row in range(offsets[state], offsets[state + ONE]):
            pick, best = (row, per_pair[row]) if per_pair[row] > best else (pick, best)
        choice[state] = pick
