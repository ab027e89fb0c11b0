"""A Markov chain's expected visits ``x = start + discount * x P``, by iterative refinement.

The result comes with no error bound: `lpmdp.dp.occupancy` proves that.
"""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.forcing import SOLVE_MARGIN
from lpmdp.dp.stopping import NEAR_NOISE
from lpmdp.errors import ConvergenceError
from lpmdp.tolerances import NOISE, OCCUPANCY

_ROUNDS = 60  # of refinement: halving the error in each would reach rounding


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
            is_long = NOISE * comm.sum(guess) > OCCUPANCY * comm.sum(start)
            if is_long and bellman.elimination is not None:  # the pivots have lost too many digits
                return bellman.elimination.visits(start)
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
