"""Under a total, makes a blend's loops reachable at no loss.

The master LP lets flow go round a loop that none of the blend's policies enters, and no policy has such a flow. But a
policy that plays only pairs with no disadvantage at the final prices can take a share of the blend for nothing. If one
of those enters the loops, the optimum is attained after all.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.criteria.base import Plan
from lpmdp.criteria.stationary import Stationary
from lpmdp.lp.rational import Unbounded
from lpmdp.methods.blending import from_flow
from lpmdp.methods.master import Blend, Master
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import LIMIT, TERMS

_SHARES = (0.5, 1e-2, 1e-4)  # with less, a loss from entering a loop would hide within the tolerance


def reaching_loops(process: Stationary, master: Master, blend: Blend, plan: Plan) -> Iterator[Rule]:
    """Rules that earn as much as the blend. ``plan`` is optimal at its prices."""
    graph, owner = process.engine.graph, process.owner
    advantage, error = process.engine.advantages(process.reward([1.0, *-blend.prices]), plan.values)
    size = sum(abs(w * row) for w, row in zip([1.0, *blend.prices], process.table))
    tied = advantage >= -error - LIMIT * (size + np.abs(plan.values)[owner])
    tied[plan.rule.pairs] = True
    reachable = graph.reachable(process.start > 0, tied)

    columns = [c for c in master.columns if c.shares is None or reachable[owner[c.rule.pairs]].any()]
    entering = _entering(process, plan, tied, [c.rule.pairs for c in columns if c.shares is not None])
    entering_flow = entering.spread(process.visits(entering))
    totals = process.totals(entering.pairs, entering_flow)[0]
    for share in _SHARES:
        rest = copy(master)
        rest.columns, rest.bounds = columns, copy(master.bounds)
        rest.bounds.levels = (master.bounds.levels - share * totals[1:]) / (1 - share)
        try:
            others = rest.best(blend.prices)
        except Unbounded:
            continue
        if others is None or share * totals[0] + (1 - share) * others.value < blend.value - 100 * TERMS * blend.size:
            continue
        pairs, flows = [entering.pairs], [share * entering_flow]
        for weight, column in others.parts:
            pairs.append(column.rule.pairs)
            flow = process.visits(column.rule) if column.shares is None else column.shares
            flows.append((1 - share) * weight * flow)
        yield from_flow(process, np.concatenate(pairs), np.concatenate(flows), plan.rule)


def _entering(process: Stationary, plan: Plan, tied: Mask, loops: list[Ints]) -> Rule:
    """A rule that may head for each loop by tied pairs, and that ends because it may also follow the plan."""
    graph, owner = process.engine.graph, process.owner
    weights: Floats = add_up(plan.rule.pairs, np.ones(len(plan.rule.pairs)), len(owner))
    for loop in loops:
        toward = graph.approach(graph.pair_mask(plan.rule.pairs[owner[loop]]), tied)
        weights[toward[toward >= 0]] += 1
    return Rule.proportional(np.arange(len(owner)), weights, owner)
