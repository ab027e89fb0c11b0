"""Prices for the limits that the graph has decided.

Any price above the slope of the optimum will do for such a limit. The slope is the most that a policy gains for each
unit by which it breaks the limit, which Dinkelbach's method finds: raise the price until the best policy so far only
ties, and solve again.
"""

from collections.abc import Mapping

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.certify import Candidate, dual_bound
from lpmdp.constrained.master import Bounds
from lpmdp.constrained.pricing import Pricer
from lpmdp.criteria.base import OccupancyLP
from lpmdp.tolerances import DEFAULT, TERMS

_ROUNDS = 30


def ban_prices(
    lp: OccupancyLP, sides: Mapping[int, int], prices: Floats, bound: float, size: float
) -> Candidate | None:
    """Prices and a plan that prove a known bound with no help from the graph, or ``None`` if none are found.

    ``lp`` has all of its pairs. ``sides`` has the decided rows, and ``prices`` is right for the others.
    """
    bounds, pricer, direction = Bounds(lp), Pricer(lp), np.zeros(len(prices))
    pricer.by_values = True  # a policy may break the limit by less than a flow is measured to
    direction[list(sides)] = list(sides.values())
    direction /= np.where(bounds.stated != 0, np.abs(bounds.stated), 1)
    for _ in range(_ROUNDS):
        weights = np.append(1.0, -prices)
        column = pricer.best(weights, 0.0)
        if column.shares is None:
            over = column.totals[1:] - bounds.levels
            gain = column.totals[0] + lp.constants[0] - prices @ over - bound
        else:
            over, gain = column.totals[1:], weights @ column.totals
        if gain <= TERMS * size or direction @ over <= TERMS * (np.abs(direction) @ column.sizes[1:]):
            break
        prices = prices + direction * (gain / (direction @ over) * (1 + 100 * TERMS))
    if pricer.dp_result is None:
        return None
    proven = dual_bound(lp, 1.0, prices, pricer.dp_result, DEFAULT * size / 2)
    return Candidate(pricer.dp_result, prices) if proven - bound <= DEFAULT * size else None
