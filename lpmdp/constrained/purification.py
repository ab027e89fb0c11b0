"""Purification: from a randomised policy to a vertex of the occupancy LP that is as good.

A vertex has at most one spare pair (see `sensitivity`) for each limit, so it randomises in no more states than there
are limits. Given one more, some combination of shifts in their flows leaves every limit unchanged, and following it
until a flow reaches 0 removes a pair (Caratheodory's construction). That takes several linear solves for each pair,
so a cheaper step removes most of them first.
"""

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.recovery import from_flow
from lpmdp.constrained.sensitivity import Sensitivity
from lpmdp.constrained.sequential_lp import sequential_lp
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.result import Stop
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import DEFAULT, EVALUATION, LIMIT, TERMS

_ROUNDS = 200  # only a guard: each round drops a large share of the spare pairs, or halves the step
_LEAST_STEP_SIZE = 1e-3  # below it a round drops no more pairs, and only restores the limits
_MOST_MOVE = 0.7  # the share of its distance to a bound by which a probability may move in one step
_RANK_TOLERANCE = 1e-6  # singular values of the slopes below this share of the largest count as 0
_MOST_MISSED = 0.01  # the share of a change in the limits that a step may leave for the next round to correct
_UNCHANGED = EVALUATION / 2  # a relative change of a total that is too small for the certifier's evaluation to see


def purify(lp: OccupancyLP, limits: Inequalities, rule: DecisionRule, prices: Floats, tolerance: float) -> DecisionRule:
    """A rule with the same totals that has no more spare pairs than there are limits.

    Sequential LP removes many pairs at once when it converges, so it is tried each time that the removals double.
    """
    rule = _drop_in_bulk(lp, limits, rule, prices)
    comm, n_rows = lp.comm, len(lp.rows)
    removed = 0
    while True:
        main = rule.likeliest()
        spare = np.flatnonzero(~np.isin(rule.pairs, main))
        if comm.add(len(spare)) < n_rows:
            return rule
        flow = rule.spread(lp.visits(rule, TERMS))
        least = spare[comm.top(-flow[spare], n_rows)]
        turns = np.arange(n_rows)[comm.span(len(least))]
        shifts = [_balanced_shift(lp, rule, main, least[turns == turn]) for turn in range(n_rows)]
        effects = np.array([lp.totals(rule.pairs, shift)[0] for shift in shifts]).T
        scales = lp.totals(rule.pairs, flow)[1]
        # A combination in the null space of the limits, signed so that the objective does not fall.
        mix = np.linalg.svd(effects[1:] / np.where(scales > 0, scales, 1)[1:, None])[2][-1]
        shift = np.copysign(1, effects[0] @ mix) * mix @ np.array(shifts)
        shift[np.bincount(rule.states)[rule.states] == 1] = 0  # unrandomised states follow from the others
        shift = shift if comm.min(shift) < 0 else -shift
        steps = np.divide(flow, -shift, out=np.full(len(flow), np.inf), where=shift < 0)
        if (step := comm.min(steps)) < np.inf:
            flow = flow + step * shift
            flow[comm.top(-steps, 1)] = 0
        else:
            flow[spare[comm.top(-flow[spare], 1)]] = 0
        rule = from_flow(lp, rule.pairs, flow, DecisionRule(main))
        removed += 1
        if removed > n_rows and removed.bit_count() == 1:
            found = sequential_lp(Sensitivity(lp), limits, rule, prices, tolerance)
            if found.stop is Stop.CONVERGED:
                return found.rule


def _balanced_shift(lp: OccupancyLP, rule: DecisionRule, main: Ints, spare: Ints) -> Floats:
    """The change in the flow of the rule's pairs when some moves from a spare pair to its state's main pair.

    It is solved for directly. As a difference of two flows it would be mere rounding in a state that is rarely visited.
    """
    places = np.append(spare, rule.pairs.searchsorted(main[rule.states[spare]]))
    shift = np.zeros(len(rule.pairs))
    shift[places] = np.repeat([-1.0, 1.0], len(spare))
    places.sort()
    change = lp.response(rule, rule.pairs[places], shift[places], TERMS)
    assert change is not None
    shift += rule.spread(change)
    return shift / (lp.comm.max(np.abs(shift)) or 1)


