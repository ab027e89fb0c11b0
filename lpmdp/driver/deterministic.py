"""Answers a question with one action in each state."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.certify import Candidate, Certificate, Verdict, check_limits
from lpmdp.constrained.recovery import Unattained
from lpmdp.criteria import Criterion
from lpmdp.criteria.base import DPResult
from lpmdp.driver.infeasibility import InfeasibleSet, NeedsRandomising
from lpmdp.driver.running import in_users_sense, side_question
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.integer.branch_and_cut import BranchAndCut
from lpmdp.monitor import Monitor, OutOfTime
from lpmdp.policy import AnyPolicy, Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import EachPeriod, Limit, Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.tolerances import LIMIT

_NO_DP_RESULT = DPResult(DecisionRule(np.zeros(0, int)), np.zeros(0))


def checked(question: Question, criterion: Criterion, policy: AnyPolicy) -> Verdict:
    """What the model says of a solver's policy. Its certificate has no bound yet."""
    evaluation = Evaluation(question.mdp, policy, criterion, question.start)
    candidate = Candidate(_NO_DP_RESULT, policy=policy)
    with np.errstate(invalid="ignore"):
        usage, failure = check_limits(question, evaluation)
    if failure is None and not criterion.admits(policy, question.start):
        failure = f"the policy does not do what {criterion} requires"
    if failure is not None:
        return Verdict(candidate, np.nan, Certificate(question.sign * inf, inf, inf, "solver"), failure)
    earned, error_bound = map(float, evaluation.estimate(question.objective))
    values, errors = evaluation.by_state(question.objective)
    certificate = Certificate(earned, error_bound, float(errors[np.isfinite(values)].max(initial=0)), "solver")
    failure = None if np.isfinite(earned) else f"the policy's total of {question.objective} is not finite"
    return Verdict(candidate, earned, certificate, failure, evaluation=evaluation, usage=usage)


def bounded(verdict: Verdict, sign: int, bound: float) -> Verdict:
    """The verdict with the solver's bound."""
    gap = max(sign * (bound - verdict.objective), verdict.certificate.gap)
    return replace(verdict, certificate=replace(verdict.certificate, bound=verdict.objective + sign * gap, gap=gap))


