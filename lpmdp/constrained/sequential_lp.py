"""Sequential LP: Newton's method for the best policy within limits.

Changing a policy changes each total by the old policy's advantages, weighted by the new policy's visits. With the old
visits in their place, the best change is a small LP over the actions that are nearly tied. Its vertex randomises in no
more states than there are limits, and repeating the step removes the error of that substitution. Convergence is only
local: the method gives up when its steps stop shrinking, and its result still has to be certified.
"""

from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.sensitivity import ADVANTAGE_NOISE, Sensitivity
from lpmdp.formulations.occupancy_lp import TransientLP
from lpmdp.lp.highs import Columns
from lpmdp.lp.result import Stop, Unbounded, Vertex
from lpmdp.lp.small import refine
from lpmdp.model.communicator import Communicator
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, NOISE, TERMS

_ROUNDS = 40
_LEAST_THRESHOLD = 1e-100  # keeps the threshold for changing an action positive when nothing at all is earned
_FIRST_ACCURACY, _LAST_ACCURACY = 1e-3, LIMIT / 10  # of a large model's evaluations, tightened as the steps shrink
_ROUGH_EFFECTS = 1e-2  # while actions are being swapped, the change in the visits makes a larger error than this
_MANY_CANDIDATES = 2000  # beyond it, each state offers only its best pair, to keep the step's LP small
_MOST_SPARE = 30_000  # with more spare pairs, and over a quarter as many as states, further columns are quicker
_CANDIDATES = 400  # the pairs that one step may bring in, beside ten for each limit


class Result(NamedTuple):
    """The last rule and prices, and why the steps stopped there.

    If they converged, ``values`` are about those of the priced reward, and ``size`` is that of the objective's terms.
    """

    stop: Stop
    rule: DecisionRule
    prices: Floats
    values: Floats = np.zeros(0)
    size: float = 0.0


def sequential_lp(lp: TransientLP, rule: DecisionRule, prices: Floats, tolerance: float) -> Result:
    """Takes Newton steps from a rule and prices near the optimum."""
    if lp.comm.add(len(rule.pairs) - rule.n_states) > max(_MOST_SPARE, lp.comm.add(rule.n_states) / 4):
        return Result(Stop.DIVERGED, rule, prices)
    return _SequentialLP(lp, tolerance).run(rule, prices)


