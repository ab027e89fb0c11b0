"""Finds the perturbations along which the optimum has a kink, since the LP's solution or prices are not unique.

The slope toward the other model is that of the optimal policy which gains most, at the optimal prices which gain least.
So policy iteration on the tied pairs, with the change in the residuals as the reward, must not improve the policy at
hand. Where it randomises, the prices shift so that those choices stay tied, and that must settle them.
"""

from collections.abc import Sequence

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.solution.perturbation import TIE, Perturbation, refusal
from lpmdp.solution.residuals import FixedPolicy, ValueFunction
from lpmdp.tolerances import UNDERFLOW

_SMALL_KINK = 1e-5  # of the derivative's terms: a smaller kink is not worth a refusal
_NEGLIGIBLE = 1e-6  # of the largest among numbers that were solved for together
_MOST_ROUNDS = 200  # of policy iteration, which mostly ends in a few
_RARE = 1e-9  # a choice with a smaller probability is the rounding of a corner


def require_no_kink(
    delta: Perturbation, policies: Sequence[FixedPolicy], functions: Sequence[ValueFunction], changes: Sequence[Floats]
) -> None:
    """Raises an `UnsupportedError`. There is a policy for each part of a mixture."""
    priced = delta.before.rewards(_price_shifts(delta, policies, changes))
    weights, slopes, allowed = np.array([policy.weight for policy in policies]), [], 0.0
    for policy, function, change in zip(policies, functions, changes):
        terms = (policy.flow * (np.abs(change) + np.abs(priced))).sum()
        allowed += policy.weight * (_SMALL_KINK * terms + delta.noise(policy, function))
    for policy, function, change in zip(policies, functions, changes):
        tied = policy.played | delta.tied(function)
        slopes.append(_require_no_better_tie(delta, policy, tied, change - priced, allowed))
    if max(slopes) - weights @ slopes > allowed + TIE * np.abs(slopes).max():
        raise refusal("favours one part of the policy's mixture over another")


def _require_no_better_tie(
    delta: Perturbation, policy: FixedPolicy, tied: Mask, rewards: Floats, allowed: float
) -> float:
    """What the policy collects of these rewards. Policy iteration on the tied pairs may add only what is allowed."""
    before, graph = delta.before, delta.before.product.graph
    first = policy.evaluate(rewards)
    if first.bias is None:
        slopes, starts = first.values, None
        rivals = tied & before.of_states(policy.reach(before.rule_of(tied)))
    else:
        starts = graph.reachable(policy.sources, delta.keeps_gain[0] | policy.played[0])
        within, ban = before.of_states(starts), delta.dual.ban
        slopes, rise = _gains(delta, policy, first, delta.of_gains(delta.values))
        better = rise > _NEGLIGIBLE * (np.abs(slopes).max() + np.abs(rise).max()) + allowed
        delta.refuse_pairs(within & delta.keeps_gain & better, "favours a tie in the gain, at")
        rivals = (graph.end_components(tied[0] if ban is None else tied[0] & ~ban.not_for_ever)[1] & within)[None]
    improved, function = policy, first
    for remaining in reversed(range(_MOST_ROUNDS)):
        advantage, size = before.residuals(rewards, function)
        advantage = np.where(rivals & (advantage > TIE * (size + allowed)), advantage, 0)
        if not advantage.any():
            break
        improved = improved.improved(advantage)
        function = improved.evaluate(rewards)
        rise = function.values - first.values
        gained = abs(policy.at_start(rise)) if starts is None else np.abs(rise[0, starts]).max()
        if gained > allowed or not remaining:
            weighted = advantage * (improved.flow + UNDERFLOW)
            delta.refuse_pairs(weighted == weighted.max(), "favours one of several actions that tie, at")
    return policy.at_start(slopes)


