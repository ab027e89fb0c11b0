"""lpmdp's own format: a NumPy archive, without pickle, that holds any model exactly."""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Mask, Sparse
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.json_names import dumps, name_from
from lpmdp.model.declarations import declaration, declared
from lpmdp.model.draft import MAX_INDEX, Draft, csr
from lpmdp.model.jump_chain import require_moderate
from lpmdp.model.layouts import checked_indices
from lpmdp.model.logs import MAX_COUNT
from lpmdp.model.mdp import MDP, from_periods
from lpmdp.model.metrics import ByOutcome, ByPeriod, Earnings
from lpmdp.model.names import Names, Pairs, quoted
from lpmdp.model.options import Options
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.pool import Pool
from lpmdp.model.rates import TIME
from lpmdp.model.stages import stages_of

# Version 2 has outcomes in place of transitions. A model with no metric by outcome is written as version 1.
# Version 3 has transitions by period, each stored as in one of those. Version 4 adds rates to one of the first two.
# Version 5 adds counts, a support or intervals to one of the first two.
VERSIONS = (1, 2, 3, 4, 5)
_HEADER = "lpmdp"  # JSON, as an array of bytes
_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, TypeError, LookupError, RuntimeError, OverflowError, OSError)


def write_npz(model: Any, path: Path) -> None:
    """Writes an MDP or a POMDP, uncompressed."""
    mdp = getattr(model, "mdp", model)
    arrays = {"pair_state": mdp.pair_state, "pair_action": mdp.pair_action, "terminal": mdp.terminal}
    arrays |= {f"metric_{number}": values for number, values in enumerate(_paid(mdp).values())}
    arrays |= {f"label_{number}": mask for number, mask in enumerate(mdp.labels.values())}
    arrays |= {"start": mdp.start} if mdp.has_start else {}
    header = {"version": 1, "metrics": list(_paid(mdp)), "labels": list(mdp.labels), "discount": mdp.discount}
    described, moves = _moves(mdp) if mdp.periods is None else _moves_by_period(mdp)
    header |= described
    if (time := mdp.continuous_time) is not None:
        accruing = [name for name in time.accruals if name != TIME]
        header |= {"version": 4, "jump_chain_version": header["version"], "accruals": accruing}
        arrays |= {"rates": time.rates} | {f"accrual_{k}": time.accruals[name] for k, name in enumerate(accruing)}
    if mdp.counts is not None or mdp.uncertainty is not None:
        header |= {"version": 5, "nominal_version": header["version"]}
        arrays |= _matrix_arrays("counts", mdp.counts) | _matrix_arrays("support", mdp.support)
        for name in ("lower", "upper"):
            arrays |= _matrix_arrays(name, getattr(mdp.uncertainty, name, None))
    arrays |= moves | _matrix_arrays("sensor", getattr(model, "sensor", None))
    named = {"state": mdp.states, "action": mdp.actions} | ({} if model is mdp else {"observation": model.observations})
    for kind, names in named.items():
        source = getattr(names, "source", names)
        if (valuations := getattr(names, "valuations", None)) is not None:  # version 0.1.0 reads plain tuples
            header[f"{kind}_fields"], source = declaration(names), valuations
        if valuations is not None and valuations.are_integers:
            records = valuations.records()
            arrays[f"{kind}_names"] = np.column_stack([records[name] for name in names.variables])
        elif isinstance(source, np.ndarray):
            arrays[f"{kind}_names"] = source
        elif isinstance(source, range):
            header[f"{kind}_range"] = [source.start, source.stop, source.step]
        else:
            header[f"{kind}_names"] = list(source)
    write_archive(path, header, arrays)


