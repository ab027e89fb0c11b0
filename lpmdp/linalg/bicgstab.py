"""BiCGSTAB, for chains that mix slowly."""

from collections.abc import Callable
from math import isfinite, log10

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.backends.jit import lean_kernel
from lpmdp.model.communicator import Communicator

Operator = Callable[[Floats], Floats]


def bicgstab(
    multiply: Operator, precondition: Operator, right: Floats, reduction: float, patience: float, comm: Communicator
) -> tuple[Floats, Floats | None, int]:
    """A solution whose residual is ``reduction`` times ``right``, ``None``, and the products spent.

    It gives up once it has spent over ``patience`` products for each digit gained, beyond a first allowance. Then it
    returns the best solution that it found, and what that leaves.
    """

    def inner(a: Floats, b: Floats) -> float:
        return float(comm.add(_products(a, b)[0]))

    unit = comm.max(np.abs(right)) or 1.0
    best = np.zeros(len(right)), right / unit
    first = least = size = inner(best[1], best[1])
    goal, products = first * max(reduction, 1e-12) ** 2, 0

    allowance = 1.5 - log10(max(reduction, 1e-12)) / 5

    def patient() -> bool:
        return products < patience * (allowance + log10(first / (size if 0 < size < least else least)) / 2)

    while least > goal and patient():
        x, r = best[0].copy(), best[1].copy()
        # After a breakdown the residual would be a shadow that breaks down again.
        shadow = r * np.random.default_rng(products).uniform(0, 2, len(r)) if products else r.copy()
        if 10 * comm.count(r) < (n := comm.add(len(r))):  # so would a sparse one, once the flow has moved on
            shadow += (least / n) ** 0.5
        p, rho = r.copy(), inner(shadow, r)
        while patient():
            monitor.check()
            products += 2
            v = multiply(direction := precondition(p))
            alpha = rho / (inner(shadow, v) or np.nan)
            if comm.add(_advance(x, r, alpha, direction, v, shadow)[0]) <= goal:
                return x * unit, None, products
            t = multiply(direction := precondition(r))
            along, square = comm.add(_products(t, r))
            omega = along / (square or np.nan)
            size, overlap = comm.add(_advance(x, r, omega, direction, t, shadow))
            if size <= goal:
                return x * unit, None, products
            if not (isfinite(size) and size < 1e16 * least and overlap and omega):
                break
            if size < least / 10:
                best, least = (x.copy(), r.copy()), size
            _turn(p, r, v, overlap / rho * alpha / omega, omega)
            rho = overlap
    return best[0] * unit, None if least <= goal else best[1] * unit, products


@lean_kernel
def _products(a: Floats, b: Floats) -> tuple[float, float]:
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
    """Moves the solution and its residual, and returns the residual's products with itself and the shadow."""
    size = overlap = 0.0
    for i in range(len(x)):
        x[i] += step * direction[i]
        value = r[i] - step * image[i]
        r[i] = value
        size += value * value
        overlap += value * shadow[i]
    return size, overlap


@lean_kernel
def _turn(p: Floats, r: Floats, v: Floats, beta: float, omega: float) -> None:
    for i in range(len(p)):
        p[i] = r[i] + beta * (p[i] - omega * v[i])
