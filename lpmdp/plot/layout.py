"""Which variables a picture has on its axes and in its panels, and the cell into which each state falls."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, TypedDict

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.float_grid import FloatGrid
from lpmdp.model.names import listing, quoted, unknown
from lpmdp.model.valuations import Variable

PERIOD, STATE = "period", "state"
MOST_PANELS = 24
_USUAL_PANELS = 12  # of a variable that nobody asked for
_MOST_CELLS = 600  # along one side of a map; beyond that, neighbours are merged


class View(TypedDict, total=False):
    """The options that lay a picture out by variables. `lpmdp.plot.values` describes each."""

    x: str | None
    y: str | None
    by: str | None
    where: Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Axis:
    """A variable, or the period, as the places ``0, 1, ...`` of a picture. Numbers ascend.

    ``places`` has one for each state, or for each period if it is ``timed``. It is -1 where ``where`` leaves that out.
    """

    name: str
    values: Any
    places: Ints
    is_numeric: bool
    timed: bool = False

    @classmethod
    def of(cls, name: str, variable: Variable, timed: bool = False) -> "Axis":
        variable = variable.tidy().in_axis_order()
        is_numeric = variable.is_numeric and bool(np.isfinite(variable.array).all())
        return cls(name, variable.array, variable.codes.astype(np.int64), is_numeric, timed)

    def __len__(self) -> int:
        return len(self.values)

    def among(self, wanted: Any) -> "Axis":
        """With only one value, or with those in a collection."""
        known = self.values.tolist()
        several = np.iterable(wanted) and not isinstance(wanted, str | bytes) and not _is_one(wanted, known)
        chosen = wanted if isinstance(wanted, range) else list(wanted) if several else [wanted]
        chosen = chosen if isinstance(chosen, range) else list(map(FloatGrid(known).snapped, chosen))
        kept = np.array([value in chosen for value in known])
        if not kept.any() or (not self.is_numeric and kept.sum() < len(set(map(repr, chosen)))):
            span = f"from {known[0]} to {known[-1]}" if self.is_numeric else listing(known, len(known), 8)
            raise ModelError(f"`where` asks for {self.name} to be {quoted(wanted)}, but its values are {span}.")
        place = np.where(kept, kept.cumsum() - 1, -1)
        return Axis(self.name, self.values[kept], np.append(place, -1)[self.places], self.is_numeric, self.timed)

    def merged(self) -> "Axis":
        """With neighbours in one place, under the first of their values, if there are too many."""
        width = -(-len(self) // _MOST_CELLS)
        return Axis(self.name, self.values[::width], self.places // width, self.is_numeric, self.timed)

    def at(self, period: int) -> Any:
        """The place of each state in a period."""
        return self.places[period] if self.timed else self.places


def _is_one(wanted: Any, known: list[Any]) -> bool:
    return isinstance(wanted, tuple) and wanted in known


@dataclass(frozen=True, eq=False)
class Layout:
    """The cells of a picture, as an array by panel, ``y`` and ``x``.

    Attributes
    ----------
    fixed
        The variables that ``where`` restricts.
    hidden
        The names of those over which a cell is averaged.
    periods
        The periods that are drawn. A criterion without any has just 0.
    may_zoom
        Whether a long axis may be cut to where the policy spends its time.
    """

    x: Axis
    y: Axis | None
    by: Axis | None
    fixed: tuple[Axis, ...]
    hidden: tuple[str, ...]
    periods: tuple[int, ...]
    may_zoom: bool

    @classmethod
    def of(
        cls,
        mdp: MDP,
        periods: int | None,
        x: str | None = None,
        y: str | None = None,
        by: str | None = None,
        where: Mapping[str, Any] | None = None,
        period: int | None = None,
        has_clock: bool = False,
    ) -> "Layout":
        """What was asked for. Without ``x`` and ``y``, the variables with the most values go on the axes.

        The period is not among those if the model ``has_clock``, a variable that tells it.
        """
        axes = {name: Axis.of(name, mdp.states.variable(name)) for name in mdp.variables}
        axes = axes or {STATE: Axis.of(STATE, Variable(mdp.states.values, np.arange(mdp.n_states)))}
        time = PERIOD if PERIOD not in axes else f"decision {PERIOD}"
        if periods is not None:
            axes = {time: Axis.of(time, Variable(range(periods), np.arange(periods)), timed=True), **axes}
        if not isinstance(where, Mapping | None):
            raise ModelError(f"`where` is {quoted(where)}. Give a dict from variables to their values.")
        where = dict(where or {})
        asked = [name for name in (x, y, by) if name is not None]
        for name in (name for name in (*asked, *where) if not isinstance(name, str) or name not in axes):
            raise _unknown(name, mdp, axes)
        if len(set(asked)) < len(asked):
            raise ModelError(f"x, y and by are {listing(asked, len(asked))}. Give each another variable.")
        for name, wanted in [*where.items(), *[(time, period)] * (period is not None)]:
            axes[name] = axes[name].among(wanted)
        if x is None and y is None:
            x, y, by = _usual([axis for axis in axes.values() if not (axis.timed and has_clock)], by, ~mdp.terminal)
        elif x is None:
            x, y = y, None
        assert x is not None
        if by is not None and len(axes[by]) > MOST_PANELS:
            raise ModelError(
                f"{by} has {len(axes[by]):,} values, and a picture has at most {MOST_PANELS} panels. "
                f"Put it on an axis, or choose some with where={{{by!r}: [...]}}."
            )
        layout = cls(
            axes[x] if y is None else axes[x].merged(),
            None if y is None else axes[y].merged(),
            None if by is None else axes[by],
            tuple(axis for axis in axes.values() if axis.places.min() < 0),
            tuple(name for name, axis in axes.items() if name not in (x, y, by) and len(axis) > 1),
            (0,) if periods is None else tuple(axes[time].values.tolist()),
            not where,
        )
        if layout.cells(layout.periods[0], mdp.n_states).max() < 0:
            raise ModelError(f"No state has all of {quoted(where)}. Ask for less in `where`.")
        return layout

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if axis is None else len(axis) for axis in (self.by, self.y, self.x))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def shows_periods(self) -> bool:
        return any(axis is not None and axis.timed for axis in (self.by, self.y, self.x))

    def cells(self, period: int, n_states: int) -> Ints:
        """Each state's cell in a period, or -1 if it is left out."""
        cells = np.zeros(n_states, np.int64)
        for axis in (axis for axis in (self.by, self.y, self.x) if axis is not None):
            cells = cells * len(axis) + axis.at(period)
        for axis in self.fixed:
            cells = np.where(axis.at(period) < 0, -1, cells)
        return cells


def _usual(axes: list[Axis], by: str | None, live: Mask) -> tuple[str, str | None, str | None]:
    """The period and numbers go across. A third variable gets panels if it has few values."""
    axes = [axis for axis in axes if axis.name != by]
    varied = (np.bincount((axis.places if axis.timed else axis.places[live]) + 1)[1:] for axis in axes)
    free = [axis for axis, counts in zip(axes, varied) if np.count_nonzero(counts) > 1] or axes[-1:]
    if not free:
        raise ModelError(f"The only variable is {by}, so its panels would have no axis. Give it as x.")
    largest = sorted(free, key=len, reverse=True)
    across, *up = sorted((axis for axis in free if axis in largest[:2]), key=lambda axis: not axis.is_numeric)
    if by is None and len(largest) > 2 and len(largest[2]) <= _USUAL_PANELS:
        by = largest[2].name
    return across.name, up[0].name if up else None, by


def _unknown(name: Any, mdp: MDP, axes: Mapping[str, Axis]) -> ModelError:
    if name == PERIOD:
        return ModelError("There is no period to draw. Only Horizon has periods.")
    advice = " A model has variables if all its states are named tuples with the same fields." * (not mdp.variables)
    return ModelError(f"{unknown('variable', name, axes)}{advice}")
