"""Proofs of how far values lie from the truth, for a process that is discounted or ends.

Let ``a`` be the advantages of values ``v``. Every policy that ends earns ``v`` plus what it collects of ``a``. So if
some ``w`` has ``a + discount * P w <= w`` for every pair, ``v + w`` is feasible for the primal LP and bounds the
optimum. How ``w`` is found does not matter: only the check of that inequality, rounded against us, is trusted.
"""

from contextlib import suppress

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.iteration import iterate
from lpmdp.dp.proper import Loop
from lpmdp.dp.search import Search
from lpmdp.engine.bellman import Engine
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import NOISE

_ROUNDS = 6


def enclose(
    engine: Engine,
    reward: Floats,
    choice: Ints,
    values: Floats,
    goal: float,
    loops: bool = False,
    doubt: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """How far the optimal values may lie above ``values``, and how far those of the policy may lie below.

    Cheap bounds come first, and the first within ``goal`` is returned. The last follows each state's own scale.
    The policy must end. ``doubt`` is the uncertainty of the rewards.
    """
    n, team = len(values), engine.team
    if engine.discount < 1:
        excess, shortfall = engine.residuals(reward, values, choice)
        size = max(team.max(excess), -team.min(shortfall), 0.0)
        size += team.highest(doubt if isinstance(doubt, float) else doubt.max())
        if (bound := size / (1 - engine.discount) * (1 + NOISE)) <= goal:
            uniform = np.full(n, bound)
            return uniform, uniform
    advantage, error = engine.advantages(reward, values)
    error += doubt
    gain, loss = advantage + error, (error - advantage)[choice]

    either = gain.copy()
    either[choice] = played = np.maximum(gain[choice], loss)
    size = team.max(either)
    if size <= 0:
        return np.zeros(n), np.zeros(n)
    if (both := _rough(engine, either, choice, values, played, np.abs(reward[choice]), goal, loops)) is not None:
        return both, both
    slack = goal * (1 - engine.discount) / 4  # a residual that adds little to the bound wherever it is
    chain = engine.under(Rule(choice)) if engine.has_choices else engine
    return _fine(engine, gain, choice, slack, loops), _fine(chain, loss, np.arange(n), slack, False)


def _rough(
    engine: Engine, gain: Floats, choice: Ints, values: Floats, played: Floats, earned: Floats, goal: float, loops: bool
) -> Floats | None:
    """A bound within the goal that a few passes can find, if there is one."""
    inexact, team = played > 0, engine.team
    if team.all(earned[inexact]):
        # Where every step earns something, and all of one sign, a multiple of the values will do.
        bound: Floats = (
            2 * team.highest((engine.greatest(gain)[inexact] / earned[inexact]).max(initial=0.0)) * np.abs(values)
        )
        if team.max(bound) <= goal and _proves(engine, gain, bound, choice):
            return bound
    margin = team.max(gain)
    if engine.discount == 1 and 4 * margin < goal:
        with suppress(Loop):
            bound = iterate(engine, gain + margin, Search(residual=margin / 2), choice=choice, loops=loops)[1]
            if team.max(bound) <= goal and _proves(engine, gain, bound, choice):
                return np.maximum(bound, 0)
    return None


def _fine(engine: Engine, gain: Floats, choice: Ints, slack: float, loops: bool) -> Floats:
    """The optimal values for the rewards ``gain``, raised until rounding cannot hide a violation."""
    margin, bound = np.full(len(choice), slack), None
    for _ in range(_ROUNDS):
        reward = gain + margin[engine.dynamics.owner]
        choice, bound = iterate(engine, reward, Search(residual=slack / 2), values=bound, choice=choice, loops=loops)
        excess = engine.residuals(gain, bound, choice)[0]
        if engine.team.all(excess <= 0):
            return np.maximum(bound, 0)
        margin = 2 * margin + 4 * (np.maximum(excess, 0) + engine.improver(gain)(bound, choice).noise)
    if engine.discount < 1:
        assert bound is not None
        return (bound + engine.team.max(excess) / (1 - engine.discount) * (1 + NOISE)).clip(0)
    return np.full(len(choice), np.inf)


def _proves(engine: Engine, gain: Floats, bound: Floats, choice: Ints) -> bool:
    return engine.team.all(engine.residuals(gain, bound, choice)[0] <= 0)
