"""Writes UMB, with notes that let lpmdp read back the same model."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lpmdp.arrays import Mask
from lpmdp.io import umb
from lpmdp.io.archives import write_archive
from lpmdp.io.explicit import INITIAL
from lpmdp.io.json_names import dumps
from lpmdp.io.notes import Export
from lpmdp.io.umb_valuations import layout_of
from lpmdp.model.draft import starts
from lpmdp.model.mdp import MDP

_DOUBLE, _BOOL = {"type": "double", "size": 64}, {"type": "bool", "size": 1}
_INTERVAL = {"type": "double-interval", "size": 128}


def write_umb(mdp: MDP, path: Path) -> None:
    """Writes metrics as rewards on choices or on branches, and states whose variables are integers as valuations.

    Outcomes that share a next state become one branch, since Storm refuses two that pay differently.
    """
    files = _files(mdp, Export.of(mdp, "UMB"))
    write_archive(path, ((name, io.BytesIO(content)) for name, content in files))


def _files(mdp: MDP, export: Export) -> Iterator[tuple[str, Any]]:
    branches, ended = export.branches, mdp.terminal[mdp.pair_state]
    labels, notes = dict(export.labels), dict(export.notes)
    initial, loops = labels.pop(INITIAL), branches.offsets[:-1][ended]
    index = _index(mdp, export, len(branches.target) + len(loops))
    own = mdp.states.valuations
    valuations = own.records() if own is not None and own.are_integers else None
    if valuations is not None:
        index["valuations"] = {"states": {"unique": True, "classes": [{"variables": layout_of(valuations)}]}}
        del notes["states"], notes["state_variables"]
    yield umb.INDEX, json.dumps(index, indent=1).encode()
    yield umb.CHOICES, mdp.dynamics.offsets.astype("<u8")
    yield umb.STARTS, _bits(initial)
    yield umb.BRANCHES, starts(np.diff(branches.offsets) + ended).astype("<u8")
    yield umb.TARGETS, np.insert(branches.target, loops, mdp.pair_state[ended]).astype("<u8")
    yield umb.PROBABILITIES, np.insert(branches.probability, loops, 1, axis=0).astype("<f8", order="C")
    words = [word.encode() for word in export.actions]
    yield f"{umb.ACTIONS}values.bin", mdp.pair_action.astype("<u4")
    yield f"{umb.ACTIONS}string-mapping.bin", starts(np.array(list(map(len, words)))).astype("<u8")
    yield f"{umb.ACTIONS}strings.bin", b"".join(words)
    for number, (name, means) in enumerate(mdp.metrics.items()):
        values = np.insert(branches.paid(mdp, name), loops, 0) if name in mdp.outcomes.metrics else means
        yield f"annotations/rewards/{_key(number)}/{_paid_on(mdp, name)}/values.bin", values.astype("<f8")
    for number, mask in enumerate(labels.values()):
        yield f"annotations/aps/{_key(number)}/states/values.bin", _bits(mask)
    if valuations is not None:
        yield umb.VALUATIONS, valuations.tobytes()
    yield umb.NOTES, dumps({key: list(items) for key, items in notes.items()}).encode()


def _index(mdp: MDP, export: Export, n_branches: int) -> dict[str, Any]:
    def annotations(kinds: dict[str, str], declared: Any) -> dict[str, Any]:
        numbered = enumerate(kinds.items())
        return {_key(k): {"alias": word, "applies-to": [kind], "type": declared} for k, (word, kind) in numbered}

    groups = {
        "rewards": annotations({word: _paid_on(mdp, name) for word, name in zip(export.metrics, mdp.metrics)}, _DOUBLE),
        "aps": annotations({word: "states" for word in export.labels if word != INITIAL}, _BOOL),
    }
    return {
        "format-version": umb.VERSION,
        "format-revision": 0,
        "file-data": {"tool": "lpmdp"},
        "transition-system": {
            "time": "discrete",
            "#players": 1,
            "#states": mdp.n_states,
            "#initial-states": int(np.count_nonzero(mdp.start)),
            "#choices": mdp.n_pairs,
            "#choice-actions": mdp.n_actions,
            "#branches": n_branches,
            "#branch-actions": 0,
            "#observations": 0,
            "branch-probability-type": _DOUBLE if mdp.uncertainty is None else _INTERVAL,
        },
        "annotations": {group: members for group, members in groups.items() if members},
    }


def _paid_on(mdp: MDP, metric: str) -> str:
    return "branches" if metric in mdp.outcomes.metrics else "choices"


def _key(number: int) -> str:
    """An annotation's identifier. Tools list them in the order of their text."""
    return f"{number:04}"


def _bits(mask: Mask) -> Any:
    return np.packbits(np.pad(mask, (0, -len(mask) % 64)), bitorder="little")
