"""Grade a table from 500 episodes of Q-learning on FrozenLake 4x4, with a row for each state."""

import gymnasium
import numpy as np

from lpmdp import MDP, Discounted, check

lake = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
q = np.loadtxt(__file__.removesuffix(".py") + ".txt")
print(check(lake, Discounted(0.99), q=q))