def _gains(delta: Perturbation, policy: FixedPolicy, function: ValueFunction, shift: Floats) -> tuple[Floats, Floats]:
    """Under `Average`, each state's gain with what transient visits add of ``shift``, and each pair's rise in it."""
    gains = function.values + policy.while_transient(shift)
    return gains, shift + delta.before.step * delta.before.drift(gains)[0]


def _price_shifts(delta: Perturbation, policies: Sequence[FixedPolicy], changes: Sequence[Floats]) -> Floats:
    """The derivative of each row's price."""
    before, rows, shifts = delta.before, delta.binding, np.zeros(len(delta.weights))
    if not rows:
        return shifts
    units = (before.rewards(delta.unit(row)) for row in rows)
    matrix = np.column_stack([_imbalances(delta, policies, [unit] * len(policies), 0 * unit) for unit in units])
    sizes = np.abs(matrix).max(axis=0)
    matrix /= (sizes := np.where(sizes > 0, sizes, 1))
    inverse = np.linalg.pinv(matrix, _NEGLIGIBLE)
    shifts[rows] = inverse @ _imbalances(delta, policies, changes, delta.of_gains(delta.values)) / sizes
    undetermined = np.eye(len(rows)) - inverse @ matrix
    loose = np.flatnonzero(np.abs(undetermined).max(axis=0) > _NEGLIGIBLE)
    uses, terms = np.reshape([_use(delta, policies, rows[k]) / sizes[k] for k in loose], (-1, 2)).T
    unsettled = loose[np.abs(undetermined[np.ix_(loose, loose)] @ uses) > _NEGLIGIBLE * terms.sum()]
    # A price of 0 cannot fall below that. The limit would come loose, and the policy would change.
    sides = np.array([before.rows[row].side for row in rows])
    free = np.abs(delta.weights[rows]) * sizes <= TIE * delta.terms.max()
    falling = np.flatnonzero(free & (sides * shifts[rows] < -_NEGLIGIBLE * np.abs(shifts).max()))
    if names := dict.fromkeys(repr(before.rows[rows[k]].name) for k in (*unsettled, *falling)):
        raise refusal(f"moves the limit {' and '.join(names)} at a corner, where it has no one price")
    return shifts


def _imbalances(
    delta: Perturbation, policies: Sequence[FixedPolicy], rewards: Sequence[Floats], shift: Floats
) -> Floats:
    """What these rewards give each of the policy's random choices over the others: in a state, or among the plans."""
    before, parts, totals = delta.before, [np.zeros(1)], []
    for policy, own in zip(policies, rewards):
        function = policy.evaluate(own)
        advantage, size = before.residuals(own, function)
        mixed = np.zeros(policy.played.size, bool)
        mixed[policy.rule.pairs] = (policy.rule.probabilities > _RARE) & (policy.rule.probabilities < 1 - _RARE)
        mixed = mixed.reshape(policy.played.shape) & (policy.weight > _RARE)
        parts.append(_significant(advantage, size)[mixed & before.of_states(policy.occupied)])
        values = function.values
        if function.bias is not None:
            values, rise = _gains(delta, policy, function, shift)
            parts.append(
                _significant(rise, np.abs(own).max())[mixed & before.of_states(policy.reached & ~policy.occupied)]
            )
        totals += [policy.at_start(values)] * (policy.weight > _RARE)
    return np.concatenate([*parts, _significant(np.diff(totals), np.abs(totals).max())])


def _significant(amounts: Floats, sizes: Floats | float) -> Floats:
    return np.where(np.abs(amounts) > TIE * sizes, amounts, 0)


def _use(delta: Perturbation, policies: Sequence[FixedPolicy], row: int) -> Floats:
    """The derivative of what the policy uses of a limit's row, and the size of its terms."""
    totals = np.zeros(2)
    for policy in policies:
        function = policy.evaluate(delta.before.rewards(delta.unit(row)))
        change = delta.of_residuals(delta.unit(row), function)
        totals += policy.weight * np.array(
            [delta.slope(policy, function, change), (policy.flow * np.abs(change)).sum()]
        )
    return totals
