"""The certifier: the check that every answer must pass, by primal feasibility and weak duality.

Without limits, `OccupancyLP.enclose` bounds the optimum from above and the policy's values from below. With limits, the
policy is evaluated on the user's model, and must meet them. For prices of the right signs, no policy that meets the
limits earns more than the Lagrangian bound ``max(objective - prices . uses) + prices . bounds``. A candidate passes if
the two sides are within the tolerance. Nothing about it is trusted but its shape.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from enum import Enum, auto
from math import ceil, inf, isfinite, log10
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Criterion
from lpmdp.dp.proper import UnboundedRay
from lpmdp.errors import ConvergenceError
from lpmdp.evaluation import Evaluation
from lpmdp.formulations import formulation_of
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP
from lpmdp.monitor import OutOfTime
from lpmdp.policy import AnyPolicy
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import EachPeriod, Limit
from lpmdp.question import Question
from lpmdp.tolerances import EPSILON, EVALUATION, LIMIT, TERMS

NO_PRICES = np.zeros(0)


class Candidate(NamedTuple):
    """A method's proposal.

    Attributes
    ----------
    dp_result
        Claimed to be optimal for the Lagrangian reward: the objective less the limits times their prices.
    prices
        The slope of the maximised objective in each limit row's bound.
    policy, rule
        With limits, the policy, and the same as a rule of the LP if it is one. Otherwise ``dp_result.rule`` is meant.
    repair
        What went wrong before, if this is not the method's own answer.
    last_resort
        It uses some of the limits' tolerance, so any earlier candidate that passes is preferred.
    """

    dp_result: DPResult
    prices: Floats = NO_PRICES
    policy: AnyPolicy | None = None
    rule: DecisionRule | None = None
    repair: str | None = None
    last_resort: bool = False


class Refusal(Enum):
    """Why a candidate was not accepted."""

    LIMIT = auto()
    """The policy is not proven to meet a limit."""
    GAP = auto()
    """The bound is too far from what the policy earns. That includes a candidate that passes, but is not yet tight."""
    POLICY = auto()
    """The policy is not one that the criterion admits, or a value is not finite."""


Candidates: TypeAlias = Generator[Candidate, Refusal, None]
"""A method. It is sent the reason for each candidate that is not accepted.

It returns when float64 allows nothing better. If anything else runs out, it raises a `ConvergenceError` that says what.
"""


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
    """

    bound: float
    gap: float
    value_error: float
    kind: Literal["duality", "solver"] = "duality"


@dataclass(frozen=True, eq=False)
class Verdict:
    """The certifier's findings. The objective and the certificate are in the user's sense."""

    candidate: Candidate
    objective: float
    certificate: Certificate
    failure: str | None
    """Why the candidate is not an answer."""
    tight: bool = True
    """Whether the gap is also small on the scale of the start, and not only of the largest value."""
    errors: Floats | None = None
    evaluation: Evaluation | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    passing_tolerance: float = inf
    """For a candidate that has failed, the tolerance at which it would pass."""
    refusal: Refusal = Refusal.GAP
    """What the method is told, if the candidate is not accepted."""


