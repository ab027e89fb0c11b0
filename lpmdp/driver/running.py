"""Runs one method, and has its candidates certified."""

from dataclasses import replace
from typing import Any

from lpmdp.certify import Certifier
from lpmdp.criteria import Criterion
from lpmdp.dp.search import Search
from lpmdp.driver.options import LP_METHODS, first_plan
from lpmdp.errors import InfeasibleError, UnboundedError
from lpmdp.methods.columns import by_columns
from lpmdp.methods.dynamic import by_dynamic_programming
from lpmdp.methods.whole import LinearProgram
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.watch import Watch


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
    try:
        verdict = Certifier(question, criterion, process, search.tolerance).first(candidates)
    except InfeasibleError:
        if process.omits_policies and question.objective.terms:
            answer(replace(question, objective=Quantity({})), criterion, replace(search, method="auto"), watch)
            raise UnboundedError(
                f"Every policy that meets the limits may go on for ever, with an infinite total of "
                f"{question.objective}. Loosen the limits, or use Average(), Discounted(...) or Horizon(periods)."
            ) from None
        raise
    repair = verdict.candidate.repair
    stats = Stats(watch.seconds, tuple(watch.errors), () if repair is None else (repair,))
    return Solution(question, criterion, process, verdict, method, stats, lp)
