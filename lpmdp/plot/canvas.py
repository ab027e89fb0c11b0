"""What all pictures share: matplotlib itself, names on axes, and maps of any size."""

import importlib
import os
import re
from collections.abc import Callable, Sequence
from math import floor, log10
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.solution.page import figure, named

NAMED = 30  # so many names fit along an axis
PIXELS = 400  # beyond this many rows or columns, neighbours are merged
COLOURS = 10  # actions that a legend can tell apart
_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_LONGEST = 28  # characters of a name on an axis


def matplotlib(module: str) -> Any:
    """One of matplotlib's modules."""
    try:
        return importlib.import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise UnsupportedError("Pictures need matplotlib. Install it with: pip install matplotlib") from error


def axes(ax: Any, height: float = 4.8) -> Any:
    """The user's Axes, or those of a new pyplot figure."""
    return matplotlib("pyplot").subplots(figsize=(6.4, height), layout="constrained")[1] if ax is None else ax


def picture_format(path: str | os.PathLike[str]) -> str:
    """The format that a path names, once it is known that it can be drawn."""
    kind = Path(path).suffix.lower()[1:]
    if kind not in _FORMATS:
        raise ModelError(f"The name {Path(path).name!r} does not show a picture's format. Use .png, .svg or .pdf.")
    matplotlib("figure")
    return kind


def text(name: Any, longest: int = _LONGEST) -> str:
    """A user's name, shortened, and never read as a formula."""
    return named(name, longest).replace("$", r"\$")


def rounded(title: str) -> str:
    """The title with its long decimals cut to four digits, or to as many as keep a discount apart from 1."""

    def shorter(found: re.Match[str]) -> str:
        number = float(found[0])
        return next((short for digits in range(4, 17) if (short := figure(number, digits)) != "1"), found[0])

    return re.sub(r"(?<![\w.])\d+\.\d{5,}(e[+-]\d+)?", shorter, title)


def name_axis(axis: Any, title: str, names: Sequence[Any], positions: Ints | None = None) -> None:
    """Names the places 0, 1, ... of an axis: all of them if they fit, and otherwise a few."""
    chosen: Any = range(len(names)) if positions is None else positions
    ticks: Any = range(len(chosen))
    numbered = axis.axis_name == "x" and isinstance(getattr(names, "source", names), range)
    if len(chosen) > (NAMED // 2 if numbered else NAMED):
        ticks = matplotlib("ticker").MaxNLocator(8, integer=True).tick_values(0, len(chosen) - 1)
        ticks = [int(tick) for tick in ticks if 0 <= tick < len(chosen)]
    labels = [text(names[chosen[tick]]) for tick in ticks]
    crowded = (
        axis.axis_name == "x"
        and not (numbered and len(chosen) < 1000)
        and len(labels) * (max(map(len, labels)) + 1) > 45
    )
    axis.set_ticks(ticks, labels, **({"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}))
    axis.set_label_text(title)


def merged(rows: Ints, columns: Ints, amounts: Floats, shape: tuple[int, int], mean: bool = False) -> Floats:
    """The amounts as a table of at most `PIXELS` each way, with NaN where none falls."""
    (height, width), (tall, wide) = shape, (-(-count // PIXELS) for count in shape)
    size = -(-height // tall), -(-width // wide)
    cells = rows.astype(np.int64) // tall * size[1] + columns // wide
    sums, counts = (np.bincount(cells, weights, size[0] * size[1]) for weights in (amounts, None))
    return np.where(counts > 0, sums / np.maximum(counts, 1) if mean else sums, np.nan).reshape(size)


def paint(ax: Any, table: Any, shape: tuple[int, int], cmap: Any, blank: str = "0.85", **style: Any) -> Any:
    """Draws a table, perhaps `merged`, over the coordinates of ``shape``. NaN gets the colour ``blank``."""
    colours = matplotlib("cm").ScalarMappable(cmap=cmap).get_cmap().with_extremes(bad=blank)
    extent = -0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5
    return ax.imshow(table, colours, extent=extent, **{"aspect": "auto", "interpolation": "nearest"} | style)


def scale(ax: Any, image: Any, title: str) -> Any:
    """A colour bar of the picture's own height."""
    return ax.figure.colorbar(image, cax=ax.inset_axes([1.03, 0, 0.04, 1]), label=title)


def visits_norm(visits: Floats) -> Any:
    """A square root, or one busy state would leave all others white."""
    return matplotlib("colors").PowerNorm(0.5, vmin=0, vmax=np.nanmax(visits) or 1)


def _short(number: float) -> str:
    return figure(number, 3) if not 0 < abs(number) < 0.01 else f"{number:.1g}"


def to_scale(largest: float, number: float) -> str:
    """With the decimals that give the largest number three digits, so that a small one takes no more room."""
    near = round(number, max(2 - floor(log10(largest or 1)), 0))
    return figure(near, 3) if near or not number else "~0"


def write_in(
    ax: Any, image: Any, rows: Any, columns: Any, numbers: Floats, label: Callable[[float], str] = _short, **style: Any
) -> None:
    """Writes each number in its cell, in whichever of black and white can be read there."""
    for row, column, number in zip(rows, columns, numbers):
        dark = np.dot(image.to_rgba(number)[:3], [0.3, 0.6, 0.1]) < 0.5
        colour = "w" if dark else "k"
        ax.text(column, row, label(number), ha="center", va="center", color=colour, **{"size": 9} | style)
