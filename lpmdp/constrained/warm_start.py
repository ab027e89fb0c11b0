"""A warm start for column generation: what is known from a similar question.

After a small change of a bound the prices change little, and the optimal basis often not at all. So sequential LP goes
on from the earlier policy, and the master begins with the deterministic policies that it mixes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.constrained.recovery import from_flow
from lpmdp.errors import ConvergenceError
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.formulations.pricing import DPResult
from lpmdp.monitor import OutOfTime
from lpmdp.policy import Policy
from lpmdp.policy.rule import DecisionRule


class WarmStart(NamedTuple):
    """Guesses at the prices, at the optimal policy or the parts of a mixture, and at the optimum at those prices.

    Dynamic programming without limits uses only the last.
    """

    prices: Floats | None = None
    rules: Sequence[DecisionRule] = ()
    dp_result: DPResult | None = None


@contextmanager
def ignoring_poor_guess() -> Iterator[None]:
    """A guessed policy may mix or end too slowly for float64 to evaluate. That is no reason for the solve to fail."""
    try:
        yield
    except OutOfTime:
        raise
    except ConvergenceError:
        pass


def add_columns_of(search: DantzigWolfe, rule: DecisionRule) -> None:
    """Adds the rule's likeliest actions as a column, and up to one column for each limit with its other actions.

    For a vertex of the LP, which has at most one such action for each limit, these columns span its flow.
    """
    pool = search.pool
    pricer = pool.pricer
    lp, main = pricer.lp, rule.likeliest()
    spare = rule.pairs[rule.pairs != main[rule.states]]
    count = min(len(search.problem.held), lp.comm.add(len(spare)))
    for swapped in [spare[:0], *(spare[k::count] for k in range(count))]:
        pairs = main.copy()
        pairs[lp.pair_state[swapped]] = swapped
        if lp.admits(DecisionRule(pairs)):
            with ignoring_poor_guess():
                pool.master.add([pricer.column(DecisionRule(pairs), pool.precision)])


def rule_in(lp: OccupancyLP, policy: Policy) -> DecisionRule:
    """The LP's rule that is most like a policy of the model. It is the same for every memory.

    Where the policy plays only pairs that the LP lacks or bans, the rule plays the first that it allows.
    """
    n_pairs, origins = policy.mdp.n_pairs, lp.reduction.pair_to_product
    periods, pairs = np.divmod(origins, lp.product.dynamics.n_pairs)
    table = np.broadcast_to(policy.pair_probabilities, (lp.periods or 1, n_pairs))
    excluded = None if lp.periods is None else lp.reduction.excluded  # elsewhere a rule may pass through such pairs
    allowed = np.ones(len(origins), bool) if excluded is None else ~excluded
    probabilities = np.where(allowed & (origins >= 0), table[periods, pairs % n_pairs], 0.0)
    candidates = np.flatnonzero(allowed)
    firsts = candidates[np.flatnonzero(np.diff(lp.pair_state[candidates], prepend=-1))]
    return from_flow(lp, np.arange(len(origins)), probabilities, DecisionRule(firsts))
