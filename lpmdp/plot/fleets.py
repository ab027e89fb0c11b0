"""A fleet's runs over time: what it spends and earns, and the condition of its units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.errors import ModelError
from lpmdp.fleet import FleetRuns
from lpmdp.plot.canvas import axes, matplotlib, rounded, text
from lpmdp.quantities import Quantity, as_quantity, expected

_BAND = 5, 95  # percentiles of the episodes
_WHISKERS = 25  # periods in which the spread of the condition is marked
_PANELS = 5  # of quantities, by default


def by_period(runs: FleetRuns, quantity: Quantity | str, ax: Any = None) -> Any:
    """Draws a quantity's mean in each period, the band that holds 90% of the episodes, and any limit on it."""
    ax, quantity = axes(ax), as_quantity(quantity)
    amounts = _required(runs).by_period(quantity)
    periods = np.arange(runs.steps)
    (line,) = ax.plot(periods, amounts.mean(axis=0), marker="o" if runs.steps == 1 else None, label="mean")
    band = np.percentile(amounts, _BAND, axis=0)
    ax.fill_between(periods, *band, color=line.get_color(), alpha=0.25, linewidth=0, label="90% of episodes")
    for name, limit in runs.question.stated.limits.items():
        if limit.each_period and str(limit.quantity) == str(quantity):
            bounds = limit.bound[: runs.steps] if isinstance(limit.bound, tuple) else [limit.bound] * runs.steps
            ax.step(periods, bounds, "k--", where="mid", linewidth=1, label=f"limit {text(name)}")
    ax.legend(fontsize="small")
    ax.grid(alpha=0.3)
    return _labelled(ax, text(quantity, 50), "in each period")


def condition(runs: FleetRuns, ax: Any = None) -> Any:
    """Stacks the mean size in each state, by period. A line across each border holds 90% of the episodes."""
    if not (sizes := _required(runs).sizes_by_state()):
        raise ModelError("These models have too many states to stack. Give them labels, and draw those with by_period.")
    ax, periods = axes(ax), np.arange(runs.steps)
    borders: Floats = 100 * np.cumsum(list(sizes.values()), axis=0) / runs.question.total_size
    colours = matplotlib("cm").viridis(np.linspace(0.95, 0.25, len(sizes)))
    shares = np.diff(borders.mean(axis=1), axis=0, prepend=0)
    layers = ax.stackplot(periods, shares, colors=colours)
    marked = periods[:: -(-runs.steps // _WHISKERS)]
    for k, border in enumerate(borders[:-1, :, marked]):
        beside = 0.4 * (k / len(borders) - 0.5)  # so that neighbours do not hide each other
        ax.vlines(marked + beside, *np.percentile(border, _BAND, axis=0), color="k", linewidth=0.8)
    ax.set_xlim(0, max(runs.steps - 1, 1))
    ax.set_ylim(0, 100)
    names = [text(name) for name in sizes]
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": 1 + (len(sizes) > 12)}
    ax.legend(layers[::-1], names[::-1], title="state", fontsize="small", frameon=False, **place)
    return _labelled(ax, "Condition", "% of the fleet's size")


def fleet(runs: FleetRuns, figure: Any = None, *, quantities: Sequence[Quantity | str] | None = None) -> Any:
    """Draws `by_period` for some quantities, above the `condition`, and returns the Figure.

    By default they are those that the question limits and optimises, and the labels.
    """
    stated = _required(runs).question.stated
    if quantities is None:
        own = [*(limit.quantity for limit in stated.limits.values() if not limit.ratio), stated.objective]
        asked = [quantity for quantity in [*own, *map(expected, stated.mdp.labels)] if not quantity.events]
        quantities = list({str(quantity): quantity for quantity in asked}.values())[:_PANELS]
    quantities = [quantities] if isinstance(quantities, Quantity | str) else quantities
    stacked = bool(runs.sizes_by_state())
    if not (count := len(quantities) + stacked):
        raise ModelError("There is nothing to draw. Name a metric or label in quantities=.")
    figure = matplotlib("pyplot").figure(layout="constrained") if figure is None else figure
    figure.set_size_inches(8, 0.6 + 2.8 * count)
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for ax, quantity in zip(panels, quantities):
        by_period(runs, quantity, ax).label_outer()
    if stacked:
        condition(runs, panels[-1])
    figure.suptitle(text(f"{runs.question.fleet.extent}, under {rounded(str(runs.question.criterion))}", 100))
    return figure


def _required(runs: Any) -> FleetRuns:
    if not isinstance(runs, FleetRuns):
        raise ModelError(f"Give the result of plan.simulate(episodes=...) to draw, not a {type(runs).__name__}.")
    return runs


def _labelled(ax: Any, title: str, amounts: str) -> Any:
    ax.set(title=title, xlabel="period", ylabel=amounts)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.margins(x=0)
    return ax
