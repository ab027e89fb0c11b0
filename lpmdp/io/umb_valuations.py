"""The values of state variables, as UMB packs them: bit after bit, in a record of whole bytes for each state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.errors import ModelError

MAX_VARIABLES = 2000
_DEFAULT_BITS = {"bool": 1, "rational": 128}  # any other type has 64


def variables_of(layout: list[Any], content: NDArray[np.uint8], n_states: int) -> dict[str, NDArray[Any]]:
    """The boolean and integer variables of up to 64 bits that every state has."""
    if len(layout) > MAX_VARIABLES:
        raise ModelError(f"The states have over {MAX_VARIABLES:,} variables. Export the model without valuations.")
    sizes = [entry.get("padding") or _bits(entry["type"]) + bool(entry.get("is-optional")) for entry in layout]
    if min(sizes, default=1) < 1 or sum(sizes) * n_states != 8 * len(content) or sum(sizes) % 8:
        raise ValueError("the valuations do not have the size that the index gives them")
    by_byte = np.ascontiguousarray(content.reshape(n_states, -1).T)
    variables, first = {}, 0
    for entry, size in zip(layout, sizes):
        kind = None if "padding" in entry or entry.get("is-optional") else entry["type"]["type"]
        if kind in ("bool", "int", "uint") and size <= 64:
            variables[str(entry["name"])] = _values(_field(by_byte, first, size), kind, size, entry.get("offset") or 0)
        first += size
    return variables


def layout_of(array: NDArray[Any]) -> list[dict[str, Any]]:
    """The description under which the bytes of a structured array are valuations."""
    kinds = {"b": "bool", "i": "int", "u": "uint"}
    fields = ((name, array.dtype[name]) for name in array.dtype.names or ())
    return [{"name": name, "type": {"type": kinds[own.kind], "size": 8 * own.itemsize}} for name, own in fields]


def _bits(declared: Any) -> Any:
    return declared.get("size") or _DEFAULT_BITS.get(declared["type"], 64)


def _field(by_byte: NDArray[np.uint8], first: int, size: int) -> NDArray[Any]:
    """These bits of each record, in the narrowest unsigned type that holds them."""
    dtype = np.min_scalar_type((1 << size) - 1)
    lowest, shift = divmod(first, 8)
    field = (by_byte[lowest] >> shift).astype(dtype, copy=False)
    for byte in range(lowest + 1, (first + size + 7) // 8):
        field |= by_byte[byte].astype(dtype) << (8 * byte - first)
    return np.asarray(field & ((1 << size) - 1))


def _values(field: NDArray[Any], kind: str, size: int, offset: int) -> NDArray[Any]:
    if kind == "bool":
        return np.asarray(field != 0)
    if kind == "int":
        spare = 8 * field.itemsize - size
        field = (field << spare).view(f"i{field.itemsize}") >> spare
    return field.astype(np.int64) + offset if offset else field
