"""Values, policies and occupancies: by the model's variables, on a grid, or else by state and action.

A model is a grid if its states are named ``(row, column)``, or if ``shape=(rows, columns)`` lays them out row by row.
"""

from functools import partial
from typing import Any, Unpack

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.model import MDP
from lpmdp.plot import variables
from lpmdp.plot.canvas import (
    COLOURS,
    NAMED,
    PIXELS,
    axes,
    matplotlib,
    merged,
    name_axis,
    paint,
    scale,
    text,
    visits_norm,
    write_in,
)
from lpmdp.plot.grids import Grid
from lpmdp.plot.layout import View
from lpmdp.plot.subject import Subject
from lpmdp.policy import Policy
from lpmdp.quantities import Objective
from lpmdp.solution.page import figure
from lpmdp.solution.summary import most

Shape = tuple[int, int] | None
_WRITTEN = 12  # actions across, up to which numbers fit in the cells


def values(
    result: Any,
    ax: Any = None,
    *,
    quantity: Objective | None = None,
    period: int | None = None,
    shape: Shape = None,
    **view: Unpack[View],
) -> Any:
    """Draws each state's value under a solution or an evaluation: by default of the objective, in period 0.

    Parameters
    ----------
    x, y
        The variables on the axes, or ``"period"``. With ``x`` alone, the picture is a curve.
    by
        A variable with a panel for each of its values. The result is then an array of Axes.
    where
        ``{variable: value}``, or a list or range of values, for the states to draw. Variables that are still free are
        averaged by occupancy.
    """
    subject = Subject(result, period)
    if (layout := subject.layout(view, shape is None)) is not None:
        return variables.values(subject, layout, ax, quantity)
    mdp, grid, (title, numbers) = subject.mdp, Grid.of(subject.mdp, shape), subject.values(quantity)
    ax, finite = _axes(ax, mdp, grid), np.isfinite(numbers)
    if grid is not None:
        _cells(ax, grid, numbers, "viridis", text(title, 50))
    elif mdp.n_states <= NAMED:
        bars = ax.barh(range(mdp.n_states), np.where(finite, numbers, 0))
        ax.bar_label(bars, [figure(number, 4) for number in numbers], padding=3, size=9)
        ax.margins(x=0.2)
        ax.set(ylim=(mdp.n_states - 0.5, -0.5), xlabel=text(title, 50))
        name_axis(ax.yaxis, "state", mdp.states)
    else:
        firsts = np.arange(0, mdp.n_states, -(-mdp.n_states // (4 * PIXELS)))
        low, high = (end.reduceat(np.where(finite, numbers, np.nan), firsts) for end in (np.fmin, np.fmax))
        ax.fill_between(firsts, low, high, color="C0", linewidth=1.2)
        ax.set_ylabel(text(title, 50))
        name_axis(ax.xaxis, "state", mdp.states)
    ax.set_title("Values" + f" ({np.count_nonzero(~finite):,} not finite)" * (not finite.all()))
    return ax


def policy(
    result: Any,
    ax: Any = None,
    *,
    action: str | None = None,
    period: int | None = None,
    shape: Shape = None,
    **view: Unpack[View],
) -> Any:
    """Draws the actions: on a small grid as arrows, with randomised ones in red and sized by their probability.

    A plan with periods is drawn over all of them, unless it is on a grid or ``period`` is given. A policy that
    remembers or mixes is drawn by each action's share of the visits.

    It takes ``x``, ``y``, ``by`` and ``where`` as `values` does. ``action`` picks one of the actions' variables.
    """
    subject = Subject(result, period)
    title = ", as shares of visits" * (not isinstance(result.policy, Policy))
    if (layout := subject.layout(view, shape is None, asked=action is not None)) is not None:
        return variables.policy(subject, layout, ax, "Policy" + title, action)
    mdp, grid = subject.mdp, Grid.of(subject.mdp, shape)
    ax, whole = _axes(ax, mdp, grid), grid is None and period is None
    ax.set_title("Policy" + subject.when * (not whole) + title)
    if whole and subject.periods is not None:
        _plan(ax, subject, subject.periods)
    elif grid is None:
        live = np.where(mdp.terminal[mdp.pair_state], np.nan, subject.shares(period or 0))
        _by_state_and_action(ax, mdp, live, "probability", mean=True)
    elif (moves := grid.moves()) is not None:
        grid.paint(ax, subject.values(None)[1] if hasattr(result, "question") else np.zeros(mdp.n_states), _pale())
        grid.point(ax, subject.shares(period or 0), moves)
        grid.mark_ends(ax)
    else:
        likeliest, mixed = _likeliest(mdp, subject.shares(period or 0))
        table = np.full(grid.shape, np.nan)
        table[grid.rows, grid.columns] = likeliest
        _actions(ax, mdp, table, partial(grid.show, ax))
        _dots(ax, grid.rows[mixed], grid.columns[mixed])
    return ax


def occupancy(
    result: Any,
    ax: Any = None,
    *,
    by_action: bool = False,
    period: int | None = None,
    shape: Shape = None,
    **view: Unpack[View],
) -> Any:
    """Draws where the policy spends its time, over all periods unless one is given.

    ``by_action`` draws even a grid by state and action. Of many states only the most visited are drawn, if those have
    nearly all of the time. It takes ``x``, ``y``, ``by`` and ``where`` as `values` does, and sums over other variables.
    """
    subject = Subject(result, period)
    if (layout := subject.layout(view, shape is None and not by_action)) is not None:
        return variables.occupancy(subject, layout, ax)
    mdp, grid = subject.mdp, None if by_action else Grid.of(subject.mdp, shape)
    ax, (meaning, visits), title = _axes(ax, mdp, grid), subject.visits(), "Occupancy"
    if grid is not None:
        _cells(ax, grid, visits, "Blues", meaning, norm=visits_norm(visits))
    else:
        states = np.sort(most(visits, NAMED))
        if mdp.n_states > NAMED and (share := visits[states].sum() / (visits.sum() or 1)) >= 0.9:
            states = states[visits[states] > 0]
            title += f": {len(states)} of {mdp.n_states:,} states, {np.floor(1000 * share + 1e-6) / 10:g}% of the time"
            _by_state_and_action(ax, mdp, subject.flow(), meaning, states)
        else:
            _by_state_and_action(ax, mdp, subject.flow(), meaning)
    ax.set_title(title)
    return ax


def height_for(mdp: MDP, grid: Grid | None) -> float:
    """Inches in which the states' names do not overlap."""
    return 4.8 if grid is not None else max(4.0, 2 + 0.17 * min(mdp.n_states, NAMED))


def _axes(ax: Any, mdp: MDP, grid: Grid | None) -> Any:
    return axes(ax, height_for(mdp, grid))


def _pale() -> Any:
    return matplotlib("colors").LinearSegmentedColormap.from_list("pale", ["#fdfdf5", "#a9d8c0"])


def _cells(ax: Any, grid: Grid, numbers: Floats, cmap: str, title: str, **style: Any) -> None:
    image = grid.paint(ax, numbers, cmap, **style)
    scale(ax, image, title)
    if grid.roomy:
        write_in(ax, image, grid.rows, grid.columns, numbers, size=grid.text_size)
        grid.mark_ends(ax, above=True)


def _by_state_and_action(
    ax: Any, mdp: MDP, amounts: Floats, title: str, states: Ints | None = None, mean: bool = False
) -> None:
    """A row for each state, or for each of ``states``, and a column for each action. What a state lacks is grey."""
    rank = np.arange(mdp.n_states)
    if states is not None:
        rank = np.where(np.isin(rank, states), states.searchsorted(rank), -1)
    pairs = np.flatnonzero((rank[mdp.pair_state] >= 0) & ~np.isnan(amounts))
    rows, columns, shape = rank[mdp.pair_state[pairs]], mdp.pair_action[pairs], (int(rank.max()) + 1, mdp.n_actions)
    table = merged(rows, columns, amounts[pairs], shape)
    if mean:  # merged states each count for their part
        table /= np.maximum(np.nansum(table, axis=1, keepdims=True), 1)
    norm = matplotlib("colors").Normalize(0, 1) if mean else visits_norm(np.nan_to_num(table))
    image = paint(ax, table, shape, "Blues", norm=norm)
    scale(ax, image, title + ", of neighbours together" * (table.shape != shape))
    if shape[0] <= NAMED and shape[1] <= _WRITTEN:
        used = amounts[pairs] > 0
        write_in(ax, image, rows[used], columns[used], amounts[pairs][used], size=min(9, 75 / shape[1]))
    name_axis(ax.yaxis, "state", mdp.states, states)
    name_axis(ax.xaxis, "action", mdp.actions)


def _likeliest(mdp: MDP, shares: Floats) -> tuple[Floats, Ints]:
    """Each state's likeliest action, NaN if it is terminal, and the states that also play another."""
    top = np.maximum.reduceat(shares, mdp.dynamics.offsets[:-1])
    pairs, action = np.flatnonzero(shares == top[mdp.pair_state]), np.empty(mdp.n_states)
    action[mdp.pair_state[pairs]] = mdp.pair_action[pairs]
    return np.where(mdp.terminal, np.nan, action), np.flatnonzero((top < 1) & ~mdp.terminal)


def _plan(ax: Any, subject: Subject, periods: int) -> None:
    mdp, shown = subject.mdp, range(0, periods, -(-periods // PIXELS))
    actions, mixed = zip(*(_likeliest(mdp, subject.shares(period)) for period in shown))
    table = np.column_stack([action[:: -(-mdp.n_states // PIXELS)] for action in actions])
    _actions(ax, mdp, table, lambda table, cmap, **style: paint(ax, table, (mdp.n_states, periods), cmap, **style))
    _dots(ax, np.concatenate(mixed), np.repeat(shown, list(map(len, mixed))))
    name_axis(ax.yaxis, "state", mdp.states)
    name_axis(ax.xaxis, "period", range(periods))


def _actions(ax: Any, mdp: MDP, table: Floats, draw: Any) -> None:
    """Colours a table of actions' positions, with a key to those that occur."""
    blank = np.isnan(table)
    used = np.unique(table[~blank]).astype(int) if not blank.all() else np.zeros(1, int)
    few = len(used) <= COLOURS
    cmap = matplotlib("colors").ListedColormap([f"C{k}" for k in range(len(used))]) if few else "viridis"
    image = draw(np.where(blank, np.nan, used.searchsorted(table)), cmap, vmin=-0.5, vmax=len(used) - 0.5)
    name_axis(scale(ax, image, "").ax.yaxis, "likeliest action", mdp.actions, used)


def _dots(ax: Any, rows: Ints, columns: Ints) -> None:
    if 0 < len(rows) <= PIXELS:
        ax.scatter(columns, rows, 18, "w", edgecolors="k", linewidths=0.8)
        ax.set_title(f"{ax.get_title()}, with dots where it randomises")
