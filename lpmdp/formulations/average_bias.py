"""The second optimality equation of a multichain MDP, ``g + h = max(r + P h)`` over the pairs that keep the gain.

A policy with the optimal gain may still waste any finite amount in its transient states. One that also satisfies this
equation picks good actions there too. Only pairs that keep the gain are used, so the gain stays optimal.
"""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.bellman.compiled import bellman_for
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.relative_values import Groups, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.pricing import DPResult
from lpmdp.formulations.recurrence import Recurrence
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION, TERMS

_MAX_HOWARD_ITERATIONS = 50
"""A cap on policy iteration for the bias, in case rounding makes it cycle. The gains are optimal wherever it stops."""


def improve_bias(
    whole: BellmanOperator, reward: Floats, dp_result: DPResult, tolerance: float, one_component: bool, howard: bool
) -> DPResult:
    """The result with such a policy, by relative value iteration and, if ``howard``, Howard's policy iteration."""
    choice, gains = dp_result.rule.pairs, dp_result.values
    gain_change, error = whole.advantages(np.zeros(len(reward)), gains)
    kept = gain_change >= -TERMS * error / whole.rounding
    kept[choice] = True
    if kept.sum() == len(choice):
        return dp_result
    part, pairs, _ = whole.dynamics.restricted(kept)
    excess = reward[pairs] - gains[part.pair_state]
    stopping = StoppingRule(residual=max(tolerance, TERMS) * np.abs(gains).max())
    groups = Groups(np.zeros(len(choice), int)) if one_component else None
    bellman = bellman_for(part, 1.0)
    choice = relative_values(bellman, groups, excess, stopping, dp_result.bias, pairs.searchsorted(choice))[0]
    # With several recurrent classes the equation has many solutions. Howard's policy iteration goes on until the
    # policy's own bias is one of them.
    for step in range(_MAX_HOWARD_ITERATIONS if howard else 0):
        recurrence = Recurrence(bellman.for_rule(DecisionRule(choice)))
        if recurrence.single and not step:
            break
        policy_bias = recurrence.bias(reward[pairs[choice]], proven=False)
        greedy, improvement, _ = bellman.improver(excess)(policy_bias, choice)
        improves = improvement > EVALUATION * (np.abs(policy_bias).max() + np.abs(gains).max())
        if not improves.any():
            break
        choice = np.where(improves, greedy, choice)
    return dp_result._replace(rule=DecisionRule(pairs[choice]))
