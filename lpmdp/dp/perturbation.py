"""Replaces a policy that takes astronomically long to end by one that is as good and quicker."""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_tiny
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.iteration import iterate
from lpmdp.dp.proper import keep_proper
from lpmdp.dp.stopping import StoppingRule
from lpmdp.policy.rule import DecisionRule

_MOST_MOVES = 1e11  # sparse solves keep few digits of an episode that lasts longer
_MOST_ROUNDS = 500
_LONGEST_DETOUR = 1e3  # moves: an action that gains more than their toll shows that the values are wrong
_TOLL = 2e-14  # of a state's value: above its rounding, and too little to matter over any sensible episode


def without_long_episodes(
    bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, loops: bool
) -> tuple[Ints, Floats]:
    """The policy and its values, or if it lingers those of the best policy when every move costs a trifle.

    Where steps are free, drifting away from every exit ties with heading for the right one, as far as float64 can see.
    """
    if (
        is_tiny(bellman.dynamics)
        or bellman.solver_state.swift
        or ((reward != 0) | bellman.graph.terminating)[choice].all()
    ):
        return choice, values
    matrix, pair_state = bellman.dynamics.matrix, bellman.dynamics.pair_state
    moving = 1 - matrix[np.arange(len(pair_state)), pair_state]
    circled, bellman.solver_state.circled = bellman.solver_state.circled, False

    def lingers(choice: Ints) -> bool:
        return not np.abs(bellman.chain(choice).solve(moving[choice], 1e-3)).max() < _MOST_MOVES

    def toll(values: Floats) -> Floats:
        charged: Floats = _TOLL * moving * np.abs(values)[pair_state]
        return charged

    if not circled and not lingers(choice):
        return choice, values
    direct = bellman.graph.approach(bellman.graph.terminating)
    choice, values = iterate(bellman, reward - toll(values), StoppingRule(), choice=direct.copy(), loops=loops)
    values = iterate(bellman.under(DecisionRule(choice)), reward[choice], StoppingRule(), values=values)[1]
    _, lead, noise = bellman.improver(reward)(values, choice)
    if not lingers(choice) and (lead <= noise + _TOLL * _LONGEST_DETOUR * np.abs(values)).all():
        return choice, values

    # Some policy on the way lasted too long for those solves, and spoiled the values.
    if (best := _by_elimination(bellman, reward, direct, loops)) is None:
        return choice, values
    quick = _by_elimination(bellman, reward - toll(best[1]), direct, loops) or best
    elimination = bellman.under(DecisionRule(quick[0])).elimination
    return best if elimination is None else (quick[0], elimination.values(reward[quick[0]])[0])


def _by_elimination(bellman: BellmanOperator, reward: Floats, choice: Ints, loops: bool) -> tuple[Ints, Floats] | None:
    """Policy iteration whose values keep their digits however long a policy lasts, or ``None`` if that is too dear."""
    improve, found = bellman.improver(reward), None
    for _ in range(_MOST_ROUNDS):
        if (elimination := bellman.under(DecisionRule(choice)).elimination) is None:
            break
        values = elimination.values(reward[choice])[0]
        found = choice, values
        better, lead, noise = improve(values, choice)
        better = np.where(lead > 4 * noise, better, choice)
        if loops:
            better = keep_proper(bellman, reward, better, choice, values)
        if (better == choice).all():
            break
        choice = better
    return found
