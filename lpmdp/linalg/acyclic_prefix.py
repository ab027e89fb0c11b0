"""Block triangular solve of ``(I - discount * P) x = b``, which splits off the chain's acyclic prefix.

The prefix is the set of states that no cycle leads to, self-loops aside, such as those of a machine more worn than its
policy ever lets it get. Kahn's topological sort finds them. One pass of substitution solves their equations exactly, so
only the rest, the core, needs an iterative solver.
"""

from typing import Self

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import scalar_kernel
from lpmdp.backends.views import Index, fixed, unsigned
from lpmdp.linalg.neumann import NeumannSeries
from lpmdp.linalg.solver import Attempt, Budget
from lpmdp.linalg.system_matrix import SystemMatrix

_LEAST_SHARE = 0.4  # of the states: a smaller prefix does not repay splitting it off
_SWEEP_OVERHEAD = 5000  # states that could be swept in the time that it takes to start a sweep


class AcyclicPrefix:
    """Substitution on the prefix, whose states ``order`` lists, and the Neumann series on the states ``core``."""

    def __init__(self, matrix: SystemMatrix, order: Ints):
        self._matrix, self._order = matrix, unsigned(order)
        in_core = np.ones(matrix.transitions.shape[0], bool)
        in_core[order] = False
        self.core = np.flatnonzero(in_core)
        self._series = NeumannSeries(_restricted(matrix, self.core))

    @classmethod
    def of(cls, matrix: SystemMatrix) -> Self | None:
        """``None`` if the prefix is too small to be worth splitting off, or the chain is spread over several ranks."""
        if matrix.comm.size > 1:
            return None
        in_degree, order = np.zeros((2, matrix.transitions.shape[0]), np.int32)
        size = _topological_sort(*matrix.rows[:2], in_degree, order)
        return cls(matrix, order[:size]) if size >= _LEAST_SHARE * len(order) else None

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        matrix, x = self._matrix, right.copy()
        terms = *matrix.rows, matrix.discount, fixed(np.broadcast_to(matrix.stop, len(x))), self._order, x, transposed
        residual, work = None, 1.0
        if transposed:
            _substitute(*terms)
        if len(self.core):
            share = min(max(len(self.core), _SWEEP_OVERHEAD) / len(x), 1)  # of a sweep, that one of the core costs
            inner = self._series.solve(x[self.core], reduction, transposed, Budget(*(part / share for part in budget)))
            x[self.core], work = inner.solution, work + share * inner.work
            if inner.residual is not None:
                residual = np.zeros(len(x))
                residual[self.core] = inner.residual
        if not transposed:
            _substitute(*terms)
        return Attempt(x, residual, work)


def _restricted(matrix: SystemMatrix, states: Ints) -> SystemMatrix:
    """The matrix of a closed set of states."""
    rows = matrix.transitions[states]
    numbers = np.empty(matrix.transitions.shape[0], np.int32)
    numbers[states] = np.arange(len(states))
    transitions = sp.csr_array((rows.data, numbers.take(rows.indices), rows.indptr), (len(states), len(states)))
    stop = matrix.stop if isinstance(matrix.stop, float) else matrix.stop[states]
    return type(matrix)(transitions, matrix.discount, stop, matrix.model_orderings)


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
