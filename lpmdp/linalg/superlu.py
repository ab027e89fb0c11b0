"""A SuperLU factorisation that any thread can free."""

import weakref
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

    def __init__(self, matrix: Sparse, *arguments: Any, **options: Any):
        from scipy.sparse.linalg import splu

        self._held = [splu(matrix, *arguments, **options)]
        self.nnz: int = self._held[0].nnz
        if (allocations := thread_state().get(_ALLOCATIONS)) is not None:
            weakref.finalize(self, _free, self._held, allocations)  # unlike __del__, it runs before modules are gone

    def solve(self, right: Floats, transposed: bool) -> Floats:
        solution: Floats = self._held[0].solve(right, "T" if transposed else "N")
        return solution


def _free(held: list[Any], allocations: Any) -> None:
    state = thread_state()
    own = state.get(_ALLOCATIONS)
    state[_ALLOCATIONS] = allocations
    try:
        held.clear()
    finally:
        if own is None:
            del state[_ALLOCATIONS]
        else:
            state[_ALLOCATIONS] = own
