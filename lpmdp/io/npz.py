"""lpmdp's own format: a NumPy archive, without pickle, that holds any model exactly."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Sparse
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.json_names import dumps, name_from
from lpmdp.model.draft import MAX_INDEX, Draft, csr
from lpmdp.model.layouts import checked_indices
from lpmdp.model.mdp import MDP, Options
from lpmdp.model.metrics import ByPeriod, Earnings
from lpmdp.model.names import Names, Pairs, quoted

VERSION = 1
_HEADER = "lpmdp"  # JSON, as an array of bytes
_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, TypeError, LookupError, RuntimeError, OverflowError, OSError)


def write_npz(model: Any, path: Path) -> None:
    """Writes an MDP or a POMDP, uncompressed."""
    mdp = getattr(model, "mdp", model)
    arrays = {"pair_state": mdp.pair_state, "pair_action": mdp.pair_action, "terminal": mdp.terminal}
    arrays |= {f"metric_{number}": values for number, values in enumerate(mdp.metrics.values())}
    arrays |= {f"label_{number}": mask for number, mask in enumerate(mdp.labels.values())}
    arrays |= {"start": mdp.start} if mdp.has_start else {}
    matrices = {"transitions": mdp.transitions, "endings": mdp.endings, "sensor": getattr(model, "sensor", None)}
    for name, matrix in matrices.items():
        if matrix is not None:
            arrays |= {f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}
    header = {"version": VERSION, "metrics": list(mdp.metrics), "labels": list(mdp.labels), "discount": mdp.discount}
    named = {"state": mdp.states, "action": mdp.actions} | ({} if model is mdp else {"observation": model.observations})
    for kind, names in named.items():
        source = getattr(names, "source", names)
        if isinstance(source, np.ndarray):
            arrays[f"{kind}_names"] = source
        elif isinstance(source, range):
            header[f"{kind}_range"] = [source.start, source.stop, source.step]
        else:
            header[f"{kind}_names"] = list(source)
    arrays[_HEADER] = np.frombuffer(dumps(header).encode(), np.uint8)
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def read_npz(path: Path, **options: Unpack[Options]) -> Any:
    """The MDP or POMDP in a file that `write_npz` wrote."""
    with path.open("rb") as file:
        try:
            arrays = _arrays(zipfile.ZipFile(file), path.stat().st_size)
            header = json.loads(arrays[_HEADER].tobytes())
            if header["version"] != VERSION:
                raise ModelError(
                    f"The file has format version {quoted(header['version'])}, and this lpmdp reads {VERSION}. "
                    "Upgrade lpmdp."
                )
            draft = _draft(header, arrays)
            n_states, n_actions = len(draft.pairs.states), len(draft.pairs.actions)
            observations = _names("observation", header, arrays) if "sensor_data" in arrays else None
            sensor = observations and _matrix("sensor", arrays, n_actions * n_states, len(observations))
        except ModelError:
            raise
        except _DAMAGE as error:
            raise ModelError(f"This is not a whole .npz file from lpmdp ({error!r}). Write it again.") from None
    mdp = MDP(draft, **options)
    if not observations:
        return mdp
    from lpmdp.pomdp import POMDP

    blocks: Any = sensor
    return POMDP(mdp, [blocks[a * n_states : (a + 1) * n_states] for a in range(n_actions)], observations=observations)


def _arrays(archive: zipfile.ZipFile, size: int) -> dict[str, NDArray[Any]]:
    """Each array, believing no size that the file cannot hold."""
    parts = {part.filename.removesuffix(".npy"): part for part in archive.infolist()}
    if _HEADER not in parts:
        raise ModelError(
            f"lpmdp did not write this archive of {quoted(list(parts))}. Open it with numpy.load and give its arrays "
            "to MDP.from_arrays."
        )
    if sum(part.file_size for part in parts.values()) > size or any(part.compress_type for part in parts.values()):
        raise ModelError("The archive is compressed, or claims more than the file holds. Write it again with lpmdp.")
    arrays = {}
    for name, part in parts.items():
        with archive.open(part) as stream:
            np.lib.format.read_magic(stream)
            try:
                shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            except Exception as error:  # NumPy lets the errors of Python's own parser through
                raise ValueError(f"the array {name} has a bad header") from error
            if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != part.file_size - stream.tell():
                raise ValueError(f"the array {name} is not the numbers that it claims")
            stream.seek(0)
            arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
    return arrays


def _names(kind: str, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Names:
    if f"{kind}_range" in header:
        names = Names(kind, range(*header[f"{kind}_range"]))
    elif f"{kind}_names" in header:
        names = Names.checked(kind, name_from(header[f"{kind}_names"]))
    else:
        source = arrays[f"{kind}_names"]
        rows = source.reshape(len(source), -1)
        ordered = rows[np.lexsort(rows.T[::-1])]
        if source.ndim > 2 or (ordered[1:] == ordered[:-1]).all(axis=1).any():
            raise ValueError(f"the {kind}s have no names of their own")
        names = Names(kind, source)
    if len(names) > MAX_INDEX:
        raise ValueError(f"too many {kind}s")
    return names


def _matrix(name: str, arrays: dict[str, NDArray[Any]], n_rows: int, n_columns: int) -> Sparse:
    data, indptr = arrays[f"{name}_data"].astype(float, copy=False), arrays[f"{name}_indptr"]
    indptr = checked_indices(indptr, f"{name}_indptr", n_rows + 1, len(data) + 1)
    if indptr[-1] != len(data) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"the rows of {name} overlap")
    return csr(
        data, checked_indices(arrays[f"{name}_indices"], f"{name}_indices", len(data), n_columns), indptr, n_columns
    )


def _draft(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Draft:
    states, actions = _names("state", header, arrays), _names("action", header, arrays)
    terminal = arrays["terminal"].astype(bool).reshape(len(states))
    n_pairs = len(arrays["pair_state"])
    state = checked_indices(arrays["pair_state"], "pair_state", n_pairs, len(states))
    action = checked_indices(arrays["pair_action"], "pair_action", n_pairs, len(actions))

    def earnings(values: NDArray[Any]) -> Earnings:
        rows = values.astype(float, copy=False).reshape(n_pairs)
        if not terminal.any():
            return Earnings(rows)
        arrival = np.zeros(len(states))
        arrival[state] = rows
        return Earnings(rows, np.where(terminal, arrival, 0))

    metrics: dict[str, Any] = {}
    for number, name in enumerate(header["metrics"]):
        values = arrays[f"metric_{number}"]
        seasonal = values.ndim == 2 and values.size
        metrics[str(name)] = ByPeriod(tuple(map(earnings, values))) if seasonal else earnings(values)
    return Draft(
        _matrix("transitions", arrays, n_pairs, len(states)),
        Pairs(states, actions, state, action),
        metrics,
        {str(name): arrays[f"label_{number}"].astype(bool) for number, name in enumerate(header["labels"])},
        start=arrays["start"].reshape(len(states)) if "start" in arrays else None,
        terminal=terminal,
        endings=_matrix("endings", arrays, n_pairs, len(states)) if "endings_data" in arrays else None,
        discount=header["discount"],
    )
