"""A large policy's linear system on compiled kernels, with the remedies that lie between sweeps and a factorisation."""

from functools import cached_property, partial
from math import inf, log10
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.engine import kernels
from lpmdp.engine.blocks import Blocks, run, split
from lpmdp.engine.chain import SparseChain
from lpmdp.engine.coarse import Coarse, intersections
from lpmdp.engine.experience import Remedy, factorisation_cost
from lpmdp.engine.fringe import Fringe
from lpmdp.engine.incomplete import Incomplete, downstream
from lpmdp.engine.kernels import NO_ROWS, fixed, rows_of
from lpmdp.engine.krylov import bicgstab

_PATIENCE = {Remedy.INCOMPLETE: 3, Remedy.DOWNSTREAM: 10, Remedy.ORDERED: 36, Remedy.CLUSTERS: 50, Remedy.PERSIST: 1000}
"""The products that each remedy may spend on a digit."""
_PROMISE = 0.1  # digits for each product
_MOST_SPARED = 4  # a small core gets up to so many times the sweeps that the whole chain would
# Costs, in products with the incomplete factors.
_TWO_LEVEL_COST = 2
_LEAST_FACTOR_COST = 100
_CHEAP = 120  # a factorisation that is not worth building clusters to avoid
_AFFORDABLE = 50_000
_WORK_PER_FILL = 2.0  # the least that a factorisation has been seen to cost, should the estimate prove too low


class CompiledChain(SparseChain):
    _pace, _grace = 30, 24
    _spent = 0.0
    _ordered: tuple[Remedy, Incomplete] | None = None

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        return self._product(vector, transposed, self.discount, 0.0)

    def _by_sweeps(self, right: Floats, reduction: float, transposed: bool, sweeps: float) -> Floats | None:
        # The first policy is a mere guess, and a few steps of it are a better guide than its true values.
        guess, self.experience.begun = sweeps < inf and not self.experience.begun, True
        if guess or (fringe := self._fringe) is None:
            return super()._by_sweeps(right, reduction, transposed, sweeps)
        stop = self.stop if isinstance(self.stop, float) else self.stop[fringe.core]
        core = CompiledChain(fringe.inner, self.discount, stop, self.experience)
        sweeps *= min(len(right) / (len(fringe.core) + 1), _MOST_SPARED)
        solve = partial(SparseChain._by_sweeps, core, reduction=reduction, transposed=transposed, sweeps=sweeps)
        return fringe.solve(right, self.discount, self.stop, transposed, solve)

    @cached_property
    def _fringe(self) -> Fringe | None:
        """It is looked for until two chains in a row have had none."""
        experience = self.experience
        if self.team.size > 1 or experience.solid >= 2:
            return None
        fringe = Fringe.of(self.matrix)
        experience.solid = experience.solid + 1 if fringe is None else 0
        return fringe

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
                self.solves = 1
                return part + solution
            if remedy == Remedy.PERSIST:  # the incomplete factors alone converge, if slowly, on any chain that stops
                return part + solution + self._incomplete.solve(left, transposed)
            size = self.team.max(np.abs(left))
            experience.rates[remedy] = log10(self.team.max(np.abs(right)) / size) / (products or 1)
            if reduction > 1e-3 and remedy > Remedy.INCOMPLETE and not experience.warned:
                experience.warned = True
                return part + solution
            right, reduction, solution = left, goal / size, part + solution
            self._move_on(remedy)
        solution = super()._slowly(right, reduction, transposed) + solution
        experience.factor_work = max(experience.factor_work or 0.0, _WORK_PER_FILL * self._factors.fill)
        return solution

    def _suits(self, remedy: Remedy) -> bool:
        if remedy == Remedy.INCOMPLETE:
            return self.team.size > 1 or not self.experience.scattered
        if remedy == Remedy.DOWNSTREAM:  # a wide row's likeliest successor carries little of its flow
            return not self.experience.wide or self.experience.order is None
        return remedy != Remedy.CLUSTERS or self._coarse is not None

    def _move_on(self, failed: Remedy) -> None:
        """Takes up the next remedy, or has a few chains factorised."""
        experience, following = self.experience, Remedy(failed + 1)
        experience.pace = max(experience.pace, min(_PATIENCE[failed], _PATIENCE[Remedy.DOWNSTREAM]))
        if failed == Remedy.DOWNSTREAM:  # one order for all policies gets a turn if it did better, or sorts the model
            promising = experience.rates.get(Remedy.INCOMPLETE, 0) > max(experience.rates[failed], _PROMISE)
            if not promising and (experience.order is None or experience.cascade is None):
                following = Remedy.CLUSTERS
        cheap = _CHEAP * (1 if self.discount < 1 else 2)  # without a discount, exact solves also settle ties sooner
        if following < Remedy.CLUSTERS or (following == Remedy.CLUSTERS and self._factor_cost > cheap):
            experience.remedy = following
        elif self._factor_cost <= _AFFORDABLE:
            experience.failures, experience.respite = experience.failures + 1, 2**experience.failures
        else:
            experience.remedy = Remedy.PERSIST

    def _buys_factors(self, reduction: float) -> bool:
        """Whether this chain's solves, with the one now asked for, would cost more than factorising it."""
        if self.experience.respite and not self.exact:
            self.experience.respite -= 1
            return True
        expected = self._spent + self.solves * self.experience.pace * (1 - log10(max(reduction, 1e-12)))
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
        assert self._coarse is not None
        smooth = self._coarse.solve(right, transposed)
        left = self._product(smooth, transposed, self.discount, -1.0)
        left += right
        smooth += self._incomplete.solve(left, transposed)
        return smooth

    @cached_property
    def _coarse(self) -> Coarse | None:
        clusters = self.experience.clusters
        visits = self._incomplete.solve(np.ones(len(clusters)), True)
        if not self.team.all(np.isfinite(visits)):
            return None
        groups = intersections(clusters, self._paths[1])
        coarse = Coarse(clusters if self.team.anyone(groups.max() > len(groups) / 4) else groups, visits, self.team)
        return coarse if coarse.factorise(self.matrix, self.discount, self.stop, self.experience) else None

    @property
    def _incomplete(self) -> Incomplete:
        remedy = self.experience.remedy
        remedy = Remedy.DOWNSTREAM if remedy > Remedy.ORDERED else remedy
        if self._ordered is None or self._ordered[0] != remedy:
            order = None
            if remedy != Remedy.INCOMPLETE:
                order = self.experience.order if remedy == Remedy.ORDERED else self._paths[0]
            self._ordered = remedy, Incomplete(self._arrays, self.discount, self.stop, order)
        return self._ordered[1]

    @cached_property
    def _paths(self) -> tuple[Ints, Ints]:
        return downstream(*self._arrays)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return rows_of(self.matrix)

    @cached_property
    def _blocks(self) -> Blocks:
        return split(self.matrix.shape[0], self.matrix.nnz, self.matrix.indptr)
