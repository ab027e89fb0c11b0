"""The groups of flags that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click import option

F = TypeVar("F", bound=Callable[..., Any])


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _only(context: click.Context, flag: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise click.UsageError(f"{flag.opts[0]} is given {len(values)} times. Give it once.")
    return values[0] if values else None


def _discount(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> Any:
    """One number, or one for each name."""
    given: dict[str, list[float]] = {}
    for name, _, number in (text.rpartition("=") for text in values):
        given.setdefault(name.strip(), []).append(click.FLOAT(number, flag, context))
    factors = {name: _only(context, flag, tuple(numbers)) for name, numbers in given.items()}
    if "" in factors and len(factors) > 1:
        raise click.UsageError(
            "Give --discount once for all metrics, or as NAME=G for each that has one, but not both."
        )
    return factors.get("", factors or None)


def _share(text: str) -> float:
    """As in ``0.95`` or ``95%``."""
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def once(*names: str, **settings: Any) -> Callable[[F], F]:
    """An option with one value. Click's own would silently keep the last of two."""
    return option(*names, multiple=True, callback=_only, **settings)


READING = _together(
    option("--terminal", multiple=True, metavar="STATE", help="A state or label that ends the episode. May repeat."),
    option("--label", multiple=True, metavar="NAME=STATES", help="Names a set of states, as in hole=5,7. May repeat."),
    option("--metric", multiple=True, metavar="NAME=X", help="Adds a metric that is X at each step, as in steps=1."),
    option("--metrics", multiple=True, metavar="FILE", help="Adds a table's metrics, or one as NAME=FILE. May repeat."),
    option(
        "--normalize", is_flag=True, help="Divides each row, and the start, by its sum: for counts or rounded rows."
    ),
    option("--normalize-rows", is_flag=True, help="The same, even if a matrix looks transposed."),
    option("--counts", is_flag=True, help="The table is a log, with a row for each transition that was observed."),
    once("--support", metavar="FILE", help="For a log, a table or model of the transitions that can happen at all."),
    option("--nominal", is_flag=True, help="Leaves out the model's counts and intervals."),
    option("--constant", multiple=True, metavar="NAME=X", help="Sets a constant of a PRISM or JANI model. May repeat."),
    once("--max-states", type=int, metavar="N", help="The most states that such a model may have: 20 million."),
    option("--observed", is_flag=True, help="Ignores a POMDP's observations, as if the state were seen."),
    once("--columns", metavar="A,B,C", help="The headings of a table that has none, in order."),
    option("--column", multiple=True, metavar="THEIRS=OURS", help="Renames a table's column. May repeat."),
    once("--metrics-columns", metavar="A,B,C", help="The same for --metrics: all its headings, or THEIRS=OURS,..."),
    option("--sheet", multiple=True, metavar="NAME", help="The sheet of a workbook. May repeat, for several files."),
    once("--encoding", metavar="NAME", help="That of the tables in text, if it is not UTF-8."),
    once("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark, where it is in doubt."),
    option("--ignore", multiple=True, metavar="COLUMN", help="A column of a table that is not a metric. May repeat."),
    option("--exact-names", is_flag=True, help="Takes a table's names as they are: none is a comment or a slip."),
)
MODEL = _together(
    click.argument("file"),
    option("--start", multiple=True, metavar="STATE", help="A state or label to start in, or STATE=P. May repeat."),
    READING,
)
QUESTION = _together(
    option(
        "--discount",
        multiple=True,
        callback=_discount,
        metavar="G",
        help="The discounted sum. By default, the file's own discount. With --horizon, also NAME=G, which may repeat.",
    ),
    once("--horizon", type=int, metavar="N", help="The sum over N decisions, undiscounted without --discount."),
    option("--total", is_flag=True, help="The undiscounted sum for ever."),
    once("--until", metavar="LABEL", help="The sum until a label or state, which must surely be reached."),
    option("--average", is_flag=True, help="The long-run average per step, or with rates per unit of time."),
    once("--per", metavar="METRIC", help="The long-run average per unit of a positive metric, such as days."),
    once("--maximize", "--maximise", "maximize", metavar="NAME", help="The objective. By default, reward."),
    once("--minimize", "--minimise", "minimize", metavar="NAME", help="The objective. By default, cost."),
    option(
        "--limit",
        multiple=True,
        metavar='"NAME <= X"',
        help='Also "P(hole) <= 5%", "labour + 2*parts <= 9" or "late <= 0.1 in each period". May repeat.',
    ),
)
UNCERTAINTY = _together(
    once(
        "--confidence", type=_share, metavar="LEVEL", help="Holds for the true model of a log, with this probability."
    ),
    option("--sequential", is_flag=True, help="Widens --confidence, to hold however the log was gathered."),
    once("--l1", type=float, metavar="RADIUS", help="Holds for all rows within this L1 distance of the model's."),
)
TIME_LIMIT = once("--time-limit", type=float, metavar="SECONDS", help="Gives up after this long.")
JSON = option("--json", "as_json", is_flag=True, help="Prints one JSON object in place of the text.")
FILES = _together(
    once(
        "--output",
        "-o",
        metavar="FILE",
        help="Writes the result (.csv, .tsv, .xlsx, .parquet, .json) or its proof (.npz).",
    ),
    once("--plot", metavar="FILE", help="Draws the result as .png, .svg or .pdf."),
)
