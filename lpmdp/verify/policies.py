"""What a proof's policy earns of the objective and uses of each limit, with error bounds.

Each component of a mixture is measured on its own: by `Chain` if it is stationary, and by `Plan` under `Horizon`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Total
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.tolerances import TERMS
from lpmdp.verify.arithmetic import Numbers
from lpmdp.verify.bounds import excess
from lpmdp.verify.durations import per_decision
from lpmdp.verify.exclusion import recurrent
from lpmdp.verify.induction import schedule_of
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Component, Values, Witness


class Estimate(NamedTuple):
    """Values, a bound on their errors, and a lower bound on what they would be if no term cancelled another."""

    values: Numbers
    error: Numbers
    size: Numbers


class Rule:
    """A decision rule, given as the pairs that it plays and perhaps their probabilities.

    ``played`` has those pairs' rows. ``weights`` is ``None`` unless it randomises, among at most ``widest`` pairs.
    """

    def __init__(self, problem: Problem, pairs: Ints, probabilities: Floats | None):
        moves, self.arithmetic = problem.moves, problem.arithmetic
        randomised = problem.comm.any_rank(probabilities is not None)
        pairs = problem.checked_array(pairs, "i", pairs.size if randomised else moves.n_states)
        fits = len(pairs) and pairs[0] >= 0 and pairs[-1] < len(moves.state) and (pairs[1:] > pairs[:-1]).all()
        problem.require(fits, "the policy plays pairs that the model lacks")
        self.pairs, self.played, self.weights, self.widest = pairs, moves.rows(pairs), None, 0
        counts = np.bincount(self.played.state, minlength=moves.n_states)
        problem.require(counts.all(), "the policy has no action in some state")
        if randomised:
            given = problem.checked_array(
                np.ones(len(pairs)) if probabilities is None else probabilities, "f", len(pairs)
            )
            self.weights = _normalised(problem, given, self.played.state)
            self.widest = int(problem.comm.max(counts))

    def mean(self, by_pair: Numbers) -> Numbers:
        """Each state's mean of an array over the played pairs."""
        if self.weights is None:
            return by_pair
        return self.arithmetic.add_up(self.played.state, self.weights * by_pair, self.played.n_states)


class Chain:
    """The Markov chain of a stationary policy. Its values need witnesses, which `lpmdp.verify.bounds` checks.

    Under ``Total(until=...)``, ``arriving`` has the states from which it is proven sure to reach the label.
    """

    def __init__(self, problem: Problem, policy: Component):
        self._problem, self._rule = problem, Rule(problem, policy.pairs, policy.probabilities)
        played, weights = self._rule.played, self._rule.weights
        self._moves = played if weights is None else played.mixed(weights, self._rule.widest)
        self.arriving = None if problem.until is None else self._arriving(problem.checked_rank(policy.arrival))

    def excess(self, reward: Numbers, witness: Witness, reference: Numbers) -> Any:
        """How far the policy's values may lie above ``reference``, given the reward of each pair that it plays."""
        arithmetic, rule, per = self._problem.arithmetic, self._rule, self._problem.per
        if per is not None:
            reward, per = per_decision(reward, per[rule.pairs], arithmetic), rule.mean(per[rule.pairs])
        if rule.weights is not None:
            underflow = arithmetic.smallest * np.bincount(rule.played.state, reward != 0).astype(int)
            reward = rule.mean(reward + (rule.widest + 2) * arithmetic.epsilon * abs(reward)) + underflow
        may_stay = None if self.arriving is None else ~self.arriving
        return excess(self._problem, self._moves, reward, witness, reference, may_stay=may_stay, per=per)

    def estimate(self, quantity: Quantity, claimed: Values) -> Estimate:
        problem = self._problem
        reward, values = problem.rewards(quantity)[self._rule.pairs], finite_part(problem, claimed.values)
        error = np.maximum(self.excess(reward, claimed.above, values), self.excess(-reward, claimed.below, -values))
        error = np.where(np.isfinite(claimed.values), error, np.inf)
        size = np.maximum(abs(values) - error, 0)
        if claimed.size is not None:
            size = np.maximum(size, -self.excess(-abs(reward), claimed.size, 0 * values))
            if isinstance(problem.criterion, Total):  # an infinite size would excuse anything
                endless = recurrent(problem, self._moves, np.isfinite(claimed.values), claimed.size.ranks, ())
                problem.require(
                    not reward[endless[self._rule.played.state]].any(), "the size of a total may be infinite"
                )
        return Estimate(values, error, size)

    def _arriving(self, distance: Ints) -> Mask:
        """Each of these states may end or come nearer, and none may leave them or end anywhere but in the label."""
        problem, moves, arriving = self._problem, self._moves, distance >= 0
        astray = np.zeros(len(distance), bool)
        astray[self._rule.played.state[problem.ending_astray[self._rule.pairs]]] = True
        failing = astray | ~(moves.terminating | moves.may_descend(distance))
        if not arriving.all():
            failing |= moves.may_enter(~arriving)
        problem.require(not (failing & arriving).any(), f"the policy may never reach {problem.until!r}")
        return arriving


