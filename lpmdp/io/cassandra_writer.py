"""Writes Cassandra's ``.mdp`` and ``.pomdp`` files."""

from collections.abc import Iterator
from os import PathLike

import numpy as np

from lpmdp.arrays import Sparse
from lpmdp.atomic import atomic
from lpmdp.errors import ModelError
from lpmdp.io.cassandra_syntax import is_name
from lpmdp.model import MDP
from lpmdp.model.metrics import averaged
from lpmdp.model.names import Names, quoted
from lpmdp.pomdp.model import POMDP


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


def _declaration(names: Names) -> str:
    if names == range(len(names)):
        return f"{names.kind}s: {len(names)}"
    for name in names:
        if not (isinstance(name, str) and is_name(name)):
            raise ModelError(
                f"A Cassandra file cannot hold the {names.kind} {quoted(name)}: a name there is one word, without "
                "':' or '#', that is not a number. Rename it, or use .npz."
            )
    return f"{names.kind}s: {' '.join(names)}"


def _words(names: Names) -> list[str]:
    return list(map(str, range(len(names)) if names == range(len(names)) else names))


def _lines(model: MDP | POMDP) -> Iterator[str]:
    mdp = model.mdp if isinstance(model, POMDP) else model
    if mdp.discount is not None:
        yield f"discount: {mdp.discount!r}"
    yield from (f"values: {name}" for name in mdp.metrics)
    yield from map(_declaration, (mdp.states, mdp.actions))
    if isinstance(model, POMDP):
        yield _declaration(model.observations)
    if mdp.has_start or mdp.terminal.any():
        yield "start: " + " ".join(map(repr, mdp.start.tolist()))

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
            yield from _cells("R", _by_transition(mdp, name), pairs, [state + seen for state in states])
        else:
            yield from (f"R: {pair} : *{seen} {value!r}" for pair, value in zip(pairs, values.tolist()) if value)


def _by_transition(mdp: MDP, name: str) -> Sparse:
    """What each transition pays. The format has one number for outcomes that share a next state: their mean."""
    outcomes = mdp.outcomes
    key = outcomes.pair.astype(np.int64) * mdp.n_states + outcomes.next_state
    order = np.argsort(key, kind="stable")
    runs = np.flatnonzero(np.diff(key[order], prepend=-1, append=-1))
    paid = mdp.transitions.copy()
    paid.data = averaged(outcomes.metrics[name][order], outcomes.probability[order], runs)
    paid.eliminate_zeros()
    return paid


def _cells(letter: str, matrix: Sparse, rows: list[str], columns: list[str]) -> Iterator[str]:
    cells = matrix.tocoo()
    for row, column, value in zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist()):
        yield f"{letter}: {rows[row]} : {columns[column]} {value!r}"
