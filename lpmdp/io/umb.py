"""Reads UMB, the binary format that Storm, PRISM and Modest share: a tar of ``index.json`` and plain arrays."""

import json
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.io.archives import members, unpacked
from lpmdp.io.explicit import INITIAL, Explicit, Rewards, check_counts, unused
from lpmdp.io.intervals import uncertain_reward
from lpmdp.io.json_names import name_from
from lpmdp.io.notes import apply_notes, fitting
from lpmdp.io.umb_valuations import variables_of
from lpmdp.model.draft import MAX_INDEX, Draft
from lpmdp.model.mdp import MDP
from lpmdp.model.names import quoted
from lpmdp.model.options import Options

VERSION = 1
INDEX, NOTES = "index.json", "lpmdp-notes.json"
CHOICES, BRANCHES = "state-to-choices.bin", "choice-to-branches.bin"
TARGETS, PROBABILITIES = "branch-to-target.bin", "branch-to-probability.bin"
STARTS, ACTIONS, VALUATIONS = "state-is-initial.bin", "actions/choices/", "valuations/states/valuations.bin"
MAX_INDEX_BYTES = 16 << 20
MAX_RATIONAL_BITS = 1 << 16
_CHUNK = 1 << 18  # bytes that are unpacked at a time, and so stay in the processor's cache
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def read_umb(path: Path, **options: Unpack[Options]) -> MDP:
    """The MDP or Markov chain in a ``.umb`` file."""
    return MDP(draft_from_umb(path), **options)


def draft_from_umb(path: Path, without: Iterable[str] = ()) -> Draft:
    """Its states are named by their valuations, if those tell them apart. ``without`` lists labels and variables."""
    try:
        with unpacked(path) as stream:
            files = {name: _content(name, size, part) for name, size, part in members(stream, path.stat().st_size)}
        if INDEX not in files:
            raise ModelError(f"The archive has no {INDEX}, so it is not a UMB file.")
        model = _Archive(files).explicit()
        for name in without:
            model.labels.pop(name, None)
            model.variables.pop(name, None)
        draft = model.with_loops().draft()
        notes = json.loads(files[NOTES].tobytes()) if NOTES in files else {}
        notes = {key: list(name_from(items)) for key, items in notes.items()}
    except ModelError:
        raise
    except _DAMAGE as error:
        raise ModelError(f"This is not a whole UMB file ({error!r:.200}). Export it again.") from None
    with fitting(f"notes in {NOTES}"):
        apply_notes(draft, notes)
    return draft


