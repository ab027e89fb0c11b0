"""The panels of a picture by variables, with their axes, titles and keys."""

import textwrap
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.plot.canvas import matplotlib, name_axis, scale, text, to_scale, write_in
from lpmdp.plot.layout import Axis, Layout
from lpmdp.solution.page import named_value

UNSETTLED = "0.8"
_VEIL = 0.62  # the share of white over what is never reached
_WRITTEN = 14  # cells along a side, up to which numbers fit in them
_LINE = 500  # digits of one point that fit across a map
_SMALLEST_TEXT, _LARGEST_TEXT = 5.5, 8  # points
_LEGEND = 70  # characters that fit under a map
_TICKED = 13  # values, up to which each gets a tick
_DOTS = 400


def grid_of(layout: Layout) -> tuple[int, int]:
    """The rows and columns of panels."""
    count = layout.shape[0]
    rows = -(-count // (4 if count <= 16 else 6))
    return rows, -(-count // rows)


def size_of(layout: Layout) -> tuple[float, float]:
    """Inches for one picture."""
    rows, columns = grid_of(layout)
    return (7.2, 4.8) if layout.by is None else (max(7.2, 1.6 + 3 * columns), 2.2 + 1.7 * rows)


def value_text(value: Any) -> str:
    return text(named_value(value, 4) if isinstance(value, float) else value)


def centres(axis: Axis) -> Floats:
    """The coordinate of each place: a number's own, or else its position."""
    return np.asarray(axis.values if axis.is_numeric else range(len(axis)), float)


def edges(axis: Axis) -> Floats:
    """Halfway between the centres."""
    middle = centres(axis)
    gaps = np.diff(middle) if len(middle) > 1 else np.ones(1)
    return np.concatenate([middle[:1] - gaps[0] / 2, (middle[1:] + middle[:-1]) / 2, middle[-1:] + gaps[-1] / 2])


class Panels:
    """The user's Axes or a new one. With ``by``, its place is divided among the panels."""

    def __init__(self, layout: Layout, ax: Any):
        self.layout, self._handles, self._is_written = layout, list[Any](), False
        if ax is None:
            ax = matplotlib("pyplot").subplots(figsize=size_of(layout), layout="constrained")[1]
        self._frame, self.axes = None, [ax]
        if layout.by is not None:
            self._frame = ax.figure.add_subfigure(ax.get_subplotspec() or ax.figure.add_gridspec()[0])
            ax.remove()
            rows, columns = grid_of(layout)
            grid = self._frame.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
            self.axes = list(grid[: len(layout.by)])
            for spare in grid[len(layout.by) :]:
                spare.remove()
            for own, value in zip(self.axes, layout.by.values.tolist()):
                own.set_title(f"{text(layout.by.name)} = {value_text(value)}", size="medium")

    def paint(self, table: Floats, cmap: Any, norm: Any, written: bool = False) -> Any:
        """Colours the cells of a map, and returns one of the images. NaN stays blank."""
        x, y = self.layout.x, self.layout.y
        assert y is not None
        known = table[np.isfinite(table)]
        label = partial(to_scale, np.abs(known).max(initial=0))
        size = self._text_size(map(label, known)) if written else 0
        self._is_written = size > 0
        for ax, own in zip(self.axes, table):
            image = ax.pcolorfast(edges(x), edges(y), np.ma.masked_invalid(own), cmap=cmap, norm=norm)
            if size:
                row, column = np.nonzero(np.isfinite(own))
                write_in(ax, image, centres(y)[row], centres(x)[column], own[row, column], label, size=size)
        return image

    def _text_size(self, labels: Iterable[str]) -> float:
        """The points at which the longest label fits the narrowest cell, or 0 if that could not be read."""
        (rows, columns), x, y = grid_of(self.layout), self.layout.x, self.layout.y
        assert y is not None
        if max(len(x) * columns, len(y) * rows) > _WRITTEN:
            return 0
        width = _LINE / columns * np.diff(edges(x)).min() / np.ptp(edges(x))
        size = float(width) / (max(map(len, labels), default=0) + 0.5)
        return min(size, _LARGEST_TEXT) * (size >= _SMALLEST_TEXT)

    def cover(self, cells: Mask, colour: str, meaning: str, alpha: float = 1.0) -> None:
        """Lays a colour over these cells, if there are any, and adds it to the legend."""
        if not cells.any():
            return
        x, y = self.layout.x, self.layout.y
        cmap = matplotlib("colors").ListedColormap([colour])
        for ax, own in zip(self.axes, cells):
            if y is None:
                bounds = edges(x)[np.flatnonzero(np.diff(own[0], prepend=False, append=False))].reshape(-1, 2)
                spans = [(left, right - left) for left, right in bounds]
                ax.broken_barh(
                    spans, (0, 1), transform=ax.get_xaxis_transform(), color=colour, alpha=alpha, lw=0, zorder=3
                )
            else:
                ax.pcolorfast(edges(x), edges(y), np.ma.masked_equal(1.0 * own, 0), cmap=cmap, alpha=alpha)
        self.explain(meaning, colour if alpha == 1 else "#dde6ee")

    def veil(self, cells: Mask) -> None:
        self.cover(cells, "w", "pale: never reached", _VEIL)

    def dot(self, cells: Mask, heights: Floats | None = None) -> None:
        """Marks the cells where the policy randomises, unless they are too many to tell apart."""
        if not 0 < cells.sum() <= _DOTS:
            return
        x, y = self.layout.x, self.layout.y
        for number, (ax, own) in enumerate(zip(self.axes, cells)):
            row, column = np.nonzero(own)
            up = centres(y)[row] if y is not None else np.zeros(0) if heights is None else heights[number, row, column]
            if y is not None and self._is_written:  # clear of the number
                up = up + 0.3 * np.diff(edges(y)).min()
            dots = ax.scatter(centres(x)[column], up, 18, "w", edgecolors="k", linewidths=0.8, zorder=4)
        dots.set_label("randomises")
        self._handles.append(dots)

    def explain(self, meaning: str, colour: Any) -> None:
        self._handles.append(matplotlib("patches").Patch(facecolor=colour, label=meaning))

    def scale(self, image: Any, title: str) -> Any:
        """One colour bar for all panels."""
        if self._frame is None:
            return scale(self.axes[0], image, title)
        return self._frame.colorbar(image, ax=self.axes, label=title, fraction=0.04, pad=0.02)

    def finish(self, title: str, pooled: str, height: str = "") -> Any:
        """Names the axes, of which ``height`` is the upright one without a ``y``. Returns the Axes, or an array."""
        layout, columns = self.layout, grid_of(self.layout)[1]
        for number, ax in enumerate(self.axes):
            lowest, leftmost = number + columns >= len(self.axes), number % columns == 0
            _name(ax.xaxis, layout.x, few=columns == 1)
            if layout.y is not None:
                _name(ax.yaxis, layout.y, few=True)
            ax.set_xlabel(text(layout.x.name) * lowest)
            ax.set_ylabel((height if layout.y is None else text(layout.y.name)) * leftmost)
            ax.tick_params(labelbottom=lowest)
        notes = [f"{text(axis.name)} = {value_text(axis.values.item())}" for axis in layout.fixed if len(axis) == 1]
        notes += [_span(axis) for axis in layout.fixed if len(axis) > 1 and axis.name in layout.hidden]
        hidden = list(map(text, layout.hidden))
        notes += [f"{pooled} over {', '.join(hidden) if len(hidden) < 4 else f'{len(hidden)} variables'}"] * bool(
            hidden
        )
        title = textwrap.fill(", ".join([title, *notes]), 56 if self._frame is None else 80)
        entry = max((len(handle.get_label()) for handle in self._handles), default=0) + len("key  ")
        across = min(len(self._handles), max(_LEGEND // entry, 1))
        legend = {"handles": self._handles, "ncols": across, "frameon": False, "fontsize": "small"}
        if self._frame is not None:
            self._frame.suptitle(title)
            if self._handles:
                self._frame.legend(loc="outside lower center", **legend)
            return np.array(self.axes, object)
        (ax,) = self.axes
        ax.set_title(title)
        if self._handles:
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), **legend)
        return ax


def _name(side: Any, axis: Axis, few: bool) -> None:
    if not axis.is_numeric:
        name_axis(side, "", axis.values.tolist())
    elif len(axis) <= (_TICKED if few else _TICKED // 2) and np.diff(edges(axis)).min() > np.ptp(edges(axis)) / 20:
        side.set_ticks(centres(axis), list(map(value_text, axis.values.tolist())))
    else:
        whole = axis.values.dtype.kind in "iu"
        side.set_major_locator(matplotlib("ticker").MaxNLocator("auto", integer=whole, steps=[1, 2, 5, 10]))


def _span(axis: Axis) -> str:
    first, *_, last = map(value_text, axis.values.tolist())
    return f"{len(axis):,} values of {text(axis.name)}" + f" from {first} to {last}" * axis.is_numeric
