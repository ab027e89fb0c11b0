"""Takes a method's candidates to the checker, until one passes.

A method only proposes a policy, values and prices. `lpmdp.proof` finds the witnesses that go with them, and
`lpmdp.verify` checks the result on the user's model. Its `Verdict` is the only thing that a `Solution` is made from.
"""

from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil, inf, isfinite, log10
from typing import NamedTuple, TypeAlias

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Criterion, Discounted
from lpmdp.errors import ConvergenceError, ProofError, UnsupportedError
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.formulations.pricing import DPResult
from lpmdp.monitor import OutOfTime
from lpmdp.policy import AnyPolicy
from lpmdp.policy.rule import DecisionRule
from lpmdp.proof.optimality import by_residual, lagrangian_bounds, of_policy, with_limits, without_limits
from lpmdp.question import Question
from lpmdp.tolerances import DEFAULT
from lpmdp.verify.arithmetic import Arithmetic
from lpmdp.verify.check import check, lagrangian_bound, negligible_gap
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Proof
from lpmdp.verify.verdict import Certificate, Refusal as Refusal, Verdict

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
    guesses
        The rule's values for each row of the LP, as far as the method knows them. They save the proof some work.
    """

    dp_result: DPResult
    prices: Floats = NO_PRICES
    policy: AnyPolicy | None = None
    rule: DecisionRule | None = None
    repair: str | None = None
    last_resort: bool = False
    guesses: Sequence[Floats] = ()


Candidates: TypeAlias = Generator[Candidate, Refusal, None]
"""A method. It is sent the reason for each candidate that is not accepted.

It returns when float64 allows nothing better. If anything else runs out, it raises a `ConvergenceError` that says what.
"""


class Certifier:
    """Checks candidates for the question of one LP."""

    def __init__(self, lp: OccupancyLP, tolerance: float):
        self.question, self.lp, self.tolerance = lp.question, lp, tolerance

    def first(self, candidates: Candidates) -> tuple[Candidate, Verdict]:
        """The first candidate that passes with a small gap at the start, or else the best that passes.

        A later one counts as better only if it halves the gap.
        """
        best: tuple[Candidate, Verdict] | None = None
        nearest = None
        try:
            candidate = next(candidates)
            while not (candidate.last_resort and best is not None):
                verdict = self.check(candidate)
                if verdict.refusal is Refusal.DENOMINATOR:
                    raise undefined_ratio(verdict)
                if verdict.failure is None:
                    if verdict.tight or self._vanishes(verdict):
                        return candidate, verdict
                    if best is None or verdict.certificate.gap < best[1].certificate.gap / 2:
                        best = candidate, verdict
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

    def _vanishes(self, verdict: Verdict) -> bool:
        pricing = self.lp.pricing
        return max(abs(verdict.objective), verdict.certificate.gap) < pricing.vanishing(pricing.reward([1.0]))

    def _refusal(self, nearest: Verdict | None) -> ConvergenceError:
        """The error for a method that has reached the precision of float64, given the one that came nearest."""
        if nearest is None:
            return ConvergenceError(
                "float64 is too coarse to find a policy that meets these limits. Loosen them a little."
            )
        if (enough := 2 * nearest.passing_tolerance) < 0.1:  # rounded up, it must stay below 1
            remedy = f"Raise the tolerance to {10.0 ** ceil(log10(enough)):.0e}."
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
        lp, dp_result = self.lp, candidate.dp_result
        if candidate.policy is None and isinstance(lp.criterion, Discounted) and self._has_no_exact_zeros(dp_result):
            verdict = check(self.question, lp.criterion, by_residual(dp_result), self.tolerance)
            if verdict.tight and verdict.failure is None:
                return verdict
        if not isfinite(lp.comm.sum(dp_result.values)):
            return Verdict.failed(Proof("optimal"), self.question.sign, "a value is not finite", Refusal.POLICY)
        if candidate.policy is None:
            proofs = without_limits(lp, dp_result, self.tolerance * lp.size_at_start(dp_result.values), self.tolerance)
        else:
            proofs = with_limits(lp, candidate.policy, candidate.prices, dp_result, self.tolerance, candidate.guesses)
        return best_verdict(self.question, lp.criterion, proofs, self.tolerance)

    def _has_no_exact_zeros(self, dp_result: DPResult) -> bool:
        """Whether the policy earns in every state, so that no value is left to be set to exactly 0."""
        return self.lp.comm.all(self.lp.pricing.reward([1.0])[dp_result.rule.pairs])


def undefined_ratio(verdict: Verdict) -> UnsupportedError:
    """The error for a policy that seems best only because a ratio has no value under it."""
    return UnsupportedError(
        f"Under the policy that seems best, {verdict.failure}. Add a limit that keeps that part within bounds, such as "
        "a floor above 0 on the denominator."
    )


def best_verdict(question: Question, criterion: Criterion, proofs: Iterable[Proof], tolerance: float) -> Verdict:
    """The verdict on the first of these proofs that is tight, or else on the one that comes nearest."""
    verdicts = []
    for proof in proofs:
        verdict = check(question, criterion, proof, tolerance)
        if verdict.tight and verdict.failure is None:
            return verdict
        verdicts.append(verdict)
    return min(reversed(verdicts), key=lambda verdict: (verdict.failure is not None, verdict.certificate.gap))


def check_policy(question: Question, criterion: Criterion, policy: AnyPolicy) -> Verdict:
    """Proves what a solver's policy earns, and that it meets the limits. The certificate has no bound yet."""
    return best_verdict(question, criterion, of_policy(question, criterion, policy), DEFAULT)


def with_solver_bound(verdict: Verdict, sign: int, bound: float) -> Verdict:
    """The verdict of `check_policy`, with the solver's bound."""
    known = verdict.certificate
    gap = max(sign * (bound - verdict.objective), known.gap)
    return replace(
        verdict, certificate=Certificate.around(verdict.objective, sign, gap, known.gap, known.value_error, "solver")
    )


def dual_bound(
    lp: OccupancyLP, objective_weight: float, prices: Floats, dp_result: DPResult, goal: float
) -> tuple[float, Proof | None]:
    """The checker's Lagrangian bound on ``objective_weight`` times the objective, with its proof.

    With a weight of 0, a negative bound is a Farkas certificate: no policy meets the limits. If the LP omits
    policies with an infinite total, it speaks only of those whose objective is finite.
    """
    if lp.reduction.omits_policies and not objective_weight and lp.question.objective.terms:
        # A further limit, an equality that has no price, asks only that the objective's total be finite.
        limits = {**lp.question.limits, "finite objective": lp.question.objective == 0}
        lp, prices = lp.answering(replace(lp.question, limits=limits)), np.append(prices, 0.0)
    found: list[tuple[float, Proof | None]] = [(inf, None)]
    for proof in lagrangian_bounds(lp, objective_weight, prices, dp_result, goal):
        with suppress(ProofError), np.errstate(all="ignore"):
            problem = Problem(lp.question, lp.criterion, proof, Arithmetic())
            found.append((float(lagrangian_bound(problem, int(objective_weight))), proof))
    return min(found, key=lambda bounded: bounded[0])


def negligible_gap_of(question: Question, criterion: Criterion, proof: Proof, earning: bool = False) -> float:
    """The gap that the checker passes for this question even if the objective is 0."""
    return float(negligible_gap(Problem(question, criterion, proof, Arithmetic()), earning))
