"""Extreme rays of the master, which arise only under `Total`: loops that can carry any amount of flow.

The master may send flow round a ray that none of its policies enters, and no policy has such a flow. But by
complementary slackness, a policy that plays only pairs of zero advantage at the final prices can join the convex
combination at no cost. If such a policy enters the rays, the optimum is attained after all.

In the same way an unbounded master shows an unbounded MDP only if a policy within the limits reaches its rays.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.constrained.master import PRICE_MARGIN, Master, MasterSolution
from lpmdp.constrained.recovery import from_flow
from lpmdp.errors import UnboundedError, UnsupportedError
from lpmdp.formulations.pricing import DPResult
from lpmdp.formulations.stationary_lp import StationaryLP
from lpmdp.lp.result import Unbounded
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT

# The weights tried for the entering policy. With less, a loss from entering a ray would hide within the tolerance.
_SHARES = (0.5, 1e-2, 1e-4)


def rules_reaching_rays(
    lp: StationaryLP, search: DantzigWolfe, solution: MasterSolution, dp_result: DPResult
) -> Iterator[DecisionRule]:
    """Rules that earn as much as the master's solution. ``dp_result`` is optimal at its prices."""
    master, graph, pair_state = search.pool.master, lp.bellman.graph, lp.pair_state
    advantage, error = lp.bellman.advantages(lp.pricing.reward([1.0, *-solution.prices]), dp_result.values)
    size = sum(abs(w * row) for w, row in zip([1.0, *solution.prices], lp.table))
    tied = advantage >= -error - LIMIT * (size + np.abs(dp_result.values)[pair_state])
    tied[dp_result.rule.pairs] = True
    reachable = graph.reachable(lp.start > 0, tied)

    columns = [c for c in master.columns if c.ray is None or reachable[pair_state[c.rule.pairs]].any()]
    entering = _entering(lp, dp_result, tied, [c.rule.pairs for c in columns if c.ray is not None])
    entering_flow = entering.spread(lp.visits(entering))
    totals = lp.totals(entering.pairs, entering_flow)[0]
    for share in _SHARES:
        rest = Master(replace(master.limits, levels=(master.limits.levels - share * totals[1:]) / (1 - share)))
        rest.relaxation = master.relaxation
        rest.replace_columns(columns)
        try:
            others = rest.solve(search.problem, solution.prices)
        except Unbounded:
            continue
        if others is None:
            continue
        value = share * totals[0] + (1 - share) * others.value
        if value < solution.value - PRICE_MARGIN * solution.size:
            continue
        pairs, flows = [entering.pairs], [share * entering_flow]
        for weight, column in others.parts:
            pairs.append(column.rule.pairs)
            flow = lp.visits(column.rule) if column.ray is None else column.ray
            flows.append((1 - share) * weight * flow)
        yield from_flow(lp, np.concatenate(pairs), np.concatenate(flows), dp_result.rule)


def unbounded_error(pool: ColumnPool) -> Exception:
    """The error for an unbounded master."""
    lp, master, limits = pool.lp, pool.master, pool.master.limits
    looping = lp.pair_state[np.concatenate([column.rule.pairs for column in master.columns if column.ray is not None])]
    names = lp.reduction.name_states(looping)
    if not master.rays_improve():
        return UnsupportedError(
            f"Looping through {names} gains or loses too little for float64 to tell which, so the total cannot be "
            "proven. Limit the expected number of steps, or use Average(), Discounted(...) or Horizon(periods)."
        )
    pool.add_best(np.append(0.0, -limits.sides / limits.units()), 0.0)  # a policy with much slack
    for column in (column for column in master.columns if column.ray is None):
        excess = limits.excess(column.totals, column.sizes)
        if (excess < 0).all() or ((excess <= 0).all() and lp.visits(column.rule)[looping].all()):
            return UnboundedError(
                f"The total has no bound: within the limits, a policy can improve it for ever by looping through "
                f"{names}. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
            )
    return UnsupportedError(
        f"Looping through {names} improves the total for ever, and lpmdp cannot tell whether the limits let a "
        "policy get there. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
    )


def _entering(lp: StationaryLP, dp_result: DPResult, tied: Mask, rays: list[Ints]) -> DecisionRule:
    """A rule that may head for each ray by tied pairs. It ends, because it may also follow ``dp_result.rule``."""
    graph, pair_state = lp.bellman.graph, lp.pair_state
    weights: Floats = add_up(dp_result.rule.pairs, np.ones(len(dp_result.rule.pairs)), len(pair_state))
    for ray in rays:
        toward = graph.attractor_policy(graph.pair_mask(dp_result.rule.pairs[pair_state[ray]]), tied)
        weights[toward[toward >= 0]] += 1
    return DecisionRule.proportional(np.arange(len(pair_state)), weights, pair_state)