class Determinism:
    """Solves questions under one criterion by a mixed-integer program, from the randomised optimum."""

    def __init__(self, criterion: Criterion, relax: Callable[[Question], Solution], tolerance: float, monitor: Monitor):
        self.criterion, self._relax, self._tolerance, self._watch = criterion, relax, tolerance, monitor

    def solve(self, question: Question) -> Solution:
        # A limit that says nothing gives the process that lists every policy from the start, and no more.
        posed = question if question.limits else replace(question, limits={"": Quantity({}) <= 0})
        try:
            relaxed = self._relax(question)
        except (UnboundedError, UnsupportedError, ConvergenceError) as error:
            if isinstance(error, ConvergenceError):  # what a randomised policy earns, a deterministic one may not
                error.bounds = in_users_sense(question, -inf, max(question.sign * bound for bound in error.bounds))
            if not question.limits or isinstance(error, OutOfTime):
                raise
            relaxed = None
            if self.criterion.pose(posed, question.limits).omits_policies and not isinstance(error, Unattained):
                if isinstance(error, ConvergenceError):
                    raise
                raise UnsupportedError(
                    "A policy can loop for ever here with an infinite total, so deterministic ones cannot all be "
                    "compared. Use Total(until=label), Average(), Discounted(...) or Horizon(periods)."
                ) from error
        if relaxed is not None and not question.limits and isinstance(relaxed.policy, Policy):
            relaxed.randomised = relaxed
            return relaxed
        lp = (
            relaxed.occupancy_lp
            if relaxed is not None and question.limits
            else self.criterion.pose(posed, question.limits)
        )
        verdicts: dict[Policy, Verdict] = {}

        def judge(policy: Policy) -> tuple[float, float] | None:
            verdict = checked(question, self.criterion, policy)
            if verdict.failure is not None or verdict.evaluation is None:
                return None
            for worse in [known for known in verdicts if known is not search.best]:
                del verdicts[worse]
            verdicts[policy] = verdict
            size = max(verdict.evaluation.size_of(question.objective), abs(verdict.objective))
            return question.sign * verdict.objective, size

        bound = inf if relaxed is None else question.sign * relaxed.certificate.bound
        search = BranchAndCut(lp, question.start, judge, self._tolerance, bound)
        try:
            if relaxed is not None:
                shape = (lp.periods or 1, question.mdp.n_pairs)
                plays = [np.broadcast_to(layer.pair_probabilities, shape) for layer in relaxed.policy.layers.flat]
                search.round(np.sum(plays, axis=0).ravel())
                if (candidate := relaxed.verdict.candidate).rule is not None:
                    search.improve(candidate.rule, candidate.prices)
            search.run()
        except ConvergenceError as error:
            error.bounds = in_users_sense(question, search.worth, max(search.bound, search.worth))
            if isinstance(error, OutOfTime) and search.best is not None and 0 < search.gap < 0.5:
                advice = f"A tolerance of {1.1 * search.gap:.2g} accepts the best policy so far."
                raise OutOfTime(f"{error} {advice}", error.bounds) from None
            raise
        if search.best is None:
            if lp.omits_policies and question.objective.terms:
                with side_question():
                    self.solve(replace(question, objective=Quantity({})))
                raise UnboundedError(
                    "Every deterministic policy that meets the limits may go on for ever, with an infinite total of "
                    f"{question.objective}. Loosen the limits, or leave out deterministic=True."
                )
            kind = InfeasibleError if relaxed is None else NeedsRandomising
            raise kind("No deterministic policy without memory has a finite total.", list(question.limits))
        verdict = bounded(verdicts[search.best], question.sign, float(question.sign * search.bound))
        stats = Stats(self._watch.seconds, tuple(self._watch.errors))
        solution = Solution(question, self.criterion, lp, verdict, "mixed_integer", stats)
        solution.randomised = relaxed
        return solution


class DeterministicInfeasibleSet(InfeasibleSet):
    """Only the mixed-integer program can tell what deterministic policies achieve."""

    subject = "deterministic policy"

    def holds(self, names: Sequence[str]) -> bool:
        return False

    def nearest(self, name: str) -> Floats | None:
        limit, others = self.question.limits[name], self.asking([other for other in self.names if other != name])
        bound, measured = np.asarray(limit.bound), EachPeriod(limit.quantity) if limit.each_period else limit.quantity

        def within(easing: float) -> Floats | None:
            def eased(relation: Any, side: int) -> Limit:
                shifted = bound + side * easing
                return replace(limit, relation=relation, bound=tuple(shifted) if bound.ndim else float(shifted))

            sides = {relation: side for relation, side in (("<=", 1), (">=", -1)) if limit.relation in (relation, "==")}
            band = {f"{name} {relation}": eased(relation, side) for relation, side in sides.items()}
            try:
                return np.array(
                    self.solve(replace(others, limits={**others.limits, **band})).measure(measured), ndmin=1
                )
            except InfeasibleError:
                return None

        # Bisection, in which every other try asks whether the best so far can be beaten at all.
        used, low, halve = np.atleast_1d(self.solve(others).measure(measured)), 0.0, True
        while True:
            over = used - bound
            high = float({"<=": over, ">=": -over, "==": np.abs(over)}[limit.relation].max())
            margin = 1000 * LIMIT * (high + float(np.abs(bound).max()))
            if not np.isfinite(high) or high - low <= 2 * margin:
                return used if np.isfinite(high) else None
            easing, halve = (low + high) / 2 if halve else high - margin, not halve
            used, low = (used, easing) if (found := within(easing)) is None else (found, low)
