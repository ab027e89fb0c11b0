"""Newton's method for the best policy within limits.

Changing a policy changes each total by its advantages, weighted by the new policy's visits. With the old visits in
their place, the best change is a small LP over the actions that are nearly tied. Its vertex randomises in no more
states than there are limits, and repeating the step removes the error of that substitution.
"""

import numpy as np

from lpmdp import watch
from lpmdp.arrays import Floats, Ints
from lpmdp.criteria.base import Transient
from lpmdp.lp.highs import Columns
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.small import Vertex, refine
from lpmdp.methods.master import Bounds
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import LIMIT, NOISE, TERMS

_ROUNDS = 16
_CANDIDATES = 600  # the actions that one step may bring in, beside ten for each limit


def newton(process: Transient, rule: Rule, prices: Floats, tolerance: float) -> tuple[Rule, Floats] | None:
    """The optimal rule and its prices, from ones that are near. ``None`` if they were not near enough."""
    bounds, owner, count = Bounds(process), process.owner, len(prices)
    exact = process.modest
    precision, tolerance = (16 * NOISE, min(tolerance, TERMS)) if exact else (LIMIT / 10, tolerance)
    guesses: dict[int, Floats] = {}
    visits, moves, accuracy = None, [np.inf, np.inf, np.inf], 0.0 if exact else 1e-6
    for _ in range(_ROUNDS):
        if not process.admits(rule):
            return None
        visits = process.visits(rule, accuracy * 100, visits)
        flow, main = rule.spread(visits), rule.likeliest()
        totals, sizes = process.totals(rule.pairs, flow)
        units = np.where(bounds.stated != 0, np.abs(bounds.stated), np.where(sizes > 0, sizes, 1)[1:])

        reward = process.reward([1.0, *-prices])
        values = guesses[0] = process.evaluate(rule, reward, accuracy, guesses.get(0))
        gain = process.advantages(reward, values)
        gain -= gain[main][owner]
        # An action must be clearly better to come in, or ties would be swapped for ever.
        threshold = tolerance / 16 * sizes[0] / visits.sum() + 8 * NOISE * np.abs(values)
        spare = rule.pairs[rule.pairs != main[rule.states]]
        pairs = _contenders(gain, main, spare, owner, visits, threshold, _CANDIDATES + 10 * count)
        states = owner[pairs]
        current = np.zeros(len(pairs))
        current[pairs.searchsorted(spare)] = rule.probabilities[rule.pairs != main[rule.states]]

        effects = np.empty((count, len(pairs)))
        compared, places = np.unique(np.concatenate([pairs, main[states]]), return_inverse=True)
        for k in range(1, count + 1):
            row = process.reward(np.eye(1, k + 1, k)[0])
            worth = process.evaluate(rule, row, accuracy, guesses.get(k))
            if process.periods is None:
                guesses[k] = worth
            totals[k] = (process.start * worth).sum()
            own, base = process.advantages(row, worth, compared)[places].reshape(2, -1)
            effects[k - 1] = (
                np.where(np.abs(own - base) > 8 * NOISE * np.abs(worth[states]), own - base, 0) * visits[states]
            )

        merit = (gain[pairs] - threshold[states] * (current == 0)) * visits[states]
        vertex = _step(bounds, merit + prices @ effects, effects, totals, sizes, current, states, prices, units)
        if vertex is None:
            return None
        shares, prices = vertex
        moves.append(float((np.abs(effects) @ np.abs(shares - current) / units).max()))
        improvement = float(merit @ (shares - current))
        watch.report(abs(improvement))
        settled = (
            moves[-1] <= precision * (1 + (sizes[1:] / units).max() * exact) and improvement <= tolerance / 8 * sizes[0]
        )
        new = _changed(main, gain, owner, visits, threshold, pairs, shares)
        if settled and accuracy <= LIMIT / 20:
            return new, prices
        if moves[-1] > min(moves[:-3] or [np.inf]) / 2:
            return (new, prices) if moves[-1] <= LIMIT else None
        rule, accuracy = new, 0.0 if exact else min(accuracy, max(moves[-1] / 1e4, LIMIT / 50))
    return None


def _contenders(
    gain: Floats, main: Ints, spare: Ints, owner: Ints, visits: Floats, threshold: Floats, count: int
) -> Ints:
    """The pairs in play, and those of visited states that are nearest to winning."""
    rank = np.where((visits > 0)[owner], gain, -np.inf)
    rank[gain == 0] = -1e300  # mostly copies of the main action
    rank[main] = -np.inf
    count += 2 * len(spare)
    top = np.argpartition(rank, -count)[-count:] if count < len(rank) else np.arange(len(rank))
    return np.union1d(top[rank[top] > -np.inf], spare)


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
    main: Ints, gain: Floats, owner: Ints, visits: Floats, threshold: Floats, pairs: Ints, shares: Floats
) -> Rule:
    """The main pairs with these shares given to others. Where nothing flows, any better pair takes over."""
    main = main.copy()
    if (idle := visits == 0).any():
        better = np.flatnonzero(idle[owner] & (gain > threshold[owner]))
        better = better[np.argsort(gain[better])]
        main[owner[better]] = better
    left = 1 - np.bincount(owner[pairs], shares, len(main))
    left[left <= 4 * NOISE] = 0
    shares = shares * (idle[owner[pairs]] == 0)
    left[idle] = 1
    pairs, shares = pairs[shares > 0], shares[shares > 0]
    places = main.searchsorted(pairs)
    played = np.insert(main, places, pairs)
    return Rule.proportional(played, np.insert(left, places, shares), owner[played])
