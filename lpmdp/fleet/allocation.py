"""One period's actions for all units: the best by the priced Q that keep this period's limits surely.

Without a horizon the plan has one price for all periods, which is too low for a fleet with a backlog: the rule would
put off prevention as if later budgets were ample, and might never catch up. So a row that is dearer now than planned is
taken to stay so, at a price that this period's knapsack problem confirms. With two actions this is Whittle's rule.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, spans
from lpmdp.errors import ConvergenceError, InfeasibleError, LpmdpError, ModelError, UnsupportedError
from lpmdp.fleet.values import PricedValues, Worth, in_period
from lpmdp.fleet_question import FleetQuestion
from lpmdp.formulations import formulation_of
from lpmdp.knapsack import Knapsack, NoAssignment, solve_knapsack
from lpmdp.knapsack.problem import apportion
from lpmdp.knapsack.relaxation import relax
from lpmdp.model.draft import starts
from lpmdp.model.fleet import Units
from lpmdp.model.names import listing, quoted, unknown
from lpmdp.solution import Solution
from lpmdp.solution.page import figure
from lpmdp.tolerances import UNDERFLOW

_DEARER = 1.2  # times the planned price: up to this, chance may explain it
_GRID, _REPRICINGS = 2**0.5, 8


class Allocation(NamedTuple):
    """So many units of each row play a pair. ``prices`` are this period's own, for the sure limits."""

    row: Ints
    pair: Ints
    count: Ints  # type: ignore[assignment]
    prices: Floats
    worth: Worth


class Allocator:
    """Allocates by a plan. ``surely`` names the limits that it keeps: by default, all those on each period."""

    def __init__(self, question: FleetQuestion, solution: Solution, surely: Sequence[str] | str | None):
        self.question, self.solution, self._mdp = question, solution, question.fleet.union
        self.surely = _sure_limits(question, surely)
        self._values = PricedValues(question, solution, self.surely)
        self._rows = self._values.rows
        self._require_markov_plan()

    def allocate(self, units: Units, period: int) -> Allocation:
        """The units must be `merged`, and no row empty."""
        periods, offsets = self.question.criterion.periods, self._mdp.dynamics.offsets
        if not isinstance(period, Integral) or not 0 <= period < (periods or np.inf):
            last = "up" if periods is None else f"to {periods - 1}"
            raise ModelError(f"The plan has no period {quoted(period)}. They are numbered from 0 {last}.")
        data = self._values.in_period(int(period) if periods else 0)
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
        bonus, usage = data.bonus.take(pairs) * (pairs == own.take(owner)), data.usage.take(pairs, axis=1)

        def knapsack(worth: Worth) -> Knapsack:
            return Knapsack(classes, starts(ends - firsts), worth.value.take(pairs) + bonus, usage, data.bounds)

        try:
            data = data if periods else self._repriced(knapsack)
            chosen, prices = solve_knapsack(knapsack(data))
        except NoAssignment as failure:
            raise self._refusal(failure, period) from None
        return Allocation(row.take(chosen.row), pairs.take(chosen.option), chosen.count, prices, data)

    def _repriced(self, knapsack: Callable[[Worth], Knapsack]) -> Worth:
        """A damped fixed-point iteration. The prices lie on a grid, so that few need their own Q-values."""
        planned, worth = self._values.prices, self._values.in_period(0)
        prices, tried = None, {tuple(planned)}
        for _ in range(_REPRICINGS):
            now = relax(knapsack(worth)).prices
            now = now if prices is None else (now + prices) / 2
            on_grid = _GRID ** np.round(np.log(np.maximum(now, UNDERFLOW)) / np.log(_GRID))
            prices = np.where((now > _DEARER * planned) & (on_grid > planned), on_grid, planned)
            if tuple(prices) in tried:
                break
            tried.add(tuple(prices))
            worth = self._values.at_prices(tuple(prices))
        return worth

    def priorities(self, allocation: Allocation) -> Floats:
        """Each pair's benefit-cost ratio against its state's cheapest action, and for that one the best such ratio.

        Several budgets are added up at this period's prices. Without a budget, it is the lead over the next action.
        """
        data, state, firsts = allocation.worth, self._mdp.pair_state, self._mdp.dynamics.offsets[:-1]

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
            f"{name!r} ({limits[name].quantity} {limits[name].relation} {in_period(limits[name].bound, period):.12g})"
            for name in names
        )
        what = f"the limit{'s' * (len(names) > 1)} {listed} in period {period}"
        others = (
            f"pass surely={[name for name in self.surely if name != names[-1]]} to keep {names[-1]!r} only on average"
        )
        if not failure.proven:
            return ConvergenceError(
                f"No allocation of whole units was found that keeps {what}, nor a proof that there is none. Leave "
                f"more room, as with a floor and a ceiling in place of an equality, or {others}."
            )
        if failure.least is None:
            return InfeasibleError(
                f"From these states, no allocation of whole units keeps {what}. Loosen a bound, or {others}.",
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
