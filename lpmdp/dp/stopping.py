"""When dynamic programming stops: the caller's rule, the residual that meets it, and the stagnation test."""

from dataclasses import dataclass
from math import inf, log
from typing import Generic

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.backups.protocol import Backup, Policy
from lpmdp.errors import ConvergenceError, LpmdpError, ModelError
from lpmdp.tolerances import SMALL_VALUES, UNDERFLOW

SWEEPING = ("value_iteration", "gauss_seidel", "modified_policy_iteration")
METHODS = (*SWEEPING, "policy_iteration")

MANY_ROUNDS = 16
"""Policy iteration that takes longer is held up by values that spread slowly, or is cycling."""

NEAR_NOISE = 1e3
"""Within this factor of its rounding error, a residual says little, and a change of policy is no sign of progress."""

_GUESSED_HORIZON = 400.0  # the steps that an undiscounted episode is taken to last, until a solve shows more
_HORIZON_MARGIN = 4  # a residual is seldom largest everywhere, so one solve understates the horizon
_MARGIN = 2.5  # the bounds lie on both sides of the values, and the proof adds rounding of its own
_HUGE_REWARD = 1e250  # with less, only an episode of over 1e40 steps overflows
_PROGRESS = 0.9  # a round of policy iteration that leaves more of the residual has gained nothing
_IDLE_ROUNDS, _IDLE_SWEEPS = 4, 100  # without progress, before giving up: a sweep gains far less than a round
_RISE = 1e-9  # relative: inexact evaluations move the sum of the values by less without any progress
_FIRST_RATE_CHECK = 4096  # iterations: earlier rates say little about the final one
_MOST_ITERATIONS = 1_000_000  # minutes on the smallest model


@dataclass(frozen=True, eq=False)
class StoppingRule:
    """A method of dynamic programming, and when it stops.

    Attributes
    ----------
    tolerance
        The error allowed, relative to the values at the start. With 0 it goes on to rounding error in every state.
    sweeps
        The evaluation sweeps in each round of modified policy iteration.
    everywhere
        The tolerance, widened by `SMALL_VALUES`, also holds in each state relative to its own value.
    residual
        It also stops once no Bellman residual is larger than this.
    weights
        If given, ``residual`` applies to the mean residual under this distribution. That proves nothing, but for
        weights near a policy's visits it estimates the loss far better than the largest residual does.
    give_up_above
        It gives up once a value exceeds this.
    final
        The result goes to the user, so its iterations are reported.
    """

    method: str = "auto"
    tolerance: float = 0.0
    sweeps: int = 20
    residual: float = 0.0
    final: bool = False
    weights: Floats | None = None
    give_up_above: float = inf
    everywhere: bool = False


def first_horizon(discount: float) -> float:
    """The expected number of steps that count, or without a discount a guess at it."""
    return 1 / (1 - discount) if discount < 1 else _GUESSED_HORIZON


