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
from lpmdp.dp.forcing import SOLVE_MARGIN
from lpmdp.dp.stopping import NEAR_NOISE
from lpmdp.errors import ConvergenceError
from lpmdp.model.dynamics import Dynamics
from lpmdp.tolerances import NOISE

FIRST_DISCOUNT_GAP, LAST_DISCOUNT_GAP = 2.0**-22, 2.0**-52
"""The first and the least ``1 - discount`` for a chain that never stops. It shrinks while convergence is slow."""

_ROUNDS = 60  # of refinement or inverse iteration: halving the error in each would reach rounding
_GAP_STEP = 1024  # divides 1 - discount after a slow round: three steps lead from the first gap to the last
_SLOW = 0.1  # a round of inverse iteration that leaves more of the change is held up by its discount
_STEP_REDUCTION = 1e-4  # of one inexact step of inverse iteration, which seldom gains more even if it is exact
_SETTLED = 1e-13  # a change in a distribution that is mere rounding, summed over its states
_LEAST_SHARE = 1e-30  # added to a guess, so that every class has some weight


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
        guess = chain.solve(start, tolerance / SOLVE_MARGIN, transposed=True)
        if chain.exact and comm.sum(guess) > 0:  # the factors of a chain that all but never ends may lose even the sign
            return np.maximum(guess, 0)
    least = np.inf
    for _ in range(_ROUNDS):
        residual = imbalance(guess)
        size, goal = comm.sum(np.abs(residual)), max(tolerance, NOISE * comm.sum(guess))
        if size <= goal or (size > least / 2 and size < NEAR_NOISE * goal):
            return np.maximum(guess, 0)
        least = min(least, size)
        guess = guess + chain.solve(residual, goal / size / SOLVE_MARGIN, transposed=True)
    if bellman.elimination is None and chain.out_of_work:
        raise Unmeasurable(
            "The iterative linear solvers ran out of iterations, and a policy's chain is too large to factorise, so "
            "its occupancy is unknown. Use Horizon(periods), or Discounted with a lower discount."
        )
    if bellman.elimination is None:
        raise Unmeasurable
    return bellman.elimination.visits(start)


def stationary(chain: Dynamics, classes: Ints, tolerance: float = _SETTLED, guess: Floats | None = None) -> Floats:
    """The stationary distribution of each class of a chain that has closed classes only, by inverse iteration."""
    n = chain.n_states

    def normalised(weights: Floats) -> Floats:
        return weights / np.bincount(classes, weights)[classes]

    shares = normalised(np.ones(n) if guess is None else guess + _LEAST_SHARE)
    if classes.max() == n - 1:
        return shares
    # Dense elimination is accurate however singular the system is.
    discount_gap = 0.0 if is_tiny(chain) else FIRST_DISCOUNT_GAP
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
            new = np.maximum(shares + system.solve(imbalance, _STEP_REDUCTION, transposed=True), 0)
        if not (np.isfinite(new).all() and np.bincount(classes, new).all()):  # the solve has broken down
            break
        new = normalised(new)
        change = np.bincount(classes, np.abs(new - shares)).max()
        shares = new
        if change <= tolerance or (change > last_change / 2 and discount_gap <= LAST_DISCOUNT_GAP):
            break
        if change > _SLOW * last_change and discount_gap > LAST_DISCOUNT_GAP:
            discount_gap /= _GAP_STEP
            bellman = bellman.with_discount(1 - discount_gap)
        last_change = change
    return shares
