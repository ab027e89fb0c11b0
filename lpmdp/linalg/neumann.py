"""The Neumann series ``x = sum((discount * P)^k b)``, which solves ``(I - discount * P) x = b`` by one sweep a term.

Each term is the residual of the sum before it, so the series converges as quickly as the chain mixes or ends.

If no state ends the episode, ``P`` is stochastic and the terms soon approach its leading eigenvector: a constant or,
transposed, a multiple of the stationary distribution. The rest of the series is then geometric, and is summed in closed
form, so that a discount near 1 costs nothing.
"""

from itertools import count

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.linalg.solver import LEAST_REDUCTION, Attempt, Budget
from lpmdp.linalg.system_matrix import SystemMatrix
from lpmdp.tolerances import NOISE

_CONSTANT = 4 * NOISE  # a term whose entries differ by less, relative to their size, is constant but for rounding


class NeumannSeries:
    def __init__(self, matrix: SystemMatrix):
        self._matrix = matrix
        self._stochastic = isinstance(matrix.stop, float)

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        matrix, comm = self._matrix, self._matrix.comm
        high, low = comm.max(right), comm.min(right)
        first = high - low if self._stochastic and not transposed else max(high, -low)
        goal = max(reduction, LEAST_REDUCTION) * first
        total, term = np.zeros(len(right)), right
        for sweeps in count(1):
            monitor.check()
            previous, (term, low, high) = term, matrix.next_term(term, total, transposed)
            error, geometric = self._split(term, low, high, previous, transposed)
            if error <= goal:
                total += term
                if self._stochastic:
                    total += geometric * (matrix.discount / matrix.stop)
                return Attempt(total, None, sweeps)
            if sweeps > budget.for_reduction(error / (first or 1)):
                break
        if self._stochastic and not transposed:
            # Sum only the constant that every state is certain to get, so that zeros stay zeros.
            certain = min(max(low, 0), high)
            total, term = total + certain / matrix.stop, term - certain
        return Attempt(total, term, sweeps)

    def _split(
        self, term: Floats, low: float, high: float, previous: Floats, transposed: bool
    ) -> tuple[float, Floats | float]:
        """The size of the residual that extrapolation leaves, and the part of the term that decays geometrically."""
        matrix, comm = self._matrix, self._matrix.comm
        size = max(high, -low)
        if not self._stochastic:
            return size, 0.0
        if not transposed:
            return high - low if high - low > _CONSTANT * size else 0.0, (high + low) / 2
        error = float(comm.max(np.abs(term - matrix.discount * previous)) / matrix.stop)
        return (error, term) if error < size else (size, 0.0)
