"""What a file keeps beside plain tuples, so that they are read back with their variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmdp.model.names import Names, quoted
from lpmdp.model.valuations import Valuations, Variable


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
