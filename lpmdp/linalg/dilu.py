"""The diagonal incomplete LU (DILU) preconditioner for ``A = I - discount * P``, and a downwind order for it.

With ``L`` and ``U`` the strict triangles of ``A``, it is ``M = (D + L) D^-1 (D + U)``, where ``D`` is chosen so that
``M`` has the diagonal of ``A``. It is exact on an acyclic chain that is taken in topological order. A preconditioner
can only change how fast BiCGSTAB converges: the residual of ``A`` itself decides when it stops.

A triangle is stored as a flat list of updates ``x[row] += weight * x[column]``: it has no branch to mispredict, and
read backwards it is the transpose.
"""

from functools import partial
from typing import Self

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import lean_kernel, prefetch
from lpmdp.backends.views import Index, fixed, unsigned
from lpmdp.linalg.bicgstab import bicgstab
from lpmdp.linalg.solver import Attempt, Budget
from lpmdp.linalg.system_matrix import SystemMatrix

STEP_WORK = 3
"""The sweeps that a preconditioned product costs: the product, the two triangles, and BiCGSTAB's vector updates."""

_AHEAD = 8  # states to prefetch ahead: a downwind order jumps about in memory
_UPDATES_AHEAD = _AHEAD**2  # the same distance in updates, of which a state has several
_SHORT_ROW = 8  # entries: in a longer row one round trip matters little to the pivot, and finding it is slow
_LEAST_PIVOT = 1e-10  # share of the diagonal: a nearly closed set of states would otherwise cancel its last pivot to 0


class DILU:
    """BiCGSTAB preconditioned by DILU, with the states in ``order`` or as numbered. Ghost states count as exits."""

    def __init__(self, matrix: SystemMatrix, order: Ints | None):
        self._matrix = matrix
        n, size = matrix.transitions.shape[0], matrix.transitions.nnz + 1
        position = np.arange(n, dtype=np.int32)
        if order is not None:
            position[order] = position.copy()
        self._scaling = np.empty(n)
        # One buffer holds both triangles: the lower grows from its start and the upper from its end.
        entries = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size)
        places = unsigned(position if order is None else order), unsigned(position), np.empty(n + 1, np.int64)
        stop = fixed(np.broadcast_to(matrix.stop, n))
        low, high = _factorise(*matrix.rows, matrix.discount, stop, *places, *entries, self._scaling)
        self._lower, self._upper = tuple(part[:low] for part in entries), tuple(part[high:] for part in entries)

    @classmethod
    def in_local_order(cls, matrix: SystemMatrix) -> Self:
        """With the states as numbered or, if that is at random, in an order that keeps neighbours close."""
        return cls(matrix, matrix.orderings.local)

    @classmethod
    def downwind(cls, matrix: SystemMatrix) -> Self:
        """In the order of this policy's own flow."""
        return cls(matrix, downwind_order(*matrix.rows)[0])

    @classmethod
    def in_topological_order(cls, matrix: SystemMatrix) -> Self | None:
        """In the model's topological order, if it has one."""
        topological = matrix.orderings.topological
        return None if topological is None else cls(matrix, topological.order)

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        multiply = partial(self._matrix.times, transposed=transposed)
        precondition = partial(self.precondition, transposed=transposed)
        return bicgstab(multiply, precondition, right, reduction, budget, STEP_WORK, self._matrix.comm)

    def precondition(self, right: Floats, transposed: bool) -> Floats:
        """``M^-1 right``."""
        x = np.empty(len(right))
        _solve(*self._lower, *self._upper, self._scaling, fixed(right), x, transposed)
        return x


def downwind_order(ends: Index, columns: Index, data: Floats) -> tuple[Ints, Ints]:
    """The states by falling length of their likeliest path, and each one's basin: a state on that path's final cycle.

    The likeliest path always moves to the most probable other state, so most of the flow follows this order. States of
    equal length seldom depend on each other, so the processor can also work on several at once.
    """
    n = len(ends) - 1
    successor, order, basins = np.empty(n, np.uint32), np.empty(n, np.int32), np.empty(n, np.int32)
    _likeliest_paths(
        ends, columns, data, successor, np.full(n, -1, np.int32), np.zeros(n + 2, np.uint32), order, basins
    )
    return order, basins


