"""The user's names for states, actions and pairs, and how messages mention them."""

import difflib
import heapq
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError
from lpmdp.model.float_grid import FloatGrid
from lpmdp.model.valuations import Valuations, Variable, shared_fields

_SHOWN = 3  # names in a message, before "and 7 more"
_LISTED = 8  # so few that a message can give them all
_COMPARED = 2000  # names given the slow comparison for a suggestion
_WIDTH = 80  # characters of one name or cell in a message
_SEARCHES = 20  # names that a dict takes in while one is searched for among valuations
_SIMPLE = frozenset({str, int, bool, float, type(None)})


def plain(name: Any) -> Any:
    """The name with Python's own values in place of NumPy scalars."""
    if type(name) is tuple:
        return name if _SIMPLE.issuperset(map(type, name)) else tuple(map(plain, name))
    return name.item() if isinstance(name, np.generic) else name


def as_plain_tuple(name: Any) -> Any:
    """A named tuple without its fields, as files spell it. Any other name stays as it is."""
    return plain(tuple(name)) if isinstance(name, tuple) else name


def with_fields(name: Any, widest: int) -> str:
    """A named tuple as ``(stock=3, due=1)``. It is empty for any other name, and if it would be too wide."""
    if not (isinstance(name, tuple) and (fields := getattr(name, "_fields", ()))):
        return ""
    text = f"({', '.join(f'{field}={plain(value)!r}' for field, value in zip(fields, name))})"
    return text * (len(text) <= widest)


