"""Policy evaluation for large models: solves ``(I - discount * P) x = b`` with the first solver that is quick enough.

It starts with the Neumann series, after splitting off the acyclic prefix. Then come BiCGSTAB with DILU in up to three
orders, and with aggregation (see `LinearSolver`). Sparse LU takes over whenever it is predicted to cost less. The
choice affects only the time, since callers check the residual.
"""

from functools import cached_property, partial
from math import inf, log10
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.blocks import Blocks, run, split
from lpmdp.backends.views import fixed, rows_of
from lpmdp.linalg.acyclic_prefix import AcyclicPrefix
from lpmdp.linalg.aggregation import Aggregation, intersections
from lpmdp.linalg.bicgstab import bicgstab
from lpmdp.linalg.dilu import DILU, downwind_order
from lpmdp.linalg.policy_system import SparseSystem
from lpmdp.linalg.products import ALL_ROWS, multiply, scatter
from lpmdp.linalg.solver_state import LinearSolver, factorisation_cost

_MAX_PRODUCTS_PER_DIGIT = {
    LinearSolver.DILU: 3,
    LinearSolver.DOWNWIND: 10,
    LinearSolver.ORDERED: 36,
    LinearSolver.AGGREGATION: 50,
    LinearSolver.LAST_RESORT: 1000,
}
"""The matrix products that each solver may spend on a digit of accuracy before it counts as too slow."""
_PROMISING_RATE = 0.1  # digits per product with the states as numbered, from which one fixed order is worth a try
_MAX_CORE_SWEEP_FACTOR = 4  # a small core gets up to this many times the sweeps that the whole chain would
# Costs, in units of one DILU-preconditioned product.
_TWO_LEVEL_COST = 2
_LEAST_FACTOR_COST = 100
_CHEAP_FACTOR_COST = 120  # a factorisation this cheap is not worth building clusters to avoid
_MAX_FACTOR_COST = 50_000
_WORK_PER_FILL = 2.0  # multiplications per entry of the factors: the least seen, and a floor under the estimate


