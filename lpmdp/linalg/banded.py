"""Banded LU factorisation of ``I - discount * P`` by LAPACK, for a chain that moves only a few places in some order.

Queues, stocks and reservoirs are like that. With no ordering and no symbolic work, it takes a fifth of SuperLU's time.
The transpose is factorised, since it is diagonally dominant by columns, so that LAPACK pivots on the diagonal.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.tolerances import NOISE

_WORK_PER_STATE, _WORK_PER_CELL, _WORK_PER_MULTIPLICATION = 60, 2, 0.2  # against an entry of a sweep


class BandFactors:
    """The factors with each state at its ``position``.

    Attributes
    ----------
    work
        About what the factorisation took, counted in entries of a sweep.
    """

    def __init__(self, matrix: Sparse, discount: float, stop: Floats | float, position: Ints):
        from scipy.linalg.lapack import dgbtrf

        n, self._position = len(position), position
        states = np.arange(n).repeat(np.diff(matrix.indptr))
        rows = position[states]
        jumps = position[matrix.indices] - rows
        moves = discount * matrix.data * (jumps != 0)
        self._bands = lower, upper = int(jumps.max(initial=0)), -int(jumps.min(initial=0))  # of the transpose
        width = 2 * lower + upper + 1
        table = np.zeros((n, width))
        table.ravel()[rows * width + (jumps + (lower + upper))] = -moves
        table[position, lower + upper] = (np.bincount(states, moves, n) + stop) * (1 + NOISE)  # no pivot rounds to 0
        self._factors, self._pivots, _ = dgbtrf(table.T, lower, upper, overwrite_ab=True)
        self.work = n * (_WORK_PER_STATE + _WORK_PER_CELL * width + _WORK_PER_MULTIPLICATION * lower * upper)

    def solve(self, right: Floats, transposed: bool) -> Floats:
        from scipy.linalg.lapack import dgbtrs

        ordered = np.empty(len(right))
        ordered[self._position] = right
        solved = dgbtrs(self._factors, *self._bands, ordered, self._pivots, trans=not transposed, overwrite_b=True)[0]
        solution: Floats = solved[self._position]
        return solution
