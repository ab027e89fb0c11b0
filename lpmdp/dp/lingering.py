"""Replaces a policy that takes astronomically long to end by one that is as good and quicker."""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.iteration import iterate
from lpmdp.dp.search import Search
from lpmdp.engine.bellman import Engine
from lpmdp.engine.size import is_tiny
from lpmdp.policy.rule import Rule

_MOST_MOVES = 1e11  # sparse solves keep few digits of an episode that lasts longer
_TOLL = 2e-14  # of a state's value: above its rounding, and too little to matter over any sensible episode


def hastened(engine: Engine, reward: Floats, choice: Ints, values: Floats, loops: bool) -> tuple[Ints, Floats]:
    """The policy and its values, or if it lingers those of the best policy when every move costs a trifle.

    Where steps are free, drifting away from every exit ties with heading for the right one, as far as float64 can see.
    """
    if is_tiny(engine.dynamics) or engine.experience.swift or ((reward != 0) | engine.graph.leaking)[choice].all():
        return choice, values
    matrix, owner = engine.dynamics.matrix, engine.dynamics.owner
    moving = 1 - matrix[np.arange(len(owner)), owner]
    circled, engine.experience.circled = engine.experience.circled, False
    if not circled and np.abs(engine.chain(choice).solve(moving[choice], 1e-3)).max() < _MOST_MOVES:
        return choice, values
    tolled = reward - _TOLL * moving * np.abs(values)[owner]
    choice, values = iterate(engine, tolled, Search(), choice=engine.graph.approach(engine.graph.leaking), loops=loops)
    return choice, iterate(engine.under(Rule(choice)), reward[choice], Search(), values=values)[1]
