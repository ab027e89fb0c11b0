"""Results as plain data that is valid JSON."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.model import MDP
from lpmdp.policy.columns import named_columns


def jsonable(value: Any) -> Any:
    """The value in JSON's own types. Infinities become ``"Infinity"`` and ``"-Infinity"``, and NaN becomes ``None``."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if isfinite(value) else {np.inf: "Infinity", -np.inf: "-Infinity"}.get(value)
    if isinstance(value, list | tuple):
        return list(map(jsonable, value))
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        ready = value.dtype.kind in "biuf" and np.isfinite(value).all()
        return value.tolist() if ready else jsonable(value.tolist())
    return str(value)


def jsonable_columns(mdp: MDP, columns: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of a policy's table as lists, with the names of its states and actions in place of their numbers."""

    def listed(values: Sequence[Any], positions: Ints) -> Any:
        return np.fromiter(map(jsonable, values), object, len(values))[positions].tolist()

    named = named_columns(mdp, columns, listed, lambda own, positions: listed(own.values, own.codes[positions]))
    return {heading: column if isinstance(column, list) else jsonable(column) for heading, column in named.items()}
