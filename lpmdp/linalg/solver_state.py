"""What earlier solves have shown about a model: which linear solver suits it, and orders and clusters of its states."""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Ints, Sparse
from lpmdp.backends.size import is_small
from lpmdp.graph.analysis import Graph
from lpmdp.model.dynamics import Dynamics

_SAMPLE = 2000  # transitions drawn to judge an order
_BACKWARD_SHARE = 0.12  # with fewer transitions against an order, a sweep in that order nearly solves the model


class LinearSolver(IntEnum):
    """The iterative solvers for a policy's linear system. Each is tried when the one before proves too slow."""

    SWEEPS = 0
    """The Neumann series."""
    DILU = 1
    """BiCGSTAB preconditioned by DILU, with the states as they are numbered."""
    DOWNWIND = 2
    """The same in the policy's downwind order."""
    ORDERED = 3
    """The same in `SolverState.order`."""
    AGGREGATION = 4
    """BiCGSTAB preconditioned by aggregation and downwind DILU."""
    LAST_RESORT = 5
    """`DOWNWIND` with a far larger budget, for when all have failed and sparse LU is too costly."""


class TopologicalOrder(NamedTuple):
    """An order in which nearly every state follows its successors. Each ``cuts[i]:cuts[i + 1]`` is a component."""

    order: Ints
    cuts: Ints


class SolverState:
    """Shared by the systems of all of a model's policies, so that a solver that proved slow is not tried on each.

    A distributed model keeps its states in their given order: a better one would take a search across all ranks.
    """

    def __init__(self, graph: Graph):
        self.graph, self.comm = graph, graph.dynamics.comm
        self.solver = LinearSolver.SWEEPS
        self.excess_sweeps = 0.0
        """Recent sweeps beyond those that the digits gained allow for. With too many, the next solver takes over."""
        self.has_swept = False
        """Whether the Neumann series has been tried on any policy."""
        self.prefix_misses = 0
        """How many policies in a row have had no acyclic prefix worth splitting off."""
        self.rates: dict[LinearSolver, float] = {}
        """The digits that each solver gained per matrix product, when it last proved too slow."""
        self.failure_forgiven = False
        """Whether one slow solve has been overlooked. The first policy is often harder to evaluate than later ones."""
        self.failures = 0
        """How often the iterative solvers have been given up for sparse LU."""
        self.direct_solves_left = 0
        """How many more policies go straight to sparse LU. Each failure sets it twice as high as the last did."""
        self.cycled = False
        """Whether undiscounted policy iteration has cycled, among policies too slow to evaluate."""
        self.solved_topologically = False
        """Whether topological value iteration solved the model outright, so that no good policy has long episodes."""
        self.products_per_digit = 0.0
        """A moving average of the matrix products that a digit of accuracy costs."""
        self.coarse_size = 0
        """The number of states of a coarse chain that has been found cheap to factorise."""
        self.factor_work: float | None = None
        """The estimated multiplications in a sparse LU factorisation of one policy's system."""
        self._sample_policy: SolverState | None = None

    def observe(self, chain: Sparse) -> None:
        """Keeps one policy's chain to find orders and clusters from, if the model is too `wide` to search whole."""
        if self._sample_policy is None and self.wide and self.comm.size == 1:
            self._sample_policy = SolverState(Graph(Dynamics(chain, np.arange(chain.shape[0] + 1))))

    @property
    def slow(self) -> bool:
        """Whether the model mixes too slowly for the Neumann series."""
        return self.solver > LinearSolver.SWEEPS

    @cached_property
    def topological_order(self) -> TopologicalOrder | None:
        """An order for topological value iteration, if the model is nearly acyclic, as protocols and ageing are."""
        dynamics = self.graph.dynamics
        if self.wide or is_small(dynamics) or self.comm.size > 1:
            return None
        component, finished = self.graph.depth_first
        sizes = np.bincount(component)
        order = finished if sizes.max() == 1 else finished[np.argsort(component[finished], kind="stable")]
        jumps = _jumps(dynamics.matrix, dynamics.matrix.indptr[dynamics.offsets], order)
        if np.mean(jumps > 0) > _BACKWARD_SHARE:
            if sizes.max() > len(order) / 4:
                return None
            order = np.argsort(component, kind="stable")
        return TopologicalOrder(order, np.concatenate([[0], np.cumsum(sizes)]))

    @cached_property
    def order(self) -> Ints | None:
        """An order that keeps neighbours close and lets a sweep carry values far, or ``None`` to keep the given one."""
        dynamics = self.graph.dynamics
        if self.wide or is_small(dynamics) or self.comm.size > 1:
            return None if self._sample_policy is None else self._sample_policy.order
        if (self.scattered or "topological_order" in vars(self)) and self.topological_order is not None:
            return self.topological_order.order
        return self.graph.breadth_first() if self.scattered else None

    @cached_property
    def scattered(self) -> bool:
        """Whether the states' numbers say little about which are neighbours."""
        dynamics = self.graph.dynamics
        jumps = _jumps(dynamics.matrix, dynamics.matrix.indptr[dynamics.offsets], None)
        return bool(np.quantile(np.abs(jumps), 0.25) > dynamics.n_states / 16)

    @cached_property
    def clusters(self) -> Ints:
        """Clusters of neighbouring states, sized so that factorising the coarse chain costs a few sweeps."""
        n = self.comm.add(self.graph.dynamics.n_states)
        clusters = (self._sample_policy or self).graph.clusters(max(9, round(0.08 * n**0.5)), self.order)
        return clusters.astype(np.int32)

    @property
    def wide(self) -> bool:
        """Whether the states have many actions with long rows."""
        dynamics = self.graph.dynamics
        return bool(dynamics.matrix.nnz > 100 * dynamics.n_states and dynamics.n_pairs > 4 * dynamics.n_states)


def factorisation_cost(matrix: Sparse, order: Ints | None) -> float:
    """Roughly how many multiplications the sparse LU factorisation of a square matrix takes.

    The bandwidth that holds most entries estimates the size of a separator, whose dense factorisation dominates:
    ``band**3``. A long, narrow graph has many separators, and costs at least ``band * n``.
    """
    band = float(np.quantile(np.abs(_jumps(matrix, matrix.indptr, order)), 0.9))
    return band * max(band**2, float(matrix.shape[0]))


def _jumps(matrix: Sparse, ends: Ints, order: Ints | None) -> Ints:
    """How far forward in ``order`` each of a sample of transitions moves. ``ends`` delimits each state's entries."""
    if matrix.nnz == 0:
        return np.zeros(1, int)
    entries = np.sort(np.random.default_rng(0).integers(matrix.nnz, size=_SAMPLE)).astype(ends.dtype)
    sources, targets = ends.searchsorted(entries, side="right") - 1, matrix.indices[entries]
    if order is not None:
        position = np.empty(len(order), np.intp)
        position[order] = np.arange(len(order))
        sources, targets = position[sources], position[targets]
    jumps: Ints = targets - sources
    return jumps[jumps != 0] if jumps.any() else jumps
