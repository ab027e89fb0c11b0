"""What a file keeps beside plain tuples, so that they are read back with their variables."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.model.cells import distinct
from lpmdp.model.headings import VARIABLES
from lpmdp.model.names import Names, quoted
from lpmdp.model.valuations import Valuations, Variable

LONGEST = 1 << 16  # characters of a declaration in a table's cell


def declaration(names: Names) -> tuple[Any, ...]:
    """Each variable's name, or ``(name, values)`` where its values are not simply ascending numbers."""
    variables = {} if names.valuations is None else names.valuations.variables
    return tuple(
        name if own.is_numeric and (own.array[1:] > own.array[:-1]).all() else (name, tuple(own.values))
        for name, own in variables.items()
    )


def declared(names: Names, given: Sequence[Any]) -> Names:
    """The same tuples with the variables of a `declaration`. Raises ``ValueError`` if it does not fit them."""
    if not given:
        return names
    entries = [(entry, None) if isinstance(entry, str) else entry for entry in given]
    orders = dict(entry for entry in entries if isinstance(entry, tuple) and len(entry) == 2)
    if len(orders) < len(entries) or not all(
        isinstance(name, str) and name and isinstance(values, tuple | None) for name, values in orders.items()
    ):
        raise ValueError(f"{quoted(given)} does not give each variable a name of its own")
    source = names.source
    if isinstance(source, np.ndarray) and source.shape[1:] == (len(orders),):
        found = dict(zip(orders, map(Variable.of, source.T)))
    else:
        for name in (name for name in names if not isinstance(name, tuple) or len(name) != len(orders)):
            raise ValueError(f"the {names.kind} {quoted(name)} is not a tuple of {', '.join(orders)}")
        found = Valuations.of_tuples(orders, names).variables
    variables = {name: own.ordered(values) if (values := orders[name]) else own for name, own in found.items()}
    return Names(names.kind, Valuations(variables))


def declared_in_table(names: Names, cells: Any) -> Names:
    """`declared` by a table's column, if it has that: one cell holds the declaration, as Python writes it."""
    given = [] if cells is None else [cell for cell in distinct(cells)[1] if cell is not None]
    try:
        if len(given) > 1:
            raise ValueError(f"it holds both {quoted(given[0])} and {quoted(given[1])}")
        return declared(names, _parsed(given[0])) if given else names
    except (ValueError, TypeError) as error:
        raise ModelError(
            f"The column {VARIABLES[names.kind]!r} does not fit the table: {error}. Name the variables in one of its "
            "cells, as in ('stock', 'due'), or remove it."
        ) from None


def _parsed(cell: Any) -> tuple[Any, ...]:
    if isinstance(cell, str):
        if len(cell) > LONGEST:
            raise ValueError(f"its text is past the limit of {LONGEST:,} characters")
        if all(map(str.isidentifier, words := [word.strip() for word in cell.strip("(,)").split(",")])):
            return tuple(words)
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell)
    if not isinstance(cell, tuple):
        raise ValueError(f"{quoted(cell)} is not a tuple")
    return cell
