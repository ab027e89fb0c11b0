"""Backward induction, and the passes that follow a policy through a fixed number of periods."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lpmdp import watch
from lpmdp.arrays import Floats, Ints
from lpmdp.engine.bellman import Engine
from lpmdp.errors import ModelError
from lpmdp.model.team import Team
from lpmdp.policy.rule import Rule


@dataclass(frozen=True)
class Schedule:
    """Each period's rewards, made when they are needed, and the values after the last."""

    periods: int
    at: Callable[[int], Floats]
    final: Floats
    constant: bool = False
    weights: tuple[float, ...] = ()
    """Which sum of a question's rows it is."""

    def __abs__(self) -> "Schedule":
        return Schedule(self.periods, lambda t: np.abs(self.at(t)), np.abs(self.final), self.constant)

    def one_signed(self, team: Team) -> bool:
        """Whether no sum of these rewards can cancel."""
        arrays = (self.at(t) if t >= 0 else self.final for t in range(-1, 1 if self.constant else self.periods))
        ranges = np.array([(array.min(), array.max()) for array in arrays])
        return team.min(ranges) >= 0 or team.max(ranges) <= 0


def induce(engine: Engine, reward: Schedule) -> tuple[Ints, Floats]:
    """The best pairs, numbered through all periods, and the values with a last row for after the end."""
    n = engine.dynamics.n_states
    choice, values = np.empty((reward.periods, n), np.intp), np.empty((reward.periods + 1, n))
    values[-1] = reward.final
    for t in reversed(range(reward.periods)):
        watch.check()
        engine.backup(reward.at(t), values[t + 1], values[t], choice[t], t * engine.dynamics.n_pairs)
    if not engine.team.all(np.isfinite(values[0])):
        raise ModelError("The values are too large for float64. Divide the rewards by a constant.")
    return choice, values


def follow_backward(engine: Engine, reward: Schedule, rule: Rule, nudge: float = 0.0) -> Floats:
    """A rule's values in each period. Each term is first moved by ``nudge`` times its size."""
    dynamics = engine.dynamics
    values = np.empty((reward.periods + 1, dynamics.n_states))
    values[-1] = reward.final
    for t in reversed(range(reward.periods)):
        watch.check()
        now = rule.block(t, dynamics.n_states, dynamics.n_pairs)
        later = engine.expect(_nudged(values[t + 1], nudge), now.pairs)
        values[t] = now.mean(_nudged(reward.at(t)[now.pairs], nudge) + later)
    return values


def follow_forward(engine: Engine, periods: int, rule: Rule, start: Floats) -> Floats:
    """A rule's discounted probability of each state in each period."""
    dynamics = engine.dynamics
    presence = np.empty((periods, dynamics.n_states))
    presence[0] = start
    for t in range(periods - 1):
        watch.check()
        now = rule.block(t, dynamics.n_states, dynamics.n_pairs)
        presence[t + 1] = engine.inflow(now.pairs, now.spread(presence[t]))
    return presence


def induction_error(engine: Engine, reward: Schedule, values: Floats, goal: float) -> float:
    """A bound on the rounding of `induce`, which is all that it can get wrong."""
    team, factor = engine.team, 3 * reward.periods * engine.rounding
    final = team.max(np.abs(reward.final))
    if reward.constant and (error := factor * (reward.periods * team.max(np.abs(reward.at(0))) + final)) <= goal / 100:
        return error
    return factor * max(team.max(values), -team.min(values), final)


def enclose_schedule(engine: Engine, reward: Schedule, rule: Rule, values: Floats) -> tuple[Floats, Floats]:
    """Proves how far the optimal values may lie above ``values``, and how far the rule's may lie below.

    It repeats the induction rounded up, and follows the rule rounded down.
    """
    periods, choice = reward.periods, np.empty(values.shape[1], np.intp)
    above, upper = np.empty_like(values), reward.final
    for t in reversed(range(periods)):
        watch.check()
        engine.backup(_nudged(reward.at(t), engine.rounding), _nudged(upper, engine.rounding), above[t], choice, 0)
        upper = above[t]
    below = values - follow_backward(engine, reward, rule, -engine.rounding)[:-1]
    return np.maximum(above - values, 0).ravel(), np.maximum(below, 0).ravel()


def _nudged(terms: Floats, nudge: float) -> Floats:
    return terms * (1 + nudge * np.sign(terms)) if nudge else terms
