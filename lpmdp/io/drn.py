"""Reads DRN, the explicit format of the model checkers Storm and PRISM."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.io.drn_body import Body
from lpmdp.io.drn_header import read_header
from lpmdp.model.draft import Draft, csr
from lpmdp.model.listed import in_natural_order
from lpmdp.model.mdp import MDP, Options
from lpmdp.model.metrics import Earnings
from lpmdp.model.names import Names, Pairs

UNNAMED = "__NOLABEL__"
INITIAL = "init"
MAX_LABEL_CELLS = 1 << 30  # labels times states: each label takes a byte in every state


def read_drn(path: Path, **options: Unpack[Options]) -> MDP:
    """The model in a ``.drn`` or ``.drn.gz`` file. A step earns its state's reward plus its action's."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            header = read_header(file)
            body = Body(file, header, path.stat().st_size)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ModelError(f"The file cannot be unpacked ({error}). It is cut short, or not gzipped.") from None
    states = Names("state", range(header.n_states))
    first = np.append(body.column("first choice"), body.n_choices)
    state = np.arange(header.n_states).repeat(np.diff(first))
    actions, action = _actions(list(body.actions), body.column("action"), state, first)
    indptr = np.append(body.column("first move"), body.n_moves)
    matrix = csr(body.column("probability"), body.column("target"), indptr, header.n_states)
    by_choice, by_state = body.column("choice rewards").T, body.column("state rewards").T
    metrics = {name: Earnings(rows, own) for name, rows, own in zip(body.reward_models, by_choice, by_state)}
    labels = _labels(list(body.label_sets), body.column("label set"))
    initial = labels.pop(INITIAL, None)
    for name in labels.keys() & metrics.keys():  # Storm keeps the two kinds of name apart
        labels[_unused(f"{name}_label", {*labels, *metrics})] = labels.pop(name)
    choice_line, state_line = body.column("choice line"), body.column("state line")
    draft = Draft(
        matrix,
        Pairs(states, actions, state, action),
        metrics,
        labels,
        start=None if initial is None else initial / initial.sum(),
        locate_row=lambda row: f"line {choice_line[row]}",
        locate_state=lambda number: f"line {state_line[number]}",
    )
    try:
        _apply_notes(draft, header.notes)
    except (ValueError, TypeError, LookupError) as error:
        raise ModelError(
            f"The '// lpmdp' comments above line {header.n_lines} no longer fit the model ({error}). Remove them."
        ) from None
    return MDP(draft, **options)


def action_name(token: str) -> str | int:
    """The name that an action's token stands for."""
    return int(token) if re.fullmatch("0|-?[1-9][0-9]{0,17}", token) else token


def _actions(tokens: list[str], code: Ints, state: Ints, first: Ints) -> tuple[Names, Ints]:
    """Names each choice: an unnamed one by its position in the state, and a second ``go`` there ``go#2``."""
    unnamed = np.array([token in (UNNAMED, "") for token in tokens], bool)[code]
    position = np.arange(len(state)) - first[state]
    number: dict[Any, int] = {place: place for place in range(position[unnamed].max(initial=-1) + 1)}
    named = [0 if token in (UNNAMED, "") else number.setdefault(action_name(token), len(number)) for token in tokens]
    action = np.where(unnamed, position, np.array(named, np.int64)[code])
    key = state * len(number) + action
    if (key[1:] <= key[:-1]).any():
        order = np.argsort(key, kind="stable")
        rows = np.arange(len(key))
        rank = rows - np.maximum.accumulate(np.where(np.diff(key[order], prepend=-1) != 0, rows, 0))
        repeats, names = order[rank > 0], list(number)
        kinds, kind = np.unique(action[repeats] * len(key) + rank[rank > 0], return_inverse=True)
        action[repeats] = len(names) + kind
        for original, count in (divmod(both, len(key)) for both in kinds.tolist()):
            number[_unused(f"{names[original]}#{count + 1}", number)] = len(number)
    used = np.bincount(action, minlength=len(number)) > 0
    return in_natural_order("action", [name for name, kept in zip(number, used) if kept], (used.cumsum() - 1)[action])


def _unused(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


def _labels(sets: list[tuple[str, ...]], code: Ints) -> dict[str, Mask]:
    holders: dict[str, list[int]] = {}
    for number, members in enumerate(sets):
        for name in members:
            holders.setdefault(name, []).append(number)
    if len(holders) * len(code) > MAX_LABEL_CELLS:
        raise ModelError(
            f"The file has {len(holders):,} labels on {len(code):,} states, past the limit of {MAX_LABEL_CELLS:,} for "
            "their product. Export it with fewer labels."
        )
    labels = {}
    for name, numbers in holders.items():
        held = np.zeros(len(sets), bool)
        held[numbers] = True
        labels[name] = held[code]
    return labels


def _apply_notes(draft: Draft, notes: dict[str, list[Any]]) -> None:
    """Restores what `write_drn` kept in comments. Renamings are ``(token, name)``, in the model's order."""
    pairs, size = draft.pairs, len(draft.pairs.states)
    if "states" in notes:
        pairs.states = Names.checked("state", notes["states"], size)
    if "actions" in notes:
        tokens = Names.checked("action", [action_name(token) for token, _ in notes["actions"]])
        pairs.action = tokens.indices(pairs.actions)[pairs.action]
        pairs.actions = Names.checked("action", [name for _, name in notes["actions"]])
    if "metrics" in notes:
        names = dict(notes["metrics"])
        draft.metrics = {str(names.get(token, token)): values for token, values in draft.metrics.items()}
    if "labels" in notes:
        others = dict(draft.labels)
        draft.labels = {str(name): others.pop(token, []) for token, name in notes["labels"]} | others
    numbered = Names("state", range(size))
    if "terminal" in notes:
        draft.terminal = np.zeros(size, bool)
        draft.terminal[numbered.indices(notes["terminal"])] = True
    if "start" in notes:  # the weights of the initial states; none if the model had no start of its own
        initial, draft.start = np.flatnonzero(draft.start), np.zeros(size) if notes["start"] else None
        if notes["start"]:
            draft.start[initial] = np.array(notes["start"], float).reshape(len(initial))
    if "discount" in notes:
        (draft.discount,) = notes["discount"]
