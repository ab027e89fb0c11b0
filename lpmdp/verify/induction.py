"""Backward induction under `Horizon`: ``v_t = max(r_t + discount * P v_{t+1})``. The pass needs no witness.

Rounding: each period errs by at most ``rounding`` times the absolute sum of its terms, as `Transitions` derives. An
upper bound is found by raising each term by that share. A policy's error is that share of each period's terms, carried
back with its values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Horizon
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.verify.arithmetic import Numbers
from lpmdp.verify.bounds import Estimate, played_rows
from lpmdp.verify.exclusion import above_least, losing_payoff, tight_row
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Component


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
    growth = problem.discount if undiscounted else 1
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
            factors[key] = [weight * growth**t for t in range(horizon.periods)]
        if quantity.events:
            arrays[key := (len(arrays), "event")] = problem.event_rewards(quantity)
            factors[key] = [weight] * horizon.periods
        paid = [
            number(quantity.metrics[name]) * problem.arithmetic.numbers(problem.mdp.state_values(values, repr(name)))
            for name, values in (horizon.terminal_values or {}).items()
            if name in quantity.metrics
        ]
        finals += [(sum(paid), weight * growth**horizon.periods)] if paid else []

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
    values[-1] = reward.final
    for t in reversed(range(periods)):
        monitor.check()
        best, rows = moves.backup(reward.at(t), values[t + 1], reward.discount)
        values[t] = problem.arithmetic.shortened(best)
        np.add(rows, t * len(moves.state), out=pairs[t])
    # A pair that rounding could make the best has terms no larger than three times the largest value.
    largest = max(problem.comm.max_scalar(values.max()), problem.comm.max_scalar(-values.min()))
    return values, 3 * periods * moves.rounding * largest, pairs.ravel()


def upper_values(problem: Problem, weights: Sequence[Any]) -> Numbers:
    """A bound on a competing policy's weighted sum of the rows, by period and state, or -inf if none competes."""
    moves, periods = problem.moves, _horizon(problem).periods
    reward, never = schedule_of(problem, problem.rows, weights), _forbidden(problem)

    def raised(terms: Numbers) -> Numbers:
        return np.where(terms > 0, terms * (1 + moves.rounding), terms * (1 - moves.rounding))

    upper = np.empty((periods + 1, moves.n_states), reward.final.dtype)
    upper[-1] = reward.final
    for t in reversed(range(periods)):
        monitor.check()
        now, following = raised(reward.at(t)), raised(upper[t + 1])
        if never is not None:
            lost = following == -np.inf
            now, following = np.where(never[t] | moves.may_enter(lost), -np.inf, now), np.where(lost, 0, following)
        upper[t] = problem.arithmetic.shortened(moves.backup(now, following, reward.discount)[0])
    problem.require(never is not None or (upper > -np.inf).all(), "a value is beyond float64")
    return upper


class Plan:
    """A policy with a decision rule for each period."""

    def __init__(self, problem: Problem, policy: Component):
        self._problem, self._periods = problem, _horizon(problem).periods
        n_pairs, pairs = len(problem.moves.state), problem.sized(policy.pairs, "i", len(policy.pairs))
        cuts = pairs.searchsorted(np.arange(1, self._periods) * n_pairs)
        self._pairs = [part - t * n_pairs for t, part in enumerate(np.split(pairs, cuts))]
        given = policy.probabilities
        self._probabilities: Sequence[Floats | None] = (
            [None] * self._periods if given is None else np.split(given, cuts)
        )

    def estimates(self, quantities: Sequence[Quantity]) -> list[Estimate]:
        """Each quantity's values in period 0, and for the first quantity in every period."""
        problem, arithmetic = self._problem, self._problem.arithmetic
        rewards = [schedule_of(problem, [Row(quantity)], [1]) for quantity in quantities]
        latest = [Estimate(r.final, problem.moves.rounding * abs(r.final), abs(r.final)) for r in rewards]
        history = [latest[0]]
        for t in reversed(range(self._periods)):
            played, weights, rounding = self._rule(t)
            for k, (reward, (values, error, size)) in enumerate(zip(rewards, latest)):
                earned = reward.at(t)[self._pairs[t]]
                now = earned, rounding * abs(earned), abs(earned)
                later = values, error + rounding * (abs(values) + error), (1 - 2 * rounding) * size
                q = [first + reward.discount * played.expect(rest) for first, rest in zip(now, later)]
                if weights is not None:
                    q = [arithmetic.add_up(played.state, weights * part, played.n_states) for part in q]
                latest[k] = Estimate(*map(arithmetic.shortened, q))
            history.append(latest[0])
        return [Estimate(*np.array(history[::-1]).swapaxes(0, 1)), *latest[1:]]

    def each_period(self, quantities: Sequence[Quantity]) -> list[Estimate]:
        """Each quantity's undiscounted mean in each period, from the distribution of the state."""
        problem, arithmetic = self._problem, self._problem.arithmetic
        rewards = [problem.metric_rewards(quantity, 1) for quantity in quantities]
        sums = np.empty((len(rewards), 2, self._periods), problem.start.dtype)
        distribution = np.concatenate([problem.start, arithmetic.zeros(problem.moves.n_states - len(problem.start))])
        relative_error = problem.moves.rounding + problem.sum_rounding
        for t in range(self._periods):
            played, weights, rounding = self._rule(t)
            relative_error += rounding + problem.comm.size * arithmetic.epsilon
            flow = distribution if weights is None else weights * distribution[played.state]
            for k, reward in enumerate(rewards):
                terms = flow * (reward if reward.ndim == 1 else reward[t])[self._pairs[t]]
                sums[k, :, t] = terms.sum(), abs(terms).sum()
            distribution = arithmetic.shortened(played.inflow(flow))
        sums = problem.comm.add(sums)
        return [Estimate(means, relative_error * sizes, (1 - relative_error) * sizes) for means, sizes in sums]

    def _rule(self, period: int) -> tuple[Any, Numbers | None, Any]:
        """A period's rows, their probabilities, and the relative error of one step with them."""
        monitor.check()
        problem = self._problem
        played, weights, most_rows = played_rows(problem, self._pairs[period], self._probabilities[period])
        return played, weights, problem.moves.rounding + most_rows * problem.arithmetic.epsilon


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
