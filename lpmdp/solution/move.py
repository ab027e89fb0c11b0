"""How the Bellman residuals of fixed values change from one model to another."""

from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.reductions.presolve import Ban
from lpmdp.solution.residuals import Equations, Play, Worth
from lpmdp.tolerances import EPSILON, TERMS

_ROUNDING = 4 * EPSILON


class Dual(NamedTuple):
    """The dual solution, for the maximised objective.

    Attributes
    ----------
    values
        The optimum from each of the product's states, for the reward less the limits at their prices. It is not
        finite where no policy obeys the ban.
    prices, binding
        Each limit row's price, and whether it has no slack.
    """

    values: Floats
    prices: Floats
    binding: Mask
    ban: Ban | None = None


class Move:
    """From one model's equations to another's.

    Attributes
    ----------
    weights, rewards
        Those of the rows in the Lagrangian, and its rewards before the move.
    values, finite
        The dual's values with 0 for those that are not finite, and which are.
    """

    def __init__(self, before: Equations, after: Equations, dual: Dual):
        self.before, self.after, self.dual = before, after, dual
        self.weights = np.append(1.0, -dual.prices)
        self.rewards = before.rewards(self.weights)
        values = np.atleast_2d(dual.values)[: before.periods]
        self.finite = np.isfinite(values)
        self.values = np.where(self.finite, values, 0)

    def of_residuals(self, weights: Floats, worth: Worth) -> Floats:
        """The change in each pair's residual, for a weighted sum of the rows."""
        return self._change(*(own.residuals(own.rewards(weights), worth) for own in (self.before, self.after)))

    def of_gains(self, gains: Floats) -> Floats:
        """Under `Average`, the change in each pair's expected gain after one step."""
        if not np.ptp(gains) > TERMS * np.abs(gains).max() and self.before.product.dynamics.termination is None:
            return np.zeros_like(self.rewards)
        return self.before.step * self._change(self.before.drift(gains), self.after.drift(gains))

    def while_transient(self, play: Play, rewards: Floats) -> Floats:
        """The rewards, but for the pairs that a rule plays for ever."""
        return np.where(self.before.product.graph.end_components(play.pairs[0])[1], 0, rewards)

    def _change(self, before: tuple[Floats, Floats], after: tuple[Floats, Floats]) -> Floats:
        """What is within rounding of its terms is no change."""
        ratio = self.after.scale / self.before.scale
        change = ratio * after[0] - before[0]
        return np.where(np.abs(change) > _ROUNDING * (ratio * after[1] + before[1]), change, 0)
