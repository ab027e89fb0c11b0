"""A warm start for column generation: what is known from a similar question.

After a small change of a bound the prices change little, and the optimal basis often not at all. So sequential LP goes
on from the earlier policy, and the master begins with the deterministic policies that it mixes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.formulations.occupancy_lp import DPResult, TransientLP
from lpmdp.policy.rule import DecisionRule


class WarmStart(NamedTuple):
    """Guesses at the prices, at the optimal policy or the parts of a mixture, and at the priced optimum."""

    prices: Floats | None = None
    rules: Sequence[DecisionRule] = ()
    dp_result: DPResult | None = None


def add_first_columns(search: DantzigWolfe, rules: Sequence[DecisionRule]) -> None:
    """Adds each rule's likeliest actions as a column, and up to one column for each limit with its other actions.

    For a vertex of the LP, which has at most one such action for each limit, these columns span its flow.
    """
    pool = search.pool
    (pricer,) = pool.pricers
    lp, n_limits = pricer.lp, len(search.problem.held)
    for rule in rules:
        main = rule.likeliest()
        spare = rule.pairs[rule.pairs != main[rule.states]]
        for swapped in [spare[:0], *(spare[k::n_limits] for k in range(min(n_limits, len(spare))))]:
            pairs = main.copy()
            pairs[lp.pair_state[swapped]] = swapped
            if not isinstance(lp, TransientLP) or lp.admits(DecisionRule(pairs)):
                pool.master.add([pricer.column(DecisionRule(pairs), pool.precision)])
    if pool.master.columns:
        search.size = float(np.max([column.sizes[0] for column in pool.master.columns]))
