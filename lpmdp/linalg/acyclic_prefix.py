"""Block triangular solve of ``(I - discount * P) x = b``, which splits off the chain's acyclic prefix.

The prefix is the set of states that no cycle leads to, self-loops aside, such as those of a machine more worn than its
policy ever lets it get. Kahn's topological sort finds them. One pass of substitution solves their equations exactly, so
only the rest, the core, needs an iterative solver.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.jit import scalar_kernel
from lpmdp.backends.views import Index, fixed, rows_of, unsigned

_LEAST_SHARE = 0.4  # of the states: a smaller prefix does not repay splitting it off


class AcyclicPrefix:
    """``order`` lists the prefix in topological order. ``core`` lists the rest; ``inner`` is their chain."""

    def __init__(self, matrix: Sparse, order: Ints):
        self._rows, self._order = rows_of(matrix), unsigned(order)
        inside = np.ones(matrix.shape[0], bool)
        inside[order] = False
        self.core = np.flatnonzero(inside)
        part = matrix[self.core]
        numbers = np.empty(len(inside), np.int32)
        numbers[self.core] = np.arange(len(self.core))
        self.inner = sp.csr_array((part.data, numbers.take(part.indices), part.indptr), (len(self.core),) * 2)

    @classmethod
    def of(cls, matrix: Sparse) -> Self | None:
        """The acyclic prefix of a chain, or ``None`` if it is too small to be worth splitting off."""
        in_degree, order = np.zeros((2, matrix.shape[0]), np.int32)
        count = _topological_sort(*rows_of(matrix)[:2], in_degree, order)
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
def _topological_sort(ends: Index, columns: Index, in_degree: Ints, order: Ints) -> int:
    """Kahn's algorithm: removes states with no predecessor left into ``order``, and returns how many it removed."""
    head = tail = 0
    for state in range(np.uint32(len(order))):
        for k in range(ends[state], ends[state + 1]):
            in_degree[columns[k]] += columns[k] != state
    for state in range(len(order)):
        order[np.uint64(tail)] = state
        tail += in_degree[state] == 0
    while head < tail < len(order):
        source, head = np.uint32(order[head]), head + 1
        for k in range(ends[source], ends[source + 1]):
            in_degree[columns[k]] -= 1
            if in_degree[columns[k]] == 0:
                order[np.uint64(tail)], tail = columns[k], tail + 1
    return tail


@scalar_kernel
def _substitute(
    ends: Index, columns: Index, data: Floats, discount: float, stop: Floats, order: Index, x: Floats, transposed: bool
) -> None:
    """Solves the prefix's equations: forwards through ``order`` for visits (transposed), or backwards for values."""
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
