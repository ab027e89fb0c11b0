"""Under `Total`, makes the extreme rays of the master's solution reachable at no loss.

The master may send flow round a ray that none of its policies enters, and no policy has such a flow. But by
complementary slackness, a policy that plays only pairs of zero advantage at the final prices can join the convex
combination at no cost. If such a policy enters the rays, the optimum is attained after all.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.constrained.master import Master, MasterSolution
from lpmdp.constrained.recovery import from_flow
from lpmdp.formulations.occupancy_lp import DPResult
from lpmdp.formulations.stationary import StationaryLP
from lpmdp.lp.rational import Unbounded
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

# The weights tried for the entering policy. With less, a loss from entering a ray would hide within the tolerance.
_SHARES = (0.5, 1e-2, 1e-4)


def rules_reaching_rays(
    lp: StationaryLP, master: Master, solution: MasterSolution, dp_result: DPResult
) -> Iterator[DecisionRule]:
    """Rules that earn as much as the master's solution. ``dp_result`` is optimal at its prices."""
    graph, pair_state = lp.bellman.graph, lp.pair_state
    advantage, error = lp.bellman.advantages(lp.reward([1.0, *-solution.prices]), dp_result.values)
    size = sum(abs(w * row) for w, row in zip([1.0, *solution.prices], lp.table))
    tied = advantage >= -error - LIMIT * (size + np.abs(dp_result.values)[pair_state])
    tied[dp_result.rule.pairs] = True
    reachable = graph.reachable(lp.start > 0, tied)

    columns = [c for c in master.columns if c.ray is None or reachable[pair_state[c.rule.pairs]].any()]
    entering = _entering(lp, dp_result, tied, [c.rule.pairs for c in columns if c.ray is not None])
    entering_flow = entering.spread(lp.visits(entering))
    totals = lp.totals(entering.pairs, entering_flow)[0]
    for share in _SHARES:
        rest = copy(master)
        rest.columns, rest.bounds = columns, copy(master.bounds)
        rest.bounds.levels = (master.bounds.levels - share * totals[1:]) / (1 - share)
        try:
            others = rest.best(solution.prices)
        except Unbounded:
            continue
        if others is None:
            continue
        value = share * totals[0] + (1 - share) * others.value
        if value < solution.value - 100 * TERMS * solution.size:
            continue
        pairs, flows = [entering.pairs], [share * entering_flow]
        for weight, column in others.parts:
            pairs.append(column.rule.pairs)
            flow = lp.visits(column.rule) if column.ray is None else column.ray
            flows.append((1 - share) * weight * flow)
        yield from_flow(lp, np.concatenate(pairs), np.concatenate(flows), dp_result.rule)


def _entering(lp: StationaryLP, dp_result: DPResult, tied: Mask, rays: list[Ints]) -> DecisionRule:
    """A rule that may head for each ray by tied pairs. It ends, because it may also follow ``dp_result.rule``."""
    graph, pair_state = lp.bellman.graph, lp.pair_state
    weights: Floats = add_up(dp_result.rule.pairs, np.ones(len(dp_result.rule.pairs)), len(pair_state))
    for ray in rays:
        toward = graph.attractor_policy(graph.pair_mask(dp_result.rule.pairs[pair_state[ray]]), tied)
        weights[toward[toward >= 0]] += 1
    return DecisionRule.proportional(np.arange(len(pair_state)), weights, pair_state)
