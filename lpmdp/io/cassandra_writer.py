"""Writes Cassandra's ``.mdp`` and ``.pomdp`` files, within the grammar of his program pomdp-solve."""

import re
from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np

from lpmdp.arrays import Sparse
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.cassandra_syntax import NOTE
from lpmdp.io.notes import comments
from lpmdp.model import MDP
from lpmdp.model.declarations import declaration
from lpmdp.model.metrics import by_transition
from lpmdp.model.names import Names
from lpmdp.pomdp.model import POMDP

# The names that pomdp-solve's scanner takes.
_WORD = re.compile("[A-Za-z][A-Za-z0-9_-]*")
_RESERVED = {"discount", "values", "states", "actions", "observations", "start", "include", "exclude"}
_RESERVED |= {"T", "O", "R", "uniform", "identity", "reset", "reward", "cost"}


def write_cassandra(model: MDP | POMDP, path: str | PathLike[str]) -> None:
    """Writes every number exactly. A terminal state becomes a loop that earns nothing, which gives the same values.

    What the format has no way to say is a `ModelError`, and leaves the file as it was.
    """
    _check(model.mdp if isinstance(model, POMDP) else model)
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in _lines(model))


def _check(mdp: MDP) -> None:
    def refusal(what: str, remedy: str = "") -> ModelError:
        return ModelError(f"A Cassandra file cannot hold {what}. Use .npz{remedy}.")

    if mdp.endings is not None:
        raise refusal("transitions that end the episode in an ordinary state")
    if len(short := np.flatnonzero((np.diff(mdp.dynamics.offsets) < mdp.n_actions) & ~mdp.terminal)):
        raise refusal(f"a state that lacks some actions, as {mdp.name_states(short[:1])} does")
    for name in mdp.labels:
        raise refusal(f"the label {name!r}", f", or drop it with replace(labels={{{name!r}: None}})")
    for name, values in mdp.metrics.items():
        if name != ("reward" if "reward" in mdp.metrics else "cost"):
            raise refusal(
                f"the metric {name!r}, only one called 'reward' or 'cost'",
                f", or drop it with replace(metrics={{{name!r}: None}})",
            )
        if values.ndim > 1:
            raise refusal(f"{name!r}, which changes by period")
        if values[mdp.terminal[mdp.pair_state]].any():
            raise refusal(f"what {name!r} pays on arrival in a terminal state")


def _has_own_words(names: Names) -> bool:
    """Whether pomdp-solve takes each of these names. If not, they are all written as numbers."""
    return all(isinstance(name, str) and _WORD.fullmatch(name) and name not in _RESERVED for name in names)


def _words(names: Names) -> list[str]:
    return list(names if _has_own_words(names) else map(str, range(len(names))))


def _preamble(model: MDP | POMDP) -> Iterator[str]:
    """The grammar wants a discount and a kind of value, and in an MDP at most one start. Notes hold the rest."""
    mdp = model.mdp if isinstance(model, POMDP) else model
    axes = [mdp.states, mdp.actions, *([model.observations] if isinstance(model, POMDP) else [])]
    notes: dict[str, Any] = {
        f"{names.kind}s": names for names in axes if not _has_own_words(names) and names != range(len(names))
    }
    notes |= {f"{names.kind}_variables": declaration(names) for names in axes if names.variables}
    if absent := ["discount"] * (mdp.discount is None) + ["values"] * (not mdp.metrics):
        notes["absent"] = absent
    lines = [f"discount: {1.0 if mdp.discount is None else mdp.discount!r}"]
    lines.append(f"values: {next(iter(mdp.metrics), 'reward')}")
    lines += [f"{names.kind}s: {' '.join(names) if _has_own_words(names) else len(names)}" for names in axes]
    if mdp.has_start or mdp.terminal.any():
        if isinstance(model, POMDP):
            lines.append("start: " + " ".join(map(repr, np.abs(mdp.start).tolist())))
        elif np.count_nonzero(mdp.start) == 1:
            lines.append(f"start: {_words(mdp.states)[mdp.start.argmax()]}")
        else:
            notes["start"] = mdp.start.tolist()
    yield from (line.rstrip() for line in comments(notes, NOTE))
    yield from lines


def _lines(model: MDP | POMDP) -> Iterator[str]:
    mdp = model.mdp if isinstance(model, POMDP) else model
    yield from _preamble(model)
    states, actions = _words(mdp.states), _words(mdp.actions)
    pairs = [f"{actions[a]} : {states[s]}" for s, a in zip(mdp.pair_state.tolist(), mdp.pair_action.tolist())]
    yield ""
    yield from _cells("T", mdp.transitions, pairs, states)
    yield from (f"T: * : {states[s]} : {states[s]} 1.0  # terminal" for s in np.flatnonzero(mdp.terminal))
    seen = ""
    if isinstance(model, POMDP):
        arrivals, seen = [f"{action} : {state}" for action in actions for state in states], " : *"
        yield ""
        yield from _cells("O", model.sensor, arrivals, _words(model.observations))
    for name, values in mdp.metrics.items():
        yield ""
        if name in mdp.outcomes.metrics:
            paid = mdp.transitions.copy()
            paid.data = by_transition(mdp.outcomes, name)
            paid.eliminate_zeros()
            yield from _cells("R", paid, pairs, [state + seen for state in states])
        else:
            yield from (f"R: {pair} : *{seen} {value!r}" for pair, value in zip(pairs, values.tolist()) if value)


def _cells(letter: str, matrix: Sparse, rows: list[str], columns: list[str]) -> Iterator[str]:
    cells = matrix.tocoo()
    values = cells.data if letter == "R" else np.minimum(cells.data, 1)  # a sum may round to just above 1
    for row, column, value in zip(cells.row.tolist(), cells.col.tolist(), values.tolist()):
        yield f"{letter}: {rows[row]} : {columns[column]} {value!r}"
