"""Collective operations over the MPI ranks that hold a model, in their trivial form for a single process."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask

T = TypeVar("T")


class Communicator:
    """One process with the whole model. `lpmdp.distributed` overrides these methods for several ranks.

    Each rank has arrays over its own states and pairs. Its transition matrix has further columns after its own, for the
    *ghost states*: the states of other ranks that its rows lead to.

    All ranks run the same code, and must call these methods in the same order. So a branch that leads to such a call
    may depend only on what they return, which is the same on every rank.
    """

    size = 1
    rank = 0

    def max(self, array: Floats | Ints) -> float:
        """The largest entry on any rank."""
        return float(array.item(array.argmax()))  # on a small array, a fifth of the time of max()

    def min(self, array: Floats) -> float:
        return float(array.item(array.argmin()))

    def sum(self, array: Floats) -> float:
        return float(np.add.reduce(array, None))

    def count(self, array: Mask | Floats) -> int:
        """The number of non-zero entries on all ranks."""
        return int(np.count_nonzero(array))

    def any(self, array: Mask | Floats) -> bool:
        return bool(array.any())

    def all(self, array: Mask | Floats) -> bool:
        return bool(array.all())

    def add(self, part: T) -> T:
        """The sum over the ranks of a number, or entry by entry of a tuple or a small array."""
        return part

    def max_scalar(self, number: float) -> float:
        """The maximum over the ranks of a number."""
        return number

    def any_rank(self, holds: bool) -> bool:
        """Whether this is true on some rank."""
        return holds

    def gather(self, item: T) -> list[T]:
        """Each rank's item, which must be small."""
        return [item]

    def join(self, array: NDArray[Any]) -> NDArray[Any]:
        """The ranks' small arrays, concatenated along the last axis."""
        return array

    def span(self, length: int) -> slice:
        """Where this rank's array, of this length, lies in what `join` returns."""
        return slice(0, length)

    def top(self, values: Floats, count: int) -> Ints:
        """The positions of this rank's entries that are among the ``count`` largest on all ranks."""
        return np.argpartition(values, -count)[-count:] if count < len(values) else np.arange(len(values))

    def extend(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values of this rank's states, followed by those of its ghost states."""
        return values

    def pad(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values of this rank's states, followed by a zero for each ghost state."""
        return values

    def fold(self, amounts: NDArray[Any]) -> NDArray[Any]:
        """The transpose of `extend`: adds each ghost state's amount on its owner's rank. May overwrite the argument."""
        return amounts


SINGLE_PROCESS = Communicator()
