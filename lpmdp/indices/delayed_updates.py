"""Delayed rank-one updates of a dense matrix.

The matrix is kept as ``stored + left.T @ right``. A pivot needs one row and one column, which are cheap in that form.
The updates are added in blocks, by a matrix product, which is many times faster than adding each alone.
"""

import numpy as np
from scipy.linalg.blas import dgemm, dger

from lpmdp import monitor
from lpmdp.arrays import Floats

_BLOCK = 48
_CACHED_ROWS = 128  # a matrix this small is updated sooner than the updates are recorded


class DelayedUpdates:
    """Takes over the matrix that it is given. Rows and columns are returned as copies."""

    def __init__(self, matrix: Floats):
        self._stored = np.ascontiguousarray(matrix)  # BLAS updates its transpose in place
        self._block = _BLOCK if len(matrix) > _CACHED_ROWS else 0
        self._left, self._right = (np.empty((self._block, size)) for size in matrix.shape)
        self._count = 0

    def row(self, i: int) -> Floats:
        if not (k := self._count):
            return np.array(self._stored[i])
        return np.asarray(self._stored[i] + self._left[:k, i] @ self._right[:k])

    def column(self, j: int) -> Floats:
        if not (k := self._count):
            return self._stored[:, j].copy()
        return self._stored[:, j] + self._right[:k, j] @ self._left[:k]

    def add(self, factor: float, column: Floats, row: Floats) -> None:
        """Adds ``factor * outer(column, row)``."""
        if not self._block:
            self._stored = dger(factor, row, column, 1, 1, self._stored.T, 1, 1, 1).T
            return
        np.multiply(factor, column, out=self._left[self._count])
        self._right[self._count] = row
        self._count = (self._count + 1) % self._block
        if not self._count:
            monitor.check()
            self._stored = dgemm(1.0, self._right.T, self._left.T, 1.0, self._stored.T, trans_b=1, overwrite_c=1).T
