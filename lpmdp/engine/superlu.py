"""A SuperLU factorisation that any thread can free."""

import sys
from collections.abc import Callable
from typing import Any

from lpmdp.arrays import Floats, Sparse
from lpmdp.threads import thread_state

_ALLOCATIONS = "scipy.sparse.linalg._dsolve._superlu.__global_object"


class SuperLU:
    """SciPy's ``splu``, with the same arguments.

    SciPy lists SuperLU's allocations in a table for each thread, and frees only what is in the current thread's table.
    A factorisation that is dropped on another thread than the one that made it would be lost for good. So this keeps
    the table of the thread that made it, and puts it in place while the factors are freed.
    """

    _allocations: Any = None

    def __init__(self, matrix: Sparse, *arguments: Any, **options: Any):
        from scipy.sparse.linalg import splu

        self._factors = splu(matrix, *arguments, **options)
        self._allocations = thread_state().get(_ALLOCATIONS)
        self.nnz: int = self._factors.nnz

    def solve(self, right: Floats, transposed: bool) -> Floats:
        solution: Floats = self._factors.solve(right, "T" if transposed else "N")
        return solution

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._allocations is None or exiting():  # at exit, the modules that this needs may be gone
            return
        state = thread_state()
        own = state.get(_ALLOCATIONS)
        state[_ALLOCATIONS] = self._allocations
        try:
            del self._factors
        finally:
            if own is None:
                del state[_ALLOCATIONS]
            else:
                state[_ALLOCATIONS] = own
