"""How results are pickled and copied: without their caches, and still read-only."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import frozen

K = TypeVar("K")
V = TypeVar("V")


class Picklable:
    """A copy leaves out every `cached_property`, and computes it again on first use. Its arrays are read-only.

    So a value that is assigned, and cannot be computed again, must be a plain attribute.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():  # NumPy's copies are writable
            for part in (value.data, value.indices, value.indptr) if isinstance(value, sp.csr_array) else (value,):
                if isinstance(part, np.ndarray):
                    frozen(part)
        vars(self).update(state)


class Frozen(Picklable):
    """A dataclass whose arrays, and those in its tuples, are made read-only."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            for part in value if type(value) is tuple else (value,):
                if type(part) is np.ndarray:
                    frozen(part)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


class ReadOnlyMapping(Mapping[K, V]):
    """Like `types.MappingProxyType`, which cannot be pickled."""

    def __init__(self, items: Mapping[K, V]):
        self._items = dict(items)

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)
