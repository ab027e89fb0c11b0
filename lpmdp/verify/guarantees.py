"""What a policy is sure to collect in a `Game`, whatever nature does.

By LP duality, for any threshold ``m``, no row of a set gives the amounts ``z`` a mean below::

    m + sum(min(lower * (z - m), upper * (z - m))) + extra * min(0, min(z) - m)

That bounds the policy's advantage in each state from below, for a witness ``u``. Under `Horizon` the values follow by
recursion. Otherwise no advantage may be negative, and then ``n`` steps collect at least ``u(start) - E u(X_n)``.
Without a discount the advantage must also be positive wherever ``u`` is, so that a run which stays among those states
gains without bound.
"""

from typing import Any

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.errors import ProofError
from lpmdp.tolerances import EPSILON, TERMS, UNDERFLOW
from lpmdp.verify.game import Game, Step
from lpmdp.verify.proof import Component, Guarantee

_OTHER = "it was made for a model of another size, or another question"


def require(holds: object, failure: str) -> None:
    if not holds:
        raise ProofError(failure)


def checked(array: Any, kind: str, shape: tuple[int, ...] | None = None) -> Any:
    """An array of the proof, if it has this kind of entry, and this shape or else one axis. Floats become float64."""
    require(isinstance(array, np.ndarray) and array.dtype.kind == kind, _OTHER)
    require(array.shape == (shape or (array.size,)), _OTHER)
    return np.asarray(array, np.float64 if kind == "f" else None)


class Played:
    """The rows of one period that a policy plays, with their probabilities."""

    def __init__(self, step: Step, weights: Floats):
        self.step, self.weights = step, weights

    @classmethod
    def of(cls, game: Game, policy: Component, period: int = 0) -> tuple["Played", slice]:
        """Also where that period's pairs are among the policy's."""
        monitor.check()
        pairs = checked(policy.pairs, "i").astype(np.int64, copy=False)
        own = slice(*pairs.searchsorted([period * game.n_pairs, (period + 1) * game.n_pairs]))
        chances = None if policy.probabilities is None else checked(policy.probabilities, "f", pairs.shape)[own]
        pairs = pairs[own] - period * game.n_pairs
        require(len(pairs) and pairs[0] >= 0 and pairs[-1] < game.n_pairs and (pairs[1:] > pairs[:-1]).all(), _OTHER)
        chances = np.ones(len(pairs)) if chances is None else chances
        step = game.at(period).take(pairs)[0]
        sums = add_up(step.state, chances, game.n_states)
        require((chances > 0).all() and (abs(sums - 1) <= TERMS).all(), "the policy's probabilities do not sum to 1")
        return cls(step, chances / sums[step.state]), own

    @property
    def never_loses(self) -> bool:
        """If so, 0 is a bound that needs no room for rounding."""
        step = self.step
        return bool(step.reward.min() >= 0 and (step.pay is None or step.pay.min(initial=0) >= 0))

    def least_advantages(self, thresholds: Floats, own: Floats, following: Floats) -> Floats:
        """For each state, a lower bound on ``r + discount * q . following - own``. Values may be ``-inf``."""
        step, sets = self.step, self.step.sets
        require(thresholds.shape == step.reward.shape and np.isfinite(thresholds).all(), _OTHER)
        targets, lost = sets.worst_targets(following), ~np.isfinite(following)
        here = np.where(np.isfinite(own), own, 0)[step.state]
        amounts = step.discount * (np.where(lost, 0, following)[targets] - sets.spread(here))
        pay = 0.0 if step.pay is None else step.pay
        over = amounts + pay - 4 * EPSILON * (np.abs(amounts) + np.abs(pay)) - sets.spread(thresholds)
        terms = np.where(over < 0, sets.upper, sets.lower) * over
        lowest = np.zeros(len(here))
        if sets.extra.any():
            filled = np.flatnonzero(sets.widths)
            lowest[filled] = sets.extra[filled] * np.minimum(np.minimum.reduceat(over, sets.indptr[filled]), 0)
        moving = np.where(step.going, thresholds + sets.sums(terms) + lowest, 0)
        size = (
            np.abs(thresholds) + sets.sums(np.abs(terms)) - lowest + UNDERFLOW * sets.any((over < 0) & (sets.upper > 0))
        )
        kept = np.where(step.going, 1 - step.discount, 1) * here
        rounding = 2 * sets.rounding + np.bincount(step.state)[step.state] * EPSILON
        error = rounding * (np.abs(step.reward) + size * step.going + np.abs(kept))
        advantages = add_up(step.state, self.weights * (step.reward + moving - kept - error), step.n_states)
        advantages[~np.isfinite(advantages)] = -np.inf  # after an overflow; and a slot would pass over NaN
        return np.where(self._may_enter(lost, targets), -np.inf, advantages) if lost.any() else advantages

    def arrives(self, ranks: Ints | None, astray: Mask) -> Mask:
        """The states that have a rank, if each of them surely keeps to those and may surely end or come lower."""
        step, sets = self.step, self.step.sets
        rank: Ints = checked(ranks, "i", astray.shape)
        height = np.where(rank < 0, np.inf, rank)
        targets = sets.worst_targets(-height)
        down = height[targets] < sets.spread(height[step.state])
        avoidable = sets.any(~down) & (sets.sums(sets.upper * ~down) + sets.extra >= 1 - sets.rounding)
        descends = ~step.going | sets.any(down & (sets.lower > 0)) | ~avoidable
        failing = astray | self._may_enter(rank < 0, targets) | ~self._in_any_row(descends)
        require(not (failing & (rank >= 0)).any(), "the policy may never reach the label")
        return rank >= 0

    def _may_enter(self, states: Mask, targets: Ints) -> Mask:
        sets = self.step.sets
        return self._in_any_row(self.step.going & sets.any(states[targets] & (sets.upper > 0)))

    def _in_any_row(self, rows: Mask) -> Mask:
        return np.bincount(self.step.state[rows], minlength=self.step.n_states) > 0


def failing_states(advantages: Floats, witness: Floats, discount: float) -> Mask:
    """Where a stationary witness does not hold."""
    holds = (advantages > 0) | ((advantages == 0) & ((witness <= 0) | (discount < 1)))
    return np.asarray(~holds & (witness != -np.inf))


def guaranteed(game: Game, policy: Component, guarantee: Guarantee) -> Floats:
    """A lower bound in each state, and under `Horizon` in each period. It leaves out the quantity's constant."""
    thresholds = checked(guarantee.thresholds, "f")
    if game.periods is None:
        witness: Floats = checked(guarantee.witness, "f", (game.n_states,))
        require((witness < np.inf).all(), _OTHER)
        played = Played.of(game, policy)[0]
        advantages = played.least_advantages(thresholds, witness, witness)
        require(not failing_states(advantages, witness, game.discount).any(), "a value is above what nature allows")
        return witness.clip(0) if played.never_loses else witness
    values, nothing = np.empty((game.periods + 1, game.n_states)), np.zeros(game.n_states)
    values[-1] = game.final - EPSILON * np.abs(game.final)
    for t in reversed(range(game.periods)):
        played, own = Played.of(game, policy, t)
        values[t] = played.least_advantages(thresholds[own], nothing, values[t + 1])
        if played.never_loses and values[t + 1].min() >= 0:
            values[t] = values[t].clip(0)
    return values