def quoted(name: Any) -> str:
    """A name or a cell as a message shows it."""
    text = with_fields(name, _WIDTH) or repr(plain(as_plain_tuple(name)))
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def listing(names: Iterable[Any], count: int, shown: int = _SHOWN) -> str:
    """The first few of ``count`` names, as in ``'a', 'b', 'c' and 3 more``."""
    words = [quoted(name) for name in islice(names, shown)]
    if count > len(words):
        words.append(f"{count - len(words):,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def nearest(name: Any, known: Iterable[Any]) -> list[Any]:
    """The known name that ``name`` most resembles, or an empty list if none is close."""
    wanted = str(plain(name)).strip().casefold()[:_WIDTH]
    spelled = {str(other).casefold(): other for other in known}
    if wanted in spelled:
        return [spelled[wanted]]
    head, tail = wanted[: len(wanted) // 2], wanted[len(wanted) // 2 :]
    # One slip of the finger leaves half of a name whole, which thins out a long list quickly.
    likely = [s for s in spelled if s.startswith(head) or s.endswith(tail)] if len(spelled) > _COMPARED else spelled
    letters = set(wanted)
    few = heapq.nsmallest(_COMPARED, islice(likely, 50 * _COMPARED), key=lambda s: len(letters.symmetric_difference(s)))
    return [spelled[match] for match in difflib.get_close_matches(wanted, few, n=1)]


def unknown(kind: str, name: Any, known: Iterable[Any]) -> ModelError:
    """The error for a name that the model lacks, with the nearest one that it has.

    Examples
    --------
    >>> print(unknown("state", "godo", ["good", "worn"]))
    There is no state 'godo'. Did you mean 'good'?
    """
    if isinstance(known, Names) and known.valuations is not None:
        return ModelError(f"There is no {kind} {quoted(name)}. {_misfit(name, known.valuations)}")
    if isinstance(known, Names):
        known = known.values if isinstance(known.values, range) else map(known.tidy, known)
    known = known if isinstance(known, range) else list(known)
    if isinstance(known, range) and known:
        advice = f"They are numbered from {known[0]} to {known[-1]}."
    elif not known:
        advice = "The model has none."
    elif match := nearest(name, known):
        advice = f"Did you mean {quoted(match[0])}?"
    else:
        advice = f"Choose from {listing(known, len(known), _LISTED)}."
    return ModelError(f"There is no {kind} {quoted(name)}. {advice}")


def _misfit(name: Any, valuations: Valuations) -> str:
    """Why a name is none of these."""
    variables = valuations.variables
    if not isinstance(name, tuple) or len(name) != len(variables):
        return f"Give a tuple of {', '.join(variables)}, such as {valuations.tidy(valuations[0])}."
    for (variable, own), value in zip(variables.items(), valuations.snapped(name)):
        if not isinstance(value, Hashable) or value not in own.values:
            own = own.tidy()
            if own.is_numeric and len(own.values) > _LISTED:
                known = f"takes {len(own.values):,} values from {own.array.min()} to {own.array.max()}"
            else:
                known = f"takes the values {listing(own.values, len(own.values), _LISTED)}"
            return f"The variable {variable} {known}, but not {quoted(value)}."
    return f"The model has each of these values of {', '.join(variables)}, but not together."


class _Listed(Sequence[Any]):
    """A read-only sequence that equals any list, tuple or range with the same items."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Listed | list | tuple | range):
            return NotImplemented
        return self is other or (len(self) == len(other) and list(self) == list(other))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        if len(self) <= 50:
            return repr(list(self))
        return f"[{', '.join(map(repr, self[:5]))}, ..., {self[-1]!r}]"


class Names(_Listed):
    """Distinct names in order. Valuations, or an array with a row for each tuple, are unpacked on first use."""

    def __init__(self, kind: str, source: range | Sequence[Hashable] | NDArray[Any] | Valuations):
        self.kind = kind
        self.source = source
        self._searches = 0

    @classmethod
    def of_variables(cls, variables: Mapping[str, tuple[Iterable[Any], Any]], kind: str = "state") -> "Names":
        """Named tuples from each variable's ``(values, codes)``: name ``i`` has the value ``values[codes[i]]``.

        The caller sees to it that the values differ, and the combinations too.

        Examples
        --------
        >>> names = Names.of_variables({"mode": (["up", "down"], [0, 0, 1]), "age": (range(2), [0, 1, 1])})
        >>> names[2].mode, names.index(("up", 1)), names.column("age").tolist()
        ('down', 1, [0, 1, 1])
        """
        return cls(kind, Valuations({name: Variable.coded(*coded) for name, coded in variables.items()}))

    @classmethod
    def checked(cls, kind: str, given: Iterable[Any] | None, count: int | None = None) -> "Names":
        """The names that a user gave for ``count`` things, or their numbers."""
        if given is None:
            return cls(kind, range(count or 0))
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise ModelError(f"The {kind}s must be a list of names, not {quoted(given)}.")
        if isinstance(given, Names | range):
            names = cls(kind, given.source if isinstance(given, Names) else given)
        else:
            names = cls(kind, _distinct(kind, given))
        if count is not None and len(names) != count:
            raise ModelError(f"The model has {count} {kind}s, but {len(names)} names were given. Give one for each.")
        return names

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The fields of the names, if they are named tuples."""
        if isinstance(self.source, Valuations):
            return tuple(self.source.variables)
        return () if isinstance(self.source, range | np.ndarray) else shared_fields(self.source)

    @cached_property
    def valuations(self) -> Valuations | None:
        """The names by variable, if they have variables."""
        if isinstance(self.source, Valuations):
            return self.source
        return Valuations.of_tuples(self.variables, self.values) if self.variables else None

    def variable(self, name: str) -> Variable:
        """One variable's values and codes."""
        if self.valuations is None or name not in self.variables:
            raise unknown(f"{self.kind} variable", name, self.variables)
        return self.valuations.variables[name]

    def column(self, variable: str) -> NDArray[Any]:
        """One variable's value in each name: numbers, booleans, or else objects."""
        return self.variable(variable).column()

    @cached_property
    def values(self) -> Sequence[Any]:
        """The names as a range or a tuple."""
        source = self.source
        if isinstance(source, np.ndarray):
            return tuple(source.tolist() if source.ndim == 1 else zip(*source.T.tolist()))
        return source if isinstance(source, range) else tuple(source)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return dict(zip(self.values, range(len(self))))

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __getitem__(self, position: Any) -> Any:
        names = self.source if isinstance(self.source, Valuations) and "values" not in vars(self) else self.values
        if isinstance(position, slice):
            return list(map(names.__getitem__, range(len(self))[position]))
        return names[position]

    def __contains__(self, name: object) -> bool:
        return self.find(name) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return Names, (self.kind, self.source)

    def find(self, name: Any) -> int | None:
        """The position of a name, or ``None``."""
        if isinstance(self.source, range) and isinstance(name, int | np.integer | str):
            return None if isinstance(name, str) or int(name) not in self.source else self.source.index(int(name))
        try:
            if isinstance(self.source, Valuations) and self._searches * _SEARCHES < len(self):
                self._searches += 1  # once they have cost as much as a dict would, it is built
                return self.source.find(name)
            return self._positions.get(name)
        except TypeError:  # what cannot be hashed is nobody's name
            return None

    def match(self, name: Any) -> int | None:
        """`find` for what users give: also ``{variable: value}``, a sole variable's value, or a float that is near."""
        if (position := self.find(name)) is not None:
            return position
        whole = plain(self._as_tuple(name))
        if self.valuations is None:
            return self.find(self._grid.snapped(whole)) if isinstance(whole, int | float) else None
        fits = isinstance(whole, tuple) and len(whole) == len(self.variables)
        return self.find(self.valuations.snapped(whole)) if fits else None

    def index(self, name: Any) -> int:  # type: ignore[override]
        """The position that `match` finds. An unknown name is a ``ModelError``."""
        if (position := self.match(name)) is not None:
            return position
        if self.variables and isinstance(name, Mapping) and name.keys() != set(self.variables):
            for variable in name:
                self.variable(variable)
            missing = [variable for variable in self.variables if variable not in name]
            lacking = listing(missing, len(missing))
            raise ModelError(f"The {self.kind} {quoted(name)} lacks {lacking}. Give a value for each variable.")
        raise unknown(self.kind, self._as_tuple(name), self)

    def _as_tuple(self, name: Any) -> Any:
        if self.variables and isinstance(name, Mapping):
            return tuple(map(name.__getitem__, self.variables)) if name.keys() == set(self.variables) else name
        return (name,) if len(self.variables) == 1 and not isinstance(name, tuple) else name

    @cached_property
    def _grid(self) -> FloatGrid:
        return FloatGrid(self.values)

    def indices(self, names: Iterable[Any]) -> Ints:
        """The position of each name."""
        if isinstance(names, np.ndarray):
            numbered = isinstance(self.source, range) and self.source == range(len(self))
            if numbered and names.ndim == 1 and names.dtype.kind in "iu" and ((names >= 0) & (names < len(self))).all():
                return names.astype(np.int64)
            names = map(tuple, names.tolist()) if names.ndim == 2 else names.tolist()
        return np.fromiter(map(self.index, names), np.int64)

    def mention(self, positions: Sequence[int] | Ints) -> str:
        """Short text that names the things at these positions."""
        return listing(map(self.labelled, positions), len(positions))

    def labelled(self, position: Any) -> Any:
        """The name at a position, made `tidy`."""
        return self.tidy(self[position])

    def tidy(self, name: Any) -> Any:
        """One of the names as a person would read it: with its variables, and without rounding noise."""
        if isinstance(name, tuple) and self.valuations is not None:
            return self.valuations.tidy(name)
        return self._grid.tidy(name) if isinstance(name, float) else name


def _distinct(kind: str, given: Iterable[Any]) -> tuple[Hashable, ...]:
    if isinstance(given, np.ndarray):
        given = map(tuple, given.tolist()) if given.ndim == 2 else given.tolist()
    names = tuple(given)
    if not _SIMPLE.issuperset(map(type, names)):
        names = tuple(map(plain, names))
    try:
        repeats = len(set(names)) < len(names)
    except TypeError as error:
        raise ModelError(f"The names of {kind}s must be hashable ({error}). Use tuples in place of lists.") from None
    if repeats:
        name, count = Counter(names).most_common(1)[0]
        raise ModelError(f"{count} {kind}s are called {quoted(name)}. Give each a name of its own.")
    return names


class Pairs(_Listed):
    """The ``(state, action)`` name of each row of a model."""

    def __init__(self, states: Names, actions: Names, state: Ints, action: Ints):
        self.states, self.actions, self.state, self.action = states, actions, state, action

    def __len__(self) -> int:
        return len(self.state)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        states, actions = self.states.values.__getitem__, self.actions.values.__getitem__
        return zip(map(states, self.state.tolist()), map(actions, self.action.tolist()))

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return list(Pairs(self.states, self.actions, self.state[row], self.action[row]))
        return self.states[self.state[row]], self.actions[self.action[row]]

    def __contains__(self, pair: object) -> bool:
        try:
            self.index(pair)
        except ModelError:
            return False
        return True

    def index(self, pair: Any) -> int:  # type: ignore[override]
        """The row of a pair, in a list that is sorted by state."""
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ModelError(f"A pair is a tuple (state, action), not {quoted(pair)}.")
        state, action = self.states.index(pair[0]), self.actions.index(pair[1])
        first, end = self.state.searchsorted(np.array([state, state + 1], self.state.dtype))
        own = self.action[first:end]
        place = own.searchsorted(action)
        if place == len(own) or own[place] != action:
            raise ModelError(
                f"State {quoted(pair[0])} has no action {quoted(pair[1])}. It has {self.actions.mention(own)}."
            )
        return int(first + place)

    def mention(self, row: int | np.integer[Any]) -> str:
        """Text that names one pair."""
        state, action = self.states.labelled(self.state[row]), self.actions.labelled(self.action[row])
        return f"state {quoted(state)}, action {quoted(action)}"