def write_archive(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    arrays[_HEADER] = np.frombuffer(dumps(header).encode(), np.uint8)
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _paid(mdp: MDP) -> Mapping[str, Floats]:
    """The metrics, or in continuous time their lump sums."""
    return mdp.metrics if mdp.continuous_time is None else mdp.continuous_time.lumps


def _moves(mdp: MDP) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """What a stationary model's transitions add to the header and to the arrays."""
    if by_outcome := list(mdp.outcomes.metrics):
        return {"version": 2, "by_outcome": by_outcome}, _outcome_arrays(mdp)
    return {"version": 1}, _matrix_arrays("transitions", mdp.transitions) | _matrix_arrays("endings", mdp.endings)


def _moves_by_period(mdp: MDP) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """`_moves` for each stage, whose header says under which names its arrays are. A shared one is stored once."""
    stored: dict[int, tuple[str, NDArray[Any]]] = {}
    pool, numbers, stages = Pool(), {}, []
    for number, stage in enumerate(stages_of(mdp)):
        header, arrays = _moves(stage)
        arrays = {name: pool.array(array) for name, array in arrays.items()}
        names = {name: stored.setdefault(id(array), (f"{name}_{number}", array))[0] for name, array in arrays.items()}
        numbers[stage] = number
        stages.append(header | {"arrays": names})
    periods = [numbers[mdp.at(period)] for period in range(mdp.periods or 0)]
    return {"version": 3, "stages": stages, "periods": periods}, dict(stored.values())


def _matrix_arrays(name: str, matrix: Sparse | None) -> dict[str, NDArray[Any]]:
    return {} if matrix is None else {f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}


def _outcome_arrays(mdp: MDP) -> dict[str, NDArray[Any]]:
    outcomes = mdp.outcomes
    arrays: dict[str, NDArray[Any]] = {
        "outcomes_data": outcomes.probability,
        "outcomes_indices": outcomes.next_state,
        "outcomes_indptr": outcomes.offsets,
    }
    if outcomes.ends is not None:
        arrays["outcomes_ends"] = outcomes.ends
    for number, name in enumerate(_paid(mdp)):
        if name in outcomes.metrics:
            arrays[f"outcomes_metric_{number}"] = outcomes.metrics[name]
    return arrays


def read_npz(path: Path, **options: Unpack[Options]) -> Any:
    """The MDP or POMDP in a file that `write_npz` wrote."""
    with opened_archive(path) as (header, arrays):
        if "proof" in header:
            raise ModelError(
                "This file holds a proof, not a model. Open it with read_proof, or give it to lpmdp verify."
            )
        require_version(header, VERSIONS)
        if "periods" in header:
            return _by_period(header, arrays, options)
        draft = _draft(header, arrays)
        n_states, n_actions = len(draft.pairs.states), len(draft.pairs.actions)
        observations = _names("observation", header, arrays) if "sensor_data" in arrays else None
        sensor = observations and _matrix("sensor", arrays, n_actions * n_states, len(observations))
    mdp = MDP(draft, **options)
    if not observations:
        return mdp
    from lpmdp.pomdp import POMDP

    blocks: Any = sensor
    return POMDP(mdp, [blocks[a * n_states : (a + 1) * n_states] for a in range(n_actions)], observations=observations)


def _by_period(header: dict[str, Any], arrays: dict[str, NDArray[Any]], options: Options) -> Any:
    order = checked_indices(header["periods"], "periods", max(len(header["periods"]), 1), len(header["stages"]))
    varying = {name: rows for name, rows in arrays.items() if name.startswith("metric_") and rows.ndim == 2}
    if any(len(rows) != len(order) for rows in varying.values()):
        raise ValueError("a metric has other periods than the transitions")

    def draft_of(part: tuple[int, int], *_: Any) -> Draft:
        stage = header["stages"][part[0]]
        own = {name: arrays[stored].copy() for name, stored in stage["arrays"].items()}
        return _draft(header | stage, arrays | own | {name: rows[part[1]] for name, rows in varying.items()})

    alike = [(number, 0) for number in range(len(header["stages"]))]  # periods with one part are built once
    parts = [(number, period) if varying else alike[number] for period, number in enumerate(order.tolist())]
    return from_periods(parts, draft_of, options)


@contextmanager
def opened_archive(path: Path) -> Iterator[tuple[Any, dict[str, NDArray[Any]]]]:
    """The header and the arrays. Whatever goes wrong in using them is reported as damage to the file."""
    with path.open("rb") as file:
        try:
            arrays = _arrays(zipfile.ZipFile(file), path.stat().st_size)
            yield json.loads(arrays[_HEADER].tobytes()), arrays
        except ModelError:
            raise
        except _DAMAGE as error:
            raise ModelError(f"This is not a whole .npz file from lpmdp ({error!r}). Write it again.") from None


def require_version(header: Any, known: tuple[int, ...]) -> None:
    if header["version"] not in known:
        raise ModelError(
            f"The file has format version {quoted(header['version'])}, and this lpmdp reads up to {known[-1]}. "
            "Upgrade lpmdp."
        )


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
    return declared(names, name_from(header.get(f"{kind}_fields", [])))


def _matrix(name: str, arrays: dict[str, NDArray[Any]], n_rows: int, n_columns: int) -> Sparse:
    data, indptr = arrays[f"{name}_data"].astype(float, copy=False), arrays[f"{name}_indptr"]
    indptr = checked_indices(indptr, f"{name}_indptr", n_rows + 1, len(data) + 1)
    if indptr[-1] != len(data) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"the rows of {name} overlap")
    return csr(
        data, checked_indices(arrays[f"{name}_indices"], f"{name}_indices", len(data), n_columns), indptr, n_columns
    )


