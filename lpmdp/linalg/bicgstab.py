"""Right-preconditioned BiCGSTAB, for the linear systems of chains that mix slowly.

It restarts from its best iterate after a breakdown, and gives up when it converges too slowly. The residual is updated
by recurrence and can drift from the true one, so callers check the result.
"""

from collections.abc import Callable
from math import isfinite, log10

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.backends.jit import lean_kernel
from lpmdp.model.communicator import Communicator

Operator = Callable[[Floats], Floats]


def bicgstab(
    multiply: Operator,
    precondition: Operator,
    right: Floats,
    reduction: float,
    products_per_digit: float,
    comm: Communicator,
) -> tuple[Floats, Floats | None, int]:
    """Solves ``multiply(x) = right`` until the residual's 2-norm is ``reduction`` times that of ``right``.

    Returns the solution, ``None``, and the number of matrix products spent. It gives up once it has spent more than
    ``products_per_digit`` for each digit gained, beyond an initial allowance. Then it returns its best iterate, with
    that iterate's residual in place of ``None``.
    """

    def inner(a: Floats, b: Floats) -> float:
        return float(comm.add(_inner_products(a, b)[0]))

    unit = comm.max(np.abs(right)) or 1.0
    best = np.zeros(len(right)), right / unit
    first = least = size = inner(best[1], best[1])
    goal = first * max(reduction, 1e-12) ** 2
    products = 0
    allowance = 1.5 - log10(max(reduction, 1e-12)) / 5

    def within_budget() -> bool:
        digits_gained = log10(first / (size if 0 < size < least else least)) / 2
        return products < products_per_digit * (allowance + digits_gained)

    while least > goal and within_budget():
        x, r = best[0].copy(), best[1].copy()
        # On a restart the shadow residual is randomised, or the same breakdown would recur.
        shadow = r * np.random.default_rng(products).uniform(0, 2, len(r)) if products else r.copy()
        nonzeros, n = comm.count(r), comm.add(len(r))
        if 10 * nonzeros < n:  # a sparse shadow breaks down once the residual has moved to other states
            shadow += (least / n) ** 0.5
        p, rho = r.copy(), inner(shadow, r)
        while within_budget():
            monitor.check()
            products += 2
            direction = precondition(p)
            v = multiply(direction)
            alpha = rho / (inner(shadow, v) or np.nan)
            if comm.add(_advance(x, r, alpha, direction, v, shadow)[0]) <= goal:
                return x * unit, None, products
            direction = precondition(r)
            t = multiply(direction)
            along, square = comm.add(_inner_products(t, r))
            omega = along / (square or np.nan)
            size, next_rho = comm.add(_advance(x, r, omega, direction, t, shadow))
            if size <= goal:
                return x * unit, None, products
            if not (isfinite(size) and size < 1e16 * least and next_rho and omega):
                break
            if size < least / 10:
                best, least = (x.copy(), r.copy()), size
            _update_direction(p, r, v, next_rho / rho * alpha / omega, omega)
            rho = next_rho
    return best[0] * unit, None if least <= goal else best[1] * unit, products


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
