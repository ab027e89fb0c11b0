"""Dinkelbach's method, for the prices of the limits that were decided on the graph.

Such a limit is met only by avoiding certain pairs, so any price above the slope of the optimum is valid for it. That
slope is a ratio: the most that a policy gains for each unit by which it breaks the limit. Each round raises the price
until the latest best policy only ties with the known optimum, and solves again. Prices are returned only if their
Lagrangian bound is proven to match that optimum.
"""

from collections.abc import Mapping

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.certify import Candidate, dual_bound
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.master import PRICE_MARGIN
from lpmdp.constrained.pricing import Pricer
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.tolerances import DEFAULT, TERMS

_ROUNDS = 30  # the method converges superlinearly, so this is only a guard


def ban_prices(
    lp: OccupancyLP, sides: Mapping[int, int], prices: Floats, bound: float, size: float
) -> Candidate | None:
    """Prices and values that prove a known bound without the graph's help, or ``None`` if none are found.

    ``lp`` includes the banned pairs. ``sides`` has the rows decided on the graph, and ``prices`` is already right for
    the others. ``size`` is that of the objective's terms.
    """
    limits, pricer = Inequalities.of(lp), Pricer(lp)
    direction = np.zeros(len(prices))
    direction[list(sides)] = list(sides.values())
    direction /= limits.units()
    for _ in range(_ROUNDS):
        weights = np.append(1.0, -prices)
        column = pricer.best(weights, 0.0, TERMS)
        if column.ray is None:
            totals = lp.pricing.measure(column.rule)  # a policy may break the limit by less than the error of its flow
            excess = totals[1:] - limits.levels
            gain = totals[0] + lp.constants[0] - prices @ excess - bound
        else:
            excess = column.totals[1:]
            gain = weights @ column.totals
        if gain <= TERMS * size or direction @ excess <= TERMS * (np.abs(direction) @ column.sizes[1:]):
            break
        prices = prices + direction * (gain / (direction @ excess) * (1 + PRICE_MARGIN))
    if pricer.dp_result is None:
        return None
    proven = dual_bound(lp, 1.0, prices, pricer.dp_result, DEFAULT * size / 2)[0]
    return Candidate(pricer.dp_result, prices) if proven - bound <= DEFAULT * size else None
