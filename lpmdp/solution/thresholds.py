"""Finds the thresholds in one variable that describe a policy, if there are any, and puts them in words.

Each decision, a state in a period, gets a label: its action, or the level that the action tops a variable up to. The
labels are laid out in a table with an axis for each variable. A rule holds if every line along one axis has only a few
runs of one label. It describes the policy as it is: one that breaks a tie another way is not looked for.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.evaluation import Evaluation
from lpmdp.model.valuations import Variable
from lpmdp.policy import Policy
from lpmdp.solution.page import Table, counted, named, named_value
from lpmdp.solution.reach import reached_states

_MOST_DECISIONS = 1_000_000  # beyond these two, looking for a rule would hold up the summary
_MOST_VARIABLES = 5
_SPARSEST = 8  # cells of the table for each of the most decisions
_MOST_RANDOMISED = 3
_MOST_RUNS = 4
_LINES = 12
_DIGITS = 12  # of a sum of floats
_ABSENT, _NOTHING = -1, 0  # labels: of a cell that does not count, and of the action 0 under an (s, S) rule

Axes = Mapping[str, Variable]  # with a code for each decision


@dataclass(frozen=True)
class _Rule:
    """``table`` has a row for each combination of the ``others``, and a column for each of the ``values``.

    With ``levels``, a label ``k > 0`` stands for topping up to ``levels[k - 1]``. Without, it is an action's position.
    """

    variable: str
    values: Any
    others: Axes
    table: Any
    levels: Any = None

    def lines(self) -> Ints:
        return np.flatnonzero((self.table != _ABSENT).any(axis=1))

    def holds(self) -> bool:
        """Whether the runs are few, and far fewer than the cells that they describe."""
        line, column = np.nonzero(self.table != _ABSENT)
        label, first = self.table[line, column], np.diff(line, prepend=-1) > 0
        begins = first | (np.diff(label, prepend=_ABSENT) != 0)
        runs = np.bincount(line[begins])
        if self.levels is not None:  # a level may only come first, and it takes two states to show one
            return bool((first | (label == _NOTHING))[begins].all() and (~begins & (label != _NOTHING)).any())
        several = np.count_nonzero(first) > 1
        return bool(1 < runs.max() <= _MOST_RUNS - several and len(label) >= (2 + several) * runs.sum())

    def runs(self, line: int) -> list[tuple[int, Any, Any]]:
        """Each run's label, and its least and greatest value."""
        columns = np.flatnonzero(self.table[line] != _ABSENT)
        parts = np.split(columns, np.flatnonzero(np.diff(self.table[line, columns])) + 1)
        return [(int(self.table[line, part[0]]), self.values[part[0]], self.values[part[-1]]) for part in parts]


def rule_section(evaluation: Evaluation) -> list[str | Table]:
    """The policy as thresholds, with the states for which that is true; or nothing."""
    mdp, policy, periods = evaluation.mdp, evaluation.policy, evaluation.criterion.periods or 1
    small = 0 < len(mdp.variables) <= _MOST_VARIABLES and periods * mdp.n_states <= _MOST_DECISIONS
    if not small or not isinstance(policy, Policy):
        return []
    rules = [policy.at(period).rule for period in range(periods)]
    action = mdp.pair_action[np.concatenate([rule.likeliest() for rule in rules])]
    own = {name: mdp.states.variable(name).tidy().in_axis_order() for name in mdp.variables}
    axes = {name: Variable(variable.values, np.tile(variable.codes, periods)) for name, variable in own.items()}
    if periods > 1:
        axes["decision period" if "period" in axes else "period"] = Variable(
            range(periods), np.arange(periods).repeat(mdp.n_states)
        )
    if not mdp.actions.variables:
        randomised = np.concatenate([np.bincount(rule.states) > 1 for rule in rules])
        return _section(evaluation, axes, None, Variable(mdp.actions.values, action).tidy(), randomised)
    section: list[str | Table] = []
    for name in mdp.actions.variables:
        part = mdp.actions.variable(name).tidy()
        varies = np.concatenate([_varies(rule.states, part.codes[mdp.pair_action[rule.pairs]]) for rule in rules])
        section += _section(evaluation, axes, name, Variable(part.values, part.codes[action]), varies)
    return section


def _varies(states: Ints, codes: Ints) -> Mask:
    """The states that play more than one code. They ascend, and none is missing."""
    return np.bincount(states[1:], (np.diff(states) == 0) & (np.diff(codes) != 0), states[-1] + 1) > 0


def _section(
    evaluation: Evaluation,
    axes: Axes,
    part: str | None,
    action: Variable,
    randomised: Mask,
) -> list[str | Table]:
    """The rule for the action, or for the ``part`` of it that one variable is."""
    mdp, periods, sections = evaluation.mdp, evaluation.criterion.periods or 1, []
    for scope, counts in _scopes(evaluation):
        exceptions, counts = np.flatnonzero(counts & randomised).tolist(), counts & ~randomised
        if len(exceptions) > _MOST_RANDOMISED or not counts.any():
            continue
        chosen = {name: Variable(axis.values, axis.codes[counts]) for name, axis in axes.items()}
        if found := list(_rules(chosen, Variable(action.values, action.codes[counts]))):
            rule = min(found, key=lambda rule: (len(rule.lines()), rule.levels is None, "period" in rule.variable))
            places = [
                named(mdp.states.labelled(state)) + f" in period {period}" * (periods > 1)
                for period, state in (divmod(decision, mdp.n_states) for decision in exceptions)
            ]
            but = f", except that it randomises at {' and '.join(places)}" * bool(places)
            sections.append([*_told(rule, part, action.values), f"  This holds {scope}{but}."])
            if len(rule.lines()) <= _LINES:  # one that can be told in full is better than one for more states
                return sections[-1]
    return sections[0] if sections else []


