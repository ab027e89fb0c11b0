"""The chain between groups of states, which removes the errors that an incomplete factorisation cannot.

Those errors are smooth within each basin of the likeliest paths, and jump between basins. So a group is the part of a
cluster that lies in one basin. Its states count by how often they are visited, which keeps a trap's slow exit slow.
"""

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.jit import lean_kernel
from lpmdp.backends.kernels import Index, fixed, rows_of, unsigned
from lpmdp.linalg.policy_system import Factors
from lpmdp.linalg.solver_state import SolverState, factorisation_cost
from lpmdp.model.communicator import Communicator

_AFFORDABLE = 500  # multiplications to factorise the coarse chain, for each transition of the fine one
_SHARED_WIDTH = 50  # a coarse chain with longer rows is too large to give to every member of a team
_NO_WEIGHTS = fixed(np.zeros(0))


class Aggregation:
    """It is small, so every member of a team has all of it."""

    def __init__(self, groups: Ints, weights: Floats, comm: Communicator):
        self._groups, self._weights, self._comm = unsigned(groups), fixed(weights), comm
        self._count = int(groups.max()) + 1
        self._own = comm.span(self._count)
        self._factors: Factors

    def factorise(self, matrix: Sparse, discount: float, stop: Floats | float, solver_state: SolverState) -> bool:
        """Prepares `solve` for this chain, unless that would cost too much."""
        comm, count = self._comm, self._comm.add(self._count)
        numbers = comm.extend(self._groups.view(np.int32) + np.int32(self._own.start))
        flows, (sources, targets) = np.empty(matrix.nnz + 1), np.empty((2, matrix.nnz + 1), np.int32)
        size = _crossings(*rows_of(matrix), unsigned(numbers), self._weights, flows, sources, targets)
        coarse = sp.csr_array((flows[:size], (sources[:size], targets[:size])), (count, count))
        if comm.size > 1:
            if comm.add(coarse.nnz) > _SHARED_WIDTH * count:
                return False
            coarse = sp.vstack(comm.gather(coarse[self._own]), format="csr")
        if count > 1.5 * solver_state.coarse_size:
            if factorisation_cost(coarse, None) > _AFFORDABLE * comm.add(matrix.nnz):
                return False
            solver_state.coarse_size = count
        self._factors = Factors(coarse, discount, self._sums(np.broadcast_to(stop, matrix.shape[0]), self._weights))
        return True

    def solve(self, right: Floats, transposed: bool) -> Floats:
        """The solution that is even within each group, or if transposed follows the visits there."""
        gathering, spreading = (_NO_WEIGHTS, self._weights) if transposed else (self._weights, _NO_WEIGHTS)
        coarse = self._factors.solve(self._sums(right, gathering), transposed)
        _spread(self._groups, spreading, fixed(coarse[self._own]), result := np.empty(len(right)))
        return result

    def _sums(self, values: Floats, weights: Floats) -> Floats:
        _gather(self._groups, weights, fixed(values), sums := np.zeros(self._count))
        return self._comm.join(sums)


def intersections(clusters: Ints, basins: Ints) -> Ints:
    """Numbers the pairs of a cluster and a basin that occur, in the order of the clusters."""
    groups, homes, kinds, before, latest = np.full((5, len(clusters)), -1, np.int32)
    count = _intersect(unsigned(clusters), unsigned(basins), groups, homes, kinds, before, latest)
    numbers = np.empty(count, np.int32)
    numbers[np.argsort(homes[:count], kind="stable")] = np.arange(count)
    renumbered: Ints = numbers.take(groups)
    return renumbered


@lean_kernel
def _intersect(
    clusters: Index, basins: Index, groups: Ints, homes: Ints, kinds: Ints, before: Ints, latest: Ints
) -> int:
    """Fills in each state's group, and each group's cluster and basin. A cluster's groups form a list."""
    count = 0
    for state in range(len(clusters)):
        group = latest[clusters[state]]
        while group >= 0 and kinds[group] != basins[state]:
            group = before[group]
        if group < 0:
            group, count = count, count + 1
            homes[group], kinds[group], before[group] = clusters[state], basins[state], latest[clusters[state]]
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
def _gather(groups: Index, weights: Floats, values: Floats, sums: Floats) -> None:
    for state in range(len(values)):
        sums[groups[state]] += values[state] * (weights[state] if len(weights) else 1.0)


@lean_kernel
def _spread(groups: Index, weights: Floats, sums: Floats, values: Floats) -> None:
    for state in range(len(values)):
        values[state] = sums[groups[state]] * (weights[state] if len(weights) else 1.0)
