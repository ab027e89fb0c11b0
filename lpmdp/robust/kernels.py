"""Nature's worst row, and where it cannot keep a run from going. Both give the same bits compiled or not."""

from functools import partial
from typing import Any

import numpy as np

from lpmdp.backends.jit import Kernel, interpreting_pays
from lpmdp.backends.size import SMALL_STATES
from lpmdp.tolerances import EPSILON, NOISE

_SHORT_ROW = 48  # entries
_exact_kernel = partial(Kernel, fastmath=False)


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
    """
    indptr, lower, upper, extra, widest = sets
    state, reward, pay, going = step
    own, following = values
    held_targets, rows = held
    advantage, noise, threshold, changed = found
    order, worth, proposed = np.empty(widest, np.uint32), np.empty(widest), np.empty(widest)
    for k in range(first, last):
        pair = pairs[k]
        begin, width, here = indptr[pair], indptr[pair + 1] - indptr[pair], own[state[pair]]
        dust, changed[k] = (width + 8) * EPSILON, False
        if not going[pair]:
            advantage[k], noise[k], threshold[k] = reward[pair] - here, dust * (abs(reward[pair]) + abs(here)), 0.0
            continue
        before, size, remaining = 0.0, 0.0, 1.0
        for i in range(width):
            e = np.uint32(begin + i)
            paid = pay[e] if len(pay) else 0.0
            old = discount * (following[held_targets[e]] - here) + paid
            worth[i] = old if targets[e] == held_targets[e] else discount * (following[targets[e]] - here) + paid
            before, size, remaining, order[i] = (
                before + rows[e] * old,
                size + rows[e] * abs(old),
                remaining - lower[e],
                i,
            )

        if width > _SHORT_ROW:
            order[:width] = np.argsort(worth[:width], kind="mergesort")
        for i in range(width if width <= _SHORT_ROW else 0):  # counting has no branches to mispredict
            place = 0
            for j in range(width):
                place += (worth[j] < worth[i]) | ((worth[j] == worth[i]) & (j < i))
            order[place] = i

        after, leaving, filling, level = 0.0, 0.0, True, -np.inf
        for place in range(width):
            i = order[place]
            e = np.uint32(begin + i)
            most, chance = upper[e] + (0.0 if place else extra[pair]), lower[e]
            if filling and most - chance <= remaining + dust:
                level = worth[i] if most > chance else level
                remaining, chance = remaining - (most - chance), min(most, 1.0)
            elif filling:  # any threshold between two entries will do, and the one nearest 0 rounds least
                filling, level = False, worth[i] if remaining > dust else min(max(level, 0.0), worth[i])
                chance += remaining if remaining > dust else 0.0
            proposed[i], after = chance, after + chance * worth[i]
            leaving += chance if targets[e] != state[pair] else 0.0
        kept = (1 - discount) * here
        error = dust * (abs(reward[pair]) + size + abs(kept)) + NOISE * abs(here) * (leaving + 1 - discount)
        if after < before - error:
            before, changed[k] = after, True
            for i in range(width):
                rows[begin + i] = proposed[i]
        advantage[k], noise[k] = reward[pair] + before - kept, error
        threshold[k] = max(level, 0.0) if filling else level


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
