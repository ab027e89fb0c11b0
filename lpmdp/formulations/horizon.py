"""The expected sum over a finite horizon: ``r_0 + discount * r_1 + ...``, and then the terminal values.

It is the total reward of the `TimeExpansion`, which is acyclic, so backward induction solves it in one pass.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Horizon
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.horizon_evaluator import HorizonEvaluator
from lpmdp.formulations.horizon_lp import HorizonLP
from lpmdp.formulations.horizon_pricing import HorizonPricing
from lpmdp.formulations.occupancy_lp import OccupancyLP, Posed
from lpmdp.model.periods import in_period, row_of
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.presolve import (
    ALWAYS,
    Forbidden,
    above_least_cost,
    almost_sure_target,
    ceiling_of,
    is_zero_ceiling,
)
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.rewards import PeriodRewards, terminal_values
from lpmdp.reductions.time_expansion import TimeExpansion


class HorizonFormulation(Formulation[Horizon]):
    periods: int

    def presolve_row(self, product: ProductMDP, row: Row, side: int, start: Floats) -> Forbidden | None:
        quantity, ceiling, terminating = row.quantity, ceiling_of(row, side), product.terminating
        if row.period is not None:
            cost = side * product.in_period(row.period).metric_rewards(quantity)
            found = above_least_cost(cost, ceiling, Fraction(1), row_of(terminating, row.period))
            if found is None or (found.least > 0 and np.atleast_2d(terminating)[: row.period].any()):
                return None
            ending_early = terminating & (found.least < 0)
            return Forbidden([(row.period, found.costlier), (slice(row.period), ending_early)], least=found.least)

        def entering_last(states: Mask) -> Mask:
            return in_period(product.dynamics, self.periods - 1).expect(states.astype(float)) > 0

        parts = self.criterion.by_discount(quantity)
        undiscounted = all(discount == 1 for discount in parts)
        final = [side * terminal_values(self.criterion, product, part) for part in parts.values()]
        pays_last = any(values.any() for values in final)
        like_a_total = undiscounted and not pays_last and quantity.per_pair(product.mdp).ndim == 1
        if like_a_total and (almost_sure := almost_sure_target(product, row, side, start)) is not None:
            losing, pending = almost_sure
            return Forbidden([(ALWAYS, losing), (-1, entering_last(pending))], pending=pending)

        costs = [side * product.metric_rewards(part, discount) for discount, part in parts.items()]
        costs += [side * product.event_rewards(quantity)] if quantity.events else []
        costs = [np.atleast_2d(cost)[: self.periods] for cost in costs]
        if all(parts) and is_zero_ceiling(product, row, side, start) and all(a.min() >= 0 for a in costs + final):
            last = [(-1, entering_last(values > 0)) for values in final]
            return Forbidden([*((ALWAYS, cost > 0) for cost in costs), *last])

        if not undiscounted or quantity.events or pays_last:
            return None
        found = above_least_cost(costs[0], ceiling, Fraction(self.periods), np.atleast_2d(terminating)[: self.periods])
        if found is None:
            return None
        return Forbidden([(ALWAYS, found.costlier), (slice(-1), found.ending_early)], least=found.least)

    def lp(self, posed: Posed) -> OccupancyLP:
        question, product, rows, ban = posed
        reduction = TimeExpansion(product, question.start, PeriodRewards(product, rows, self.criterion), ban)
        return HorizonLP(posed, self.criterion, reduction, HorizonPricing(reduction))

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return HorizonEvaluator(product, rule, start, self.criterion)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        return self._q(PeriodRewards(product, [Row(quantity)], self.criterion), [1.0], values)

    def priced_q(self, lp: OccupancyLP, weights: Sequence[float], values: Floats) -> Floats:
        return self._q(PeriodRewards(lp.product, lp.rows, self.criterion), weights, values)

    def _q(self, rewards: PeriodRewards, weights: Sequence[float], values: Floats) -> Floats:
        reward = rewards.schedule(weights)
        return np.array([reward.at(t) + rewards.bellman.at(t).expect(values[t + 1]) for t in range(self.periods)])