class Certifier:
    """Checks candidates for one question."""

    def __init__(self, question: Question, criterion: Criterion, lp: OccupancyLP, tolerance: float):
        self.question, self.criterion, self.lp, self.tolerance = question, criterion, lp, tolerance

    def first(self, candidates: Candidates) -> Verdict:
        """The first candidate that passes with a small gap at the start, or else about the best one that passes."""
        best = nearest = None
        try:
            candidate = next(candidates)
            while not (candidate.last_resort and best is not None):
                verdict = self.check(candidate)
                if verdict.failure is None:
                    if verdict.tight:
                        return verdict
                    if best is None or verdict.certificate.gap < best.certificate.gap / 2:
                        best = verdict
                elif nearest is None or verdict.passing_tolerance <= nearest.passing_tolerance:
                    nearest = verdict
                candidate = candidates.send(verdict.refusal)
        except StopIteration:
            pass
        except ConvergenceError as error:  # the method gave up, which matters only if nothing has passed
            if best is None or isinstance(error, OutOfTime):
                raise
        if best is not None:
            return best
        raise self._refusal(nearest)

    def _refusal(self, nearest: Verdict | None) -> ConvergenceError:
        """The error for a method that has reached the precision of float64, given the one that came nearest."""
        if nearest is None:
            return ConvergenceError(
                "float64 is too coarse to find a policy that meets these limits. Loosen them a little."
            )
        if nearest.passing_tolerance < 0.1:
            remedy = f"Raise the tolerance to {10.0 ** ceil(log10(2 * nearest.passing_tolerance)):.0e}."
        elif self.question.limits:
            remedy = "Loosen the limits a little, or shorten the time that matters with a lower discount or a horizon."
        else:
            remedy = "Shorten the time that matters with a lower discount or a horizon."
        objective, bound = nearest.objective, nearest.certificate.bound
        other = -self.question.sign * inf if self.question.limits else 2 * objective - bound
        return ConvergenceError(
            f"No answer could be certified in float64: {nearest.failure}. {remedy}",
            (min(other, bound), max(other, bound)) if np.isfinite(bound) else (-inf, inf),
        )

    def check(self, candidate: Candidate) -> Verdict:
        if not isfinite(candidate.dp_result.values.sum()):
            unproven = Certificate(self.question.sign * inf, inf, inf)
            return Verdict(candidate, np.nan, unproven, "a value is not finite", refusal=Refusal.POLICY)
        return self._with_limits(candidate) if self.question.limits else self._without_limits(candidate)

    def _without_limits(self, candidate: Candidate) -> Verdict:
        lp, comm = self.lp, self.lp.comm
        dp_result = candidate.dp_result
        sign = self.question.sign
        reward = lp.reward([1.0])
        scale = lp.size_at_start(dp_result.values)
        above, below = lp.enclose(reward, dp_result, self.tolerance * scale)
        errors = above if above is below else np.maximum(above, below)
        values = lp.with_exact_zeros(reward, dp_result, errors)
        if values is not dp_result.values:
            errors = errors + np.abs(values - dp_result.values)
            candidate = candidate._replace(dp_result=dp_result._replace(values=values))
        constant = float(lp.constants[0])
        objective = lp.at_start(values) + constant
        error = comm.max(errors if errors.strides[0] else errors[:1])  # a stride of 0 is one number, broadcast
        start_error = lp.at_start(errors)
        gap = start_error + 4 * EPSILON * (scale + abs(constant))
        failure = None
        allowed = self.tolerance * scale
        if not error <= allowed:
            allowed = self.tolerance * comm.max(lp.magnitudes(values))
        if not error <= allowed and not error <= allowed + TERMS * comm.max(np.abs(lp.played(reward, dp_result.rule))):
            failure = f"the values may be off by {error:.3g}, and the tolerance allows {allowed:.3g}"
        certificate = Certificate(sign * (objective + gap), gap, error)
        tight = start_error <= self.tolerance * scale
        passing_tolerance = self._passing_tolerance(error, allowed)
        return Verdict(
            candidate, sign * objective + 0.0, certificate, failure, tight, errors, passing_tolerance=passing_tolerance
        )

    def _with_limits(self, candidate: Candidate) -> Verdict:
        question, sign, comm = self.question, self.question.sign, self.lp.comm
        assert candidate.policy is not None
        evaluation = Evaluation(question.mdp, candidate.policy, self.criterion, question.start)
        usage, failure = check_limits(question, evaluation)
        if failure is not None:
            return Verdict(candidate, np.nan, Certificate(sign * inf, inf, inf), failure, refusal=Refusal.LIMIT)
        earned, error_bound = map(float, evaluation.estimate(question.objective))
        values, errors = evaluation.by_state(question.objective)
        upper = dual_bound(self.lp, 1.0, candidate.prices, candidate.dp_result, self.tolerance * abs(earned) / 2)
        gap = max(upper - sign * earned, error_bound) if np.isfinite(earned) else inf
        allowed = self.tolerance * abs(earned)
        if not gap <= allowed:
            allowed = self.tolerance * evaluation.size_of(question.objective)
        tight = gap <= allowed
        if not tight and not gap <= allowed + negligible_gap(self.lp, allowed > 0):
            failure = f"the policy may fall short of the optimum by {gap:.3g}, and the tolerance allows {allowed:.3g}"
        passing_tolerance = self._passing_tolerance(gap, allowed)
        refusal = Refusal.GAP if np.isfinite(earned) else Refusal.POLICY
        if not formulation_of(self.criterion).admits(evaluation.policy, question.start):
            refusal = Refusal.POLICY
            failure, passing_tolerance = f"the policy does not do what {self.criterion} requires", inf
        value_error = comm.max_scalar(float(errors[np.isfinite(values)].max(initial=0)))
        certificate = Certificate(earned + sign * gap, gap, value_error)
        return Verdict(
            candidate, earned, certificate, failure, tight, None, evaluation, usage, passing_tolerance, refusal
        )

    def _passing_tolerance(self, error: float, allowed: float) -> float:
        return float(self.tolerance * error / allowed) if allowed > 0 and isfinite(error) else inf


