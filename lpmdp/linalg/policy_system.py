"""Policy evaluation: a sparse system ``(I - discount * P) x = b``, by its Neumann series or by sparse LU.

The series ``x = sum((discount * P)^k b)`` costs one product, or sweep, for each term, and converges quickly on a chain
that mixes quickly. Once it proves slow, the `SolverState` sends the model's later systems straight to the next solver.

``stop`` is always the row sums of ``I - discount * P``: one float, ``1 - discount``, if no pair ends the episode.
"""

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

_QUICK_STATES = 5000  # a smaller system factorises too quickly to need a choice of ordering, or to be interrupted
_HUB_IN_DEGREE = 100  # from this many predecessors of one state, COLAMD replaces minimum degree


class PolicySystem(Protocol):
    """The matrix ``I - discount * P`` of one deterministic policy."""

    @property
    def exact(self) -> bool:
        """Whether `solve` is direct, and so reaches rounding error whatever reduction is asked for."""

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        """``discount * P`` times a vector."""

    def solve(self, right: Floats, reduction: float, transposed: bool = False, sweeps: float = inf) -> Floats:
        """A solution whose residual is about ``reduction`` times ``right``. Callers check it, and correct it.

        If the solver is the Neumann series, it returns the partial sum after ``sweeps`` sweeps.
        """


class SparseSystem:
    """Sums the Neumann series while it converges quickly, and otherwise factorises.

    ``solves`` is the number of right-hand sides to expect.
    """

    _sweeps_per_digit = 8
    """If a digit of accuracy takes more sweeps than this, the next solver is cheaper."""
    _max_excess_sweeps = 3
    """How many sweeps beyond that rate are tolerated before switching."""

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
            if (solution := self._neumann_series(right, reduction, transposed, sweeps)) is not None:
                return solution
            self.solver_state.solver = LinearSolver.DILU
        return self._solve_slow_chain(right, reduction, transposed)

    def _neumann_series(self, right: Floats, reduction: float, transposed: bool, sweeps: float) -> Floats | None:
        """Sums the Neumann series, or returns ``None`` if it converges too slowly.

        If no pair ends the episode, ``P`` is stochastic and the terms soon approach its leading eigenvector: a constant
        or, transposed, a multiple of the stationary distribution, which may be zero. The rest of the series is then
        geometric, and is summed in closed form.
        """
        comm, solver_state = self.comm, self.solver_state
        stochastic = isinstance(self.stop, float)
        total, term = right.copy(), right
        scale = comm.max(right) - comm.min(right) if stochastic and not transposed else comm.max(np.abs(right))
        first = least = np.inf
        tail: Floats | float
        for count in range(1000):
            monitor.check()
            previous, term = term, self.step(term, transposed)
            total += term
            low, high = comm.min(term), comm.max(term)
            size, tail = max(high, -low), 0.0
            if stochastic and not transposed:
                size, tail = high - low, (high + low) / 2
            elif stochastic:
                extrapolation_error = comm.max(np.abs(term - self.discount * previous)) / self.stop
                if extrapolation_error < size:
                    size, tail = float(extrapolation_error), term
            if count == 0:
                first = least = size
            if size <= reduction * scale or size <= 1e-13 * first or (count % 4 == 3 and self._is_constant(term, size)):
                return total + tail * (self.discount / self.stop) if stochastic else total
            spent = 1 if count > 0 else 0
            allowed = self._sweeps_per_digit * log10(max(least / size, 1))
            solver_state.excess_sweeps = max(solver_state.excess_sweeps + spent - allowed, 0)
            least = min(least, size)
            if solver_state.excess_sweeps > self._max_excess_sweeps:
                break
            # Add only the part of the tail that is certain, so that zeros stay zeros.
            if count >= sweeps and not transposed:
                return total + min(max(low, 0), high) * (self.discount / self.stop) if stochastic else total
        return None

    def _is_constant(self, term: Floats, size: float) -> bool:
        """Whether the term is constant to within rounding."""
        return bool(size <= 4 * NOISE * self.comm.max_scalar(abs(term[0])))

    def _solve_slow_chain(self, right: Floats, reduction: float, transposed: bool) -> Floats:
        """Solves a system whose Neumann series converges too slowly."""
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
        # COLAMD copes with such a hub if it is a dense column, so the matrix is transposed to make it one.
        in_degree = 0 if n < _QUICK_STATES else np.bincount(system.indices).max()
        self._of_transpose = in_degree < max(_HUB_IN_DEGREE, widths.max())

        def work() -> SuperLU:
            ordering = "MMD_AT_PLUS_A" if in_degree < _HUB_IN_DEGREE else "COLAMD"
            return SuperLU(system if self._of_transpose else system.T.tocsc(), ordering, 0.0, relax=1, panel_size=2)

        self._lu = work() if n < _QUICK_STATES else monitor.interruptible(work)
        self.fill: int = self._lu.nnz

    def solve(self, right: Floats, transposed: bool) -> Floats:
        return self._lu.solve(right, transposed != self._of_transpose)
