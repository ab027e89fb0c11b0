"""Inexact Newton steps: how closely policy iteration evaluates each policy.

A round solves ``(I - discount * P) d = T v - v`` only until the residual has fallen by a factor, the forcing term. The
iteration converges if that factor tends to 0, and is quickest if it is no smaller than the error of the linearisation
(Eisenstat and Walker). Here that error is measured by the share of states whose action has just changed.
"""

from math import sqrt
from typing import Generic

from lpmdp.arrays import Floats
from lpmdp.backups.protocol import Backup, Policy
from lpmdp.dp.stopping import ResidualGoal

SOLVE_MARGIN = 4
"""A solve aims this far below the goal: the linear solvers measure the residual in other norms."""

ROUGH_SWEEPS = 14
"""The sweeps that evaluate a policy that is a mere guess. Exact values cost far more, and guide the next no better."""

_ROUGH_ROUNDS = 2  # after a rough first guess, which may be evaluated roughly too
_GUESSING = 0.1  # share of the states: while more change their action, the policy is still a guess
_FORCING = 0.2  # over the root of the horizon: the largest forcing term, about two digits at a discount of 0.99
_TIGHTENING = 0.9  # for each round, so that rough evaluations cannot keep the policy changing for ever
_LONGEST_EPISODE = 1e6  # steps: a policy that loses value for longer was chosen on values that were too rough


def forcing_term(changed_share: float, horizon: float) -> float:
    """It is 0 once the policy has settled. A long horizon magnifies the residual that is left, so it lowers the cap."""
    return min(changed_share, _FORCING / sqrt(horizon))


class InexactEvaluation(Generic[Policy]):
    """The evaluation step of one run. Only the method ``"auto"`` is inexact.

    If ``rough``, the first policy is a mere guess, and the first rounds are those of modified policy iteration.
    """

    def __init__(self, backup: Backup[Policy], target: ResidualGoal[Policy], method: str, rough: bool):
        self._backup, self._target, self._rough = backup, target, rough
        self._inexact = method == "auto" and backup.bellman.has_choices
        self._tightening = _TIGHTENING

    def afresh(self, policy: Policy) -> Floats:
        """The policy's values, as closely as one solve finds them."""
        return self._backup.system_of(policy).solve(self._backup.reward_of(policy), 0)

    def correction(
        self, policy: Policy, residual: Floats, size: float, goal: float, changes: int, rounds: int
    ) -> Floats | None:
        """What to add to values with this residual, whose largest entry is ``size`` and should fall to ``goal``.

        Without a discount, a policy that is greedy for inexact values may all but never end. Then this returns
        ``None``, and evaluates exactly from there on, since exact policy iteration never lowers a value.
        """
        bellman, system, horizon = self._backup.bellman, self._backup.system_of(policy), self._target.horizon
        # A first guess that no action improves may just have been evaluated too roughly.
        changed_share = changes / bellman.n_states if changes or rounds else 1.0
        forcing = forcing_term(changed_share, horizon) if self._inexact else 0.0
        self._rough &= rounds < _ROUGH_ROUNDS and changes > _GUESSING * bellman.n_states
        if self._rough:
            return system.estimate(residual, forcing, ROUGH_SWEEPS)

        reduction = max(forcing, goal / size / SOLVE_MARGIN) * (self._tightening**rounds if changes else 1)
        correction = system.solve(residual, reduction)
        guarded = self._inexact and changes and bellman.discount == 1
        if guarded and not bellman.comm.min(correction) > -_LONGEST_EPISODE * size:
            self._inexact, self._tightening = False, 0.0
            return None
        self._target.observe(correction, size)
        return correction
