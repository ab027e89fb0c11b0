"""Prepares beliefs for the kernel that writes them as mixtures of known ones, and runs it."""

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.jit import in_parallel, threads
from lpmdp.monitor import check
from lpmdp.pomdp.mixture_kernel import best_mixtures
from lpmdp.pomdp.process import row_of_entries

SHORTLIST = 30  # points offered to each mixture
INTERPRETED_WORK = 1_000_000  # inner steps that take less time in Python than loading the compiler does
BATCH = 2048  # mixtures between two looks at the clock
BLOCK = 256  # mixtures that repay a thread


class Mixer:
    """Runs the kernel as plain Python until its work, in all, would have repaid compiling it."""

    def __init__(self) -> None:
        self._work = 0

    def mix(
        self, beliefs: Sparse, points: Sparse, held: Sparse, savings: Floats, slack: Floats, favourite: Ints
    ) -> Sparse:
        """The weights of the points in each belief. They improve on those ``held`` so far; see `best_mixtures`."""
        count, (n_points, n_states) = beliefs.shape[0], points.shape
        width = min(SHORTLIST, 4 * int(np.diff(beliefs.indptr).max()), n_points + 1)
        chosen, weights = np.full((count, width), -1), np.zeros((count, width))
        row = row_of_entries(held)
        slot = np.arange(held.nnz) - held.indptr[row]
        room = slot < width - 1
        chosen[row[room], slot[room]] = held.indices[room]

        order = np.argsort(row_of_entries(points) - points.data / 2, kind="stable")
        known = (points.indptr.astype(np.int32), points.indices[order].astype(np.int32), points.data[order])
        anchor = known[1][points.indptr[:-1]]
        anchored = np.append(0, np.bincount(anchor, minlength=n_states).cumsum()), anchor.argsort(kind="stable")
        offsets, states = beliefs.indptr.astype(np.int32), beliefs.indices.astype(np.int32)
        self._work += beliefs.nnz * n_points + 4 * width * (beliefs.nnz + slack.size)
        kernel = best_mixtures if self._work > INTERPRETED_WORK else best_mixtures.python

        def run(rows: Ints) -> None:
            cut = slice(rows[0], rows[-1] + 1)
            block = (offsets[cut.start : cut.stop + 1], states, beliefs.data)
            kernel(block, known, anchored, savings, slack[cut], favourite[cut], chosen[cut], weights[cut])

        for batch in np.array_split(np.arange(count), 1 + count // BATCH):
            check()
            in_parallel(run, np.array_split(batch, min(threads(), 1 + len(batch) // BLOCK)))
        used = np.nonzero(weights > 0)
        return sparse.csr_array((weights[used], (used[0], chosen[used])), (count, n_points))