def _entries(version: int, arrays: dict[str, NDArray[Any]], n_pairs: int, n_states: int) -> tuple[Sparse, Mask | None]:
    """The matrix of a draft, and which of its entries end the episode."""
    if version > 1:
        matrix, ends = _matrix("outcomes", arrays, n_pairs, n_states), arrays.get("outcomes_ends")
        return matrix, None if ends is None else ends.astype(bool).reshape(len(matrix.data))
    matrix = _matrix("transitions", arrays, n_pairs, n_states)
    if "endings_data" not in arrays:
        return matrix, None
    both = Outcomes.of(matrix, _matrix("endings", arrays, n_pairs, n_states))
    return csr(both.probability, both.next_state, both.offsets, n_states), both.ends


def _draft(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Draft:
    states, actions = _names("state", header, arrays), _names("action", header, arrays)
    terminal = arrays["terminal"].astype(bool).reshape(len(states))
    n_pairs = len(arrays["pair_state"])
    state = checked_indices(arrays["pair_state"], "pair_state", n_pairs, len(states))
    action = checked_indices(arrays["pair_action"], "pair_action", n_pairs, len(actions))
    has_rates = header["version"] == 4
    version = header[{4: "jump_chain_version", 5: "nominal_version"}.get(header["version"], "version")]
    matrix, ends = _entries(version, arrays, n_pairs, len(states))

    def metric(means: NDArray[Any], by_outcome: NDArray[Any] | None = None) -> Earnings | ByOutcome:
        rows, arrival = means.astype(float, copy=False).reshape(n_pairs), None
        if terminal.any():
            arrival = np.zeros(len(states))
            arrival[state] = rows
            arrival[~terminal] = 0
        if by_outcome is None:
            return Earnings(rows, arrival)
        return ByOutcome(by_outcome.astype(float, copy=False).reshape(len(matrix.data)), arrival)

    metrics: dict[str, Any] = {}
    for number, name in enumerate(header["metrics"]):
        parts = [arrays[f"metric_{number}"]]
        if version > 1 and name in header["by_outcome"]:
            parts.append(arrays[f"outcomes_metric_{number}"])
        seasonal = parts[0].ndim == 2 and parts[0].size
        periods = [metric(*period) for period in zip(*parts, strict=True)] if seasonal else None
        metrics[str(name)] = metric(*parts) if periods is None else ByPeriod(tuple(periods))
    draft = Draft(
        matrix,
        Pairs(states, actions, state, action),
        metrics,
        {str(name): arrays[f"label_{number}"].astype(bool) for number, name in enumerate(header["labels"])},
        start=arrays["start"].reshape(len(states)) if "start" in arrays else None,
        terminal=terminal,
        ends=ends,
        discount=header["discount"],
        by_outcome=version > 1,
    )
    if has_rates:
        draft.total_rates = arrays["rates"].astype(float).reshape(n_pairs)
        draft.accruals = {str(name): metric(arrays[f"accrual_{k}"]) for k, name in enumerate(header["accruals"])}
        require_moderate(draft, draft.total_rates)
    if header["version"] == 5:
        _add_uncertainty(draft, arrays)
    return draft


def _add_uncertainty(draft: Draft, arrays: dict[str, NDArray[Any]]) -> None:
    counts, support, lower, upper = (
        _matrix(name, arrays, *draft.matrix.shape) if f"{name}_data" in arrays else None
        for name in ("counts", "support", "lower", "upper")
    )
    if counts is not None:
        if not ((counts.data >= 0) & (counts.data <= MAX_COUNT) & (counts.data == counts.data.round())).all():
            raise ValueError("the counts are not whole numbers")
        draft.counts, draft.support = counts.astype(np.int64), None if support is None else support.astype(bool)
    if (lower is None) != (upper is None):
        raise ValueError("the intervals lack one end")
    draft.bounds = None if lower is None else (lower, upper)
