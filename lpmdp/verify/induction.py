"""Backward induction under `Horizon`: ``v_t = max(r_t + discount * P_t v_{t+1})``. The pass needs no witness.

Rounding: each period errs by at most ``rounding`` times the absolute sum of its terms, as `Transitions` derives. An
upper bound is found by raising each term by that share.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Ints, Mask
from lpmdp.backends.jit import in_place_of_kernel
from lpmdp.criteria import Horizon
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.verify import induction_kernel
from lpmdp.verify.arithmetic import Numbers
from lpmdp.verify.exclusion import above_least, losing_payoff, tight_row
from lpmdp.verify.problem import Problem
from lpmdp.verify.transitions import Transitions


@dataclass(frozen=True)
class Schedule:
    """``at(t)`` has each pair's reward in period ``t``, and ``final`` each state's value after the last."""

    at: Callable[[int], Numbers]
    final: Numbers
    discount: Any


@dataclass(frozen=True)
class _Discounted:
    """By period: the sum of some arrays, each at a discount of its own. It is one reward, and is taken as rounded."""

    parts: dict[Any, Numbers]
    ndim = 2

    def __getitem__(self, t: int) -> Numbers:
        first, *others = (factor**t * (array if array.ndim == 1 else array[t]) for factor, array in self.parts.items())
        return sum(others, first)


def schedule_of(problem: Problem, rows: Sequence[Row], weights: Sequence[Any]) -> Schedule:
    """The weighted sum of these rows, rounded up.

    Probabilities and single periods are not discounted. Beside them, or if each metric has a discount of its own, the
    discounts move into the rewards.
    """
    horizon, number = _horizon(problem), problem.arithmetic.number
    used = [(row, weight) for row, weight in zip(rows, weights) if weight]
    undiscounted = any(row.quantity.events or row.period is not None for row, _ in used)
    discount = 1 if undiscounted else problem.discount
    factors: dict[tuple[int, str], list[Any]] = {}
    arrays: dict[tuple[int, str], Numbers] = {}
    finals = [(problem.arithmetic.zeros(problem.mdp.n_states), 0)]
    for row, weight in used:
        quantity = row.quantity
        if row.period is not None:  # the periods of one limit share an array
            if (key := (id(quantity), "period")) not in arrays:
                arrays[key], factors[key] = problem.metric_rewards(quantity, 1), [0] * horizon.periods
            factors[key][row.period] += weight
            continue
        earned, paid = {}, []
        for own, part in horizon.by_discount(quantity).items() if quantity.metrics else ():
            factor = 1 if own == discount else number(own)
            earned[factor] = problem.metric_rewards(part, number(own))
            paid += [factor**horizon.periods * final for final in _terminal_values(problem, part)]
        if len(earned) == 1:
            arrays[key := (len(arrays), "sum")] = earned[factor]
            factors[key] = [weight * factor**t for t in range(horizon.periods)]
        elif earned:
            arrays[key := (len(arrays), "sum")] = _Discounted(earned)
            factors[key] = [weight] * horizon.periods
        if quantity.events:
            arrays[key := (len(arrays), "event")] = problem.event_rewards(quantity)
            factors[key] = [weight] * horizon.periods
        finals += [(sum(paid), weight)] if paid else []

    def at(t: int) -> Numbers:
        now = [array if array.ndim == 1 else array[t] for array in arrays.values()]
        return problem.combined(now, [by_period[t] for by_period in factors.values()])

    final = problem.tiled(problem.combined(*zip(*finals)))
    if all(array.ndim == 1 for array in arrays.values()) and all(len(set(f)) == 1 for f in factors.values()):
        same = at(0) if arrays else problem.arithmetic.zeros(len(problem.moves.state))
        return Schedule(lambda t: same, final, discount)
    return Schedule(at, final, discount)


def _terminal_values(problem: Problem, quantity: Quantity) -> list[Numbers]:
    """Their weighted sum, in a list that is empty if the quantity has none."""
    arithmetic, weights = problem.arithmetic, quantity.metrics
    paid = [
        arithmetic.number(weights[name]) * arithmetic.numbers(problem.mdp.state_values(values, repr(name)))
        for name, values in (_horizon(problem).terminal_values or {}).items()
        if name in weights
    ]
    return [sum(paid)] if paid else []


def greedy(problem: Problem) -> tuple[Numbers, Any, Ints]:
    """The optimal values without limits, one bound on all their errors, and the pairs that attain them."""
    periods, reward = _horizon(problem).periods, schedule_of(problem, problem.rows[:1], [1])
    values = np.empty((periods + 1, len(reward.final)), reward.final.dtype)
    pairs = np.empty((periods, len(reward.final)), np.intp)
    values[-1], largest = reward.final, abs(reward.final).max()
    if induction_kernel.suits(problem):
        size, widest = induction_kernel.fill(problem, reward.at, reward.discount, values, pairs)
        largest, rounding = max(largest, size), (widest + Transitions.extra_roundings) * problem.arithmetic.epsilon
    else:
        rounding = problem.moves.rounding
        with in_place_of_kernel():
            for t in reversed(range(periods)):
                monitor.check()
                problem.at(t).moves.backup(reward.at(t), values[t + 1], reward.discount, values[t], pairs[t])
                pairs[t] += t * len(problem.moves.state)
                largest = max(largest, values[t].max(), -values[t].min())
    # A pair that rounding could make the best has |q| and |P v| within the largest value, and so |r| within twice that.
    return values, 3 * periods * rounding * problem.greatest(largest), pairs.ravel()


def upper_values(problem: Problem, weights: Sequence[Any]) -> Numbers:
    """A bound on a competing policy's weighted sum of the rows, by period and state, or -inf if none competes."""
    moves, periods = problem.moves, _horizon(problem).periods
    reward, never = schedule_of(problem, problem.rows, weights), _forbidden(problem)

    def raised(terms: Numbers) -> Numbers:
        return np.where(terms > 0, terms * (1 + moves.rounding), terms * (1 - moves.rounding))

    upper = np.empty((periods + 1, moves.n_states), reward.final.dtype)
    upper[-1], unused = reward.final, np.empty(moves.n_states, np.intp)
    lost = np.zeros(moves.n_states, bool)
    for t in reversed(range(periods)):
        monitor.check()
        now, following = raised(reward.at(t)), raised(np.where(lost, 0, upper[t + 1]))
        problem.require_moderate(now)
        problem.require_moderate(following)
        if never is not None:
            now = np.where(never[t] | problem.at(t).moves.may_enter(lost), -np.inf, now)
        problem.at(t).moves.backup(now, following, reward.discount, upper[t], unused)
        lost = upper[t] == -np.inf
    return upper


