"""Lark's filter: finds the alpha vectors that are the highest at some belief.

For each vector, an LP seeks the belief at which it most exceeds the envelope of those kept so far. If there is one, the
best vector at that belief is kept. The LPs differ only in their costs and added rows, so one warm instance solves all.
The loss from the dropped vectors is measured here, so its bound does not rest on HiGHS.
"""

from collections.abc import Callable

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.lp import highs

MARGIN = highs.TOLERANCE  # of the vectors' spread: one that never leads by more is dropped
_LARGEST_ENTRY = 1e12  # HiGHS refuses a row with far larger entries


def prune(vectors: Floats, margin: float = 0.0, before_each: Callable[[], None] = lambda: None) -> tuple[Ints, float]:
    """The rows that make up the upper envelope over all beliefs, and the most by which dropping the others lowers it.

    HiGHS only proposes. A vector is dropped against a mixture of kept ones, read from the duals, and how far it rises
    above that mixture is measured here. One that nowhere leads by more than ``margin`` may go. ``before_each`` is
    called before each program, and may raise.

    Examples
    --------
    >>> prune(np.array([[1.0, 0.0], [0.4, 0.4], [0.0, 1.0], [0.9, 0.3]]))[0].tolist()
    [0, 2, 3]
    """
    shifted = vectors - vectors.max(axis=0)
    # The vector that comes nearest to leading everywhere sets the scale, so that one huge penalty hides nothing.
    spread = float(-shifted.min(axis=1).max())
    if spread == 0:
        return shifted.min(axis=1).argmax(keepdims=True), 0.0
    shifted = shifted / spread
    margin = max(margin / spread, MARGIN)
    envelope = _Envelope(vectors.shape[1])
    kept: list[int] = []
    waiting = np.arange(len(vectors))
    loss = 0.0
    belief: Floats | None = np.full(vectors.shape[1], 1 / vectors.shape[1])
    while len(waiting):
        if belief is None:
            before_each()
            belief, mixture = envelope.witness(shifted[waiting[0]])
            cover = mixture @ shifted[kept]
            if (shifted[waiting[0]] - cover).max() <= margin:
                belief = None
        if belief is not None:
            kept.append(int(waiting[(shifted[waiting] @ belief).argmax()]))
            cover = shifted[kept[-1]]
            belief = None
            envelope.add(cover)
        excess = (shifted[waiting] - cover).max(axis=1)
        loss = max(loss, excess.max(initial=0, where=excess <= margin))
        waiting = waiting[excess > margin]
    return np.sort(kept), loss * spread


class _Envelope:
    """Variables ``b`` on the simplex and ``v``, with ``v >= alpha . b`` for every vector added."""

    def __init__(self, size: int):
        self._size, self._count = size, 0
        self._columns = np.arange(size + 1, dtype=np.int32)
        lower, upper = np.append(np.zeros(size), -np.inf), np.full(size + 1, np.inf)
        sum_of_belief = highs.Columns.of(np.append(np.ones(size), 0.0)[None])
        simplex = highs.Matrices(np.zeros(size + 1), lower, upper, sum_of_belief, np.ones(1), np.ones(1))
        self._highs = highs.load(simplex, presolve="off", **highs.PRIMAL_SIMPLEX)

    def add(self, vector: Floats) -> None:
        self._highs.addRow(0, np.inf, self._size + 1, self._columns, _negated(vector))
        self._count += 1

    def witness(self, vector: Floats) -> tuple[Floats, Floats]:
        """The belief where ``vector`` leads most, and the mixture of added vectors that is nearest to dominating it."""
        highs.set_costs(self._highs, _negated(vector))
        highs.run_here(self._highs)
        solution = self._highs.getSolution()
        return _distribution(solution.col_value[:-1], self._size), _distribution(solution.row_dual[1:], self._count)


def _negated(vector: Floats) -> Floats:
    return np.append(np.minimum(-vector, _LARGEST_ENTRY), 1.0)


def _distribution(numbers: list[float], size: int) -> Floats:
    """Whatever HiGHS returned, as weights that sum to 1. If it failed they are poor ones, and the vector stays."""
    weights = np.maximum(numbers, 0.0) if len(numbers) == size else np.zeros(size)
    return weights / weights.sum() if 0 < weights.sum() < np.inf else np.full(size, 1 / size)
