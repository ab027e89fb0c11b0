"""Accelerations of policy iteration for the maximum, where an improvement would travel only a few states in a round.

=============================  ====================================================================================
Acceleration                   When it runs
=============================  ====================================================================================
Gauss-Seidel sweeps            After several slow rounds; sooner, and while many actions change, if mixing is slow
Topological value iteration    In place of those sweeps, if the model is nearly acyclic
Shortest-path restart          After a slow round, once there have been many rounds, and then ever more rarely
=============================  ====================================================================================

They only move the values. The residual alone ends the iteration, so none of them affects its guarantee.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backups.maximum import Maximum
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.bellman.topological import Accuracy, TopologicalIteration
from lpmdp.dp.stopping import MANY_ROUNDS, StoppingRule, first_horizon
from lpmdp.linalg.policy_system import mixes_slowly
from lpmdp.tolerances import NOISE

_SLOW = 0.4  # a round is slow if it leaves more than this share of both the residual and the changes of action
_MANY_CHANGES = 0.01  # of the states: with fewer, Newton's method is converging and sweeps add nothing
_PATIENCE = 3  # slow rounds: where evaluation is quick, they cost less than finding an order for the sweeps
_SWEEPS = 4  # twice in each direction, which costs about as much as one evaluation
_FEW_ACTIONS = 8  # per state: with more, sweeps over all of them cost more than the rounds that they save
_NEAR_BEST = 1e-3  # of the range of the values: a restart heads for the states that are this near the best
_TOPOLOGICAL_MARGIN = 100  # the errors of successive components add up, so each is solved this much more closely


class Accelerations:
    """To be called after each round with the values, the round's residual, and the number of actions that changed."""

    def __init__(self, backup: Maximum, stopping: StoppingRule):
        self._backup, self._stopping = backup, stopping
        self._last_residual, self._last_changes = np.inf, 0
        self._rounds, self._slow_rounds, self._next_restart = 0, 0, MANY_ROUNDS

    def __call__(self, values: Floats, residual: float, changes: int) -> None:
        bellman, reward = self._backup.bellman, self._backup.reward
        slow = residual > _SLOW * self._last_residual and changes > _SLOW * self._last_changes
        self._last_residual, self._last_changes = residual, changes
        self._rounds += 1
        if slow and bellman.discount < 1 and self._rounds >= self._next_restart:
            self._next_restart = 2 * self._rounds
            _shortest_path_restart(bellman, reward, values)
        if not bellman.compiled or bellman.n_pairs > _FEW_ACTIONS * bellman.n_states:
            return
        self._slow_rounds += slow
        if mixes_slowly(bellman.solver_state):
            worthwhile = slow or changes > _MANY_CHANGES * bellman.n_states
        else:
            worthwhile = slow and self._slow_rounds > _PATIENCE
        if worthwhile and not sweep_topologically(bellman, reward, self._stopping, values):
            self._backup.sweeper.sweep(values, _SWEEPS)


def sweep_topologically(bellman: BellmanOperator, reward: Floats, stopping: StoppingRule, values: Floats) -> bool:
    """Runs topological value iteration in place. Returns ``False`` if the model has no topological order."""
    if (order := bellman.solver_state.orderings.topological) is None:
        return False
    TopologicalIteration(bellman.dynamics, bellman.discount, order).sweep(
        reward, values, topological_accuracy(bellman, stopping)
    )
    return True


def solve_topologically(bellman: BellmanOperator, reward: Floats, stopping: StoppingRule) -> tuple[Ints, Floats] | None:
    """A policy and its values by topological value iteration alone, if there is such an order and it converges."""
    if (order := bellman.solver_state.orderings.topological) is None:
        return None
    return TopologicalIteration(bellman.dynamics, bellman.discount, order).solve(
        reward, topological_accuracy(bellman, stopping)
    )


def topological_accuracy(bellman: BellmanOperator, stopping: StoppingRule) -> Accuracy:
    """How closely each component is solved."""
    relative = stopping.tolerance / first_horizon(bellman.discount) / _TOPOLOGICAL_MARGIN
    return Accuracy(max(relative, NOISE), stopping.residual)


def heading_for(bellman: BellmanOperator, targets: Mask, choice: Ints) -> Ints:
    """The policy that takes a shortest path to the target states. It is ``choice`` there, and where no path exists."""
    toward = bellman.graph.attractor_policy(bellman.graph.pair_mask(choice[targets]))
    return np.where(toward >= 0, toward, choice)


def _shortest_path_restart(bellman: BellmanOperator, reward: Floats, values: Floats) -> None:
    """Raises the values to at least those of heading straight for the best states, however far away they are."""
    top, bottom = bellman.comm.max(values), bellman.comm.min(values)
    greedy = bellman.improver(reward)(values, None).choice
    choice = heading_for(bellman, values >= top - _NEAR_BEST * (top - bottom), greedy)
    np.maximum(values, bellman.policy_system(choice).solve(reward[choice], 0), out=values)
