"""Reduces a policy to one with the same totals that randomises in no more states than there are limits."""

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.constrained.effects import Effects
from lpmdp.constrained.master import Bounds
from lpmdp.constrained.recovery import from_flow
from lpmdp.constrained.sequential_lp import sequential_lp
from lpmdp.criteria.base import TransientLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

_ROUNDS = 200
_LEAST_BOLDNESS = 1e-3
_STRAIN = 0.7  # how much of its room a probability may use in one step
_ACCURACY = 1e-8  # of the effects
_FLAT = 1e-6  # a direction in which the pairs have so much less effect is one in which they have none


def purify(lp: TransientLP, rule: DecisionRule, prices: Floats, tolerance: float) -> DecisionRule:
    """A rule with the same totals that has no more spare pairs than there are limits (Caratheodory's construction).

    With one spare pair too many, some combination of shifting their flows leaves every limit as it is. Following it
    until a flow runs dry removes a pair. Newton's method removes many at once, so it is tried along the way.
    """
    rule, count, removed, comm = _purified(lp, _pruned(lp, rule), prices), len(lp.rows), 0, lp.comm
    while comm.add(len(spare := np.flatnonzero(~np.isin(rule.pairs, main := rule.likeliest())))) >= count:
        flow = rule.spread(lp.visits(rule, TERMS))
        shifts, least = [], spare[comm.top(-flow[spare], count)]
        turns = np.arange(count)[comm.span(len(least))]
        for turn in range(count):
            weights = rule.probabilities.copy()
            weights[least[turns == turn]] /= 2
            other = DecisionRule(rule.pairs, weights / np.bincount(rule.states, weights)[rule.states], rule.states)
            shift = other.spread(lp.visits(other, TERMS)) - flow
            shifts.append(shift / (comm.max(np.abs(shift)) or 1))
        effects = np.array([lp.totals(rule.pairs, shift)[0] for shift in shifts]).T
        scales = lp.totals(rule.pairs, flow)[1]
        mix = np.linalg.svd(effects[1:] / np.where(scales > 0, scales, 1)[1:, None])[2][-1]
        shift = np.copysign(1, effects[0] @ mix) * mix @ np.array(shifts)
        shift[np.bincount(rule.states)[rule.states] == 1] = 0  # these follow from the others
        shift = shift if comm.min(shift) < 0 else -shift
        steps = np.divide(flow, -shift, out=np.full(len(flow), np.inf), where=shift < 0)
        if (step := comm.min(steps)) < np.inf:
            flow = flow + step * shift
            flow[comm.top(-steps, 1)] = 0
        else:
            flow[spare[comm.top(-flow[spare], 1)]] = 0
        rule, removed = from_flow(lp, rule.pairs, flow, DecisionRule(main)), removed + 1
        if removed >= 8 and removed.bit_count() == 1 and (found := sequential_lp(lp, rule, prices, tolerance)):
            return found[0]
    return rule


def _pruned(lp: TransientLP, rule: DecisionRule) -> DecisionRule:
    """The rule without the spare pairs that carry too little flow to change any total."""
    if lp.comm.add(len(spare := np.flatnonzero(~np.isin(rule.pairs, rule.likeliest())))) < len(lp.rows):
        return rule
    flow = rule.spread(lp.visits(rule, TERMS))
    totals, sizes = lp.totals(rule.pairs, flow)
    for share in (1e-12, 1e-16, 1e-30):
        weights = rule.probabilities.copy()
        weights[spare[flow[spare] <= share * lp.comm.sum(flow)]] = 0
        pruned = DecisionRule.proportional(rule.pairs, weights, rule.states)
        after = lp.totals(pruned.pairs, pruned.spread(lp.visits(pruned, TERMS)))[0]
        if (np.abs(after - totals) <= LIMIT / 20 * sizes).all():
            return pruned
    return rule


