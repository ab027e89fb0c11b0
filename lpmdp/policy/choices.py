"""Checks what a user's policy says in each state, whatever form it came in."""

from collections.abc import Callable

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.by_state import ROW_TOLERANCE
from lpmdp.model.names import quoted, unknown
from lpmdp.policy.rule import DecisionRule


def find_pairs(mdp: MDP, states: Ints, actions: Ints) -> Ints:
    """The pair of each state and action, or -1 if there is none, as for the action -1."""
    wanted = states.astype(np.int64) * mdp.n_actions + actions
    if mdp.n_pairs == mdp.n_states * mdp.n_actions:
        return np.where(actions >= 0, wanted, -1)
    keys = mdp.pair_state.astype(np.int64) * mdp.n_actions + mdp.pair_action
    pairs = keys.searchsorted(wanted).clip(max=mdp.n_pairs - 1)
    return np.where((keys[pairs] == wanted) & (actions >= 0), pairs, -1)


def rule_from(mdp: MDP, states: Ints, actions: Ints, weights: Floats, given: Callable[[int], object]) -> DecisionRule:
    """The rule that gives ``actions[i]`` the probability ``weights[i]`` in ``states[i]``.

    The action -1 is one that the model lacks, and ``given(i)`` is what the user called it. Nothing need be said where
    there is no choice, and what is said of a terminal state is kept only if it makes sense.
    """
    pairs, live = find_pairs(mdp, states, actions), ~mdp.terminal[states]
    absent = (pairs < 0) & (weights != 0)
    for bad in np.flatnonzero(absent & live)[:1].tolist():
        raise _absent(mdp, int(states[bad]), int(actions[bad]), given(bad))
    invalid = ~((weights >= 0) & np.isfinite(weights))
    for bad in np.flatnonzero(invalid & live)[:1].tolist():
        raise ModelError(
            f"The policy gives {mdp.pairs.mention(pairs[bad])} the probability {weights[bad]:.10g}. "
            "Give a number from 0 to 1."
        )
    weights = np.where(absent | invalid, 0.0, weights)
    sums, offsets = add_up(states, weights, mdp.n_states), mdp.dynamics.offsets
    wrong = np.abs(sums - 1) > ROW_TOLERANCE
    if len(unsettled := np.flatnonzero(wrong & ~mdp.terminal & ((sums != 0) | (np.diff(offsets) > 1)))):
        raise _unsettled(mdp, unsettled, sums)
    kept = (weights > 0) & ~wrong[states]
    pairs = np.concatenate([pairs[kept], offsets[:-1][wrong]])
    weights = np.concatenate([weights[kept], np.ones(np.count_nonzero(wrong))])
    if not (np.diff(pairs) > 0).all():
        amounts = add_up(pairs, weights)
        pairs = np.flatnonzero(amounts)
        weights = amounts[pairs]
    return DecisionRule.proportional(pairs, weights, mdp.pair_state[pairs].astype(np.intp))


def _absent(mdp: MDP, state: int, action: int, given: object) -> ModelError:
    name, own = quoted(mdp.states[state]), mdp.pair_action[slice(*mdp.dynamics.offsets[state : state + 2])]
    if action >= 0:
        return ModelError(
            f"The policy plays {quoted(mdp.actions[action])} in state {name}, which has no such action. "
            f"It has {mdp.actions.mention(own)}."
        )
    if given is None:
        return ModelError(f"The policy gives no action for state {name}. It has {mdp.actions.mention(own)}.")
    return ModelError(f"In the policy for state {name}: {unknown('action', given, mdp.actions)}")


def _unsettled(mdp: MDP, states: Ints, sums: Floats) -> ModelError:
    if sums[states[0]] == 0:
        silent = mdp.name_states(states[sums[states] == 0])
        return ModelError(f"The policy gives no action for state {silent}. Give one wherever there is a choice.")
    return ModelError(
        f"The policy's probabilities in state {mdp.name_states(states[:1])} sum to {sums[states[0]]:.10g}, not 1. "
        "Give one action, or probabilities that sum to 1."
    )
