"""One period's actions for all units: the best by the priced Q that keep this period's limits surely.

The prices stand in for the limits of later periods, and for those that hold only in expectation. This period's sure
limits are rows of a knapsack problem instead, so what the Q-values charge for them is given back.
"""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, spans
from lpmdp.errors import ConvergenceError, InfeasibleError, LpmdpError, ModelError, UnsupportedError
from lpmdp.fleet_question import FleetQuestion
from lpmdp.formulations import formulation_of
from lpmdp.knapsack import Knapsack, NoAssignment, solve_knapsack
from lpmdp.knapsack.problem import apportion
from lpmdp.model import MDP
from lpmdp.model.draft import starts
from lpmdp.model.fleet import Units
from lpmdp.model.names import listing, quoted, unknown
from lpmdp.model.periods import row_of
from lpmdp.model.stages import stage_of
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.solution import Solution
from lpmdp.solution.page import figure
from lpmdp.tolerances import DEFAULT

_TIE = 10 * DEFAULT  # of a Q-value. Among actions that are so close, a unit takes the one that the plan gives it
_NOISE = DEFAULT / 100  # of a unit's share of the objective: the least tie, since a priced Q may cancel to 0
_LAST_RESORT = 1e3  # times the largest finite loss: what an action loses whose priced Q is infinitely bad
_SIDES = {"<=": (1,), ">=": (-1,), "==": (1, -1)}


class _Row(NamedTuple):
    """A sure limit as a ceiling on ``side`` times its quantity. An equality has two."""

    name: str
    side: int


class _Period(NamedTuple):
    """For each pair and unit of size: its value, what it gains by being the plan's own, and its worst usage."""

    rule: DecisionRule
    value: Floats
    bonus: Floats
    usage: Floats
    bounds: Floats


class Allocation(NamedTuple):
    """So many units of each row play a pair. ``prices`` are this period's own, for the sure limits."""

    row: Ints
    pair: Ints
    count: Ints  # type: ignore[assignment]
    prices: Floats


