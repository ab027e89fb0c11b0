"""Random models in plain arrays, and answers for them by brute force."""

from dataclasses import dataclass

import numpy as np
import pytest

from lpmdp.model import MDP
from lpmdp.pomdp import POMDP


@dataclass
class Arrays:
    moves: np.ndarray  # [action, state, next state]
    sensor: np.ndarray  # [action, next state, observation]
    rewards: np.ndarray  # [state, action]
    start: np.ndarray

    def model(self, **options):
        mdp = MDP.from_arrays(self.moves, self.rewards, action_axis=0, start=self.start, **options)
        return POMDP(mdp, self.sensor)

    def outcomes(self, weights, action):
        """The unnormalised belief after each observation, as rows."""
        return (weights @ self.moves[action]) * self.sensor[action].T

    def optimum(self, weights, periods, discount, final=0.0, choose=None):
        """The whole tree of histories. With ``choose(belief, periods)``, what that policy earns."""
        if periods == 0 or not weights.any():
            return float(np.sum(weights * final))
        actions = range(len(self.moves)) if choose is None else [choose(weights / weights.sum(), periods)]
        return max(
            weights @ self.rewards[:, action]
            + discount
            * sum(self.optimum(row, periods - 1, discount, final, choose) for row in self.outcomes(weights, action))
            for action in actions
        )


@pytest.fixture
def random_arrays():
    def make(seed, states=3, actions=2, observations=2):
        random = np.random.default_rng(seed)

        def distributions(*shape):
            weights = random.random(shape) ** 3
            weights *= (random.random(shape) < 0.7) | (weights == weights.max(axis=-1, keepdims=True))
            return weights / weights.sum(axis=-1, keepdims=True)

        return Arrays(
            distributions(actions, states, states),
            distributions(actions, states, observations),
            random.normal(size=(states, actions)),
            distributions(states),
        )

    return make
