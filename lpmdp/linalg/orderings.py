"""Orders and clusters of a model's states, for sweeps and preconditioners. Each is found once, on first use.

They affect only how quickly a solver converges. A distributed model keeps its states in their given order: a better one
would take a search across all ranks.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Ints, Sparse
from lpmdp.backends.size import is_small
from lpmdp.graph.analysis import Graph

SAMPLE = np.sort(np.arange(2000) * np.sqrt(2) % 1)
"""Where the transitions that judge an order are taken: evenly but with no period, and enough to know a share to 1%."""

_BACKWARD_SHARE = 0.12  # with fewer transitions against an order, a sweep in that order nearly solves the model
_LARGEST_COMPONENT = 0.25  # share of the states: sweeping components in turn gains little if one is larger
_NEAR = 1 / 16  # share of the states: a jump within it is to a near state, as an eighth of random jumps are
_WIDE_ENTRIES = 100  # transitions per state: beyond, searching the model costs more than searching each policy's chain
_BAND = 40  # places: with a wider band, sparse LU takes less time and memory
_LEAST_CLUSTER = 9  # states: on a grid, one with its neighbours
_CLUSTER_PER_SIDE = 0.08  # times the root of the states: a grid's coarse chain then factorises in a few sweeps' time


class TopologicalOrder(NamedTuple):
    """An order in which each component, ``order[cuts[i]:cuts[i + 1]]``, follows those that it leads to.

    None has more than ``largest`` states.
    """

    order: Ints
    cuts: Ints
    largest: int


class Orderings:
    def __init__(self, graph: Graph):
        self.graph = graph
        dynamics = graph.dynamics
        self.wide = dynamics.n_pairs > dynamics.n_states and dynamics.n_entries > _WIDE_ENTRIES * dynamics.n_states

    @cached_property
    def topological(self) -> TopologicalOrder | None:
        """The strongly connected components in order, if the model is nearly acyclic, as protocols and ageing are."""
        if not self._searchable:
            return None
        labels, order, cuts = self.graph.condensation
        largest = int(np.diff(cuts).max())
        if largest > 1 and np.mean(self._jumps(order) > 0) > _BACKWARD_SHARE:
            if largest > _LARGEST_COMPONENT * len(order):
                return None
            # In postorder a value may lag many sweeps behind its neighbours'. Layers by distance keep them in step.
            layered = self.graph.breadth_first(order[::-1])[::-1]
            keys = labels[layered].astype(np.int64) << 32 | np.arange(len(order))
            order = layered[np.sort(keys) & 0xFFFFFFFF].astype(np.int32)
        return TopologicalOrder(order, cuts, largest)

    @cached_property
    def local(self) -> Ints | None:
        """An order that keeps neighbours close, or ``None`` if the given one does so twice as often as a random one."""
        n = self.graph.dynamics.n_states
        if not self._searchable or np.mean(np.abs(self._jumps(None)) <= _NEAR * n) > 4 * _NEAR:
            return None
        return self.graph.breadth_first() if self.topological is None else self.topological.order

    @cached_property
    def banded(self) -> Ints | None:
        """Each state's position in an order in which no transition moves more than `_BAND` places, if one is found."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        dynamics = self.graph.dynamics
        matrix, n = dynamics.matrix, dynamics.n_states
        ends = matrix.indptr[dynamics.offsets]
        if self.graph.comm.size > 1 or self.wide:
            return None
        if np.abs(self._jumps(None)).max() <= _BAND:
            position = np.arange(n)
        elif self._searchable and np.abs(self._jumps(self.local)).max() > 4 * _BAND:  # it saves the search below
            return None
        else:
            pattern = sp.csr_array((np.ones(matrix.nnz, bool), matrix.indices, ends), (n, n), copy=True)
            pattern.sum_duplicates()
            position = np.argsort(reverse_cuthill_mckee(pattern))
        moves = position[matrix.indices] - position.repeat(np.diff(ends))
        return position if np.abs(moves).max(initial=0) <= _BAND else None

    @cached_property
    def clusters(self) -> Ints:
        """Each state's cluster of neighbours, for aggregation."""
        n = self.graph.comm.add(self.graph.dynamics.n_states)
        size = max(_LEAST_CLUSTER, round(_CLUSTER_PER_SIDE * np.sqrt(n)))
        return self.graph.clusters(size, self.local).astype(np.int32)

    @property
    def _searchable(self) -> bool:
        return self.graph.comm.size == 1 and not self.wide and not is_small(self.graph.dynamics)

    def _jumps(self, order: Ints | None) -> Ints:
        dynamics = self.graph.dynamics
        return jumps(dynamics.matrix, dynamics.matrix.indptr[dynamics.offsets], order)


def jumps(matrix: Sparse, ends: Ints, order: Ints | None) -> Ints:
    """How far forward in ``order`` each of a sample of transitions moves. ``ends`` delimits each state's entries."""
    if matrix.nnz == 0:
        return np.zeros(1, int)
    entries = (SAMPLE * matrix.nnz).astype(ends.dtype)
    sources, targets = ends.searchsorted(entries, side="right") - 1, matrix.indices[entries]
    if order is not None:
        position = np.empty(len(order), np.int32)
        position[order] = np.arange(len(order), dtype=np.int32)
        sources, targets = position[sources], position[targets]
    moves: Ints = targets - sources
    return moves[moves != 0] if moves.any() else moves
