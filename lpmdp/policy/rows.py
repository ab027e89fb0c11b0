"""Policies as tables with a row for each state and action."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.cells import cells_of, distinct, flag_column, number_columns
from lpmdp.model.columns import missing, place_of, tidy
from lpmdp.model.comments import marked_rows, without_rows
from lpmdp.model.names import Names, nearest, quoted, unknown
from lpmdp.policy import AnyPolicy, MemoryPolicy, Mixture, Policy
from lpmdp.policy.choices import rule_from
from lpmdp.policy.rule import DecisionRule
from lpmdp.policy.spelling import find_typed
from lpmdp.quantities import Event

DECIDED = "decided:"  # heads the column of an event that the policy remembers
_OPTIONAL = ("probability", "period", "component", "weight")


class Rows:
    """A user's table about a model, with its headings in any case and its names as they were typed."""

    def __init__(self, mdp: MDP, frame: Any, required: Sequence[str], optional: Sequence[str] = ()):
        keys = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(keys) if keys else frame
        present = [*required, *(name for name in optional if not missing(frame.columns, [name]))]
        self.frame = tidy(frame, present, partial(_without_comments, mdp))
        self.place = partial(place_of, self.frame)
        if not len(self.frame):
            raise ModelError("The table has headings but no rows. Give a row for each state.")

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def found(self, column: str, names: Names) -> Ints:
        """The position of each row's name, or -1."""
        codes, cells = distinct(self.frame[column], untrimmed=names)
        return find_typed(names, cells)[codes]

    def positions(self, column: str, names: Names) -> Ints:
        """The position of each row's name, which must be known."""
        found = self.found(column, names)
        for row in np.flatnonzero(found < 0)[:1].tolist():
            cell = self.cell(column, row)
            fault = f"The {column} is blank." if cell is None else unknown(names.kind, cell, names)
            raise ModelError(f"In {self.place(row)}: {fault}")
        return found

    def cell(self, column: str, row: int) -> Any:
        return distinct(self.frame[column].iloc[row : row + 1])[1][0]

    def numbers(self, column: str, rows: Any = slice(None)) -> Floats:
        """The finite numbers in a column, or in some of its rows."""
        part, semicolons = self.frame[column].iloc[rows], self.frame.attrs.get("delimiter") == ";"
        return number_columns({column: cells_of(part)}, partial(place_of, part), commas_likely=semicolons)[column]

    def counted(self, column: str) -> tuple[Ints, int | None]:
        """Each row's number in a column that counts from 0, and how many numbers there are if it is present."""
        if column not in self:
            return np.zeros(len(self.frame), np.int64), None
        values = self.numbers(column)
        seen = np.unique(values)
        for gap in np.flatnonzero(seen != np.arange(len(seen)))[:1]:
            raise ModelError(
                f"The table has {column} {seen[gap]:g} where {column} {gap} should be. Count from 0, with no gaps."
            )
        return values.astype(np.int64), len(seen)


def _without_comments(mdp: MDP, frame: Any) -> Any:
    """A row that begins with ``#`` is a comment, unless that begins one of the model's names, or every row."""
    rows, cells = marked_rows(frame)
    if len(rows) in (0, len(frame)):
        return frame
    names = {"state": mdp.states, "action": mdp.actions}.get(frame.columns[0])
    return without_rows(frame, rows if names is None else rows[find_typed(names, cells) < 0])


def policy_from_rows(mdp: MDP, frame: Any) -> AnyPolicy:
    """From the columns ``state`` and ``action``, and those of the others that `Solution.to_frame` writes."""
    rows = Rows(mdp, frame, ("state", "action"), _OPTIONAL)
    for name in (name for name in ("probability", "period") if name not in rows):
        for heading in nearest(name, [other for other in rows.frame.columns if abs(len(other) - len(name)) < 3]):
            if heading[:2].lower() == name[:2]:
                raise ModelError(f"Is the column {quoted(heading)} meant for {name!r}? Rename it.")
    states, actions = rows.positions("state", mdp.states), rows.found("action", mdp.actions)
    weights = np.ones(len(states))
    if "probability" in rows:
        ended = mdp.terminal[states] & (actions < 0)
        weights[~ended] = rows.numbers("probability", ~ended)
    (period, periods), (component, components) = rows.counted("period"), rows.counted("component")
    headings = [name for name in rows.frame.columns if name.lower().startswith(DECIDED)]
    events = tuple(_event(mdp, heading) for heading in headings)
    copies, length = 1 << len(events), periods or 1
    n_blocks = (components or 1) * copies * length
    if n_blocks > len(states):
        raise ModelError("The table needs rows for every combination of its periods, components and events.")
    memory = sum(flag_column(h, cells_of(rows.frame[h]), rows.place) * (1 << k) for k, h in enumerate(headings))
    block = (component * copies + memory) * length + period

    def rule(number: int, own: Ints) -> DecisionRule:
        try:
            return rule_from(mdp, states[own], actions[own], weights[own], lambda i: rows.cell("action", own[i]))
        except ModelError as error:
            raise ModelError(f"In period {number % length}: {error}") if periods else error from None

    groups = np.split(np.argsort(block, kind="stable"), np.bincount(block, minlength=n_blocks).cumsum()[:-1])
    rules = [rule(*group) for group in enumerate(groups)]
    layers = [
        Policy(mdp, DecisionRule.joined(rules[k : k + length], mdp.n_pairs), periods)
        for k in range(0, n_blocks, length)
    ]
    parts = [
        MemoryPolicy(events, tuple(layers[k : k + copies])) if events else layers[k]
        for k in range(0, len(layers), copies)
    ]
    return parts[0] if components is None else Mixture(_weights(rows, component, components), tuple(parts))


def _event(mdp: MDP, heading: str) -> Event:
    text = heading[len(DECIDED) :].strip()
    labels = [label for label in mdp.labels if label.casefold() in text.casefold()]
    events = [Event(label, avoid) for label in labels for avoid in (None, *labels)]
    for event in sorted(events, key=lambda event: str(event) != text):
        if str(event).casefold() == text.casefold():
            return event
    raise ModelError(f"The policy remembers {text}, but the model has no such label. Give it the same labels.")


def _weights(rows: Rows, component: Ints, count: int) -> Floats:
    if "weight" in rows:
        given, weights = rows.numbers("weight"), np.zeros(count)
        weights[component] = given
        if (weights[component] == given).all():
            return weights
    raise ModelError("A table with a 'component' needs a 'weight' that is the same in all rows of each component.")
