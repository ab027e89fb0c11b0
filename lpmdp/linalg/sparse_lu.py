"""Sparse LU factorisation of ``I - discount * P`` by SuperLU, and a prediction of its cost.

The matrix is diagonally dominant, so pivoting on the diagonal is stable, and a solve is exact but for rounding.
"""

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Floats, Sparse
from lpmdp.linalg.banded import BandFactors
from lpmdp.linalg.fill_in import column_counts, fill_reducing_order, multiplications
from lpmdp.linalg.solver import Attempt, Budget
from lpmdp.linalg.superlu import SuperLU
from lpmdp.linalg.system_matrix import SystemMatrix
from lpmdp.tolerances import NOISE

LEAST_WORK = 300
"""The sweeps that ordering and factorising a large matrix cost even if nothing fills in."""

COUNTING_WORK = 2000
"""The sweeps that counting the fill-in costs."""

_MOST_FILL = 100  # entries of L for each transition: several times those of a grid of a million states
_MOST_WORK = 150_000  # sweeps: the factors of a costlier matrix may not fit in memory
_WORK_PER_MULTIPLICATION = 12  # against an entry of a sweep; it also makes up for `multiplications` counting too few
_WORK_PER_STATE, _WORK_PER_ENTRY, _WORK_PER_UPDATE = 600, 40, 0.5  # of factors, against an entry of a sweep
_SWEEP_OVERHEAD = 10_000  # entries: the calls around a sweep take as long as this many
_QUICK_STATES = 5000  # a smaller system factorises too quickly to need a choice of ordering, or to be interrupted
_HUB_IN_DEGREE = 100  # from this many predecessors of one state, COLAMD replaces minimum degree


class SparseLU:
    """The direct solver. All of its work is set-up, so it ignores the budget.

    Attributes
    ----------
    work
        About what the set-up took, in sweeps.
    """

    def __init__(self, matrix: SystemMatrix):
        terms, position = (matrix.transitions, matrix.discount, matrix.stop), matrix.orderings.banded
        self._factors = Factors(*terms) if position is None else BandFactors(*terms, position)
        self.work = self._factors.work / (matrix.transitions.nnz + _SWEEP_OVERHEAD)

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        return Attempt(self._factors.solve(right, transposed), None, 0.0)


def guessed_work(matrix: SystemMatrix) -> float:
    """The set-up of `SparseLU` in sweeps, from the bandwidth. It is infinite if too large, or on several ranks."""
    if matrix.comm.size > 1:
        return np.inf
    count = multiplications(matrix.transitions, matrix.orderings.local)
    work: float = LEAST_WORK + _WORK_PER_MULTIPLICATION * count / max(matrix.transitions.nnz, 1)
    return work if work <= _MOST_WORK else np.inf


def counted_work(matrix: SystemMatrix) -> float:
    """As `guessed_work`, but from a count of the fill-in, which takes about `COUNTING_WORK`."""
    transitions = matrix.transitions
    if matrix.comm.size > 1:
        return np.inf
    counts = column_counts(transitions, fill_reducing_order(transitions), _MOST_FILL * transitions.nnz)
    if counts is None:
        return np.inf
    work = _work(len(counts), 2.0 * counts.sum(), np.square(2.0 * counts).sum()) / (transitions.nnz + _SWEEP_OVERHEAD)
    return work if work <= _MOST_WORK else np.inf


def _work(n_states: int, entries: float, updates: float) -> float:
    return _WORK_PER_STATE * n_states + _WORK_PER_ENTRY * entries + _WORK_PER_UPDATE * updates


class Factors:
    """SuperLU's factors of ``I - discount * P``, pivoted on the diagonal: row exchanges would lose tiny values."""

    def __init__(self, matrix: Sparse, discount: float, stop: Floats | float):
        n = matrix.shape[0]
        rows = np.arange(n).repeat(widths := np.diff(matrix.indptr))
        moves = discount * matrix.data * (matrix.indices != rows)
        diagonal = (np.bincount(rows, moves, n) + stop) * (1 + NOISE)  # so that rounding leaves no zero pivot
        own = np.arange(n + 1, dtype=matrix.indptr.dtype)
        system = sp.csc_array((diagonal, own[:-1], own), (n, n))
        system -= sp.csc_array((moves, matrix.indices, matrix.indptr), (n, n))
        # Minimum degree fills in less, but takes quadratic time on a state that very many others lead to.
        # COLAMD copes with such a hub if it is a dense column, so the matrix is transposed to make it one.
        in_degree = 0 if n < _QUICK_STATES else np.bincount(system.indices).max()
        self._of_transpose = in_degree < max(_HUB_IN_DEGREE, widths.max())

        def work() -> SuperLU:
            ordering = "MMD_AT_PLUS_A" if in_degree < _HUB_IN_DEGREE else "COLAMD"
            return SuperLU(system if self._of_transpose else system.T.tocsc(), ordering, 0.0, relax=1, panel_size=2)

        self._lu = work() if n < _QUICK_STATES else monitor.interruptible(work)
        self.work = _work(n, self._lu.nnz, self._lu.nnz**2 / n)

    def solve(self, right: Floats, transposed: bool) -> Floats:
        return self._lu.solve(right, transposed != self._of_transpose)
