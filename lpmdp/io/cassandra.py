"""Reads Cassandra's ``.mdp`` and ``.pomdp`` files."""

from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np

from lpmdp.arrays import Floats, Sparse
from lpmdp.errors import ModelError
from lpmdp.io.cassandra_syntax import ANY, MAX_PAIRS, TABLES, Axis, Statement, Words, is_number
from lpmdp.io.cassandra_table import MAX_ENTRIES, Table
from lpmdp.io.cassandra_writer import write_cassandra
from lpmdp.io.notes import fitting
from lpmdp.model.by_state import start_vector
from lpmdp.model.declarations import declared
from lpmdp.model.draft import checked_normalize
from lpmdp.model.listed import draft_from_outcomes
from lpmdp.model.mdp import MDP
from lpmdp.model.metrics import averaged
from lpmdp.model.names import Names, Pairs, quoted
from lpmdp.model.options import Options
from lpmdp.model.outcomes import Outcomes
from lpmdp.pomdp.model import POMDP
from lpmdp.pomdp.process import row_of_entries

__all__ = ["read_cassandra", "write_cassandra"]

_OUTCOMES_AT_ONCE = 1 << 20
_NOTES = "'# lpmdp' comments"


def read_cassandra(path: str | PathLike[str], **options: Unpack[Options]) -> MDP | POMDP:
    """The model in a Cassandra file: a `POMDP` if it declares observations, and otherwise an `MDP`.

    Rewards are kept for each next state; those that depend on the observation become their mean over it. The metric
    is ``"reward"``, or ``"cost"`` under ``values: cost``. The options are those of every `MDP` constructor.
    """
    words = Words(Path(path))
    header = _header(words)
    states, actions = words.names(header["states"]), words.names(header["actions"])
    if states.size * actions.size > MAX_PAIRS:
        message = f"{states.size:,} states with {actions.size:,} actions are past the limit of {MAX_PAIRS:,} pairs."
        raise words.error(header["states"].place, f"{message} Check both numbers, or build the model in Python.")
    seen = [words.names(header["observations"])] if "observations" in header else []
    tables = {
        "t": Table("T", words, [actions, states, states]),
        "r": Table("R", words, [actions, states, states, *seen]),
    }
    if seen:
        tables["o"] = Table("O", words, [actions, states, *seen])
    used = _fill(words, tables)

    normalize = checked_normalize(options.get("normalize"))
    start = _start(words, header["start"], states, bool(normalize)) if "start" in header else None
    reset = np.full(states.size, 1 / states.size) if start is None else start
    moves = tables["t"].distributions(reset, normalize)
    sensor = tables["o"].distributions(reset, "rows" if normalize else False) if seen else None
    metrics = {}
    absent = words.notes.get("absent", [])  # what lpmdp had to write although the model had none
    if ("values" in header and "values" not in absent) or "r" in used:
        metrics[_metric(words, header.get("values"))] = _rewards(words, tables["r"], moves, sensor)
    action, state = np.divmod(np.arange(moves.shape[0]), states.size)
    pairs = Pairs(_noted(words, states), _noted(words, actions), state, action)
    draft = draft_from_outcomes(pairs, Outcomes(moves.indptr, moves.indices, moves.data, metrics=metrics))
    discount = _discount(words, header.get("discount"))
    draft.discount = None if discount == 1 and "discount" in absent else discount
    draft.start = start
    if start is None and "start" in words.notes:
        with fitting(_NOTES):
            draft.start = start_vector(states.names, words.notes["start"])
    mdp = MDP(draft, **options)
    if sensor is None:
        return mdp
    blocks = [sensor[row : row + states.size] for row in range(0, len(pairs), states.size)]
    return POMDP(mdp, blocks, _noted(words, seen[0]))


def _noted(words: Words, axis: Axis) -> Names:
    """The names that lpmdp kept in a comment, if the file only numbers these things. Otherwise the file's own."""
    kind = axis.names.kind
    if f"{kind}s" not in words.notes or not isinstance(axis.names.source, range):
        return axis.names
    with fitting(_NOTES):
        names = Names.checked(kind, words.notes[f"{kind}s"], axis.size)
        return declared(names, words.notes.get(f"{kind}_variables", ()))