def _drop_in_bulk(lp: OccupancyLP, limits: Inequalities, rule: DecisionRule, prices: Floats) -> DecisionRule:
    """The rule with far fewer spare pairs, and with the same totals in the limits that bind.

    Each round drops the pairs that matter least, and moves the others to compensate to first order. Where many actions
    tie, that takes a few rounds in place of several solves for every pair. A round that leaves a larger error than the
    remaining pairs can correct is undone, and tried again with a smaller step.
    """
    comm, few = lp.comm, 2 * len(lp.rows)
    if comm.add(len(rule.pairs) - rule.n_states) <= few:
        return rule
    sensitivity = Sensitivity(lp)
    held = prices != 0
    sparsest = rule  # the latest rule with the right totals
    accepted = None  # the linearisation at the latest rule whose totals can be corrected
    visits = None
    step_size = 1.0
    for _ in range(_ROUNDS):
        monitor.check()
        visits = lp.visits(rule, TERMS, visits)
        totals, sizes = lp.totals(rule.pairs, rule.spread(visits))
        held[limits.rows[limits.excess(totals, sizes) > 0]] = True  # the others may use their slack
        # A limit whose terms cancel is held more closely than they are evaluated, since its tolerance is smaller.
        sizes = np.minimum(sizes[1:], (LIMIT * np.abs(limits.bounds) + TERMS * sizes[1:]) / EVALUATION)
        sizes = np.where(held & (sizes > 0), sizes, np.inf)
        trial = _Linearisation(sensitivity, rule, visits, sizes, (totals[1:] - limits.levels) / sizes)
        if trial.restored or trial.step(0) is not None:
            accepted = trial
            step_size = min(2 * step_size, 1)
            sparsest = rule if trial.restored else sparsest
        elif accepted is None or step_size < _LEAST_STEP_SIZE:
            break
        else:
            step_size /= 2
        following = accepted.without_least(step_size if step_size >= _LEAST_STEP_SIZE else 0.0, few)
        if following is None:
            break
        rule = following
    return sparsest


class _Linearisation:
    """The limits as linear functions of the probabilities of a rule's spare pairs, gathered from all MPI ranks.

    Attributes
    ----------
    restored
        Whether the held limits are at their bounds, well within their tolerance.
    max_move
        How far each probability can move either way before it, or that of its main pair, reaches 0.
    order
        The spare pairs, by how much dropping each would change the limits.
    """

    def __init__(self, sensitivity: Sensitivity, rule: DecisionRule, visits: Floats, sizes: Floats, excess: Floats):
        comm, main = sensitivity.lp.comm, rule.likeliest()
        self.rule, self.excess = rule, excess
        self.restored = np.abs(excess).max() <= _UNCHANGED
        self.spare = np.flatnonzero(rule.pairs != main[rule.states])
        states, spare_probabilities = rule.states[self.spare], rule.probabilities[self.spare]
        self.mains = rule.pairs.searchsorted(main[states])
        self.own = comm.span(len(states))
        slopes = sensitivity.of_limits(rule, main, rule.pairs[self.spare], visits, DEFAULT)[1]
        max_move = np.minimum(spare_probabilities, rule.probabilities[self.mains] / np.bincount(states)[states])
        self.slopes, self.spare_probabilities, self.max_move = map(
            comm.join, (slopes / sizes[:, None], spare_probabilities, max_move)
        )
        # Whiten the slopes. Limits may be nearly parallel, and the few pairs that tell them apart must be kept.
        for _ in range(2):
            lengths = np.linalg.norm(self.slopes, axis=0)
            weighted = self.slopes * np.sqrt(self.max_move / np.where(lengths > 0, lengths, 1))
            axes, singular_values = np.linalg.svd(weighted, full_matrices=False)[:2]
            significant = singular_values > _RANK_TOLERANCE * singular_values[0]
            whiten = (axes / np.where(significant, singular_values, np.inf)).T
            self.slopes, self.excess = whiten @ self.slopes, whiten @ self.excess
        self.slope_norms = np.linalg.norm(self.slopes, axis=0)
        self.order = np.argsort(self.slope_norms * self.spare_probabilities)

    def step(self, count: int) -> Floats | None:
        """The change that drops the first ``count`` of `order` and removes the excess, if the others can compensate."""
        dropped = self.order[:count]
        free = self.max_move.copy()
        free[dropped] = 0
        needed = self.slopes[:, dropped] @ self.spare_probabilities[dropped] - self.excess
        # Unit slopes, so that each probability moves by a similar share of its range.
        unit_slopes = self.slopes / np.where(self.slope_norms > 0, self.slope_norms, 1)
        relative_moves = np.linalg.lstsq((self.slopes * free) @ unit_slopes.T, needed)[0] @ unit_slopes
        step: Floats = free * relative_moves
        missed = np.abs(self.slopes @ step - needed).max() > _MOST_MISSED * np.abs(needed).max()
        step[dropped] = -self.spare_probabilities[dropped]
        return None if missed or np.abs(relative_moves[free > 0]).max(initial=0) > _MOST_MOVE else step

    def without_least(self, step_size: float, few: int) -> DecisionRule | None:
        """The rule without its least important spare pairs, or ``None`` if there is no step to take.

        Those dropped have at most ``step_size / 2`` of the effect of all. At least ``few`` are kept.
        """
        cumulative_effect = np.cumsum((self.slope_norms * self.spare_probabilities)[self.order])
        count = int(cumulative_effect.searchsorted(step_size * cumulative_effect[-1] / 2, "right"))
        count = max(min(count, len(cumulative_effect) - few), 0)
        while (step := self.step(count)) is None and count:
            count = count // 2
        if step is None or (self.restored and not count):
            return None
        weights = self.rule.probabilities.copy()
        weights[self.spare] += step[self.own]
        np.subtract.at(weights, self.mains, step[self.own])
        return DecisionRule.proportional(self.rule.pairs, weights, self.rule.states)
