"""Values, policies and occupancies by the model's variables: a curve along one, or a map over two."""

from typing import Any

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.errors import ModelError
from lpmdp.model.valuations import Variable
from lpmdp.plot.canvas import COLOURS, matplotlib, name_axis, text, visits_norm
from lpmdp.plot.layout import Axis, Layout
from lpmdp.plot.panels import UNSETTLED, Panels, centres, edges, value_text
from lpmdp.plot.pooling import Pool, Shares
from lpmdp.plot.subject import Subject
from lpmdp.quantities import Objective

_MARKED = 60  # points of a curve, beyond which marks would hide it
_CHOICES = 4  # so few numbers are taken for the names of actions, and are not averaged
_LONG = 200  # values of an axis, beyond which a policy is drawn only where it spends its time
_SHOWN = 0.999  # of the occupancy
_AVERAGED = "averaged by occupancy"


def values(subject: Subject, layout: Layout, ax: Any, quantity: Objective | None) -> Any:
    pool, layout = Pool.of_values(subject, layout)
    meaning, numbers = subject.all_values(quantity)
    table, panels = pool.mean(numbers), Panels(layout, ax)
    if subject.periods is not None and not layout.shows_periods:
        meaning += f" from period {layout.periods[0]}"
    infinite = np.isinf(table)
    _numbers(panels, np.where(infinite, np.nan, table), text(meaning, 50), "viridis")
    panels.cover(infinite, "0.3", "infinite")
    panels.cover(pool.present & np.isnan(table), UNSETTLED, "never reached" if layout.hidden else "no value")
    return panels.finish("Values", _AVERAGED, text(meaning, 50))


def policy(subject: Subject, layout: Layout, ax: Any, title: str, action: str | None) -> Any:
    pool = Pool(subject, layout, subject.live)
    played = _played(subject, action)
    shares, panels = pool.actions(played.places), Panels(layout, ax)
    height = text(played.name)
    if played.is_numeric and len(shares.used) > _CHOICES:
        table = shares.mean(centres(played))
        height = height if shares.are_pure else f"mean {height}"
        _numbers(panels, table, height, "viridis", steps=True)
        panels.dot(shares.randomised, table)
    elif layout.y is None and len(shares.used) <= COLOURS:
        table, height = _stacked(panels, shares, played), "share of decisions"
    else:
        table = _choices(panels, shares, played)
        panels.dot(shares.randomised, table)
    question = getattr(subject.result, "question", None)
    if question is not None and (question.limits or question.ratio):  # the policy is then optimal only where it goes
        panels.veil(~pool.reached & ~np.isnan(table))
    panels.cover(pool.present & np.isnan(table), UNSETTLED, "never reached, and varies")
    return panels.finish(title + _zoom(panels, pool.visits(), _LONG), _AVERAGED, height)


def occupancy(subject: Subject, layout: Layout, ax: Any) -> Any:
    meaning = subject.visits()[0].removesuffix(subject.when)
    subject.flow()  # which raises unless it is proven
    table, panels = Pool(subject, layout).visits(), Panels(layout, ax)
    if layout.y is None:
        for own, row in zip(panels.axes, np.nan_to_num(table[:, 0])):
            _bars(own, layout.x, row, 0 * row, "C0")
    else:
        panels.scale(panels.paint(table, _blues(), visits_norm(np.nan_to_num(table)), written=True), meaning)
    return panels.finish("Occupancy" + _zoom(panels, table, _MARKED), "summed", meaning)


def _played(subject: Subject, action: str | None) -> Axis:
    """The action, or one of its variables. Where there are too many actions to tell apart, that is the first."""
    actions = subject.mdp.actions
    if action is None and actions.variables and len(actions) > COLOURS:
        action = actions.variables[0]
    if action is None:
        return Axis.of("action", Variable(actions.values, np.arange(len(actions))))
    if not actions.variables:
        raise ModelError(f"action={action!r} picks among several action variables. Here, leave it out.")
    return Axis.of(action, actions.variable(action))


def _numbers(panels: Panels, table: Floats, meaning: str, cmap: str, steps: bool = False) -> None:
    """A map, a curve along a variable that holds numbers, or bars along another."""
    x = panels.layout.x
    if panels.layout.y is not None:
        known = table[np.isfinite(table)] if np.isfinite(table).any() else np.zeros(1)
        image = panels.paint(table, cmap, matplotlib("colors").Normalize(known.min(), known.max()), written=True)
        bar = panels.scale(image, meaning)
        if steps and (known == known.round()).all():
            bar.locator = matplotlib("ticker").MaxNLocator(8, integer=True)
        return
    for ax, row in zip(panels.axes, table[:, 0]):
        if x.is_numeric:
            style = {"marker": "o" * (len(x) <= _MARKED), "markersize": 3, "drawstyle": "steps-mid" if steps else None}
            ax.plot(centres(x), row, **style)
        else:
            ax.bar(centres(x), row)
        ax.grid(alpha=0.3)