class Allocator:
    """Allocates by a plan. ``surely`` names the limits that it keeps: by default, all those on each period."""

    def __init__(self, question: FleetQuestion, solution: Solution, surely: Sequence[str] | str | None):
        self.question, self.solution, self._mdp = question, solution, question.fleet.union
        self.surely = _sure_limits(question, surely)
        self._rows = [
            _Row(name, side) for name in self.surely for side in _SIDES[question.stated.limits[name].relation]
        ]
        self._periods: dict[int, _Period] = {}
        self._require_markov_plan()

    def allocate(self, units: Units, period: int) -> Allocation:
        """The units must be `merged`, and no row empty."""
        data, offsets = self._period(period), self._mdp.dynamics.offsets
        # Units of one state that the plan gives one action are a class of the knapsack problem.
        present = np.zeros(self._mdp.n_states, bool)
        present[units.state] = True
        played = np.flatnonzero(present.take(data.rule.states))
        planned = apportion(units, data.rule.states.take(played), data.rule.probabilities.take(played))
        order = np.argsort(planned.option, kind="stable")
        row, own = planned.row.take(order), data.rule.pairs.take(played.take(planned.option.take(order)))
        fresh = np.append(True, own[1:] != own[:-1])
        classes = Units(fresh.cumsum() - 1, units.size.take(row), planned.count.take(order))
        own, state = own[fresh], units.state.take(row[fresh])
        firsts, ends = offsets.take(state), offsets.take(state + 1)
        owner, pairs = spans(firsts, ends)
        value = data.value.take(pairs) + data.bonus.take(pairs) * (pairs == own.take(owner))
        knapsack = Knapsack(classes, starts(ends - firsts), value, data.usage.take(pairs, axis=1), data.bounds)
        try:
            chosen, prices = solve_knapsack(knapsack)
        except NoAssignment as failure:
            raise self._refusal(failure, period) from None
        return Allocation(row.take(chosen.row), pairs.take(chosen.option), chosen.count, prices)

    def priorities(self, allocation: Allocation, period: int) -> Floats:
        """Each pair's benefit-cost ratio against its state's cheapest action, and for that one the best such ratio.

        Several budgets are added up at this period's prices. Without a budget, it is the lead over the next action.
        """
        data, state, firsts = self._period(period), self._mdp.pair_state, self._mdp.dynamics.offsets[:-1]

        def most(amounts: Floats) -> Floats:
            return np.asarray(np.maximum.reduceat(amounts, firsts)[state])

        budgets = np.flatnonzero([row.side > 0 for row in self._rows])
        if not len(budgets):
            loss = most(data.value) - data.value
            runner_up = -most(np.where(loss > 0, -loss, -np.inf))
            tied = np.add.reduceat((loss == 0).astype(int), firsts)[state] > 1
            return np.where(loss > 0, -loss, np.where(tied | np.isinf(runner_up), 0, runner_up))
        weights = allocation.prices[budgets] if allocation.prices[budgets].any() else np.eye(1, len(budgets))[0]
        cost = weights / weights[weights > 0][0] @ data.usage[budgets]
        extra = cost + most(-cost)
        benefit = data.value - most(np.where(extra == 0, data.value, -np.inf))
        ratio = np.divide(benefit, extra, out=np.full(len(extra), -np.inf), where=extra > 0)
        return np.where(extra > 0, ratio, np.nan_to_num(most(ratio), neginf=0))

    def _period(self, period: int) -> _Period:
        periods = self.question.criterion.periods
        if not isinstance(period, Integral) or not 0 <= period < (periods or np.inf):
            last = "up" if periods is None else f"to {periods - 1}"
            raise ModelError(f"The plan has no period {quoted(period)}. They are numbered from 0 {last}.")
        period = int(period) if periods else 0
        if period not in self._periods:
            self._periods[period] = self._priced(period)
        return self._periods[period]

    def _priced(self, period: int) -> _Period:
        question, mdp, solution = self.question, self._mdp, self.solution
        sign, limits, linear = question.stated.sign, question.stated.limits, solution._excess or solution
        q = sign * row_of(solution.pair_priced_q, period) / question.total_size
        refund = np.zeros(mdp.n_pairs)
        for name in self.surely:
            price = sign * _in_period(linear.limits[name].price, period) / question.total_size
            if np.isfinite(price):  # or else the pairs that would break the limit are ruled out, and none is charged
                refund += price * row_of(solution.question.limits[name].quantity.per_pair(mdp), period)
        value = _advantages(mdp, q) + refund
        sizes = np.abs(np.where(np.isfinite(q), q, 0)) + np.abs(refund)
        usage = np.zeros((len(self._rows), mdp.n_pairs))
        bounds = np.zeros(len(self._rows))
        for k, (name, side) in enumerate(self._rows):
            usage[k] = _most_paid(mdp, side * limits[name].quantity, period)
            bounds[k] = side * (_in_period(limits[name].bound, period) - limits[name].quantity.constant)
        layers = solution.policy.layers
        rule = layers.policies[int(layers.weights.argmax())][0].at(period).rule
        noise = _TIE if solution._excess else _NOISE  # a ratio's prices are those of a level just beyond it
        least = noise * (self._unit_objective or sizes.max() or 1)
        return _Period(rule, value, _TIE * (sizes + np.median(np.abs(refund))) + least, usage, bounds)

    @cached_property
    def _unit_objective(self) -> float:
        """What a unit of size adds to the objective, with rewards taken by absolute value."""
        linear = self.solution._excess or self.solution
        return float(linear.evaluation.size_of(linear.question.objective)) / self.question.total_size

    def _require_markov_plan(self) -> None:
        solution = self.solution
        for event in formulation_of(solution.criterion).product(solution.question).events:
            raise UnsupportedError(
                f"{event} depends on where a unit has been, which a table of states does not show. Make that part of "
                f"the state, so that a unit never leaves {event.label!r}, or use expected({event.label!r})."
            )
        priced = [name for name, limit in solution.limits.items() if name not in self.surely and np.any(limit.price)]
        if priced and len(solution.policy.layers.weights) > 1:
            raise UnsupportedError(
                f"To meet {listing(priced, len(priced))}, the plan gives units different policies for good, which a "
                "table of states does not show. Use Horizon(periods) or Discounted(...), or follow plan.policies."
            )

    def _refusal(self, failure: NoAssignment, period: int) -> LpmdpError:
        limits = self.question.stated.limits
        rows = [row for row, involved in zip(self._rows, failure.rows) if involved]
        names = list(dict.fromkeys(row.name for row in rows))
        listed = " and ".join(
            f"{name!r} ({limits[name].quantity} {limits[name].relation} {_in_period(limits[name].bound, period):.12g})"
            for name in names
        )
        what = f"the limit{'s' * (len(names) > 1)} {listed} in period {period}"
        others = f"pass surely={[name for name in self.surely if name != names[-1]]} to keep it only on average"
        if not failure.proven:
            return ConvergenceError(
                f"No allocation of whole units was found that keeps {what}, nor a proof that there is none. Leave "
                f"more room, as with a floor and a ceiling in place of an equality, or for {names[-1]!r} {others}."
            )
        if failure.least is None:
            return InfeasibleError(
                f"From these states, no allocation of whole units keeps {what}. Loosen a bound, or for "
                f"{names[-1]!r} {others}.",
                names,
            )
        nearest = rows[0].side * failure.least + limits[names[0]].quantity.constant
        reason = "the cheapest actions use" if rows[0].side > 0 else "the actions that give most reach only"
        return InfeasibleError(
            f"From these states, no allocation keeps {what}: {reason} {figure(nearest, 12)}. Move the bound, or "
            f"{others}.",
            names,
            {names[0]: nearest},
        )


def _sure_limits(question: FleetQuestion, surely: Sequence[str] | str | None) -> list[str]:
    by_period = [name for name, limit in question.stated.limits.items() if limit.each_period]
    chosen = by_period if surely is None else [surely] if isinstance(surely, str) else surely
    if not isinstance(chosen, list | tuple | set):
        raise ModelError(f"surely is {quoted(surely)}. Give a list of the names of limits, such as {by_period}.")
    for name in chosen:
        if name not in by_period:
            raise unknown("each_period limit", name, by_period)
    return [name for name in by_period if name in chosen]


def _in_period(numbers: float | Sequence[float], period: int) -> float:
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
