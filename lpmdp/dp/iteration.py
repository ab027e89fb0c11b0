"""Solves ``v = max_a (r + discount * P v)`` for discounted or total reward: a first guess, then `policy_iteration`."""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backups.maximum import Maximum
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.accelerations import Accelerations
from lpmdp.dp.first_guess import FirstGuess, first_guess, shortest_path_start
from lpmdp.dp.policy_iteration import Ending, Outcome, policy_iteration
from lpmdp.dp.proper import ProperMaximum, keep_proper
from lpmdp.dp.stopping import SWEEPING, StoppingRule
from lpmdp.dp.zero_cost import PinnedMaximum, zero_cost_pairs

_MANY_COSTLESS = 0.01  # pairs per state: iteration settles fewer sooner than the graph could be searched


def iterate(
    bellman: BellmanOperator,
    reward: Floats,
    stopping: StoppingRule,
    start: Floats | None = None,
    values: Floats | None = None,
    choice: Ints | None = None,
    loops: bool = False,
) -> tuple[Ints, Floats]:
    """An optimal choice of pair in each state, and the optimal values.

    With a discount, no value errs by more than the largest residual over ``1 - discount``, and that bound stops the
    loop. Without one the horizon is only estimated, so the values are not proven.

    Parameters
    ----------
    start
        The weights by which the tolerance is relative to the values. By default it is relative to the largest.
    values, choice
        Initial guesses.
    loops
        Some policies are improper: they may never end. Then ``choice`` must be proper, and so is the result.
    """
    outcome = maximise(bellman, reward, stopping, start, values, choice, loops)
    return outcome.policy, outcome.values


def maximise(
    bellman: BellmanOperator,
    reward: Floats,
    stopping: StoppingRule,
    start: Floats | None = None,
    values: Floats | None = None,
    choice: Ints | None = None,
    loops: bool = False,
) -> Outcome[Ints]:
    """`iterate`, with how it ended."""
    sweeping = stopping.method in SWEEPING
    if sweeping:
        guess = FirstGuess(choice, np.zeros(bellman.dynamics.n_states) if values is None else values.copy())
    else:
        guess = first_guess(bellman, reward, stopping, start, values, choice, loops)

    backup = ProperMaximum(bellman, reward) if loops and not sweeping else _maximum(bellman, reward)
    accelerate = None
    if stopping.method == "auto" and bellman.has_choices:
        accelerate = Accelerations(backup, stopping)
        if bellman.discount == 1 and bellman.solver_state.orderings.topological is None:
            # A policy that is greedy for unswept values may wander for ever, and then cannot be evaluated.
            accelerate(guess.values, np.inf, bellman.n_states)
    outcome = policy_iteration(backup, stopping, guess.values, guess.choice, start, accelerate, guess.accuracy)
    if outcome.ending is Ending.RAN_AWAY:
        guess = shortest_path_start(bellman, reward)
        outcome = policy_iteration(backup, stopping, guess.values, guess.choice, start, accelerate, guess.accuracy)

    if isinstance(backup, PinnedMaximum):
        backup.pin(outcome.values)
    if loops and sweeping and choice is not None:
        outcome.policy[:] = keep_proper(bellman, reward, outcome.policy, choice, outcome.values)
    return outcome


def _maximum(bellman: BellmanOperator, reward: Floats) -> Maximum:
    pairs = None
    if bellman.discount < 1 and bellman.compiled and reward.max() == 0:
        costless = reward == 0
        if np.count_nonzero(costless) >= _MANY_COSTLESS * bellman.n_states:
            pairs = zero_cost_pairs(bellman, costless)
    return Maximum(bellman, reward) if pairs is None else PinnedMaximum(bellman, reward, pairs)
