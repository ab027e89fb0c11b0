"""A large policy's linear system, solved in whichever way the model has shown to work."""

from functools import cached_property
from math import inf, log10
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Floats, Sparse
from lpmdp.linalg.solver_state import LinearSolver, SolverState
from lpmdp.linalg.superlu import SuperLU
from lpmdp.tolerances import NOISE

_QUICK_STATES = 5000
_CROWD = 100


class PolicySystem(Protocol):
    """The matrix ``I - discount * P`` of one deterministic policy."""

    @property
    def exact(self) -> bool:
        """Whether `solve` goes to rounding error whatever it is asked."""

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        """``discount * P`` times a vector."""

    def solve(self, right: Floats, reduction: float, transposed: bool = False, sweeps: float = inf) -> Floats:
        """A solution whose residual is about ``reduction`` times ``right``. Callers check it, and correct it.

        Where plain sweeps are the method, it returns what it has after this many.
        """


class SparseSystem:
    """Sweeps while they converge quickly, and otherwise factorises."""

    _pace, _grace = 8, 3
    """The sweeps that a digit may take before the next remedy is cheaper, and how many more are borne in all."""

    def __init__(
        self, matrix: Sparse, discount: float, stop: Floats | float, solver_state: SolverState, solves: int = 1
    ):
        self.solves = solves
        self.matrix = matrix
        self.discount = discount
        self.stop = stop
        self.solver_state, self.comm = solver_state, solver_state.comm

    @property
    def exact(self) -> bool:
        return "_factors" in vars(self)

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        moved: Floats = (self._transpose if transposed else self.matrix) @ vector
        moved *= self.discount
        return moved

    def solve(self, right: Floats, reduction: float, transposed: bool = False, sweeps: float = inf) -> Floats:
        if not self.solver_state.slow:
            if (solution := self._by_sweeps(right, reduction, transposed, sweeps)) is not None:
                return solution
            self.solver_state.solver = LinearSolver.DILU
        return self._slowly(right, reduction, transposed)

    def _by_sweeps(self, right: Floats, reduction: float, transposed: bool, sweeps: float) -> Floats | None:
        """Sums the series ``(discount * P)^k right``, or gives up.

        If nothing leaks, a constant is an eigenvector, and the tail of the series soon is one (or, transposed, soon
        is the stationary distribution, or nothing). It is then summed in closed form.
        """
        closed, comm, solver_state = isinstance(self.stop, float), self.comm, self.solver_state
        total, term = right.copy(), right
        scale = comm.max(right) - comm.min(right) if closed and not transposed else comm.max(np.abs(right))
        first = least = np.inf
        tail: Floats | float
        for count in range(1000):
            monitor.check()
            previous, term = term, self.step(term, transposed)
            total += term
            low, high = comm.min(term), comm.max(term)
            size, tail = max(high, -low), 0.0
            if closed and not transposed:
                size, tail = high - low, (high + low) / 2
            elif closed and (left := comm.max(np.abs(term - self.discount * previous)) / self.stop) < size:
                size, tail = float(left), term
            if count == 0:
                first = least = size
            if size <= reduction * scale or size <= 1e-13 * first or (count % 4 == 3 and self._flat(term, size)):
                return total + tail * (self.discount / self.stop) if closed else total
            solver_state.arrears = max(solver_state.arrears + (count > 0) - self._pace * log10(max(least / size, 1)), 0)
            least = min(least, size)
            if solver_state.arrears > self._grace:
                break
            if count >= sweeps and not transposed:  # of the tail, only what is certain is added, so zeros stay zeros
                return total + min(max(low, 0), high) * (self.discount / self.stop) if closed else total
        return None

    def _flat(self, term: Floats, size: float) -> bool:
        return bool(size <= 4 * NOISE * self.comm.highest(abs(term[0])))

    def _slowly(self, right: Floats, reduction: float, transposed: bool) -> Floats:
        return self._factors.solve(right, transposed)

    @cached_property
    def _transpose(self) -> Sparse:
        return self.matrix.T

    @cached_property
    def _factors(self) -> "Factors":
        return Factors(self.matrix, self.discount, self.stop)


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
        # COLAMD copes with that state if it is a column.
        crowd = 0 if n < _QUICK_STATES else np.bincount(system.indices).max()
        self._of_transpose = crowd < max(_CROWD, widths.max())

        def work() -> SuperLU:
            ordering = "MMD_AT_PLUS_A" if crowd < _CROWD else "COLAMD"
            return SuperLU(system if self._of_transpose else system.T.tocsc(), ordering, 0.0, relax=1, panel_size=2)

        self._lu = work() if n < _QUICK_STATES else monitor.interruptible(work)
        self.fill: int = self._lu.nnz

    def solve(self, right: Floats, transposed: bool) -> Floats:
        return self._lu.solve(right, transposed != self._of_transpose)
