"""Cross FrozenLake 8x8 in the fewest steps, with at most a 5% chance of falling into a hole."""

import gymnasium

from lpmdp import MDP, Total, probability, solve

env = gymnasium.make("FrozenLake8x8-v1")
lake = MDP.from_gymnasium(env, metrics={"steps": 1}, labels={"hole": env.unwrapped.desc.ravel() == b"H"})
print(solve(lake, Total(), minimize="steps", limits=[probability("hole") <= 0.05]))
