"""Newton's method for the best policy within limits.

Changing a policy changes each total by its advantages, weighted by the new policy's visits. With the old visits in
their place, the best change is a small LP over the actions that are nearly tied. Its vertex randomises in no more
states than there are limits, and repeating the step removes the error of that substitution.
"""

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.constrained.effects import Effects
from lpmdp.constrained.master import Bounds
from lpmdp.criteria.base import TransientLP
from lpmdp.lp.highs import Columns
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.small import Vertex, refine
from lpmdp.model.communicator import Communicator
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, NOISE, TERMS

_ROUNDS = 40
_INERTIA = 1e-100  # what changing an action costs when nothing at all is earned
_FIRST_ACCURACY, _LAST_ACCURACY = 1e-3, LIMIT / 10
_ROUGH_EFFECTS = 1e-2  # while actions are being swapped, the change in the visits makes a larger error than this
_CROWD = 2000
_MOST_SPARE = 30_000  # a blend that differs in more states, and over a quarter of all, is quicker to narrow by columns
_CANDIDATES = 400  # the actions that one step may bring in, beside ten for each limit


def sequential_lp(
    lp: TransientLP, rule: DecisionRule, prices: Floats, tolerance: float
) -> tuple[DecisionRule, Floats, Floats] | None:
    """The optimal rule, its prices and about its priced values, or ``None`` if those given were not near enough."""
    if lp.comm.add(len(rule.pairs) - rule.n_states) > max(_MOST_SPARE, lp.comm.add(rule.n_states) / 4):
        return None
    return _SequentialLP(lp, tolerance).run(rule, prices)


class _SequentialLP:
    def __init__(self, lp: TransientLP, tolerance: float):
        self.lp, self.bounds = lp, Bounds(lp)
        self.tolerance = min(tolerance, TERMS) if lp.modest else tolerance
        self.accuracy = 0.0 if lp.modest else _FIRST_ACCURACY
        self.effects = Effects(lp)

    def run(self, rule: DecisionRule, prices: Floats) -> tuple[DecisionRule, Floats, Floats] | None:
        lp, bounds, pair_state, comm = self.lp, self.bounds, self.lp.pair_state, self.lp.comm
        visits: Floats | None = None
        moves: list[float] = []
        swapped = 0
        for _ in range(_ROUNDS):
            if not lp.admits(rule):
                return None
            last = self.accuracy <= _LAST_ACCURACY
            visits, main = lp.visits(rule, self.accuracy / (1 if last else 10), visits), rule.likeliest()
            totals, sizes = lp.totals(rule.pairs, rule.spread(visits))
            units = np.where(bounds.stated != 0, np.abs(bounds.stated), np.where(sizes > 0, sizes, 1)[1:])

            reward = lp.reward([1.0, *-prices])
            values = self.effects.values(0, rule, reward, self.accuracy)
            gain = lp.advantages(reward, values)
            gain -= gain[main][pair_state]
            # An action must be clearly better to come in, or ties would be swapped for ever.
            threshold = self.tolerance / 16 * sizes[0] / comm.sum(visits) + 8 * NOISE * np.abs(values) + _INERTIA
            spare = rule.pairs != main[rule.states]
            pairs = _contenders(
                comm, gain, main, rule.pairs[spare], pair_state, visits, _CANDIDATES + 10 * len(prices) + 8 * swapped
            )
            states, current = pair_state[pairs], np.zeros(len(pairs))
            current[pairs.searchsorted(rule.pairs[spare])] = rule.probabilities[spare]
            measured, effects = self.effects.on_limits(
                rule, pairs, main[states], self.accuracy if last else _ROUGH_EFFECTS
            )
            totals[1:] = measured if last else totals[1:]
            effects *= visits[states]

            merit = (gain[pairs] - threshold[states] * (current == 0)) * visits[states]
            # The step is small, so every member of a team solves all of it.
            own, groups = comm.span(len(pairs)), states.astype(np.int64) * comm.size + comm.rank
            merit, effects, current, groups = map(comm.join, (merit, effects, current, groups))
            vertex = _step(bounds, merit + prices @ effects, effects, totals, sizes, current, groups, prices, units)
            if vertex is None:
                if swapped > _CANDIDATES or len(merit) < _CANDIDATES:
                    return None
                swapped = 2 * _CANDIDATES  # these actions cannot meet the limits, but more may
                continue
            shares, swing, prices = vertex.x, np.abs(vertex.duals - prices) @ units, vertex.duals
            moves.append(float((np.abs(effects) @ np.abs(shares - current) / units).max()))
            swapped = int(np.count_nonzero(np.abs(shares - current) > 0.5))
            improvement = float(merit @ (shares - current))
            monitor.report(abs(improvement))
            precision = 16 * NOISE * (1 + (sizes[1:] / units).max()) if lp.modest else LIMIT / 2
            settled = moves[-1] <= precision and improvement <= self.tolerance / 8 * sizes[0]
            shares, current = shares[own], current[own]
            if not settled:
                shares, visits = self._allowing_for_visits(rule, visits, pairs, main[states], current, shares, last)
            new = _changed(main, gain, pair_state, visits, threshold, pairs, shares)
            # If the same pairs stay in play, allowing for the visits has made the step exact.
            steady = comm.all((shares == 0) == (current == 0)) and not comm.any(shares == 1)
            exact = steady and not lp.modest and lp.periods is None and moves[-1] <= 1e-3
            if (settled or exact) and last:
                return new, prices, values
            lost = len(moves) > 1 and swing > np.abs(prices) @ units / 2 and moves[-1] > moves[-2] / 8
            if lost or moves[-1] > min(moves[:-5], default=np.inf) / 2:
                return (new, prices, values) if moves[-1] <= LIMIT else None
            rule, self.accuracy = new, min(self.accuracy, max(0 if steady else moves[-1] / 100, _LAST_ACCURACY))
        return None

    def _allowing_for_visits(
        self, rule: DecisionRule, visits: Floats, pairs: Ints, mains: Ints, current: Floats, shares: Floats, last: bool
    ) -> tuple[Floats, Floats]:
        """The probabilities that move the intended flow although the visits change with them, and those visits."""
        states, moved = self.lp.pair_state[pairs], np.flatnonzero(shares != current)
        shifts = ((shares - current) * visits[states])[moved]
        shifted, places = np.unique(np.concatenate([pairs[moved], mains[moved]]), return_inverse=True)
        shifts, reduction = add_up(places, np.concatenate([shifts, -shifts])), 1e-7 if last else _ROUGH_EFFECTS
        change = self.lp.response(rule, shifted, shifts, reduction) if self.lp.comm.add(len(moved)) else None
        if change is None:
            return shares, visits
        later = np.where(visits > 0, np.maximum(visits + change, visits / 8), 0)
        mixed = (shares > 0) & (np.bincount(states, shares)[states] < 1 - TERMS)
        scaled = np.maximum(current + (shares - current) * visits[states] / np.where(mixed, later[states], 1), 0)
        return np.where(mixed, scaled / np.maximum(np.bincount(states, scaled * mixed)[states], 1), shares), later


