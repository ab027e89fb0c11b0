"""From the flags that lay out a picture to the options of `lpmdp.plot.save`."""

from typing import Any

from lpmdp.cli.loading import Request
from lpmdp.errors import ModelError
from lpmdp.model.names import quoted
from lpmdp.model.spelling import is_spelled
from lpmdp.plot.layout import Axis, Layout


def view_of(flags: dict[str, Any], asked: Request) -> dict[str, Any]:
    """They are checked against the model, so that a slip does not cost a solve."""
    if flags["plot"] is None:
        raise ModelError("--x, --y, --by and --where lay out a picture. Give --plot FILE too.")
    mdp, periods = asked.mdp, asked.criterion.periods
    where: dict[str, list[Any]] = {}
    for name, _, listed in (map(str.strip, text.partition("=")) for text in flags["where"]):
        if not name or not listed:
            raise ModelError(f"--where takes NAME=X, as in month=3, not {quoted(name or listed)}.")
        axis = Layout.of(mdp, periods, x=name).x
        where.setdefault(name, []).extend(value for word in listed.split(",") for value in _values(axis, word.strip()))
    view = {"x": flags["x"], "y": flags["y"], "by": flags["by"], "where": where}
    Layout.of(mdp, periods, **view)
    return view


def _values(axis: Axis, word: str) -> list[Any]:
    low, dots, high = word.partition("..")
    try:
        spans = dots and axis.is_numeric
        found = [v for v in axis.values.tolist() if (float(low) <= v <= float(high) if spans else is_spelled(v, word))]
    except ValueError:
        found = []
    if not found:
        raise ModelError(f"No state has {axis.name}={word}. lpmdp info shows the values of each variable.")
    return found
