"""Runs one method, and has its candidates certified."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from lpmdp.certify import Certifier
from lpmdp.constrained.column_generation import by_column_generation
from lpmdp.constrained.warm_start import WarmStart
from lpmdp.criteria import Criterion
from lpmdp.dp.stopping import StoppingRule
from lpmdp.driver.options import LP_METHODS, first_guess
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError
from lpmdp.formulations import formulation_of
from lpmdp.methods.dynamic_programming import by_dynamic_programming
from lpmdp.methods.whole_lp import WholeLP
from lpmdp.monitor import Monitor
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats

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
        error.bounds = UNKNOWN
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
    lp = formulation_of(criterion).pose(question, question.limits)
    method = stopping.method
    whole_lp = None
    guess = WarmStart() if initial is None else first_guess(question, lp, initial)
    if method in LP_METHODS:
        whole_lp = WholeLP(question, lp, method.removesuffix("_lp"), warm_start)
        candidates = whole_lp.candidates(stopping, guess)
    elif question.limits:
        method, candidates = "column_generation", by_column_generation(lp, stopping.tolerance, guess)
    else:
        method, candidates = lp.method_name(method), by_dynamic_programming(lp, stopping, guess.dp_result)
    monitor.bounds = UNKNOWN
    try:
        verdict = Certifier(question, criterion, lp, stopping.tolerance).first(candidates)
    except ConvergenceError as error:
        if error.bounds == UNKNOWN:
            error.bounds = in_users_sense(question, *np.add(monitor.bounds, lp.constants[0]))
        raise
    except InfeasibleError as error:
        if lp.ban is not None:  # the proof assumed the presolved limits, so they belong to the clash
            error.clash = tuple(name for name in question.limits if name in (*error.clash, *lp.ban.names))
        if lp.omits_policies and question.objective.terms:
            # The LP has only the policies with finite totals. Without the objective, this raises if no policy at all
            # meets the limits.
            with auxiliary_solve():
                answer(replace(question, objective=Quantity({})), criterion, replace(stopping, method="auto"), monitor)
            raise UnboundedError(
                f"Every policy that meets the limits may go on for ever, with an infinite total of "
                f"{question.objective}. Loosen the limits, or use Average(), Discounted(...) or Horizon(periods)."
            ) from None
        raise
    repair = verdict.candidate.repair
    stats = Stats(monitor.seconds, tuple(monitor.errors), () if repair is None else (repair,))
    return Solution(question, criterion, lp, verdict, method, stats, None if whole_lp is None else whole_lp.result)
