"""One step of sequential LP: the best change of a policy if its visits stayed as they are.

With ``q`` the probabilities of some candidate pairs, ``g`` and ``S`` the slopes of the objective and the limits in
them, and ``c`` the limits' present totals, the step is the small LP

    maximise g q  subject to  c + S (q - current q) <= d,  q >= 0,  and the sum of q in each state at most 1.

A state's main pair takes the rest of its probability. The duals of the limits' rows are the next prices.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.constrained.limits import Inequalities
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.highs import Columns
from lpmdp.lp.result import Unbounded, Vertex
from lpmdp.lp.small import ROUNDING, refine
from lpmdp.model.communicator import Communicator
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

_MANY_CANDIDATES = 2000  # beyond it, each state offers only its best pair, since a state with several takes a row
_LEAST_VISITS = 0.1  # a linear estimate of the new visits is not trusted below this share of the old


def candidate_pairs(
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
    if comm.add(len(top)) > _MANY_CANDIDATES:
        top = top[np.lexsort((-gain[top], gain[top] == 0))]
        top = top[np.unique(pair_state[top], return_index=True)[1]]
        top = top[~np.isin(pair_state[top], pair_state[spare])]
    return np.union1d(top, spare)


def best_step(
    limits: Inequalities,
    gain: Floats,
    slopes: Floats,
    totals: Floats,
    sizes: Floats,
    current: Floats,
    states: Ints,
    prices: Floats,
    units: Floats,
) -> Vertex | None:
    """Solves the step's LP: the best probability for each candidate pair at fixed visits, and the limits' prices."""
    units = units[limits.rows]
    rows = slopes[limits.rows] * (limits.signs / units)[:, None]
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


def updated_rule(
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
    remainder[remainder <= ROUNDING] = 0
    proposed = np.where(unvisited[pair_state[pairs]], 0.0, proposed)
    remainder[unvisited] = 1
    pairs, proposed = pairs[proposed > 0], proposed[proposed > 0]
    places = main.searchsorted(pairs)
    played = np.insert(main, places, pairs)
    return DecisionRule.proportional(played, np.insert(remainder, places, proposed), pair_state[played])


def corrected_for_visits(
    lp: OccupancyLP,
    rule: DecisionRule,
    visits: Floats,
    pairs: Ints,
    mains: Ints,
    current: Floats,
    proposed: Floats,
    reduction: float,
) -> tuple[Floats, Floats]:
    """The probabilities that move the intended flow although the visits change with them, and those visits.

    ``reduction`` is the relative accuracy of the change in the visits.
    """
    states = lp.pair_state[pairs]
    moved = np.flatnonzero(proposed != current)
    shifts = ((proposed - current) * visits[states])[moved]
    shifted, places = np.unique(np.concatenate([pairs[moved], mains[moved]]), return_inverse=True)
    shifts = add_up(places, np.concatenate([shifts, -shifts]))
    change = lp.response(rule, shifted, shifts, reduction) if lp.comm.add(len(moved)) else None
    if change is None:
        return proposed, visits
    new_visits = np.where(visits > 0, np.maximum(visits + change, _LEAST_VISITS * visits), 0)
    mixed = (proposed > 0) & (np.bincount(states, proposed)[states] < 1 - TERMS)
    scaled = np.maximum(current + (proposed - current) * visits[states] / np.where(mixed, new_visits[states], 1), 0)
    normalised = scaled / np.maximum(np.bincount(states, scaled * mixed)[states], 1)
    return np.where(mixed, normalised, proposed), new_visits
