"""Stores a proof in a NumPy archive, without pickle.

The header holds the proof's fields as nested JSON, in which each array is the name of an entry of the archive.
"""

import os
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.io.npz import opened_archive, require_version, write_archive
from lpmdp.quantities import Event
from lpmdp.verify.proof import Proof, RobustProof

_KINDS = {1: Proof, 2: RobustProof}  # by version
VERSIONS = tuple(_KINDS)
_ARRAY_TYPES: dict[Any, type] = {Floats: np.float64, Ints: np.int64, Mask: np.bool_}


def write_proof(proof: Proof | RobustProof, path: str | os.PathLike[str]) -> None:
    names: dict[int, str] = {}  # an array that the proof holds twice is stored once
    arrays: dict[str, NDArray[Any]] = {}

    def encoded(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = names.setdefault(id(value), f"array_{len(names)}")
            arrays[name] = value
            return name
        if is_dataclass(value):
            return {field.name: encoded(getattr(value, field.name)) for field in fields(value)}
        return list(map(encoded, value)) if isinstance(value, tuple) else value

    write_archive(path, {"version": 1 + isinstance(proof, RobustProof), "proof": encoded(proof)}, arrays)


def read_proof(path: str | os.PathLike[str]) -> Proof | RobustProof:
    """The proof in an ``.npz`` file that `write_result` wrote. Nothing in it is believed until it is verified."""
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Give the path of a file, not a {type(path).__name__}.")
    if Path(path).suffix.lower() != ".npz":
        raise ModelError(f"{Path(path).name} is not a proof. A proof is a solution that was written as .npz.")
    try:
        with opened_archive(Path(path).expanduser()) as (header, arrays):
            if "proof" not in header:
                raise ModelError("This file holds a model, not a proof. A proof comes from writing a solution as .npz.")
            require_version(header, VERSIONS)
            proof: Proof | RobustProof = _decoded(_KINDS[header["version"]], header["proof"], arrays)
            return proof
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except ModelError as error:
        raise ModelError(f"{Path(path).name}: {error}") from None


def _decoded(kind: Any, stored: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """The value of this type. It raises a `TypeError`, `ValueError` or `LookupError` if something else is stored."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (present,) = set(arguments) - {NoneType}
        return None if stored is None else _decoded(present, stored, arrays)
    if kind in _ARRAY_TYPES:
        return arrays[stored].astype(_ARRAY_TYPES[kind], casting="safe", copy=False)
    if kind is Event:
        return Event(*_decoded(tuple[str, str | None], stored, arrays))
    if origin is tuple:
        kinds = arguments[:1] * len(stored) if arguments[-1] is ... else arguments
        return tuple(_decoded(*item, arrays) for item in zip(kinds, stored, strict=True))
    if origin is Literal:
        return arguments[arguments.index(stored)]
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{field.name: _decoded(field.type, stored[field.name], arrays) for field in fields(kind)})
    if type(stored) is not kind:
        raise TypeError(f"expected {kind.__name__}, but found {type(stored).__name__}")
    return stored
