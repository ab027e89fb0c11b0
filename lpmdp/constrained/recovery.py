"""Policy recovery: from a convex combination of flows to a policy.

The stationary policy that plays each pair in proportion to its flow, ``x(s, a) / sum_a x(s, a)``, has that same flow
under a discount or a horizon. Under `Total` and `Average` it may not, and the answer can then be a `Mixture`.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.constrained.column import Column
from lpmdp.errors import UnsupportedError
from lpmdp.formulations.occupancy_lp import OccupancyLP, TransientLP
from lpmdp.policy import Mixture
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import TERMS

Parts = list[tuple[float, Column]]


class Unattained(UnsupportedError):
    """The supremum of the total is finite, but no policy was found that attains it."""


def as_rule(lp: OccupancyLP, parts: Parts) -> DecisionRule:
    """The stationary rule with this combination's flow. Raises `Unattained` if no policy enters one of its rays."""
    policies = [(weight, column.rule, column) for weight, column in parts if column.ray is None]
    base = policies[0][1].pairs
    if len(parts) == 1:
        return DecisionRule(base)
    visited = np.zeros(len(base), bool)
    on_base = np.zeros(len(base))  # the flow through the first policy's pairs
    others: list[tuple[Ints, Floats]] = []

    def add(pairs: Ints, flow: Floats) -> None:
        same = pairs == base
        on_base[same] += flow[same]
        others.append((pairs[~same], flow[~same]))
        visited[flow > 0] = True

    for weight, rule, column in policies:
        add(rule.pairs, weight * visits_of(lp, column))
    elsewhere = ~visited
    for weight, rule, _ in policies if elsewhere.any() and not is_one_regime(lp, parts) else ():
        if (passing := lp.transient_visits(rule)) is not None:
            add(rule.pairs, weight * passing * elsewhere)
    for weight, column in parts:
        if column.ray is not None:
            states = lp.pair_state[column.rule.pairs]
            if not visited[states].any():
                raise Unattained(
                    "No policy was found that attains the best total: it is only approached, by going to "
                    f"{lp.reduction.name_states(states)} ever more rarely and looping there ever longer. "
                    "Use Horizon(periods)."
                )
            others.append((column.rule.pairs, weight * column.ray))
    pairs, flow = map(np.concatenate, zip((base, on_base), *others))
    return from_flow(lp, pairs, flow, DecisionRule(base))


def by_regime(lp: OccupancyLP, parts: Parts) -> list[Parts]:
    """The parts in groups, each of which makes a stationary rule that mixes about as quickly as they do."""
    if isinstance(lp, TransientLP):
        return [parts]
    regimes = lp.regimes([visits_of(lp, column) for _, column in parts])
    return [[part for part, own in zip(parts, regimes) if own == regime] for regime in dict.fromkeys(regimes)]


def is_one_regime(lp: OccupancyLP, parts: Parts) -> bool:
    """Whether the LP should be smooth at the stationary rule with this combination's flow."""
    return lp.has_smooth_rules and len(by_regime(lp, parts)) == 1


def visits_of(lp: OccupancyLP, column: Column) -> Floats:
    return lp.visits(column.rule, TERMS) if column.visits is None else column.visits


def from_flow(lp: OccupancyLP, pairs: Ints, flow: Floats, otherwise: DecisionRule) -> DecisionRule:
    """The rule that plays pairs in proportion to their flow, and plays ``otherwise`` in states that have none."""
    pairs, flow = pairs[flow > 0], flow[flow > 0]
    unvisited = np.ones(len(otherwise.pairs), bool)
    unvisited[lp.pair_state[pairs]] = False
    pairs = np.concatenate([pairs, otherwise.pairs[unvisited]])
    flow = np.concatenate([flow, np.ones(unvisited.sum())])
    order = np.argsort(pairs, kind="stable")
    pairs = pairs[order]
    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    return DecisionRule.proportional(pairs[firsts], np.add.reduceat(flow[order], firsts), lp.pair_state[pairs[firsts]])


def filled(lp: OccupancyLP, rule: DecisionRule, best: DecisionRule) -> DecisionRule:
    """The rule, but playing ``best`` in the states that it never visits."""
    if not lp.comm.any_rank(rule.weights is not None or bool((rule.pairs != best.pairs).any())):
        return rule
    seen = lp.reached(rule)
    return rule if lp.comm.all(seen) else from_flow(lp, rule.pairs, rule.spread(seen.astype(float)), best)


def by_policy(lp: OccupancyLP, parts: Parts) -> list[Parts]:
    """The parts in groups of one policy each. Each ray joins the first policy that reaches it."""
    rays = [part for part in parts if part[1].ray is not None]
    groups = []
    for weight, column in parts:
        if column.ray is None:
            seen = lp.reached(column.rule)
            own = [part for part in rays if seen[lp.pair_state[part[1].rule.pairs]].any()]
            rays = [part for part in rays if part not in own]
            groups.append([(weight, column), *own])
    return groups


def as_mixture(lp: OccupancyLP, groups: list[Parts]) -> Mixture:
    """The combination as one random choice at the start, among the stationary policies of these groups."""
    weights = [sum(weight for weight, column in group if column.ray is None) for group in groups]
    return Mixture(frozen(np.array(weights)), tuple(lp.reduction.policy(as_rule(lp, group)) for group in groups))
