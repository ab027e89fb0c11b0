"""Many units, each its own MDP, that share limits."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model.draft import starts
from lpmdp.model.mdp import MDP
from lpmdp.model.names import Names, listing, quoted, unknown
from lpmdp.model.renaming import Columns
from lpmdp.model.stages import has_endings, require_known
from lpmdp.model.union import disjoint_union
from lpmdp.model.units import COLUMNS, UnitTable
from lpmdp.pickling import Picklable, ReadOnlyMapping


class Units(NamedTuple):
    """Rows of units that are alike: their state in `Fleet.union`, the size of each, and how many they are."""

    state: Ints
    size: Floats
    count: Ints  # type: ignore[assignment]

    @property
    def mass(self) -> Floats:
        """The total size of each row."""
        return self.size * self.count

    def take(self, rows: Any) -> "Units":
        return Units(self.state[rows], self.size[rows], self.count[rows])

    def merged(self) -> tuple["Units", Ints]:
        """One row for each state and size, by state and then largest first; and where each present row goes."""
        order = np.lexsort((-self.size, self.state))
        state, size, count = self.take(order)
        fresh = np.append(True, (state[1:] != state[:-1]) | (size[1:] != size[:-1]))
        firsts, places = np.flatnonzero(fresh), np.empty_like(order)
        places[order] = fresh.cumsum() - 1
        return Units(state[firsts], size[firsts], np.add.reduceat(count, firsts)), places


class Fleet(Picklable):
    """Units that move independently, each by the model of its kind. A quantity is the sum over the units.

    Parameters
    ----------
    models
        ``{name: MDP}``, with a model for each kind of unit. Their own starts play no part.
    units
        A DataFrame, or the path of a table, with each unit's ``model`` and ``state``. A ``size`` multiplies a unit's
        metrics and labels, and a row with a ``count`` stands for so many units. Other columns are carried along.
    columns, sheet, encoding, decimal
        As for `read`.

    Examples
    --------
    >>> pump = MDP.from_pairs([[0.9, 0.1], [0, 1], [1, 0]], [0, 1, 1], [0, 0, 1], states=["up", "down"])
    >>> Fleet({"pump": pump}, {"model": "pump", "state": ["up", "down"], "count": [40, 2]})
    <Fleet of 42 units of 1 kind>
    """

    def __init__(
        self,
        models: Mapping[Any, MDP],
        units: Any,
        *,
        columns: Columns = None,
        sheet: str | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
    ):
        _require_models(models)
        self.models: Mapping[Hashable, MDP] = ReadOnlyMapping(models)
        self.first_states = starts(np.array([model.n_states for model in models.values()]))
        options: Any = {"columns": columns, "sheet": sheet, "encoding": encoding, "decimal": decimal}
        table, self.members = self._read(UnitTable(units, {}, **options))
        self._renamed = {own: name for name in COLUMNS if (own := table.heading(name)) not in (None, name)}
        self._table = table.with_columns(np.arange(len(table.frame)), {})
        self.count_heading = table.heading("count")

    @property
    def units(self) -> Any:
        """A copy of the table of units."""
        return self._table.copy()

    @cached_property
    def union(self) -> MDP:
        """All the models as one, whose states are ``(model, state)``. Its actions are only numbered."""
        states = Names.of_variables({"model": (self.models, self.kinds), "state": self.state_names})
        return disjoint_union(list(self.models.values()), states)

    @property
    def kinds(self) -> Ints:
        """The position in `models` of each state of the `union`."""
        return np.arange(len(self.models)).repeat(np.diff(self.first_states))

    @cached_property
    def state_names(self) -> tuple[list[Any], Ints]:
        """The different names of the models' states, and which of them each state of the `union` has."""
        return _pooled([model.states for model in self.models.values()])

    @cached_property
    def action_names(self) -> tuple[list[Any], Ints]:
        """The different names of the models' actions, and which of them each pair of the `union` has."""
        models = list(self.models.values())
        names, codes = _pooled([model.actions for model in models])
        firsts = starts(np.array([model.n_actions for model in models]))[:-1]
        return names, codes[firsts.repeat([model.n_pairs for model in models]) + self.union.pair_action]

    def read(self, units: Any, **options: Any) -> tuple[UnitTable, Units]:
        """Another table of units of these kinds, under the first one's headings or lpmdp's own."""
        table = UnitTable(self._table if units is None else units, self._renamed, **options)
        headings = {name: own for own, name in self._renamed.items()}
        needed = ["size"] * bool((self.members.size != 1).any()) + ["count"] * ("count" in headings)
        for name in (name for name in needed if name not in table):
            raise ModelError(
                f"The fleet's units have a {name}, but this table has no column {quoted(headings.get(name, name))}. "
                f"Add it, or name it, as in columns={{'HEADING': {name!r}}}."
            )
        return self._read(table)

    def require(self, name: str) -> None:
        """Raises unless every model has a metric with this name, or every model a label."""
        if not isinstance(name, str):
            raise ModelError(f"Give the name of a metric or label, not {quoted(name)}.")
        if name in self.union.metrics or name in self.union.labels:
            return
        known = dict.fromkeys(own for model in self.models.values() for own in (*model.metrics, *model.labels))
        if name not in known:
            raise unknown("metric or label", name, known)
        is_metric = any(name in model.metrics for model in self.models.values())
        kind, nothing = ("metric", 0) if is_metric else ("label", [])
        lacking = [key for key, model in self.models.items() if name not in getattr(model, kind + "s")]
        raise ModelError(
            f"The {kind} {name!r} is missing from the model {listing(lacking, len(lacking))}. Give it to every model, "
            f"if need be as in mdp.replace({kind}s={{{name!r}: {nothing}}})."
        )

    def __repr__(self) -> str:
        return f"<Fleet of {self.extent}>"

    @property
    def extent(self) -> str:
        """Text that says how large it is."""
        units, kinds = int(self.members.count.sum()), len(self.models)
        size = f", with a total size of {self.members.mass.sum():,.6g}" * bool((self.members.size != 1).any())
        return f"{units:,} unit{'s' * (units != 1)} of {kinds:,} kind{'s' * (kinds != 1)}{size}"

    def _read(self, table: UnitTable) -> tuple[UnitTable, Units]:
        with table.naming():
            counts, kinds = table.counts(), table.kinds(Names("model", list(self.models)))
            states = table.states(kinds, {name: model.states for name, model in self.models.items()})
            units = Units(self.first_states[kinds] + states, table.sizes().copy(), counts)
        names, codes = self.state_names
        own = {"model": column_of(list(self.models), kinds), "state": column_of(names, codes[units.state])}
        table.type_cells(own | {"size": units.size, "count": counts})
        return table, units


