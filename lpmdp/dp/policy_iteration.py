"""Inexact policy iteration for any `Backup`, with value iteration and its relatives as special cases.

One loop solves ``v = T v``: improve the policy, stop if the residual ``T v - v`` is small enough, and otherwise correct
the values. With a discount, no value errs by more than ``max |T v - v| / (1 - discount)``. The methods differ only in
the correction:

=============================  =========================================================================================
``value_iteration``            The residual itself
``gauss_seidel``               A sweep in place
``modified_policy_iteration``  The first terms of the Neumann series of ``(I - discount * P) d = T v - v``
``policy_iteration``           The solution of that system, which is a step of Newton's method
``auto``                       The same, solved only as far as `lpmdp.dp.forcing` asks
=============================  =========================================================================================

Working on residuals makes every round also a round of iterative refinement.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import Generic

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.backups.protocol import Backup, Policy
from lpmdp.dp.forcing import Accuracy, InexactEvaluation
from lpmdp.dp.stopping import MANY_ROUNDS, NEAR_NOISE, SWEEPING, ResidualGoal, StagnationTest, StoppingRule
from lpmdp.errors import ConvergenceError
from lpmdp.linalg.policy_system import PolicySystem
from lpmdp.tolerances import UNDERFLOW

_ZEROS_PERIOD = 4  # rounds between searches of the graph for exact zeros, each of which costs about a round
_NOISE_REDUCTION = 0.01  # for a residual that is near rounding, and so has few digits


class Ending(Enum):
    FINISHED = auto()
    """The stopping rule is met, or the residual falls no further."""
    CYCLED = auto()
    """The policy never settled."""
    RAN_AWAY = auto()
    """Inexact evaluations led to an undiscounted policy that all but never ends. Start again with exact ones."""


@dataclass(frozen=True)
class Outcome(Generic[Policy]):
    """The last policy and values, after ``rounds`` corrections."""

    policy: Policy
    values: Floats
    rounds: int
    ending: Ending


def policy_iteration(
    backup: Backup[Policy],
    stopping: StoppingRule,
    values: Floats,
    policy: Policy | None = None,
    start: Floats | None = None,
    accelerate: Callable[[Floats, float, int], None] | None = None,
    accuracy: Accuracy = Accuracy.INEXACT,
) -> Outcome[Policy]:
    """Solves ``v = T v``, starting from these values, which it may overwrite.

    Parameters
    ----------
    start
        The weights by which the tolerance is relative to the values. By default it is relative to the largest.
    accelerate
        May change the values in place after each round, given its residual and the number of changes to the policy.
    """
    bellman, comm = backup.bellman, backup.bellman.comm
    sweeping = stopping.method in SWEEPING
    target = ResidualGoal(backup, stopping, start)
    evaluation = InexactEvaluation(backup, target, stopping.method, accuracy)
    stagnation = StagnationTest(stopping.method, bellman.n_states)
    refined = False
    for rounds in count():
        goal = target.goal(values)
        policy, (residual, noise, changes) = backup.improve(values, policy, goal)
        size, spread, shift = target.measure(values, residual)
        if target.ends_early(values, residual):
            break
        if spread <= goal and spread <= (goal := target.for_smallest_value(values, shift, policy, goal)):
            values += shift if size > goal else 0.0
            break

        floor = comm.max(noise)
        near_noise = size <= NEAR_NOISE * floor
        if near_noise:
            # The large values have converged. Smaller ones may not have, so only their residuals are corrected.
            unsettled = np.abs(residual) > np.maximum(noise, max(goal, UNDERFLOW))
            if not comm.any(unsettled):
                if not sweeping and (system := backup.system_of(policy)).exact:
                    values += system.solve(residual, 0)
                elif not (sweeping or refined) and target.noise_matters(values, size):
                    values += system.solve(residual, _NOISE_REDUCTION)
                    refined = True
                    continue
                break
            residual = np.where(unsettled, residual, 0)
            size, floor = comm.max(np.abs(residual)), comm.max(noise[unsettled])
        goal = max(goal, floor)

        # A value that tends to 0 never converges on its own scale, so the graph is searched for exact zeros.
        due = not sweeping and (rounds + 1) % _ZEROS_PERIOD == 0 and (not changes or rounds > 2 * MANY_ROUNDS)
        if (near_noise or due) and (zeros := backup.exact_zeros(policy, values, 2 * target.horizon * size)) is not None:
            values[zeros] = 0
            continue

        above_noise = size > NEAR_NOISE * floor
        moving = above_noise and (sweeping or changes > 0)
        if stagnation.has_stalled(size, goal, moving, comm.sum(values) if moving and not sweeping else None):
            if above_noise and stopping.final and bellman.discount < 1 and backup.system_of(policy).out_of_work:
                raise _out_of_work(size)
            return Outcome(policy, values, rounds, Ending.CYCLED if moving else Ending.FINISHED)

        if sweeping:
            _sweep(backup, stopping, policy, values, residual)
        elif changes and backup.system_of(policy).exact and size > NEAR_NOISE**2 * floor:
            # Afresh, so that large old values leave no trace in small new ones.
            values = backup.system_of(policy).solve(backup.reward_of(policy), 0)
        elif (correction := evaluation.correction(policy, residual, size, goal, changes, rounds)) is not None:
            values += correction
        else:
            return Outcome(policy, values, rounds, Ending.RAN_AWAY)
        if accelerate is not None:
            accelerate(values, spread, changes)
    assert policy is not None
    return Outcome(policy, values, rounds, Ending.FINISHED)


def _sweep(backup: Backup[Policy], stopping: StoppingRule, policy: Policy, values: Floats, residual: Floats) -> None:
    """The correction of a method that solves no system, in place."""
    if stopping.method == "value_iteration":
        values += residual
    elif stopping.method == "gauss_seidel":
        backup.gauss_seidel(values)
    else:
        values += partial_sum(backup.system_of(policy), residual, stopping.sweeps)


def _out_of_work(residual: float) -> ConvergenceError:
    return ConvergenceError(
        f"The iterative linear solvers ran out of iterations with the Bellman residual at {residual:.3g}, and the "
        "model is too large to factorise. Lower the discount, or use method='modified_policy_iteration'."
    )


def partial_sum(chain: PolicySystem, residual: Floats, sweeps: int, damping: float = 1.0) -> Floats:
    """What a backup and then ``sweeps`` sweeps of its policy add to the values: a truncated Neumann series.

    A ``damping`` below 1 takes only that share of each step, which makes the chain aperiodic.
    """
    total, term = residual.copy(), residual
    for _ in range(sweeps):
        term = chain.step(term) if damping == 1 else term + damping * (chain.step(term) - term)
        total += term
    return damping * total
