"""Right-preconditioned BiCGSTAB, for the linear systems of chains that mix slowly.

It restarts from its best iterate after a breakdown, and gives up when it converges too slowly. The residual is updated
by recurrence and can drift from the true one, so callers check the result.
"""

from collections.abc import Callable
from math import isfinite, sqrt

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.backends.jit import lean_kernel
from lpmdp.linalg.solver import LEAST_REDUCTION, Attempt, Budget
from lpmdp.linalg.system_matrix import SystemMatrix
from lpmdp.tolerances import EPSILON

Preconditioner = Callable[[Floats, bool], Floats]
"""An approximate inverse of the matrix, or of its transpose, applied to a vector."""

_SPARSE_SHARE = 0.1  # of non-zeros: a sparser shadow residual breaks down once the residual has moved to other states
_WORTH_KEEPING = 0.1  # an iterate is copied as the best once its squared residual is this share of the last one's


def bicgstab(
    matrix: SystemMatrix,
    precondition: Preconditioner,
    step_work: float,
    right: Floats,
    reduction: float,
    transposed: bool,
    budget: Budget,
) -> Attempt:
    """Solves until the residual's 2-norm is ``reduction`` times that of ``right``, or the budget runs out.

    ``step_work`` is the work of one preconditioned product, of which an iteration takes two.
    """
    comm = matrix.comm

    def inner(a: Floats, b: Floats) -> float:
        return float(comm.add(_inner_products(a, b)[0]))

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
        if comm.count(r) < _SPARSE_SHARE * (n := comm.add(len(r))):
            shadow += sqrt(least / n)
        p, rho = r.copy(), inner(shadow, r)
        while within_budget():
            monitor.check()
            direction = precondition(p, transposed)
            v = matrix.times(direction, transposed)
            products += 1
            alpha = rho / (inner(shadow, v) or np.nan)
            if comm.add(_advance(x, r, alpha, direction, v, shadow)[0]) <= goal:
                return Attempt(x * unit, None, products * step_work)
            direction = precondition(r, transposed)
            t = matrix.times(direction, transposed)
            products += 1
            along, square = comm.add(_inner_products(t, r))
            omega = along / (square or np.nan)
            size, next_rho = comm.add(_advance(x, r, omega, direction, t, shadow))
            if size <= goal:
                return Attempt(x * unit, None, products * step_work)
            if not (isfinite(size) and size * EPSILON < least and next_rho and omega):  # a breakdown
                break
            if size < _WORTH_KEEPING * least:
                best_x, best_r, least = x.copy(), r.copy(), size
            _update_direction(p, r, v, next_rho / rho * alpha / omega, omega)
            rho = next_rho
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