def _header(words: Words) -> dict[str, Statement]:
    """The statements that are not entries, wherever they stand."""
    header: dict[str, Statement] = {}
    for statement in words.statements():
        if statement.keyword not in TABLES:
            heading = statement.keyword.split()[0]
            if header.setdefault(heading, statement) is not statement:
                raise words.error(statement.place, f"'{heading}:' is given a second time. Keep one.")
    for needed in ("states", "actions"):
        if needed not in header:
            problem = f"The file has no '{needed}:'" if words.words else "The file is empty"
            raise words.error(len(words.words), f"{problem}. A Cassandra file declares its states and its actions.")
    return header


def _fill(words: Words, tables: dict[str, Table]) -> set[str]:
    """Puts each entry in its table, and returns which tables had any."""
    used = set()
    for statement in words.statements():
        if statement.keyword in tables:
            tables[statement.keyword].enter(statement)
            used.add(statement.keyword)
        elif statement.keyword in TABLES:
            raise words.error(statement.place, "There is an 'O:' entry but no 'observations:'. Declare them.")
    for letter, table in tables.items():
        if letter != "r":
            table.check_coverage()
    return used


def _only_value(words: Words, statement: Statement) -> int:
    if len(statement.values) != 1:
        found = quoted(" ".join(words.words[place] for place in statement.values[:20]))
        raise words.error(
            statement.place, f"'{statement.keyword}:' takes one value, not {found}. Comments start with #."
        )
    return statement.values[0]


def _discount(words: Words, statement: Statement | None) -> float | None:
    if statement is None:
        return None
    discount = words.number(_only_value(words, statement))
    if not 0 <= discount <= 1:
        raise words.error(statement.place, f"The discount is {discount:g}. Give a number from 0 to 1.")
    return discount


def _metric(words: Words, statement: Statement | None) -> str:
    if statement is None:
        return "reward"
    word = words.words[_only_value(words, statement)]
    if (name := word.lower().removesuffix("s")) not in ("reward", "cost"):
        raise words.error(statement.place, f"'values:' is {quoted(word)}. Give 'reward' or 'cost'.")
    return name


def _start(words: Words, statement: Statement, states: Axis, normalize: bool) -> Floats:
    places = statement.values
    given = [words.words[place] for place in places]
    if statement.keyword == "start":
        if len(given) == 1 and given[0].lower() == "uniform" and given[0] not in states.names:
            return np.full(states.size, 1 / states.size)
        one_state = len(given) == 1 and given[0].isdigit() and (states.size > 1 or given[0] == "0")
        if not one_state and given and is_number(given[0]):
            vector = np.array([words.number(place, probability=True) for place in places])
            if len(vector) != states.size:
                message = f"'start:' has {len(vector)} probabilities for {states.size} states."
                raise words.error(
                    statement.place, f"{message} Give one for each, or list states after 'start include:'."
                )
            try:
                return start_vector(states.names, vector, normalize)
            except ModelError as error:
                raise words.error(statement.place, str(error)) from None
    listed = [states.index(place) for place in places]
    chosen = np.full(states.size, ANY in listed)
    chosen[listed] = True
    if statement.keyword == "start exclude":
        chosen = ~chosen
    if not chosen.any():
        raise words.error(statement.place, f"'{statement.keyword}:' leaves no state to start in. Give at least one.")
    return np.asarray(chosen / chosen.sum())


def _rewards(words: Words, table: Table, moves: Sparse, sensor: Sparse | None) -> Floats:
    """The reward of each move, averaged over what is then seen. Only outcomes that can occur are looked up."""
    n_states = moves.shape[1]
    action, state = np.divmod(row_of_entries(moves), n_states)
    if sensor is None or not table.names_axis(3):
        return table.at(action, state, moves.indices)
    arrival = action * n_states + moves.indices
    outcomes = np.diff(sensor.indptr)[arrival].cumsum()
    if outcomes[-1] > 4 * MAX_ENTRIES:
        message = f"The rewards range over {outcomes[-1]:,} outcomes, past the limit of {4 * MAX_ENTRIES:,}."
        raise words.error(len(words.words), f"{message} Give their means, with * for the observation.")
    paid = np.empty(moves.nnz)
    for block in np.split(np.arange(moves.nnz), np.flatnonzero(np.diff(outcomes // _OUTCOMES_AT_ONCE)) + 1):
        seen = sensor[arrival[block]]
        move = block[row_of_entries(seen)]
        values = table.at(action[move], state[move], moves.indices[move], seen.indices)
        paid[block] = averaged(values, seen.data, seen.indptr)
    return paid
