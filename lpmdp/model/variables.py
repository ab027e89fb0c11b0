"""Variables, their combinations, and the arrays of their values that the user's functions are given.

A combination is numbered as in a C array, with the last variable fastest. A code is a position in a variable's values.
"""

import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints, frozen
from lpmdp.errors import ModelError
from lpmdp.model.draft import MAX_INDEX
from lpmdp.model.float_grid import NEAR
from lpmdp.model.names import Names, listing, quoted, unknown

NOWHERE = -MAX_INDEX  # the code of what is no value: any combination that has it is negative
_ARRAY_ERRORS = {
    "truth value of an array": "Write np.where for if, np.minimum for min, np.maximum for max, & for and, | for or",
    "arrays can be converted|cannot be interpreted as an integer|doesn't define __round__": (
        "Write NumPy's functions for those of math, .astype(int) for int, and np.array(a_list) to index a list"
    ),
    "unhashable type: 'numpy.ndarray'": "In place of a dict, index an array or write np.select",
    "'Arrays'": "Name the variable, as in s.stock or a.order, also where there is only one",
    "'numpy.ndarray' object has no attribute": "Where `actions` is a list, `a` is itself the array of actions",
    "is read-only": "They cannot be changed in place: write x = x + 1 for x += 1",
    "broadcast|inhomogeneous shape": "Combine them only with single numbers, or index a table by them",
}


class Domain:
    """The values that a variable may take."""

    def __init__(self, name: str, given: Any):
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise ModelError(f"The variable {name!r} is {quoted(given)}. Give a list or a range of its values.")
        if isinstance(given, range) and given[MAX_INDEX:]:
            raise ModelError(f"The variable {name!r} is {given}. Give it at most {MAX_INDEX:,} values.")
        self.values = Names.checked(f"{name!r} value", given)
        if not len(self.values):
            raise ModelError(f"The variable {name!r} has no values. Give at least one.")
        self._source = given if isinstance(given, range) else _array(name, list(self.values))

    def __len__(self) -> int:
        return len(self.values)

    def at(self, codes: Ints) -> NDArray[Any]:
        """The values with these codes."""
        source = self._source
        if not isinstance(source, range):
            return source[codes]
        return codes if source == range(len(source)) else source.start + source.step * codes

    def codes(self, values: NDArray[Any]) -> Ints:
        """The code of each value, or `NOWHERE`."""
        source = self._source
        if isinstance(source, range) and source.step == 1 and values.dtype.kind in "iub":
            codes = values.astype(np.int64, copy=False)
            codes = codes - source.start if source.start else codes
            inside = codes.view(np.uint64).max() < len(source)
            return codes if inside else np.where(codes.view(np.uint64) < len(source), codes, NOWHERE)
        ascending, order = self._sorted
        if ascending.dtype.kind == values.dtype.kind in "Ui":
            place = ascending[:-1].searchsorted(values)
            return np.where(ascending[place] == values, order[place], NOWHERE)
        if ascending.dtype.kind in "iubf" and values.dtype.kind in "iubf":
            place = ascending[:-1].searchsorted(values - self._slack)
            with np.errstate(invalid="ignore"):  # infinity may be a value
                near = (ascending[place] == values) | (np.abs(ascending[place] - 1.0 * values) <= self._slack)
            return np.where(near, order[place], NOWHERE)
        found = map(self.values.find, values.tolist())
        return np.array([NOWHERE if code is None else code for code in found], np.int64)

    @cached_property
    def _sorted(self) -> tuple[NDArray[Any], Ints]:
        order = np.arange(len(self))
        values = self.at(order)
        order = order if values.dtype == object else values.argsort()
        return values[order], order

    @cached_property
    def _slack(self) -> float:
        return NEAR * float(np.diff(1.0 * self._sorted[0]).min(initial=1.0))


def _array(name: str, values: list[Any]) -> NDArray[Any]:
    for value in values:
        if isinstance(value, tuple) or value != value:
            advice = "Give a variable for each part" if isinstance(value, tuple) else "Give numbers or text"
            raise ModelError(f"The variable {name!r} has the value {quoted(value)}. {advice}.")
    alike = all(isinstance(value, str) for value in values) or all(isinstance(value, int | float) for value in values)
    return np.array(values, None if alike else object)