@lean_kernel
def _likeliest_paths(
    ends: Index, columns: Index, data: Floats, successor: Ints, length: Ints, firsts: Ints, order: Ints, basins: Ints
) -> None:
    """Finds each state's likeliest successor, measures the paths that those form, and counting-sorts by length."""
    n = len(order)
    for state in range(np.uint32(n)):
        most, likeliest = 0.0, np.uint32(state)
        for k in range(ends[state], ends[state + 1]):
            p = data[k] * ((columns[k] != state) & (columns[k] < n))
            most, likeliest = (p, columns[k]) if p > most else (most, likeliest)
        successor[state] = likeliest
    for root in range(np.uint32(n)):
        here, steps = np.uint32(root), 0
        while length[here] < 0:  # a path ends where it meets a known one, or itself
            length[here], order[steps] = 0, here
            here, steps = successor[here], steps + 1
        beyond, basin = length[here], basins[here] if length[here] else np.int32(here)
        for step in range(steps):
            length[order[step]], basins[order[step]] = beyond + steps - step, basin
            firsts[n + 1 - (beyond + steps - step)] += 1
    for place in range(n):
        firsts[place + 1] += firsts[place]
    for state in range(np.uint32(n)):
        place = n - length[state]
        order[firsts[place]] = state
        firsts[place] += 1


@lean_kernel
def _factorise(
    ends: Index,
    columns: Index,
    data: Floats,
    discount: float,
    stop: Floats,
    order: Index,
    position: Index,
    upper_ends: Ints,
    rows: Index,
    targets: Index,
    weights: Floats,
    scaling: Floats,
) -> tuple[int, int]:
    """Splits the matrix into triangles and divides each row by its pivot. Returns where the triangles end."""
    low, high = 0, len(rows)
    upper_ends[0] = high
    for i in range(len(order)):
        if i + 2 * _AHEAD < len(order):
            prefetch(ends, order[i + 2 * _AHEAD])
            prefetch(scaling, order[i + _AHEAD])
            prefetch(stop, order[i + _AHEAD])
            prefetch(position, order[i + _AHEAD])
            prefetch(columns, ends[order[i + _AHEAD]])
            prefetch(data, ends[order[i + _AHEAD]])
        state, begin = order[i], low
        away = round_trips = 0.0
        for k in range(ends[state], ends[state + 1]):
            target, p = columns[k], discount * data[k]
            j = position[target] if target < len(position) else i
            place = np.uint64(low if j < i else high - 1)
            rows[place], targets[place], weights[place] = state, target, p
            low += j < i
            high -= j > i
            away += p if target != state else 0.0
        for k in range(np.uint64(begin), np.uint64(low)):
            j = position[targets[k]]
            if upper_ends[j] - upper_ends[j + 1] <= _SHORT_ROW:
                for back in range(np.uint64(upper_ends[j + 1]), np.uint64(upper_ends[j])):
                    round_trips += weights[k] * weights[back] if targets[back] == state else 0.0
        diagonal = stop[state] + away
        scale = 1 / max(diagonal - round_trips, _LEAST_PIVOT * diagonal)
        scaling[state], upper_ends[i + 1] = scale, high
        for k in range(np.uint64(begin), np.uint64(low)):
            weights[k] *= scale
        for k in range(np.uint64(high), np.uint64(upper_ends[i])):
            weights[k] *= scale
    return low, high


@lean_kernel
def _substitute(rows: Index, columns: Index, weights: Floats, x: Floats, transposed: bool) -> None:
    if transposed:
        for count in range(len(rows)):
            k = np.uint64(len(rows) - 1 - count)
            prefetch(x, rows[np.uint64(max(len(rows) - count - _UPDATES_AHEAD, 0))])
            x[columns[k]] += weights[k] * x[rows[k]]
    else:
        for entry in range(len(rows)):
            prefetch(x, rows[np.uint64(min(entry + _UPDATES_AHEAD, len(rows) - 1))])
            x[rows[entry]] += weights[entry] * x[columns[entry]]


@lean_kernel
def _solve(
    low_rows: Index,
    low_columns: Index,
    low_weights: Floats,
    up_rows: Index,
    up_columns: Index,
    up_weights: Floats,
    scaling: Floats,
    right: Floats,
    x: Floats,
    transposed: bool,
) -> None:
    if transposed:
        for i in range(len(x)):
            x[i] = right[i]
        _substitute(up_rows, up_columns, up_weights, x, True)
        _substitute(low_rows, low_columns, low_weights, x, True)
        for i in range(len(x)):
            x[i] *= scaling[i]
    else:
        for i in range(len(x)):
            x[i] = right[i] * scaling[i]
        _substitute(low_rows, low_columns, low_weights, x, False)
        _substitute(up_rows, up_columns, up_weights, x, False)
