"""Passes over the periods of a finite horizon, through the allowed decisions only.

Each takes a ``model``: the states' offsets, each period's first row, and the CSR arrays of the discounted transitions.
``rewards`` has a row for the objective and one for the limit's use. A point with no allowed decision is never reached.
"""

from functools import partial

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backends.jit import Kernel
from lpmdp.backends.views import Index

Model = tuple[Ints, Ints, Index, Index, Floats]

_exact_kernel = partial(Kernel, fastmath=False)  # the same to the bit if it is interpreted, so the search is the same


@_exact_kernel
def backward(
    model: Model,
    rewards: Floats,
    allowed: Mask,
    weight: float,
    price: float,
    rounding: float,
    choice: Ints,
    values: Floats,
) -> None:
    """Backward induction on ``weight * objective - price * use``.

    Fills in the best ``choice``, and three rows of ``values``: the optimum, rounded upward so that it is a true bound,
    and the objective and the use of that choice.
    """
    offsets, first_rows, all_rows, indices, chances = model
    n_states, n_pairs = len(offsets) - 1, offsets[-1]
    for period in range(len(choice) // n_states - 1, -1, -1):
        base, later = period * n_pairs, (period + 1) * n_states
        indptr = all_rows[first_rows[period] :]
        optimum, objectives, uses = values[0, later:], values[1, later:], values[2, later:]
        for state in range(n_states):
            best, best_pair = -np.inf, -1
            for pair in range(offsets[state], offsets[state + 1]):
                if allowed[base + pair]:
                    earned, charged = weight * rewards[0, base + pair], price * rewards[1, base + pair]
                    value, size = earned - charged, abs(earned) + abs(charged)
                    for k in range(indptr[pair], indptr[pair + 1]):
                        term = chances[k] * optimum[indices[k]]
                        value += term
                        size += abs(term)
                    value += rounding * size
                    if best_pair < 0 or value > best:
                        best, best_pair = value, pair
            if best_pair >= 0:
                objective, use = rewards[0, base + best_pair], rewards[1, base + best_pair]
                for k in range(indptr[best_pair], indptr[best_pair + 1]):
                    objective += chances[k] * objectives[indices[k]]
                    use += chances[k] * uses[indices[k]]
                point = period * n_states + state
                choice[point] = base + best_pair
                values[0, point], values[1, point], values[2, point] = best, objective, use


@_exact_kernel
def fix(
    model: Model,
    rewards: Floats,
    allowed: Mask,
    start: Floats,
    price: float,
    optimum: Floats,
    rounding: float,
    visits: Floats,
    gap: float,
) -> tuple[float, int, float, float]:
    """Reduced-cost fixing: bars each decision that loses more than ``gap``, and those that cannot be reached.

    A policy's loss against the bound is the sum of its visits times its decisions' reduced costs. ``visits`` is filled
    with the least that any allowed policy has, which is exact up to the first period that has a free point.

    Returns the least loss of a barred decision, the most visited free point of that period or -1, and the objective
    and the use before that period.
    """
    offsets, first_rows, all_rows, indices, chances = model
    n_states, n_pairs = len(offsets) - 1, offsets[-1]
    periods = len(visits) // n_states
    reached = np.zeros(len(visits) + n_states, np.bool_)
    for state in range(n_states):
        visits[state], reached[state] = start[state], start[state] > 0
    least_loss, first_free, objective, use = np.inf, -1, 0.0, 0.0
    for period in range(periods):
        base, later = period * n_pairs, (period + 1) * n_states
        indptr = all_rows[first_rows[period] :]
        is_exact, earned, used = first_free < 0, 0.0, 0.0
        for state in range(n_states):
            point = period * n_states + state
            n_allowed, kept = 0, -1
            for pair in range(offsets[state], offsets[state + 1]):
                if not reached[point]:
                    allowed[base + pair] = False
                if not allowed[base + pair]:
                    continue
                if visits[point] > 0:
                    charged = price * rewards[1, base + pair]
                    value, size = rewards[0, base + pair] - charged, abs(rewards[0, base + pair]) + abs(charged)
                    for k in range(indptr[pair], indptr[pair + 1]):
                        term = chances[k] * optimum[later + np.int64(indices[k])]
                        value += term
                        size += abs(term)
                    # `backward` has rounded the optimum upward, so this leaves the best decision no loss.
                    loss = visits[point] * (optimum[point] - value - 2 * rounding * size)
                    if loss > gap:
                        allowed[base + pair], least_loss = False, min(least_loss, loss)
                        continue
                n_allowed, kept = n_allowed + 1, pair
                for k in range(indptr[pair], indptr[pair + 1]):
                    reached[later + np.int64(indices[k])] = True
            if n_allowed == 0:
                continue
            if is_exact and n_allowed > 1 and (first_free < 0 or visits[point] > visits[first_free]):
                first_free = point
            earned += visits[point] * rewards[0, base + kept]
            used += visits[point] * rewards[1, base + kept]
            if visits[point] == 0 or period == periods - 1:
                continue
            for k in range(indptr[kept], indptr[kept + 1]):
                least = chances[k]
                for pair in range(offsets[state], kept):
                    if allowed[base + pair] and least > 0:
                        chance = 0.0
                        for j in range(indptr[pair], indptr[pair + 1]):
                            if indices[j] == indices[k]:
                                chance = chances[j]
                        least = min(least, chance)
                visits[later + np.int64(indices[k])] += visits[point] * least
        if first_free < 0:
            objective, use = objective + earned, use + used
    return least_loss, first_free, objective, use


@_exact_kernel
def forward(model: Model, rewards: Floats, choice: Ints, values: Floats, visits: Floats, advantages: Floats) -> None:
    """Carries ``visits`` on from the first period. Fills in the advantage, under ``values``, of each decision taken."""
    offsets, first_rows, all_rows, indices, chances = model
    n_states, n_pairs = len(offsets) - 1, offsets[-1]
    for period in range(len(choice) // n_states):
        later, indptr = (period + 1) * n_states, all_rows[first_rows[period] :]
        for point in range(later - n_states, later):
            if visits[point] > 0:
                pair, value = choice[point] - period * n_pairs, rewards[choice[point]]
                for k in range(indptr[pair], indptr[pair + 1]):
                    successor = later + np.int64(indices[k])
                    visits[successor] += visits[point] * chances[k]
                    value += chances[k] * values[successor]
                advantages[point] = value - values[point]