class _SequentialLP:
    def __init__(self, lp: TransientLP, tolerance: float):
        self.lp, self.limits = lp, Inequalities.of([lp])
        self.tolerance = min(tolerance, TERMS) if lp.pricing.exact_is_cheap else tolerance
        self.accuracy = 0.0 if lp.pricing.exact_is_cheap else _FIRST_ACCURACY
        self.sensitivity = Sensitivity(lp)

    def run(self, rule: DecisionRule, prices: Floats) -> Result:
        lp, limits = self.lp, self.limits
        pair_state, comm = lp.pair_state, lp.comm
        visits: Floats | None = None
        moves: list[float] = []  # the size of each step, as its largest relative effect on a limit
        swapped = 0  # the pairs whose probability the last step changed by more than a half
        for _ in range(_ROUNDS):
            if not lp.admits(rule):
                return Result(Stop.DIVERGED, rule, prices)
            accurate = self.accuracy <= _LAST_ACCURACY
            visits = lp.visits(rule, self.accuracy / (1 if accurate else 10), visits)
            main = rule.likeliest()
            totals, sizes = lp.totals(rule.pairs, rule.spread(visits))
            units = limits.units(sizes[1:])

            values, gain = self.sensitivity.of_priced_reward(rule, main, prices, self.accuracy)
            # An action must be clearly better to come in, or ties would be swapped for ever.
            negligible = self.tolerance / 16 * sizes[0] / comm.sum(visits)
            threshold = negligible + ADVANTAGE_NOISE * np.abs(values) + _LEAST_THRESHOLD
            spare = rule.pairs != main[rule.states]
            count = _CANDIDATES + 10 * len(prices) + 8 * swapped
            pairs = _candidate_pairs(comm, gain, main, rule.pairs[spare], pair_state, visits, count)
            states = pair_state[pairs]
            current = np.zeros(len(pairs))
            current[pairs.searchsorted(rule.pairs[spare])] = rule.probabilities[spare]
            measured, effects = self.sensitivity.of_limits(
                rule, main, pairs, visits, self.accuracy if accurate else _ROUGH_EFFECTS
            )
            totals[1:] = measured if accurate else totals[1:]

            merit = (gain[pairs] - threshold[states] * (current == 0)) * visits[states]
            # The step's LP is small, so every MPI rank solves all of it.
            own = comm.span(len(pairs))
            groups = states.astype(np.int64) * comm.size + comm.rank
            merit, effects, current, groups = map(comm.join, (merit, effects, current, groups))
            vertex = _step(limits, merit + prices @ effects, effects, totals, sizes, current, groups, prices, units)
            if vertex is None:
                if swapped > _CANDIDATES or len(merit) < _CANDIDATES:
                    return Result(Stop.DIVERGED, rule, prices)
                swapped = 2 * _CANDIDATES  # these actions cannot meet the limits, but more may
                continue
            price_change = np.abs(vertex.duals - prices) @ units
            proposed, prices = vertex.x, vertex.duals
            moves.append(float((np.abs(effects) @ np.abs(proposed - current) / units).max()))
            swapped = int(np.count_nonzero(np.abs(proposed - current) > 0.5))
            improvement = float(merit @ (proposed - current))
            monitor.report(abs(improvement) + abs(float(prices @ effects @ (proposed - current))))
            precision = 16 * NOISE * (1 + (sizes[1:] / units).max()) if lp.pricing.exact_is_cheap else LIMIT / 2
            converged = moves[-1] <= precision and improvement <= self.tolerance / 8 * sizes[0]
            proposed, current = proposed[own], current[own]
            if not converged:
                proposed, visits = self._corrected_for_visits(
                    rule, visits, pairs, main[states], current, proposed, accurate
                )
            new = _updated_rule(main, gain, pair_state, visits, threshold, pairs, proposed)
            # If the support is unchanged, correcting for the visits has made the step exact.
            same_support = comm.all((proposed == 0) == (current == 0)) and not comm.any(proposed == 1)
            exact = same_support and not lp.pricing.exact_is_cheap and lp.periods is None and moves[-1] <= 1e-3
            if (converged or exact) and accurate:
                return Result(Stop.CONVERGED, new, prices, values, sizes[0])
            diverging = len(moves) > 1 and price_change > np.abs(prices) @ units / 2 and moves[-1] > moves[-2] / 8
            if diverging or moves[-1] > min(moves[:-5], default=np.inf) / 2:
                return Result(Stop.CONVERGED if moves[-1] <= LIMIT else Stop.DIVERGED, new, prices, values, sizes[0])
            rule = new
            self.accuracy = min(self.accuracy, max(0 if same_support else moves[-1] / 100, _LAST_ACCURACY))
        return Result(Stop.ROUNDS, rule, prices)

    def _corrected_for_visits(
        self,
        rule: DecisionRule,
        visits: Floats,
        pairs: Ints,
        mains: Ints,
        current: Floats,
        proposed: Floats,
        accurate: bool,
    ) -> tuple[Floats, Floats]:
        """The probabilities that move the intended flow although the visits change with them, and those visits."""
        states = self.lp.pair_state[pairs]
        moved = np.flatnonzero(proposed != current)
        shifts = ((proposed - current) * visits[states])[moved]
        shifted, places = np.unique(np.concatenate([pairs[moved], mains[moved]]), return_inverse=True)
        shifts = add_up(places, np.concatenate([shifts, -shifts]))
        reduction = 1e-7 if accurate else _ROUGH_EFFECTS
        change = self.lp.response(rule, shifted, shifts, reduction) if self.lp.comm.add(len(moved)) else None
        if change is None:
            return proposed, visits
        new_visits = np.where(visits > 0, np.maximum(visits + change, visits / 8), 0)
        mixed = (proposed > 0) & (np.bincount(states, proposed)[states] < 1 - TERMS)
        scaled = np.maximum(current + (proposed - current) * visits[states] / np.where(mixed, new_visits[states], 1), 0)
        normalised = scaled / np.maximum(np.bincount(states, scaled * mixed)[states], 1)
        return np.where(mixed, normalised, proposed), new_visits