class Plan:
    """A policy with a decision rule for each period. Its values and their rounding follow by recursion."""

    def __init__(self, problem: Problem, policy: Component):
        self._problem, periods = problem, problem.criterion.periods or 1
        n_pairs, pairs = len(problem.moves.state), problem.checked_array(policy.pairs, "i", policy.pairs.size)
        cuts = pairs.searchsorted(np.arange(1, periods) * n_pairs)
        chances = [None] * periods if policy.probabilities is None else np.split(np.ravel(policy.probabilities), cuts)
        self._rules = [(part - t * n_pairs, chances[t]) for t, part in enumerate(np.split(pairs, cuts))]

    def estimates(self, quantities: Sequence[Quantity]) -> list[Estimate]:
        """Each quantity's values in period 0, and for the first quantity in every period."""
        problem = self._problem
        rewards = [schedule_of(problem, [Row(quantity)], [1]) for quantity in quantities]
        latest = [
            Estimate(reward.final, problem.moves.rounding * abs(reward.final), abs(reward.final)) for reward in rewards
        ]
        history = [latest[0]]
        for t in reversed(range(len(self._rules))):
            rule, rounding = self._rule(t)
            for k, (reward, (values, error, size)) in enumerate(zip(rewards, latest)):
                earned = reward.at(t)[rule.pairs]
                # The value, its error and its size follow the same recursion, each with its own terms.
                now = earned, rounding * abs(earned), abs(earned)
                later = values, error + rounding * (abs(values) + error), (1 - 2 * rounding) * size
                steps = (first + reward.discount * rule.played.expect(rest) for first, rest in zip(now, later))
                latest[k] = Estimate(*(problem.arithmetic.shortened(rule.mean(step)) for step in steps))
            history.append(latest[0])
        return [Estimate(*np.array(history[::-1]).swapaxes(0, 1)), *latest[1:]]

    def each_period(self, quantities: Sequence[Quantity]) -> list[Estimate]:
        """Each quantity's undiscounted mean in each period. Nothing cancels in the distribution of the state."""
        problem, arithmetic = self._problem, self._problem.arithmetic
        rewards = [problem.metric_rewards(quantity, 1) for quantity in quantities]
        sums = np.empty((len(rewards), 2, len(self._rules)), problem.start.dtype)
        distribution = np.concatenate([problem.start, arithmetic.zeros(problem.moves.n_states - len(problem.start))])
        error = problem.moves.rounding + problem.sum_rounding
        for t in range(len(self._rules) if rewards else 0):
            rule, rounding = self._rule(t)
            error += rounding + problem.comm.size * arithmetic.epsilon
            flow = distribution if rule.weights is None else rule.weights * distribution[rule.played.state]
            for k, reward in enumerate(rewards):
                terms = flow * (reward if reward.ndim == 1 else reward[t])[rule.pairs]
                sums[k, :, t] = terms.sum(), abs(terms).sum()
            distribution = arithmetic.shortened(rule.played.inflow(flow))
        return [Estimate(means, error * sizes, (1 - error) * sizes) for means, sizes in problem.comm.add(sums)]

    def _rule(self, period: int) -> tuple[Rule, Any]:
        """A period's rule, and the relative error of one step with it."""
        monitor.check()
        rule = Rule(self._problem.at(period), *self._rules[period])
        return rule, self._problem.moves.rounding + rule.widest * self._problem.arithmetic.epsilon


class Measures(NamedTuple):
    """The objective by state and from the start, the use of each limit, and by state the parts of each ratio."""

    by_state: Estimate
    objective: Estimate
    uses: dict[str, Estimate]
    ratio_parts: list[Estimate]


