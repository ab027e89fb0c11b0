"""A model's transitions with no names attached: the one form that every solver works on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A row of next-state probabilities for each state-action pair.

    Attributes
    ----------
    matrix
        CSR, pairs by states, with 32-bit indices and no stored zeros.
    offsets
        State ``s`` owns rows ``offsets[s]:offsets[s + 1]``, at least one.
    leak
        The probability that each pair ends the episode, or ``None`` if none does. It is stored, because one minus
        the row's sum would drown a small one in rounding.
    """

    matrix: Sparse
    offsets: Ints
    leak: Floats | None = None

    @property
    def n_states(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_pairs(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def owner(self) -> Ints:
        """The state of each pair."""
        return np.arange(self.n_states, dtype=np.int32).repeat(self.offsets[1:] - self.offsets[:-1])
