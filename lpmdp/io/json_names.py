"""Names as JSON and back, exactly. A list stands for a tuple, since no name is a list."""

import json
from typing import Any

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.model.names import quoted


def dumps(value: Any) -> str:
    """One line of ASCII."""
    return json.dumps(value, default=_tagged, separators=(",", ":"))


def _tagged(name: Any) -> Any:
    if isinstance(name, np.generic):  # inside a named tuple
        return name.item()
    if isinstance(name, frozenset):
        return {"frozenset": sorted(name, key=repr)}
    if isinstance(name, bytes):
        return {"bytes": name.hex()}
    raise ModelError(
        f"A file cannot hold the name {quoted(name)}. Use text, numbers, None, and tuples or frozensets of these."
    )


def name_from(value: Any) -> Any:
    """The name that a parsed JSON value stands for."""
    if isinstance(value, list):
        return tuple([name_from(item) if isinstance(item, list | dict) else item for item in value])
    if isinstance(value, dict):
        return bytes.fromhex(value["bytes"]) if "bytes" in value else frozenset(name_from(value["frozenset"]))
    return value
