"""How the Bellman residuals of fixed values change from one model to another."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average, Total
from lpmdp.errors import UnsupportedError
from lpmdp.reductions.presolve import Ban
from lpmdp.solution.residuals import Equations, FixedPolicy, ValueFunction
from lpmdp.tolerances import DEFAULT, EPSILON, TERMS, UNDERFLOW

TIE = 10 * DEFAULT  # of a residual's terms: a few times the error that the values may have
REMEDY = "Solve a model a small step toward the other, and compare the objectives."
_GAPS = 20  # at the default tolerance, a ratio's gap times this is `TIE` of its size
_STEPS = 1000  # over which residuals are taken to add up to an error in the values
_LEAST_TIE = 10 * TERMS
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
    gap
        How far the values are from the policy's, at the start.
    bias
        Under `Average` with limits, relative values that are optimal inside each end component, in steps.
    """

    values: Floats
    prices: Floats
    binding: Mask
    gap: float
    ban: Ban | None = None
    bias: Floats | None = None


class Perturbation:
    """The change from one model's equations to another's, at an optimal solution with the occupancy ``flow``.

    Attributes
    ----------
    weights, rewards
        Those of the rows in the Lagrangian, and its rewards before the change.
    terms
        The size of the terms in each of those rewards, which may cancel.
    size
        That of the terms that the policy collects. Any value may be off by a share of it, however near 0 it is.
    banning, binding
        The rows that the ban enforces, and the others that have no slack.
    values, finite
        The dual's values with 0 for those that are not finite, and which are.
    """

    def __init__(self, before: Equations, after: Equations, dual: Dual, flow: Floats):
        self.before, self.after, self.dual = before, after, dual
        self.weights = np.append(1.0, -dual.prices)
        self.rewards, self.terms = before.rewards(self.weights), before.term_sizes(self.weights)
        self.flow, self.size = flow, float((flow * self.terms).sum())
        self.dynamics = before.product.dynamics, after.product.dynamics
        self.banning = [] if dual.ban is None else [limit.row for limit in dual.ban.limits]
        self.binding = [row for row in (np.flatnonzero(dual.binding) + 1).tolist() if row not in self.banning]
        values = np.atleast_2d(dual.values)[: before.periods]
        self.finite = np.isfinite(values)
        self.values = np.where(self.finite, values, 0)

    def unit(self, row: int) -> Floats:
        """The weights of one row alone."""
        return np.eye(1, len(self.weights), row).ravel()

    @property
    def gain_error(self) -> float:
        return TIE * (float(np.abs(self.values).max()) + self.size) + _GAPS * self.dual.gap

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
            kept &= before.drift(self.values)[0] * before.step >= -self.gain_error
        return np.asarray(kept)

    def advantages(self, function: ValueFunction) -> tuple[Floats, Floats]:
        """Each pair's advantage in the Lagrangian, and how far it may be off, to judge by the gap and the residuals."""
        advantage, size = self.before.residuals(self.rewards, function)
        size += self.terms + self.size + UNDERFLOW
        best = self.before.greatest(np.where(self.keeps_gain, advantage, -np.inf))
        residual = np.abs(advantage / size)[(self.flow > 0) | (advantage == best)].max(initial=0)
        share = np.clip(max(_STEPS * residual, _GAPS * self.dual.gap / (self.size + UNDERFLOW)), _LEAST_TIE, TIE)
        return advantage, share * size + _GAPS * self.dual.gap

    def tied(self, function: ValueFunction) -> Mask:
        """The pairs that an optimal policy may play."""
        if self.dual.bias is not None:
            function = ValueFunction(function.values, self.dual.bias[None] * self.before.step)
        advantage, error = self.advantages(function)
        return np.asarray(self.keeps_gain & (advantage >= -error))

    def noise(self, policy: FixedPolicy, function: ValueFunction) -> float:
        """An estimate of what the errors of the values add to the derivative, from a random sample of such errors."""
        values = function.values if function.bias is None else function.bias
        errors = np.random.default_rng(0).normal(0, TIE * (np.abs(values) + self.size) + _GAPS * self.dual.gap)
        return float((policy.flow * np.abs(self.of_residuals(0 * self.weights, ValueFunction(errors)))).sum())

    def of_residuals(self, weights: Floats, function: ValueFunction) -> Floats:
        """The change in each pair's residual, for a weighted sum of the rows."""
        return self._change(*(own.residuals(own.rewards(weights), function) for own in (self.before, self.after)))

    def of_gains(self, gains: Floats) -> Floats:
        """Under `Average`, the change in each pair's expected gain after one step."""
        constant = not np.ptp(gains) > TERMS * np.abs(gains).max()
        if not isinstance(self.before.criterion, Average) or (constant and self.dynamics[0].termination is None):
            return np.zeros_like(self.rewards)
        return self.before.step * self._change(self.before.drift(gains), self.after.drift(gains))

    def slope(self, policy: FixedPolicy, function: ValueFunction, change: Floats) -> float:
        """The derivative of what a rule collects, given the change in the residuals of its values."""
        transient = policy.at_start(policy.while_transient(self.of_gains(function.values)))
        return float((policy.flow * change).sum()) + transient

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
