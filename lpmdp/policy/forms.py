"""Reads a policy in any of the forms that users have it in."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import partial
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.by_state import numbers
from lpmdp.model.labelled import aligned
from lpmdp.model.names import quoted
from lpmdp.policy import AnyPolicy, MemoryPolicy, Mixture, Policy
from lpmdp.policy.choices import rule_from
from lpmdp.policy.layers import Controller, flags_of
from lpmdp.policy.rows import policy_from_rows
from lpmdp.policy.rule import DecisionRule

_TIMES = ("t", "time", "period")  # what a function's parameter for the period is called


def as_policy(mdp: MDP, policy: Any, periods: int | None = None) -> AnyPolicy:
    """A checked policy of this model, either stationary or for exactly that many periods.

    Parameters
    ----------
    policy
        One of lpmdp's own policies, or a solution; a list with an action for each state; probabilities of shape
        ``(S, A)`` or ``(n_pairs,)``; a mapping or a function from the state to an action or to
        ``{action: probability}``; or a DataFrame. With ``periods``, also a list of these or a function of the state
        and the period. Terminal states, and states with one action, may be left out.

    Examples
    --------
    >>> from lpmdp.gallery import forest
    >>> mdp = forest()
    >>> as_policy(mdp, lambda age: mdp.actions[age == 2]).probabilities.tolist()
    [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
    """
    found = recognise(mdp, policy, periods)
    for planned in {layer.periods for layer in found.layers.flat} - {None, periods}:
        asked = "the criterion has none" if periods is None else f"the horizon has {periods}"
        raise ModelError(
            f"The policy has a plan for {planned} periods, but {asked}. "
            f"Use Horizon({planned}), or policy.at(period) to play one period's rule throughout."
        )
    return found


def recognise(mdp: MDP, given: Any, periods: int | None) -> AnyPolicy:
    """`as_policy`, except that a policy that knows its own number of periods keeps it."""
    if not hasattr(given, "iloc") and isinstance(getattr(given, "policy", None), AnyPolicy):
        given = given.policy
    if isinstance(given, AnyPolicy):
        adopted: AnyPolicy = _adopted(mdp, given)
        return adopted
    if hasattr(given, "iloc"):
        return _from_pandas(mdp, given, periods)
    if isinstance(given, Mapping):
        return Policy(mdp, _from_entries(mdp, mdp.states.indices(given), list(given.values())))
    if isinstance(given, Controller):
        raise ModelError("A controller plays one episode at a time. Give the policy that it came from.")
    if callable(given):
        return _from_function(mdp, given, periods)
    if sp.issparse(given):
        given = given.toarray()
    elif hasattr(given, "__array__"):
        given = np.asarray(given)
    if isinstance(given, str | bytes | PathLike | Set) or not np.iterable(given):
        raise ModelError(
            f"{quoted(given)} is not a policy. Give an action for each state, as a list, a mapping or a function, "
            "or probabilities of shape (states, actions). For a file, use read_policy(mdp, path)."
        )
    return _from_sequence(mdp, given if isinstance(given, np.ndarray) else list(given), periods)


def _adopted(mdp: MDP, policy: Any) -> Any:
    """One of our own policies, which may have been made for another model with the same names."""
    if isinstance(policy, Mixture | MemoryPolicy):
        parts = tuple(_adopted(mdp, part) for part in policy.policies)
        if parts == policy.policies:
            return policy
        if isinstance(policy, Mixture):
            return Mixture(policy.weights, parts)
        moved = mdp.states.indices(policy.mdp.states)
        if not np.array_equal(flags_of(mdp, policy.events)[moved], flags_of(policy.mdp, policy.events)):
            events = " and ".join(map(str, policy.events))
            raise ModelError(f"The policy remembers {events}, whose labels differ in this model. Solve this one.")
        return MemoryPolicy(policy.events, parts)
    own = policy.mdp
    if own.pairs is mdp.pairs:
        return policy if own is mdp else Policy(mdp, policy.rule, policy.periods)
    try:
        if own.n_states != mdp.n_states:
            raise ModelError(f"That has {own.n_states:,} states, and this has {mdp.n_states:,}.")
        states = np.arange(mdp.n_states) if own.states == mdp.states else mdp.states.indices(own.states)
        actions = _positions(mdp, own.actions)

        def translated(rule: DecisionRule) -> DecisionRule:
            state, action = own.pair_state[rule.pairs], own.pair_action[rule.pairs]
            return rule_from(mdp, states[state], actions[action], rule.probabilities, lambda i: own.actions[action[i]])

        return _joined(mdp, [translated(policy.at(t).rule) for t in range(policy.periods or 1)], policy.periods)
    except ModelError as error:
        raise ModelError(f"The policy was made for another model. {error}") from None


def _joined(mdp: MDP, rules: list[DecisionRule], periods: int | None) -> Policy:
    return Policy(mdp, DecisionRule.joined(rules, mdp.n_pairs), periods)


def _from_pandas(mdp: MDP, given: Any, periods: int | None) -> AnyPolicy:
    if given.ndim == 1 and {"state", "action"} <= set(given.index.names):
        return policy_from_rows(mdp, given.to_frame("probability"))
    if given.ndim == 1:
        whole = len(given) == mdp.n_states
        return recognise(mdp, aligned(given, mdp.states).to_numpy() if whole else given.to_dict(), periods)
    columns = list(given.columns)
    if all(name in mdp.actions for name in columns) and all(state in mdp.states for state in given.index[:1]):
        table = np.zeros((mdp.n_states, mdp.n_actions))
        cells = np.ix_(mdp.states.indices(given.index.tolist()), mdp.actions.indices(columns))
        np.add.at(table, cells, numbers(given.fillna(0), "the policy's probabilities"))
        return Policy(mdp, _from_matrix(mdp, table))
    if given.shape == (mdp.n_states, mdp.n_actions) and columns == list(range(mdp.n_actions)):
        return Policy(mdp, _from_matrix(mdp, aligned(given, mdp.states, mdp.actions)))
    return policy_from_rows(mdp, given)


def _from_function(mdp: MDP, function: Callable[..., Any], periods: int | None) -> Policy:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in with no signature
        parameters = []
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    timed = _TIMES if periods else ()
    needed = [p.name for k, p in enumerate(positional) if p.default is p.empty or (k == 1 and p.name in timed)]
    if len(needed) > (1 if periods is None else 2) or (len(needed) == 2 and needed[0] in _TIMES):
        raise ModelError(
            f"The policy takes ({', '.join(needed)}). Give a function of (state), or under Horizon of (state, period)."
        )
    live = np.flatnonzero(~mdp.terminal)
    states = list(map(mdp.states.values.__getitem__, live.tolist()))
    if periods is None or len(needed) < 2:
        return Policy(mdp, _from_entries(mdp, live, list(map(function, states))))
    return _joined(mdp, [_from_entries(mdp, live, [function(s, t) for s in states]) for t in range(periods)], periods)


def _from_sequence(mdp: MDP, items: Any, periods: int | None) -> Policy:
    """The one policy that the items can mean. Their shape alone does not always tell."""
    meanings, errors = {}, []
    for meaning, read in _readings(mdp, items, periods):
        try:
            meanings[meaning] = read()
        except ModelError as error:
            errors.append(error)
    if not meanings:
        raise errors[0] if errors else _misshapen(mdp, items, periods)
    first, *others = meanings.values()
    if any(not np.equal(first.pair_probabilities, other.pair_probabilities).all() for other in others):
        raise ModelError(
            f"The policy could be {' or '.join(meanings)}. "
            "Give a function of the state, or of the state and the period, or a table."
        )
    return first


def _readings(mdp: MDP, items: Any, periods: int | None) -> Iterator[tuple[str, Callable[[], Policy]]]:
    """What the items' shape allows them to be, the likeliest first."""
    array, n = isinstance(items, np.ndarray) and items.dtype != object, len(items)
    kinds = {type(items[0])} if array and n else set(map(type, items))
    rows = any(issubclass(kind, list | np.ndarray) for kind in kinds)
    flat = all(issubclass(kind, Number | str | np.generic | None) for kind in kinds)
    tuples = any(isinstance(action, tuple) for action in mdp.actions)
    if n == mdp.n_states and (rows or kinds == {tuple}) and _shape(items)[1:] == (mdp.n_actions,):
        yield "probabilities by state and action", lambda: Policy(mdp, _from_matrix(mdp, items))
    if n == mdp.n_states and (not rows or (tuples and len(_shape(items)) == 2)):
        entries = [tuple(row) for row in items] if rows else items
        yield (
            "an action for each state",
            lambda: Policy(mdp, _from_entries(mdp, np.arange(n), entries)),
        )
    if n == mdp.n_pairs and flat:
        weights = partial(numbers, items, "the policy's probabilities")
        yield (
            "a probability for each pair",
            lambda: Policy(mdp, rule_from(mdp, mdp.pair_state, mdp.pair_action, weights(), int)),
        )
    if n == periods and not flat:
        yield "a policy for each period", lambda: _joined(mdp, [_period(mdp, *item) for item in enumerate(items)], n)


def _period(mdp: MDP, period: int, given: Any) -> DecisionRule:
    try:
        policy = as_policy(mdp, given)
    except ModelError as error:
        raise ModelError(f"In period {period}: {error}") from None
    if not isinstance(policy, Policy):
        raise ModelError(f"The policy for period {period} has a memory. Give one that looks only at the state.")
    return policy.rule


def _shape(items: Any) -> tuple[int, ...]:
    """The shape that the items have if all are like the first."""
    if isinstance(items, np.ndarray) and items.dtype != object:
        return tuple(items.shape)
    nested = isinstance(items, list | tuple | np.ndarray)
    return () if not nested else (len(items), *_shape(items[0])) if len(items) else (0,)


def _misshapen(mdp: MDP, items: Any, periods: int | None) -> ModelError:
    shape, expected = _shape(items), (mdp.n_states, mdp.n_actions)
    turn = " Transpose it." if shape == expected[::-1] else ""
    timed = "With Horizon" if periods is None else f"For {periods} periods"
    return ModelError(
        f"The policy has shape {shape}.{turn} Give an action for each of the {mdp.n_states} states, or probabilities "
        f"of shape {expected} or ({mdp.n_pairs},) by pair. {timed}, there may be one of these for each period."
    )


def _from_matrix(mdp: MDP, given: Any) -> DecisionRule:
    table: Floats = numbers(given, "the policy's probabilities")
    said = np.nan_to_num(table) != 0  # NaN may mark an action that a state lacks
    if np.isnan(table).any():
        said[mdp.pair_state, mdp.pair_action] = True
    states, actions = np.nonzero(said)
    return rule_from(mdp, states, actions, table[said], int)


def _from_entries(mdp: MDP, states: Ints, entries: Any) -> DecisionRule:
    """From an action, ``{action: probability}`` or a probability for every action, for each of these states."""
    weights = np.ones(len(states))
    if isinstance(entries, np.ndarray) and entries.dtype.kind in "biufU":
        distinct, codes = np.unique(entries, return_inverse=True)
        return rule_from(mdp, states, _positions(mdp, distinct.tolist())[codes], weights, entries.item)
    if any(issubclass(kind, Mapping | list | np.ndarray) for kind in set(map(type, entries))):
        spread = [_spread(mdp, entry) for entry in entries]
        states, entries = states.repeat(list(map(len, spread))), [action for own in spread for action, _ in own]
        weights = numbers([weight for own in spread for _, weight in own], "the policy's probabilities")
        if weights.ndim != 1:
            raise ModelError("In a policy's {action: probability}, each probability is one number.")
    return rule_from(mdp, states, _positions(mdp, entries), weights, entries.__getitem__)


def _spread(mdp: MDP, entry: Any) -> list[tuple[Any, Any]]:
    """One state's entry as ``(action, probability)``."""
    entry = entry.tolist() if isinstance(entry, np.ndarray) else entry
    if isinstance(entry, Mapping) and entry and entry.keys() == set(mdp.actions.variables):
        return [(mdp.actions[mdp.actions.index(entry)], 1.0)]
    if isinstance(entry, Mapping):
        return list(entry.items())
    if isinstance(entry, list) and len(entry) == mdp.n_actions and all(isinstance(item, Number) for item in entry):
        return list(zip(mdp.actions, entry))
    return [(entry, 1.0)]


def _positions(mdp: MDP, actions: Iterable[Any]) -> Ints:
    """Each action's number, or -1. A number, as from ``argmax``, may stand for an action if none is named by one."""
    known = dict(zip(mdp.actions, range(mdp.n_actions)))
    if not any(isinstance(name, Number) for name in known):
        known |= {position: position for position in range(mdp.n_actions)}

    def position(action: Any) -> int:
        try:
            if action not in known:
                known[action] = -1 if (near := mdp.actions.match(action)) is None else near
        except TypeError:  # what cannot be hashed is nobody's name
            return -1
        return known[action]

    return np.fromiter(map(position, actions), np.int64)