def _scopes(evaluation: Evaluation) -> Iterator[tuple[str, Mask]]:
    """Ever fewer decisions for a rule to describe."""
    mdp, criterion = evaluation.mdp, evaluation.criterion
    ends = mdp.terminal if (until := criterion.ends(mdp)) is None else mdp.terminal | until
    live, free = (np.tile(mask, criterion.periods or 1) for mask in (~ends, np.diff(mdp.dynamics.offsets) > 1))
    forced = (live & ~free).any()
    yield "in every state", live
    if forced:
        yield "in every state that has a choice", live & free
    if not (reached := reached_states(evaluation).ravel())[live].all():
        yield "in every state that the policy reaches", live & reached
        if forced:
            yield "in every state that the policy reaches and that has a choice", live & reached & free


def _rules(axes: Axes, action: Variable) -> Iterator[_Rule]:
    numeric = [name for name, axis in axes.items() if axis.is_numeric]
    candidates: list[_Rule | None] = []
    if np.count_nonzero(np.bincount(action.codes)) <= _MOST_RUNS:
        candidates += [_simplest(name, axes, action.codes) for name in numeric]
    if action.is_numeric and (amount := action.column()).min() >= 0:
        stocks = [name for name in numeric if not name.endswith("period")]
        for parts in [*combinations(stocks, 1), *combinations(stocks, 2)]:  # as stock on hand plus stock on order
            name, position = " + ".join(parts), _sum([axes[part].column() for part in parts])
            levels = Variable.of(_sum([position, amount]))
            others = {other: axis for other, axis in axes.items() if other not in parts}
            labels = np.where(amount > 0, levels.codes.astype(np.int32) + 1, _NOTHING)
            candidates.append(_simplest(name, {name: Variable.of(position), **others}, labels, levels.values))
    return (rule for rule in candidates if rule is not None)


def _sum(terms: list[Any]) -> Any:
    """Rounded, so that 0.1 + 0.2 is the same level as 0.3."""
    total = np.sum(terms, axis=0)
    if total.dtype.kind != "f" or not 0 < (largest := np.abs(total).max()) < np.inf:
        return total
    return total.round(_DIGITS - int(np.ceil(np.log10(largest))))


def _simplest(variable: str, axes: Axes, labels: Ints, levels: Any = None) -> _Rule | None:
    """The rule in this variable, without the other variables that it does not need."""

    def given(others: Axes) -> _Rule | None:
        along = [*others.values(), axes[variable]]
        shape = [len(axis.values) for axis in along]
        if prod(shape) > _SPARSEST * _MOST_DECISIONS:
            return None
        cells = np.ravel_multi_index([axis.codes for axis in along], shape)
        table = np.full(prod(shape), _ABSENT, np.int32)
        table[cells] = labels
        if (table[cells] != labels).any():
            return None
        return _Rule(variable, axes[variable].values, others, table.reshape(-1, shape[-1]), levels)

    rule = given({name: axis for name, axis in axes.items() if name != variable})
    for dropped in () if rule is None else list(rule.others):
        assert rule is not None
        rule = given({name: axis for name, axis in rule.others.items() if name != dropped}) or rule
    return rule if rule is not None and rule.holds() else None


def _told(rule: _Rule, part: str | None, actions: Any) -> list[str | Table]:
    variable, others, lines = named(rule.variable), list(map(named, rule.others)), rule.lines()
    title, subject = ("Rule", "the action") if part is None else (f"Rule for {named(part)}", "it")
    shown = lines[np.linspace(0, len(lines) - 1, min(len(lines), _LINES)).round().astype(int)].tolist()
    if rule.levels is not None:
        s, up_to = ("s", "S") if others else _levels(rule, shown[0])
        less = f"({variable})" if " + " in variable else variable
        head = f"{title}: {subject} is {up_to} - {less} if {variable} <= {s}, and otherwise 0"
        headings, cells = ["s", "S"], [_levels(rule, line) for line in shown]
    else:
        headings = [named(part or "action")]
        cells = [[_conditions(variable, rule.runs(line), actions)] for line in shown]
        head = f"{title}: thresholds in {variable}" if others else f"{title}: {cells[0][0]}"
    if not others:
        return [head]
    places = np.unravel_index(shown, [len(axis.values) for axis in rule.others.values()])
    keys = zip(
        *([named_value(axis.values[code]) for code in codes] for axis, codes in zip(rule.others.values(), places))
    )
    rows = [[*key, *own] for key, own in zip(keys, cells)]
    return [
        f"{head}, by {' and '.join(others)}",
        Table([*others, *headings], rows, len(others) + (rule.levels is None)),
        *[f"  These are {len(shown)} of {counted(len(lines), 'row')}."] * (len(shown) < len(lines)),
    ]


def _levels(rule: _Rule, line: int) -> list[str]:
    """The reorder point s and the level S."""
    label, _, most = rule.runs(line)[0]
    return ["never", ""] if label == _NOTHING else [named_value(most), named_value(rule.levels[label - 1])]


def _conditions(variable: str, runs: list[tuple[int, Any, Any]], actions: Any) -> str:
    if len(runs) == 1:
        return f"always {named(actions[runs[0][0]])}"
    tests = [f"{variable} <= {named_value(runs[0][2])}"]
    for _, least, most in runs[1:-1]:
        tests.append(
            f"{variable} = {named_value(most)}"
            if least == most
            else f"{named_value(least)} <= {variable} <= {named_value(most)}"
        )
    tests.append(f"{variable} >= {named_value(runs[-1][1])}")
    return ", ".join(f"{named(actions[label])} if {test}" for (label, _, _), test in zip(runs, tests))
