"""Turns a blend of flows into a policy."""

import numpy as np

from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.constrained.master import Column
from lpmdp.criteria.base import OccupancyLP
from lpmdp.errors import UnsupportedError
from lpmdp.policy import Mixture
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import TERMS

Parts = list[tuple[float, Column]]


class Unattained(UnsupportedError):
    """The best total is finite, but policies only come ever nearer to it."""


def as_rule(lp: OccupancyLP, parts: Parts) -> DecisionRule:
    """The stationary rule with the blend's flow, if there is one."""
    policies = [(weight, column.rule, column.visits) for weight, column in parts if column.shares is None]
    base = policies[0][1].pairs
    if len(parts) == 1:
        return DecisionRule(base)
    visited, on_base, others = np.zeros(len(base), bool), np.zeros(len(base)), []

    def add(pairs: Ints, flow: Floats) -> None:
        same = pairs == base
        on_base[same] += flow[same]
        others.append((pairs[~same], flow[~same]))
        visited[flow > 0] = True

    for weight, rule, visits in policies:
        add(rule.pairs, weight * (lp.visits(rule, TERMS) if visits is None else visits))
    elsewhere = ~visited
    for weight, rule, _ in policies:
        if elsewhere.any() and (passing := lp.passage(rule)) is not None:
            add(rule.pairs, weight * passing * elsewhere)
    for weight, column in parts:
        if column.shares is not None:
            states = lp.pair_state[column.rule.pairs]
            if not visited[states].any():
                raise Unattained(
                    "No policy was found that attains the best total: it is only approached, by going to "
                    f"{lp.name(states)} ever more rarely and looping there ever longer. Use Horizon(periods)."
                )
            others.append((column.rule.pairs, weight * column.shares))
    pairs, flow = map(np.concatenate, zip((base, on_base), *others))
    return from_flow(lp, pairs, flow, DecisionRule(base))


def from_flow(lp: OccupancyLP, pairs: Ints, flow: Floats, otherwise: DecisionRule) -> DecisionRule:
    """The rule that plays pairs in proportion to their flow, and a deterministic one where there is none."""
    pairs, flow = pairs[flow > 0], flow[flow > 0]
    idle = np.ones(len(otherwise.pairs), bool)
    idle[lp.pair_state[pairs]] = False
    pairs, flow = np.concatenate([pairs, otherwise.pairs[idle]]), np.concatenate([flow, np.ones(idle.sum())])
    order = np.argsort(pairs, kind="stable")
    pairs, firsts = pairs[order], np.flatnonzero(np.diff(pairs[order], prepend=-1))
    return DecisionRule.proportional(pairs[firsts], np.add.reduceat(flow[order], firsts), lp.pair_state[pairs[firsts]])


def filled(lp: OccupancyLP, rule: DecisionRule, best: DecisionRule) -> DecisionRule:
    """The rule, but playing ``best`` in the states that it never visits."""
    if not lp.comm.anyone(rule.weights is not None or bool((rule.pairs != best.pairs).any())):
        return rule
    seen = lp.reached(rule)
    return rule if lp.comm.all(seen) else from_flow(lp, rule.pairs, rule.spread(seen.astype(float)), best)


def as_mixture(lp: OccupancyLP, parts: Parts) -> Mixture:
    """The blend as one coin toss between its policies. Each loop goes with the first policy that reaches it."""
    loops = [part for part in parts if part[1].shares is not None]
    weights, policies = [], []
    for weight, column in parts:
        if column.shares is None:
            seen = lp.reached(column.rule)
            own = [part for part in loops if seen[lp.pair_state[part[1].rule.pairs]].any()]
            loops = [part for part in loops if part not in own]
            weights.append(weight)
            policies.append(lp.policy(as_rule(lp, [(weight, column), *own])))
    return Mixture(frozen(np.array(weights)), tuple(policies))