def _candidate_pairs(
    comm: Communicator, gain: Floats, main: Ints, spare: Ints, pair_state: Ints, visits: Floats, count: int
) -> Ints:
    """The variables of the step's LP: the spare pairs, and the pairs of visited states with the best advantages."""
    eligible = (visits > 0)[pair_state] & (gain > -np.inf)
    eligible[main] = False
    count += 2 * comm.add(len(spare))
    top = np.flatnonzero(eligible & (gain != 0))
    top = top[comm.top(gain[top], count)]
    missing = count - comm.add(len(top))
    if missing > 0:  # exact ties come last, as they are mostly copies of the main action
        top = np.append(top, np.flatnonzero(eligible & (gain == 0))[: missing // comm.size])
    if comm.add(len(top)) > _MANY_CANDIDATES:  # a state with several costs the LP a row, so keep its best
        top = top[np.lexsort((-gain[top], gain[top] == 0))]
        top = top[np.unique(pair_state[top], return_index=True)[1]]
        top = top[~np.isin(pair_state[top], pair_state[spare])]
    return np.union1d(top, spare)


def _step(
    limits: Inequalities,
    gain: Floats,
    effects: Floats,
    totals: Floats,
    sizes: Floats,
    current: Floats,
    states: Ints,
    prices: Floats,
    units: Floats,
) -> Vertex | None:
    """Solves the step's LP: the best probability for each candidate pair at fixed visits, and the limits' prices."""
    units = units[limits.rows]
    rows = effects[limits.rows] * (limits.signs / units)[:, None]
    right = rows @ current - limits.excess(totals, sizes) / units
    _, groups, counts = np.unique(states, return_inverse=True, return_counts=True)
    shared = counts > 1  # the candidates in such a state share its probability, which takes a row
    k, n = rows.shape  # the limits' rows come first
    m = k + int(np.count_nonzero(shared))
    matrix = Columns.with_groups(rows, np.where(shared, np.cumsum(shared) - 1, -1)[groups], m)
    upper = np.append(np.ones(n), np.full(m, np.inf))
    duals = np.append(limits.duals(prices) * units, np.zeros(m - k))
    try:
        vertex = refine(np.append(gain, np.zeros(m)), matrix, np.append(right, np.ones(m - k)), upper, duals, 2)[0]
    except Unbounded:  # a numerical failure, since every probability is bounded
        return None
    if vertex is None:
        return None
    binding = vertex.x[n : n + len(units)] <= LIMIT
    return Vertex(vertex.x[:n], limits.prices(vertex.duals[: len(units)] * binding / units))


def _updated_rule(
    main: Ints, gain: Floats, pair_state: Ints, visits: Floats, threshold: Floats, pairs: Ints, proposed: Floats
) -> DecisionRule:
    """The rule that gives ``pairs`` these probabilities and the main pairs the rest. Unvisited states turn greedy."""
    main = main.copy()
    unvisited = visits == 0
    if unvisited.any():
        better = np.flatnonzero(unvisited[pair_state] & (gain > threshold[pair_state]))
        better = better[np.argsort(gain[better])]
        main[pair_state[better]] = better
    remainder = 1 - np.bincount(pair_state[pairs], proposed, len(main))
    remainder[remainder <= 4 * NOISE] = 0
    proposed = np.where(unvisited[pair_state[pairs]], 0.0, proposed)
    remainder[unvisited] = 1
    pairs, proposed = pairs[proposed > 0], proposed[proposed > 0]
    places = main.searchsorted(pairs)
    played = np.insert(main, places, pairs)
    return DecisionRule.proportional(played, np.insert(remainder, places, proposed), pair_state[played])
