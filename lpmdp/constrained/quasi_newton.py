"""L-BFGS-B on the Lagrangian dual: minimises the bound ``L(p)`` over prices of the right signs.

The gradient of ``L`` is the slack of the best policy at those prices. ``L`` is piecewise linear, so there is no
guarantee. But that of a large model is nearly smooth, whereas with many limits the master needs thousands of columns.
"""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.policy.rule import DecisionRule

_ACCURACY = 1e-3  # of pricing. The search stops when a step gains less than the square of this
_MOST_EVALUATIONS = 80
_MOST_LINE_SEARCHES = 6  # a line search that needs more has met a corner of the bound
_FIRST_STEP = 0.1  # the first step prices the limits at this share of the objective
_LARGEST = 1e6  # caps the scaled prices and bound, which are infinite if the limits clash or a ray gains


def quasi_newton(search: DantzigWolfe) -> DecisionRule | None:
    """Moves the centre to about the best prices, and returns the best rule there. The pool must have one block."""
    from scipy.optimize import minimize

    master, size = search.pool.master, search.size
    limits = master.limits
    if not size:
        return None
    best_rule = None
    search.centre = search.centre._replace(bound=np.inf)  # the bound so far was too rough to compare with
    # A bound far below the usual total would make its price leap.
    units = np.maximum(limits.units(master.columns[0].sizes[1:]), _FIRST_STEP * master.columns[0].sizes[1:])
    root = np.sqrt(len(units))
    units *= root / _FIRST_STEP

    def bound_and_gradient(scaled_prices: Floats) -> tuple[float, Floats]:
        nonlocal best_rule
        prices = scaled_prices * size / units
        (column,), _ = search.price(prices, _ACCURACY)
        if search.centre.prices is prices:
            best_rule = column.rule
        return min(search.lagrangian([column], prices) / size, _LARGEST), (limits.levels - column.totals[1:]) / units

    ranges = [(-_LARGEST * (side <= 0), _LARGEST * (side >= 0)) for side in limits.sides]
    options = {"maxfun": _MOST_EVALUATIONS, "maxcor": _MOST_EVALUATIONS, "maxls": _MOST_LINE_SEARCHES}
    tolerances = {"ftol": _ACCURACY**2, "gtol": 0}
    first = limits.sides / root
    minimize(bound_and_gradient, first, method="L-BFGS-B", jac=True, bounds=ranges, options=options | tolerances)
    return best_rule
