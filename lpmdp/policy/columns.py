"""A policy as the columns of a table, with a row for each component, memory, period and pair."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.errors import UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.columns import heading_key
from lpmdp.model.names import Names
from lpmdp.model.valuations import Variable
from lpmdp.policy import AnyPolicy, Mixture

DECIDED = "decided:"  # heads the column of an event that the policy remembers
_MOST_ROWS = 50_000_000  # some 3 GB
# The headings that results have, as `heading_key` leaves them.
_RESERVED = (
    *("state", "action", "nextstate", "probability", "period", "component", "weight"),
    *("occupancy", "q", "value", "bias", "episode", "step", "vector"),
)


def policy_columns(policy: AnyPolicy, periods: int | None) -> dict[str, Any]:
    """New arrays that say what is played when. States and actions are given by their positions."""
    mdp, layers = policy.mdp, policy.layers
    shape = len(layers.weights), 1 << len(layers.events), periods or 1, mdp.n_pairs
    if (size := np.prod(shape, dtype=float)) > _MOST_ROWS:
        raise UnsupportedError(
            f"The table would have {size:,.0f} rows, past the limit of {_MOST_ROWS:,}. "
            "Use the arrays, such as policy.at(period).pair_probabilities, or a shorter horizon."
        )

    def along(axis: int, values: Any) -> Any:
        return np.broadcast_to(np.reshape(values, (-1, *[1] * (3 - axis))), shape).flatten()

    columns: dict[str, Any] = {}
    if isinstance(policy, Mixture):
        columns |= {"component": along(0, np.arange(shape[0])), "weight": along(0, layers.weights)}
    for bit, event in enumerate(layers.events):
        columns[f"{DECIDED}{event}"] = along(1, np.arange(shape[1]) >> bit & 1 > 0)
    if periods is not None:
        columns["period"] = along(2, np.arange(periods))
    columns |= {"state": along(3, mdp.pair_state), "action": along(3, mdp.pair_action)}
    columns["probability"] = np.concatenate(
        [np.broadcast_to(layer.pair_probabilities, shape[2:]).ravel() for layer in layers.flat]
    )
    return columns


def named_frame(mdp: MDP, columns: dict[str, Any]) -> Any:
    """The columns as a DataFrame, with names in place of the positions of states and actions, and their variables."""
    import pandas as pd

    return pd.DataFrame(named_columns(mdp, columns, name_column, _variable_column), copy=False)


def named_columns(
    mdp: MDP,
    columns: Mapping[str, Any],
    of_names: Callable[[Names, Ints], Any],
    of_variable: Callable[[Variable, Ints], Any],
) -> dict[str, Any]:
    """What these functions make of the positions of states and actions. Each is followed by its variables."""
    axes, headings = {"state": mdp.states, "action": mdp.actions, "next_state": mdp.states}, variable_headings(mdp)
    named = {}
    for kind, column in columns.items():
        named[kind] = of_names(axes[kind], column) if kind in axes else column
        for variable, heading in headings.get(kind, {}).items():
            named[heading] = of_variable(axes[kind].variable(variable), column)
    return named


def variable_headings(mdp: MDP) -> dict[str, dict[str, str]]:
    """The heading of each variable of the state and the action: its name, or as in ``state:value`` if that is taken."""
    taken = set(_RESERVED)
    headings: dict[str, dict[str, str]] = {}
    for kind, names in (("state", mdp.states), ("action", mdp.actions)):
        headings[kind] = {name: f"{kind}:" * (heading_key(name) in taken) + name for name in names.variables}
        taken.update(map(heading_key, names.variables))
    return headings


def _variable_column(variable: Variable, positions: Ints) -> Any:
    """Text is categorical, so that it sorts in its own order."""
    import pandas as pd

    if all(type(value) is str for value in variable.values):
        return pd.Categorical.from_codes(variable.codes[positions], list(variable.values))
    return variable.array[variable.codes[positions]]


def name_column(names: Names, positions: Ints) -> Any:
    """The names at these positions, as a column of a DataFrame."""
    import pandas as pd

    if isinstance(span := names.values, range):
        return span.start + span.step * positions.astype(np.int64)
    boxed = pd.Series(np.fromiter(names, object, len(names)), dtype=object)
    return (boxed.infer_objects() if len(set(map(type, names))) == 1 else boxed).take(positions).reset_index(drop=True)
