"""Backward induction under `Horizon`: ``v_t = max(r_t + discount * P v_{t+1})``. The pass needs no witness.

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
from lpmdp.criteria import Horizon
from lpmdp.question import Row
from lpmdp.verify.arithmetic import Numbers
from lpmdp.verify.exclusion import above_least, losing_payoff, tight_row
from lpmdp.verify.problem import Problem


@dataclass(frozen=True)
class Schedule:
    """``at(t)`` has each pair's reward in period ``t``, and ``final`` each state's value after the last."""

    at: Callable[[int], Numbers]
    final: Numbers
    discount: Any


def schedule_of(problem: Problem, rows: Sequence[Row], weights: Sequence[Any]) -> Schedule:
    """The weighted sum of these rows, rounded up.

    Probabilities and single periods are not discounted. Beside them, the discount moves into the other rewards.
    """
    horizon, number = _horizon(problem), problem.arithmetic.number
    used = [(row, weight) for row, weight in zip(rows, weights) if weight]
    undiscounted = any(row.quantity.events or row.period is not None for row, _ in used)
    outer_discount = problem.discount if undiscounted else 1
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
        if quantity.metrics:
            arrays[key := (len(arrays), "sum")] = problem.metric_rewards(quantity, problem.discount)
            factors[key] = [weight * outer_discount**t for t in range(horizon.periods)]
        if quantity.events:
            arrays[key := (len(arrays), "event")] = problem.event_rewards(quantity)
            factors[key] = [weight] * horizon.periods
        paid = [
            number(quantity.metrics[name]) * problem.arithmetic.numbers(problem.mdp.state_values(values, repr(name)))
            for name, values in (horizon.terminal_values or {}).items()
            if name in quantity.metrics
        ]
        finals += [(sum(paid), weight * outer_discount**horizon.periods)] if paid else []

    def at(t: int) -> Numbers:
        now = [array if array.ndim == 1 else array[t] for array in arrays.values()]
        return problem.combined(now, [by_period[t] for by_period in factors.values()])

    final, discount = problem.tiled(problem.combined(*zip(*finals))), 1 if undiscounted else problem.discount
    if all(array.ndim == 1 for array in arrays.values()) and all(len(set(f)) == 1 for f in factors.values()):
        same = at(0) if arrays else problem.arithmetic.zeros(len(problem.moves.state))
        return Schedule(lambda t: same, final, discount)
    return Schedule(at, final, discount)


def greedy(problem: Problem) -> tuple[Numbers, Any, Ints]:
    """The optimal values without limits, one bound on all their errors, and the pairs that attain them."""
    moves, periods = problem.moves, _horizon(problem).periods
    reward = schedule_of(problem, problem.rows[:1], [1])
    values = np.empty((periods + 1, moves.n_states), reward.final.dtype)
    pairs = np.empty((periods, moves.n_states), np.intp)
    values[-1], largest = reward.final, abs(reward.final).max()
    for t in reversed(range(periods)):
        monitor.check()
        moves.backup(reward.at(t), values[t + 1], reward.discount, values[t], pairs[t])
        pairs[t] += t * len(moves.state)
        largest = max(largest, values[t].max(), -values[t].min())
    # A pair that rounding could make the best has |q| and |P v| within the largest value, and so |r| within twice that.
    return values, 3 * periods * moves.rounding * problem.greatest(largest), pairs.ravel()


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
            now = np.where(never[t] | moves.may_enter(lost), -np.inf, now)
        moves.backup(now, following, reward.discount, upper[t], unused)
        lost = upper[t] == -np.inf
    return upper


def _forbidden(problem: Problem) -> Mask | None:
    """The pairs that a competing policy never plays in each period, if any limit leaves no room."""
    if not problem.proof.tight:
        return None
    moves, periods = problem.moves, _horizon(problem).periods
    never = np.zeros((periods, len(moves.state)), bool)
    for limit in problem.proof.tight:
        row = tight_row(problem, limit)[0]
        gain = schedule_of(problem, [row], [-limit.side])
        failure = f"the limit {row.name!r} leaves more room than it claims"
        problem.require(gain.discount > 0 and (gain.final <= 0).all(), failure)
        never[-1] |= moves.may_enter(gain.final < 0)
        counted = range(periods) if row.period is None else [row.period]
        problem.require(gain.discount == 1 or (limit.pending is None and limit.least == 0), failure)
        for t in counted:
            if limit.pending is None:
                never[t] |= above_least(problem, limit, -gain.at(t), Fraction(len(counted)))
            else:
                never[t] |= losing_payoff(problem, limit, -gain.at(t))
        if limit.pending is not None:
            never[-1] |= moves.may_enter(limit.pending)
        never[: counted[-1]] |= moves.terminating & (limit.least < 0)
    return never


def _horizon(problem: Problem) -> Horizon:
    assert isinstance(problem.criterion, Horizon)
    return problem.criterion
