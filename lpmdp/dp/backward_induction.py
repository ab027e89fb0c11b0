"""Backward induction for a finite horizon, and a policy's evaluation and state distribution period by period.

From the terminal values, ``v[t] = max_a (r[t] + discount * P[t] v[t + 1])``. The result is exact but for rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.bellman.compiled import bellman_for
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.errors import ModelError
from lpmdp.model.communicator import Communicator
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.periods import for_each_period
from lpmdp.policy.rule import DecisionRule


class PeriodOperators:
    """``at(t)`` is the Bellman operator of period ``t``. Periods with the same transitions share one."""

    def __init__(self, dynamics: Dynamics, discount: float, periods: int):
        self.dynamics, self.discount, self.periods, self.comm = dynamics, discount, periods, dynamics.comm
        self.at = for_each_period(dynamics, lambda own: bellman_for(own, discount))

    @cached_property
    def distinct(self) -> list[BellmanOperator]:
        return list(dict.fromkeys(map(self.at, range(self.periods))))

    @cached_property
    def rounding(self) -> float:
        """A bound on the relative rounding error of any period's backup."""
        return max(bellman.rounding for bellman in self.distinct)

    @property
    def last(self) -> BellmanOperator:
        """The one that leads to the terminal values."""
        return self.at(self.periods - 1)


@dataclass(frozen=True)
class Schedule:
    """Time-dependent rewards: ``at(t)`` makes those of a period on demand, and ``final`` has the terminal values."""

    periods: int
    at: Callable[[int], Floats]
    final: Floats
    constant: bool = False

    def __abs__(self) -> "Schedule":
        return Schedule(self.periods, lambda t: np.abs(self.at(t)), np.abs(self.final), self.constant)

    def one_signed(self, comm: Communicator) -> bool:
        """Whether all rewards and terminal values have the same sign, so that no sum of them can cancel."""
        arrays = (self.at(t) if t >= 0 else self.final for t in range(-1, 1 if self.constant else self.periods))
        ranges = np.array([(array.min(), array.max()) for array in arrays])
        return comm.min(ranges) >= 0 or comm.max(ranges) <= 0


def backward_induction(bellman: PeriodOperators, reward: Schedule) -> tuple[Ints, Floats]:
    """The optimal pairs, numbered ``t * n_pairs + pair``, and the values, whose last row is the terminal values."""
    n = bellman.dynamics.n_states
    choice, values = np.empty((reward.periods, n), np.intp), np.empty((reward.periods + 1, n))
    values[-1] = reward.final
    for t in reversed(range(reward.periods)):
        monitor.check()
        bellman.at(t).backup(reward.at(t), values[t + 1], values[t], choice[t], t * bellman.dynamics.n_pairs)
    if not bellman.comm.all(np.isfinite(values[0])):
        raise ModelError("The values are too large for float64. Divide the rewards by a constant.")
    return choice, values


def follow_backward(bellman: PeriodOperators, reward: Schedule, rule: DecisionRule) -> Floats:
    """A policy's values in each period."""
    dynamics = bellman.dynamics
    values = np.empty((reward.periods + 1, dynamics.n_states))
    values[-1] = reward.final
    for t in reversed(range(reward.periods)):
        monitor.check()
        now = rule.block(t, dynamics.n_states, dynamics.n_pairs)
        later = bellman.at(t).expect(values[t + 1], now.pairs)
        values[t] = now.mean(reward.at(t)[now.pairs] + later)
    return values


def follow_forward(bellman: PeriodOperators, rule: DecisionRule, start: Floats) -> Floats:
    """A policy's discounted probability of being in each state in each period."""
    dynamics = bellman.dynamics
    distribution = np.empty((bellman.periods, dynamics.n_states))
    distribution[0] = start
    for t in range(bellman.periods - 1):
        monitor.check()
        now = rule.block(t, dynamics.n_states, dynamics.n_pairs)
        distribution[t + 1] = bellman.at(t).inflow(now.pairs, now.spread(distribution[t]))
    return distribution