def measured(problem: Problem) -> Measures:
    limits, policy = problem.question.limits, problem.proof.policy
    summed = {name: limit.quantity for name, limit in limits.items() if not limit.each_period}
    by_period = {name: limit.quantity for name, limit in limits.items() if limit.each_period}
    quantities = [problem.rows[0].quantity, *summed.values()]
    problem.require(policy, "it has no policy")
    weights = _normalised(problem, np.array([part.weight for part in policy], float), np.zeros(len(policy), int))
    estimates = [_estimates(problem, part, quantities, list(by_period.values())) for part in policy]
    mixed = [_mixed(problem, weights, parts) for parts in zip(*estimates)]
    objective, *uses = (from_start(problem, *found) for found in zip(quantities, mixed))
    for quantity, (means, error, size) in zip(by_period.values(), mixed[len(quantities) :]):
        constant = problem.arithmetic.number(quantity.constant)
        uses.append(
            Estimate(means + constant, error + problem.arithmetic.epsilon * abs(constant), size + abs(constant))
        )
    values = mixed[0].values.copy()
    for claimed in (part.totals[0].values for part in policy if problem.criterion.periods is None):
        infinite = np.flatnonzero(~np.isfinite(claimed))  # such a total is reported, but not proven
        values[infinite] += claimed[infinite]
    ratio_parts = mixed[len(quantities) + len(by_period) :]
    return Measures(mixed[0]._replace(values=values), objective, dict(zip([*summed, *by_period], uses)), ratio_parts)


def played_pairs(problem: Problem, policy: Component) -> Ints:
    """The one pair that a deterministic policy plays in each state."""
    pairs: Ints = problem.checked_array(policy.pairs, "i")
    offsets = problem.mdp.dynamics.offsets
    fits = policy.probabilities is None and not problem.proof.memory
    problem.require(fits and ((offsets[:-1] <= pairs) & (pairs < offsets[1:])).all(), "it lacks a witness")
    return pairs


def finite_part(problem: Problem, values: Floats) -> Numbers:
    """Claimed values, with 0 in place of those that are not finite."""
    finite = np.isfinite(problem.checked_array(values, "f"))
    return problem.arithmetic.numbers(values if finite.all() else np.where(finite, values, 0.0))


def _normalised(problem: Problem, probabilities: Floats, groups: Ints) -> Numbers:
    """Positive probabilities that sum to 1 in each group but for rounding, divided by their sum."""
    nearly = (probabilities > 0).all() and (abs(np.bincount(groups, probabilities) - 1) <= TERMS).all()
    problem.require(nearly, "the policy's probabilities do not sum to 1")
    weights = problem.arithmetic.numbers(probabilities)
    return weights / problem.arithmetic.add_up(groups, weights, groups[-1] + 1)[groups]


def _estimates(
    problem: Problem, policy: Component, summed: list[Quantity], by_period: list[Quantity]
) -> list[Estimate]:
    parts = problem.question.ratio_parts
    if problem.criterion.periods is not None:
        plan = Plan(problem, policy)
        return plan.estimates(summed) + plan.each_period(by_period) + [plan.estimates([part])[0] for part in parts]
    problem.require(len(policy.totals) == len(summed) + len(parts), "it was made for other limits")
    chain = Chain(problem, policy)
    if chain.arriving is not None:
        arrives = chain.arriving[: problem.mdp.n_states][problem.question.start > 0].all()
        problem.require(arrives, f"the policy may never reach {problem.until!r}")
    return [chain.estimate(*claim) for claim in zip(summed + parts, policy.totals)]


def _mixed(problem: Problem, weights: Numbers, parts: Sequence[Estimate]) -> Estimate:
    if len(parts) == 1:
        return parts[0]
    rounding = (len(parts) + 2) * problem.arithmetic.epsilon
    padded = [(values, error + rounding * (abs(values) + error), size) for values, error, size in parts]
    return Estimate(*(sum(w * array for w, array in zip(weights, arrays)) for arrays in zip(*padded)))


def from_start(problem: Problem, quantity: Quantity, estimate: Estimate) -> Estimate:
    first_period = [array if array.ndim == 1 else array[0] for array in estimate]
    values, error, size = map(problem.at_start, first_period)
    constant, fixed = problem.constant(quantity)
    error += problem.start_rounding * (error + problem.at_start(abs(first_period[0])) + fixed)
    return Estimate(values + constant, error, size + fixed)