class CompiledSystem(SparseSystem):
    """A `SparseSystem` on compiled kernels, with Krylov solvers between the Neumann series and sparse LU."""

    _sweeps_per_digit = 30
    _max_excess_sweeps = 24
    _spent = 0.0
    _cached_dilu: tuple[LinearSolver, DILU] | None = None

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        return self._product(vector, transposed, self.discount, 0.0)

    def _neumann_series(self, right: Floats, reduction: float, transposed: bool, sweeps: float) -> Floats | None:
        # The first policy is only a guess, and a few sweeps of it guide the next better than its exact values do.
        first_guess = sweeps < inf and not self.solver_state.has_swept
        self.solver_state.has_swept = True
        if first_guess or (prefix := self._prefix) is None:
            return super()._neumann_series(right, reduction, transposed, sweeps)
        stop = self.stop if isinstance(self.stop, float) else self.stop[prefix.core]
        core = CompiledSystem(prefix.inner, self.discount, stop, self.solver_state)
        sweeps *= min(len(right) / (len(prefix.core) + 1), _MAX_CORE_SWEEP_FACTOR)
        solve = partial(SparseSystem._neumann_series, core, reduction=reduction, transposed=transposed, sweeps=sweeps)
        return prefix.solve(right, self.discount, self.stop, transposed, solve)

    @cached_property
    def _prefix(self) -> AcyclicPrefix | None:
        """The acyclic prefix, if it is large. The search is dropped once two policies in a row have had none."""
        solver_state = self.solver_state
        if self.comm.size > 1 or solver_state.prefix_misses >= 2:
            return None
        prefix = AcyclicPrefix.of(self.matrix)
        solver_state.prefix_misses = solver_state.prefix_misses + 1 if prefix is None else 0
        return prefix

    def _solve_slow_chain(self, right: Floats, reduction: float, transposed: bool) -> Floats:
        solver_state = self.solver_state
        solution: Floats | float = 0.0
        solver_state.observe(self.matrix)
        goal = reduction * self.comm.max(np.abs(right))
        while not self._should_factorise(reduction):
            solver = solver_state.solver
            if not self._suits(solver):
                solver_state.solver = LinearSolver(solver + 1)
                continue
            precondition = self._two_level if solver == LinearSolver.AGGREGATION else self._dilu.solve
            part, residual, products = bicgstab(
                partial(self._product, transposed=transposed, factor=-self.discount, identity_factor=1.0),
                partial(precondition, transposed=transposed),
                right,
                reduction,
                _MAX_PRODUCTS_PER_DIGIT[solver],
                self.comm,
            )
            cost = products * (_TWO_LEVEL_COST if solver == LinearSolver.AGGREGATION else 1)
            self._spent += cost
            if residual is None:
                digits = 1 - log10(max(reduction, 1e-12))
                solver_state.products_per_digit += (cost / digits - solver_state.products_per_digit) / 2
                self.solves = 1
                return part + solution
            if solver == LinearSolver.LAST_RESORT:
                # Iterating with DILU alone converges, if slowly, on any chain that stops.
                return part + solution + self._dilu.solve(residual, transposed)
            size = self.comm.max(np.abs(residual))
            solver_state.rates[solver] = log10(self.comm.max(np.abs(right)) / size) / (products or 1)
            if reduction > 1e-3 and solver > LinearSolver.DILU and not solver_state.failure_forgiven:
                solver_state.failure_forgiven = True
                return part + solution
            solution = part + solution
            right, reduction = residual, goal / size
            self._escalate(solver)
        solution = super()._solve_slow_chain(right, reduction, transposed) + solution
        solver_state.factor_work = max(solver_state.factor_work or 0.0, _WORK_PER_FILL * self._factors.fill)
        return solution

    def _suits(self, solver: LinearSolver) -> bool:
        if solver == LinearSolver.DILU:
            return self.comm.size > 1 or not self.solver_state.scattered
        if solver == LinearSolver.DOWNWIND:  # a wide row's likeliest successor carries little of its flow
            return not self.solver_state.wide or self.solver_state.order is None
        return solver != LinearSolver.AGGREGATION or self._aggregation is not None

    def _escalate(self, failed: LinearSolver) -> None:
        """Switches to the next iterative solver, or sends the next few policies to sparse LU."""
        solver_state = self.solver_state
        following = LinearSolver(failed + 1)
        budget = min(_MAX_PRODUCTS_PER_DIGIT[failed], _MAX_PRODUCTS_PER_DIGIT[LinearSolver.DOWNWIND])
        solver_state.products_per_digit = max(solver_state.products_per_digit, budget)
        if failed == LinearSolver.DOWNWIND:
            # Try one order for all policies only if the given order did better, or the model has a topological one.
            promising = solver_state.rates.get(LinearSolver.DILU, 0) > max(solver_state.rates[failed], _PROMISING_RATE)
            if not promising and (solver_state.order is None or solver_state.topological_order is None):
                following = LinearSolver.AGGREGATION
        # Without a discount, exact solves also settle ties sooner.
        cheap = _CHEAP_FACTOR_COST * (1 if self.discount < 1 else 2)
        if following < LinearSolver.AGGREGATION or (
            following == LinearSolver.AGGREGATION and self._factor_cost > cheap
        ):
            solver_state.solver = following
        elif self._factor_cost <= _MAX_FACTOR_COST:
            solver_state.direct_solves_left = 2**solver_state.failures
            solver_state.failures += 1
        else:
            solver_state.solver = LinearSolver.LAST_RESORT

    def _should_factorise(self, reduction: float) -> bool:
        """Whether to use sparse LU: this system's iterative solves, past and expected, would cost more.

        A policy that `SolverState.direct_solves_left` sends to sparse LU is counted off here.
        """
        if self.solver_state.direct_solves_left and not self.exact:
            self.solver_state.direct_solves_left -= 1
            return True
        expected = self._spent + self.solves * self.solver_state.products_per_digit * (1 - log10(max(reduction, 1e-12)))
        return self.exact or (expected > _LEAST_FACTOR_COST and expected > self._factor_cost)

    @property
    def _factor_cost(self) -> float:
        """The cost of sparse LU in preconditioned products. It is infinite if no rank has the whole matrix."""
        if self.comm.size > 1:
            return inf
        solver_state = self.solver_state
        if solver_state.factor_work is None:
            solver_state.factor_work = factorisation_cost(self.matrix, solver_state.order)
        return float(_LEAST_FACTOR_COST + 4 * solver_state.factor_work / self.matrix.nnz)

    def _product(self, vector: Floats, transposed: bool, factor: float, identity_factor: float) -> Floats:
        """``identity_factor * vector + factor * P vector``."""
        if transposed:
            result = self.comm.pad(identity_factor * vector)
            scatter(*self._arrays, ALL_ROWS, factor, fixed(vector), result)
            return self.comm.fold(result)
        result, vector = np.empty(len(vector)), self.comm.extend(vector)
        run(multiply, self._blocks, *self._arrays, ALL_ROWS, factor, identity_factor, fixed(vector), result)
        return result

    def _two_level(self, right: Floats, transposed: bool) -> Floats:
        """The two-level preconditioner: a coarse correction, then DILU on the residual that it leaves."""
        assert self._aggregation is not None
        correction = self._aggregation.solve(right, transposed)
        residual = self._product(correction, transposed, self.discount, -1.0)
        residual += right
        correction += self._dilu.solve(residual, transposed)
        return correction

    @cached_property
    def _aggregation(self) -> Aggregation | None:
        clusters = self.solver_state.clusters
        visits = self._dilu.solve(np.ones(len(clusters)), True)
        if not self.comm.all(np.isfinite(visits)):
            return None
        groups = intersections(clusters, self._downwind[1])
        too_many_groups = self.comm.any_rank(groups.max() > len(groups) / 4)
        coarse = Aggregation(clusters if too_many_groups else groups, visits, self.comm)
        return coarse if coarse.factorise(self.matrix, self.discount, self.stop, self.solver_state) else None

    @property
    def _dilu(self) -> DILU:
        solver = self.solver_state.solver
        solver = LinearSolver.DOWNWIND if solver > LinearSolver.ORDERED else solver
        if self._cached_dilu is None or self._cached_dilu[0] != solver:
            order = None
            if solver != LinearSolver.DILU:
                order = self.solver_state.order if solver == LinearSolver.ORDERED else self._downwind[0]
            self._cached_dilu = solver, DILU(self._arrays, self.discount, self.stop, order)
        return self._cached_dilu[1]

    @cached_property
    def _downwind(self) -> tuple[Ints, Ints]:
        return downwind_order(*self._arrays)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return rows_of(self.matrix)

    @cached_property
    def _blocks(self) -> Blocks:
        return split(self.matrix.shape[0], self.matrix.nnz, self.matrix.indptr)