def _stacked(panels: Panels, shares: Shares, played: Axis) -> Floats:
    """Each action's share along ``x``, one on top of the other. Returns their sum."""
    below = shares.mean(np.zeros(len(played)))
    for number, label in enumerate(shares.used):
        share = shares.mean(1.0 * (np.arange(len(played)) == label))
        for ax, row, bottom in zip(panels.axes, np.nan_to_num(share[:, 0]), np.nan_to_num(below[:, 0])):
            _bars(ax, panels.layout.x, row, bottom, f"C{number}")
            ax.set(ylim=(0, 1), xlim=edges(panels.layout.x)[[0, -1]])
        panels.explain(value_text(played.values.item(label)), f"C{number}")
        below = below + share
    return below


def _bars(ax: Any, x: Axis, heights: Floats, bottoms: Floats, colour: str) -> None:
    if len(x) <= _MARKED:
        ax.bar(centres(x), heights, 0.9 * np.diff(centres(x)).min(initial=np.ptp(edges(x))), bottoms, color=colour)
    else:
        low, high = (np.append(side, side[-1]) for side in (bottoms, bottoms + heights))
        ax.fill_between(edges(x), low, high, step="post", color=colour, linewidth=0, rasterized=len(x) > 2000)
        ax.set_ylim(bottom=0, auto=True)


def _choices(panels: Panels, shares: Shares, played: Axis) -> Floats:
    """The likeliest action of each cell. Where cells pool two actions, it is the share of the second."""
    colors, count = matplotlib("colors"), max(len(shares.used), 1)
    names, table = played.values[shares.used].tolist(), shares.likeliest()
    if panels.layout.y is None:
        for ax, row in zip(panels.axes, table[:, 0]):
            ax.plot(centres(panels.layout.x), row, "o", markersize=3)
            name_axis(ax.yaxis, "", names)
    elif count == 2 and panels.layout.hidden and not shares.are_pure:
        cmap = colors.LinearSegmentedColormap.from_list("two", ["C0", "#efe6d8", "C1"])
        table = shares.mean(1.0 * (np.arange(len(played)) == shares.used[1]))
        bar = panels.scale(panels.paint(table, cmap, colors.Normalize(0, 1)), "")
        bar.set_ticks([0, 0.5, 1], labels=[value_text(names[0]), "half", value_text(names[1])])
    elif count <= COLOURS:
        panels.paint(table, colors.ListedColormap([f"C{k}" for k in range(count)]), colors.Normalize(-0.5, count - 0.5))
        for number, name in enumerate(names):
            panels.explain(
                "mostly " * bool(panels.layout.hidden and not shares.are_pure) + value_text(name), f"C{number}"
            )
    else:
        bar = panels.scale(panels.paint(table, "viridis", colors.Normalize(-0.5, count - 0.5)), "")
        name_axis(bar.ax.yaxis, f"likeliest {text(played.name)}", names)
    return table


def _blues() -> Any:
    """From a tint, so that a state which is never visited differs from a place that has no state."""
    colours = matplotlib("cm").ScalarMappable(cmap="Blues").get_cmap()(np.linspace(0.04, 1, 64))
    return matplotlib("colors").ListedColormap(colours)


def _zoom(panels: Panels, visits: Floats, longest: int) -> str:
    """Cuts longer axes to the span that has nearly all the occupancy, if that is less than half. Returns a note."""
    layout, note = panels.layout, ""
    for side, axis, others in (("xlim", layout.x, (0, 1)), ("ylim", layout.y, (0, 2))):
        running = np.nansum(visits, axis=others).cumsum()
        if layout.may_zoom and axis and axis.is_numeric and not axis.timed and len(axis) > longest and running[-1] > 0:
            first, last = running.searchsorted(running[-1] * np.array([(1 - _SHOWN) / 2, (1 + _SHOWN) / 2]))
            first, end = max(first - 3, 0), min(last + 4, len(axis))
            if 2 * (end - first) < len(axis):
                panels.axes[0].set(**{side: edges(axis)[[first, end]]})
                note = ", where nearly all the time is spent"
    return note
