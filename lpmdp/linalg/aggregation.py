"""Aggregation: the coarse level of a two-level preconditioner for ``A = I - discount * P``.

The coarse correction is ``S (R A S)^-1 R``, where ``S`` copies a group's value to its states and ``R`` sums over a
group with the states weighted by their visits. Those weights keep the exit from a nearly closed set as slow as it is in
the chain itself.

It removes the errors that DILU cannot. Those are smooth within each basin (the states whose likeliest paths end in the
same cycle) and jump between basins. So a group is the part of a cluster of neighbours that lies in one basin.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse, renumbered
from lpmdp.backends.jit import lean_kernel
from lpmdp.backends.views import Index, fixed, unsigned
from lpmdp.linalg.bicgstab import bicgstab
from lpmdp.linalg.dilu import DILU, STEP_WORK, downwind_order
from lpmdp.linalg.fill_in import multiplications
from lpmdp.linalg.solver import Attempt, Budget
from lpmdp.linalg.sparse_lu import Factors
from lpmdp.linalg.system_matrix import SystemMatrix

_MAX_GROUP_SHARE = 0.25  # of the states: with more groups the chain is hardly coarser, and whole clusters are used
_MAX_FACTOR_WORK = 500  # multiplications to factorise the coarse chain, for each transition of the fine one
_MAX_SHARED_WIDTH = 50  # entries per row: a denser coarse chain is too large to copy to every rank
_NO_WEIGHTS = fixed(np.zeros(0))


class Aggregation:
    """BiCGSTAB preconditioned by a coarse correction and downwind DILU, or by DILU alone if that is too costly."""

    def __init__(self, matrix: SystemMatrix):
        order, basins = downwind_order(*matrix.rows)
        self._matrix, self._dilu = matrix, DILU(matrix, order)
        clusters = matrix.orderings.clusters
        groups = intersections(clusters, basins)
        if matrix.comm.any_rank(groups.max() > _MAX_GROUP_SHARE * len(groups)):
            groups = _with_whole_basins(clusters, basins)
        visits = self._dilu.precondition(np.ones(len(groups)), True)
        self._coarse = CoarseChain(matrix, groups, visits) if matrix.comm.all(np.isfinite(visits)) else None

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        matrix, coarse = self._matrix, self._coarse
        if coarse is None or coarse.factors is None:
            return self._dilu.solve(right, reduction, transposed, budget)

        multiply = partial(matrix.times, transposed=transposed)

        def precondition(vector: Floats) -> Floats:
            correction = coarse.correction(vector, transposed)
            residual = multiply(correction)
            correction += self._dilu.precondition(np.subtract(vector, residual, out=residual), transposed)
            return correction

        return bicgstab(multiply, precondition, right, reduction, budget, 2 * STEP_WORK, matrix.comm)


class CoarseChain:
    """The chain between groups of states. It is small, so every rank holds all of it.

    Its ``factors`` are ``None`` if they would cost too much.
    """

    def __init__(self, matrix: SystemMatrix, groups: Ints, weights: Floats):
        self._groups, self._weights, self._comm = unsigned(groups), fixed(weights), matrix.comm
        self._count = int(groups.max()) + 1
        self._own = matrix.comm.span(self._count)
        self.factors = None
        flows = self._flows(matrix)
        if flows is not None and multiplications(flows, None) <= _MAX_FACTOR_WORK * self._comm.add(
            matrix.transitions.nnz
        ):
            stop = self._sums(np.broadcast_to(matrix.stop, len(groups)), self._weights)
            self.factors = Factors(flows, matrix.discount, stop)

    def _flows(self, matrix: SystemMatrix) -> Sparse | None:
        """The weighted transitions between different groups, or ``None`` if they are too many to share among ranks."""
        comm, entries = self._comm, matrix.transitions.nnz + 1
        count = comm.add(self._count)
        numbers = comm.extend(self._groups.view(np.int32) + np.int32(self._own.start))
        amounts = np.empty(entries)
        sources, targets = np.empty((2, entries), np.int32)
        size = _crossings(*matrix.rows, unsigned(numbers), self._weights, amounts, sources, targets)
        flows = sp.csr_array((amounts[:size], (sources[:size], targets[:size])), (count, count))
        if comm.size == 1:
            return flows
        if comm.add(flows.nnz) > _MAX_SHARED_WIDTH * count:
            return None
        return sp.vstack(comm.gather(flows[self._own]), format="csr")

    def correction(self, right: Floats, transposed: bool) -> Floats:
        """The coarse correction: constant within each group, or if transposed proportional to the visits there."""
        restriction, prolongation = (_NO_WEIGHTS, self._weights) if transposed else (self._weights, _NO_WEIGHTS)
        assert self.factors is not None
        coarse = self.factors.solve(self._sums(right, restriction), transposed)
        result = np.empty(len(right))
        _prolong(self._groups, prolongation, fixed(coarse[self._own]), result)
        return result

    def _sums(self, values: Floats, weights: Floats) -> Floats:
        sums = np.zeros(self._count)
        _restrict(self._groups, weights, fixed(values), sums)
        return self._comm.join(sums)


def _with_whole_basins(clusters: Ints, basins: Ints) -> Ints:
    """The clusters, with each small basin moved wholly into one. To cut a quick cycle would hide the slower moves."""
    homes = clusters[basins]
    groups = np.where(np.bincount(basins)[basins] < np.bincount(clusters)[homes], homes, clusters)
    return renumbered(groups.astype(np.int32))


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
