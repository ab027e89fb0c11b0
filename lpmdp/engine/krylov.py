"""BiCGSTAB with an incomplete factorisation, for chains that mix slowly.

The factorisation ``(I - L)(I - U)`` changes only the diagonal, so by Eisenstat's trick a preconditioned product costs
one pass over the entries. A triangle is a flat list of updates ``x[row] += weight * x[column]``: it has no branch to
mispredict, and read backwards it is the transpose.
"""

from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from lpmdp import watch
from lpmdp.arrays import Floats, Ints
from lpmdp.engine.jit import kernel
from lpmdp.engine.kernels import Index, fixed, unsigned

Triangle = tuple[Index, Index, Floats]


class Preconditioned:
    """The system ``I - discount * P`` with its incomplete factors, in the given order of the states."""

    def __init__(self, matrix: tuple[Any, ...], discount: float, stop: Floats | float, order: Ints | None):
        n, size = len(matrix[0]) - 1, len(matrix[1]) + 1
        self._order = order
        self._rank = rank = np.arange(n, dtype=np.int32)
        if order is not None:
            rank[order] = rank.copy()
        self._scaling, self._middle = np.empty(n), np.empty(n)
        # One buffer holds both triangles: the lower grows from its start and the upper from its end.
        self._entries = entries = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size)
        places, stops = unsigned(rank if order is None else order), fixed(np.broadcast_to(stop, n))
        low, high = _factorise(*matrix, discount, stops, places, unsigned(rank), *entries, self._scaling, self._middle)
        self._triangles = tuple(a[:low] for a in entries), tuple(a[high:] for a in entries)

    @cached_property
    def _transposed(self) -> tuple[Any, ...]:
        return tuple((c[::-1].copy(), r[::-1].copy(), w[::-1].copy()) for r, c, w in self._triangles[::-1])

    def solve(
        self, right: Floats, reduction: float, transposed: bool, budget: float, resume: Floats | None = None
    ) -> tuple[Floats, bool]:
        """The best solution found within ``budget`` products, and whether it is as good as asked."""
        lower, upper = self._transposed if transposed else self._triangles
        if resume is None:
            self._unit = float(np.abs(right).max()) or 1.0
            residual = (right if self._order is None else right[self._order]) / self._unit
            if not transposed:
                residual *= self._scaling
            _substitute(*lower, residual)
            self._state = np.zeros(len(right)), residual
            self._goal = _inner(residual, residual) * max(reduction, 1e-13) ** 2
        self._state, converged = _iterate((*lower, *upper, self._middle), *self._state, self._goal, budget)
        solution = self._state[0] * self._unit
        _substitute(*upper, solution)
        if transposed:
            solution *= self._scaling
        return (solution if self._order is None else solution[self._rank]), converged


def _iterate(
    system: tuple[Any, ...], x: Floats, r: Floats, goal: float, budget: float
) -> tuple[tuple[Floats, Floats], bool]:
    """BiCGSTAB from the solution ``x`` with residual ``r``, restarted from its best point when it breaks down."""
    v, t, work = np.empty((3, len(x)))
    best, least = (x.copy(), r.copy()), _inner(r, r)
    products = 0
    while least > goal and products < budget:
        x, r = best[0].copy(), best[1].copy()
        # After a breakdown the residual would be a shadow that breaks down again.
        shadow = r * np.random.default_rng(products).uniform(0, 2, len(r)) if products else r.copy()
        p, rho = r.copy(), _inner(shadow, r)
        while products < budget:
            watch.check()
            products += 2
            along, _ = _product(*system, p, work, v, shadow)
            alpha = rho / along if along else np.nan
            size, _ = _advance(x, r, alpha, p, v, shadow)
            if size <= goal:
                return (x, r), True
            along, square = _product(*system, r, work, t, r)
            omega = along / square if square else np.nan
            size, overlap = _advance(x, r, omega, r, t, shadow)
            if size <= goal:
                return (x, r), True
            if not (isfinite(size) and size < 1e16 * least and overlap and omega):
                break
            if size < least / 100 or (size < least and products >= budget):
                best, least = (x.copy(), r.copy()), size
            _turn(p, r, v, overlap / rho * alpha / omega, omega)
            rho = overlap
    return best, least <= goal


@kernel
def _factorise(
    ends: Index,
    columns: Index,
    data: Floats,
    discount: float,
    stop: Floats,
    order: Index,
    rank: Index,
    rows: Index,
    targets: Index,
    weights: Floats,
    scaling: Floats,
    middle: Floats,
) -> tuple[int, int]:
    """Splits the matrix into triangles and divides each row by its pivot. Returns where the triangles end."""
    low, high = 0, len(rows)
    tops = np.empty(len(order) + 1, np.int64)
    tops[0] = high
    for i in range(len(order)):
        state, begin = order[i], low
        away = returned = 0.0
        for k in range(ends[state], ends[state + 1]):
            j, p = rank[columns[k]], discount * data[k]
            place = low if j < i else high - 1
            rows[place], targets[place], weights[place] = i, j, p
            low += j < i
            high -= j > i
            away += p if j != i else 0.0
        for k in range(begin, low):
            j = targets[k]
            if tops[j] - tops[j + 1] <= 8:  # in a long row one entry matters little, and finding it is slow
                for back in range(tops[j + 1], tops[j]):
                    returned += weights[k] * weights[back] if targets[back] == i else 0.0
        diagonal = stop[state] + away
        scale = 1 / max(diagonal - returned, 1e-10 * diagonal)
        scaling[i], middle[i], tops[i + 1] = scale, diagonal * scale - 2, high
        for k in range(begin, low):
            weights[k] *= scale
        for k in range(high, tops[i]):
            weights[k] *= scale
    return low, high


@kernel
def _substitute(rows: Index, columns: Index, weights: Floats, x: Floats) -> None:
    for k in range(len(rows)):
        x[rows[k]] += weights[k] * x[columns[k]]


@kernel
def _product(
    low_rows: Index,
    low_columns: Index,
    low_weights: Floats,
    up_rows: Index,
    up_columns: Index,
    up_weights: Floats,
    middle: Floats,
    x: Floats,
    work: Floats,
    y: Floats,
    other: Floats,
) -> tuple[float, float]:
    """Sets ``y`` to the preconditioned matrix times ``x``, and returns its products with ``other`` and itself."""
    for i in range(len(x)):
        work[i] = x[i]
    _substitute(up_rows, up_columns, up_weights, work)
    for i in range(len(x)):
        y[i] = x[i] + middle[i] * work[i]
    _substitute(low_rows, low_columns, low_weights, y)
    along = square = 0.0
    for i in range(len(x)):
        value = y[i] + work[i]
        y[i] = value
        along += value * other[i]
        square += value * value
    return along, square


@kernel
def _advance(
    x: Floats, r: Floats, step: float, direction: Floats, image: Floats, shadow: Floats
) -> tuple[float, float]:
    """Moves the solution and its residual, and returns the residual's products with itself and the shadow."""
    for i in range(len(x)):
        x[i] += step * direction[i]
    size = overlap = 0.0
    for i in range(len(x)):
        value = r[i] - step * image[i]
        r[i] = value
        size += value * value
        overlap += value * shadow[i]
    return size, overlap


@kernel
def _turn(p: Floats, r: Floats, v: Floats, beta: float, omega: float) -> None:
    for i in range(len(p)):
        p[i] = r[i] + beta * (p[i] - omega * v[i])


def _inner(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i", a, b))  # BLAS would leave its threads spinning against ours
