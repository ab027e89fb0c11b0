"""Solves one question by independent methods, and compares what they say."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any, Literal

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Criterion
from lpmdp.dp.proper import UnboundedRay
from lpmdp.dp.stopping import StoppingRule
from lpmdp.driver.options import LP_METHODS, stopping_rule_for
from lpmdp.driver.solving import pose, solve_question
from lpmdp.errors import ConvergenceError, LpmdpError, UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.model import MDP
from lpmdp.monitor import Monitor
from lpmdp.pickling import ReadOnlyMapping
from lpmdp.quantities import Limits, Quantity
from lpmdp.solution import Solution
from lpmdp.solution.page import Page, Table, figure
from lpmdp.solution.printed import Printed
from lpmdp.tolerances import AGREEMENT, DEFAULT, TERMS

_DP_METHODS = ("policy_iteration", "value_iteration", "gauss_seidel", "modified_policy_iteration")


@dataclass(frozen=True)
class Witness:
    """One method's answer, before any repair.

    Attributes
    ----------
    objective
        Its objective. With limits, dynamic programming gives the price-adjusted bound.
    difference
        Its largest distance from the certified values, or with limits from the certified objective.
    note
        Its repair, or why it has no answer.
    """

    method: str
    verdict: Literal["agrees", "disagrees", "unfinished", "skipped"]
    objective: float | None = None
    difference: float | None = None
    iterations: int | None = None
    seconds: float | None = None
    repaired: bool = False
    note: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Printed):
    """The methods' answers side by side.

    Attributes
    ----------
    solutions
        The certified solution of each method that gave one.
    reference
        The one with the narrowest certificate, which the witnesses are compared with.
    """

    witnesses: tuple[Witness, ...]
    solutions: Mapping[str, Solution]
    reference: Solution

    @property
    def ok(self) -> bool:
        """Whether no witness disagrees, and at least one LP and one other method agree."""
        kinds = {witness.method in LP_METHODS for witness in self.witnesses if witness.verdict == "agrees"}
        return len(kinds) == 2 and all(witness.verdict != "disagrees" for witness in self.witnesses)

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain data that is valid JSON."""
        return {"ok": self.ok, "objective": self.reference.objective, "witnesses": list(map(asdict, self.witnesses))}

    def _page(self) -> Page:
        limited = bool(self.reference.limits)
        rows = []
        for witness in self.witnesses:
            row = [witness.method, witness.verdict + (", repaired" if witness.repaired else "")]
            row += ["" if x is None else figure(x, n) for x, n in ((witness.objective, 10), (witness.difference, 2))]
            row += ["", ""] if witness.seconds is None else [f"{witness.iterations:,}", f"{witness.seconds:.3f}"]
            rows.append(row)
        headings = ["method", "verdict", "objective", "difference" if limited else "largest value difference"]
        verdict = "The methods agree"
        if not self.ok:
            wrong = any(witness.verdict == "disagrees" for witness in self.witnesses)
            verdict = "The methods disagree" if wrong else "Too few methods finished to compare"
        head = f"{verdict}. The certified objective is {figure(self.reference.objective, 10)}."
        notes = ["The LPs' figures are HiGHS's own, before any repair."]
        if limited:
            notes.append("Dynamic programming gives the bound from the price-adjusted reward.")
        notes += [f"{witness.method}: {witness.note}" for witness in self.witnesses if witness.note]
        return Page([[head, Table([*headings, "iterations", "seconds"], rows, 2)], notes])


