"""The policy and values from which policy iteration for the maximum starts. They affect only the time that it takes.

=============================  ====================================================================================
Start                          When it is used
=============================  ====================================================================================
Topological value iteration    Without a discount, on a nearly acyclic model, which it often solves outright
The caller's values            If there are any
Discounted warm start          Without a discount, on a large model in which every step costs
The greedy policy's values     Otherwise. A small model looks a few steps ahead to choose that policy
Shortest paths to the end      Without a discount, in place of a policy that all but never ends
=============================  ====================================================================================
"""

from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backups.maximum import Maximum
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.accelerations import Accelerations, sweep_topologically
from lpmdp.dp.forcing import ROUGH_SWEEPS, SOLVE_MARGIN, Accuracy, forcing_term, runs_away
from lpmdp.dp.policy_iteration import policy_iteration
from lpmdp.dp.proper import keep_proper
from lpmdp.dp.stopping import StoppingRule, first_horizon
from lpmdp.linalg.policy_system import mixes_slowly

_LOOKAHEAD = 4  # backups: on a small model they cost less than one factorisation, and save several
_LONGEST_ROUGH_HORIZON = 1e5  # beyond, rough values can lead to a policy too slow to evaluate
_WARM_START_HORIZON = 300  # times the longest shortest path: sensible policies then rank as they do undiscounted
_SHORTEST_EPISODE = 100  # steps: the least that the warm start takes that path to be, since chance lengthens it


class FirstGuess(NamedTuple):
    choice: Ints | None
    values: Floats
    accuracy: Accuracy = Accuracy.INEXACT


def first_guess(
    bellman: BellmanOperator,
    reward: Floats,
    stopping: StoppingRule,
    start: Floats | None,
    values: Floats | None,
    choice: Ints | None,
    loops: bool,
) -> FirstGuess:
    """Takes the arguments of `lpmdp.dp.iteration.iterate`. The values that it returns are a new array."""
    cold, auto = values is None, stopping.method == "auto"
    values = np.zeros(bellman.dynamics.n_states) if values is None else values.copy()
    if auto and bellman.discount == 1 and sweep_topologically(bellman, reward, stopping, values):
        return FirstGuess(choice, values)

    inexact = auto and bellman.has_choices
    horizon = first_horizon(bellman.discount)
    # Without a discount the first evaluation is close, since from exact values later policies only shorten episodes.
    forcing = forcing_term(1.0, horizon) ** (1 if bellman.discount < 1 else 2) if inexact else 0.0
    if not cold:
        if inexact and choice is not None and mixes_slowly(bellman.solver_state):
            # The values may be for other rewards. A policy greedy for them would have many nearly closed sets, which
            # are slow to solve, so the given policy is evaluated first.
            return _evaluated(bellman, reward, choice, values, forcing)
        return FirstGuess(choice, values)

    large = inexact and bellman.compiled
    if large and bellman.discount == 1 and bellman.comm.all((reward < 0) | bellman.graph.terminating):
        return _discounted_warm_start(bellman, reward, start, choice, loops)

    rough = large and choice is None and bellman.discount <= 1 - 1 / _LONGEST_ROUGH_HORIZON
    if choice is None:
        q = reward
        for _ in range(_LOOKAHEAD if inexact and not large else 0):
            q = reward + bellman.expect(bellman.greatest(q))
        choice = bellman.best(q)
    system, earned = bellman.policy_system(choice), reward[choice]
    if rough:
        return FirstGuess(choice, system.estimate(earned, forcing, ROUGH_SWEEPS), Accuracy.ROUGH_AT_FIRST)
    # A value is about the horizon times a typical reward, so the reward's size is the unit of the residual.
    largest, typical = bellman.comm.max(np.abs(earned)), abs(bellman.comm.sum(earned)) / bellman.n_states
    goal = max(stopping.tolerance * max(typical / SOLVE_MARGIN, largest / horizon), stopping.residual)
    sufficient = goal / (largest or 1)
    return FirstGuess(choice, system.solve(earned, max(forcing, sufficient / SOLVE_MARGIN)))


def shortest_path_start(bellman: BellmanOperator, reward: Floats) -> FirstGuess:
    """The policy that heads straight for the end of the episode, and its exact values."""
    choice = np.maximum(bellman.graph.attractor_policy(bellman.graph.terminating), bellman.dynamics.offsets[:-1])
    return FirstGuess(choice, bellman.policy_system(choice).solve(reward[choice], 0), Accuracy.EXACT)


def _evaluated(bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, forcing: float) -> FirstGuess:
    """The policy's values, by a correction to those given, unless zeros have the smaller residual."""
    comm, residual = bellman.comm, bellman.advantages(reward, values, choice)[0]
    if not comm.max(np.abs(residual)) <= comm.max(np.abs(reward[choice])):
        values, residual = np.zeros(len(values)), reward[choice]
    correction = bellman.policy_system(choice).solve(residual, forcing)
    if runs_away(bellman, correction, comm.max(np.abs(residual))):
        return shortest_path_start(bellman, reward)
    return FirstGuess(choice, values + correction)


def _discounted_warm_start(
    bellman: BellmanOperator, reward: Floats, start: Floats | None, choice: Ints | None, loops: bool
) -> FirstGuess:
    """A loose solution with a discount just below 1.

    With a discount every policy can be evaluated, while undiscounted iteration may meet some that almost never end.
    """
    graph = bellman.graph
    longest = max(bellman.comm.max(graph.distances(graph.states_of(graph.terminating))), _SHORTEST_EPISODE)
    discounted, loose = bellman.with_discount(1 - 1 / (_WARM_START_HORIZON * longest)), StoppingRule(tolerance=1.0)
    guess = first_guess(discounted, reward, loose, start, None, choice, loops=False)
    backup = Maximum(discounted, reward)
    found = policy_iteration(
        backup, loose, guess.values, guess.choice, start, Accelerations(backup, loose), guess.accuracy
    )
    if loops and choice is not None:
        return FirstGuess(keep_proper(bellman, reward, found.policy, choice, found.values), found.values)
    return FirstGuess(found.policy, found.values)
