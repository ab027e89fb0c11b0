"""Views of arrays in the form that kernels take: read-only, contiguous, and with unsigned indices.

A sparse matrix arrives as its CSR arrays ``ends``, ``columns`` and ``data``. Unsigned indices spare numba a check for
negative ones at every access. A kernel whose last arguments are ``first`` and ``last`` works on that block of rows
alone, so that threads can share the work.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Sparse, frozen
from lpmdp.model.dynamics import Dynamics

Index = NDArray[np.uint32]
Rows = tuple[Index, Index, Floats]
ONE = np.uint32(1)
"""Adding a plain 1 to an unsigned index would make it signed."""

_NO_TERMINATION = frozen(np.zeros(0))


def fixed(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. numba would compile a kernel again for each mix of writable and read-only arguments."""
    return frozen(np.ascontiguousarray(array).view())


def unsigned(indices: Ints) -> Index:
    return fixed(indices.astype(np.int32, copy=False).view(np.uint32))


def rows_of(matrix: Sparse) -> Rows:
    return unsigned(matrix.indptr), unsigned(matrix.indices), fixed(matrix.data)


def arrays_of(dynamics: Dynamics) -> tuple[Index, Index, Index, Floats, Floats]:
    """A model as ``offsets, ends, columns, data, termination``."""
    return unsigned(dynamics.offsets), *rows_of(dynamics.matrix), termination_of(dynamics)


def termination_of(dynamics: Dynamics) -> Floats:
    """Empty if no pair ends the episode."""
    return _NO_TERMINATION if dynamics.termination is None else fixed(dynamics.termination)
