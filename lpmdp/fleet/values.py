"""What each action is worth to a unit in one period, and what it uses of the sure limits.

The prices stand in for the limits of later periods, and for those that hold only in expectation. This period's sure
limits are rows of a knapsack problem instead, so what the Q-values charge for them is given back.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.fleet_question import FleetQuestion
from lpmdp.model import MDP
from lpmdp.model.periods import row_of
from lpmdp.model.stages import stage_of
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.solution import Solution
from lpmdp.tolerances import DEFAULT

_TIE = 10 * DEFAULT  # of a Q-value. Among actions that are so close, a unit takes the one that the plan gives it
_NOISE = DEFAULT / 100  # of a unit's share of the objective: the least tie, since a priced Q may cancel to 0
_LAST_RESORT = 1e3  # times the largest finite loss: what an action loses whose priced Q is infinitely bad
_REMEMBERED = 2**24  # pairs, over all the prices whose values are kept
_SIDES = {"<=": (1,), ">=": (-1,), "==": (1, -1)}


class SureRow(NamedTuple):
    """A sure limit as a ceiling on ``side`` times its quantity. An equality has two."""

    name: str
    side: int


class Worth(NamedTuple):
    """For each pair and unit of size: its value, what it gains by being the plan's own, and its worst usage."""

    rule: DecisionRule
    value: Floats
    bonus: Floats
    usage: Floats
    bounds: Floats


class PricedValues:
    """The `Worth` of the pairs in each period, for a plan whose limits ``surely`` are kept surely."""

    def __init__(self, question: FleetQuestion, solution: Solution, surely: Sequence[str]):
        self._question, self._solution, self._linear = question, solution, solution._excess or solution
        self._mdp, self._surely, limits = question.fleet.union, surely, question.stated.limits
        self.rows = [SureRow(name, side) for name in surely for side in _SIDES[limits[name].relation]]
        self.in_period = lru_cache(maxsize=None)(self._in_period)
        self.at_prices = lru_cache(_REMEMBERED // self._mdp.n_pairs)(self._at_prices)

    @cached_property
    def prices(self) -> Floats:
        """Without a horizon: what the plan charges one unit for each row in each period."""
        own = np.array([side * self._price(name, 0) for name, side in self.rows])
        return np.asarray(np.maximum(own, 0) * self._question.share)

    def _in_period(self, period: int) -> Worth:
        question, mdp, limits = self._question, self._mdp, self._question.stated.limits
        q = question.stated.sign * row_of(self._solution.pair_priced_q, period) / question.total_size
        refund = self._refund({name: self._price(name, period) for name in self._surely}, period)
        usage, bounds = np.zeros((len(self.rows), mdp.n_pairs)), np.zeros(len(self.rows))
        for k, (name, side) in enumerate(self.rows):
            usage[k] = _most_paid(mdp, side * limits[name].quantity, period)
            bounds[k] = side * (in_period(limits[name].bound, period) - limits[name].quantity.constant)
        layers = self._solution.policy.layers
        rule = layers.policies[int(layers.weights.argmax())][0].at(period).rule
        sizes = np.abs(np.where(np.isfinite(q), q, 0)) + np.abs(refund)
        noise = _TIE if self._solution._excess else _NOISE  # a ratio's prices are those of a level just beyond it
        bonus = _TIE * (sizes + np.median(np.abs(refund))) + noise * (self._unit_objective or sizes.max() or 1)
        return Worth(rule, _advantages(mdp, q) + refund, bonus, usage, bounds)

    def _at_prices(self, prices: tuple[float, ...]) -> Worth:
        """Without a horizon: if the rows had these `prices` for ever. What the plan rules out stays so."""
        question, linear = self._question, self._linear
        own = {name: np.nan_to_num(self._price(name, 0), posinf=0, neginf=0) for name in linear.limits}
        for (name, side), price, planned in zip(self.rows, prices, self.prices):
            own[name] += side * (price - planned) / question.share if np.isfinite(planned) else 0
        assert linear._prices is not None
        q = linear._prices.pair_q_at(np.array(list(own.values()))) / question.total_size
        q[linear.pair_priced_q == -question.stated.sign * np.inf] = -np.inf
        refund = self._refund({name: own[name] for name in self._surely}, 0)
        return self.in_period(0)._replace(value=_advantages(self._mdp, q) + refund)

    def _price(self, name: str, period: int) -> float:
        """For the objective as it is maximised."""
        return self._question.stated.sign * in_period(self._linear.limits[name].price, period)

    def _refund(self, prices: dict[str, float], period: int) -> Floats:
        """A limit with an infinite price rules out the pairs that would break it, and charges none."""
        refund, limits = np.zeros(self._mdp.n_pairs), self._solution.question.limits
        for name in (name for name, price in prices.items() if np.isfinite(price)):
            refund += prices[name] * row_of(limits[name].quantity.per_pair(self._mdp), period)
        return refund / self._question.total_size

    @cached_property
    def _unit_objective(self) -> float:
        """What a unit of size adds to the objective, with rewards taken by absolute value."""
        return float(self._linear.evaluation.size_of(self._linear.question.objective)) / self._question.total_size


def in_period(numbers: float | Sequence[float], period: int) -> float:
    return float(numbers if isinstance(numbers, float) else numbers[period])


def _advantages(mdp: MDP, q: Floats) -> Floats:
    """Q less the best in its state, and finite."""
    q = np.where(np.isnan(q), -np.inf, q)
    best = np.maximum.reduceat(q, mdp.dynamics.offsets[:-1])[mdp.pair_state]
    advantages = np.subtract(q, best, out=np.zeros(len(q)), where=q != best)
    finite = np.isfinite(advantages)
    scale = max(-advantages[finite].min(), np.abs(q[np.isfinite(q)]).max(initial=0)) or 1
    return np.where(finite, advantages, -_LAST_RESORT * scale)


def _most_paid(mdp: MDP, quantity: Quantity, period: int) -> Floats:
    """What each pair pays of the quantity in its worst outcome."""
    outcomes = stage_of(mdp, period).outcomes
    by_outcome = {name: weight for name, weight in quantity.metrics.items() if name in outcomes.metrics}
    mean = row_of(quantity.per_pair(mdp), period)
    if not by_outcome:
        return mean
    certain = Quantity({name: weight for name, weight in quantity.terms.items() if name not in by_outcome})
    paid = sum(weight * row_of(outcomes.metrics[name], period) for name, weight in by_outcome.items())
    moving, most = np.flatnonzero(np.diff(outcomes.offsets)), mean.copy()
    worst = np.maximum.reduceat(np.where(outcomes.probability > 0, paid, -np.inf), outcomes.offsets[moving])
    most[moving] = row_of(certain.per_pair(mdp), period)[moving] + worst
    return most
