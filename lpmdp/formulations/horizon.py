"""The expected sum over a finite horizon: ``r_0 + discount * r_1 + ...``, and then the terminal values.

It is the total reward of the `TimeExpansion`, which is acyclic, so backward induction solves it in one pass.
"""

from fractions import Fraction

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Horizon
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.horizon_evaluator import HorizonEvaluator
from lpmdp.formulations.horizon_lp import HorizonLP
from lpmdp.formulations.horizon_pricing import HorizonPricing
from lpmdp.formulations.occupancy_lp import OccupancyLP, Posed
from lpmdp.graph.analysis import Graph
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

    def presolve_row(self, product: ProductMDP, graph: Graph, row: Row, side: int, start: Floats) -> Forbidden | None:
        quantity, discount, matrix = row.quantity, self.criterion.discount, product.dynamics.matrix
        ceiling = ceiling_of(row, side)
        if row.period is not None:
            cost = side * product.metric_rewards(quantity)
            found = above_least_cost(cost if cost.ndim == 1 else cost[row.period], ceiling, Fraction(1), graph)
            if found is None:
                return None
            return Forbidden([(row.period, found.costlier), (slice(row.period), found.ending_early)], least=found.least)

        final = side * terminal_values(self.criterion, product, quantity)
        varies = quantity.per_pair(product.mdp).ndim > 1 or final.any()
        like_a_total = not varies and (discount == 1 or not quantity.metrics)
        if like_a_total and (almost_sure := almost_sure_target(product, graph, row, side, start)) is not None:
            losing, pending = almost_sure
            return Forbidden([(ALWAYS, losing), (-1, matrix @ pending.astype(float) > 0)], pending=pending)

        cost = np.atleast_2d(side * product.metric_rewards(quantity, discount))[: self.periods]
        if discount and is_zero_ceiling(product, row, side, start):
            chance = side * product.event_rewards(quantity)
            if min(cost.min(), chance.min(), final.min()) >= 0:
                return Forbidden([(ALWAYS, (cost > 0) | (chance > 0)), (-1, matrix @ (final > 0).astype(float) > 0)])

        plain_sum = discount == 1 and not quantity.events and not final.any()
        if not plain_sum or (found := above_least_cost(cost, ceiling, Fraction(self.periods), graph)) is None:
            return None
        return Forbidden([(ALWAYS, found.costlier), (slice(-1), found.ending_early)], least=found.least)

    def lp(self, posed: Posed) -> OccupancyLP:
        question, product, rows, ban = posed
        reduction = TimeExpansion(product, question.start, PeriodRewards(product, rows, self.criterion), ban)
        return HorizonLP(posed, self.criterion, reduction, HorizonPricing(reduction))

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return HorizonEvaluator(product, rule, start, self.criterion)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        rewards = PeriodRewards(product, [Row(quantity)], self.criterion)
        reward = rewards.schedule([1.0])
        return np.array([reward.at(t) + rewards.bellman.expect(values[t + 1]) for t in range(self.periods)])
