"""A Markov chain's expected visits, by iterative refinement, and its stationary distribution, by inverse iteration.

Visits solve ``x = start + discount * x P``. Inverse iteration repeats that solve from the latest distribution with a
discount just below 1, which damps every component but the stationary one. Neither result comes with an error bound:
`lpmdp.dp.occupancy` proves those.
"""

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_tiny
from lpmdp.bellman.compiled import bellman_for
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.errors import ConvergenceError
from lpmdp.model.dynamics import Dynamics
from lpmdp.tolerances import NOISE

FIRST_DISCOUNT_GAP, LAST_DISCOUNT_GAP = 2.0**-22, 2.0**-52
"""The first and the least ``1 - discount`` for a chain that never stops. It shrinks while convergence is slow."""

_ROUNDS = 60


class Unmeasurable(ConvergenceError):
    """No occupancy can be found that is proven to be right."""

    def __init__(
        self,
        message: str = "A policy passes between some states so rarely, or lasts so long, that float64 cannot prove its "
        "occupancy. Use Horizon(periods), or Discounted with a discount of at most 0.9999.",
    ):
        super().__init__(message)


def visits(bellman: BellmanOperator, start: Floats, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
    """The discounted visits ``x = start + discount * x P`` of a chain that is discounted or ends.

    It refines until the residual's 1-norm is within ``tolerance``, or as small as rounding allows.
    """
    chain, comm = bellman.policy_system(np.arange(len(start))), bellman.comm

    def imbalance(flow: Floats) -> Floats:
        return start + chain.step(flow, transposed=True) - flow

    if chain.exact or guess is None or comm.sum(np.abs(imbalance(guess))) > comm.sum(start):
        guess = chain.solve(start, max(tolerance / 4, 1e-10), transposed=True)
        if chain.exact:
            return np.maximum(guess, 0)
    least = np.inf
    for _ in range(_ROUNDS):
        residual = imbalance(guess)
        size, goal = comm.sum(np.abs(residual)), max(tolerance, NOISE * comm.sum(guess))
        if size <= goal or (size > least / 2 and size < 1e3 * goal):
            return np.maximum(guess, 0)
        least = min(least, size)
        guess = guess + chain.solve(residual, max(goal / size / 4, 1e-10), transposed=True)
    if bellman.elimination is None:
        raise Unmeasurable
    return bellman.elimination.visits(start)


def stationary(chain: Dynamics, classes: Ints, tolerance: float = 1e-13, guess: Floats | None = None) -> Floats:
    """The stationary distribution of each class of a chain that has closed classes only, by inverse iteration."""
    n = chain.n_states

    def normalised(weights: Floats) -> Floats:
        return weights / np.bincount(classes, weights)[classes]

    shares = normalised(np.ones(n) if guess is None else guess + 1e-30)
    if classes.max() == n - 1:
        return shares
    discount_gap = (
        0.0 if is_tiny(chain) else FIRST_DISCOUNT_GAP
    )  # dense elimination is accurate however singular the system is
    bellman = bellman_for(chain, 1 - discount_gap)
    last_change = np.inf
    for _ in range(_ROUNDS):
        monitor.check()
        system = bellman.policy_system(np.arange(n))
        if system.exact:
            new = np.abs(system.solve(shares, 0, transposed=True))
        else:
            imbalance = system.step(shares, transposed=True) / bellman.discount - shares
            if np.abs(imbalance).sum() <= NOISE * shares.sum():
                break
            imbalance -= shares * np.bincount(classes, imbalance)[classes]
            new = np.maximum(shares + system.solve(imbalance, 1e-4, transposed=True), 0)
        if not (np.isfinite(new).all() and np.bincount(classes, new).all()):  # the solve has broken down
            break
        new = normalised(new)
        change = np.bincount(classes, np.abs(new - shares)).max()
        shares = new
        if change <= tolerance or (change > last_change / 2 and discount_gap <= LAST_DISCOUNT_GAP):
            break
        if change > last_change / 10 and discount_gap > LAST_DISCOUNT_GAP:
            discount_gap /= 1024
            bellman = type(bellman)(chain, 1 - discount_gap, bellman.solver_state)
        last_change = change
    return shares
