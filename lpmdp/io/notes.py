"""What lpmdp keeps in the comments of other tools' formats, so that it reads back the model that it wrote."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpmdp.arrays import Mask
from lpmdp.errors import ModelError
from lpmdp.io.explicit import INITIAL, MAX_REWARD_MODELS, UNNAMED, action_name
from lpmdp.io.intervals import Branches
from lpmdp.io.json_names import dumps, name_from
from lpmdp.model.declarations import declaration, declared
from lpmdp.model.draft import Draft
from lpmdp.model.mdp import MDP
from lpmdp.model.names import Names

Notes = dict[str, list[Any]]

MAX_LINE = 1 << 20  # characters
_ITEMS = 1000  # in one comment


@dataclass(frozen=True)
class Export:
    """A model's names as single words that a model checker takes, and the notes that restore the rest.

    A terminal state is to be written as a loop that earns nothing. The label ``init`` is where the model may start.
    """

    actions: list[str]
    metrics: list[str]
    labels: dict[str, Mask]
    notes: Notes
    branches: Branches

    @classmethod
    def of(cls, mdp: MDP, form: str) -> "Export":
        """Raises if the format called ``form`` cannot hold the model."""
        remedy = "Use .npz or a table." if mdp.uncertainty is None else "Use .npz."
        if mdp.endings is not None:
            raise ModelError(f"{form} cannot hold transitions that end the episode in an ordinary state. {remedy}")
        if len(mdp.metrics) > MAX_REWARD_MODELS:
            raise ModelError(f"lpmdp reads at most {MAX_REWARD_MODELS} metrics from {form}. {remedy}")
        ended = mdp.terminal[mdp.pair_state]
        for name in (name for name, values in mdp.metrics.items() if values[ended].any()):
            raise ModelError(f"{form} cannot hold what {name!r} pays on arrival in a terminal state. {remedy}")
        actions = _words(mdp.actions, {UNNAMED})
        words = _words([*mdp.metrics, *mdp.labels], {INITIAL})
        metrics, labels = words[: len(mdp.metrics)], words[len(mdp.metrics) :]
        notes: dict[str, Any] = {
            "actions": list(zip(actions, mdp.actions)),
            "metrics": list(zip(metrics, mdp.metrics)),
            "labels": list(zip(labels, mdp.labels)),
            "terminal": np.flatnonzero(mdp.terminal).tolist(),
            "states": [] if not mdp.states.variables and mdp.states == range(mdp.n_states) else mdp.states,
            "state_variables": declaration(mdp.states),
            "action_variables": declaration(mdp.actions),
            "discount": [] if mdp.discount is None else [mdp.discount],
        }
        notes = {key: items for key, items in notes.items() if items}
        if not mdp.has_start or np.count_nonzero(mdp.start) > 1:
            notes["start"] = mdp.start[mdp.start > 0].tolist() if mdp.has_start else []
        if (branches := Branches.of(mdp)).nominal is not None:
            notes["nominal"] = np.insert(branches.nominal, branches.offsets[:-1][ended], 1).tolist()
        masks = dict(zip([INITIAL, *labels], [mdp.start > 0, *mdp.labels.values()]))
        return cls(actions, metrics, masks, notes, branches)


def comments(notes: Mapping[str, Any], mark: str) -> Iterator[str]:
    """Lines that begin with ``mark``, and then have a key and a JSON list. The lists of one key are to be joined."""

    def lines(key: str, items: Any, size: int) -> Iterator[str]:
        for first in range(0, max(len(items), 1), size):
            line = f"{mark}{key}: {dumps(items[first : first + size])}\n"
            if len(line) <= MAX_LINE:
                yield line
            elif size > 1:
                yield from lines(key, items[first : first + size], size // 10)
            else:
                raise ModelError(f"A name among the {key} is too long for a line of this file. Use .npz.")

    return (line for key, items in notes.items() for line in lines(key, items, _ITEMS))


def add_note(notes: Notes, text: str, line: int) -> None:
    """Reads one of the `comments`, given without its mark."""
    if note := re.fullmatch(r"(\w+): (\[.*)", text.rstrip()):
        try:
            notes.setdefault(note[1], []).extend(name_from(json.loads(note[2])))
        except (ValueError, TypeError, KeyError, RecursionError):
            raise ModelError(f"The comment that lpmdp wrote in line {line} is damaged. Remove it.") from None


@contextmanager
def fitting(where: str) -> Iterator[None]:
    """Whatever goes wrong in the block is blamed on the notes, which ``where`` names."""
    try:
        yield
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(f"The {where} no longer fit the model ({error}). Remove them.") from None


def apply_notes(draft: Draft, notes: Notes) -> None:
    """Restores what an `Export` kept. Renamings are ``(word, name)``, in the model's order."""
    pairs, size = draft.pairs, len(draft.pairs.states)
    if "states" in notes:
        pairs.states = Names.checked("state", notes["states"], size)
    if "actions" in notes:
        words = Names.checked("action", [action_name(word) for word, _ in notes["actions"]])
        pairs.action = words.indices(pairs.actions)[pairs.action]
        pairs.actions = Names.checked("action", [name for _, name in notes["actions"]])
    pairs.states = declared(pairs.states, notes.get("state_variables", ()))
    pairs.actions = declared(pairs.actions, notes.get("action_variables", ()))
    if "metrics" in notes:
        names = dict(notes["metrics"])
        draft.metrics = {str(names.get(word, word)): values for word, values in draft.metrics.items()}
    if "labels" in notes:
        others = dict(draft.labels)
        draft.labels = {str(name): others.pop(word, []) for word, name in notes["labels"]} | others
    numbered = Names("state", range(size))
    if "terminal" in notes:
        draft.terminal = np.zeros(size, bool)
        draft.terminal[numbered.indices(notes["terminal"])] = True
    if "start" in notes:  # the weights of the initial states; none if the model had no start of its own
        initial, draft.start = np.flatnonzero(draft.start), np.zeros(size) if notes["start"] else None
        if notes["start"]:
            draft.start[initial] = np.array(notes["start"], float).reshape(len(initial))
    if "nominal" in notes and draft.bounds is not None:
        draft.matrix.data = np.array(notes["nominal"], float).reshape(len(draft.matrix.data))
    if "discount" in notes:
        (draft.discount,) = notes["discount"]


def _words(names: Iterable[Any], reserved: set[str]) -> list[str]:
    """A different single word for each name."""
    taken, words = set(reserved), []
    for position, name in enumerate(names):
        word = re.sub(r"[^\w.#+-]+", "_", str(name))[:200] or "_"
        while word in taken:
            word += f"_{position}"
        taken.add(word)
        words.append(word)
    return words
