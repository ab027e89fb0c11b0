"""Every kind of uncertainty in one form: for each pair, a set of rows on a list of entries.

A row ``q`` is in its set if it sums to 1, if ``q >= lower``, and if ``q`` exceeds ``upper`` by at most ``extra`` in
all. Intervals have no ``extra``. An L1 ball has no ``lower``, its centre as ``upper``, and ``extra = radius / 2``.

A confidence set gives every state that was never seen the interval ``[0, each]``. Only a few of them can be full at
once, so a row has that many *slots*: entries whose targets are chosen anew, as the worst states outside the row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, Sparse, spans
from lpmdp.errors import UnsupportedError
from lpmdp.model.boxes import Boxes, central, entries_on
from lpmdp.model.draft import csr, row_sums, starts
from lpmdp.model.mdp import MDP
from lpmdp.model.uncertainty import Uncertainty, sets_of
from lpmdp.tolerances import EPSILON

_BLOCK = 2**13  # rows: the temporary arrays of a block stay in the cache
MOST_ENTRIES = 3 * 10**8  # of the sets, or of a worst case over all periods: some 10 GB


@dataclass(frozen=True, eq=False)
class RowSets:
    """Row ``i`` has the entries ``indptr[i]:indptr[i + 1]``, of which the last ``slots[i]`` are slots.

    Attributes
    ----------
    member
        A row of each set: the model's own, if that is one.
    block
        The number of the model's states. With a memory there are several blocks, and each row stays within one.
    """

    indptr: Ints
    targets: Ints
    lower: Floats
    upper: Floats
    extra: Floats
    member: Floats
    slots: Ints | None
    block: int

    @classmethod
    def of(cls, mdp: MDP, uncertainty: Uncertainty) -> Self:
        sets, own = sets_of(mdp._structure, uncertainty), mdp.transitions
        if not isinstance(sets, Boxes):
            widths = np.diff(own.indptr)
            known = (sets.radius == 0) & (widths > 0)
            lower = own.data * known.repeat(widths) if known.any() else np.zeros(own.nnz)
            return cls(own.indptr, own.indices, lower, own.data, sets.radius / 2, own.data, None, mdp.n_states)
        member = entries_on(csr(sets.lower, sets.indices, sets.indptr, mdp.n_states), own)
        plain = cls(
            sets.indptr, sets.indices, sets.lower, sets.upper, np.zeros(mdp.n_pairs), member, None, mdp.n_states
        )
        return plain._tightened() if sets.unseen is None else plain._with_slots(sets)

    @cached_property
    def widths(self) -> Ints:
        return np.diff(self.indptr)

    @cached_property
    def widest(self) -> int:
        return int(self.widths.max())

    @cached_property
    def rounding(self) -> Floats:
        """The relative error of a sum over each row. A sum that is so near to 1 counts as 1."""
        return (self.widths + 8.0) * EPSILON

    @cached_property
    def in_slot(self) -> Mask:
        return np.asarray(
            np.arange(len(self.targets)) >= self.spread(self.indptr[1:] - (0 if self.slots is None else self.slots))
        )

    def spread(self, by_row: np.ndarray) -> np.ndarray:
        return by_row.repeat(self.widths)

    def sums(self, by_entry: Floats) -> Floats:
        return row_sums(by_entry, self.indptr)

    def any(self, by_entry: Mask) -> Mask:
        return np.diff(starts(by_entry)[self.indptr]) > 0

    def take(self, rows: Ints) -> tuple[Self, Ints]:
        """These rows, and the entries that they have here."""
        entries, indptr = spans(self.indptr[rows], self.indptr[rows + 1])[1], starts(self.widths[rows]).astype(np.int32)
        lower, upper, member = (own.take(entries) for own in (self.lower, self.upper, self.member))
        targets = self.targets.take(entries)
        slots = None if self.slots is None else self.slots[rows]
        return type(self)(indptr, targets, lower, upper, self.extra[rows], member, slots, self.block), entries

    def copied(self, following: Ints) -> Self:
        """A copy of the rows for each row of ``following``, which has the block that each pair of that copy enters."""
        copies = len(following)
        _require_room(copies * len(self.targets))
        rows, _ = self.take(np.tile(np.arange(len(self.widths)), copies))
        return replace(rows, targets=(rows.targets + self.block * rows.spread(following.ravel())).astype(np.int32))

    def worst_targets(self, values: Floats) -> Ints:
        """The targets, with each row's slots on the states of least value that its other entries lack."""
        if self.slots is None:
            return self.targets
        n, ends = self.block, self.indptr[1:].astype(np.int64)
        order = np.argsort(values.reshape(-1, n), axis=1, kind="stable") + np.arange(0, len(values), n)[:, None]
        rank = np.empty(len(values), np.int64)
        rank[order] = np.arange(n)
        # The k-th rank that a row lacks is k, plus the number of its own ranks r_j that have r_j - j <= k.
        row, fixed = spans(self.indptr[:-1], ends - self.slots)
        keys = np.sort(row * n + rank[self.targets[fixed]]) - (fixed - self.indptr[row])
        firsts = starts(self.widths - self.slots)
        row, slot = spans(ends - self.slots, ends)
        k = slot - (ends - self.slots)[row]
        targets = self.targets.copy()
        targets[slot] = order[targets[slot] // n, k + keys.searchsorted(row * n + k, "right") - firsts[row]]
        return targets

    def holds(self, rows: Floats) -> bool:
        """Whether each of these rows is in its set, but for rounding."""
        for first in range(0, len(self.widths), _BLOCK):
            own, indptr = slice(first, first + _BLOCK), self.indptr[first : first + _BLOCK + 1]
            entries, extra, rounding = slice(indptr[0], indptr[-1]), self.extra[own], self.rounding[own]
            chances, indptr = rows[entries], indptr - indptr[0]
            within = row_sums(np.maximum(chances - self.upper[entries], 0), indptr) <= extra + (extra > 0) * rounding
            whole = np.abs(row_sums(chances, indptr) - (self.widths[own] > 0)) <= 2 * rounding
            if not ((chances >= self.lower[entries]).all() and within.all() and whole.all()):
                return False
        return True

    def admits(self, targets: Ints) -> bool:
        """Whether these differ from the sets' own targets only in slots, and no row has a state twice."""
        if targets is self.targets:
            return True
        fits = (targets == self.targets) | (self.in_slot & (targets >= 0) & (targets < self.block))
        keys = np.sort(self.spread(np.arange(len(self.widths))) * self.block + targets)
        return bool(fits.all() and np.diff(keys).all())

    def canonical(self, matrix: Sparse) -> Sparse:
        """Sorts the indices of some of these rows and drops their zeros, in place."""
        matrix.eliminate_zeros()
        matrix.has_sorted_indices = self.slots is None
        matrix.sort_indices()
        return matrix

    def _tightened(self) -> Self:
        """Without room that no row can use, and with a member in each set that the model's row lies outside."""
        spare = 1 - self.sums(self.lower)
        full = spare <= (self.sums(np.sign(self.lower)) - 1) * EPSILON / 2  # 0.1 + 0.2 + 0.7 may round to less than 1
        upper = np.where(self.spread(full) & (self.lower == 0), 0, self.upper)
        outside = self.spread(self.any((self.member < self.lower) | (self.member > upper)))
        inside = np.minimum(central(self.lower, upper, self.indptr), upper)
        return replace(self, upper=upper, member=np.where(outside, inside, self.member))

    def _with_slots(self, boxes: Boxes) -> Self:
        assert boxes.unseen is not None and boxes.unseen_each is not None
        each = boxes.unseen_each
        full = np.divide(boxes.unseen, each, out=np.full(len(each), -1.0), where=each > 0)
        slots = np.minimum(np.floor(full) + 1, self.block - self.widths).astype(np.int64)
        _require_room(len(self.targets) + slots.sum())
        indptr = starts(self.widths + slots).astype(np.int32)
        fixed = spans(indptr[:-1], indptr[1:] - slots)[1]

        def widened(own: np.ndarray, in_slots: np.ndarray) -> np.ndarray:
            whole = in_slots.astype(own.dtype).repeat(self.widths + slots)
            whole[fixed] = own
            return whole

        targets, lower, member = (widened(own, 0 * each) for own in (self.targets, self.lower, self.member))
        sets = type(self)(indptr, targets, lower, widened(self.upper, each), self.extra, member, slots, self.block)
        return replace(sets, targets=sets.worst_targets(np.zeros(self.block)))


def _require_room(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise UnsupportedError(
            f"These sets need {entries:,} entries, and at most {MOST_ENTRIES:,} fit. Say which transitions can happen "
            "in support=, or make the labels of the question's probabilities terminal."
        )
