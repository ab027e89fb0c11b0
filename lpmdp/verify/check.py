"""The two sides of a proof put together, and held to the tolerance.

The policy's own values give a lower bound, and it must be proven to meet the limits. For prices of the right signs, no
policy that meets the limits exactly earns more than the Lagrangian bound ``max(objective - prices . uses) + prices .
bounds``. With no weight on the objective, a negative bound shows that there is no such policy (Farkas's lemma).
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from lpmdp.criteria import Criterion
from lpmdp.errors import ProofError
from lpmdp.quantities import Limit
from lpmdp.question import Question
from lpmdp.tolerances import EVALUATION, LIMIT, TERMS
from lpmdp.verify.arithmetic import Arithmetic, Exact, Numbers
from lpmdp.verify.bounds import optimum_excess, residual_bound
from lpmdp.verify.induction import greedy, schedule_of, upper_values
from lpmdp.verify.policies import Chain, Estimate, Plan, finite_part, measured, played_pairs
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Component, Proof
from lpmdp.verify.ratios import quotients
from lpmdp.verify.verdict import Certificate, Refusal, Verdict


def check(question: Question, criterion: Criterion, proof: Proof, tolerance: float, exact: bool = False) -> Verdict:
    """The findings on a proof, whether or not it holds."""
    arithmetic = Exact() if exact else Arithmetic()
    try:
        with np.errstate(all="ignore"):  # every test is written so that NaN fails it
            problem = Problem(question, criterion, proof, arithmetic)
            if proof.claim == "infeasible":
                problem.require(lagrangian_bound(problem, 0) < -arithmetic.underflow, "some policy may meet the limits")
                worst = -question.sign * inf
                return Verdict(proof, worst, Certificate(worst, 0, 0, "duality", worst, worst), tight=True)
            judge = _with_limits if question.limits or question.ratio or proof.claim == "feasible" else _in_every_state
            return judge(problem, arithmetic.number(tolerance))
    except ProofError as error:
        return Verdict.failed(proof, question.sign, str(error), Refusal.GAP)
    except OverflowError:  # a fraction beyond float64 has met an infinity
        return Verdict.failed(proof, question.sign, "its numbers are beyond float64", Refusal.GAP)


def _in_every_state(problem: Problem, tolerance: Any) -> Verdict:
    """Without limits: the policy must be optimal from every state whose value is claimed to be finite."""
    proof, reported, values, errors = _value_errors(problem)
    sign, objective, n = problem.question.sign, problem.rows[0].quantity, problem.mdp.n_states
    first_period = values if values.ndim == 1 else values[0]
    scale = problem.at_start(abs(first_period))
    start_error = problem.at_start(errors[0] if getattr(errors, "ndim", 0) > 1 else errors)
    constant, fixed = problem.constant(objective)
    earned = problem.at_start(first_period) + constant
    gap = start_error + problem.start_rounding * (start_error + scale + fixed)

    error, allowed, failure = problem.greatest(errors), tolerance * scale, None
    if not error <= allowed:
        allowed = tolerance * problem.greatest(abs(values[..., :n]))
    if not error <= allowed < inf and not error <= allowed + _negligible_error(problem, proof, reported) < inf:
        failure = _too_wide("the values may be off", error, allowed)
    earned, gap, error = _plain(sign * earned + 0, gap, error)  # adding 0 turns -0.0 into 0.0
    certificate = Certificate.around(earned, sign, gap, gap, error, "duality")
    tight, passing = bool(start_error <= tolerance * scale), _passing_tolerance(tolerance, error, allowed)
    return Verdict(proof, earned, certificate, failure, Refusal.GAP, tight, passing, reported, errors)


def _value_errors(problem: Problem) -> tuple[Proof, Numbers, Numbers, Numbers]:
    """The proof with its policy, its values as claimed and with 0 where they are not finite, and their errors.

    The errors are for the model's states, and bound the distance from both the optimum and the policy's own values.
    """
    proof, n, objective = problem.proof, problem.mdp.n_states, problem.rows[0].quantity
    problem.require(len(proof.policy) <= 1 and not proof.tight, "it was made for a question with limits")
    if problem.criterion.periods is not None and not proof.policy:
        values, error, pairs = greedy(problem)
        return replace(proof, policy=(Component(1.0, pairs),)), values, values, error
    problem.require(proof.policy, "it has no policy")
    policy = proof.policy[0]
    if problem.criterion.periods is not None:
        values, errors, _ = Plan(problem, policy).estimates([objective])[0]
        above = (upper_values(problem, [1]) - values) * (1 + problem.arithmetic.epsilon)
        return proof, values, values, np.maximum(above, errors)[:, :n]
    problem.require(policy.totals, "it was made for a horizon")
    claimed = policy.totals[0]
    if proof.bound is None and problem.discount < 1:
        values = problem.arithmetic.numbers(problem.checked_array(claimed.values, "f"))
        return proof, claimed.values, values, residual_bound(problem, values, played_pairs(problem, policy))
    chain = Chain(problem, policy)
    values, reward = finite_part(problem, claimed.values), problem.rewards(objective)[policy.pairs]
    below = chain.excess(-reward, claimed.below, -values)
    if chain.arriving is not None:
        below = np.where(chain.arriving, below, inf)
    errors = np.maximum(optimum_excess(problem, [1], values), below)
    finite = np.isfinite(claimed.values[:n])
    if not problem.comm.all(finite) or problem.copies > 1:
        problem.require(finite[problem.question.start > 0].all(), "it gives the start no value")
        errors = np.where(finite, np.broadcast_to(errors, len(values))[:n], 0)
    return proof, claimed.values, values, errors


def _with_limits(problem: Problem, tolerance: Any) -> Verdict:
    """The policy must meet the limits from the start, and unless it is only claimed feasible, be optimal from there."""
    proof, question, sign = problem.proof, problem.question, problem.question.sign
    try:
        by_state, (earned, error, size), uses, ratio_parts = measured(problem)
    except ProofError as broken:
        return Verdict.failed(proof, sign, str(broken), Refusal.POLICY)
    for name, limit in question.limits.items():
        if not (over := limit_excess(limit, uses[name], problem.arithmetic)) <= 0:
            reason = f"the policy may break the limit {name!r} by {float(over):.3g}"
            return Verdict.failed(proof, sign, reason, Refusal.LIMIT)
    if not error < inf:
        return Verdict.failed(proof, sign, f"the policy's total of {question.objective} is not finite", Refusal.POLICY)
    try:
        ratios = quotients(problem, ratio_parts)
    except ProofError as undefined:
        return Verdict.failed(proof, sign, str(undefined), Refusal.DENOMINATOR)
    denominators = {name: ratio.denominator for name, ratio in ratios.items()}
    uses |= {name: ratio.overall for name, ratio in ratios.items() if name is not None}
    if question.ratio:
        by_state, (earned, error, size), _ = ratios[None]
        by_state, earned = by_state._replace(values=sign * by_state.values), sign * earned

    gap, allowed, failure = error, inf, None
    if proof.claim == "optimal":
        bound = _ratio_bound(problem) if question.ratio else lagrangian_bound(problem, 1)
        gap, allowed = max(bound - earned, error), tolerance * size
    if not gap <= allowed and not gap <= allowed + negligible_gap(problem, allowed > 0) / denominators.get(None, 1):
        failure = _too_wide("the policy may fall short of the optimum", gap, allowed)
    values, errors = (array[..., : problem.mdp.n_states] for array in by_state[:2])
    value_error = problem.greatest(np.where(abs(values) < inf, errors, 0))
    earned, gap, error, value_error, size = _plain(sign * earned + 0, gap, error, value_error, size)
    kind = "duality" if proof.claim == "optimal" else "solver"
    certificate = Certificate.around(earned, sign, gap, error, value_error, kind)
    tight, passing = bool(gap <= allowed), _passing_tolerance(tolerance, gap, allowed)
    usage = {name: use.values for name, use in uses.items()}
    found = values, errors, usage, size, denominators
    return Verdict(proof, earned, certificate, failure, Refusal.GAP, tight, passing, *found)


def _ratio_bound(problem: Problem) -> Any:
    """An upper bound on the ratio as it is maximised, with room for the rounding of its excess."""
    question, level, arithmetic = problem.question, problem.proof.level, problem.arithmetic
    problem.require(level is not None and abs(level) < inf, "it was made for an objective that is no ratio")
    assert question.ratio and level is not None
    linear = question.optimising(question.ratio.excess(level), question.sign)
    bound = lagrangian_bound(Problem(linear, problem.criterion, problem.proof, arithmetic), 1)
    problem.require(bound <= 0, f"some policy may take {question.ratio} beyond {level:.12g}")
    level = arithmetic.number(level)
    return question.sign * level + 4 * len(linear.objective.terms) * arithmetic.epsilon * abs(level)


def limit_excess(limit: Limit, use: Estimate, arithmetic: Arithmetic, tolerance: float = LIMIT) -> Any:
    """An upper bound on how far a use breaks its limit, beyond the tolerance. The limit is met if this is at most 0."""
    bound = arithmetic.numbers(np.atleast_1d(limit.bound))
    over = use.values - bound
    violation = {"<=": over, ">=": -over, "==": abs(over)}[limit.relation]
    allowed = arithmetic.number(tolerance) * abs(bound) + arithmetic.number(TERMS) * use.size
    return np.max(violation + use.error - allowed)


def negligible_gap(problem: Problem, earning: bool) -> Any:
    """A gap that passes even if the objective is 0, or nearly: a tiny share of its smallest term."""
    sizes = (abs(terms[terms != 0]) for terms in _objective_terms(problem))
    least = -problem.greatest(-min(terms.min(initial=inf) for terms in sizes))  # the least on any MPI process
    return problem.arithmetic.number(TERMS if earning else EVALUATION) * least if least < inf else 0


def _negligible_error(problem: Problem, proof: Proof, values: Numbers) -> Any:
    """An error that passes even if all values are 0, or nearly: a tiny share of the largest reward played."""
    pairs, n_pairs = proof.policy[0].pairs, len(problem.moves.state)
    if values.ndim == 1:
        pairs = pairs[np.isfinite(values)[problem.moves.state[pairs]]]
    by_period = np.split(pairs % n_pairs, pairs.searchsorted(np.arange(1, problem.criterion.periods or 1) * n_pairs))
    played = (terms[chosen] for terms, chosen in zip(_objective_terms(problem), [*by_period, slice(None)]))
    return problem.arithmetic.number(TERMS) * problem.greatest(max(abs(terms).max(initial=0) for terms in played))


def _objective_terms(problem: Problem) -> Iterator[Numbers]:
    """The objective's reward for each pair, or under `Horizon` that of each period and then the final values."""
    if problem.criterion.periods is None:
        yield problem.rewards(problem.rows[0].quantity)
    else:
        reward = schedule_of(problem, problem.rows[:1], [1])
        yield from map(reward.at, range(problem.criterion.periods))
        yield reward.final


