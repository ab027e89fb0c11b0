"""Aggregation: the coarse level of a two-level preconditioner for ``A = I - discount * P``.

The coarse correction is ``S (R A S)^-1 R``, where ``S`` copies a group's value to its states and ``R`` sums over a
group with the states weighted by their visits. Those weights keep the exit from a nearly closed set as slow as it is in
the chain itself.

It removes the errors that DILU cannot. Those are smooth within each basin (the states whose likeliest paths end in the
same cycle) and jump between basins. So a group is the part of a cluster of neighbours that lies in one basin.
"""

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.jit import lean_kernel
from lpmdp.backends.views import Index, fixed, rows_of, unsigned
from lpmdp.linalg.policy_system import Factors
from lpmdp.linalg.solver_state import SolverState, factorisation_cost
from lpmdp.model.communicator import Communicator

_MAX_FACTOR_WORK = 500  # multiplications to factorise the coarse chain, for each transition of the fine one
_MAX_SHARED_WIDTH = 50  # entries per row: a denser coarse chain is too large to copy to every rank
_NO_WEIGHTS = fixed(np.zeros(0))


class Aggregation:
    """The coarse chain between groups of states. It is small, so every rank holds all of it."""

    def __init__(self, groups: Ints, weights: Floats, comm: Communicator):
        self._groups, self._weights, self._comm = unsigned(groups), fixed(weights), comm
        self._count = int(groups.max()) + 1
        self._own = comm.span(self._count)
        self._factors: Factors

    def factorise(self, matrix: Sparse, discount: float, stop: Floats | float, solver_state: SolverState) -> bool:
        """Builds and factorises the coarse chain for `solve`. Returns ``False`` if that would cost too much."""
        comm = self._comm
        count = comm.add(self._count)
        numbers = comm.extend(self._groups.view(np.int32) + np.int32(self._own.start))
        flows = np.empty(matrix.nnz + 1)
        sources, targets = np.empty((2, matrix.nnz + 1), np.int32)
        size = _crossings(*rows_of(matrix), unsigned(numbers), self._weights, flows, sources, targets)
        coarse = sp.csr_array((flows[:size], (sources[:size], targets[:size])), (count, count))
        if comm.size > 1:
            if comm.add(coarse.nnz) > _MAX_SHARED_WIDTH * count:
                return False
            coarse = sp.vstack(comm.gather(coarse[self._own]), format="csr")
        if count > 1.5 * solver_state.coarse_size:
            if factorisation_cost(coarse, None) > _MAX_FACTOR_WORK * comm.add(matrix.nnz):
                return False
            solver_state.coarse_size = count
        self._factors = Factors(coarse, discount, self._sums(np.broadcast_to(stop, matrix.shape[0]), self._weights))
        return True

    def solve(self, right: Floats, transposed: bool) -> Floats:
        """The coarse correction: constant within each group, or if transposed proportional to the visits there."""
        restriction, prolongation = (_NO_WEIGHTS, self._weights) if transposed else (self._weights, _NO_WEIGHTS)
        coarse = self._factors.solve(self._sums(right, restriction), transposed)
        result = np.empty(len(right))
        _prolong(self._groups, prolongation, fixed(coarse[self._own]), result)
        return result

    def _sums(self, values: Floats, weights: Floats) -> Floats:
        sums = np.zeros(self._count)
        _restrict(self._groups, weights, fixed(values), sums)
        return self._comm.join(sums)


def intersections(clusters: Ints, basins: Ints) -> Ints:
    """Each state's group: a number for every non-empty intersection of a cluster and a basin, in cluster order."""
    groups, group_cluster, group_basin, before, latest = np.full((5, len(clusters)), -1, np.int32)
    count = _intersect(unsigned(clusters), unsigned(basins), groups, group_cluster, group_basin, before, latest)
    numbers = np.empty(count, np.int32)
    numbers[np.argsort(group_cluster[:count], kind="stable")] = np.arange(count)
    renumbered: Ints = numbers.take(groups)
    return renumbered


@lean_kernel
def _intersect(
    clusters: Index, basins: Index, groups: Ints, group_cluster: Ints, group_basin: Ints, before: Ints, latest: Ints
) -> int:
    """Fills in each state's group, and each group's cluster and basin. Returns the number of groups.

    A cluster's groups form a linked list, which starts at ``latest[cluster]`` and continues through ``before``.
    """
    count = 0
    for state in range(len(clusters)):
        group = latest[clusters[state]]
        while group >= 0 and group_basin[group] != basins[state]:
            group = before[group]
        if group < 0:
            group, count = count, count + 1
            group_cluster[group], group_basin[group], before[group] = (
                clusters[state],
                basins[state],
                latest[clusters[state]],
            )
            latest[clusters[state]] = group
        groups[state] = group
    return count


@lean_kernel
def _crossings(
    ends: Index,
    columns: Index,
    data: Floats,
    groups: Index,
    weights: Floats,
    flows: Floats,
    sources: Ints,
    targets: Ints,
) -> int:
    """Lists the weighted transitions between different groups, and returns how many there are."""
    count = 0
    for state in range(len(weights)):
        for k in range(ends[state], ends[state + 1]):
            place = np.uint64(count)
            flows[place], sources[place], targets[place] = weights[state] * data[k], groups[state], groups[columns[k]]
            count += groups[state] != groups[columns[k]]
    return count


@lean_kernel
def _restrict(groups: Index, weights: Floats, values: Floats, sums: Floats) -> None:
    for state in range(len(values)):
        sums[groups[state]] += values[state] * (weights[state] if len(weights) else 1.0)


@lean_kernel
def _prolong(groups: Index, weights: Floats, sums: Floats, values: Floats) -> None:
    for state in range(len(values)):
        values[state] = sums[groups[state]] * (weights[state] if len(weights) else 1.0)
