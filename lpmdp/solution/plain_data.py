"""Results as plain data that is valid JSON."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np

from lpmdp.model import MDP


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
    named = {
        heading: np.fromiter(map(jsonable, names), object, len(names))[columns[heading]].tolist()
        for heading, names in (("state", mdp.states), ("action", mdp.actions))
    }
    return {heading: named[heading] if heading in named else jsonable(column) for heading, column in columns.items()}
