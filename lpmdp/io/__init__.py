"""Model files. The suffix chooses the format."""

import importlib
import os
from inspect import signature
from pathlib import Path
from typing import Any

from lpmdp.errors import ModelError
from lpmdp.io.recipes import recipe_for
from lpmdp.model import MDP
from lpmdp.model.options import require_options

__all__ = ["read", "write"]

# The modules load on first use: (reader's module, writer's module if there is one, what follows read_ and write_).
_Format = tuple[str, str | None, str]
_TABLE: _Format = ("tables", "tables", "table")
_DRN: _Format = ("drn", "drn_writer", "drn")
_UMB: _Format = ("umb", "umb_writer", "umb")
_NPZ: _Format = ("npz", "npz", "npz")
_FORMATS: dict[str, _Format] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".xlsx", ".parquet"], _TABLE),
    **dict.fromkeys([".drn", ".drn.gz"], _DRN),
    ".umb": _UMB,
    ".tra": ("tra", None, "tra"),
    **dict.fromkeys([".prism", ".nm", ".pm", ".jani"], ("prism", None, "prism")),
    **dict.fromkeys([".mdp", ".pomdp"], ("cassandra", "cassandra", "cassandra")),
    ".npz": _NPZ,
}


def read(path: str | os.PathLike[str], **options: Any) -> Any:
    """The model in a file: an `MDP`, or a ``POMDP`` if the file has observations.

    Parameters
    ----------
    path
        A table (``.csv``, ``.tsv``, ``.txt``, ``.xlsx``, ``.parquet``), a model checker's file (``.drn``,
        ``.drn.gz``, ``.umb``, ``.tra``, ``.prism``, ``.nm``, ``.pm``, ``.jani``), a Cassandra file (``.mdp``,
        ``.pomdp``) or lpmdp's own ``.npz``.
    **options
        ``metrics``, ``labels``, ``start``, ``terminal``, ``discount`` and ``normalize``, as for `MDP`; they add to
        what the file holds, or override it.
        A table also takes ``columns``, ``sheet``, ``encoding``, ``decimal``, ``ignore``
        and ``exact_names``. With ``counts=True``, or with ``count`` in place of ``probability``, it is a log as for
        `MDP.from_counts`, and takes ``support``.
        The PRISM language and JANI take ``constants`` and ``max_states``.

    Raises
    ------
    ModelError
        If the file cannot be read or holds no valid model. The message names the line.
    """
    path, (module, _, name) = _format(path, writing=False)
    try:
        if path.exists() and not path.is_file():
            raise ModelError("This is not an ordinary file.")
        reader = _function(module, f"read_{name}")
        own = [key for key, given in signature(reader).parameters.items() if given.kind == given.KEYWORD_ONLY]
        if "counts" not in own and options.keys() & {"counts", "support"}:
            raise ModelError("counts=True and `support` are for a log in a table. Leave them out for this file.")
        require_options(options, own)
        support = options.get("support")
        if isinstance(support, str | os.PathLike) and _format(support, writing=False)[1] is not _TABLE:
            options["support"] = read(support)
        return reader(path, **options)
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
    path, kind = _format(path, writing=True)
    if mdp.continuous_time is not None and kind not in (_TABLE, _NPZ):
        raise ModelError(f"{path.name} cannot hold rates. Use .npz or a table.")
    without = "or write mdp.nominal() to leave them out"
    if mdp.counts is not None and kind is not _NPZ:
        raise ModelError(f"{path.name} cannot hold the model's counts. Use .npz, {without}.")
    if mdp.uncertainty is not None and kind not in (_DRN, _UMB, _NPZ):
        raise ModelError(f"{path.name} cannot hold the model's intervals. Use .npz, .umb or .drn, {without}.")
    if mdp.periods is not None:
        if kind not in (_TABLE, _NPZ):
            raise ModelError(f"{path.name} cannot hold transitions that change by period. Use .npz or a table.")
    elif kind in (_TABLE, _DRN, _UMB):
        if model is not mdp:
            raise ModelError(f"{path.name} cannot hold observations. Use .pomdp or .npz, or write the model's .mdp.")
        for name in (name for name, values in mdp.metrics.items() if values.ndim > 1):
            raise ModelError(f"{path.name} cannot hold {name!r}, which changes by period. Use .npz.")
    _function(str(kind[1]), f"write_{kind[2]}")(model, path)


def _format(given: Any, writing: bool) -> tuple[Path, _Format]:
    if not isinstance(given, str | os.PathLike):
        raise ModelError(f"Give the path of a file, not a {type(given).__name__}.")
    path = Path(os.path.expanduser(given))
    formats = {suffix: kind for suffix, kind in _FORMATS.items() if kind[1] or not writing}
    for suffix, kind in formats.items():
        if path.name.lower().endswith(suffix):
            return path, kind
    if not writing and (recipe := recipe_for(path)):
        raise ModelError(recipe)
    fault = (
        "is that of a format that lpmdp only reads" if path.suffix.lower() in _FORMATS else "does not show the format"
    )
    other = "" if writing else " If the file is packed, or in another format, unpack or export it first."
    raise ModelError(f"The name {path.name!r} {fault}. End it with one of {', '.join(formats)}.{other}")


def _function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
