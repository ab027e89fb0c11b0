"""The transitions that can happen at all, from a model or a table, matched with those of a log by name."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Ints, Mask, Sparse
from lpmdp.errors import ModelError
from lpmdp.model.cells import cells_of, number_columns
from lpmdp.model.columns import heading_key
from lpmdp.model.frames import read_frame
from lpmdp.model.headings import TERMINAL
from lpmdp.model.listed import in_natural_order
from lpmdp.model.names import Names, Pairs, quoted
from lpmdp.model.renaming import Renaming
from lpmdp.model.table_files import SUFFIXES
from lpmdp.model.table_rows import TRANSITION, Rows, tidy_table
from lpmdp.model.typos import spelled_alike


@dataclass(frozen=True)
class Support:
    """A pair and a next state for each possible transition, under names of their own, and the terminal states."""

    pairs: Pairs
    target: Ints
    ended: Ints

    @classmethod
    def of(cls, given: Any, renaming: Renaming, encoding: str) -> "Support":
        """From a model, a table or the path of a table, which may have the headings of the log."""
        try:
            if hasattr(given, "observations") or hasattr(given, "dynamics"):
                return cls._of_model(getattr(given, "mdp", given))
            renaming = renaming.for_another_table()
            if isinstance(given, str | PathLike):
                if Path(given).suffix.lower() not in SUFFIXES:
                    raise ModelError(f"{Path(given).name} is not a table. For a model's file, give lpmdp.read(path).")
                given = read_frame(given, TRANSITION, encoding=encoding, renaming=renaming)
            elif not isinstance(given, Iterable):
                raise ModelError(
                    f"A {type(given).__name__} lists no transitions. Give a table of them, or a model, such as one "
                    "from MDP.from_function or MDP.from_gymnasium."
                )
            return cls._of_table(tidy_table(given, renaming, (), False)[0])
        except ModelError as error:
            raise ModelError(f"In `support`: {error}") from None

    @classmethod
    def _of_model(cls, mdp: Any) -> "Support":
        others = mdp.endings, mdp.support, mdp.uncertainty and mdp.uncertainty.upper
        pair, target = sum((matrix for matrix in others if matrix is not None), mdp.transitions).nonzero()
        pairs = Pairs(mdp.states, mdp.actions, mdp.pair_state[pair], mdp.pair_action[pair])
        return cls(pairs, target, np.flatnonzero(mdp.terminal))

    @classmethod
    def _of_table(cls, frame: Any) -> "Support":
        rows = Rows.of(frame[[name for name in frame.columns if name in (*TRANSITION, TERMINAL)]], "", None, False)
        ended = rows.pairs.state[rows.flags.get(TERMINAL, np.zeros(len(frame), bool))]
        chances = {name: cells_of(frame[name]) for name in frame.columns if heading_key(name) == "probability"}
        for chance in list(number_columns(chances, rows.place).values())[:1]:
            rows = rows.take(np.flatnonzero(chance))
        return cls(rows.pairs, rows.target, ended)

    def require_same_names(self, rows: Rows) -> None:
        """A row under a name that the log lacks is passed over, so a slip would rule its transition out."""
        for own, logged in ((self.pairs.states, rows.pairs.states), (self.pairs.actions, rows.pairs.actions)):
            new = [name for name in own if name not in logged]
            if len(new) == len(own) > 0:
                raise ModelError(
                    f"The log and `support` have no {own.kind} in common: the log has names such as "
                    f"{quoted(logged[0])}, and `support` such as {quoted(own[0])}. Name them alike."
                )
            both = Names(own.kind, [*logged, *new])
            for first, *_, last in () if rows.exact_names or not new else spelled_alike(both):
                if first < len(logged) <= last:
                    raise ModelError(
                        f"The {own.kind}s {quoted(both[first])} in the log and {quoted(both[last])} in `support` look "
                        "alike. Spell them alike. If they do differ, give exact_names=True."
                    )

    def with_states_added(self, rows: Rows, observed: Mask) -> Rows:
        """The log's rows, among whose states are now all those to which an ``observed`` pair can lead."""
        old = rows.pairs
        tried = Pairs(old.states, old.actions, old.state[observed], old.action[observed])
        reached = np.unique(self.target[np.isin(self._keys(old), _own_keys(tried))])
        new = [name for name in map(self.pairs.states.__getitem__, reached.tolist()) if name not in old.states]
        if not new:
            return rows
        states, position = in_natural_order("state", [*old.states, *new], np.arange(len(old.states)))
        pairs = Pairs(states, old.actions, position[old.state], old.action)
        return replace(rows, pairs=pairs, target=position[rows.target])

    def matrix(self, pairs: Pairs) -> Sparse:
        """A row for each of these pairs, which are sorted, that is true at its possible next states."""
        keys, own = self._keys(pairs), _own_keys(pairs)
        row, target = own.searchsorted(keys), _positions(self.pairs.states, pairs.states)[self.target]
        kept = (own.take(row, mode="clip") == keys) & (target >= 0)
        return sp.csr_array((kept[kept], (row[kept], target[kept])), (len(pairs), len(pairs.states)))

    def terminal(self, states: Names) -> Mask:
        """Which of these states are terminal here."""
        return np.isin(np.arange(len(states)), _positions(self.pairs.states, states)[self.ended])

    def _keys(self, other: Pairs) -> Ints:
        """What `_own_keys` would give for each transition's pair under the other's names, or -1 if it lacks them."""
        state = _positions(self.pairs.states, other.states)[self.pairs.state]
        action = _positions(self.pairs.actions, other.actions)[self.pairs.action]
        return np.where((state < 0) | (action < 0), -1, state * len(other.actions) + action)


def _own_keys(pairs: Pairs) -> Ints:
    return pairs.state.astype(np.int64) * len(pairs.actions) + pairs.action


def _positions(names: Names, among: Names) -> Ints:
    return np.array([-1 if position is None else position for position in map(among.find, names)], np.int64)
