"""A large policy's linear system on compiled kernels, with the remedies that lie between sweeps and a factorisation."""

from functools import cached_property, partial
from math import inf, log10
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, add_up
from lpmdp.engine import kernels
from lpmdp.engine.blocks import Blocks, run, split
from lpmdp.engine.chain import SparseChain, factorise
from lpmdp.engine.experience import Remedy, factorisation_cost
from lpmdp.engine.incomplete import Incomplete, downstream
from lpmdp.engine.kernels import NO_ROWS, fixed, unsigned
from lpmdp.engine.krylov import bicgstab

_PATIENCE = {Remedy.INCOMPLETE: 3, Remedy.DOWNSTREAM: 16, Remedy.ORDERED: 24, Remedy.CLUSTERS: 50, Remedy.PERSIST: 1000}
"""The products that each remedy may spend on a digit."""
# Costs, in products with the incomplete factors.
_TWO_LEVEL_COST = 2
_LEAST_FACTOR_COST = 100
_CHEAP = 150  # a factorisation that is not worth building clusters to avoid
_AFFORDABLE = 50_000
_SHARED_WIDTH = 50  # a chain between clusters with longer rows is too large to give to every member of a team


class CompiledChain(SparseChain):
    _pace, _grace = 30, 24
    _spent = 0.0
    _ordered: tuple[Remedy, Incomplete] | None = None

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        return self._product(vector, transposed, self.discount, 0.0)

    def _slowly(self, right: Floats, reduction: float, transposed: bool) -> Floats:
        experience = self.experience
        solution: Floats | float = 0.0
        experience.observe(self.matrix)
        goal = reduction * self.team.max(np.abs(right))
        while not self._buys_factors(reduction):
            remedy = experience.remedy
            if not self._suits(remedy):
                experience.remedy = Remedy(remedy + 1)
                continue
            precondition = self._two_level if remedy == Remedy.CLUSTERS else self._incomplete.solve
            part, left, products = bicgstab(
                partial(self._product, transposed=transposed, factor=-self.discount, own=1.0),
                partial(precondition, transposed=transposed),
                right,
                reduction,
                _PATIENCE[remedy],
                self.team,
            )
            cost = products * (_TWO_LEVEL_COST if remedy == Remedy.CLUSTERS else 1)
            self._spent += cost
            if left is None:
                experience.pace += (cost / (1 - log10(max(reduction, 1e-12))) - experience.pace) / 2
                return part + solution
            if remedy == Remedy.PERSIST:  # the incomplete factors alone converge, if slowly, on any chain that stops
                return part + solution + self._incomplete.solve(left, transposed)
            if reduction > 1e-3 and remedy > Remedy.INCOMPLETE and not experience.warned:
                experience.warned = True
                return part + solution
            right, reduction, solution = left, goal / self.team.max(np.abs(left)), part + solution
            if remedy < Remedy.CLUSTERS and (self._next(remedy) < Remedy.CLUSTERS or self._factor_cost > _CHEAP):
                experience.remedy = self._next(remedy)
            elif self._factor_cost <= _AFFORDABLE:
                experience.failures, experience.respite = experience.failures + 1, 2**experience.failures
            else:
                experience.remedy = Remedy.PERSIST
        return super()._slowly(right, reduction, transposed) + solution

    def _suits(self, remedy: Remedy) -> bool:
        if remedy == Remedy.INCOMPLETE:
            return self.team.size > 1 or not self.experience.scattered
        return remedy != Remedy.CLUSTERS or self._coarse is not None

    def _next(self, remedy: Remedy) -> Remedy:
        if remedy == Remedy.DOWNSTREAM and self.experience.order is None:
            return Remedy.CLUSTERS
        return Remedy(remedy + 1)

    def _buys_factors(self, reduction: float) -> bool:
        """Whether this chain's solves, with the one now asked for, would cost more than factorising it."""
        if self.experience.respite and not self.exact:
            self.experience.respite -= 1
            return True
        expected = self._spent + self.solves * self.experience.pace * (1 - log10(max(reduction, 1e-12)))
        self.solves = 1
        return self.exact or (expected > _LEAST_FACTOR_COST and expected > self._factor_cost)

    @property
    def _factor_cost(self) -> float:
        """In products with the incomplete factors. No member of a team has the whole matrix to factorise."""
        if self.team.size > 1:
            return inf
        experience = self.experience
        if experience.factor_work is None:
            experience.factor_work = factorisation_cost(self.matrix, experience.order)
        return float(_LEAST_FACTOR_COST + 4 * experience.factor_work / self.matrix.nnz)

    def _product(self, vector: Floats, transposed: bool, factor: float, own: float) -> Floats:
        """``own * vector + factor * P vector``."""
        if transposed:
            result = self.team.pad(own * vector)
            kernels.scatter(*self._arrays, NO_ROWS, factor, fixed(vector), result)
            return self.team.fold(result)
        result, vector = np.empty(len(vector)), self.team.extend(vector)
        run(kernels.multiply, self._blocks, *self._arrays, NO_ROWS, factor, own, fixed(vector), result)
        return result

    def _two_level(self, right: Floats, transposed: bool) -> Floats:
        """The chain between clusters removes the smooth part of the error, which the incomplete factors cannot."""
        clusters, team = self.experience.clusters, self.team
        sums = add_up(clusters, right)
        coarse = self._coarse.solve(team.join(sums), "N" if transposed else "T")
        smooth: Floats = coarse[team.span(len(sums))].take(clusters)
        left = self._product(smooth, transposed, self.discount, -1.0)
        left += right
        smooth += self._incomplete.solve(left, transposed)
        return smooth

    @cached_property
    def _coarse(self) -> Any:
        """The factors of the chain between clusters. It is small, so every member of a team has all of it."""
        clusters, matrix, team = self.experience.clusters, self.matrix, self.team
        stop = add_up(clusters, np.broadcast_to(self.stop, len(clusters)))
        own, count = team.span(len(stop)), team.add(len(stop))
        numbers = clusters + own.start
        sources, targets = numbers.repeat(np.diff(matrix.indptr)), team.extend(numbers)[matrix.indices]
        crossing = np.flatnonzero(sources != targets)
        coarse = sp.csr_array((matrix.data[crossing], (sources[crossing], targets[crossing])), (count, count))
        if team.size > 1:
            if team.add(coarse.nnz) > _SHARED_WIDTH * count:
                return None
            coarse = sp.vstack(team.gather(coarse[own]), format="csr")
        if factorisation_cost(coarse, None) > _AFFORDABLE / 100 * team.add(matrix.nnz):
            return None
        return factorise(coarse, self.discount, team.join(stop))

    @property
    def _incomplete(self) -> Incomplete:
        remedy = self.experience.remedy
        if self._ordered is None or self._ordered[0] != remedy:
            order = None
            if remedy != Remedy.INCOMPLETE:
                order = self.experience.order if remedy == Remedy.ORDERED else downstream(*self._arrays)
            self._ordered = remedy, Incomplete(self._arrays, self.discount, self.stop, order)
        return self._ordered[1]

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return unsigned(self.matrix.indptr), unsigned(self.matrix.indices), fixed(self.matrix.data)

    @cached_property
    def _blocks(self) -> Blocks:
        return split(self.matrix.shape[0], self.matrix.nnz, self.matrix.indptr)
