"""Under a total, makes a blend's loops reachable at no loss.

The master LP lets flow go round a loop that none of the blend's policies enters, and no policy has such a flow. But a
policy that plays only pairs with no disadvantage at the final prices can take a share of the blend for nothing. If one
of those enters the loops, the optimum is attained after all.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.constrained.master import Master, MasterSolution
from lpmdp.constrained.recovery import from_flow
from lpmdp.criteria.base import DPResult
from lpmdp.criteria.stationary import StationaryLP
from lpmdp.lp.rational import Unbounded
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

_SHARES = (0.5, 1e-2, 1e-4)  # with less, a loss from entering a loop would hide within the tolerance


def reaching_loops(
    lp: StationaryLP, master: Master, master_solution: MasterSolution, dp_result: DPResult
) -> Iterator[DecisionRule]:
    """Rules that earn as much as the blend. ``dp_result`` is optimal at its prices."""
    graph, pair_state = lp.bellman.graph, lp.pair_state
    advantage, error = lp.bellman.advantages(lp.reward([1.0, *-master_solution.prices]), dp_result.values)
    size = sum(abs(w * row) for w, row in zip([1.0, *master_solution.prices], lp.table))
    tied = advantage >= -error - LIMIT * (size + np.abs(dp_result.values)[pair_state])
    tied[dp_result.rule.pairs] = True
    reachable = graph.reachable(lp.start > 0, tied)

    columns = [c for c in master.columns if c.shares is None or reachable[pair_state[c.rule.pairs]].any()]
    entering = _entering(lp, dp_result, tied, [c.rule.pairs for c in columns if c.shares is not None])
    entering_flow = entering.spread(lp.visits(entering))
    totals = lp.totals(entering.pairs, entering_flow)[0]
    for share in _SHARES:
        rest = copy(master)
        rest.columns, rest.bounds = columns, copy(master.bounds)
        rest.bounds.levels = (master.bounds.levels - share * totals[1:]) / (1 - share)
        try:
            others = rest.best(master_solution.prices)
        except Unbounded:
            continue
        if (
            others is None
            or share * totals[0] + (1 - share) * others.value
            < master_solution.value - 100 * TERMS * master_solution.size
        ):
            continue
        pairs, flows = [entering.pairs], [share * entering_flow]
        for weight, column in others.parts:
            pairs.append(column.rule.pairs)
            flow = lp.visits(column.rule) if column.shares is None else column.shares
            flows.append((1 - share) * weight * flow)
        yield from_flow(lp, np.concatenate(pairs), np.concatenate(flows), dp_result.rule)


def _entering(lp: StationaryLP, dp_result: DPResult, tied: Mask, loops: list[Ints]) -> DecisionRule:
    """A rule that may head for each loop by tied pairs, and that ends because it may also follow the plan."""
    graph, pair_state = lp.bellman.graph, lp.pair_state
    weights: Floats = add_up(dp_result.rule.pairs, np.ones(len(dp_result.rule.pairs)), len(pair_state))
    for loop in loops:
        toward = graph.approach(graph.pair_mask(dp_result.rule.pairs[pair_state[loop]]), tied)
        weights[toward[toward >= 0]] += 1
    return DecisionRule.proportional(np.arange(len(pair_state)), weights, pair_state)
