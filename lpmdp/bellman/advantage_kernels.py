"""Compiled cancellation-free advantages, and the policy improvement and residual bounds that are built on them.

The transitions have a row for each pair, and state ``s`` has the rows ``offsets[s]:offsets[s + 1]``.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import lean_kernel, scalar_kernel
from lpmdp.backends.views import ONE, Index
from lpmdp.linalg.products import WIDE_ROW, prefetch_following, prefetch_selected, row_dot
from lpmdp.tolerances import NOISE, UNDERFLOW

_TIE = 4  # roundings: two plain Q-values that differ by more are in that order, as each errs by less than two
_SKIP_COST = 64  # entries that could be read in the time of one mispredicted skip of a row
_NEARLY_ALL = 0.9  # of the rows: if more survive, the branch is well predicted again
_MEMORY = 16  # states over which the number of survivors is averaged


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
        row, state, own = np.uint64(pairs[k]), np.uint64(states[k]), values[states[k]]
        gain, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, row, state)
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
        prefetch_selected(ends, columns, data, current, state)
        begin, end, own, kept = offsets[state], offsets[state + ONE], values[state], np.uint64(current[state])
        gain, size, away = _advantage(ends, columns, data, termination, discount, reward, values, kept, state)
        error = rounding * (size + discount_gap * abs(own)) + NOISE * (away + discount_gap) * abs(own)
        best, rival, pick = gain + discount * own, -np.inf, kept
        floor = best - _TIE * rounding * (abs(best) + scale)
        read_all, survivors = _reads_all_rows(ends, begin, end, mean_rivals), 0
        for row in range(begin, end):
            survives = q_bounds[row] + drift >= floor
            survivors += survives
            if read_all:
                prefetch_following(ends, columns, data, row)
            if read_all | survives:
                q = (
                    reward[row] + discount * row_dot(ends, columns, data, row, values, True)
                    if read_all or row != kept
                    else best
                )
                q_bounds[row] = q - drift
                rival = max(rival, q if row != kept else -np.inf)
        mean_rivals += (survivors - 1 - mean_rivals) / _MEMORY
        gain -= discount_gap * own
        if rival >= floor:
            floor, to_beat = max(floor, rival - _TIE * rounding * (abs(rival) + scale)), gain + error
            for row in range(begin, end):
                if q_bounds[row] + drift >= floor and row != kept:
                    other, size, away = _advantage(
                        ends, columns, data, termination, discount, reward, values, row, state
                    )
                    other -= discount_gap * own
                    error_bound = rounding * (size + discount_gap * abs(own)) + NOISE * (away + discount_gap) * abs(own)
                    if other - error_bound > to_beat:
                        pick, gain, error, to_beat = np.uint64(row), other, error_bound, other - error_bound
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
        prefetch_selected(ends, columns, data, choice, state)
        begin, end, own, kept = offsets[state], offsets[state + ONE], values[state], np.uint64(choice[state])
        gain, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, kept, state)
        error, best = rounding * (size + discount_gap * abs(own)), gain + discount * own
        floor = best - _TIE * rounding * (abs(best) + scale)
        top, shortfall[state] = gain - discount_gap * own + error, gain - discount_gap * own - error
        read_all, survivors = _reads_all_rows(ends, begin, end, mean_rivals), 0
        for row in range(begin, end):
            survives = reward[row] + max_expectation >= floor
            survivors += survives
            if read_all:
                prefetch_following(ends, columns, data, row)
            if read_all | survives:  # noqa: SIM102
                if (reward[row] + discount * row_dot(ends, columns, data, row, values, True) >= floor) & (row != kept):
                    other, size, _ = _advantage(ends, columns, data, termination, discount, reward, values, row, state)
                    top = max(top, other - discount_gap * own + rounding * (size + discount_gap * abs(own)))
        mean_rivals += (survivors - 1 - mean_rivals) / _MEMORY
        excess[state] = top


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
    begin, end, own = ends[row], ends[row + ONE], values[state]
    total, size, uneven = 0.0, 0.0, False
    away = termination[row] if len(termination) else 0.0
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
        reward[row] + discount * (total - lost),
        abs(reward[row]) + discount * (size + abs(lost) + UNDERFLOW * (uneven | leaving)),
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


@lean_kernel
def _reads_all_rows(ends: Index, begin: int, end: int, mean_rivals: float) -> bool:
    """Whether to read all of a state's rows rather than skip the eliminated ones.

    ``mean_rivals`` is a moving average of the number of pairs besides the current one that survived elimination.
    """
    return bool(_SKIP_COST * mean_rivals > ends[end] - ends[begin] and mean_rivals < _NEARLY_ALL * (end - begin))
