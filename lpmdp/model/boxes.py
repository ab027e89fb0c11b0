"""Bounds on each transition probability, on one sparse pattern."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.errors import ModelError
from lpmdp.model.by_state import ROUNDING, ROW_TOLERANCE
from lpmdp.model.draft import csr, row_sums, starts
from lpmdp.pickling import Frozen


@dataclass(frozen=True, eq=False)
class Boxes(Frozen):
    """For each pair, the distributions with ``lower <= q <= upper`` on a pattern, and little mass outside it.

    The rows of terminal states are empty. Every other row admits a distribution, up to the rounding of its sums.

    Attributes
    ----------
    indptr, indices
        A CSR pattern with a row for each pair and sorted 32-bit indices. It contains that of ``mdp.transitions``.
    lower, upper
        For each entry, ``0 <= lower <= upper <= 1``.
    unseen
        For each pair, the most that all the states outside its pattern may get together; or ``None`` for nothing.
    unseen_each
        For each pair, the most that any one of those states may get, which is at most ``unseen``. It is ``None`` just
        when ``unseen`` is. Both bounds hold at once, and both are 0 in terminal states and for a full row.
    """

    indptr: Ints
    indices: Ints
    lower: Floats
    upper: Floats
    unseen: Floats | None = None
    unseen_each: Floats | None = None


def interval_boxes(
    lower: Sparse, upper: Sparse, transitions: Sparse, live: Mask, mention: Callable[[int], str]
) -> Boxes:
    """The checked bounds of the ``live`` pairs. Those that miss a sum of 1 by rounding are scaled, as rows are."""
    pattern = union(live, transitions, lower, upper)
    low, high, widths = entries_on(pattern, lower), entries_on(pattern, upper), np.diff(pattern.indptr)
    for entry in np.flatnonzero(~((low <= high) & (high >= 0) & (low <= 1 + ROW_TOLERANCE)))[:1]:
        raise ModelError(
            f"A transition of {mention(int(pattern.indptr.searchsorted(entry, 'right')) - 1)} has the interval "
            f"[{low[entry]:.10g}, {high[entry]:.10g}], which holds no probability. Give 0 <= lower <= upper <= 1."
        )
    low, high = low.clip(0, 1), high.clip(0, 1)
    least, most = row_sums(low, pattern.indptr), np.where(live, row_sums(high, pattern.indptr), 1)
    for pair in np.flatnonzero(np.maximum(least - 1, 1 - most) > ROW_TOLERANCE + ROUNDING)[:1].tolist():
        raise ModelError(
            f"The intervals of {mention(pair)} admit no distribution: the lower bounds sum to {least[pair]:.10g} and "
            f"the upper bounds to {most[pair]:.10g}. Widen them until 1 lies between the two."
        )
    low /= np.where(least > 1 + ROUNDING, least, 1).repeat(widths)
    high /= np.where(most < 1 - ROUNDING, most, 1).repeat(widths)
    return Boxes(pattern.indptr, pattern.indices, low, high)


def central(lower: Floats, upper: Floats, offsets: Ints) -> Floats:
    """The distributions that lie the same share of the way up every interval of their rows."""
    lower, upper = lower.clip(0, 1), upper.clip(0, 1)
    room = row_sums(upper - lower, offsets)
    share = (1 - row_sums(lower, offsets)).clip(0, room) / np.where(room > 0, room, 1)
    return np.asarray(lower + share.repeat(np.diff(offsets)) * (upper - lower))


def union(live: Mask, *matrices: Sparse) -> Sparse:
    """A matrix with a 1 wherever any of these is not 0, in the ``live`` rows."""
    first, *others = (csr(own.data != 0, own.indices, own.indptr, own.shape[1]) for own in matrices)
    pattern = sum(others, first.copy())
    pattern.sum_duplicates()
    kept = pattern.data & live.repeat(np.diff(pattern.indptr))
    return csr(np.ones(np.count_nonzero(kept)), pattern.indices[kept], starts(kept)[pattern.indptr], pattern.shape[1])


def entries_on(pattern: Sparse, matrix: Sparse) -> Floats:
    """What the matrix holds at each entry of the pattern."""
    if np.array_equal(pattern.indptr, matrix.indptr) and np.array_equal(pattern.indices, matrix.indices):
        return np.array(matrix.data, float)
    rows = np.arange(pattern.shape[0], dtype=np.int32).repeat(np.diff(pattern.indptr))
    return np.asarray(matrix[rows, pattern.indices] if len(rows) else [], float)
