"""A large policy's linear system on compiled kernels, with the remedies that lie between sweeps and a factorisation."""

from functools import cached_property, partial
from math import inf, log10
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends import kernels
from lpmdp.backends.blocks import Blocks, run, split
from lpmdp.backends.kernels import NO_ROWS, fixed, rows_of
from lpmdp.linalg.acyclic_prefix import AcyclicPrefix
from lpmdp.linalg.aggregation import Aggregation, intersections
from lpmdp.linalg.bicgstab import bicgstab
from lpmdp.linalg.dilu import DILU, downwind_order
from lpmdp.linalg.policy_system import SparseSystem
from lpmdp.linalg.solver_state import LinearSolver, factorisation_cost

_PATIENCE = {
    LinearSolver.DILU: 3,
    LinearSolver.DOWNWIND: 10,
    LinearSolver.ORDERED: 36,
    LinearSolver.CLUSTERS: 50,
    LinearSolver.PERSIST: 1000,
}
"""The products that each remedy may spend on a digit."""
_PROMISE = 0.1  # digits for each product
_MOST_SPARED = 4  # a small core gets up to so many times the sweeps that the whole chain would
# Costs, in products with the incomplete factors.
_TWO_LEVEL_COST = 2
_LEAST_FACTOR_COST = 100
_CHEAP = 120  # a factorisation that is not worth building clusters to avoid
_AFFORDABLE = 50_000
_WORK_PER_FILL = 2.0  # the least that a factorisation has been seen to cost, should the estimate prove too low