def _purified(lp: TransientLP, rule: DecisionRule, prices: Floats) -> DecisionRule:
    """The rule with far fewer spare pairs, and with the same totals in the limits that bind.

    Each round drops those that matter least, and moves the others by what makes up for it to first order. Where many
    actions tie, that takes a few rounds in place of several solves for every pair. A round that leaves more amiss
    than the others can make up for is taken back, and tried less boldly.
    """
    comm, few = lp.comm, 2 * len(lp.rows)
    if comm.add(len(rule.pairs) - rule.n_states) <= few:
        return rule
    effects, bounds, held = Effects(lp), Bounds(lp), prices != 0
    thinnest, here, visits, boldness = rule, None, None, 1.0
    for _ in range(_ROUNDS):
        monitor.check()
        visits = lp.visits(rule, TERMS, visits)
        totals, sizes = lp.totals(rule.pairs, rule.spread(visits))
        held[bounds.rows[bounds.excess(totals, sizes) > 0]] = True  # the others may use their slack
        sizes = np.where(held & (sizes[1:] > 0), sizes[1:], np.inf)
        trial = _Shares(effects, rule, visits, sizes, (totals[1:] - bounds.levels) / sizes)
        if trial.restored or trial.step(0) is not None:
            here, boldness = trial, min(1.5 * boldness, 1)
            thinnest = rule if trial.restored else thinnest
        elif here is None or boldness < _LEAST_BOLDNESS:
            break
        else:
            boldness /= 4
        if (following := here.without_least(boldness * (boldness >= _LEAST_BOLDNESS), few)) is None:
            break
        rule = following
    return thinnest


class _Shares:
    """The probabilities of a rule's spare pairs, everyone's together, and the slope of each limit in each."""

    def __init__(self, effects: Effects, rule: DecisionRule, visits: Floats, sizes: Floats, excess: Floats):
        comm, main = effects.lp.comm, rule.likeliest()
        self.rule, self.excess, self.restored = rule, excess, np.abs(excess).max() <= LIMIT / 20
        self.spare = np.flatnonzero(rule.pairs != main[rule.states])
        states, shares = rule.states[self.spare], rule.probabilities[self.spare]
        self.mains, self.own = rule.pairs.searchsorted(main[states]), comm.span(len(states))
        slopes = effects.on_limits(rule, rule.pairs[self.spare], main[states], _ACCURACY)[1] * visits[states]
        room = np.minimum(shares, rule.probabilities[self.mains] / np.bincount(states)[states])
        self.slopes, self.shares, self.room = map(comm.join, (slopes / sizes[:, None], shares, room))
        for _ in range(2):  # limits may be nearly parallel here, and the pairs that tell them apart are precious
            lengths = np.linalg.norm(self.slopes, axis=0)
            weighted = self.slopes * np.sqrt(self.room / np.where(lengths > 0, lengths, 1))
            axes, widths = np.linalg.svd(weighted, full_matrices=False)[:2]
            whiten = (axes / np.where(widths > _FLAT * widths[0], widths, np.inf)).T
            self.slopes, self.excess = whiten @ self.slopes, whiten @ self.excess
        self.reach = np.linalg.norm(self.slopes, axis=0)
        self.order = np.argsort(self.reach * self.shares)

    def step(self, count: int) -> Floats | None:
        """The change that drops the ``count`` least and removes the excess, if the others have room for it."""
        dropped, free = self.order[:count], self.room.copy()
        free[dropped] = 0
        needed = self.slopes[:, dropped] @ self.shares[dropped] - self.excess
        headings = self.slopes / np.where(self.reach > 0, self.reach, 1)  # so each gives a like part of its room
        pulls = np.linalg.lstsq((self.slopes * free) @ headings.T, needed)[0] @ headings
        step: Floats = free * pulls
        missed = np.abs(self.slopes @ step - needed).max() > np.abs(needed).max() / 100
        step[dropped] = -self.shares[dropped]
        return None if missed or np.abs(pulls[free > 0]).max(initial=0) > _STRAIN else step

    def without_least(self, boldness: float, few: int) -> DecisionRule | None:
        """The rule without pairs that have up to this part of the whole effect, or ``None`` if nothing is to do."""
        parts = np.cumsum((self.reach * self.shares)[self.order])
        count = max(min(int(parts.searchsorted(boldness * parts[-1] / 2, "right")), len(parts) - few), 0)
        while (step := self.step(count)) is None and count:
            count = 3 * count // 4
        if step is None or (self.restored and not count):
            return None
        weights = self.rule.probabilities.copy()
        weights[self.spare] += step[self.own]
        np.subtract.at(weights, self.mains, step[self.own])
        return DecisionRule.proportional(self.rule.pairs, weights, self.rule.states)
