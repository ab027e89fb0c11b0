"""Reads a policy in any of the forms that users have it in."""

from typing import Any

import numpy as np

from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy, Policy
from lpmdp.policy.rule import Rule


def as_policy(mdp: MDP, policy: Any, periods: int | None = None) -> AnyPolicy:
    if isinstance(policy, AnyPolicy):
        return policy
    if np.ndim(policy) == 1:
        return Policy(mdp, Rule(np.array([mdp.pair_index(s, a) for s, a in zip(mdp.states, policy)])))
    return Policy.from_pair_probabilities(mdp, np.asarray(policy, float)[..., mdp.pair_state, mdp.pair_action])
