"""A control variate for a fleet's objective: how much better the units moved than expected, by the priced values.

It has a mean of 0 under any rule and for any values. With the optimal ones it holds nearly all the variance.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.criteria import Average, Horizon
from lpmdp.fleet_question import FleetQuestion
from lpmdp.formulations import formulation_of
from lpmdp.model.fleet import Units
from lpmdp.model.stages import stage_of
from lpmdp.reductions.rewards import PeriodRewards
from lpmdp.solution import Solution


class ControlVariate:
    def __init__(self, question: FleetQuestion, solution: Solution, steps: int):
        mdp, criterion, sign = solution.mdp, solution.criterion, question.stated.sign
        discount = criterion.common_discount
        if isinstance(criterion, Horizon):  # its values may be discounted to period 0 already
            product, rows = (
                formulation_of(criterion).product(solution.question),
                solution.question.rows(criterion.periods),
            )
            discount = PeriodRewards(product, rows, criterion).bellman.discount
        self._weights = discount ** np.arange(1.0, steps + 1) / question.total_size
        if steps != criterion.periods:  # the state after the last step earns nothing
            self._weights[-1] = 0
        if isinstance(criterion, Average):
            values = sign * np.fmax.reduceat(sign * solution.pair_priced_q, mdp.dynamics.offsets[:-1]) / steps
        else:
            values = solution.lagrangian_values
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        self._values = values[1:] if values.ndim > 1 else values[None]
        self._expected = [stage_of(mdp, t).transitions @ row for t, row in enumerate(self._values)]

    def __call__(self, step: int, pairs: Ints, mass: Floats, after: Units) -> float:
        """For one step, in which so much mass played these pairs."""
        t = min(step, len(self._values) - 1)
        surprise = after.mass @ self._values[t].take(after.state) - mass @ self._expected[t].take(pairs)
        return float(self._weights[step] * surprise)
