"""Gauss-Seidel value iteration: each state's backup uses the values that the same sweep has already updated."""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.backends.jit import prefetch, scalar_kernel
from lpmdp.backends.views import ONE, Index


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
                for row in range(offsets[state], offsets[state + ONE]):
                    total = 0.0
                    away = termination[row] if len(termination) else 0.0
                    for k in range(ends[row], ends[row + ONE]):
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
