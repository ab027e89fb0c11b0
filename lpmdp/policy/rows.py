"""Policies as tables with a row for each state and action."""

from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.cells import cells_of, flag_column
from lpmdp.model.names import nearest, quoted
from lpmdp.model.rows import Rows
from lpmdp.policy import AnyPolicy, MemoryPolicy, Mixture, Policy
from lpmdp.policy.choices import rule_from
from lpmdp.policy.columns import DECIDED, variable_headings
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Event

_OPTIONAL = ("probability", "period", "component", "weight")


def policy_from_rows(mdp: MDP, frame: Any) -> AnyPolicy:
    """From the columns ``state`` and ``action``, and those of the others that `Solution.to_frame` writes."""
    rows = Rows(mdp.pairs, frame, ("state", "action"), _OPTIONAL)
    variables = {heading.lower() for own in variable_headings(mdp).values() for heading in own.values()}
    others = [heading for heading in rows.frame.columns if heading.lower() not in variables]
    for name in (name for name in ("probability", "period") if name not in rows):
        for heading in nearest(name, [other for other in others if abs(len(other) - len(name)) < 3]):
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
