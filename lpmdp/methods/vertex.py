"""Reduces a policy to one with the same totals that randomises in no more states than there are limits."""

import numpy as np

from lpmdp import watch
from lpmdp.arrays import Floats
from lpmdp.criteria.base import Transient
from lpmdp.methods.blending import from_flow
from lpmdp.methods.effects import Effects
from lpmdp.methods.master import Bounds
from lpmdp.methods.newton import newton
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import LIMIT, TERMS

_ROUNDS = 100
_STRAIN = 0.7  # how much of its room a probability may use in one step
_ACCURACY = 1e-5  # of the effects, which sets how fast the totals are restored


def to_vertex(process: Transient, rule: Rule, prices: Floats, tolerance: float) -> Rule:
    """A rule with the same totals that has no more spare pairs than there are limits (Caratheodory's construction).

    With one spare pair too many, some combination of shifting their flows leaves every limit as it is. Following it
    until a flow runs dry removes a pair. Newton's method removes many at once, so it is tried along the way.
    """
    rule, count, removed, team = _thinned(process, _pruned(process, rule), prices), len(process.rows), 0, process.team
    while team.add(len(spare := np.flatnonzero(~np.isin(rule.pairs, main := rule.likeliest())))) >= count:
        flow = rule.spread(process.visits(rule, TERMS))
        shifts, least = [], spare[team.top(-flow[spare], count)]
        turns = np.arange(count)[team.span(len(least))]
        for turn in range(count):
            weights = rule.probabilities.copy()
            weights[least[turns == turn]] /= 2
            other = Rule(rule.pairs, weights / np.bincount(rule.states, weights)[rule.states], rule.states)
            shift = other.spread(process.visits(other, TERMS)) - flow
            shifts.append(shift / (team.max(np.abs(shift)) or 1))
        effects = np.array([process.totals(rule.pairs, shift)[0] for shift in shifts]).T
        scales = process.totals(rule.pairs, flow)[1]
        mix = np.linalg.svd(effects[1:] / np.where(scales > 0, scales, 1)[1:, None])[2][-1]
        shift = np.copysign(1, effects[0] @ mix) * mix @ np.array(shifts)
        shift[np.bincount(rule.states)[rule.states] == 1] = 0  # these follow from the others
        shift = shift if team.min(shift) < 0 else -shift
        steps = np.divide(flow, -shift, out=np.full(len(flow), np.inf), where=shift < 0)
        if (step := team.min(steps)) < np.inf:
            flow = flow + step * shift
            flow[team.top(-steps, 1)] = 0
        else:
            flow[spare[team.top(-flow[spare], 1)]] = 0
        rule, removed = from_flow(process, rule.pairs, flow, Rule(main)), removed + 1
        if removed >= 8 and removed.bit_count() == 1 and (found := newton(process, rule, prices, tolerance)):
            return found[0]
    return rule


def _pruned(process: Transient, rule: Rule) -> Rule:
    """The rule without the spare pairs that carry too little flow to change any total."""
    if process.team.add(len(spare := np.flatnonzero(~np.isin(rule.pairs, rule.likeliest())))) < len(process.rows):
        return rule
    flow = rule.spread(process.visits(rule, TERMS))
    totals, sizes = process.totals(rule.pairs, flow)
    for share in (1e-12, 1e-16, 1e-30):
        weights = rule.probabilities.copy()
        weights[spare[flow[spare] <= share * process.team.sum(flow)]] = 0
        pruned = Rule.proportional(rule.pairs, weights, rule.states)
        after = process.totals(pruned.pairs, pruned.spread(process.visits(pruned, TERMS)))[0]
        if (np.abs(after - totals) <= LIMIT / 20 * sizes).all():
            return pruned
    return rule


def _thinned(process: Transient, rule: Rule, prices: Floats) -> Rule:
    """The rule with far fewer spare pairs, or as it is if that fails.

    Each round drops those that matter least, and moves the others by what makes up for it to first order. Where many
    actions tie, that takes a few rounds in place of several solves for every pair.
    """
    team, effects, few = process.team, Effects(process), 2 * len(process.rows)
    thinnest, visits, bounds, held = rule, None, Bounds(process), prices != 0
    for _ in range(_ROUNDS * (team.add(len(rule.pairs) - rule.n_states) > few)):
        watch.check()
        visits, main = process.visits(rule, TERMS, visits), rule.likeliest()
        totals, sizes = process.totals(rule.pairs, rule.spread(visits))
        held[bounds.rows[bounds.excess(totals, sizes) > 0]] = True  # the others may use their slack
        sizes = np.where(held & (sizes[1:] > 0), sizes[1:], np.inf)
        excess, spare = (totals[1:] - bounds.levels) / sizes, np.flatnonzero(rule.pairs != main[rule.states])
        if restored := np.abs(excess).max() <= LIMIT / 20:
            thinnest = rule
        states, shares = rule.states[spare], rule.probabilities[spare]
        mains = rule.pairs.searchsorted(main[states])
        slopes = (
            effects.on_limits(rule, rule.pairs[spare], main[states], _ACCURACY)[1] * visits[states] / sizes[:, None]
        )
        room = np.minimum(shares, rule.probabilities[mains] / np.bincount(states)[states])
        step = _step(*map(team.join, (slopes, shares, room)), excess, few)
        if step is None or (restored and not (step == -team.join(shares)).any()):
            break
        weights, step = rule.probabilities.copy(), step[team.span(len(spare))]
        weights[spare] += step
        np.subtract.at(weights, mains, step)
        rule = Rule.proportional(rule.pairs, weights, rule.states)
    return thinnest


def _step(slopes: Floats, shares: Floats, room: Floats, excess: Floats, few: int) -> Floats | None:
    """The change of the shares that removes the excess and as many of them as the others have room to make up for."""
    reach = np.abs(slopes).sum(axis=0)
    order, count = np.argsort(reach * shares), max(len(shares) - few, 0)
    headings = slopes / np.where(reach > 0, reach, 1)  # so that each is asked for about the same part of its room
    while True:
        dropped, free = order[:count], room.copy()
        free[dropped] = 0
        needed = slopes[:, dropped] @ shares[dropped] - excess
        pulls = np.linalg.lstsq((slopes * free) @ headings.T, needed)[0] @ headings
        step: Floats = free * pulls
        met = np.abs(slopes @ step - needed).max() <= np.abs(needed).max() / 100 + TERMS
        if met and np.abs(pulls[free > 0]).max(initial=0) <= _STRAIN:
            step[dropped] = -shares[dropped]
            return step
        if not count:
            return None
        count = 3 * count // 4