class Product:
    """All combinations of some variables.

    A ``bare`` one is a plain list of actions: its one variable has no name that the user knows.
    """

    def __init__(self, kind: str, given: Any):
        self.kind, self.bare = kind, kind == "action" and not isinstance(given, Mapping)
        if self.bare and callable(given):
            raise ModelError("Give `actions` as a list or as {variable: values}, and say which are `allowed` where.")
        given = {"action": given} if self.bare else given
        if not (isinstance(given, Mapping) and given):
            raise ModelError(f"Give the {kind}s as {{variable: its values}}, not {quoted(given)}.")
        for name in given:
            if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
                raise ModelError(f"A {kind} variable is called {quoted(name)}. Use letters, digits and inner _.")
        self.variables = {name: Domain(name, values) for name, values in given.items()}
        sizes = [len(variable) for variable in self.variables.values()]
        self.size = prod(sizes)
        self.strides = {name: prod(sizes[place + 1 :]) for place, name in enumerate(given)}

    def __str__(self) -> str:
        return " x ".join(f"{name} ({len(variable):,})" for name, variable in self.variables.items())

    def codes(self, name: str, combinations: Ints) -> Ints:
        """One variable's code in each combination."""
        size, stride = len(self.variables[name]), self.strides[name]
        above = combinations // stride
        if size * stride == self.size:
            return above
        return above - above // size * size  # NumPy's remainder takes several times as long

    def names(self, combinations: Ints) -> Names:
        """Named tuples, or the bare values of a lone action variable."""
        if self.kind == "action" and len(self.variables) == 1:
            (variable,) = self.variables.values()
            return Names(self.kind, variable.values.source)
        columns = {name: (v.values.values, self.codes(name, combinations)) for name, v in self.variables.items()}
        return Names.of_variables(columns, self.kind)

    def arrays(self, combinations: Ints, period: int | None = None) -> Any:
        """What the user's functions are given."""
        arrays = Arrays(self, combinations.astype(np.int64, copy=False), period)
        return arrays["action"] if self.bare else arrays


class Arrays:
    """A read-only array for each variable, made on first use: ``s.stock``, ``s["stock"]`` or ``stock, due = s``."""

    def __init__(self, product: Product, combinations: Ints, period: int | None = None):
        self._product, self._combinations, self._period = product, combinations, period

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        product = self._product
        if name == "period" and self._period is not None:
            return frozen(np.full(len(self._combinations), self._period))
        if name == "period" and name not in product.variables and product.kind == "state":
            raise ModelError(
                "There is no s.period here. With periods=, step() and the metrics have it. States, actions and labels "
                "are the same in every period."
            )
        if name not in product.variables:
            raise unknown(f"{product.kind} variable", name, product.variables)
        vars(self)[name] = array = frozen(product.variables[name].at(product.codes(name, self._combinations)))
        return array

    def __getitem__(self, key: str | int) -> Any:
        return getattr(self, key if isinstance(key, str) else list(self._product.variables)[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, self._product.variables)

    def __eq__(self, other: object) -> Any:
        raise ModelError(f"{self!r} is not one value. Compare its variables, as in {self._example} == 0.")

    __lt__ = __le__ = __gt__ = __ge__ = __eq__

    def __repr__(self) -> str:
        names = self._product.variables
        return f"<{self._product.kind} with an array for {listing(names, len(names), len(names))}>"

    @property
    def _example(self) -> str:
        return f"{self._product.kind[0]}.{next(iter(self._product.variables))}"


def one_each(given: Any, count: int, what: str) -> NDArray[Any]:
    """What the user's function gave for ``count`` states or pairs, as an array of that length or of length 1."""
    try:
        array = np.ma.filled(given.astype(float), np.nan) if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
    except ValueError:
        array = np.empty((len(given), 0))
    if array.shape not in ((), (1,), (count,)):
        raise ModelError(
            f"Found shape {array.shape} for {what}, where each variable has shape ({count},). Give one value, or an "
            "array with the variables' shape."
        )
    return array if array.ndim else array.reshape(1)


@contextmanager
def on_arrays(what: str) -> Iterator[None]:
    """Explains the errors of a function that was written for one state at a time."""
    try:
        yield
    except (TypeError, ValueError, AttributeError) as error:
        advice = next((advice for sign, advice in _ARRAY_ERRORS.items() if re.search(sign, str(error))), None)
        if advice is None or isinstance(error, ModelError):
            raise
        own = os.path.dirname(__file__), os.path.dirname(np.__file__)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(own)]
        place = "".join(f" in line {frame.lineno}" + f", `{frame.line}`" * bool(frame.line) for frame in frames[-1:])
        raise ModelError(f"The variables are arrays, so {what} fails{place}. {advice}.") from error
