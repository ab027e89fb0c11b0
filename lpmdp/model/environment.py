"""A draft from the transition table of a Gymnasium toy-text environment."""

from typing import Any

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.model.by_state import numbers
from lpmdp.model.draft import Draft, starts
from lpmdp.model.names import Names, Pairs
from lpmdp.model.outcomes import draft_from_outcomes

_REWRITING_WRAPPERS = {"ActionWrapper", "RewardWrapper", "NormalizeReward"}


def draft_from_gymnasium(env: Any) -> Draft:
    """Reads ``env.unwrapped.P``, whose outcomes are ``(probability, next state, reward, terminated)``."""
    core = _unwrapped(env)
    try:
        states, actions = _numbered("state", core.observation_space), _numbered("action", core.action_space)
        rows = [core.P[state][action] for state in states for action in actions]
        table = numbers([outcome for row in rows for outcome in row], "the environment's table")
        probability, arrival, reward, terminated = table.T
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{type(core).__name__} has no complete table P[state][action] of (probability, next state, reward, "
            f"terminated) over discrete spaces ({error!r}). Describe it with MDP.from_function."
        ) from None
    counts = np.array([len(row) for row in rows])
    state, action = np.divmod(np.arange(len(rows)), len(actions))
    origin, target, ends = state.repeat(counts), states.indices(arrival), terminated != 0
    pairs = Pairs(states, actions, state, action)
    draft = draft_from_outcomes(pairs, starts(counts), target, probability, {"reward": reward}, ends)
    draft.start = getattr(core, "initial_state_distrib", None)

    # A state is terminal only if that changes nothing: episodes end on every arrival, and it leads nowhere itself.
    possible = probability != 0
    draft.terminal = np.bincount(origin[possible], minlength=len(states)) > 0
    draft.terminal[target[possible & ~ends]] = False
    draft.terminal[origin[possible & ((target != origin) | (reward != 0))]] = False
    return draft


def _unwrapped(env: Any) -> Any:
    if not hasattr(env, "unwrapped"):
        raise ModelError(f"Give an environment, such as gymnasium.make('FrozenLake-v1'), not {type(env).__name__}.")
    core = env.unwrapped
    while env is not core:
        if _REWRITING_WRAPPERS & {kind.__name__ for kind in type(env).__mro__}:
            raise ModelError(
                f"The wrapper {type(env).__name__} changes actions or rewards, and the environment's table does not "
                "show that. Give env.unwrapped, with your own rewards in `metrics`."
            )
        env = getattr(env, "env", core)
    if getattr(core, "fickle_passenger", False):
        raise ModelError(
            "With fickle_passenger=True the passenger may change destination, and the environment's table does not "
            "show that. Make the environment without it, or describe it with MDP.from_function."
        )
    return core


def _numbered(kind: str, space: Any) -> Names:
    return Names(kind, range(int(space.start), int(space.start + space.n)))
