"""Local search for good deterministic policies near the randomised optimum. It is a heuristic, with no guarantee.

Swapping a few actions changes each total by about their advantages times the visits. Choosing among the swaps that lose
the least priced reward, so that the limits are just met, is then a small multidimensional knapsack problem.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.sensitivity import Sensitivity
from lpmdp.formulations.occupancy_lp import OccupancyLP, TransientLP
from lpmdp.lp import highs
from lpmdp.policy.rule import DecisionRule

_CANDIDATE_SWAPS = 30  # the items of the knapsack problem
# The swaps allowed in each round, beside one for each row. They fall, as the estimate's error grows with their number.
_EXTRA_SWAPS = (_CANDIDATE_SWAPS, 8, 4, 2, 2, 1, 1, 0)
_MOST_NODES = 300  # of HiGHS's search on it, which need not be exact
_FEWEST_STATES = 200  # with fewer, branch and bound finds a good policy as quickly


def local_search(lp: OccupancyLP, rule: DecisionRule, prices: Floats) -> Iterator[DecisionRule]:
    """Yields a rule for each round. Each starts from the rule before, and so corrects that round's linear estimate."""
    if not isinstance(lp, TransientLP) or lp.product.copies > 1 or len(lp.start) < _FEWEST_STATES:
        return
    rule = DecisionRule(rule.likeliest())
    limits, sensitivity = Inequalities.of(lp), Sensitivity(lp)
    pair_state, n_rows = lp.pair_state, len(lp.rows)
    predicted: Floats | None = None
    for extra in _EXTRA_SWAPS:
        if not lp.admits(rule):
            return
        visits = lp.visits(rule)
        merit = sensitivity.of_priced_reward(rule, rule.pairs, prices, 0.0)[1]
        merit[merit > -np.inf] *= visits[pair_state[merit > -np.inf]]
        merit[rule.pairs] = merit[visits[pair_state] == 0] = -np.inf
        pairs = np.sort(np.argsort(-merit)[: min(_CANDIDATE_SWAPS, np.count_nonzero(merit > -np.inf))])
        if not len(pairs):
            return
        on_limits = sensitivity.of_limits(rule, rule.pairs, pairs, visits, 0.0)[1]
        effects = np.vstack([merit[pairs] + prices @ on_limits, on_limits])
        units = np.abs(effects).max(axis=1)
        units[units == 0] = 1
        effects /= units[:, None]
        totals, sizes = lp.totals(rule.pairs, visits)
        slack = -limits.excess(totals, sizes) / units[1:][limits.rows]
        if predicted is not None:  # aim inside each inequality by a part of the last estimate's error
            slack -= (np.abs(totals - predicted) / units)[1:][limits.rows] * np.abs(limits.sides)[limits.rows] / 2
        exclusive = pair_state[pairs] == np.unique(pair_state[pairs])[:, None]  # at most one swap in each state
        ones = np.ones(len(pairs))
        matrix = sp.csr_array(np.vstack([effects[1:][limits.rows] * limits.signs[:, None], exclusive, ones]))
        caps = np.concatenate([slack, np.ones(len(exclusive)), [n_rows + extra]])
        knapsack = highs.Matrices(-effects[0], 0 * ones, ones, matrix, np.full(len(caps), -np.inf), caps, ones > 0)
        chosen = pairs[highs.solve(knapsack, mip_max_nodes=_MOST_NODES).x.round() == 1]
        if not len(chosen):
            return
        predicted = totals + units * effects[:, pairs.searchsorted(chosen)].sum(axis=1)
        choice = rule.pairs.copy()
        choice[pair_state[chosen]] = chosen
        rule = DecisionRule(choice)
        yield rule