def lagrangian_bound(problem: Problem, objective_weight: int) -> Any:
    """An upper bound on ``objective_weight`` times the objective of any competing policy."""
    arithmetic, proof, limits = problem.arithmetic, problem.proof, problem.rows[1:]
    given = problem.checked_array(np.zeros(0) if proof.prices is None else proof.prices, "f", len(limits))
    signed = all(abs(price) < inf and price * row.side >= 0 for price, row in zip(given, limits))
    problem.require(signed, "a price has the wrong sign")
    prices = list(map(arithmetic.number, given))
    weights = [objective_weight, *(-price for price in prices)]
    if problem.criterion.periods is None:
        upper = optimum_excess(problem, weights, arithmetic.zeros(problem.moves.n_states))
    else:
        upper = upper_values(problem, weights)[0]
    upper = upper if np.ndim(upper) else np.full(problem.moves.n_states, upper)
    if problem.comm.any((upper[: len(problem.start)] == -inf) & (problem.start > 0)):
        return -inf
    terms = [price * arithmetic.number(row.bound) for price, row in zip(prices, limits)]
    size = problem.at_start(abs(upper)) + sum(map(abs, terms))
    for weight, row in zip(weights, problem.rows):
        constant, fixed = problem.constant(row.quantity) if weight else (0, 0)
        terms += [weight * constant] if fixed else []
        size += abs(weight) * fixed
    rounding = problem.start_rounding + min(len(terms) * arithmetic.epsilon / 2, problem.sum_rounding)
    return problem.at_start(upper) + np.sum(terms) + rounding * size if size < inf else inf


def _passing_tolerance(tolerance: Any, error: Any, allowed: Any) -> float:
    return float(tolerance * error / allowed) if 0 < allowed < inf and error < inf else inf


def _too_wide(what: str, error: Any, allowed: Any) -> str:
    return f"{what} by {float(error):.3g}, and the tolerance allows {float(allowed):.3g}"


def _plain(*numbers: Any) -> list[Any]:
    """Python's own numbers in place of NumPy's."""
    return [number.item() if isinstance(number, np.generic) else number for number in numbers]