def negligible_gap(lp: OccupancyLP, earning: bool = False) -> float:
    """An absolute gap that passes even if the objective is 0, or nearly: a tiny fraction of its smallest term."""
    terms = np.abs(lp.coefficients()[[0]].data)
    least = lp.comm.min(np.append(terms[terms > 0], inf))
    return (TERMS if earning else EVALUATION) * least if least < inf else 0.0


class LimitUse(NamedTuple):
    """What a policy uses of a limit. With a wide error bound, the limit is neither proven met nor proven broken."""

    value: Any
    excess: float
    """An upper bound on the violation, beyond what the tolerance allows."""
    met: bool
    broken: bool


def limit_use(limit: Limit, evaluation: Evaluation, tolerance: float = LIMIT) -> LimitUse:
    measured = EachPeriod(limit.quantity) if limit.each_period else limit.quantity
    values, error = evaluation.estimate(measured)
    bound = np.asarray(limit.bound)
    if limit.relation == "==":
        violation = np.abs(values - bound)
    else:
        violation = (values - bound) * (1 if limit.relation == "<=" else -1)
    violation = violation - tolerance * np.abs(bound)
    if not np.all(violation + error <= 0):
        violation = violation - TERMS * evaluation.size_of(measured)
    met = bool(np.all(violation + error <= 0))
    broken = not np.all(violation - error <= 0)
    return LimitUse(values if limit.each_period else float(values), float(np.max(violation + error)), met, broken)


def check_limits(question: Question, evaluation: Evaluation) -> tuple[dict[str, Any], str | None]:
    """What the policy uses of each limit, and a description of the first that it is not proven to meet."""
    uses = {name: limit_use(limit, evaluation) for name, limit in question.limits.items()}
    failures = (
        f"the policy may break the limit {name!r} by {use.excess:.3g}" for name, use in uses.items() if not use.met
    )
    return {name: use.value for name, use in uses.items()}, next(failures, None)


def dual_bound(lp: OccupancyLP, objective_weight: float, prices: Floats, dp_result: DPResult, goal: float) -> float:
    """The Lagrangian bound on ``objective_weight`` times the objective of any policy that meets the limits.

    With a weight of 0, a negative bound is a Farkas certificate: there is no such policy.
    """
    limits = lp.rows[1:]
    if any(price * row.side < 0 for price, row in zip(prices, limits)):
        return inf
    weights = np.concatenate([[objective_weight], -prices])
    try:
        above = lp.upper_bound(lp.reward(weights), dp_result, goal)
    except UnboundedRay:
        return inf
    terms = np.concatenate([weights * lp.constants, prices * [row.bound for row in limits]])
    size = lp.size_at_start(dp_result.values) + np.abs(terms).sum()
    return float(lp.at_start(dp_result.values) + terms.sum() + lp.at_start(above) + 4 * EPSILON * size)