class ResidualGoal(Generic[Policy]):
    """Translates between Bellman residuals and errors in the values, which are up to ``horizon`` times as large."""

    def __init__(self, backup: Backup[Policy], stopping: StoppingRule, start: Floats | None):
        self._backup, self._stopping, self._start = backup, stopping, start
        self._bellman, self._comm = backup.bellman, backup.bellman.comm
        self.horizon = first_horizon(backup.bellman.discount)
        self._smallest_goal = inf  # the residual that the smallest value has been found to need

    def goal(self, values: Floats) -> float:
        """The residual that makes the values good enough."""
        stopping = self._stopping
        least = stopping.residual if stopping.weights is None else 0.0
        if not stopping.tolerance:
            return least
        return max(least, min(self._allowed_error(values) / (_MARGIN * self.horizon), self._smallest_goal))

    def noise_matters(self, values: Floats, size: float) -> bool:
        """Whether the horizon is so long that a residual of this size, near rounding, may add up to too much."""
        return self._stopping.tolerance > 0 and size * self.horizon > self._allowed_error(values)

    def reduction(self, goal: float, size: float) -> float:
        """The factor by which a solve should reduce a residual of this size.

        The goal is relative to the values, so it is far too small while they are a poor guess near 0.
        """
        return max(goal / size, self._stopping.tolerance / self.horizon)

    def for_smallest_value(self, values: Floats, shift: float, policy: Policy, goal: float) -> float:
        """A ``goal`` that has been met, lowered if the rule asks that each value be good enough on its own scale."""
        stopping = self._stopping
        if not (stopping.everywhere and stopping.tolerance):
            return goal
        values = values + shift
        sizes = np.maximum(np.abs(values), np.abs(self._backup.reward_of(policy)))
        if (zeros := self._backup.exact_zeros(policy, values, 2 * self.horizon * goal)) is not None:
            sizes[zeros] = 0
        least = self._comm.min(np.where(sizes > 0, sizes, inf))
        self._smallest_goal = max(SMALL_VALUES * stopping.tolerance * least / (_MARGIN * self.horizon), UNDERFLOW)
        return min(goal, self._smallest_goal)

    def ends_early(self, values: Floats, residual: Floats) -> bool:
        """Whether the values are past the rule's ``give_up_above``, or the residual's weighted mean is small enough."""
        stopping, comm = self._stopping, self._comm
        if stopping.give_up_above < inf and comm.max(values) > stopping.give_up_above:
            return True
        return stopping.weights is not None and comm.sum(stopping.weights * np.abs(residual)) <= stopping.residual

    def measure(self, values: Floats, residual: Floats) -> tuple[float, float, float]:
        """The largest residual, what a constant added to the values can reduce it to, and that constant.

        The constant is MacQueen's extrapolation, which holds if no pair ends the episode. This also reports the round.
        """
        high, low = self._comm.max(residual), self._comm.min(residual)
        size = max(high, -low)
        if not size < 1 / UNDERFLOW:
            raise self._overflow()
        extrapolates = self._bellman.dynamics.termination is None and self._stopping.tolerance > 0
        spread, shift = ((high - low) / 2, (high + low) / 2 * self.horizon) if extrapolates else (size, 0.0)
        if self._stopping.final:
            monitor.report(spread * self.horizon, self._objective_bounds(values, low, high))
        else:
            monitor.check()
        return size, spread, shift

    def observe(self, correction: Floats, residual: float) -> None:
        """Without a discount, raises the estimate of the horizon to what a solve for this residual has shown."""
        if self._bellman.discount == 1:
            self.horizon = max(self.horizon, _HORIZON_MARGIN * self._comm.max(np.abs(correction)) / residual)

    def _allowed_error(self, values: Floats) -> float:
        sizes, start = np.abs(values), self._start
        return self._stopping.tolerance * (self._comm.max(sizes) if start is None else self._comm.sum(start * sizes))

    def _objective_bounds(self, values: Floats, low: float, high: float) -> tuple[float, float] | None:
        if self._bellman.discount == 1 or self._start is None:
            return None
        centre = self._comm.sum(self._start * values)
        rounding = 4 * self._bellman.rounding * (self._comm.max(np.abs(values)) + max(high, -low))
        return centre + (min(low, 0) - rounding) * self.horizon, centre + (max(high, 0) + rounding) * self.horizon

    def _overflow(self) -> LpmdpError:
        zeros = np.zeros(self._bellman.dynamics.n_states)
        if self._comm.max(np.abs(self._backup.improve(zeros, None, 0.0)[1].values)) > _HUGE_REWARD:
            return ModelError("The values are too large for float64. Divide the rewards by a constant.")
        return ConvergenceError(
            "A policy passes between some states so rarely, or lasts so long, that its values are beyond float64. "
            "Use Horizon(periods), or Discounted with a discount of at most 0.9999."
        )


class StagnationTest:
    """Detects an iteration that no longer makes progress, and raises if one is too slow ever to reach its goal."""

    def __init__(self, method: str, n_states: int):
        self._method, self._sweeping = method, method in SWEEPING
        self._count = self._idle = 0
        self._recent = self._least = inf
        self._next_cycle_check = MANY_ROUNDS
        self._at_cycle_check = inf, -inf  # the least residual, and the highest sum of the values
        # Values may need a pass for each state before the error starts to fall.
        self._next_rate_check = _FIRST_RATE_CHECK + 2 * n_states
        self._size_at_rate_check = inf

    def has_stalled(self, size: float, goal: float, moving: bool, total: float | None = None) -> bool:
        """Takes an iteration's residual, and returns whether to stop.

        Parameters
        ----------
        moving
            There may be progress that the residual does not show, as when the policy has changed.
        total
            The sum of the values, which policy iteration raises. If for many rounds it has not risen and the residual
            has not halved, the policies are cycling.
        """
        self._count += 1
        if self._count == self._next_rate_check:
            self._check_rate(size, goal)
        if size < self._recent * (1 if self._sweeping else _PROGRESS):
            self._recent, self._idle = size, 0
        elif moving:
            self._recent, self._idle = max(size, self._recent), 0
        else:
            self._idle += 1
        self._least = min(self._least, size)
        if total is not None and self._count >= self._next_cycle_check:
            least, highest = self._at_cycle_check
            if self._least > least / 2 and total - _RISE * abs(total) <= highest:
                return True
            self._at_cycle_check = self._least, max(total, highest)
            self._next_cycle_check = self._count + 2 * MANY_ROUNDS
        return self._idle > (_IDLE_SWEEPS if self._sweeping else _IDLE_ROUNDS)

    def _check_rate(self, size: float, goal: float) -> None:
        """Extrapolates the rate at which the residual fell over the second half of the iterations so far."""
        rate = log(self._size_at_rate_check / max(size, UNDERFLOW)) / (self._count / 2)
        if rate <= 0 or log(size / max(goal, UNDERFLOW)) / rate > _MOST_ITERATIONS:
            advice = (
                "Use method='auto' or 'policy_iteration'"
                if self._sweeping
                else "Raise the tolerance, or use method='dual_lp'"
            )
            raise ConvergenceError(
                f"After {self._count:,} iterations the residual is still {size:.3g}, and at this rate the method "
                f"{self._method!r} would need over {_MOST_ITERATIONS:,} more. {advice}."
            )
        self._next_rate_check *= 2
        self._size_at_rate_check = size
