"""Model files. The suffix chooses the format."""

import importlib
import os
from pathlib import Path
from typing import Any

from lpmdp.errors import ModelError
from lpmdp.model import MDP

__all__ = ["read", "write"]

# The modules load on first use: (reader's module, writer's module, what follows read_ and write_).
_TABLE = ("tables", "tables", "table")
_DRN = ("drn", "drn_writer", "drn")
_CASSANDRA = ("cassandra", "cassandra", "cassandra")
_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".xlsx", ".parquet"], _TABLE),
    **dict.fromkeys([".drn", ".drn.gz"], _DRN),
    **dict.fromkeys([".mdp", ".pomdp"], _CASSANDRA),
    ".npz": ("npz", "npz", "npz"),
}


def read(path: str | os.PathLike[str], **options: Any) -> Any:
    """The model in a file: an `MDP`, or a ``POMDP`` if the file has observations.

    Parameters
    ----------
    path
        A table (``.csv``, ``.tsv``, ``.txt``, ``.xlsx``, ``.parquet``), a DRN file (``.drn``, ``.drn.gz``), a
        Cassandra file (``.mdp``, ``.pomdp``) or lpmdp's own ``.npz``.
    **options
        ``metrics``, ``labels``, ``start``, ``terminal``, ``discount`` and ``normalize``, as for `MDP`; they add to
        what the file holds, or override it.
        A table also takes ``columns``, ``sheet``, ``encoding``, ``decimal``, ``ignore``
        and ``exact_names``.

    Raises
    ------
    ModelError
        If the file cannot be read or holds no valid model. The message names the line.
    """
    path, (module, _, name) = _format(path)
    try:
        if path.exists() and not path.is_file():
            raise ModelError("This is not an ordinary file.")
        return _function(module, f"read_{name}")(path, **options)
    except OSError as error:
        raise ModelError(f"{path}: The file cannot be read: {error.strerror or error}.") from error
    except ModelError as error:
        if path.name not in str(error):
            error.args = (f"{path}: {error}",)
        raise


def write(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes an `MDP` or a ``POMDP`` in the format that the suffix names. A failure leaves an old file whole.

    Raises
    ------
    ModelError
        If the format cannot hold part of the model. ``.npz`` holds everything.
    """
    if hasattr(model, "criterion"):
        raise ModelError(f"write takes a model, not a {type(model).__name__}. Use write_result(result, path).")
    mdp = model.mdp if hasattr(model, "observations") else model
    if not isinstance(mdp, MDP):
        raise ModelError(f"write takes a model and then a path, but the model is a {type(model).__name__}.")
    path, kind = _format(path)
    if kind in (_TABLE, _DRN):
        if model is not mdp:
            raise ModelError(f"{path.name} cannot hold observations. Use .pomdp or .npz, or write the model's .mdp.")
        for name in (name for name, values in mdp.metrics.items() if values.ndim > 1):
            raise ModelError(f"{path.name} cannot hold {name!r}, which changes by period. Use .npz.")
    _function(kind[1], f"write_{kind[2]}")(model, path)


def _format(given: Any) -> tuple[Path, tuple[str, str, str]]:
    if not isinstance(given, str | os.PathLike):
        raise ModelError(f"Give the path of a file, not a {type(given).__name__}.")
    path = Path(os.path.expanduser(given))
    for suffix, kind in _FORMATS.items():
        if path.name.lower().endswith(suffix):
            return path, kind
    raise ModelError(f"The name {path.name!r} does not show the format. End it with one of {', '.join(_FORMATS)}.")


def _function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
