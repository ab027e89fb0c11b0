"""Keeps one copy of whatever the periods of a model have in common, whether or not it was given as one object."""

import zlib
from collections.abc import Mapping
from copy import copy
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.model.draft import Structure
from lpmdp.model.dynamics import Dynamics
from lpmdp.pickling import ReadOnlyMapping


class Pool:
    """Each method returns what it was given, or an equal that it has returned before.

    The arrays of a matrix are kept singly, so matrices that differ only in their probabilities share their indices.
    """

    def __init__(self) -> None:
        self._arrays: dict[tuple[Any, ...], list[Any]] = {}
        self._kept: dict[tuple[Any, ...], Any] = {}  # under the identities of its parts, which it keeps alive
        self._dynamics: dict[tuple[int, ...], Dynamics] = {}

    def array(self, array: Any) -> Any:
        if (id(array),) in self._kept:
            return array
        alike = self._arrays.setdefault((array.dtype, array.shape, zlib.crc32(np.ascontiguousarray(array).data)), [])
        for other in alike:
            if np.array_equal(other, array):
                return other
        alike.append(array)
        return self._kept.setdefault((id(array),), array)

    def structure(self, given: Structure) -> Structure:
        """Two of these have the same ``dynamics`` only if their endings are the same too."""
        structure: Structure = self._shared(given)
        key = id(structure.dynamics.stored), id(structure.dynamics.row_number), id(structure.endings)
        return replace(structure, dynamics=self._dynamics.setdefault(key, structure.dynamics))

    def _shared(self, item: Any) -> Any:
        """The item, made of the pool's arrays."""
        if isinstance(item, np.ndarray):
            return self.array(item)
        if isinstance(item, sp.csr_array):
            matrix = copy(item)
            parts = matrix.data, matrix.indices, matrix.indptr = self._shared((item.data, item.indices, item.indptr))
            return self._kept.setdefault(tuple(map(id, parts)), matrix)
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{field.name: self._shared(getattr(item, field.name)) for field in fields(item)})
        if isinstance(item, Mapping):
            return ReadOnlyMapping({name: self._shared(part) for name, part in item.items()})
        return tuple(map(self._shared, item)) if isinstance(item, list | tuple) else item
