"""The states of a chain that no loop leads to, such as those of a machine more worn than its policy ever lets it get.

One pass solves their equations exactly, so only the rest, the core, needs iterating.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.jit import scalar_kernel
from lpmdp.backends.kernels import Index, fixed, rows_of, unsigned

_LEAST_SHARE = 0.4  # of the states: a smaller fringe does not repay setting it apart


class AcyclicPrefix:
    """``order`` lists its states, each before all that it leads to. ``inner`` is the chain among those of ``core``."""

    def __init__(self, matrix: Sparse, order: Ints):
        self._rows, self._order = rows_of(matrix), unsigned(order)
        inside = np.ones(matrix.shape[0], bool)
        inside[order] = False
        self.core = np.flatnonzero(inside)
        part, numbers = matrix[self.core], np.empty(len(inside), np.int32)
        numbers[self.core] = np.arange(len(self.core))
        self.inner = sp.csr_array((part.data, numbers.take(part.indices), part.indptr), (len(self.core),) * 2)

    @classmethod
    def of(cls, matrix: Sparse) -> Self | None:
        """The fringe of a chain, if it is large."""
        entering, order = np.zeros((2, matrix.shape[0]), np.int32)
        count = _peel(*rows_of(matrix)[:2], entering, order)
        return cls(matrix, order[:count]) if count >= _LEAST_SHARE * len(order) else None

    def solve(
        self,
        right: Floats,
        discount: float,
        stop: Floats | float,
        transposed: bool,
        solve_core: Callable[[Floats], Floats | None],
    ) -> Floats | None:
        """The solution for the whole chain, unless ``solve_core`` gives up."""
        x = right.copy()
        terms = *self._rows, discount, fixed(np.broadcast_to(stop, len(x))), self._order, x, transposed
        if transposed:
            _substitute(*terms)
        if len(self.core):
            if (inner := solve_core(x[self.core])) is None:
                return None
            x[self.core] = inner
        if not transposed:
            _substitute(*terms)
        return x


@scalar_kernel
def _peel(ends: Index, columns: Index, entering: Ints, order: Ints) -> int:
    """Takes away the states that no other leads to, for as long as there are any. Returns how many."""
    head = tail = 0
    for state in range(np.uint32(len(order))):
        for k in range(ends[state], ends[state + 1]):
            entering[columns[k]] += columns[k] != state
    for state in range(len(order)):
        order[np.uint64(tail)] = state
        tail += entering[state] == 0
    while head < tail < len(order):
        source, head = np.uint32(order[head]), head + 1
        for k in range(ends[source], ends[source + 1]):
            entering[columns[k]] -= 1
            if entering[columns[k]] == 0:
                order[np.uint64(tail)], tail = columns[k], tail + 1
    return tail


@scalar_kernel
def _substitute(
    ends: Index, columns: Index, data: Floats, discount: float, stop: Floats, order: Index, x: Floats, transposed: bool
) -> None:
    """Solves each state's own equation: for its visits in the order given, or for its value in the reverse."""
    for place in range(len(order)):
        state = order[place if transposed else len(order) - 1 - place]
        onward = away = 0.0
        for k in range(ends[state], ends[state + 1]):
            p = data[k] * (columns[k] != state)
            onward += p * x[columns[k]]
            away += p
        x[state] = own = (x[state] + (0.0 if transposed else discount * onward)) / (stop[state] + discount * away)
        if transposed:
            for k in range(ends[state], ends[state + 1]):
                x[columns[k]] += discount * data[k] * (columns[k] != state) * own
