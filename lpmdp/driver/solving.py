"""From a question to a certified solution."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from lpmdp.criteria import Criterion, criterion_for
from lpmdp.dp.stopping import StoppingRule
from lpmdp.driver.options import stopping_rule_for
from lpmdp.driver.ratios import Dinkelbach, require_no_negative_denominator
from lpmdp.driver.running import answer
from lpmdp.errors import InfeasibleError, ModelError, UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.model import MDP
from lpmdp.model.stages import require_known
from lpmdp.model.uncertainty import Uncertainty
from lpmdp.monitor import Monitor
from lpmdp.proof.alignment import with_origin
from lpmdp.quantities import Limits, Objective
from lpmdp.question import Question, ask
from lpmdp.solution import Solution
from lpmdp.tolerances import DEFAULT

if TYPE_CHECKING:  # they load only for a fleet
    from lpmdp.fleet import FleetPlan
    from lpmdp.model.fleet import Fleet


class _Options(TypedDict, total=False):
    maximize: Objective | None
    minimize: Objective | None
    limits: Limits | None
    start: Any
    uncertainty: Uncertainty | None
    method: str
    deterministic: bool
    warm_start: bool
    initial: Any
    sweeps: int | None
    tolerance: float
    time_limit: float | None
    progress: bool | None


@overload
def solve(mdp: MDP, criterion: Criterion, **options: Unpack[_Options]) -> Solution: ...


@overload
def solve(mdp: "Fleet", criterion: Criterion, **options: Unpack[_Options]) -> "FleetPlan": ...


def solve(
    mdp: "MDP | Fleet",
    criterion: Criterion,
    *,
    maximize: Objective | None = None,
    minimize: Objective | None = None,
    limits: Limits | None = (),
    start: Any = None,
    uncertainty: Uncertainty | None = None,
    method: str = "auto",
    deterministic: bool = False,
    warm_start: bool = True,
    initial: Any = None,
    sweeps: int | None = None,
    tolerance: float = DEFAULT,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> "Solution | FleetPlan":
    """The best policy within the limits, certified on the model, or an error that says why there is none.

    Parameters
    ----------
    mdp
        A model, or a `Fleet`, for which it returns a `FleetPlan`.
    maximize, minimize
        The objective, which may be a ratio. By default ``"reward"`` is maximised, or else ``"cost"`` is minimised.
    limits
        A list such as ``[expected("downtime") <= 1.5]``, or a mapping that names them. They hold from ``start``.
    start
        Overrides the model's start.
    uncertainty
        A set of models: `L1`, `Intervals` or `Confidence`, and by default the model's own intervals. The objective is
        then the worst case over the set, and the limits hold on every model of it.
    method
        ``"auto"`` takes the fastest route. ``"primal_lp"`` and ``"dual_lp"`` have HiGHS solve the whole LP.
        Without limits there are also ``"value_iteration"``, ``"gauss_seidel"``, ``"policy_iteration"`` and
        ``"modified_policy_iteration"``.
    deterministic
        Allows only one action in each state and period, and no memory. With limits this takes branch and bound,
        and can be slow. A larger ``tolerance`` ends it sooner, and the error at a ``time_limit`` holds the best policy.
    warm_start
        Whether the LP methods hand HiGHS a starting basis from dynamic programming.
    initial
        A first guess: values, a policy or an earlier solution.
    sweeps
        How many sweeps modified policy iteration gives each policy; 20 by default.
    tolerance
        The error allowed in the objective, relative to its own size. Without limits it also holds for the values,
        relative to the largest.
    time_limit
        Seconds after which a `ConvergenceError` is raised.
    progress
        Whether to show the falling error bound. By default a long solve does so on a terminal.

    Examples
    --------
    >>> from lpmdp import Discounted, expected
    >>> mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4], metrics={"risk": [0, 1]}, start=0)
    >>> solution = solve(mdp, Discounted(0.5), limits=[expected("risk") <= 0.5])
    >>> round(solution.objective, 9), solution.policy[0], round(solution.limits["risk"].price, 9)
    (3.5, {0: 0.75, 1: 0.25}, 3.0)
    """
    options = sweeps, tolerance, time_limit, progress
    if isinstance(mdp, MDP) and (uncertainty := mdp.uncertainty if uncertainty is None else uncertainty) is not None:
        question, criterion = pose(mdp, criterion, maximize, minimize, limits, start, robust=True)
        _refuse_options(
            method=method != "auto", deterministic=deterministic and bool(question.limits), initial=initial is not None
        )
        return _solve_robustly(question, criterion, uncertainty, tolerance, time_limit, progress)
    if isinstance(mdp, MDP):
        question, criterion = pose(mdp, criterion, maximize, minimize, limits, start)
        return solve_question(question, criterion, method, deterministic, warm_start, initial, *options)
    from lpmdp.fleet import FleetPlan
    from lpmdp.fleet_question import ask_fleet

    asked = ask_fleet(mdp, criterion, maximize, minimize, limits, start)
    if uncertainty is not None:
        raise UnsupportedError("A fleet takes no `uncertainty`. Give it each model's solve(mdp, ...).worst_case.")
    if deterministic:
        raise UnsupportedError("Leave out deterministic=True for a fleet: plan.allocate gives each unit one action.")
    initial = initial._solution if isinstance(initial, FleetPlan) else initial
    relaxed = solve_question(asked.relaxed, asked.criterion, method, False, warm_start, initial, *options)
    return FleetPlan(asked, relaxed)


def _refuse_options(**given: bool) -> None:
    for name in filter(given.get, given):
        raise UnsupportedError(f"A worst case over a set of models has a method of its own. Leave out {name}=.")


def _solve_robustly(
    question: Question,
    criterion: Criterion,
    uncertainty: Uncertainty,
    tolerance: float,
    time_limit: float | None,
    progress: bool | None,
) -> Solution:
    from lpmdp.driver.robust import RobustSolver
    from lpmdp.model.model_set import ModelSet

    stopping = stopping_rule_for(question, "auto", tolerance, None, time_limit)
    with Monitor(time_limit, progress) as monitor:
        solver = RobustSolver(question, criterion, ModelSet(question.mdp, uncertainty), stopping, monitor)
        if not question.limits:
            return solver.solve()
        from lpmdp.driver.robust_limits import SafeSolver

        return SafeSolver(solver).solve()


def solve_question(
    question: Question,
    criterion: Criterion,
    method: str = "auto",
    deterministic: bool = False,
    warm_start: bool = True,
    initial: Any = None,
    sweeps: int | None = None,
    tolerance: float = DEFAULT,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Solution:
    """`solve`, once the question has been posed."""
    stopping = stopping_rule_for(question, method, tolerance, sweeps, time_limit)

    def randomised(asked: Question, tolerance: float, earlier: Solution | None = None) -> Solution:
        """The user's method and guess serve the question itself and the rounds for its ratio, but no other."""
        if asked is question:
            return answer(question, criterion, stopping, monitor, warm_start, initial)
        if not (question.ratio and asked.limits is question.limits):
            return answer(asked, criterion, StoppingRule(tolerance=tolerance), monitor)
        rule = replace(stopping, tolerance=tolerance, everywhere=False)
        if earlier is None or (criterion.periods and not asked.limits):
            return answer(asked, criterion, rule, monitor, warm_start, initial)
        return answer(asked, criterion, rule, monitor, warm_start, earlier)

    def linear(asked: Question, tolerance: float, earlier: Solution | None = None) -> Solution:
        if not deterministic:
            return randomised(asked, tolerance, earlier)
        from lpmdp.driver.deterministic import DeterministicSolver

        return DeterministicSolver(criterion, partial(randomised, tolerance=tolerance), tolerance, monitor).solve(asked)

    def solver(asked: Question) -> Solution:
        if asked.ratio:
            return Dinkelbach(asked, criterion, linear, stopping.tolerance).solve()
        return linear(asked, stopping.tolerance)

    with Monitor(time_limit, progress) as monitor:
        try:
            require_no_negative_denominator(question, criterion, randomised)
            return solver(question)
        except InfeasibleError as error:
            whole = error.proof is not None and question.mdp.dynamics.comm.size == 1
            error.proof = with_origin(error.proof, question, criterion) if whole else None
            if not question.limits:
                raise
            from lpmdp.driver.deterministic import DeterministicInfeasibleSet
            from lpmdp.driver.infeasibility import InfeasibleSet

            explainer = DeterministicInfeasibleSet if deterministic else InfeasibleSet
            raise explainer(question, criterion, solver).explain(error) from None


def pose(
    mdp: MDP,
    criterion: Criterion,
    maximize: Objective | None = None,
    minimize: Objective | None = None,
    limits: Limits | None = (),
    start: Any = None,
    limited: bool = False,
    robust: bool = False,
) -> tuple[Question, Criterion]:
    """The question and its criterion, if these arguments describe a whole one.

    ``limited`` says that limits follow, and ``robust`` that the caller heeds a model's intervals.
    """
    question = ask(mdp, maximize, minimize, limits, start)
    if not robust:
        require_known(mdp)
    criterion = criterion_for(mdp, criterion)
    if (
        (question.limits or limited)
        and start is None
        and not mdp.has_start
        and formulation_of(criterion).needs_start(mdp)
    ):
        raise ModelError(
            "Limits hold from the start only, and neither the model nor the question gives one. "
            f"Pass start=, such as start={mdp.states[0]!r}, or a probability for each state."
        )
    return question, criterion