def cross_check(
    mdp: MDP,
    criterion: Criterion,
    *,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    limits: Limits | None = (),
    start: Any = None,
    warm_start: bool = False,
    tolerance: float = DEFAULT,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> CrossCheck:
    """Compares both LPs, as HiGHS solves them from a cold start, with dynamic programming.

    With limits, dynamic programming solves the price-adjusted reward, and that bound must meet the LPs' objective.
    ``time_limit`` is for each method. A question that has no answer raises, as it does in `solve`.

    Examples
    --------
    >>> from lpmdp import Discounted, gallery
    >>> cross_check(gallery.forest(), Discounted(0.9)).ok
    True
    """
    question, criterion = pose(mdp, criterion, maximize, minimize, limits, start)
    question.require_linear_objective("cross_check")
    stopping_rule_for(question, "auto", tolerance, None, time_limit)
    options: dict[str, Any] = {"tolerance": tolerance, "time_limit": time_limit, "progress": progress}
    solutions: dict[str, Solution] = {}
    failures: dict[str, LpmdpError] = {}
    for method in (*LP_METHODS, *(["auto"] if question.limits else _DP_METHODS)):
        first = solutions.get(_DP_METHODS[0])
        if first is not None and criterion.periods is not None and method not in LP_METHODS:
            solutions[method] = first  # the criterion has one method for all of these
            continue
        try:
            solutions[method] = solve_question(question, criterion, method=method, warm_start=warm_start, **options)
        except (ConvergenceError, UnsupportedError) as error:
            failures[method] = error
    if not solutions:
        raise next(iter(failures.values()))
    reference = min(solutions.values(), key=lambda solution: solution.certificate.gap)
    judge = _Judge(reference, max(AGREEMENT, tolerance))
    witnesses = [judge.solution(solution) for solution in dict.fromkeys(solutions.values())]
    if question.limits:
        witnesses += _lagrangian_witnesses(judge, list(solutions.values()), **options)
    witnesses += [_failed(method, error) for method, error in failures.items()]
    return CrossCheck(tuple(witnesses), ReadOnlyMapping(solutions), reference)


class _Judge:
    """Compares each method's numbers with the reference solution, allowing for that solution's proven error."""

    def __init__(self, reference: Solution, agreement: float):
        self.reference = reference
        question = reference.question
        self._values = None if question.limits else reference.values
        size = reference.evaluation.size_of(question.objective)
        rewards = np.abs(question.objective.per_pair(question.mdp))
        noise = TERMS * float(np.median(rewards[rewards > 0].tolist() or 1))
        self._objective_tolerance = agreement * max(size, abs(reference.objective)) + reference.certificate.gap + noise
        largest = np.abs(reference.values[np.isfinite(reference.values)]).max(initial=0)
        self._value_tolerance = agreement * largest + reference.certificate.value_error + noise

    def solution(self, solution: Solution) -> Witness:
        unrepaired = solution.lp or solution
        stats = solution.stats
        iterations = stats.iterations if solution.lp is None else solution.lp.iterations
        figures = iterations, stats.seconds, bool(stats.repairs), "; ".join(stats.repairs)
        return self.numbers(
            solution.method, unrepaired.objective, unrepaired.values, solution.certificate.gap, *figures
        )

    def numbers(
        self, method: str, objective: float, values: Floats | None, error_bound: float, *figures: Any
    ) -> Witness:
        if not np.isfinite(objective):
            return Witness(method, "disagrees", None, None, *figures)
        difference = abs(objective - self.reference.objective)
        agrees = difference <= self._objective_tolerance + error_bound
        if self._values is not None and values is not None:
            finite = np.isfinite(self._values)
            difference = float(np.abs(values[finite] - self._values[finite]).max())
            agrees = agrees and difference <= self._value_tolerance
        return Witness(method, "agrees" if agrees else "disagrees", objective, difference, *figures)


def _lagrangian_witnesses(
    judge: _Judge, solutions: list[Solution], tolerance: float, time_limit: float | None, progress: bool | None
) -> Iterator[Witness]:
    """Each DP method's Lagrangian bound: its optimum for the priced reward, plus the prices times the bounds."""
    question = judge.reference.question
    lp = formulation_of(judge.reference.criterion).pose(question, question.limits)
    levels = np.array([row.bound for row in lp.rows[1:]]) - lp.constants[1:]
    size = judge.reference.evaluation.size_of(question.objective)
    for method in {lp.pricing.method_name(method): method for method in _DP_METHODS}.values():
        began = perf_counter()
        name = lp.pricing.method_name(method)
        # A ray that breaks even at one solution's prices may gain by rounding. Then the next solution's are tried.
        witness = Witness(name, "skipped", note="At these prices a loop gains for ever, by rounding.")
        for prices in (
            solution._verdict.proof.prices for solution in solutions if solution._verdict.proof.prices is not None
        ):
            priced = float(np.abs(prices * levels).sum())
            accuracy = 0.0 if method == "policy_iteration" else tolerance * (size / (size + priced) if size else 1)
            with suppress(UnboundedRay), Monitor(time_limit, progress) as monitor:
                try:
                    dp_result = lp.pricing.optimise(
                        lp.pricing.reward([1.0, *-prices]), StoppingRule(method, accuracy, final=True)
                    )
                except (ConvergenceError, UnsupportedError) as error:
                    witness = _failed(name, error)
                    break
                bound = float((lp.start * dp_result.values).sum() + prices @ levels + lp.constants[0])
                error_bound = max(accuracy, TERMS) * priced
                witness = judge.numbers(
                    name, question.sign * bound, None, error_bound, len(monitor.errors), perf_counter() - began
                )
                break
        yield witness


def _failed(method: str, error: LpmdpError) -> Witness:
    return Witness(method, "unfinished" if isinstance(error, ConvergenceError) else "skipped", note=str(error))
