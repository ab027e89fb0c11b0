"""A model's transitions with no names attached: the one form that every solver works on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.model.communicator import SINGLE_PROCESS, Communicator


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A row of next-state probabilities for each state-action pair.

    Attributes
    ----------
    matrix
        CSR, pairs by states, with sorted 32-bit indices, no duplicates and no stored zeros.
    offsets
        State ``s`` owns rows ``offsets[s]:offsets[s + 1]``, at least one.
    termination
        The probability that each pair ends the episode, or ``None`` if none does. It is stored, because one minus
        the row's sum would drown a small one in rounding.
    comm
        The ranks that hold the model. With several, these are the rows of one rank, and the matrix has further columns
        for its ghost states.
    """

    matrix: Sparse
    offsets: Ints
    termination: Floats | None = None
    comm: Communicator = SINGLE_PROCESS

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
