"""Nature's worst row, and where it cannot keep a run from going. Both give the same bits compiled or not."""

from functools import partial
from typing import Any

import numpy as np

from lpmdp.backends.jit import Kernel, interpreting_pays, lean_kernel
from lpmdp.backends.size import SMALL_STATES
from lpmdp.tolerances import EPSILON, NOISE

_exact_kernel = partial(lean_kernel, fastmath=False)


def for_size(kernel: Kernel, entries: int) -> Any:
    return kernel.interpret if entries <= SMALL_STATES and interpreting_pays() else kernel


@_exact_kernel
def respond(
    sets: Any,
    step: Any,
    discount: float,
    values: Any,
    targets: Any,
    held: Any,
    pairs: Any,
    found: Any,
    first: int,
    last: int,
) -> None:
    """Gives each pair its worst row, which fills the entries in ascending order of worth, as in a fractional knapsack.

    The held row stays unless the new one is worse beyond rounding, so that a tie neither opens a loop nor closes one.
    Each row's order is kept from one call to the next, where it is nearly right.
    """
    indptr, lower, upper, extra = sets
    state, reward, pay, going = step
    own, following = values
    held_targets, rows, order, worth, proposed = held
    advantage, noise, threshold, changed = found
    for k in range(first, last):
        pair = pairs[k]
        begin, end, here = np.int64(indptr[pair]), np.int64(indptr[pair + 1]), own[state[pair]]
        dust, changed[k] = (end - begin + 8) * EPSILON, False
        if not going[pair]:
            advantage[k], noise[k], threshold[k] = reward[pair] - here, dust * (abs(reward[pair]) + abs(here)), 0.0
            continue
        before, size, remaining = 0.0, 0.0, 1.0
        for e in range(begin, end):
            paid = pay[e] if len(pay) else 0.0
            old = discount * (following[held_targets[e]] - here) + paid
            worth[e] = old if targets[e] == held_targets[e] else discount * (following[targets[e]] - here) + paid
            before, size, remaining = before + rows[e] * old, size + rows[e] * abs(old), remaining - lower[e]

        gap = 1  # Shell's sort
        while 9 * gap < end - begin - 9:
            gap = 3 * gap + 1
        while gap:
            for i in range(begin + gap, end):
                moved, j = order[i], i
                while j - gap >= begin and worth[order[j - gap]] > worth[moved]:
                    order[j] = order[j - gap]
                    j -= gap
                order[j] = moved
            gap //= 3

        after, leaving, filling, level = 0.0, 0.0, True, -np.inf
        for i in range(begin, end):
            e = order[i]
            most, chance = upper[e] + (extra[pair] if i == begin else 0.0), lower[e]
            if filling and most - chance <= remaining + dust:
                level = worth[e] if most > chance else level
                remaining, chance = remaining - (most - chance), min(most, 1.0)
            elif filling:  # any threshold between two entries will do, and the one nearest 0 rounds least
                filling, level = False, worth[e] if remaining > dust else min(max(level, 0.0), worth[e])
                chance += remaining if remaining > dust else 0.0
            proposed[e], after = chance, after + chance * worth[e]
            leaving += chance if targets[e] != state[pair] else 0.0
        kept = (1 - discount) * here
        error = dust * (abs(reward[pair]) + size + abs(kept)) + NOISE * abs(here) * (leaving + 1 - discount)
        if after < before - error:
            before, changed[k] = after, True
            for e in range(begin, end):
                rows[e] = proposed[e]
        advantage[k], noise[k], threshold[k] = (
            reward[pair] + before - kept,
            error,
            max(level, 0.0) if filling else level,
        )


@_exact_kernel
def attract(incoming: Any, state: Any, allowed: Any, room: Any, left: Any, queue: Any, count: int, found: Any) -> None:
    """Ranks a state once one of its allowed rows must give some probability to those ranked before.

    ``queue`` starts with ``count`` ranked states. ``room`` is how much of its upper bounds each row can do without, and
    ``left`` how many entries it has. Each incoming entry has its row, and what it takes of that room.
    """
    indptr, rows, takes = incoming
    rank, choice = found
    place = 0
    while place < count:
        target = queue[place]
        place += 1
        for e in range(indptr[target], indptr[target + 1]):
            row = rows[e]
            room[row] -= takes[e]
            left[row] -= 1
            if allowed[row] and rank[state[row]] < 0 and (room[row] < 0 or left[row] == 0):
                rank[state[row]], choice[state[row]], queue[count] = count, row, state[row]
                count += 1
