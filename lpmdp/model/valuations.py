"""States or actions that are named by the values of variables, held as a column of codes for each variable."""

from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints, frozen
from lpmdp.model.float_grid import FloatGrid

_KEYS = 1 << 64


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable's different values, in order, and which of them each state has."""

    values: Sequence[Any]
    codes: NDArray[Any]

    @classmethod
    def coded(cls, values: Iterable[Any], codes: Any) -> "Variable":
        """With Python's own values, and a narrow copy of the codes."""
        if not isinstance(values, range):
            values = tuple(value.item() if isinstance(value, np.generic) else value for value in values)
        return cls(values, frozen(np.array(codes, np.min_scalar_type(-len(values) - 1))))

    @classmethod
    def of(cls, column: Sequence[Any] | NDArray[Any]) -> "Variable":
        """From each state's value. Numbers ascend, and other values come as they are found."""
        if not isinstance(column, np.ndarray):
            found = list(dict.fromkeys(column))
            found = sorted(found) if _are_numbers(found) else found
            code = dict(zip(found, range(len(found))))
            return cls.coded(found, np.fromiter(map(code.__getitem__, column), np.int64, len(column)))
        if column.dtype.kind == "b":
            return cls.coded((False, True), column)
        if column.dtype.kind in "iu":
            least, most = int(column.min()), int(column.max())
            if most - least < len(column) and most < 2**63:  # quicker than sorting, at the price of unused values
                return cls.coded(
                    range(least, most + 1), np.subtract(column, least, dtype=np.int64) if least else column
                )
        return cls.coded(*np.unique(column, return_inverse=True))

    @cached_property
    def array(self) -> NDArray[Any]:
        """The values as numbers or booleans if they all are, and otherwise as objects."""
        if isinstance(self.values, range) or set(map(type, self.values)) in ({int}, {float}, {int, float}, {bool}):
            array = np.array(self.values)
            if array.tolist() == list(self.values):
                return frozen(array)
        return frozen(np.fromiter(self.values, object, len(self.values)))

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numbers, which true and false are not."""
        return self.array.dtype.kind in "iuf"

    @cached_property
    def code(self) -> dict[Any, int]:
        """The position of each value."""
        return dict(zip(self.values, range(len(self.values))))

    @cached_property
    def grid(self) -> FloatGrid:
        return FloatGrid(self.values)

    def tidy(self) -> "Variable":
        """With its values as a person would read them."""
        return self if isinstance(self.values, range) else Variable(tuple(map(self.grid.tidy, self.values)), self.codes)

    def column(self) -> NDArray[Any]:
        """Each state's value."""
        return self.array.take(self.codes)

    def ordered(self, first: Iterable[Any]) -> "Variable":
        """The same column with these values first, in this order. Any other that a state has comes after them."""
        used = np.flatnonzero(np.bincount(self.codes)).tolist()
        values = list(dict.fromkeys([*first, *map(self.values.__getitem__, used)]))
        code = dict(zip(values, range(len(values))))
        return Variable.coded(values, np.array([code.get(value, 0) for value in self.values])[self.codes])

    def in_axis_order(self) -> "Variable":
        """With only the values that some state has, and with numbers ascending."""
        used = [self.values[code] for code in np.flatnonzero(np.bincount(self.codes)).tolist()]
        return self.ordered(sorted(used) if self.is_numeric else used)

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable.coded, (self.values, self.codes)


