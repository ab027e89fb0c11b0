"""The two sides of a proof put together, and held to the tolerance.

The policy's own values give a lower bound, and it must be proven to meet the limits. For prices of the right signs, no
policy that meets the limits exactly earns more than the Lagrangian bound ``max(objective - prices . uses) + prices .
bounds``. With no weight on the objective, a negative bound shows that there is no such policy (Farkas's lemma).
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import inf
from typing import Any, Literal

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Criterion, require_criterion
from lpmdp.errors import ModelError, ProofError
from lpmdp.model import MDP
from lpmdp.quantities import Limit, Limits, Quantity
from lpmdp.question import Question, ask
from lpmdp.tolerances import DEFAULT, EVALUATION, LIMIT, TERMS, require_tolerance
from lpmdp.verify.arithmetic import Arithmetic, Exact, Numbers
from lpmdp.verify.bounds import Chain, Estimate, finite_part, optimum_excess
from lpmdp.verify.induction import Plan, greedy, schedule_of, upper_values
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Component, Proof


@dataclass(frozen=True)
class Certificate:
    """What has been proven about a solution, allowing for the rounding of float64.

    Attributes
    ----------
    bound
        No policy that meets the limits does better.
    gap
        The distance from the objective to ``bound``. What the policy truly earns is also this near the objective.
    value_error
        No finite entry of ``values`` is further from the truth.
    kind
        ``"duality"``, or ``"solver"`` if the bound is a solver's word and only the policy has been checked.
    lower, upper
        When maximising, the policy earns at least ``lower``, and ``upper`` is ``bound``. When minimising, ``lower`` is
        ``bound``, and the policy costs at most ``upper``.
    """

    bound: float
    gap: float
    value_error: float
    kind: Literal["duality", "solver"]
    lower: float
    upper: float

    @classmethod
    def around(cls, objective: Any, sign: int, gap: Any, error: Any, value_error: Any, kind: Any) -> "Certificate":
        """For a policy that earns ``objective`` to within ``error``, while none does better by more than ``gap``."""
        bound, earned = objective + sign * gap, objective - sign * error
        return cls(bound, gap, value_error, kind, *((earned, bound) if sign > 0 else (bound, earned)))


class Refusal(Enum):
    """Why a candidate was not accepted."""

    LIMIT = auto()
    """The policy is not proven to meet a limit."""
    GAP = auto()
    """The bound is too far from what the policy earns. That includes a candidate that passes, but is not yet tight."""
    POLICY = auto()
    """The policy is not one that the criterion admits, or a value is not finite."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """The checker's findings, in the user's sense of the objective.

    Attributes
    ----------
    failure, refusal
        Why the proof is not accepted, if it is not, in words and in kind.
    tight
        Whether the gap is small on the scale of the start, and not only of the largest value.
    passing_tolerance
        The tolerance at which a proof that has failed would pass.
    values, errors
        The policy's value in each state, as maximised and without the objective's constant, and a bound on the errors.
    usage, size
        With limits: what the policy uses of each, and a lower bound on the size of the objective's terms.
    """

    proof: Proof
    objective: float
    certificate: Certificate
    failure: str | None = None
    refusal: Refusal = Refusal.GAP
    tight: bool = False
    passing_tolerance: float = inf
    values: Floats = field(default_factory=lambda: np.zeros(0))
    errors: Floats | float = inf
    usage: dict[str, Any] = field(default_factory=dict)
    size: float = 0.0


def verify(
    mdp: MDP,
    criterion: Criterion,
    proof: Proof,
    *,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    limits: Limits | None = (),
    start: Any = None,
    tolerance: float = DEFAULT,
    exact: bool = False,
) -> Certificate:
    """Checks a proof against a model and a question, as `solve` does, and solves nothing.

    It raises a `ProofError` unless the proof's policy meets the limits and is within ``tolerance`` of the optimum. For
    the proof of an `InfeasibleError`, both bounds are the worst possible: ``-inf``, or ``inf`` when minimising.

    Parameters
    ----------
    proof
        ``solution.proof``, ``error.proof``, or what `read_proof` returns.
    maximize, minimize, limits, start, tolerance
        As for `solve`.
    exact
        Whether to compute in fractions, with each row of the model divided by its exact sum. The certificate's numbers
        are then fractions too.

    Examples
    --------
    >>> from lpmdp import Discounted, solve
    >>> mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4])
    >>> verify(mdp, Discounted(0.5), solve(mdp, Discounted(0.5)).proof, exact=True).upper
    Fraction(8, 1)
    """
    question = ask(mdp, maximize, minimize, limits, start)
    require_criterion(criterion)
    require_tolerance(tolerance)
    for row in question.rows(criterion.periods):
        criterion.accept(mdp, row.quantity)
    if not isinstance(proof, Proof):
        raise ModelError(f"Expected a proof, but got {type(proof).__name__}. Use solution.proof or read_proof(path).")
    if proof.claim == "feasible":
        raise ProofError(
            "This proof has no bound on the optimum: with deterministic=True or added terms, the bound is the solver's "
            "own. Verify the solution without them, such as solution.randomised.proof."
        )
    verdict = check(question, criterion, proof, tolerance, exact)
    if verdict.failure is not None:
        raise ProofError(
            f"The proof does not hold: {verdict.failure}. Give the model, criterion, objective, limits, start and "
            "tolerance that it was made for, or solve again."
        )
    return verdict.certificate


def check(question: Question, criterion: Criterion, proof: Proof, tolerance: float, exact: bool = False) -> Verdict:
    """The findings on a proof, whether or not it holds."""
    arithmetic = Exact() if exact else Arithmetic()
    try:
        with np.errstate(all="ignore"):  # every test is written so that NaN fails it
            problem = Problem(question, criterion, proof, arithmetic)
            if proof.claim == "infeasible":
                problem.require(lagrangian_bound(problem, 0) < 0, "some policy may meet the limits")
                worst = -question.sign * inf
                return Verdict(proof, worst, Certificate(worst, 0, 0, "duality", worst, worst), tight=True)
            judge = _with_limits if question.limits or proof.claim == "feasible" else _in_every_state
            return judge(problem, arithmetic.number(tolerance))
    except ProofError as error:
        return failed(question, proof, str(error), Refusal.GAP)


def failed(question: Question, proof: Proof, failure: str, refusal: Refusal) -> Verdict:
    return Verdict(proof, np.nan, Certificate(question.sign * inf, inf, inf, "duality", -inf, inf), failure, refusal)


def _in_every_state(problem: Problem, tolerance: Any) -> Verdict:
    """Without limits: the policy must be optimal from every state whose value is claimed to be finite."""
    proof, sign, n = problem.proof, problem.question.sign, problem.mdp.n_states
    objective = problem.rows[0].quantity
    problem.require(len(proof.policy) <= 1 and not proof.tight, "it was made for a question with limits")
    if problem.criterion.periods is None:
        problem.require(proof.policy and proof.policy[0].totals, "it was made for a horizon")
        policy = proof.policy[0]
        claimed, reward = policy.totals[0], problem.rewards(objective)[policy.pairs]
        reported, values = claimed.values, finite_part(problem, claimed.values)
        shortfall = Chain(problem, policy).excess(-reward, claimed.below, -values, must_end=problem.until is not None)
        errors = np.maximum(np.maximum(optimum_excess(problem, [1], values), shortfall), 0)
        errors = np.where(np.isfinite(reported[:n]) | (problem.question.start > 0), errors[:n], 0)
    elif proof.policy:
        reported = values = (estimate := Plan(problem, proof.policy[0]).estimates([objective])[0]).values
        errors = np.maximum(upper_values(problem, [1]) - values, estimate.error)[:, :n] * (
            1 + problem.arithmetic.epsilon
        )
    else:
        values, errors, pairs = greedy(problem)
        reported, proof = values, replace(proof, policy=(Component(1.0, pairs),))

    first = values if values.ndim == 1 else values[0]
    scale, start_error = problem.at_start(abs(first)), problem.at_start(errors[0] if np.ndim(errors) > 1 else errors)
    earned = problem.at_start(first) + problem.at_start(problem.constant(objective))
    fixed = problem.at_start(problem.constant(objective, absolute=True))
    gap = start_error + problem.start_rounding * (start_error + scale + fixed)
    error = problem.comm.max_scalar(errors.max() if np.ndim(errors) else errors)
    allowed, failure = tolerance * scale, None
    if not error <= allowed:
        allowed = tolerance * problem.comm.max_scalar(abs(values[..., :n]).max())
    if not error <= allowed and not error <= allowed + problem.arithmetic.number(TERMS) * _largest_played(
        problem, proof
    ):
        failure = _too_wide("the values may be off", error, allowed)
    earned, gap, error = _plain(sign * earned + 0, gap, error)
    certificate = Certificate.around(earned, sign, gap, gap, error, "duality")
    passing = float(tolerance * error / allowed) if allowed > 0 and error < inf else inf
    tight = bool(start_error <= tolerance * scale)
    return Verdict(proof, earned, certificate, failure, Refusal.GAP, tight, passing, reported, errors)


def _with_limits(problem: Problem, tolerance: Any) -> Verdict:
    """The policy must meet the limits from the start, and unless it is only claimed feasible, be optimal from there."""
    proof, question, sign = problem.proof, problem.question, problem.question.sign
    try:
        (values, errors), from_start = _measured(problem)
    except ProofError as broken:
        return failed(question, proof, str(broken), Refusal.POLICY)
    usage = {}
    for (name, limit), use in zip(question.limits.items(), from_start[1:]):
        if not (over := limit_excess(limit, use, problem.arithmetic)) <= 0:
            return failed(
                question, proof, f"the policy may break the limit {name!r} by {float(over):.3g}", Refusal.LIMIT
            )
        usage[name] = use.values if limit.each_period else _plain(use.values)[0]
    earned, error, size = from_start[0]
    if not error < inf:
        return failed(question, proof, f"the policy's total of {question.objective} is not finite", Refusal.POLICY)

    gap, allowed, failure = error, inf, None
    if proof.claim == "optimal":
        gap, allowed = np.maximum(lagrangian_bound(problem, 1) - earned, error), tolerance * size
    if not gap <= allowed and not gap <= allowed + negligible_gap(problem, allowed > 0):
        failure = _too_wide("the policy may fall short of the optimum", gap, allowed)
    value_error = problem.comm.max_scalar(errors[abs(values) < inf].max(initial=0))
    kind = "duality" if proof.claim == "optimal" else "solver"
    objective, gap, error, value_error, size = _plain(sign * earned + 0, gap, error, value_error, size)
    certificate = Certificate.around(objective, sign, gap, error, value_error, kind)
    passing = float(tolerance * gap / allowed) if 0 < allowed < inf and gap < inf else inf
    return Verdict(
        proof, objective, certificate, failure, Refusal.GAP, bool(gap <= allowed), passing, values, errors, usage, size
    )


def limit_excess(limit: Limit, use: Estimate, arithmetic: Arithmetic, tolerance: float = LIMIT) -> Any:
    """An upper bound on how far a use breaks its limit, beyond the tolerance. The limit is met if this is at most 0."""
    bound = arithmetic.numbers(np.atleast_1d(limit.bound))
    over = use.values - bound
    violation = {"<=": over, ">=": -over, "==": abs(over)}[limit.relation]
    return np.max(
        violation + use.error - arithmetic.number(tolerance) * abs(bound) - arithmetic.number(TERMS) * use.size
    )


def negligible_gap(problem: Problem, earning: bool) -> Any:
    """A gap that passes even if the objective is 0, or nearly: a tiny share of its smallest term."""
    least = inf
    for terms in map(abs, _objective_terms(problem)):
        least = min(least, -problem.comm.max_scalar(-terms[terms > 0].min(initial=inf)))
    return problem.arithmetic.number(TERMS if earning else EVALUATION) * least if least < inf else 0


def _objective_terms(problem: Problem) -> list[Numbers]:
    periods = problem.criterion.periods
    if periods is None:
        return [problem.rewards(problem.rows[0].quantity)]
    reward = schedule_of(problem, problem.rows[:1], [1])
    return [*{id(terms): terms for terms in map(reward.at, range(periods))}.values(), reward.final]


def _largest_played(problem: Problem, proof: Proof) -> Any:
    terms, pairs = _objective_terms(problem), proof.policy[0].pairs
    period, pair = np.divmod(pairs, len(problem.moves.state))
    if problem.criterion.periods is None:
        return problem.comm.max_scalar(abs(terms[0][pair]).max())
    played = np.array(terms[:-1])[period % (len(terms) - 1), pair]
    return problem.comm.max_scalar(max(abs(played).max(), abs(terms[-1]).max()))


def _measured(problem: Problem) -> tuple[tuple[Numbers, Numbers], list[Estimate]]:
    """The objective's values and errors by state, and from the start the objective and each limit's use."""
    arithmetic, policy, n = problem.arithmetic, problem.proof.policy, problem.mdp.n_states
    limits = list(problem.question.limits.values())
    quantities = [problem.rows[0].quantity, *(limit.quantity for limit in limits if not limit.each_period)]
    by_period = [limit.quantity for limit in limits if limit.each_period]
    problem.require(policy and all(0 < part.weight < inf for part in policy), "it has no policy")
    weights = arithmetic.numbers(np.array([part.weight for part in policy]))
    estimates, undefined = [], np.zeros(n)
    for part in policy:
        if problem.criterion.periods is not None:
            plan = Plan(problem, part)
            estimates.append(plan.estimates(quantities) + (plan.each_period(by_period) if by_period else []))
            continue
        problem.require(len(part.totals) == len(quantities), "it was made for other limits")
        chain = Chain(problem, part)
        estimates.append([chain.estimate(problem.rewards(q), claimed) for q, claimed in zip(quantities, part.totals)])
        undefined += np.where(np.isfinite(part.totals[0].values), 0, part.totals[0].values)[:n]
        if problem.until is not None:
            problem.require(part.arrival, f"it does not show that the policy reaches {problem.until!r}")
            assert part.arrival is not None
            nothing = arithmetic.zeros(problem.moves.n_states)
            arriving = chain.excess(arithmetic.zeros(len(part.pairs)), part.arrival, nothing, must_end=True)
            problem.require(problem.at_start(arriving) < inf, f"the policy may miss {problem.until!r}")

    mixed = []
    for parts in zip(*estimates):
        values, error, size = (sum(w * array for w, array in zip(weights / weights.sum(), f)) for f in zip(*parts))
        if len(parts) > 1:
            error = error + (len(parts) + 2) * arithmetic.epsilon * sum(
                w * abs(p.values) for w, p in zip(weights, parts)
            )
        mixed.append(Estimate(values, error, size))
    from_start = []
    for quantity, estimate in zip(quantities, mixed):
        values, error, size = (array[:n] if array.ndim == 1 else array[0, :n] for array in estimate)
        fixed = problem.constant(quantity, absolute=True)
        error = error + problem.start_rounding * (error + abs(values) + fixed)
        from_start.append(Estimate(*map(problem.at_start, (values + problem.constant(quantity), error, size + fixed))))
    for quantity, (means, error, size) in zip(by_period, mixed[len(quantities) :]):
        constant = arithmetic.number(quantity.constant)
        from_start.append(Estimate(means + constant, error + arithmetic.epsilon * abs(constant), size + abs(constant)))
    totals, periods = iter(from_start[1 : len(quantities)]), iter(from_start[len(quantities) :])
    by_state = np.where(undefined == 0, mixed[0].values[..., :n], undefined), mixed[0].error[..., :n]
    return by_state, [from_start[0], *(next(periods if limit.each_period else totals) for limit in limits)]


def lagrangian_bound(problem: Problem, objective_weight: int) -> Any:
    """An upper bound on ``objective_weight`` times the objective of any competing policy."""
    arithmetic, proof, limits = problem.arithmetic, problem.proof, problem.rows[1:]
    given = problem.sized(np.zeros(0) if proof.prices is None else proof.prices, "f", len(limits))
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
        if weight and (row.quantity.constant or row.quantity.events):
            terms.append(weight * problem.at_start(problem.constant(row.quantity)))
            size += abs(weight) * problem.at_start(problem.constant(row.quantity, absolute=True))
    rounding = problem.start_rounding + min(len(terms), 24) * arithmetic.epsilon / 2
    return problem.at_start(upper) + np.sum(terms) + rounding * size


def _too_wide(what: str, error: Any, allowed: Any) -> str:
    return f"{what} by {float(error):.3g}, and the tolerance allows {float(allowed):.3g}"


def _plain(*numbers: Any) -> list[Any]:
    """Python's own numbers in place of NumPy's."""
    return [number.item() if isinstance(number, np.generic | np.ndarray) else number for number in numbers]
