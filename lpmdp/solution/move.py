"""How the Bellman residuals of fixed values change from one model to another."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average, Total
from lpmdp.errors import UnsupportedError
from lpmdp.reductions.presolve import Ban
from lpmdp.solution.residuals import Equations, Play, Worth
from lpmdp.tolerances import DEFAULT, EPSILON, TERMS

TIE = 10 * DEFAULT  # of a residual's terms: a few times the error of the values
MATTERS = 1e-6  # of the derivative's terms: a smaller kink is not worth a refusal
REMEDY = "Solve a model a small step toward the other, and compare the objectives."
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
    bias
        Under `Average` with limits, relative values that are optimal inside each end component, in steps.
    """

    values: Floats
    prices: Floats
    binding: Mask
    ban: Ban | None = None
    bias: Floats | None = None


class Move:
    """From one model's equations to another's.

    Attributes
    ----------
    weights, rewards, objective
        Those of the rows in the Lagrangian; and its rewards before the move, and the objective's.
    banning, binding
        The rows that the ban enforces, and the others that have no slack.
    values, finite
        The dual's values with 0 for those that are not finite, and which are.
    """

    def __init__(self, before: Equations, after: Equations, dual: Dual):
        self.before, self.after, self.dual = before, after, dual
        self.weights = np.append(1.0, -dual.prices)
        self.rewards = before.rewards(self.weights)
        self.objective = before.rewards(self.unit(0)) if dual.prices.any() else self.rewards
        self.dynamics = before.product.dynamics, after.product.dynamics
        self.banning = [] if dual.ban is None else [limit.row for limit in dual.ban.limits]
        self.binding = [row for row in (np.flatnonzero(dual.binding) + 1).tolist() if row not in self.banning]
        values = np.atleast_2d(dual.values)[: before.periods]
        self.finite = np.isfinite(values)
        self.values = np.where(self.finite, values, 0)

    def unit(self, row: int) -> Floats:
        """The weights of one row alone."""
        return np.eye(1, len(self.weights), row).ravel()

    @cached_property
    def keeps_gain(self) -> Mask:
        """The pairs that the ban allows and that lead to finite values, and under `Average` lose no gain."""
        before, criterion = self.before, self.before.criterion
        kept = (before.onward(1.0 * ~self.finite) == 0) & before.of_states(self.finite)
        if self.dual.ban is not None:
            kept &= ~self.dual.ban.never
        if isinstance(criterion, Total) and criterion.until is not None:
            kept &= ~before.product.ending_elsewhere
        if isinstance(criterion, Average):
            size = np.abs(self.values).max() + np.abs(self.objective).max() * self.dual.prices.any()
            kept &= before.drift(self.values)[0] * before.step >= -TIE * size
        return np.asarray(kept)

    def advantages(self, worth: Worth) -> tuple[Floats, Floats]:
        """Each pair's advantage in the Lagrangian, and the size of its terms, in which the limits may cancel."""
        advantage, size = self.before.residuals(self.rewards, worth)
        return advantage, size + np.abs(self.objective)

    def tied(self, worth: Worth) -> Mask:
        """The pairs that an optimal policy may play."""
        if self.dual.bias is not None:
            worth = Worth(worth.values, self.dual.bias[None] * self.before.step)
        advantage, size = self.advantages(worth)
        return np.asarray(self.keeps_gain & (advantage >= -TIE * size))

    def of_residuals(self, weights: Floats, worth: Worth) -> Floats:
        """The change in each pair's residual, for a weighted sum of the rows."""
        return self._change(*(own.residuals(own.rewards(weights), worth) for own in (self.before, self.after)))

    def of_gains(self, gains: Floats) -> Floats:
        """Under `Average`, the change in each pair's expected gain after one step."""
        if not np.ptp(gains) > TERMS * np.abs(gains).max() and self.before.product.dynamics.termination is None:
            return np.zeros_like(self.rewards)
        return self.before.step * self._change(self.before.drift(gains), self.after.drift(gains))

    def slope(self, play: Play, worth: Worth, change: Floats) -> float:
        """The derivative of what a rule collects, given the change in the residuals of its values."""
        transient = 0.0 if worth.bias is None else play.at_start(play.until_settled(self.of_gains(worth.values)))
        return float((play.flow * change).sum()) + transient

    def refuse_states(self, states: Mask, verb: str, reason: str) -> None:
        if len(found := np.nonzero(states)[-1]):
            raise refusal(f"{verb} state {self.before.product.name(found)}, {reason}")

    def refuse_pairs(self, pairs: Mask, reason: str) -> None:
        mdp = self.before.product.mdp
        for pair in np.nonzero(pairs)[-1][:1]:
            raise refusal(f"{reason} {mdp.pairs.mention(pair % mdp.n_pairs)}")

    def _change(self, before: tuple[Floats, Floats], after: tuple[Floats, Floats]) -> Floats:
        """What is within rounding of its terms is no change."""
        ratio = self.after.scale / self.before.scale
        change = ratio * after[0] - before[0]
        return np.where(np.abs(change) > _ROUNDING * (ratio * after[1] + before[1]), change, 0)


def refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"The optimum may jump or have a kink here: the other model {reason}. {REMEDY}")
