"""Runs one method, and has its candidates certified."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from lpmdp.certify import Certifier
from lpmdp.constrained.warm_start import WarmStart
from lpmdp.criteria import Criterion
from lpmdp.dp.stopping import StoppingRule
from lpmdp.driver.options import LP_METHODS, first_guess
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError
from lpmdp.formulations import formulation_of
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.methods.dynamic_programming import by_dynamic_programming
from lpmdp.monitor import Monitor, report
from lpmdp.proof.optimality import infeasible_by_graph, outline_of
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.verify.check import check

UNKNOWN = (-inf, inf)


def in_users_sense(question: Question, low: float, high: float) -> tuple[float, float]:
    """Converts bounds on the maximised objective to bounds on the user's, which may be minimised."""
    return (float(low), float(high)) if question.sign > 0 else (-float(high), -float(low))


@contextmanager
def auxiliary_solve() -> Iterator[None]:
    """For an auxiliary solve with another objective: keeps its bounds out of the error that the user gets."""
    try:
        yield
    except ConvergenceError as error:
        error.bounds, error.solution = UNKNOWN, None
        raise


def answer(
    question: Question,
    criterion: Criterion,
    stopping: StoppingRule,
    monitor: Monitor,
    warm_start: bool = True,
    initial: Any = None,
) -> Solution:
    """Solves by ``stopping.method``. An `InfeasibleError` from here is proven, but not yet explained."""
    lp = _posed(question, criterion, stopping.tolerance)
    method = stopping.method
    whole_lp = None
    guess = WarmStart() if initial is None else first_guess(question, lp, initial)
    if criterion.periods and not question.limits and method not in LP_METHODS and lp.product.copies == 1:
        # The checker's own pass is backward induction, so nothing need be proposed.
        verdict = check(question, criterion, outline_of(lp), stopping.tolerance)
        if verdict.failure is None and verdict.tight:
            report(verdict.certificate.gap)
            return Solution(
                question,
                criterion,
                verdict,
                lp.pricing.method_name(method),
                Stats(monitor.seconds, tuple(monitor.errors)),
            )
    if method in LP_METHODS:
        from lpmdp.methods.whole_lp import WholeLP

        whole_lp = WholeLP(question, lp, method.removesuffix("_lp"), warm_start)
        candidates = whole_lp.candidates(stopping, guess)
    elif question.limits:
        from lpmdp.constrained.column_generation import by_column_generation

        method, candidates = "column_generation", by_column_generation(lp, stopping.tolerance, guess)
    else:
        method, candidates = lp.pricing.method_name(method), by_dynamic_programming(lp, stopping, guess.dp_result)
    monitor.bounds = UNKNOWN
    try:
        candidate, verdict = Certifier(lp, stopping.tolerance).first(candidates)
    except ConvergenceError as error:
        if error.bounds == UNKNOWN:
            error.bounds = in_users_sense(question, *np.add(monitor.bounds, lp.constants[0]))
        raise
    except InfeasibleError as error:
        if lp.ban is not None:  # the proof assumed the presolved limits, so they belong to the clash
            error.clash = tuple(name for name in question.limits if name in (*error.clash, *lp.ban.names))
        if lp.reduction.omits_policies and question.objective.terms:
            # The LP has only the policies with finite totals. Without the objective, this raises if no policy at all
            # meets the limits.
            with auxiliary_solve():
                answer(replace(question, objective=Quantity({})), criterion, replace(stopping, method="auto"), monitor)
            raise UnboundedError(
                f"Every policy that meets the limits may go on for ever, with an infinite total of "
                f"{question.objective}. Loosen the limits, or use Average(), Discounted(...) or Horizon(periods)."
            ) from None
        raise
    repair = candidate.repair
    stats = Stats(monitor.seconds, tuple(monitor.errors), () if repair is None else (repair,))
    return Solution(
        question,
        criterion,
        verdict,
        method,
        stats,
        None if whole_lp is None else whole_lp.result,
        _candidate=candidate._replace(policy=None),
    )


def _posed(question: Question, criterion: Criterion, tolerance: float) -> OccupancyLP:
    """The question's LP. If the graph shows that it has no policy, the checker must agree."""
    try:
        return formulation_of(criterion).pose(question, question.limits)
    except InfeasibleError as error:
        verdict = check(question, criterion, infeasible_by_graph(question, criterion), tolerance)
        if verdict.failure is not None:
            raise ConvergenceError(
                f"It seems that no policy will do, but {verdict.failure}. Loosen the limits a little."
            ) from error
        error.proof = verdict.proof
        raise
