"""Writes DRN that Storm reads, with comments that let lpmdp read back the same model."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.archives import write_archive
from lpmdp.io.drn_header import NOTE
from lpmdp.io.intervals import Branches
from lpmdp.io.notes import Export, comments
from lpmdp.model.mdp import MDP

_BLOCK = 200_000  # transitions turned into text at once


def write_drn(mdp: MDP, path: Path) -> None:
    """Writes a terminal state as a loop that earns nothing, and labels each state where it may start ``init``."""
    export = Export.of(mdp, "DRN")
    for name in () if mdp.uncertainty is None else mdp.outcomes.metrics:
        raise ModelError(
            f"DRN holds only each pair's mean of {name!r}, but within intervals that mean moves. Use .umb or .npz."
        )
    if path.suffix.lower() != ".gz":
        with atomic(path) as temporary, temporary.open("wb") as file:
            file.writelines(text.encode() for text in _text(mdp, export))
        return
    with tempfile.TemporaryFile() as unpacked:  # Storm wants a tar, which states the size of a file before it
        unpacked.writelines(text.encode() for text in _text(mdp, export))
        write_archive(path, [(path.stem, unpacked)])


def _text(mdp: MDP, export: Export) -> Iterator[str]:
    yield from comments(export.notes, NOTE)
    yield f"@type: MDP\n@value_type: double{'' if mdp.uncertainty is None else '-interval'}\n@parameters\n\n"
    yield f"@reward_models\n{''.join(name + ' ' for name in export.metrics)}\n"
    yield f"@nr_states\n{mdp.n_states}\n@nr_choices\n{mdp.n_pairs}\n@model\n"
    yield from _body(mdp, export.branches, export.actions, export.labels)


def _texts(values: Floats, after: str) -> NDArray[Any]:
    """Each number's shortest exact text, worked out once for each different one. A row is an interval."""
    if values.ndim > 1:
        return np.asarray("[" + _texts(values[:, 0], ", ") + _texts(values[:, 1], "]" + after))
    found, codes = np.unique(values, return_inverse=True)
    return np.array([repr(value).removesuffix(".0") + after for value in found.tolist()], object)[codes]


def _body(mdp: MDP, branches: Branches, actions: list[str], labels: dict[str, Any]) -> Iterator[str]:
    offsets, n_metrics = mdp.dynamics.offsets, len(mdp.metrics)
    targets = np.array([f"\t\t{state} : " for state in range(mdp.n_states)], object)
    openings = np.array([f"\taction {token}{' [' if n_metrics else chr(10)}" for token in actions], object)
    zeros = f" [{', '.join('0' * n_metrics)}]" if n_metrics else ""
    cuts = branches.offsets[offsets].searchsorted(np.arange(_BLOCK, len(branches.target), _BLOCK))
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
        indptr = branches.offsets[rows.start : rows.stop + 1]
        moves = slice(indptr[0], indptr[-1])
        pieces = np.column_stack([targets[branches.target[moves]], _texts(branches.probability[moves], "\n")]).ravel()
        yield "".join(np.insert(pieces, 2 * (indptr[:-1] - indptr[0]), choices).tolist())
