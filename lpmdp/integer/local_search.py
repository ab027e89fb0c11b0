"""Good deterministic policies near the randomised optimum, found quickly and with no claim to be the best.

Swapping a few actions changes each total by about their advantages times the visits. Which of the cheapest swaps to
make, so that the limits are just met, is then a small knapsack problem.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats
from lpmdp.constrained.master import Bounds
from lpmdp.criteria.base import TransientLP
from lpmdp.lp import highs
from lpmdp.policy.rule import DecisionRule

_SPARE_SWAPS = (30, 8, 4, 2, 2, 1, 1, 0)  # beside one for each row; ever fewer, as their errors grow with their count
_SWAPS = 30
_NODES = 300
FEWEST_STATES = 50
"""With fewer, the whole mixed-integer program is about as quick."""


def swapped(lp: TransientLP, rule: DecisionRule, prices: Floats) -> Iterator[DecisionRule]:
    """Each round starts from the policy of the last, and so corrects its estimate."""
    bounds, pair_state, count = Bounds(lp), lp.pair_state, len(lp.rows)
    expected: Floats | None = None
    for spare in _SPARE_SWAPS:
        if not lp.admits(rule):
            return
        visits, rewards = lp.visits(rule), [lp.reward(weights) for weights in np.eye(count)]
        priced = lp.reward([1.0, *-prices])
        merit = lp.advantages(priced, lp.evaluate(rule, priced))
        merit[merit > -np.inf] *= visits[pair_state[merit > -np.inf]]
        merit[rule.pairs] = merit[visits[pair_state] == 0] = -np.inf
        pairs = np.sort(np.argsort(-merit)[: min(_SWAPS, np.count_nonzero(merit > -np.inf))])
        if not len(pairs):
            return
        effects = np.array([lp.advantages(r, lp.evaluate(rule, r), pairs) for r in rewards])
        effects *= visits[pair_state[pairs]]
        units = np.abs(effects).max(axis=1)
        units[units == 0] = 1
        effects /= units[:, None]
        totals, sizes = lp.totals(rule.pairs, visits)
        room = -bounds.excess(totals, sizes) / units[1:][bounds.rows]
        if expected is not None:  # aim inside each inequality by a part of the last estimate's error
            room -= (np.abs(totals - expected) / units)[1:][bounds.rows] * np.abs(bounds.sides)[bounds.rows] / 2
        exclusive, ones = pair_state[pairs] == np.unique(pair_state[pairs])[:, None], np.ones(len(pairs))
        matrix = sp.csr_array(np.vstack([effects[1:][bounds.rows] * bounds.signs[:, None], exclusive, ones]))
        caps = np.concatenate([room, np.ones(len(exclusive)), [count + spare]])
        knapsack = highs.Matrices(-effects[0], 0 * ones, ones, matrix, np.full(len(caps), -np.inf), caps, ones > 0)
        chosen = pairs[highs.solve(knapsack, mip_max_nodes=_NODES).x > 0.5]
        if not len(chosen):
            return
        expected, choice = totals + units * effects[:, pairs.searchsorted(chosen)].sum(axis=1), rule.pairs.copy()
        choice[pair_state[chosen]] = chosen
        yield (rule := DecisionRule(choice))
