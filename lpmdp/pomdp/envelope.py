"""Finds the highest of many linear functions at each of many sparse points."""

import sys

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.jit import in_parallel, kernel, threads
from lpmdp.monitor import check

BLOCK_CELLS = 1 << 18  # of SciPy's dense results, so that they stay in the processor's cache
# In multiplications. BLAS is no faster here, and its threads stall for milliseconds a call on a busy machine.
REPAYS_KERNEL = 200_000
REPAYS_THREAD = 2_000_000
REPAYS_COMPILER = 200_000_000  # also the work between two looks at the clock


def best_vectors(beliefs: Sparse, vectors: Floats) -> tuple[Ints, Floats]:
    """For each row of ``beliefs``, which of the vectors is highest there, and its height.

    It is fastest with ``vectors`` in Fortran order.
    """
    count, work = beliefs.shape[0], beliefs.nnz * len(vectors)
    best, height = np.empty(count, dtype=np.int64), np.empty(count)
    columns = np.ascontiguousarray(vectors.T)
    if work < (REPAYS_KERNEL if "numba" in sys.modules else REPAYS_COMPILER):
        step = max(1, BLOCK_CELLS // len(vectors))
        for cut in (slice(start, start + step) for start in range(0, count, step)):
            check()
            heights = (beliefs[cut] if count > step else beliefs) @ columns
            best[cut] = heights.argmax(axis=1)
            height[cut] = heights[np.arange(len(heights)), best[cut]]
        return best, height

    # One signature, so one compilation, whatever the index type and whether or not the caller's arrays are read-only.
    inputs = [
        array.view()
        for array in (beliefs.indptr.astype(np.int64), beliefs.indices.astype(np.int32), beliefs.data, columns)
    ]
    for array in inputs:
        array.setflags(write=False)
    for batch in np.array_split(np.arange(count), 1 + work // REPAYS_COMPILER):
        check()
        blocks = np.array_split(batch, min(threads(), 1 + work // REPAYS_THREAD))
        in_parallel(lambda rows: _highest(*inputs, rows, best, height), blocks)
    return best, height


@kernel
def _highest(
    offsets: Ints, states: Ints, masses: Floats, columns: Floats, rows: Ints, best: Ints, height: Floats
) -> None:
    width = columns.shape[1]
    sums = np.empty(width)
    for row in rows:
        for j in range(width):
            sums[j] = 0.0
        k, end = offsets[row], offsets[row + 1]
        while k + 4 <= end:  # four states to a pass, or storing the sums would take most of the time
            a, b, c, d = columns[states[k]], columns[states[k + 1]], columns[states[k + 2]], columns[states[k + 3]]
            p, q, r, s = masses[k], masses[k + 1], masses[k + 2], masses[k + 3]
            for j in range(width):
                sums[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
            k += 4
        for last in range(k, end):
            a, p = columns[states[last]], masses[last]
            for j in range(width):
                sums[j] += p * a[j]
        leader, top = 0, sums[0]
        for j in range(width):
            if sums[j] > top:
                leader, top = j, sums[j]
        best[row], height[row] = leader, top
