"""A number for each outcome, packed without loss until someone asks for it. Solving never does.

Neighbouring pairs mostly have the same probabilities, and next states and payments that differ by a constant. So a
batch keeps one column for each run of equal ones, with integers counted from the first outcome's in the narrowest type.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints


@dataclass(frozen=True)
class Block:
    """Run-length code for an array with a column for each pair, and a row for each outcome or one for all."""

    columns: NDArray[Any]
    lengths: Ints
    first_row: Ints | None = None

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        first_row = None
        if array.dtype.kind == "i":
            first_row, array = _narrowed(array[0]), array - array[0].astype(np.promote_types(array.dtype, np.int32))
        begins = np.flatnonzero(np.append(True, (array[:, 1:] != array[:, :-1]).any(axis=0)))
        columns = array if len(begins) == array.shape[1] else array.take(begins, axis=1)
        lengths = _narrowed(np.diff(begins, append=array.shape[1]))
        return cls(columns if first_row is None else _narrowed(columns), lengths, first_row)

    def by_pair(self) -> NDArray[Any]:
        """The array's transpose."""
        rows = self.columns.T.repeat(self.lengths, axis=0)
        return rows if self.first_row is None else rows + self.first_row.astype(np.int64)[:, None]


@dataclass(frozen=True, eq=False)
class Packed:
    """Stands for the flat array of ``size`` entries of these blocks: those whose probability is not 0."""

    blocks: Sequence[Block]
    probabilities: Sequence[Block]
    size: int
    dtype: Any

    def __len__(self) -> int:
        return self.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        flat, end = np.empty(self.size, dtype or self.dtype), 0
        for block, chances in zip(self.blocks, self.probabilities):
            possible = chances.by_pair() > 0
            values = np.broadcast_to(block.by_pair(), possible.shape)[possible]
            flat[end : (end := end + len(values))] = values
        return flat


def _narrowed(integers: Ints) -> Ints:
    return integers.astype(np.min_scalar_type(min(int(integers.min()), -1 - int(integers.max()))))
