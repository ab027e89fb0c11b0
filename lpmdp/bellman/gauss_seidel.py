"""Gauss-Seidel and topological value iteration for ``v = max_a (r + discount * P v)``.

A Gauss-Seidel sweep backs up the states one by one, each from the values that the sweep has already updated. It
contracts at least as quickly as value iteration, and carries a value along any path that follows its order.

Topological value iteration sweeps each strongly connected component after those that it leads to. On an acyclic model
one pass is exact.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import prefetch, scalar_kernel
from lpmdp.backends.size import is_small
from lpmdp.backends.views import ONE, Index, arrays_of, fixed, unsigned
from lpmdp.linalg.orderings import TopologicalOrder
from lpmdp.model.dynamics import Dynamics

_INTERPRETED_ENTRIES = 200_000  # after sweeping this many in Python, loading the compiled sweep has paid off
_MAX_SWEEPS = 60  # of one component: at the rate below, enough for nine digits
_CONTRACTION = 0.7  # a component whose changes shrink more slowly is left to policy iteration
_FIRST_GROWTH = 4  # changes may grow this much at first, while values spread through a component
_AHEAD = 4  # states between the stages of prefetching


class GaussSeidel:
    """Sweeps alternately forwards and backwards through ``order``, or through the states as they are numbered."""

    def __init__(self, dynamics: Dynamics, discount: float, reward: Floats, order: Ints | None):
        if order is not None:  # a renumbered copy is read in sequence
            dynamics, pairs = dynamics.reordered(order)
            reward = reward[pairs]
        self._dynamics, self._order = dynamics, order
        self._terms = *arrays_of(dynamics), discount, fixed(reward)
        forward = np.arange(dynamics.n_states, dtype=np.int32)
        self._directions = unsigned(forward), unsigned(forward[::-1])
        self._done = 0

    def sweep(self, values: Floats, count: int) -> None:
        """Makes ``count`` sweeps in place."""
        dynamics, order, n = self._dynamics, self._order, len(values)
        ordered = values if order is None else values[order]
        one_block = unsigned(np.array([0, n]))
        for _ in range(count):
            ordered = dynamics.comm.extend(ordered[:n])
            interpret = is_small(dynamics) and self._done * dynamics.matrix.nnz < _INTERPRETED_ENTRIES
            kernel = _sweep.python if interpret else _sweep
            kernel(*self._terms, ordered, self._directions[self._done % 2], one_block, 1, 0.0, 0.0)
            self._done += 1
        if ordered is not values:
            values[slice(None) if order is None else order] = ordered[:n]


def topological_value_iteration(
    dynamics: Dynamics,
    discount: float,
    reward: Floats,
    values: Floats,
    order: TopologicalOrder,
    tolerance: float,
    absolute_tolerance: float,
) -> None:
    """Sweeps each component in place, until its values are within the tolerances or converge slowly."""
    terms = *arrays_of(dynamics), discount, fixed(reward), values
    _sweep(*terms, unsigned(order.order), unsigned(order.cuts), _MAX_SWEEPS, tolerance, absolute_tolerance)


@scalar_kernel
def _sweep(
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
                if max_sweeps > 1 and place + 3 * _AHEAD < len(order):  # a topological order jumps about in memory
                    prefetch(offsets, order[place + 3 * _AHEAD])
                    prefetch(ends, offsets[order[place + 2 * _AHEAD]])
                    prefetch(reward, offsets[order[place + 2 * _AHEAD]])
                    prefetch(data, ends[offsets[order[place + _AHEAD]]])
                    prefetch(columns, ends[offsets[order[place + _AHEAD]]])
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
            allowed_change = _FIRST_GROWTH * change if count == 0 else _CONTRACTION * allowed_change
            if excess <= 0 or change > allowed_change:
                break
