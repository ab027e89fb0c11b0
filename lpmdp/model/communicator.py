"""The processes that hold a model between them. Usually there is only one."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask

T = TypeVar("T")


class Communicator:
    """One process with the whole model. `lpmdp.distributed` overrides these methods for several.

    Each member has arrays over its own states and pairs. Its transition matrix has further columns after its own, for
    the *ghosts*: the states of other members that its rows lead to.

    The members run the same code, and must call these methods in the same order. So a branch that leads to such a call
    may depend only on what they return, which is the same for everyone.
    """

    size = 1
    rank = 0

    def max(self, array: Floats | Ints) -> float:
        """The largest of everyone's entries."""
        return float(array.item(array.argmax()))  # on a small array, a fifth of the time of max()

    def min(self, array: Floats) -> float:
        return float(array.item(array.argmin()))

    def sum(self, array: Floats) -> float:
        return float(np.add.reduce(array, None))

    def count(self, array: Mask | Floats) -> int:
        """How many of everyone's entries are not zero."""
        return int(np.count_nonzero(array))

    def any(self, array: Mask | Floats) -> bool:
        return bool(array.any())

    def all(self, array: Mask | Floats) -> bool:
        return bool(array.all())

    def add(self, part: T) -> T:
        """The sum of each member's number, or entry by entry of its tuple or small array."""
        return part

    def highest(self, number: float) -> float:
        """The largest of the members' numbers."""
        return number

    def anyone(self, holds: bool) -> bool:
        """Whether this is true for some member."""
        return holds

    def gather(self, item: T) -> list[T]:
        """Each member's item, which must be small."""
        return [item]

    def join(self, array: NDArray[Any]) -> NDArray[Any]:
        """The members' small arrays, end to end along the last axis."""
        return array

    def span(self, length: int) -> slice:
        """Where this member's array, of this length, lies in what `join` returns."""
        return slice(0, length)

    def top(self, values: Floats, count: int) -> Ints:
        """The positions of those of this member's entries that are among the ``count`` largest of all."""
        return np.argpartition(values, -count)[-count:] if count < len(values) else np.arange(len(values))

    def extend(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values of the own states, followed by those of the ghosts."""
        return values

    def pad(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values of the own states, followed by a zero for each ghost."""
        return values

    def fold(self, amounts: NDArray[Any]) -> NDArray[Any]:
        """The transpose of `extend`: each ghost's amount is added to its state. The argument may be overwritten."""
        return amounts


SINGLE_PROCESS = Communicator()
