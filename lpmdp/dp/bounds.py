"""Proofs of how far values lie from the truth, for a process that is discounted or ends.

Let ``a`` be the advantages of values ``v``. Every policy that ends earns ``v`` plus what it collects of ``a``. So if
some ``w`` has ``a + discount * P w <= w`` for every pair, ``v + w`` is feasible for the primal LP and bounds the
optimum. How ``w`` is found does not matter: only the check of that inequality, rounded against us, is trusted.
"""

from contextlib import suppress

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.iteration import iterate
from lpmdp.dp.proper import Loop, keep_proper
from lpmdp.dp.search import Search
from lpmdp.engine.bellman import Engine
from lpmdp.engine.compiled import engine_for
from lpmdp.engine.graph import Graph
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import NOISE
from lpmdp.transforms.quotient import Quotient

_ROUNDS = 6
_PLATEAUS = (4e-15, 1e-13, 1e-11)  # relative differences to take as none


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
    if team.max(either) <= 0:
        return np.zeros(n), np.zeros(n)
    if (both := _rough(engine, either, choice, values, played, np.abs(reward[choice]), goal, loops)) is not None:
        return both, both
    chain = engine.under(Rule(choice)) if engine.has_choices else engine
    above = _above(engine, reward + doubt, gain, choice, values, goal, loops)
    return above, _above(chain, (doubt - reward)[choice], loss, np.arange(n), -values, goal, False)


def _above(
    engine: Engine, reward: Floats, gain: Floats, choice: Ints, values: Floats, goal: float, loops: bool
) -> Floats:
    """How far the optimum may lie above values whose advantages are at most ``gain``."""
    bound: Floats = np.full(len(values), np.inf)
    if engine.discount == 1:
        for tie in _PLATEAUS:
            if (merged := _merged(engine, reward, values, tie, goal)) is None:
                break
            if (bound := np.minimum(bound, merged)).max() <= goal:
                return bound
    try:
        return bound.clip(max=_fine(engine, gain, choice, values, goal, loops))
    except Loop as loop:
        # A loop with no reward to earn pays only the margins that were added for rounding.
        if np.isfinite(bound).all() or reward[loop.pairs].max() <= 0:
            return bound
        raise


def _merged(engine: Engine, reward: Floats, values: Floats, tie: float, goal: float) -> Floats | None:
    """A bound from the model in which states of all but equal value are one, or ``None`` if there are none.

    On such a plateau a policy can linger for so long that no margin for rounding is small enough. Letting it move
    freely there removes those steps, and can only raise the optimum.
    """
    order = np.argsort(values)
    classes: Ints = np.empty(len(values), np.intp)
    classes[order] = np.cumsum(np.diff(values[order], prepend=values[order[0]]) > tie * np.abs(values[order]))
    if classes.max() == len(values) - 1 or reward.all():
        return None
    first = Quotient(engine.graph, classes, np.zeros(len(reward), bool))
    graph, reward, image = Graph(first.dynamics), reward[first.pairs], first.image
    classes, inside = graph.end_components(reward == 0)
    if not inside.any():
        return None
    second = Quotient(graph, classes, inside)
    merged, reward, image = engine_for(second.dynamics, 1.0), reward[second.pairs], second.image[image]
    merged.rounding += engine.rounding
    top = np.full(merged.dynamics.n_states, -np.inf)
    np.maximum.at(top, image, values)
    choice, loops = merged.graph.approach(merged.graph.leaking), bool(merged.graph.end_components()[1].any())
    try:
        choice = keep_proper(merged, reward, merged.improver(reward)(top, choice).choice, choice, top)
        gain = np.add(*merged.advantages(reward, top))
        bound: Floats = _fine(merged, gain, choice, top, goal, loops)[image] + (top[image] - values)
    except Loop:
        return None
    return bound * (1 + NOISE)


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
            bound = iterate(
                engine, gain + margin, Search(residual=margin / 2, hopeless=10 * goal), choice=choice, loops=loops
            )[1]
            if team.max(bound) <= goal and _proves(engine, gain, bound, choice):
                return np.maximum(bound, 0)
    return None


def _fine(engine: Engine, gain: Floats, choice: Ints, values: Floats, goal: float, loops: bool) -> Floats:
    """The optimal values for the rewards ``gain``, raised until rounding cannot hide a violation."""
    slack = goal * (1 - engine.discount) / 4  # a residual that adds little to the bound wherever it is
    hopeless = max(np.abs(values).max() / 100, 1e10 * np.abs(gain[choice]).max()) or np.inf
    search = Search(residual=slack / 2, hopeless=hopeless if engine.discount == 1 else np.inf)
    margin, bound = np.full(len(choice), slack), None
    for _ in range(_ROUNDS):
        choice, bound = iterate(engine, gain + margin[engine.dynamics.owner], search, None, bound, choice, loops)
        excess = engine.residuals(gain, bound, choice)[0]
        if engine.team.all(excess <= 0):
            return np.maximum(bound, 0)
        if engine.team.max(bound) > search.hopeless:
            break
        margin = 2 * margin + 4 * (np.maximum(excess, 0) + engine.improver(gain)(bound, choice).noise)
    if engine.discount < 1:
        assert bound is not None
        return (bound + engine.team.max(excess) / (1 - engine.discount) * (1 + NOISE)).clip(0)
    return np.full(len(choice), np.inf)


def _proves(engine: Engine, gain: Floats, bound: Floats, choice: Ints) -> bool:
    return engine.team.all(engine.residuals(gain, bound, choice)[0] <= 0)