def _forbidden(problem: Problem) -> Mask | None:
    """The pairs that a competing policy never plays in each period, if any limit leaves no room."""
    if not problem.proof.tight:
        return None
    periods = _horizon(problem).periods
    never, last = np.zeros((periods, len(problem.moves.state)), bool), problem.at(periods - 1).moves
    for limit in problem.proof.tight:
        row = tight_row(problem, limit)[0]
        gain = schedule_of(problem, [row], [-limit.side])
        failure = f"the limit {row.name!r} leaves more room than it claims"
        problem.require(gain.discount > 0 and (gain.final <= 0).all(), failure)
        never[-1] |= last.may_enter(gain.final < 0)
        counted = range(periods) if row.period is None else [row.period]
        problem.require(gain.discount == 1 or (limit.pending is None and limit.least == 0), failure)
        for t in counted:
            if limit.pending is None:
                never[t] |= above_least(problem.at(t), limit, -gain.at(t), Fraction(len(counted)))
            else:
                never[t] |= losing_payoff(problem.at(t), limit, -gain.at(t))
        if limit.pending is not None:
            never[-1] |= last.may_enter(limit.pending)
        for t in range(counted[-1] if limit.least else 0):  # an episode that has ended costs 0 from then on
            problem.require(limit.least < 0 or not problem.at(t).moves.terminating.any(), failure)
            never[t] |= problem.at(t).moves.terminating
    return never


def _horizon(problem: Problem) -> Horizon:
    assert isinstance(problem.criterion, Horizon)
    return problem.criterion
