"""Writes DRN that Storm reads, with comments that let lpmdp read back the same model."""

import gzip
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.drn import INITIAL, UNNAMED
from lpmdp.io.drn_header import MAX_LINE, MAX_REWARD_MODELS, NOTE
from lpmdp.io.json_names import dumps
from lpmdp.model.mdp import MDP

_BLOCK = 200_000  # transitions turned into text at once
_NOTE_ITEMS = 1000  # in one comment line


def write_drn(mdp: MDP, path: Path) -> None:
    """Writes a terminal state as a loop that earns nothing, and labels each state where it may start ``init``."""
    if mdp.endings is not None:
        raise ModelError("DRN cannot hold transitions that end the episode in an ordinary state. Use .npz or a table.")
    if len(mdp.metrics) > MAX_REWARD_MODELS:
        raise ModelError(f"lpmdp reads at most {MAX_REWARD_MODELS} metrics from DRN. Use .npz or a table.")
    ended = mdp.terminal[mdp.pair_state]
    for name, values in mdp.metrics.items():
        if values[ended].any():
            raise ModelError(f"DRN cannot hold what {name!r} pays on arrival in a terminal state. Use .npz or a table.")
    actions = _tokens(mdp.actions, {UNNAMED})
    words = _tokens([*mdp.metrics, *mdp.labels], {INITIAL})
    metrics, labels = words[: len(mdp.metrics)], words[len(mdp.metrics) :]
    notes: dict[str, Any] = {
        "actions": list(zip(actions, mdp.actions)),
        "metrics": list(zip(metrics, mdp.metrics)),
        "labels": list(zip(labels, mdp.labels)),
        "terminal": np.flatnonzero(mdp.terminal).tolist(),
        "states": [] if mdp.states == range(mdp.n_states) else mdp.states,
        "discount": [] if mdp.discount is None else [mdp.discount],
    }
    notes = {key: items for key, items in notes.items() if items}
    if not mdp.has_start or np.count_nonzero(mdp.start) > 1:
        notes["start"] = mdp.start[mdp.start > 0].tolist() if mdp.has_start else []
    header = "".join(line for key, items in notes.items() for line in _note(key, items, _NOTE_ITEMS))
    header += f"@type: MDP\n@value_type: double\n@parameters\n\n@reward_models\n{''.join(m + ' ' for m in metrics)}\n"
    header += f"@nr_states\n{mdp.n_states}\n@nr_choices\n{mdp.n_pairs}\n@model\n"
    with atomic(path) as temporary, temporary.open("wb") as raw:
        packed = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 3, raw, mtime=0) if packed else raw as file:
            file.write(header.encode())
            for block in _body(mdp, actions, dict(zip([INITIAL, *labels], [mdp.start > 0, *mdp.labels.values()]))):
                file.write(block.encode())


def _tokens(names: Iterable[Any], reserved: set[str]) -> list[str]:
    """A different single word for each name."""
    taken, tokens = set(reserved), []
    for position, name in enumerate(names):
        token = re.sub(r"[^\w.#+-]+", "_", str(name))[:200] or "_"
        while token in taken:
            token += f"_{position}"
        taken.add(token)
        tokens.append(token)
    return tokens


def _note(key: str, items: Any, size: int) -> Iterator[str]:
    for first in range(0, max(len(items), 1), size):
        line = f"{NOTE}{key}: {dumps(items[first : first + size])}\n"
        if len(line) <= MAX_LINE:
            yield line
        elif size > 1:
            yield from _note(key, items[first : first + size], size // 10)
        else:
            raise ModelError(f"A name among the {key} is too long for a line of a DRN file. Use .npz.")


def _texts(values: Floats, after: str) -> NDArray[Any]:
    """Each number's shortest exact text, worked out once for each different one."""
    found, codes = np.unique(values, return_inverse=True)
    return np.array([repr(value).removesuffix(".0") + after for value in found.tolist()], object)[codes]


def _body(mdp: MDP, actions: list[str], labels: dict[str, Any]) -> Iterator[str]:
    matrix, offsets, n_metrics = mdp.transitions, mdp.dynamics.offsets, len(mdp.metrics)
    targets = np.array([f"\t\t{state} : " for state in range(mdp.n_states)], object)
    openings = np.array([f"\taction {token}{' [' if n_metrics else chr(10)}" for token in actions], object)
    zeros = f" [{', '.join('0' * n_metrics)}]" if n_metrics else ""
    cuts = matrix.indptr[offsets].searchsorted(np.arange(_BLOCK, matrix.nnz, _BLOCK))
    bounds = np.unique([0, *cuts, mdp.n_states]).tolist()
    for first, end in zip(bounds, bounds[1:]):  # noqa: RUF007
        rows = slice(offsets[first], offsets[end])
        states = np.array([f"state {state}{zeros}" for state in range(first, end)], object)
        for token, mask in labels.items():
            states[mask[first:end]] += " " + token
        choices = openings[mdp.pair_action[rows]]
        for number, values in enumerate(mdp.metrics.values(), 1):
            choices += _texts(values[rows], "]\n" if number == n_metrics else ", ")
        pair_state = mdp.pair_state[rows]
        choices[mdp.terminal[pair_state]] += targets[pair_state[mdp.terminal[pair_state]]] + "1\n"
        leading = offsets[first:end] - offsets[first]
        choices[leading] = states + "\n" + choices[leading]
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        moves = slice(indptr[0], indptr[-1])
        pieces = np.column_stack([targets[matrix.indices[moves]], _texts(matrix.data[moves], "\n")]).ravel()
        yield "".join(np.insert(pieces, 2 * (indptr[:-1] - indptr[0]), choices).tolist())
