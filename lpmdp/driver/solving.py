"""From a question to a certified solution."""

from dataclasses import replace
from typing import Any

from lpmdp.certify import Certifier
from lpmdp.criteria import Criterion
from lpmdp.dp.search import Search
from lpmdp.driver.options import LP_METHODS, first_plan, require_criterion, search_for
from lpmdp.errors import ConvergenceError, InfeasibleError, ModelError, UnboundedError
from lpmdp.methods.columns import by_columns
from lpmdp.methods.dynamic import by_dynamic_programming
from lpmdp.methods.whole import LinearProgram
from lpmdp.model import MDP
from lpmdp.quantities import Limits, Quantity
from lpmdp.question import Question, ask
from lpmdp.solution import Solution, Stats
from lpmdp.tolerances import DEFAULT
from lpmdp.watch import Watch


def solve(
    mdp: MDP,
    criterion: Criterion,
    *,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    limits: Limits | None = (),
    start: Any = None,
    method: str = "auto",
    deterministic: bool = False,
    warm_start: bool = True,
    initial: Any = None,
    sweeps: int | None = None,
    tolerance: float = DEFAULT,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Solution:
    """The best policy within the limits, certified on the model, or an error that says why there is none.

    Parameters
    ----------
    maximize, minimize
        The objective. By default ``"reward"`` is maximised, or else ``"cost"`` is minimised.
    limits
        A list such as ``[expected("downtime") <= 1.5]``, or a mapping that names them. They hold from ``start``.
    start
        Overrides the model's start.
    method
        ``"auto"`` takes the fastest route. ``"primal_lp"`` and ``"dual_lp"`` have HiGHS solve the whole LP.
        Without limits there are also ``"value_iteration"``, ``"gauss_seidel"``, ``"policy_iteration"`` and
        ``"modified_policy_iteration"``.
    deterministic
        Allows only one action in each state. With limits this is a mixed-integer program, and can be slow.
    warm_start
        Whether the LP methods hand HiGHS a starting basis from dynamic programming.
    initial
        A first guess: values, a policy or an earlier solution.
    sweeps
        How many sweeps modified policy iteration gives each policy; 20 by default.
    tolerance
        The error allowed in the values, relative to the largest, and in the objective, relative to its own size.
    time_limit
        Seconds after which a `ConvergenceError` is raised.
    progress
        Whether to show the falling error bound. By default a long solve does so on a terminal.

    Examples
    --------
    >>> from lpmdp import Discounted, expected
    >>> mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4], metrics={"risk": [0, 1]}, start=0)
    >>> plan = solve(mdp, Discounted(0.5), limits=[expected("risk") <= 0.5])
    >>> round(plan.objective, 9), plan.policy[0], round(plan.limits["risk"].price, 9)
    (3.5, {0: 0.75, 1: 0.25}, 3.0)
    """
    question = pose(mdp, criterion, maximize, minimize, limits, start)
    search = search_for(question, method, tolerance, sweeps, time_limit)
    with Watch(time_limit, progress) as watch:
        try:
            return answer(question, criterion, search, watch, warm_start, initial)
        except ConvergenceError as error:
            if error.bounds == (-float("inf"), float("inf")):
                low, high = watch.bounds
                error.bounds = (low, high) if question.sign > 0 else (-high, -low)
            raise


def pose(
    mdp: MDP,
    criterion: Criterion,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    limits: Limits | None = (),
    start: Any = None,
) -> Question:
    """The question that these arguments describe, if it is a complete one."""
    question = ask(mdp, maximize, minimize, limits, start)
    require_criterion(criterion)
    if question.limits and start is None and not mdp.has_start and criterion.needs_start(mdp):
        raise ModelError(
            "Limits hold from the start only, and neither the model nor the question gives one. "
            f"Pass start=, such as start={mdp.states[0]!r}, or a probability for each state."
        )
    return question


def answer(
    question: Question, criterion: Criterion, search: Search, watch: Watch, warm_start: bool = True, initial: Any = None
) -> Solution:
    """Runs one method, and has its candidates certified."""
    process, method, lp = criterion.pose(question), search.method, None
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
                f"Every policy that meets the limits may go on for ever, with an infinite total of {question.objective}. "
                "Loosen the limits, or use Average(), Discounted(...) or Horizon(periods)."
            ) from None
        raise
    repair = verdict.candidate.repair
    stats = Stats(watch.seconds, tuple(watch.errors), () if repair is None else (repair,))
    return Solution(question, criterion, process, verdict, method, stats, lp)
