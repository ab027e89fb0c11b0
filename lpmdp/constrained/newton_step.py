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
_FEW_TURNED = 0.25  # of the candidates: a change in one direction can turn only about half of them
_LEAST_VISITS = 0.1  # a linear estimate of the new visits is not trusted below this share of the old


class NewtonStep:
    """The pairs whose probabilities one step may change, given each pair's ``gain`` over its state's main pair.

    Attributes
    ----------
    pairs, current
        Those pairs, and their present probabilities.
    merit
        The slope of the priced objective in each.
    free
        Which are variables of the LP. The others gain more than the ``threshold`` in a state that has no variable, and
        are simply taken, as in policy iteration.
    has_every_pair
        Whether a larger ``count`` of candidates would add none.
    """

    def __init__(
        self,
        lp: OccupancyLP,
        rule: DecisionRule,
        main: Ints,
        visits: Floats,
        gain: Floats,
        threshold: Floats,
        count: int,
    ):
        self._lp, self._rule, self._main, self._visits, self._count = lp, rule, main, visits, count
        spare = rule.pairs != main[rule.states]
        candidates = _candidate_pairs(lp.comm, gain, main, rule.pairs[spare], lp.pair_state, visits, count)
        self.has_every_pair = lp.comm.add(len(candidates)) < min(count, _MANY_CANDIDATES)
        improving = _improving_pairs(gain, lp.pair_state, threshold)
        # A near tie with the main pair is of no account where a third pair is clearly better than both.
        decided = np.setdiff1d(lp.pair_state[np.setdiff1d(improving, candidates, True)], rule.states[spare], True)
        candidates = candidates[~np.isin(lp.pair_state[candidates], decided)]
        self.pairs = np.union1d(candidates, improving)
        self._states = states = lp.pair_state[self.pairs]
        self.free = np.isin(states, lp.pair_state[candidates], kind="table")
        self.current = np.zeros(len(states))
        self.current[self.pairs.searchsorted(rule.pairs[spare])] = rule.probabilities[spare]
        self.merit = (gain[self.pairs] - threshold[states] * (self.current == 0)) * visits[states]

    def best(
        self, limits: Inequalities, slopes: Floats, totals: Floats, sizes: Floats, prices: Floats
    ) -> Vertex | None:
        """The best probability for each pair at fixed visits, and the limits' prices. Every MPI rank finds them all.

        This is sifting: a pair that was to be taken becomes a variable if the new prices make it a loss.
        """
        comm = self._lp.comm
        while True:
            vertex = self._with_free_pairs(limits, slopes, totals, sizes, prices)
            losing = self._visits[self._states] > 0 if vertex is None else self.merit < (vertex.duals - prices) @ slopes
            if not comm.any(losing & ~self.free):
                break
            self.free |= losing
        if vertex is None:
            return None
        proposed = np.ones(len(self.free))
        proposed[self.free] = vertex.x[comm.span(int(self.free.sum()))]
        # A price that moves the objective by mere rounding is 0.
        matters = np.abs(vertex.duals) * (sizes[1:] + comm.add(np.abs(slopes).sum(axis=1))) > ROUNDING * sizes[0]
        return Vertex(proposed, np.where(matters, vertex.duals, 0.0))

    def _with_free_pairs(
        self, limits: Inequalities, slopes: Floats, totals: Floats, sizes: Floats, prices: Floats
    ) -> Vertex | None:
        comm, free = self._lp.comm, self.free
        totals = totals + np.append(0, comm.add(slopes @ ~free))
        groups = self._states.astype(np.int64) * comm.size + comm.rank
        gain, slopes, current, groups = (
            comm.join(part[..., free]) for part in (self.merit + prices @ slopes, slopes, self.current, groups)
        )
        return _solve(limits, gain, slopes, totals, sizes, current, groups, prices)

    def covers(self, slopes: Floats, price_change: Floats) -> bool:
        """Whether this change of the prices turns the merit of only a few candidates.

        If it turns many, it would also turn pairs that were left out, so the LP has moved the prices much too far.
        """
        turned = (self.merit * (self.merit - price_change @ slopes) < 0) & (self.merit < 0)
        return self._lp.comm.count(turned) <= _FEW_TURNED * self._count

    def corrected_for_visits(self, proposed: Floats, reduction: float) -> tuple[Floats, Floats]:
        """The probabilities that move the intended flow although the visits change with them, and those visits.

        ``reduction`` is the relative accuracy of the change in the visits.
        """
        lp, visits, states, current = self._lp, self._visits, self._states, self.current
        moved = np.flatnonzero(proposed != current)
        shifts = ((proposed - current) * visits[states])[moved]
        shifted, places = np.unique(np.append(self.pairs[moved], self._main[states[moved]]), return_inverse=True)
        shifts = add_up(places, np.concatenate([shifts, -shifts]))
        change = lp.response(self._rule, shifted, shifts, reduction) if lp.comm.add(len(moved)) else None
        if change is None:
            return proposed, visits
        new_visits = np.where(visits > 0, np.maximum(visits + change, _LEAST_VISITS * visits), 0)
        mixed = (proposed > 0) & (np.bincount(states, proposed)[states] < 1 - TERMS) & (visits[states] > 0)
        scaled = np.maximum(current + (proposed - current) * visits[states] / np.where(mixed, new_visits[states], 1), 0)
        normalised = scaled / np.maximum(np.bincount(states, scaled * mixed)[states], 1)
        return np.where(mixed, normalised, proposed), new_visits

    def rule_with(self, proposed: Floats) -> DecisionRule:
        """The rule that gives the pairs these probabilities, and the main pairs the rest."""
        remainder = 1 - np.bincount(self._states, proposed, len(self._main))
        remainder[remainder <= ROUNDING] = 0
        pairs, proposed = self.pairs[proposed > 0], proposed[proposed > 0]
        places = self._main.searchsorted(pairs)
        played = np.insert(self._main, places, pairs)
        return DecisionRule.proportional(played, np.insert(remainder, places, proposed), self._lp.pair_state[played])


