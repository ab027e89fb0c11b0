"""What can happen after each state-action pair, and what each of those outcomes pays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask, Sparse, frozen
from lpmdp.pickling import Picklable, ReadOnlyMapping


@dataclass(frozen=True, eq=False)
class Outcomes(Picklable):
    """A flat list of the outcomes of all pairs. Unlike transitions, several of one pair may share a next state.

    All metrics are on this one list, so it gives their joint distribution with the next state.

    Attributes
    ----------
    offsets
        Pair ``i`` has the outcomes ``offsets[i]:offsets[i + 1]``. The pairs of a terminal state have none.
    next_state, probability
        Where each outcome arrives, as a position in ``mdp.states``, and its probability.
    ends
        Whether it ends the episode in a state that is not terminal, or ``None`` if no outcome does.
    metrics
        What each outcome pays: ``(n_outcomes,)``, or ``(periods, n_outcomes)``. A metric that is the same for all the
        outcomes of each pair is only in ``mdp.metrics``.
    """

    offsets: Ints
    next_state: Ints
    probability: Floats
    ends: Mask | None = None
    metrics: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, transitions: Sparse, endings: Sparse | None = None) -> "Outcomes":
        """One outcome for each entry of these matrices. Without endings, nothing is copied."""
        if endings is None:
            return cls(transitions.indptr, transitions.indices, transitions.data)
        both = sp.hstack([transitions, endings], format="csr")
        ends, next_state = np.divmod(both.indices, transitions.shape[1])
        return cls(both.indptr, next_state, both.data, ends > 0)

    def __len__(self) -> int:
        return len(self.probability)

    @property
    def pair(self) -> Ints:
        """The pair of each outcome, as a position in ``mdp.pairs``."""
        return np.arange(len(self.offsets) - 1, dtype=np.int32).repeat(np.diff(self.offsets))

    def unpacked(self) -> "Outcomes":
        """The same outcomes, with an array in place of whatever is `Packed`."""
        return self if isinstance(self.probability, np.ndarray) else self._unpacked

    @cached_property
    def _unpacked(self) -> "Outcomes":
        metrics = ReadOnlyMapping({name: frozen(np.asarray(values)) for name, values in self.metrics.items()})
        arrays = frozen(np.asarray(self.next_state)), frozen(np.asarray(self.probability))
        return Outcomes(self.offsets, *arrays, self.ends, metrics)

    def spread(self, by_pair: NDArray[Any]) -> NDArray[Any]:
        """Each pair's value, repeated for each of its outcomes."""
        return by_pair.repeat(np.diff(self.offsets), axis=-1)

    def differ(self, values: Floats) -> bool:
        """Whether two outcomes of one pair have different values."""
        changes = np.zeros(len(values) + 1, bool)
        np.not_equal(values[1:], values[:-1], out=changes[1:-1])
        changes[self.offsets] = False
        return bool(changes.any())
