"""Grades an answer against the optimum over a set of models. A policy is judged by its own worst case."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lpmdp.analysis.mistakes import Optimum
from lpmdp.analysis.report import Report
from lpmdp.arrays import Floats
from lpmdp.dp.chain_values import Estimate
from lpmdp.driver.solving import solve
from lpmdp.evaluation import Evaluation
from lpmdp.policy import AnyPolicy
from lpmdp.robust.results import RobustEvaluation, RobustSolution
from lpmdp.tolerances import DEFAULT, TERMS
from lpmdp.verify.robust import at_start

_NARROW = 0.01  # of the allowed error: a bound within this needs no refining


class RobustOptimum(Optimum):
    _solution: RobustSolution

    def _shortfall(self, evaluation: Evaluation, best: Floats) -> Estimate:
        earned, sure = (np.atleast_2d(own)[: self._periods] for own in _worst(self._solution, evaluation.policy))
        with np.errstate(invalid="ignore"):
            shortfall = np.where((earned >= best) | np.isnan(best), 0.0, best - earned)
            error = np.where(np.isfinite(earned) & np.isfinite(best), earned - sure, 0.0)
        return Estimate(np.nan_to_num(shortfall, nan=np.inf, posinf=np.inf), error + self._error_bound[: self._periods])

    @cached_property
    def _error_bound(self) -> Floats:
        """The certificate's may be on the scale of the largest value. Then both of its sides are proven anew."""
        solution = self._solution
        error_bound = self._errors_of(solution._verdict)
        if (error_bound <= _NARROW * self._allowed_error).all():
            return error_bound
        goal: dict[str, Any] = {"maximize" if self._sign > 0 else "minimize": solution.question.objective}
        plain = solve(solution.worst_case, solution.criterion, start=solution.start, **goal)
        above = Optimum(plain, self._tolerance)
        most, sure = above._values + above._error_bound, _worst(solution, solution.policy)[1]
        with np.errstate(invalid="ignore"):
            return np.fmin(error_bound, np.maximum(most - self._values, self._values - sure))


def grade_safe_answer(
    solution: RobustSolution, values: Floats | None, policy: AnyPolicy | None, tolerance: float
) -> Report:
    """With limits the optimum lies between the solution's objective and its bound, so only that bound proves one."""
    question, report = solution.question, Report(solution)
    found, bound = question.sign * solution.objective, question.sign * solution.certificate.bound
    allowed = (tolerance + TERMS) * max(abs(found), solution.evaluation.size_of(question.objective))
    if values is not None:
        claimed = question.sign * at_start(question.start, values)
        wrong = not found - allowed <= claimed <= bound + allowed
        unproven = not wrong and max(claimed - found, bound - claimed) > allowed
        report = replace(report, value_error=abs(claimed - found), wrong_values=int(wrong), unproven=int(unproven))
    if policy is None:
        return report
    evaluation, broken = _evaluation(solution, policy), {}
    for name, limit in question.limits.items():
        side = 1 if limit.relation == "<=" else -1
        used = evaluation.range(limit.measured)[side > 0]
        if np.any(side * (used - np.asarray(limit.bound)) > max(tolerance, DEFAULT) * np.abs(limit.bound) + TERMS):
            broken[name] = used
    earned, sure = (at_start(question.start, own) for own in _worst(solution, policy))
    falls_short = not earned >= found - allowed
    unproven = bool(report.unproven) or not (broken or falls_short or sure >= bound - allowed)
    regret = found - earned if broken else max(found - earned, 0.0)
    return replace(report, regret=regret, broken=broken, falls_short=falls_short, unproven=int(unproven))


def _evaluation(solution: RobustSolution, policy: AnyPolicy) -> RobustEvaluation:
    return RobustEvaluation(solution.mdp, policy, solution.criterion, solution.start, solution.models)


def _worst(solution: RobustSolution, policy: AnyPolicy) -> tuple[Floats, Floats]:
    """The maximised objective's least from each state, and a proven bound below that."""
    evaluation, objective = _evaluation(solution, policy), solution.question.sign * solution.question.objective
    earned, sure = (
        np.where(evaluation.arrives(), own + objective.constant, -np.inf) for own in evaluation.least(objective)
    )
    return earned, sure
