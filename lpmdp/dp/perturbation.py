"""Step-cost perturbation: replaces a policy with astronomically long episodes by an equally good, quicker one.

Where steps are free, drifting away from every exit ties in float64 with heading for the right one, and such a policy
cannot be evaluated. Charging a tiny cost for each move to another state breaks those ties. The policy that results is
evaluated for the true rewards, and is certified like any other.
"""

from collections.abc import Callable

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_tiny
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.iteration import iterate
from lpmdp.dp.policy_iteration import Ending, Outcome
from lpmdp.dp.proper import keep_proper
from lpmdp.dp.stopping import StoppingRule
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import NOISE

_MOST_MOVES = 1e11  # sparse solves keep few digits of an episode that lasts longer
_MOST_ROUNDS = 500  # with exact values policy iteration needs dozens; the last policy is certified like any other
_ROUGHLY = 1e-3  # the reduction in a solve for episode lengths, of which only the order of magnitude matters
_LONGEST_DETOUR = 1e3  # moves: an action that gains more than their step costs shows that the values are wrong
_STEP_COST = 2e-14  # relative to a state's value: above its rounding, and negligible over any sensible episode


def without_long_episodes(
    bellman: BellmanOperator, reward: Floats, outcome: Outcome[Ints], loops: bool
) -> tuple[Ints, Floats]:
    """The outcome's policy and values or, if its episodes are too long, the best policy under a tiny step cost."""
    choice, values = outcome.policy, outcome.values
    if is_tiny(bellman.dynamics) or ((reward != 0) | bellman.graph.terminating)[choice].all():
        return choice, values
    if outcome.rounds <= 1 and bellman.solver_state.orderings.topological is not None:
        return choice, values  # a few sweeps have solved the model, so its episodes are short
    matrix, pair_state = bellman.dynamics.matrix, bellman.dynamics.pair_state
    moving = 1 - matrix[np.arange(len(pair_state)), pair_state]

    def lasts_too_long(choice: Ints) -> bool:
        return not np.abs(bellman.policy_system(choice).solve(moving[choice], _ROUGHLY)).max() < _MOST_MOVES

    def step_cost(values: Floats) -> Floats:
        charged: Floats = _STEP_COST * moving * np.abs(values)[pair_state]
        return charged

    if outcome.ending is not Ending.CYCLED and not lasts_too_long(choice):
        return choice, values
    direct = bellman.graph.attractor_policy(bellman.graph.terminating)
    choice, values = iterate(bellman, reward - step_cost(values), StoppingRule(), choice=direct.copy(), loops=loops)
    values = iterate(bellman.for_rule(DecisionRule(choice)), reward[choice], StoppingRule(), values=values)[1]
    _, advantage, noise = bellman.improver(reward)(values, choice)
    if not lasts_too_long(choice) and (advantage <= noise + _STEP_COST * _LONGEST_DETOUR * np.abs(values)).all():
        return choice, values

    # Some intermediate policy had episodes too long for the sparse solvers, and spoiled the values.
    return _by_elimination(bellman, reward, choice, step_cost, loops) or (choice, values)


def _by_elimination(
    bellman: BellmanOperator, reward: Floats, choice: Ints, step_cost: Callable[[Floats], Floats], loops: bool
) -> tuple[Ints, Floats] | None:
    """Policy iteration with GTH evaluation, accurate however long episodes last. ``None`` if that costs too much."""
    found = None
    for _ in range(_MOST_ROUNDS):
        if (elimination := bellman.for_rule(DecisionRule(choice)).elimination) is None:
            break
        found = choice, elimination.values(reward[choice])[0]
        sizes = elimination.values(np.abs(reward[choice]))[0]  # rewards that cancel leave their rounding behind
        charged = reward - step_cost(sizes)
        values = elimination.values(charged[choice])[0]
        better, advantage, noise = bellman.improver(charged)(values, choice)
        better = np.where(advantage > 4 * np.maximum(noise, NOISE * sizes), better, choice)
        if loops:
            better = keep_proper(bellman, charged, better, choice, values)
        if (better == choice).all():
            break
        choice = better
    return found
