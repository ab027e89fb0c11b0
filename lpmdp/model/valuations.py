"""States that are named by the values of variables."""

from collections import namedtuple
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, with well spread bits


def valuation_array(columns: Mapping[str, NDArray[Any]]) -> NDArray[Any] | None:
    """A structured array with a field for each integer or boolean variable, if they tell all states apart."""
    columns = {name: column for name, column in columns.items() if column.dtype.kind in "biu"}
    if not columns:
        return None
    size = len(next(iter(columns.values())))
    array = np.empty(size, [(name, _narrowest(column)) for name, column in columns.items()])
    digest = np.zeros(size, np.uint64)
    for name, column in columns.items():
        array[name] = column
        np.add(digest, column, out=digest, dtype=np.uint64, casting="unsafe")
        digest *= _MIXER
    digest.sort()
    distinct = (digest[1:] != digest[:-1]).all() or len(np.unique(array)) == size
    return array if distinct else None


def named_tuples(array: NDArray[Any]) -> tuple[Any, ...]:
    """The rows of a structured array. They equal plain tuples and print like them, so files and commands take both."""
    return tuple(map(partial(tuple.__new__, _state_type(array.dtype.names)), array.tolist()))


def _narrowest(column: NDArray[Any]) -> Any:
    if column.dtype.kind == "b":
        return column.dtype
    least, most = int(column.min()), int(column.max())
    return next((kind for kind in ("<i1", "<i2", "<i4", "<i8") if _fits(least, most, kind)), "<u8")


def _fits(least: int, most: int, kind: str) -> bool:
    return bool(np.iinfo(kind).min <= least and most <= np.iinfo(kind).max)


@cache
def _state_type(variables: tuple[str, ...]) -> type[tuple[Any, ...]]:
    class State(namedtuple("State", variables, rename=True)):  # type: ignore[misc]
        __slots__ = ()
        __repr__ = tuple.__repr__

        def __reduce__(self) -> tuple[Any, ...]:
            return _state, (variables, tuple(self))

    return State


def _state(variables: tuple[str, ...], values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple.__new__(_state_type(variables), values)