def column_of(names: list[Any], positions: Ints) -> Any:
    """These names, as a column for a DataFrame."""
    import pandas as pd

    return pd.Series(np.fromiter(names, object, len(names))).infer_objects().array.take(positions)


def _require_models(models: Any) -> None:
    if not isinstance(models, Mapping) or not models:
        raise ModelError("Give a fleet's models by name, as in Fleet({'urban': urban, 'rural': rural}, units).")
    for name, model in models.items():
        if not isinstance(model, MDP):
            raise ModelError(
                f"The model {quoted(name)} is a {type(model).__name__}. Give an MDP, such as lpmdp.read(path) returns."
            )
        require_known(model)
        if model.continuous_time is not None:
            raise UnsupportedError(
                f"The model {quoted(name)} has rates, but a fleet's units all decide at once, in each period. Give its "
                "probabilities for one period."
            )
        if has_endings(model):
            raise UnsupportedError(
                f"The model {quoted(name)} can end in a state that is not terminal, so a table could not show which "
                "units have ended. Let those transitions lead to a state in terminal=."
            )


def _pooled(lists: Sequence[Names]) -> tuple[list[Any], Ints]:
    numbers: dict[Any, int] = {}
    codes: dict[Any, Ints] = {}
    for values in dict.fromkeys(names.values for names in lists):
        codes[values] = np.array([numbers.setdefault(name, len(numbers)) for name in values])
    return list(numbers), np.concatenate([codes[names.values] for names in lists])
