"""The fill-in of a sparse factorisation: a guess from the bandwidth, and a count by symbolic elimination.

The guess takes almost no time, but is far too high for a graph with hubs, such as states that many others reset to.
"""

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Ints, Sparse
from lpmdp.backends.jit import lean_kernel
from lpmdp.linalg.orderings import jumps

_BAND_QUANTILE = 0.9  # the few longest jumps, such as those to a reset state, cause little fill-in


def multiplications(matrix: Sparse, order: Ints | None) -> float:
    """Roughly how many multiplications the sparse LU factorisation of a square matrix takes.

    The bandwidth that holds most entries estimates the size of a separator, whose dense factorisation dominates:
    ``band**3``. A long, narrow graph has many separators, and costs at least ``band * n``.
    """
    lengths = np.sort(np.abs(jumps(matrix, matrix.indptr, order)))
    band = float(lengths[int(_BAND_QUANTILE * len(lengths))])
    return band * max(band**2, float(matrix.shape[0]))


def fill_reducing_order(matrix: Sparse) -> Ints:
    """COLAMD's order. SciPy offers it only with a factorisation, so this asks for one that drops every entry."""
    from scipy.sparse.linalg import spilu

    pattern = sp.csr_array((np.full(matrix.nnz, 1e-9), matrix.indices, matrix.indptr), matrix.shape)
    system = (pattern + sp.eye_array(matrix.shape[0])).tocsc()
    return monitor.interruptible(lambda: np.argsort(spilu(system, drop_tol=0.5, permc_spec="COLAMD").perm_c))


def column_counts(matrix: Sparse, order: Ints, most: int) -> Ints | None:
    """The entries below the diagonal in each column of ``L``, if every transition also ran backward.

    It is ``None`` if there are more than ``most`` in all.
    """
    ordered = matrix[order][:, order]
    lower = sp.tril(ordered + ordered.T, -1, format="csr")
    counts, parent, seen = np.zeros(len(order), np.int64), np.full(len(order), -1), np.full(len(order), -1)
    fits = _count(lower.indptr.astype(np.int64), lower.indices.astype(np.int64), parent, seen, counts, most)
    return counts if fits else None


@lean_kernel
def _count(ends: Ints, columns: Ints, parent: Ints, seen: Ints, counts: Ints, most: int) -> bool:
    """A row of ``L`` holds the paths up the elimination tree from that row's entries in the matrix."""
    for row in range(len(counts)):
        seen[row] = row
        for k in range(ends[row], ends[row + 1]):
            column = columns[k]
            while seen[column] != row:
                seen[column] = row
                counts[column] += 1
                most -= 1
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
        if most < 0:
            return False
    return True
