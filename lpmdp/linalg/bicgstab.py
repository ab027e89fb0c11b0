"""Right-preconditioned BiCGSTAB, for the linear systems of chains that mix slowly.

It restarts from its best iterate after a breakdown, and gives up when it converges too slowly. The residual is updated
by recurrence, and on a nearly singular system it drifts far from the true one. Then too it restarts.
"""

from collections.abc import Callable
from functools import partial
from math import isfinite, sqrt
from typing import Any

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.backends.jit import lean_kernel
from lpmdp.linalg.solver import LEAST_REDUCTION, Attempt, Budget
from lpmdp.linalg.system_matrix import SystemMatrix
from lpmdp.model.communicator import Communicator
from lpmdp.tolerances import EPSILON

Operator = Callable[[Floats], Floats]

_PLAIN_STEP_WORK = 2  # sweeps: the product, and the vector updates
_DRIFT = 4  # the true residual may be this many times the goal, or the rounding of the solution
_WORTH_KEEPING = 0.1  # an iterate is copied as the best once its squared residual is this share of the last one's


class PlainBiCGSTAB:
    """BiCGSTAB in NumPy with no preconditioner, for a small chain whose factors are dense."""

    def __init__(self, matrix: SystemMatrix):
        self._matrix = matrix

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        multiply = partial(self._matrix.times, transposed=transposed)
        return bicgstab(multiply, np.copy, right, reduction, budget, _PLAIN_STEP_WORK, self._matrix.comm, False)


def bicgstab(
    multiply: Operator,
    precondition: Operator,
    right: Floats,
    reduction: float,
    budget: Budget,
    step_work: float,
    comm: Communicator,
    compiled: bool = True,
) -> Attempt:
    """Solves ``multiply(x) = right`` until the residual's 2-norm is ``reduction`` times that of ``right``.

    ``step_work`` is the work of one preconditioned product, of which an iteration takes two. Unless ``compiled``, it
    does without numba.
    """
    inner_products, advance, update_direction = _COMPILED if compiled else _NUMPY

    def inner(a: Floats, b: Floats) -> float:
        return float(comm.add(inner_products(a, b)[0]))

    unit = comm.max(np.abs(right)) or 1.0  # so that squares neither overflow nor underflow
    best_x, best_r = np.zeros(len(right)), right / unit
    first = least = size = inner(best_r, best_r)  # squared norms of residuals
    goal = first * max(reduction, LEAST_REDUCTION) ** 2
    products = 0

    def within_budget() -> bool:
        return products * step_work <= budget.for_reduction(sqrt((size if size < least else least) / first))

    while least > goal and within_budget():
        x, r = best_x.copy(), best_r.copy()
        # On a restart the shadow residual is randomised, or the same breakdown would recur.
        shadow = r * np.random.default_rng(products).uniform(0, 2, len(r)) if products else r.copy()
        if comm.count(r) < (n := comm.add(len(r))):  # a sparse one breaks down once the residual has moved elsewhere
            shadow += sqrt(least / n)
        p, rho = r.copy(), inner(shadow, r)
        while within_budget():
            monitor.check()
            direction = precondition(p)
            v = multiply(direction)
            products += 1
            alpha = rho / (inner(shadow, v) or np.nan)
            if (size := comm.add(advance(x, r, alpha, direction, v, shadow)[0])) <= goal:
                break
            direction = precondition(r)
            t = multiply(direction)
            products += 1
            along, square = comm.add(inner_products(t, r))
            omega = along / (square or np.nan)
            size, next_rho = comm.add(advance(x, r, omega, direction, t, shadow))
            if size <= goal:
                break
            if not (isfinite(size) and size * EPSILON < least and next_rho and omega):  # a breakdown
                break
            if size < _WORTH_KEEPING * least:
                best_x, best_r, least = x.copy(), r.copy(), size
            update_direction(p, r, v, next_rho / rho * alpha / omega, omega)
            rho = next_rho
        if size <= goal:
            r = right / unit - multiply(x)
            if (size := inner(r, r)) <= _DRIFT**2 * max(goal, EPSILON**2 * inner(x, x)):
                return Attempt(x * unit, None, products * step_work)
            if size < least:
                best_x, best_r, least = x, r, size
    return Attempt(best_x * unit, None if least <= goal else best_r * unit, products * step_work)


@lean_kernel
def _inner_products(a: Floats, b: Floats) -> tuple[float, float]:
    """``a @ b`` and ``a @ a``. BLAS would leave its threads spinning against ours."""
    along = square = 0.0
    for i in range(len(a)):
        along += a[i] * b[i]
        square += a[i] * a[i]
    return along, square


@lean_kernel
def _advance(
    x: Floats, r: Floats, step: float, direction: Floats, image: Floats, shadow: Floats
) -> tuple[float, float]:
    """Steps ``x`` along ``direction`` and ``r`` along its ``image``. Returns ``r @ r`` and ``r @ shadow``."""
    size = next_rho = 0.0
    for i in range(len(x)):
        x[i] += step * direction[i]
        value = r[i] - step * image[i]
        r[i] = value
        size += value * value
        next_rho += value * shadow[i]
    return size, next_rho


@lean_kernel
def _update_direction(p: Floats, r: Floats, v: Floats, beta: float, omega: float) -> None:
    for i in range(len(p)):
        p[i] = r[i] + beta * (p[i] - omega * v[i])


def _numpy_inner_products(a: Floats, b: Floats) -> tuple[float, float]:
    return float(np.einsum("i,i", a, b)), float(np.einsum("i,i", a, a))


def _numpy_advance(
    x: Floats, r: Floats, step: float, direction: Floats, image: Floats, shadow: Floats
) -> tuple[float, float]:
    x += step * direction
    r -= step * image
    along, square = _numpy_inner_products(r, shadow)
    return square, along


def _numpy_update_direction(p: Floats, r: Floats, v: Floats, beta: float, omega: float) -> None:
    p[:] = r + beta * (p - omega * v)


_COMPILED: tuple[Callable[..., Any], ...] = _inner_products, _advance, _update_direction
_NUMPY: tuple[Callable[..., Any], ...] = _numpy_inner_products, _numpy_advance, _numpy_update_direction