class Valuations:
    """A sequence of named tuples, each made when it is asked for. They equal plain tuples and print like them."""

    def __init__(self, variables: Mapping[str, Variable]):
        self.variables = dict(variables)
        self._type = _tuple_type(tuple(variables))

    @classmethod
    def of_tuples(cls, variables: Iterable[str], tuples: Iterable[tuple[Any, ...]]) -> "Valuations":
        """From tuples that have an item for each variable."""
        return cls(dict(zip(variables, map(Variable.of, zip(*tuples, strict=True)), strict=True)))

    @classmethod
    def of_integers(cls, columns: Mapping[str, NDArray[Any]]) -> "Valuations | None":
        """From those columns that hold integers or booleans, if they tell all states apart."""
        kept = {name: Variable.of(column) for name, column in columns.items() if column.dtype.kind in "biu"}
        return valuations if kept and (valuations := cls(kept))._are_distinct() else None

    def __len__(self) -> int:
        return len(next(iter(self.variables.values())).codes)

    def __getitem__(self, position: int) -> tuple[Any, ...]:
        return tuple.__new__(self._type, [own.values[own.codes[position]] for own in self.variables.values()])

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        columns = (np.fromiter(own.values, object)[own.codes].tolist() for own in self.variables.values())
        return map(partial(tuple.__new__, self._type), zip(*columns))

    def __reduce__(self) -> tuple[Any, ...]:
        return Valuations, (self.variables,)

    @property
    def are_integers(self) -> bool:
        """Whether every variable holds booleans, or integers of 64 bits with a sign."""
        return all(own.array.dtype.kind in "bi" for own in self.variables.values())

    def records(self) -> NDArray[Any]:
        """Variables that are integers as a structured array, in the narrowest types."""
        array = np.empty(len(self), [(name, _narrowest(own.array)) for name, own in self.variables.items()])
        for name, own in self.variables.items():
            array[name] = own.array.astype(array.dtype[name])[own.codes]
        return array

    def find(self, name: Any) -> int | None:
        """The position of a tuple, by binary search."""
        if not isinstance(name, tuple) or len(name) != len(self.variables):
            return None
        key = 0
        for own, value in zip(self.variables.values(), name):
            key = (key * _radix(own) + own.code.get(value, 0)) % _KEYS
        keys, order = self._sorted_keys
        for place in range(keys.searchsorted(np.uint64(key)), keys.searchsorted(np.uint64(key), "right")):
            if self[position := place if order is None else int(order[place])] == name:
                return position
        return None

    def snapped(self, name: tuple[Any, ...]) -> tuple[Any, ...]:
        """A tuple with the variables' own floats in place of those that miss them only by rounding."""
        return tuple(own.grid.snapped(value) for own, value in zip(self.variables.values(), name))

    def tidy(self, name: tuple[Any, ...]) -> tuple[Any, ...]:
        """One of the tuples, with its fields and without rounding noise."""
        return tuple.__new__(self._type, [own.grid.tidy(value) for own, value in zip(self.variables.values(), name)])

    def _keys(self) -> NDArray[np.uint64]:
        """The codes as the digits of one number. Beyond 64 bits it wraps around, and is then a hash."""
        keys = np.zeros(len(self), np.uint64)
        for own in self.variables.values():
            keys *= np.uint64(_radix(own))
            np.add(keys, own.codes, out=keys, dtype=np.uint64, casting="unsafe")
        return keys

    @cached_property
    def _sorted_keys(self) -> tuple[NDArray[np.uint64], Ints | None]:
        keys = self._keys()
        order = None if (keys[1:] >= keys[:-1]).all() else np.argsort(keys)
        return keys if order is None else keys[order], order

    def _are_distinct(self) -> bool:
        keys = np.sort(self._keys())
        return bool((keys[1:] != keys[:-1]).all() or len(np.unique(self.records())) == len(self))


def shared_fields(names: Sequence[Any]) -> tuple[str, ...]:
    """The fields of named tuples that all have the same. Plain tuples of that length may be among them."""
    if not (len(names) and isinstance(names[0], tuple)):
        return ()
    fields = {getattr(kind, "_fields", ()) for kind in set(map(type, names)) - {tuple}}
    if len(fields) != 1 or not (variables := fields.pop()):
        return ()
    return tuple(variables) if set(map(len, names)) == {len(variables)} else ()


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, int | float | np.integer | np.floating | np.bool_) for value in values)


def _radix(variable: Variable) -> int:
    return len(variable.values) | 1  # odd, so that no digit is lost when the key wraps around


def _narrowest(values: NDArray[Any]) -> Any:
    if values.dtype.kind == "b":
        return values.dtype
    least, most = int(values.min()), int(values.max())
    kinds = ("<i1", "<i2", "<i4", "<i8")
    return next((kind for kind in kinds if np.iinfo(kind).min <= least and most <= np.iinfo(kind).max), "<u8")


@cache
def _tuple_type(variables: tuple[str, ...]) -> type[tuple[Any, ...]]:
    class Valuation(namedtuple("Valuation", variables, rename=True)):  # type: ignore[misc]
        __slots__ = ()
        __repr__ = tuple.__repr__  # so that files and commands take both
        _fields: Any = variables  # also those that are no identifiers

        def __reduce__(self) -> tuple[Any, ...]:
            return _named_tuple, (variables, tuple(self))

    return Valuation


def _named_tuple(variables: tuple[str, ...], values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple.__new__(_tuple_type(variables), values)
