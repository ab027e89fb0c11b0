"""Runs one method, and has its candidates certified."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from lpmdp.certify import Certifier
from lpmdp.criteria import Criterion
from lpmdp.dp.search import Search
from lpmdp.driver.options import LP_METHODS, first_plan
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError
from lpmdp.methods.columns import by_columns
from lpmdp.methods.dynamic import by_dynamic_programming
from lpmdp.methods.whole import LinearProgram
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.watch import Watch

UNKNOWN = (-inf, inf)


def in_users_sense(question: Question, low: float, high: float) -> tuple[float, float]:
    """Bounds on the objective as it is maximised, as bounds on the objective."""
    return (float(low), float(high)) if question.sign > 0 else (-float(high), -float(low))


@contextmanager
def side_question() -> Iterator[None]:
    """Keeps the bounds on another objective out of the error that the user gets."""
    try:
        yield
    except ConvergenceError as error:
        error.bounds = UNKNOWN
        raise


def answer(
    question: Question, criterion: Criterion, search: Search, watch: Watch, warm_start: bool = True, initial: Any = None
) -> Solution:
    """The solution by the search's method. An `InfeasibleError` is proven, but not yet explained."""
    process, method, lp = criterion.pose(question, question.limits), search.method, None
    guess = None if initial is None else first_plan(question, process, initial)
    if method in LP_METHODS:
        lp = LinearProgram(question, process, method.removesuffix("_lp"), warm_start)
        candidates = lp.candidates(search, guess)
    elif question.limits:
        method, candidates = "column_generation", by_columns(process, search.tolerance)
    else:
        method, candidates = process.method_name(method), by_dynamic_programming(process, search, guess)
    watch.bounds = UNKNOWN
    try:
        verdict = Certifier(question, criterion, process, search.tolerance).first(candidates)
    except ConvergenceError as error:
        if error.bounds == UNKNOWN:
            error.bounds = in_users_sense(question, *np.add(watch.bounds, process.constants[0]))
        raise
    except InfeasibleError:
        if process.omits_policies and question.objective.terms:
            with side_question():
                answer(replace(question, objective=Quantity({})), criterion, replace(search, method="auto"), watch)
            raise UnboundedError(
                f"Every policy that meets the limits may go on for ever, with an infinite total of "
                f"{question.objective}. Loosen the limits, or use Average(), Discounted(...) or Horizon(periods)."
            ) from None
        raise
    repair = verdict.candidate.repair
    stats = Stats(watch.seconds, tuple(watch.errors), () if repair is None else (repair,))
    return Solution(question, criterion, process, verdict, method, stats, lp)
