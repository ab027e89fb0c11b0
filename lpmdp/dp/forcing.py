"""Inexact Newton steps: how closely policy iteration evaluates each policy.

A round solves ``(I - discount * P) d = T v - v`` only until the residual has fallen by a factor, the forcing term. The
iteration converges if that factor tends to 0, and is quickest if it is no smaller than the error of the linearisation
(Eisenstat and Walker). Here that error is measured by the share of states whose action has just changed.
"""

from enum import Enum, auto
from math import inf, sqrt
from typing import Generic

from lpmdp.arrays import Floats
from lpmdp.backups.protocol import Backup, Policy
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.stopping import MANY_ROUNDS, ResidualGoal

SOLVE_MARGIN = 4
"""A solve aims this far below the goal: the linear solvers measure the residual in other norms."""

ROUGH_SWEEPS = 14
"""The sweeps that evaluate a policy that is a mere guess. Exact values cost far more, and guide the next no better."""

_FORCING = 0.4  # over the root of the horizon: the largest forcing term, about two digits at a discount of 0.999
_LONGEST_EPISODE = 1e6  # steps: a policy that loses value for longer was chosen on values that were too rough


def forcing_term(changed_share: float, horizon: float) -> float:
    """It is 0 once the policy has settled. A long horizon magnifies the residual that is left, so it lowers the cap."""
    return min(changed_share, _FORCING / sqrt(horizon))


def runs_away(bellman: BellmanOperator, correction: Floats, residual: float) -> bool:
    """Whether the correction for a residual of this size shows an undiscounted policy that all but never ends.

    A policy that is greedy for inexact values may do so, and its own values then lose every digit.
    """
    return bellman.discount == 1 and not bellman.comm.min(correction) >= -_LONGEST_EPISODE * residual


class Accuracy(Enum):
    """How a run of the method ``"auto"`` evaluates policies."""

    ROUGH_AT_FIRST = auto()
    """The first policy is a mere guess, so the first round is one of modified policy iteration."""
    INEXACT = auto()
    EXACT = auto()
    """From a policy's exact values on, no value ever falls, so no policy can run away."""


class InexactEvaluation(Generic[Policy]):
    """The evaluation step of one run."""

    def __init__(self, backup: Backup[Policy], target: ResidualGoal[Policy], method: str, accuracy: Accuracy):
        self._backup, self._target, self._accuracy = backup, target, accuracy
        self._inexact = method == "auto" and backup.bellman.has_choices and accuracy is not Accuracy.EXACT
        self._least_size = inf
        self._tightening = 0.0 if accuracy is Accuracy.EXACT else 1.0

    def correction(
        self, policy: Policy, residual: Floats, size: float, goal: float, changes: int, rounds: int
    ) -> Floats | None:
        """What to add to values with this residual, whose largest entry is ``size`` and should fall to ``goal``.

        It is ``None`` if an inexact run has come to a policy that `runs_away`.
        """
        bellman, system, horizon = self._backup.bellman, self._backup.system_of(policy), self._target.horizon
        # A first guess that no action improves may just have been evaluated too roughly.
        changed_share = changes / bellman.n_states if changes or rounds else 1.0
        forcing = forcing_term(changed_share, horizon) if self._inexact else 0.0
        if self._accuracy is Accuracy.ROUGH_AT_FIRST and changes and rounds == 0:
            return system.estimate(residual, forcing, ROUGH_SWEEPS)

        # An improvement can raise the residual a lot. The error that is left must not rise with it.
        self._least_size = min(self._least_size, size)
        forcing *= self._least_size / size
        if rounds >= MANY_ROUNDS:  # inexact evaluations may be what keeps the policy changing
            self._tightening /= 2
        reduction = max(forcing, self._target.reduction(goal, size) / SOLVE_MARGIN)
        reduction *= self._tightening if changes else 1
        correction = system.solve(residual, reduction)
        if self._inexact and changes and runs_away(bellman, correction, size):
            return None
        self._target.observe(correction, size)
        return correction