def _content(name: str, size: int, part: IO[bytes]) -> NDArray[Any]:
    """A file's bytes. Positions are narrowed to 32 bits as they arrive, which halves the memory that they take."""
    if name == INDEX and size > MAX_INDEX_BYTES:
        raise ModelError(f"The {INDEX} is past the limit of {MAX_INDEX_BYTES >> 20} MiB. Export fewer annotations.")
    source: Any = part
    if name not in (CHOICES, BRANCHES, TARGETS):
        content = np.empty(size, np.uint8)
        for first in range(0, size, _CHUNK):
            source.readinto(content[first : first + _CHUNK])
        return content
    positions, wide = np.empty(size // 8, np.int32), np.empty(_CHUNK // 8, "<u8")
    for first in range(0, len(positions), len(wide)):
        chunk = wide[: len(positions) - first]
        source.readinto(chunk)
        if chunk.max() > MAX_INDEX:
            raise ModelError(f"{name} holds {chunk.max():,}, past the limit of {MAX_INDEX:,}. Export a smaller model.")
        positions[first : first + len(chunk)] = chunk
    return positions


class _Archive:
    """The files, each checked against the counts in the index. What is absent has the specification's default."""

    def __init__(self, files: dict[str, NDArray[Any]]):
        self._files = files
        self._index = json.loads(files[INDEX].tobytes())
        if (version := self._index["format-version"]) != VERSION:
            raise ModelError(f"This is version {quoted(version)} of UMB, and lpmdp reads {VERSION}. Upgrade one tool.")
        self._system = self._index["transition-system"]
        _require_mdp(self._system)
        self._counts = {kind: self._system[f"#{kind}"] for kind in ("states", "choices", "branches")}
        if not all(type(count) is int and 0 < count <= MAX_INDEX for count in self._counts.values()):
            raise ValueError(f"the counts {self._counts} are not from 1 to {MAX_INDEX}")

    def explicit(self) -> Explicit:
        n_states, n_choices, n_branches = self._counts.values()
        probability = self._numbers(PROBABILITIES, n_branches, self._system["branch-probability-type"], required=True)
        annotations = self._index.get("annotations") or {}
        rewards, labels = (annotations.get(group) or {} for group in ("rewards", "aps"))
        check_counts(n_states, n_branches, len(labels), len(rewards))
        first_branch = self._offsets(BRANCHES, n_choices, n_branches)
        target = self._array(TARGETS, n_branches, np.int32)
        if target.max() >= n_states:
            raise ValueError(f"{TARGETS} leads to state {target.max()} of {n_states}")
        model = Explicit(self._offsets(CHOICES, n_states, n_choices), first_branch, target, probability)
        self._add_actions(model)
        for key, annotation in rewards.items():
            name = annotation.get("alias") or ("reward" if key == "default" else key)  # Storm's key for one unnamed
            folder = f"annotations/rewards/{key}"
            model.rewards[unused(str(name), model.rewards)] = Rewards(
                **{
                    kind: self._rewards(f"{folder}/{kind}/values.bin", self._counts[kind], annotation["type"])
                    for kind in _deterministic(annotation)["applies-to"]
                }
            )
        for key, annotation in labels.items():
            name = unused(str(_deterministic(annotation).get("alias") or key), model.labels)
            model.labels[name] = self._bits(f"annotations/aps/{key}/states/values.bin")
        model.labels[INITIAL] = self._bits(STARTS)
        classes = ((self._index.get("valuations") or {}).get("states") or {}).get("classes", [])
        if len(classes) == 1 and VALUATIONS in self._files:
            model.variables = variables_of(classes[0]["variables"], self._files[VALUATIONS], n_states)
        return model

    def _array(self, name: str, count: int, dtype: Any) -> NDArray[Any]:
        if name not in self._files:
            return np.zeros(count, dtype)
        content: NDArray[Any] = self._files[name]
        if content.nbytes != count * np.dtype(dtype).itemsize:
            raise ValueError(f"{name} does not hold {count} values")
        return np.asarray(content.view(dtype))

    def _offsets(self, name: str, count: int, end: int) -> Ints:
        if name not in self._files and count == end:
            return np.arange(count + 1, dtype=np.int32)
        offsets = self._files[name]
        if len(offsets) != count + 1 or offsets[0] or offsets[-1] != end or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"{name} does not rise from 0 to {end} in {count} steps")
        return offsets

    def _bits(self, name: str) -> Mask:
        count = self._counts["states"]
        return np.unpackbits(self._array(name, -(-count // 64) * 8, np.uint8), count=count, bitorder="little").view(
            bool
        )

    def _rewards(self, name: str, count: int, declared: Any) -> Floats:
        values = self._numbers(name, count, declared)
        if values.ndim > 1 and (values[:, 0] != values[:, 1]).any():
            raise uncertain_reward(name)
        return values[:, 0].copy() if values.ndim > 1 else values

    def _numbers(self, name: str, count: int, declared: Any, required: bool = False) -> Floats:
        if required and name not in self._files:
            raise KeyError(name)
        if name in self._files and declared["type"] in ("double-interval", "rational-interval"):
            end = {"type": declared["type"].removesuffix("-interval"), "size": declared.get("size", 256) // 2}
            return self._numbers(name, 2 * count, end).reshape(count, 2)
        if declared["type"] == "double" or name not in self._files:
            return self._array(name, count, "<f8")
        if declared["type"] != "rational":
            raise ModelError(f"{name} has the type {quoted(declared['type'])}. Export doubles or rationals.")
        half, rest = divmod(declared.get("size", 128), 16)
        if rest or not 0 < half <= MAX_RATIONAL_BITS // 16:
            raise ModelError(f"{name} has rationals past the limit of {MAX_RATIONAL_BITS:,} bits. Export doubles.")
        found, code = np.unique(self._array(name, count, f"V{2 * half}"), return_inverse=True)
        parts = ((cell[:half], cell[half:]) for cell in found.tolist())
        values = [int.from_bytes(top, "little", signed=True) / int.from_bytes(under, "little") for top, under in parts]
        return np.array(values)[code]

    def _add_actions(self, model: Explicit) -> None:
        if not (count := self._system.get("#choice-actions")):
            return
        word = self._array(f"{ACTIONS}values.bin", self._counts["choices"], "<u4")
        if word.max() >= count:
            raise ValueError(f"a choice has action {word.max()} of {count}")
        if f"{ACTIONS}string-mapping.bin" not in self._files:
            numbers, model.word = np.unique(word, return_inverse=True)
            model.words = list(map(str, numbers.tolist()))
            return
        ends = self._array(f"{ACTIONS}string-mapping.bin", count + 1, "<u8")
        text = self._files[f"{ACTIONS}strings.bin"].tobytes()
        if ends[-1] != len(text) or (ends[1:] < ends[:-1]).any():
            raise ValueError("the names of the actions overlap")
        model.words, model.word = [text[first:end].decode() for first, end in pairwise(ends.tolist())], word


def _require_mdp(system: Any) -> None:
    faults = {
        "continuous time": system["time"] != "discrete",
        "several players": system["#players"] > 1,
        "observations": bool(system.get("#observations")),
        "no probabilities": not system.get("branch-probability-type"),
    }
    for fault in (fault for fault, holds in faults.items() if holds):
        raise ModelError(f"This model has {fault}. From a model checker, lpmdp reads the types MDP and DTMC.")


def _deterministic(annotation: Any) -> Any:
    if annotation.get("probability-type"):
        raise ModelError("A reward or a label is given as a distribution. Export its mean.")
    return annotation
