"""A model's transitions with no names attached: the one form that every solver works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask, Sparse, add_up, read_only
from lpmdp.model.communicator import SINGLE_PROCESS, Communicator
from lpmdp.tolerances import UNDERFLOW

_LONG_WAIT = 16  # steps: shorter waits slow no solver enough to repay a copy of the model


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A row of next-state probabilities for each state-action pair.

    Attributes
    ----------
    stored
        CSR with a column for each state, sorted 32-bit indices, no duplicates and no stored zeros.
    offsets
        State ``s`` owns the pairs ``offsets[s]:offsets[s + 1]``, at least one.
    termination
        The probability that each pair ends the episode, or ``None`` if none does. It is stored, because one minus
        the row's sum would drown a small one in rounding.
    comm
        The ranks that hold the model. With several, these are the rows of one rank, and the matrix has further columns
        for its ghost states.
    row_number
        Each pair's row in ``stored`` if pairs share rows, or ``None`` if it has a row for each pair.
    """

    stored: Sparse
    offsets: Ints
    termination: Floats | None = None
    comm: Communicator = SINGLE_PROCESS
    row_number: Ints | None = None

    @property
    def n_states(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_pairs(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def pair_state(self) -> Ints:
        """The state of each pair."""
        return np.arange(self.n_states, dtype=np.int32).repeat(self.offsets[1:] - self.offsets[:-1])

    @cached_property
    def matrix(self) -> Sparse:
        """CSR, pairs by states. Shared rows are copied out for it, which the members below avoid."""
        return self.stored if self.row_number is None else read_only(self.stored[self.row_number])

    @cached_property
    def n_entries(self) -> int:
        """The entries of ``matrix``."""
        return int(self.stored.nnz if self.row_number is None else self.widths().sum())

    @property
    def saves_half(self) -> bool:
        """Whether sharing halves the entries. If not, it does not repay the step from a pair to its row."""
        return bool(2 * self.stored.nnz <= self.n_entries)

    def widths(self) -> Ints:
        """The entries in each pair's row."""
        return self.by_pair(self.stored.indptr[1:] - self.stored.indptr[:-1])

    def in_degrees(self) -> Floats:
        """The entries in each column of ``matrix``."""
        rows = self.stored
        if self.row_number is None:
            return np.bincount(rows.indices, minlength=rows.shape[1]).astype(float)
        uses = np.bincount(self.row_number, minlength=rows.shape[0])
        return add_up(rows.indices, uses.repeat(np.diff(rows.indptr)), rows.shape[1])

    def by_pair(self, by_row: NDArray[Any]) -> NDArray[Any]:
        """What each pair's row has, of an array with an entry for each stored row."""
        return by_row if self.row_number is None else by_row.take(self.row_number, axis=0)

    def places(self, pairs: Ints) -> Ints:
        """The stored rows of these pairs."""
        return pairs if self.row_number is None else self.row_number[pairs]

    def rows(self, pairs: Ints) -> Sparse:
        """``matrix[pairs]``."""
        return self.stored[self.places(pairs)]

    def expect(self, values: NDArray[Any]) -> Floats:
        """``matrix @ values``."""
        return self.by_pair(self.stored @ values)

    def leaving(self) -> Floats:
        """Each pair's probability of not keeping its state, as a sum: one minus the rest would lose a small one."""
        moves = self._without_loops() @ np.ones(self.stored.shape[1])
        return np.asarray(moves if self.termination is None else moves + self.termination)

    @cached_property
    def waits(self) -> Floats | None:
        """How far each pair can be `hastened` and still keep its state half of the time, if that is far for any."""
        if self.stored.data.max(initial=0) < 1 - 1 / (2 * _LONG_WAIT):
            return None
        leaving = self.leaving()
        waits = 0.5 / np.where(leaving > UNDERFLOW, leaving.clip(max=0.5), 0.5)
        return waits if waits.max() >= _LONG_WAIT else None

    def hastened(self, factors: Floats) -> "Dynamics":
        """The model in which each pair makes the same moves, so many times as often, and else keeps its state."""
        moves, shape = self._without_loops(), (self.n_pairs, self.stored.shape[1])
        moves.data *= factors.repeat(np.diff(moves.indptr))
        loops = 1 - factors * self.leaving(), self.pair_state, np.arange(self.n_pairs + 1, dtype=np.int32)
        termination = None if self.termination is None else factors * self.termination
        return Dynamics(moves + sp.csr_array(loops, shape), self.offsets, termination, self.comm)

    def _without_loops(self) -> Sparse:
        matrix = self.matrix
        kept = matrix.indices != self.pair_state.repeat(np.diff(matrix.indptr))
        return sp.csr_array((matrix.data * kept, matrix.indices, matrix.indptr), matrix.shape)

    def select(self, pairs: Ints, pair_state: Ints, image: Ints | None = None) -> "Dynamics":
        """The model made of these pairs, with ``pairs[i]`` in state ``pair_state[i]``, which must ascend.

        Transitions to state ``s`` now lead to ``image[s]``, so states with one image are merged. A state that the pairs
        never enter may have any image. The pair number ``n_pairs`` stands for a new pair that ends the episode.
        """
        n = int(pair_state[-1]) + 1
        matrix, termination = self.matrix, self.termination
        if pairs.max() == self.n_pairs:
            ends = np.append(matrix.indptr, matrix.indptr[-1])
            matrix = sp.csr_array((matrix.data, matrix.indices, ends), (self.n_pairs + 1, matrix.shape[1]))
            termination = np.append(np.zeros(self.n_pairs) if termination is None else termination, 1.0)
        matrix = matrix[pairs]
        if image is not None:
            matrix = sp.csr_array((matrix.data, image.astype(np.int32)[matrix.indices], matrix.indptr), (len(pairs), n))
            matrix.sum_duplicates()
        offsets = np.concatenate([[0], np.cumsum(np.bincount(pair_state))])
        return Dynamics(matrix, offsets, None if termination is None else termination[pairs])

    def restricted(self, kept: Mask) -> tuple["Dynamics", Ints, Ints]:
        """The submodel of the ``kept`` pairs, and the former numbers of its pairs and states.

        Those pairs must lead only to states that keep a pair.
        """
        if kept.all():
            return self, np.arange(self.n_pairs), np.arange(self.n_states)
        pairs = np.flatnonzero(kept)
        states = np.zeros(self.n_states, bool)
        states[self.pair_state[pairs]] = True
        image = np.cumsum(states) - 1
        return self.select(pairs, image[self.pair_state[pairs]], image), pairs, np.flatnonzero(states)

    def reordered(self, order: Ints) -> tuple["Dynamics", Ints]:
        """The same model with ``order[i]`` as its state ``i``, and the former number of each pair."""
        counts = np.diff(self.offsets)[order]
        pair_state = np.arange(len(order)).repeat(counts)
        pairs = np.arange(self.n_pairs) + (self.offsets[order] - np.cumsum(counts) + counts)[pair_state]
        position = np.empty(len(order), np.int32)
        position[order] = np.arange(len(order))
        return self.select(pairs, pair_state, position), pairs

    def ending_at(self, pairs: Mask) -> "Dynamics":
        """The same model, except that these pairs end the episode."""
        old, rows = self.matrix, np.flatnonzero(pairs)
        if (old.indptr[rows] == old.indptr[rows + 1]).all():
            return self
        widths, ends = np.diff(old.indptr), np.zeros(len(old.indptr), np.int32)
        kept, widths[rows] = (~pairs).repeat(widths), 0
        np.cumsum(widths, out=ends[1:])
        termination = np.zeros(self.n_pairs) if self.termination is None else self.termination.copy()
        termination[rows] = 1
        ended = Dynamics(sp.csr_array((old.data[kept], old.indices[kept], ends), old.shape), self.offsets, termination)
        vars(ended)["pair_state"] = self.pair_state
        return ended
