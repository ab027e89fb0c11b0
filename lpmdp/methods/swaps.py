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

_ROUNDS = 4
_SWAPS = 30
_NODES = 300
FEWEST_STATES = 50
"""With fewer, the whole mixed-integer program is about as quick."""


def swapped(process: Transient, rule: Rule, prices: Floats) -> Iterator[Rule]:
    """Each round starts from the policy of the last, and so corrects its estimate."""
    bounds, owner, count = Bounds(process), process.owner, len(process.rows)
    for _ in range(_ROUNDS):
        if not process.admits(rule):
            return
        visits, rewards = process.visits(rule), [process.reward(weights) for weights in np.eye(count)]
        priced = process.reward([1.0, *-prices])
        merit = process.advantages(priced, process.evaluate(rule, priced)) * visits[owner]
        merit[rule.pairs] = merit[visits[owner] == 0] = -np.inf
        pairs = np.sort(np.argsort(-merit)[: min(_SWAPS, np.count_nonzero(merit > -np.inf))])
        if not len(pairs):
            return
        effects = np.array([process.advantages(r, process.evaluate(rule, r), pairs) for r in rewards])
        effects *= visits[owner[pairs]]
        units = np.abs(effects).max(axis=1)
        units[units == 0] = 1
        effects /= units[:, None]
        room = -bounds.excess(*process.totals(rule.pairs, visits)) / units[1:][bounds.rows]
        exclusive = owner[pairs] == np.unique(owner[pairs])[:, None]
        matrix = sp.csr_array(np.vstack([effects[1:][bounds.rows] * bounds.signs[:, None], exclusive]))
        caps, ones = np.append(room, np.ones(len(exclusive))), np.ones(len(pairs))
        knapsack = highs.Matrices(-effects[0], 0 * ones, ones, matrix, np.full(len(caps), -np.inf), caps, ones > 0)
        chosen = pairs[highs.solve(knapsack, mip_max_nodes=_NODES).x > 0.5]
        if not len(chosen):
            return
        choice = rule.pairs.copy()
        choice[owner[chosen]] = chosen
        yield (rule := Rule(choice))
