"""Good deterministic policies near the randomised optimum, found quickly and with no claim to be the best.

Swapping a few actions changes each total by about their advantages times the visits. Which of the cheapest swaps to
make, so that the limits are just met, is then a small knapsack problem.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats
from lpmdp.criteria.base import Transient
from lpmdp.lp import highs
from lpmdp.methods.master import Bounds
from lpmdp.policy.rule import Rule

_SPARE_SWAPS = (30, 8, 4, 2, 2, 1, 1, 0)  # beside one for each row; ever fewer, as their errors grow with their count
_SWAPS = 30
_NODES = 300
FEWEST_STATES = 50
"""With fewer, the whole mixed-integer program is about as quick."""


def swapped(process: Transient, rule: Rule, prices: Floats) -> Iterator[Rule]:
    """Each round starts from the policy of the last, and so corrects its estimate."""
    bounds, owner, count = Bounds(process), process.owner, len(process.rows)
    expected: Floats | None = None
    for spare in _SPARE_SWAPS:
        if not process.admits(rule):
            return
        visits, rewards = process.visits(rule), [process.reward(weights) for weights in np.eye(count)]
        priced = process.reward([1.0, *-prices])
        merit = process.advantages(priced, process.evaluate(rule, priced))
        merit[merit > -np.inf] *= visits[owner[merit > -np.inf]]
        merit[rule.pairs] = merit[visits[owner] == 0] = -np.inf
        pairs = np.sort(np.argsort(-merit)[: min(_SWAPS, np.count_nonzero(merit > -np.inf))])
        if not len(pairs):
            return
        effects = np.array([process.advantages(r, process.evaluate(rule, r), pairs) for r in rewards])
        effects *= visits[owner[pairs]]
        units = np.abs(effects).max(axis=1)
        units[units == 0] = 1
        effects /= units[:, None]
        totals, sizes = process.totals(rule.pairs, visits)
        room = -bounds.excess(totals, sizes) / units[1:][bounds.rows]
        if expected is not None:  # aim inside each inequality by a part of the last estimate's error
            room -= (np.abs(totals - expected) / units)[1:][bounds.rows] * np.abs(bounds.sides)[bounds.rows] / 2
        exclusive, ones = owner[pairs] == np.unique(owner[pairs])[:, None], np.ones(len(pairs))
        matrix = sp.csr_array(np.vstack([effects[1:][bounds.rows] * bounds.signs[:, None], exclusive, ones]))
        caps = np.concatenate([room, np.ones(len(exclusive)), [count + spare]])
        knapsack = highs.Matrices(-effects[0], 0 * ones, ones, matrix, np.full(len(caps), -np.inf), caps, ones > 0)
        chosen = pairs[highs.solve(knapsack, mip_max_nodes=_NODES).x > 0.5]
        if not len(chosen):
            return
        expected, choice = totals + units * effects[:, pairs.searchsorted(chosen)].sum(axis=1), rule.pairs.copy()
        choice[owner[chosen]] = chosen
        yield (rule := Rule(choice))