class CompiledSystem(SparseSystem):
    _pace, _grace = 30, 24
    _spent = 0.0
    _ordered: tuple[LinearSolver, DILU] | None = None

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        return self._product(vector, transposed, self.discount, 0.0)

    def _by_sweeps(self, right: Floats, reduction: float, transposed: bool, sweeps: float) -> Floats | None:
        # The first policy is a mere guess, and a few steps of it are a better guide than its true values.
        guess, self.solver_state.begun = sweeps < inf and not self.solver_state.begun, True
        if guess or (prefix := self._prefix) is None:
            return super()._by_sweeps(right, reduction, transposed, sweeps)
        stop = self.stop if isinstance(self.stop, float) else self.stop[prefix.core]
        core = CompiledSystem(prefix.inner, self.discount, stop, self.solver_state)
        sweeps *= min(len(right) / (len(prefix.core) + 1), _MOST_SPARED)
        solve = partial(SparseSystem._by_sweeps, core, reduction=reduction, transposed=transposed, sweeps=sweeps)
        return prefix.solve(right, self.discount, self.stop, transposed, solve)

    @cached_property
    def _prefix(self) -> AcyclicPrefix | None:
        """It is looked for until two chains in a row have had none."""
        solver_state = self.solver_state
        if self.comm.size > 1 or solver_state.solid >= 2:
            return None
        prefix = AcyclicPrefix.of(self.matrix)
        solver_state.solid = solver_state.solid + 1 if prefix is None else 0
        return prefix

    def _slowly(self, right: Floats, reduction: float, transposed: bool) -> Floats:
        solver_state = self.solver_state
        solution: Floats | float = 0.0
        solver_state.observe(self.matrix)
        goal = reduction * self.comm.max(np.abs(right))
        while not self._buys_factors(reduction):
            solver = solver_state.solver
            if not self._suits(solver):
                solver_state.solver = LinearSolver(solver + 1)
                continue
            precondition = self._two_level if solver == LinearSolver.CLUSTERS else self._dilu.solve
            part, left, products = bicgstab(
                partial(self._product, transposed=transposed, factor=-self.discount, own=1.0),
                partial(precondition, transposed=transposed),
                right,
                reduction,
                _PATIENCE[solver],
                self.comm,
            )
            cost = products * (_TWO_LEVEL_COST if solver == LinearSolver.CLUSTERS else 1)
            self._spent += cost
            if left is None:
                solver_state.pace += (cost / (1 - log10(max(reduction, 1e-12))) - solver_state.pace) / 2
                self.solves = 1
                return part + solution
            if (
                solver == LinearSolver.PERSIST
            ):  # the incomplete factors alone converge, if slowly, on any chain that stops
                return part + solution + self._dilu.solve(left, transposed)
            size = self.comm.max(np.abs(left))
            solver_state.rates[solver] = log10(self.comm.max(np.abs(right)) / size) / (products or 1)
            if reduction > 1e-3 and solver > LinearSolver.DILU and not solver_state.warned:
                solver_state.warned = True
                return part + solution
            right, reduction, solution = left, goal / size, part + solution
            self._move_on(solver)
        solution = super()._slowly(right, reduction, transposed) + solution
        solver_state.factor_work = max(solver_state.factor_work or 0.0, _WORK_PER_FILL * self._factors.fill)
        return solution

    def _suits(self, solver: LinearSolver) -> bool:
        if solver == LinearSolver.DILU:
            return self.comm.size > 1 or not self.solver_state.scattered
        if solver == LinearSolver.DOWNWIND:  # a wide row's likeliest successor carries little of its flow
            return not self.solver_state.wide or self.solver_state.order is None
        return solver != LinearSolver.CLUSTERS or self._aggregation is not None

    def _move_on(self, failed: LinearSolver) -> None:
        """Takes up the next remedy, or has a few chains factorised."""
        solver_state, following = self.solver_state, LinearSolver(failed + 1)
        solver_state.pace = max(solver_state.pace, min(_PATIENCE[failed], _PATIENCE[LinearSolver.DOWNWIND]))
        if (
            failed == LinearSolver.DOWNWIND
        ):  # one order for all policies gets a turn if it did better, or sorts the model
            promising = solver_state.rates.get(LinearSolver.DILU, 0) > max(solver_state.rates[failed], _PROMISE)
            if not promising and (solver_state.order is None or solver_state.cascade is None):
                following = LinearSolver.CLUSTERS
        cheap = _CHEAP * (1 if self.discount < 1 else 2)  # without a discount, exact solves also settle ties sooner
        if following < LinearSolver.CLUSTERS or (following == LinearSolver.CLUSTERS and self._factor_cost > cheap):
            solver_state.solver = following
        elif self._factor_cost <= _AFFORDABLE:
            solver_state.failures, solver_state.respite = solver_state.failures + 1, 2**solver_state.failures
        else:
            solver_state.solver = LinearSolver.PERSIST

    def _buys_factors(self, reduction: float) -> bool:
        """Whether this chain's solves, with the one now asked for, would cost more than factorising it."""
        if self.solver_state.respite and not self.exact:
            self.solver_state.respite -= 1
            return True
        expected = self._spent + self.solves * self.solver_state.pace * (1 - log10(max(reduction, 1e-12)))
        return self.exact or (expected > _LEAST_FACTOR_COST and expected > self._factor_cost)

    @property
    def _factor_cost(self) -> float:
        """In products with the incomplete factors. No member of a team has the whole matrix to factorise."""
        if self.comm.size > 1:
            return inf
        solver_state = self.solver_state
        if solver_state.factor_work is None:
            solver_state.factor_work = factorisation_cost(self.matrix, solver_state.order)
        return float(_LEAST_FACTOR_COST + 4 * solver_state.factor_work / self.matrix.nnz)

    def _product(self, vector: Floats, transposed: bool, factor: float, own: float) -> Floats:
        """``own * vector + factor * P vector``."""
        if transposed:
            result = self.comm.pad(own * vector)
            kernels.scatter(*self._arrays, NO_ROWS, factor, fixed(vector), result)
            return self.comm.fold(result)
        result, vector = np.empty(len(vector)), self.comm.extend(vector)
        run(kernels.multiply, self._blocks, *self._arrays, NO_ROWS, factor, own, fixed(vector), result)
        return result

    def _two_level(self, right: Floats, transposed: bool) -> Floats:
        assert self._aggregation is not None
        smooth = self._aggregation.solve(right, transposed)
        left = self._product(smooth, transposed, self.discount, -1.0)
        left += right
        smooth += self._dilu.solve(left, transposed)
        return smooth

    @cached_property
    def _aggregation(self) -> Aggregation | None:
        clusters = self.solver_state.clusters
        visits = self._dilu.solve(np.ones(len(clusters)), True)
        if not self.comm.all(np.isfinite(visits)):
            return None
        groups = intersections(clusters, self._paths[1])
        coarse = Aggregation(
            clusters if self.comm.anyone(groups.max() > len(groups) / 4) else groups, visits, self.comm
        )
        return coarse if coarse.factorise(self.matrix, self.discount, self.stop, self.solver_state) else None

    @property
    def _dilu(self) -> DILU:
        solver = self.solver_state.solver
        solver = LinearSolver.DOWNWIND if solver > LinearSolver.ORDERED else solver
        if self._ordered is None or self._ordered[0] != solver:
            order = None
            if solver != LinearSolver.DILU:
                order = self.solver_state.order if solver == LinearSolver.ORDERED else self._paths[0]
            self._ordered = solver, DILU(self._arrays, self.discount, self.stop, order)
        return self._ordered[1]

    @cached_property
    def _paths(self) -> tuple[Ints, Ints]:
        return downwind_order(*self._arrays)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return rows_of(self.matrix)

    @cached_property
    def _blocks(self) -> Blocks:
        return split(self.matrix.shape[0], self.matrix.nnz, self.matrix.indptr)
