"""A policy as the columns of a table, with a row for each component, memory, period and pair."""

from typing import Any

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.errors import UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.names import Names
from lpmdp.policy import AnyPolicy, Mixture
from lpmdp.policy.rows import DECIDED

_MOST_ROWS = 50_000_000  # some 3 GB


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
    """The columns as a DataFrame, with names in place of the positions of states and actions."""
    import pandas as pd

    names = {"state": name_column(mdp.states, columns["state"]), "action": name_column(mdp.actions, columns["action"])}
    return pd.DataFrame(columns | names, copy=False)


def name_column(names: Names, positions: Ints) -> Any:
    """The names at these positions, as a column of a DataFrame."""
    import pandas as pd

    if isinstance(span := names.values, range):
        return span.start + span.step * positions.astype(np.int64)
    boxed = pd.Series(np.fromiter(names, object, len(names)), dtype=object)
    return (boxed.infer_objects() if len(set(map(type, names))) == 1 else boxed).take(positions).reset_index(drop=True)