def _candidate_pairs(
    comm: Communicator, gain: Floats, main: Ints, spare: Ints, pair_state: Ints, visits: Floats, count: int
) -> Ints:
    """The variables of the step's LP: the spare pairs, and those nearest to a tie in the states that matter most."""
    eligible = (visits > 0)[pair_state] & (gain > -np.inf)
    eligible[main] = False
    count += 2 * comm.add(len(spare))
    top = np.flatnonzero(eligible & (gain != 0))
    distance = np.abs(gain[top]) / np.sqrt(visits)[pair_state[top]]
    top = top[comm.top(-distance, count)]
    missing = count - comm.add(len(top))
    if missing > 0:  # exact ties come last, as they are mostly copies of the main action
        top = np.append(top, np.flatnonzero(eligible & (gain == 0))[: missing // comm.size])
    if comm.add(len(top)) > _MANY_CANDIDATES:
        top = top[np.lexsort((-gain[top], gain[top] == 0))]
        top = top[np.unique(pair_state[top], return_index=True)[1]]
        top = top[~np.isin(pair_state[top], pair_state[spare])]
    return np.union1d(top, spare)


def _improving_pairs(gain: Floats, pair_state: Ints, threshold: Floats) -> Ints:
    """The best pair of each state in which one gains more than the threshold."""
    better = np.flatnonzero(gain > 0)
    better = better[gain[better] > threshold[pair_state[better]]]
    better = better[np.lexsort((-gain[better], pair_state[better]))]
    return better[np.diff(pair_state[better], prepend=-1) > 0]


def _solve(
    limits: Inequalities,
    gain: Floats,
    slopes: Floats,
    totals: Floats,
    sizes: Floats,
    current: Floats,
    states: Ints,
    prices: Floats,
) -> Vertex | None:
    units = limits.units(sizes[1:])[limits.rows]
    rows = slopes[limits.rows] * (limits.signs / units)[:, None]
    right = rows @ current - limits.excess(totals, sizes) / units
    _, groups, counts = np.unique(states, return_inverse=True, return_counts=True)
    shared = counts > 1  # the candidates in such a state share its probability, which takes a row
    k, n = rows.shape  # the limits' rows come first
    m = k + int(np.count_nonzero(shared))
    matrix = Columns.with_groups(rows, np.where(shared, np.cumsum(shared) - 1, -1)[groups], m)
    upper = np.append(np.ones(n), np.full(m, np.inf))
    duals = limits.duals(prices) * units
    mostly_single = np.count_nonzero(~shared) > max(_MANY_CANDIDATES, n / 2)  # the search ignores the states' rows
    for _ in range(k if mostly_single else 0):
        duals = _line_search(gain, rows, right, duals)
    duals = np.append(duals, np.zeros(m - k))
    try:
        vertex = refine(np.append(gain, np.zeros(m)), matrix, np.append(right, np.ones(m - k)), upper, duals, 2)[0]
    except Unbounded:  # a numerical failure, since every probability is bounded
        return None
    if vertex is None:
        return None
    binding = vertex.x[n : n + len(units)] <= LIMIT
    return Vertex(vertex.x[:n], limits.prices(vertex.duals[: len(units)] * binding / units))


def _line_search(gain: Floats, rows: Floats, right: Floats, duals: Floats) -> Floats:
    """A step of steepest descent on the dual of ``max gain q`` with ``rows q <= right`` and ``0 <= q <= 1``.

    HiGHS takes time in the square of the number of variables that one pivot moves across their range. This sorts them.
    """
    reduced, excess = gain - duals @ rows, rows @ (gain > duals @ rows) - right
    direction = excess * ((duals > 0) | (excess > 0))
    rates = direction @ rows
    turning = np.flatnonzero(reduced * rates > 0)
    lengths = reduced[turning] / rates[turning]
    order = np.argsort(lengths)
    last = np.abs(rates[turning[order]]).cumsum().searchsorted(direction @ direction)
    return duals if last == len(order) else np.maximum(duals + lengths[order[last]] * direction, 0)
