"""What solving has shown about a model, and what it suggests: an order for sweeps, and clusters of states."""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Ints, Sparse
from lpmdp.backends.size import is_small
from lpmdp.graph.analysis import Graph
from lpmdp.model.dynamics import Dynamics

_SAMPLE = 2000
_BACKWARD_SHARE = 0.12  # with fewer transitions against an order, a sweep in that order nearly solves the model


class LinearSolver(IntEnum):
    """Ways to solve a policy's linear system, each taken up when the one before proves too slow."""

    SWEEPS = 0
    DILU = 1
    """Krylov steps on an incomplete factorisation, with the states as they are numbered."""
    DOWNWIND = 2
    """The same in the order of the policy's own flow."""
    ORDERED = 3
    """The same in `SolverState.order`."""
    CLUSTERS = 4
    PERSIST = 5


class TopologicalOrder(NamedTuple):
    """An order in which nearly every state follows its successors. Each ``cuts[i]:cuts[i + 1]`` is a component."""

    order: Ints
    cuts: Ints


class SolverState:
    """Shared by the systems of all of a model's policies, so that each lesson is paid for once.

    A team keeps the states in their given order: a better one would take a search through everyone's.
    """

    def __init__(self, graph: Graph):
        self.graph, self.comm = graph, graph.dynamics.comm
        self.solver = LinearSolver.SWEEPS
        self.arrears = 0.0
        """How many sweeps behind their due pace the latest have fallen."""
        self.begun = False
        """Whether any chain has been swept."""
        self.solid = 0
        """How many chains in a row have had no fringe worth setting apart."""
        self.rates: dict[LinearSolver, float] = {}
        """The digits that each remedy gained with a product, when it last proved too slow."""
        self.warned = False
        """Whether the remedy has failed once already. A first guess at a policy is often worse than the later ones."""
        self.failures = self.respite = 0
        """How often every remedy has failed, and how many chains are to be factorised before they are tried again."""
        self.circled = False
        """Whether undiscounted policy iteration has gone round in circles, among policies too slow to evaluate."""
        self.swift = False
        """Whether sweeps in one order solved the model outright, so that no good policy lasts long."""
        self.pace = 0.0
        """The products that a digit of accuracy has lately cost."""
        self.coarse_size = 0
        """The states of a chain between clusters that has been found cheap to factorise."""
        self.factor_work: float | None = None
        self._stand_in: SolverState | None = None

    def observe(self, chain: Sparse) -> None:
        """Where reading every action would cost more than it saves, one policy's chain stands in for the model."""
        if self._stand_in is None and self.wide and self.comm.size == 1:
            self._stand_in = SolverState(Graph(Dynamics(chain, np.arange(chain.shape[0] + 1))))

    @property
    def slow(self) -> bool:
        """Whether the model mixes too slowly for plain sweeps."""
        return self.solver > LinearSolver.SWEEPS

    @cached_property
    def cascade(self) -> TopologicalOrder | None:
        """For a model that mostly runs one way, such as a protocol or an ageing process."""
        dynamics = self.graph.dynamics
        if self.wide or is_small(dynamics) or self.comm.size > 1:
            return None
        component, finished = self.graph.descent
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
        """An order that keeps neighbours together and carries values far, or ``None`` if the model's own will do."""
        dynamics = self.graph.dynamics
        if self.wide or is_small(dynamics) or self.comm.size > 1:
            return None if self._stand_in is None else self._stand_in.order
        if (self.scattered or "cascade" in vars(self)) and self.cascade is not None:
            return self.cascade.order
        return self.graph.breadth_first() if self.scattered else None

    @cached_property
    def scattered(self) -> bool:
        """Whether the states' numbers say little about which are neighbours."""
        dynamics = self.graph.dynamics
        jumps = _jumps(dynamics.matrix, dynamics.matrix.indptr[dynamics.offsets], None)
        return bool(np.quantile(np.abs(jumps), 0.25) > dynamics.n_states / 16)

    @cached_property
    def clusters(self) -> Ints:
        """Groups of neighbouring states, so many that factorising the chain between them costs a few sweeps."""
        n = self.comm.add(self.graph.dynamics.n_states)
        clusters = (self._stand_in or self).graph.clusters(max(9, round(0.08 * n**0.5)), self.order)
        return clusters.astype(np.int32)

    @property
    def wide(self) -> bool:
        """Whether the states have many actions with long rows."""
        dynamics = self.graph.dynamics
        return bool(dynamics.matrix.nnz > 100 * dynamics.n_states and dynamics.n_pairs > 4 * dynamics.n_states)


def factorisation_cost(matrix: Sparse, order: Ints | None) -> float:
    """Roughly how many multiplications the sparse factorisation of a square matrix takes.

    The band that holds most entries stands for a separator, whose dense factorisation dominates. A strip has many.
    """
    band = float(np.quantile(np.abs(_jumps(matrix, matrix.indptr, order)), 0.9))
    return band * max(band**2, float(matrix.shape[0]))


def _jumps(matrix: Sparse, ends: Ints, order: Ints | None) -> Ints:
    """How far forward a sample of the transitions move in the order, given where each state's entries end."""
    if matrix.nnz == 0:
        return np.zeros(1, int)
    entries = np.sort(np.random.default_rng(0).integers(matrix.nnz, size=_SAMPLE)).astype(ends.dtype)
    sources, targets = ends.searchsorted(entries, side="right") - 1, matrix.indices[entries]
    if order is not None:
        rank = np.empty(len(order), np.intp)
        rank[order] = np.arange(len(order))
        sources, targets = rank[sources], rank[targets]
    jumps: Ints = targets - sources
    return jumps[jumps != 0] if jumps.any() else jumps
