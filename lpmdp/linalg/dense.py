"""Dense LU solve of a small policy's system ``(I - discount * P) x = b``.

The diagonal is formed as the sum of a state's exit probabilities, which avoids the cancellation in ``1 - p``. Where
LAPACK's pivots still lose digits, the factors come from Grassmann-Taksar-Heyman (GTH) elimination instead.
"""

import numpy as np

from lpmdp.arrays import Floats

LEAST_PIVOT = 1e-150
"""Stands in for the zero pivot of a chain that never stops, whose solves then give its stationary distribution."""

_TRUSTED_PIVOT = 1e-4  # a pivot that has shrunk further has lost more than four digits to cancellation


class DenseSystem:
    """Solves with ``I - discount * P``, given its row sums ``stop``, and ``discount * P`` with a zero diagonal."""

    exact, out_of_work = True, False

    def __init__(self, moves: Floats, stop: Floats | float):
        self._moves = moves
        self._diagonal = diagonal = moves.sum(axis=1) + stop
        matrix = -moves
        matrix.flat[:: len(moves) + 1] = diagonal
        # The transpose is diagonally dominant by columns, so LAPACK pivots on the diagonal, which keeps tiny values.
        if (stop if isinstance(stop, float) else stop.min()) >= _TRUSTED_PIVOT:
            self._inverse = np.linalg.inv(matrix.T).T
            return
        from scipy.linalg.lapack import dgetrf, dgetri  # slow to import, and a discounted model can do without

        factors, pivots, _ = dgetrf(matrix.T, overwrite_a=True)
        no_exchanges = np.arange(len(moves), dtype=np.int32)
        if (pivots != no_exchanges).any() or (factors.diagonal() <= _TRUSTED_PIVOT * diagonal).any():
            factors = _eliminate(moves, stop)
        self._inverse = dgetri(factors, no_exchanges)[0].T

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        moved = vector @ self._moves if transposed else self._moves @ vector
        stepped: Floats = moved + (1 - self._diagonal) * vector
        return stepped

    def solve(self, right: Floats, reduction: float, transposed: bool = False) -> Floats:
        solution: Floats = right @ self._inverse if transposed else self._inverse @ right
        return solution

    def estimate(self, right: Floats, reduction: float, sweeps: int) -> Floats:
        return self.solve(right, reduction)


def _eliminate(moves: Floats, stop: Floats | float) -> Floats:
    """LU factors of the transpose in LAPACK's layout, by GTH elimination, which never subtracts.

    Each pivot is the sum of its state's exit probabilities, so it is accurate however rarely the chain stops.
    """
    n = len(moves)
    table = np.column_stack([moves, np.broadcast_to(stop, n)])
    pivots = np.empty(n)
    for state in range(n):
        onward = table[state, state + 1 :]
        pivots[state] = max(onward.sum(), LEAST_PIVOT)
        onward /= pivots[state]
        table[state + 1 :, state + 1 :] += table[state + 1 :, state, None] * onward
    factors = -table[:, :n]
    np.fill_diagonal(factors, pivots)
    return factors.T
