"""Matches a proof's states, actions and limits with a question's by their names, in whatever order each lists them.

Nothing here is trusted: the reordered proof is checked like any other.
"""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.criteria import Criterion
from lpmdp.model import MDP
from lpmdp.model.names import as_plain_tuple
from lpmdp.question import Question
from lpmdp.verify.proof import Component, Origin, Proof

_BY_PAIR = ("cancelling",)
_NOT_BY_STATE = ("pairs", "probabilities", "prices", "origin")


def with_origin(proof: Proof, question: Question, criterion: Criterion) -> Proof:
    mdp = question.mdp
    names = _texts(mdp.states), _texts(mdp.actions), mdp.pair_state, mdp.pair_action
    rows = tuple(row.name for row in question.rows(criterion.periods)[1:])
    return replace(proof, origin=Origin(question.describe(criterion), *names, rows))


def in_models_order(proof: Proof, mdp: MDP) -> Proof | None:
    """The proof over this model's numbering, or ``None`` if it was made for other states and pairs."""
    if (origin := proof.origin) is None:
        return proof
    states, actions = _positions(origin.states, mdp.states), _positions(origin.actions, mdp.actions)
    if states is None or actions is None or not origin.pair_state.shape == origin.pair_action.shape == (mdp.n_pairs,):
        return None
    keys = states.take(origin.pair_state, mode="clip") * mdp.n_actions + actions.take(origin.pair_action, mode="clip")
    old_pairs = keys.argsort()
    if (keys[old_pairs] != mdp.pair_state.astype(np.int64) * mdp.n_actions + mdp.pair_action).any():
        return None
    if (old_pairs == np.arange(mdp.n_pairs)).all():
        return proof
    reordered: Proof = _reordered(proof, states.argsort(), old_pairs)
    return reordered


def in_limits_order(proof: Proof, question: Question, criterion: Criterion) -> Proof:
    """The proof with its limits in the question's order, if they have the same names."""
    wanted = [row.name for row in question.rows(criterion.periods)[1:]]
    made_for = () if proof.origin is None else proof.origin.limit_rows
    if list(made_for) == wanted or sorted(made_for) != sorted(wanted):
        return proof
    if proof.prices is None or proof.prices.shape != (len(wanted),):
        return proof
    rows = sorted(range(len(wanted)), key=lambda row: wanted.index(made_for[row]))
    places = [0, *(row + 1 for row in rows)]  # the objective comes first
    policy = tuple(
        replace(part, totals=(*(part.totals[k] for k in places), *part.totals[len(places) :]))
        if len(part.totals) >= len(places)
        else part
        for part in proof.policy
    )
    tight = tuple(replace(limit, row=places.index(limit.row)) for limit in proof.tight if limit.row in places)
    return replace(proof, prices=proof.prices[rows], policy=policy, tight=tight)


def _texts(names: Sequence[Any]) -> tuple[str, ...]:
    """The same for the user's own named tuples as for those that are read from a file."""
    return tuple(map(str, map(as_plain_tuple, names) if getattr(names, "variables", ()) else names))


def _positions(stored: Sequence[str], names: Sequence[Any]) -> Ints | None:
    """Where each stored name is among these, if they are the same names."""
    texts = _texts(names)
    if stored == texts:
        return np.arange(len(texts))
    if sorted(stored) != sorted(texts):
        return None
    position = {text: number for number, text in enumerate(texts)}
    return np.array([position[text] for text in stored])


def _reordered(part: Any, old_states: Ints, old_pairs: Ints, by_pair: bool = False) -> Any:
    """Any part of a proof, in which state ``i`` is the former ``old_states[i]``, and likewise for the pairs."""
    if isinstance(part, np.ndarray):
        order = old_pairs if by_pair else old_states
        fits = part.ndim and part.shape[-1] % len(order) == 0
        return part.reshape(-1, len(order))[:, order].reshape(part.shape) if fits else part
    if type(part) is tuple:
        return tuple(_reordered(item, old_states, old_pairs) for item in part)
    if not is_dataclass(part) or isinstance(part, type):
        return part
    names = [field.name for field in fields(part) if field.name not in _NOT_BY_STATE]
    changes = {name: _reordered(getattr(part, name), old_states, old_pairs, name in _BY_PAIR) for name in names}
    if isinstance(part, Component) and part.pairs.ndim == 1:
        layer, pair = np.divmod(part.pairs, len(old_pairs))
        renumbered = layer * len(old_pairs) + old_pairs.argsort()[pair]
        order = renumbered.argsort()
        changes["pairs"] = renumbered[order]
        if part.probabilities is not None and part.probabilities.shape == order.shape:
            changes["probabilities"] = part.probabilities[order]
    return replace(part, **changes)
