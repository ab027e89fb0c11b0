"""Policy evaluation for a Markov chain that is discounted or ends: ``v = r + discount * P v``.

The values come with a proven bound on the error of each, or with witnesses for the checker.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backends.size import is_modest
from lpmdp.backups.maximum import exact_zeros
from lpmdp.bellman.compiled import bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import iterate
from lpmdp.dp.slow_chains import long_enclosure
from lpmdp.dp.stopping import StoppingRule
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION, TERMS
from lpmdp.verify.proof import Values, Witness

_FIRST_TOLERANCE = EVALUATION / 10
"""A large chain is first solved only this far. A proven bound is some times the error, and must meet `EVALUATION`."""

_CANCELLING = TERMS / 4  # of the size of a sum that cancels, which leaves most of a limit's tolerance for the policy


class Estimate(NamedTuple):
    """Values, and a proven bound on the error of each."""

    values: Floats
    error: Floats

    def least_size(self) -> Floats:
        """A lower bound on each absolute value. It is 0 for a value that is not finite, which gives no scale."""
        with np.errstate(invalid="ignore"):
            least = np.abs(self.values) - self.error
        return np.where(np.isfinite(least) & (least > 0), least, 0.0)


def expectation(weights: Floats, values: Floats) -> float:
    """A pairwise sum, whose rounding does not grow with the length. Where the weight is 0, any value counts 0."""
    if not values.max(initial=0) < np.inf:
        weights, values = weights[weights > 0], values[weights > 0]
    return float((weights * values).sum())


def mean_reward(bellman: BellmanOperator, rule: DecisionRule, reward: Floats) -> tuple[Floats, Floats | float]:
    """A rule's expected reward in each state, and the error of that sum."""
    played = reward[rule.pairs]
    return rule.mean(played), 0.0 if rule.weights is None else bellman.rounding * rule.mean(np.abs(played))


def chain_values(
    bellman: BellmanOperator, reward: Floats, error_bound: Floats | float = 0.0, start: Floats | None = None
) -> Estimate:
    """Solves ``v = r + discount * P v`` with proven error bounds, accurate on the scale of the start's value."""
    return ChainValues(bellman, reward, error_bound, start).estimate()


class ChainValues:
    """The values of a chain that is discounted or ends. ``error_bound`` is the uncertainty of the rewards.

    If its episodes are too long for residuals in float64 to prove them, it is solved by state elimination. If they are
    too long even for that, only the states that the start leads to are proven.
    """

    def __init__(
        self,
        bellman: BellmanOperator,
        reward: Floats,
        error_bound: Floats | float = 0.0,
        start: Floats | None = None,
        guess: Floats | None = None,
    ):
        self._bellman, self._reward, self._error_bound, self._start = bellman, reward, error_bound, start
        comm, values = bellman.comm, guess
        for tolerance in (0.0,) if is_modest(bellman.dynamics) else (_FIRST_TOLERANCE, 0.0):
            choice, values = iterate(bellman, reward, StoppingRule(tolerance=tolerance), start, values)
            goal = self._goal(values)
            self._above, self._below = enclose(bellman, reward, choice, values, goal, error_bound=error_bound)
            error = np.maximum(self._above.error, self._below.error)
            if self._size(error) <= goal:
                break
        assert values is not None
        self._values = values = with_exact_zeros(bellman, reward, choice, values, error)
        self._earning: Mask | None = None  # the states that can reach a reward, if some cannot
        if not (comm.all(values) or comm.all(reward)):
            self._earning = bellman.graph.reaching((reward != 0) | (error_bound != 0))
        self._error = self._zeroed(error)
        self.is_loose = not self._size(self._error) <= goal
        if self.is_loose and comm.min(reward) < 0 < comm.max(reward):  # what cancels leaves its rounding behind
            self.is_loose = not self._size(self._error) <= TERMS * comm.max(np.abs(values))

    def estimate(self) -> Estimate:
        if self.is_loose and self._bellman.elimination is not None:
            exact, error = self._bellman.elimination.values(self._reward, self._error_bound)
            error = self._zeroed(error)
        elif self.is_loose and (part := self._from_start()) is not None:
            exact, error = part[1].estimate()
            error = np.where(part[0], error, np.inf)
        else:
            return Estimate(self._values, self._error)
        return Estimate(np.where(self._error <= error, self._values, exact), np.fmin(self._error, error))

    def proven(self) -> Values:
        """The values with witnesses for the checker."""
        if self.is_loose and (found := long_enclosure(self._bellman, self._reward, self._error_bound)) is not None:
            values, correction = found
            if not self._size(self._error) <= self._size(correction.sum(axis=0)):
                return Values(values[::-1].sum(axis=0), Witness(values, correction), Witness(-values, correction))
        if self.is_loose and self._bellman.elimination is None and (part := self._from_start()) is not None:
            own, unclaimed = part[1].proven(), np.where(part[0], 0.0, np.nan)
            sides = (replace(side, values=side.values + unclaimed) for side in (own.above, own.below))
            return Values(own.values + unclaimed, *sides)
        above, below = (
            Witness(self._zeroed(bound.values), self._zeroed(bound.correction)) for bound in (self._above, self._below)
        )
        return Values(self._values, above, below)

    def _from_start(self) -> "tuple[Mask, ChainValues] | None":
        """The states that the start leads to or that end at once, and the chain that ends in all others too."""
        bellman, start = self._bellman, self._start
        if start is None or bellman.comm.size > 1:
            return None
        reached = bellman.graph.reachable(start > 0) | (np.diff(bellman.dynamics.matrix.indptr) == 0)
        if reached.all():
            return None
        chain = bellman_like(bellman, bellman.dynamics.ending_at(~reached))
        return reached, ChainValues(chain, self._reward * reached, np.where(reached, self._error_bound, 0.0), start)

    def _goal(self, values: Floats) -> float:
        """The error that is sought. It is smaller if the values cancel over the start, as for a limit on a ratio."""
        size = self._size(np.abs(values))
        return (
            EVALUATION * size if self._start is None else max(EVALUATION * abs(self._size(values)), _CANCELLING * size)
        )

    def _zeroed(self, array: Floats) -> Floats:
        return array if self._earning is None else np.where(self._earning, array, 0.0)

    def _size(self, array: Floats) -> float:
        comm = self._bellman.comm
        return comm.max(array) if self._start is None else comm.add(expectation(self._start, array))


def with_exact_zeros(
    bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, error: Floats | float
) -> Floats:
    """The values, with those within ``error`` of 0 set to 0 where the graph proves that they are."""
    if (zeros := exact_zeros(bellman, reward, choice, values, error)) is not None:
        values = values.copy()
        values[zeros] = 0
    return values
