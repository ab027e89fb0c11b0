"""Policy evaluation: solves ``(I - discount * P) x = b``, and holds the one rule that picks the linear solver.

The solvers stand in a list, from the cheapest to set up to the most robust. `SparseSystem.solve` applies the rule:

1. Start with the solver that last worked on this model.
2. Stop it once it has spent more than the next solver would have, set-up included, for the digits gained so far. The
   next one goes on from its residual.
3. Factorise instead, once the work on this matrix, past and predicted, exceeds that of sparse LU. That is guessed
   at first, counted once the solvers have spent as much as counting costs, and known after a factorisation.
4. While systems go on being factorised, try the solvers on ever fewer of them: the 2nd, the 4th, the 8th, and so on.

As in the ski-rental problem, a solver is thus paid for only after as much has gone on doing without it. The choice
affects only the time, since callers check the residual.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.linalg.acyclic_prefix import AcyclicPrefix
from lpmdp.linalg.aggregation import Aggregation
from lpmdp.linalg.bicgstab import PlainBiCGSTAB
from lpmdp.linalg.dilu import DILU
from lpmdp.linalg.lumping import Lumping, Solve
from lpmdp.linalg.neumann import NeumannSeries
from lpmdp.linalg.solver import Budget, LinearSolver
from lpmdp.linalg.solver_state import SolverState
from lpmdp.linalg.sparse_lu import COUNTING_WORK, LEAST_WORK, SparseLU, counted_work, guessed_work
from lpmdp.linalg.system_matrix import SystemMatrix


class Option(NamedTuple):
    """A solver in the list."""

    set_up: Callable[[SystemMatrix], LinearSolver | None]
    """Returns ``None`` if the solver does not apply to the matrix."""
    budget: Budget
    """What the next solver typically costs, in sweeps."""


NUMPY_SOLVERS = (
    Option(NeumannSeries, Budget(0, 8)),
    Option(PlainBiCGSTAB, Budget(20, 40)),
)

_SERIES = (
    Option(NeumannSeries, Budget(0, 8)),
    Option(AcyclicPrefix.of, Budget(0, 20)),
)
COMPILED_SOLVERS = (
    *_SERIES,
    Option(DILU.in_local_order, Budget(9, 9)),
    Option(DILU.downwind, Budget(100, 30)),
    Option(DILU.in_topological_order, Budget(100, 100)),
    Option(lambda matrix: Lumping.of(matrix, _solver_for), Budget(100, 100)),
    Option(Aggregation, Budget(500, 500)),
)


def _solver_for(chain: SystemMatrix) -> Solve:
    """For a chain that is no policy of the model, and so has a state of its own."""
    return SparseSystem(chain, COMPILED_SOLVERS, SolverState(chain.orderings.graph)).solve


def mixes_slowly(solver_state: SolverState) -> bool:
    """Whether the model's policies have needed a Krylov solver."""
    return solver_state.first_solver >= len(_SERIES)


class PolicySystem(Protocol):
    """The linear system of one policy."""

    @property
    def exact(self) -> bool:
        """Whether `solve` is direct, and so reaches rounding error whatever reduction is asked for."""

    @property
    def out_of_work(self) -> bool:
        """Whether the last solve stopped short, since every solver had used up its budget."""

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        """``discount * P`` times a vector."""

    def solve(self, right: Floats, reduction: float, transposed: bool = False) -> Floats:
        """A solution whose residual is about ``reduction`` times ``right``. Callers check it, and correct it."""

    def estimate(self, right: Floats, reduction: float, sweeps: int) -> Floats:
        """As `solve`, but however rough the result, an iterative solver spends only about this many sweeps."""


class SparseSystem:
    """A `PolicySystem` on these solvers. ``solves`` is the number of right-hand sides that would share a set-up."""

    def __init__(self, matrix: SystemMatrix, options: Sequence[Option], solver_state: SolverState, solves: int = 1):
        self._matrix, self._options, self._solver_state, self._solves = matrix, options, solver_state, solves
        self._position = min(solver_state.first_solver, len(options) - 1)
        self._solver: LinearSolver | None = None
        self._work = 0.0
        self._tries_solvers = (solver_state.factorised + 1).bit_count() == 1
        self.out_of_work = False

    @property
    def exact(self) -> bool:
        return isinstance(self._solver, SparseLU)

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        return self._matrix.step(vector, transposed)

    def estimate(self, right: Floats, reduction: float, sweeps: int) -> Floats:
        return NeumannSeries(self._matrix).solve(right, reduction, False, Budget(sweeps)).solution

    def solve(self, right: Floats, reduction: float, transposed: bool = False) -> Floats:
        matrix, comm = self._matrix, self._matrix.comm
        solution: Floats | float = 0.0
        if not (self._tries_solvers or self.exact):
            self._factorise()
        while True:
            solver, budget = self._present_solver()
            allowed = self._solves * budget.for_reduction(reduction)
            if not self.exact and self._factorising_is_cheaper_than(allowed):
                budget = budget._replace(limit=(self._factorisation_work - self._work) / self._solves)
            attempt = solver.solve(right, reduction, transposed, budget)
            self._work += attempt.work
            self._solver_state.iterative_work += attempt.work
            solution = attempt.solution + solution
            self.out_of_work = attempt.residual is not None
            if attempt.residual is None:
                self._solver_state.first_solver, self._solves = self._position, 1
                self._solver_state.factorised *= self.exact
                return solution

            reduction *= comm.max(np.abs(right)) / (comm.max(np.abs(attempt.residual)) or 1)
            right = attempt.residual
            last = self._position == len(self._options) - 1
            # Going on would take the next solver's work, and as much again if that one is stopped too.
            if self._factorising_is_cheaper_than(inf if last else 2 * allowed):
                self._factorise()
            elif not last:
                self._solver, self._position = None, self._position + 1
            else:
                # Corrections by DILU alone converge on any chain that stops, so the caller's loop still gains.
                return solution + DILU.downwind(matrix).precondition(right, transposed)

    def _factorise(self) -> None:
        self._solver = factors = SparseLU(self._matrix)
        self._solver_state.factorisation_work = factors.work
        self._solver_state.factorised += 1

    def _present_solver(self) -> tuple[LinearSolver, Budget]:
        """The solver at the present position, or the next that applies, set up on first use."""
        while self._solver is None:
            self._solver = self._options[self._position].set_up(self._matrix)
            if self._solver is None:
                self._position += 1
        return self._solver, self._options[self._position].budget

    def _factorising_is_cheaper_than(self, further_work: float) -> bool:
        """Whether sparse LU costs less than the work so far plus this. A trifle is not worth the prediction."""
        total = self._work + further_work
        known = self._solver_state.factorisation_work is not None
        return (known or total > LEAST_WORK) and total > self._factorisation_work

    @property
    def _factorisation_work(self) -> float:
        state = self._solver_state
        if state.factorisation_work is None and min(state.iterative_work, self._guessed_work) > COUNTING_WORK:
            state.factorisation_work = min(self._guessed_work, counted_work(self._matrix))
        return self._guessed_work if state.factorisation_work is None else state.factorisation_work

    @cached_property
    def _guessed_work(self) -> float:
        return guessed_work(self._matrix)
