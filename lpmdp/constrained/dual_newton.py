"""Newton's method on the Lagrangian dual: minimises the bound ``L(p)`` over prices of the right signs.

``L`` is piecewise linear, but that of a large model is nearly smooth, and a policy's advantages give its curvature
(`dual_model`). A few steps then do the work of hundreds of columns, however many limits there are. Each step is damped
in proportion to the gradient, as in the Levenberg-Marquardt method, and is kept only if ``L`` falls. The model misses
what a change of action does to the visits, so its curvature is scaled to that seen along the last step.

There is no guarantee: where the best policy jumps from one route to another, ``L`` has a corner and the method gives
up. Every policy that it has met is a column, so the Dantzig-Wolfe master goes on from there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.column import Column
from lpmdp.constrained.dantzig_wolfe import GAP_SHARE, DantzigWolfe
from lpmdp.constrained.dual_model import DualModel
from lpmdp.constrained.sensitivity import Sensitivity
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT

_STEPS = 15  # only a guard: it takes about five
_CORNERS = 2  # it gives up at this many steps that raise the bound
_GROWTH = 3  # of the longest step, after one that went as predicted
_LARGEST_PRICE = 1e6  # scaled: the limits probably clash, which phase I will prove
_NEAR = 0.3  # sequential LP mostly converges if its first step changes the limits by less than this share
_MOST_SWAPS = 3000  # and it is quick if that changes fewer actions
_FEW_SWAPS = 100  # with fewer, the bound is no longer smooth on the scale of a step
_SMALL_MISS = 3e-3  # with more swaps, sequential LP is quick only if fixed visits predict the limits this closely
_MOST_STIFFNESS = 8  # a step that meets more curvature than this times the model's has crossed a corner


class Estimate(NamedTuple):
    """A rule and prices near the optimum, and about how many of its actions are still wrong."""

    rule: DecisionRule
    prices: Floats
    swaps: int = 0


def dual_newton(search: DantzigWolfe, sensitivity: Sensitivity, column: Column, prices: Floats) -> Iterator[Estimate]:
    """Starts from the best column at these prices. The pool must have one block."""
    lp, limits, size = sensitivity.lp, search.pool.master.limits, search.size
    if not size or column.ray is not None:
        return
    # A bound far below the usual total would make its price leap.
    units = np.maximum(limits.units(column.sizes[1:]), GAP_SHARE * column.sizes[1:])
    pricer = search.pool.pricer
    latest = pricer.latest
    radius, near, corners, model = 1.0, _NEAR, 0, None
    error = GAP_SHARE  # the most by which the column may fall short
    curvature = None  # along the last step, as a multiple of the model's
    for _ in range(_STEPS):
        scaled, slack = prices * units / size, (limits.levels - column.totals[1:]) / units
        free = (np.abs(scaled) > GAP_SHARE**3 * np.abs(scaled).max()) | (slack * limits.sides <= 0)
        gradient, length = float(np.linalg.norm(slack[free])), max(float(np.linalg.norm(scaled)), 1)
        if not gradient or length > _LARGEST_PRICE:
            return
        if model is None:
            rule, visits = latest
            if not lp.is_smooth(smooth := lp.without_traps(rule, visits)):
                return
            rule = smooth
            model = DualModel(sensitivity, rule, visits, prices, size, units, min(gradient, GAP_SHARE))
        damping, stiffness = gradient / (radius * length), float(np.clip(curvature or 1, 1, _MOST_STIFFNESS))
        # A slack within the columns' error says nothing. Where ``L`` is flat, it would only inflate the prices.
        settled = gradient <= max(GAP_SHARE * search.pool.precision, LIMIT)
        if settled or (step := model.step(scaled, limits.sides, slack / stiffness, damping / stiffness)) is None:
            yield Estimate(rule, prices)
            return
        following = prices + step.change * size / units
        unmet = damping * float(np.linalg.norm(step.change))
        miss = step.effect * abs((curvature or 0) - 1)
        quick = step.swaps <= _FEW_SWAPS or (step.swaps <= _MOST_SWAPS and miss <= _SMALL_MISS)
        if quick and max(step.effect, unmet / gradient) <= near:
            yield Estimate(rule, following, round(step.swaps * GAP_SHARE))
            if (near := step.effect * _NEAR) < _NEAR**4:
                return

        predicted = stiffness * step.decrease
        accuracy = GAP_SHARE**2 * min(predicted, 1)  # as the next step will need
        found, _ = search.price(following, accuracy)
        decrease = (search.lagrangian(column, prices) - search.lagrangian(found, following)) / size
        decrease += min(model.shortfall, error)
        fall = -float(slack @ step.change)
        rise = 0.0 if found.ray is not None else float((limits.levels - found.totals[1:]) / units @ step.change)
        if decrease > 0:
            radius *= _GROWTH if decrease > predicted / 2 else 1
            curvature = (fall + rise) / step.curvature if step.curvature > 0 else None
            column, prices, latest, model, error = found, following, pricer.latest, None, accuracy
        elif (corners := corners + 1) == _CORNERS:
            return
        else:
            # The tangents at the two ends of the step meet at this share of it.
            share = (rise + decrease) / (rise + fall) if min(rise + decrease, fall) > 0 else 1 / _GROWTH
            radius = float(np.clip(share, GAP_SHARE, 1 / 2) * np.linalg.norm(step.change)) / length
