"""Draws from many discrete distributions at once."""

import numpy as np

from lpmdp.arrays import Floats, Ints

_FEW = 200  # draws, below which one call to NumPy beats a search that stays within each row


class Sampler:
    """Draws an entry of each given row, by bisection. Row ``i`` has ``weights[indptr[i]:indptr[i + 1]]``.

    One running sum serves all rows. Its rounding moves a probability by about 1e-16 times the number of rows, which
    no simulation is long enough to notice.
    """

    def __init__(self, weights: Floats, indptr: Ints, random: np.random.Generator):
        self._sums, self._random = np.zeros(len(weights) + 1), random
        np.cumsum(weights, out=self._sums[1:])
        self._firsts, self._lasts = indptr[:-1].astype(np.intp), indptr[1:].astype(np.intp) - 1
        self._strides = [1 << k for k in reversed(range(int((self._lasts - self._firsts).max()).bit_length()))]

    def __call__(self, rows: Ints) -> Ints:
        """Positions in ``weights``. Each of these rows sums to 1."""
        sums, entry, last = self._sums, self._firsts.take(rows), self._lasts.take(rows)
        target = sums.take(entry) + self._random.random(len(rows))
        if len(rows) < _FEW:
            return np.minimum(sums.searchsorted(target, "right") - 1, last)
        for stride in self._strides:
            entry += stride * (sums.take(entry + stride, mode="clip") <= target)
        return np.minimum(entry, last)

    def multinomial(self, rows: Ints, counts: Ints) -> tuple[Ints, Ints, Ints]:
        """So many draws from each row: positions in ``rows`` and in ``weights``, and how often each was drawn.

        One binomial draw divides a count between the halves of a row, and so on, so the time does not grow with it.
        """
        owners, firsts, ends = np.arange(len(rows)), self._firsts.take(rows), self._lasts.take(rows) + 1
        for _ in self._strides:
            middles = (firsts + ends + 1) // 2
            before = self._sums.take(firsts)
            part, whole = self._sums.take(middles) - before, self._sums.take(ends) - before
            early = self._random.binomial(counts, np.divide(part, whole, out=np.ones(len(part)), where=whole > 0))
            halves = (owners, owners), (firsts, middles), (middles, ends), (early, counts - early)
            drawn = np.flatnonzero(np.concatenate(halves[-1]))
            owners, firsts, ends, counts = (np.concatenate(both).take(drawn) for both in halves)
        return owners, firsts, counts