def _contenders(
    comm: Communicator, gain: Floats, main: Ints, spare: Ints, pair_state: Ints, visits: Floats, count: int
) -> Ints:
    """The pairs in play, and those of visited states that are nearest to winning."""
    open_to = (visits > 0)[pair_state] & (gain > -np.inf)
    open_to[main] = False
    count += 2 * comm.add(len(spare))
    top = np.flatnonzero(open_to & (gain != 0))
    top = top[comm.top(gain[top], count)]
    if (room := count - comm.add(len(top))) > 0:  # these come last, as they are mostly copies of the main action
        top = np.append(top, np.flatnonzero(open_to & (gain == 0))[: room // comm.size])
    if comm.add(len(top)) > _CROWD:  # rivals within a state each cost the LP a row, so only the best is kept
        top = top[np.lexsort((-gain[top], gain[top] == 0))]
        top = top[np.unique(pair_state[top], return_index=True)[1]]
        top = top[~np.isin(pair_state[top], pair_state[spare])]
    return np.union1d(top, spare)


def _step(
    bounds: Bounds,
    gain: Floats,
    effects: Floats,
    totals: Floats,
    sizes: Floats,
    current: Floats,
    states: Ints,
    prices: Floats,
    units: Floats,
) -> Vertex | None:
    """The best probability for each contender if visits stayed as they are, and the prices at that vertex."""
    units = units[bounds.rows]
    rows = effects[bounds.rows] * (bounds.signs / units)[:, None]
    right = rows @ current - bounds.excess(totals, sizes) / units
    _, groups, counts = np.unique(states, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(counts[groups] > 1)  # contenders in one state share its probability
    numbers = (np.cumsum(counts > 1) - 1)[groups[shared]]
    k, m, n = len(units), len(units) + np.count_nonzero(counts > 1), len(states)
    dense = Columns.of(rows)
    columns = np.concatenate([np.arange(n).repeat(np.diff(dense.indptr)), shared, n + np.arange(m)])
    order = np.argsort(columns, kind="stable")
    places = np.concatenate([dense.indices, k + numbers, np.arange(m)])
    entries = np.append(dense.data, np.ones(len(shared) + m))
    matrix = Columns(columns[order].searchsorted(np.arange(n + m + 1)), places[order], entries[order])
    upper, duals = np.append(np.ones(n), np.full(m, np.inf)), np.append(bounds.duals(prices) * units, np.zeros(m - k))
    try:
        vertex = refine(np.append(gain, np.zeros(m)), matrix, np.append(right, np.ones(m - k)), upper, duals, 2)[0]
    except Unbounded:  # HiGHS's mistake: every probability is bounded
        return None
    if vertex is None:
        return None
    binding = vertex.x[n : n + len(units)] <= LIMIT
    return Vertex(vertex.x[:n], bounds.prices(vertex.duals[: len(units)] * binding / units))


def _changed(
    main: Ints, gain: Floats, pair_state: Ints, visits: Floats, threshold: Floats, pairs: Ints, shares: Floats
) -> DecisionRule:
    """The main pairs with these shares given to others. Where nothing flows, any better pair takes over."""
    main = main.copy()
    if (idle := visits == 0).any():
        better = np.flatnonzero(idle[pair_state] & (gain > threshold[pair_state]))
        better = better[np.argsort(gain[better])]
        main[pair_state[better]] = better
    left = 1 - np.bincount(pair_state[pairs], shares, len(main))
    left[left <= 4 * NOISE] = 0
    shares = shares * (idle[pair_state[pairs]] == 0)
    left[idle] = 1
    pairs, shares = pairs[shares > 0], shares[shares > 0]
    places = main.searchsorted(pairs)
    played = np.insert(main, places, pairs)
    return DecisionRule.proportional(played, np.insert(left, places, shares), pair_state[played])
