"""Solves a model that is distributed over several ranks, with the same methods and certifier as on one machine."""

from dataclasses import replace
from typing import Any

from lpmdp.criteria import Discounted, Horizon, require_criterion
from lpmdp.distributed.model import Model
from lpmdp.distributed.ranks import Ranks
from lpmdp.distributed.result import Solution, require_expected
from lpmdp.distributed.world import world
from lpmdp.driver.options import LP_METHODS, stopping_rule_for
from lpmdp.driver.solving import solve_question
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.monitor import Monitor
from lpmdp.quantities import Limits, Quantity
from lpmdp.question import Question, ask
from lpmdp.solution import Solution as Whole
from lpmdp.tolerances import DEFAULT


def solve(
    model: Model,
    criterion: Discounted | Horizon,
    *,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    limits: Limits | None = (),
    start: Any = None,
    method: str = "auto",
    sweeps: int | None = None,
    tolerance: float = DEFAULT,
    time_limit: float | None = None,
    progress: bool | None = None,
    occupancy: bool = True,
    **others: Any,
) -> Solution:
    """The best policy within the limits, certified as by `lpmdp.solve`, whose arguments these are.

    Every rank must ask the same question. All of them return, or all raise the same error.

    Parameters
    ----------
    criterion
        `Discounted` or `Horizon`. Terminal values may be given for all states or for this rank's.
    start
        A state, a set, a ``{state: probability}`` mapping, a function of the state, or an array over all states or
        over this rank's. By default it is uniform over the states that are not terminal; limits need a stated one.
    method
        ``"auto"``, or without limits any method of dynamic programming.
    occupancy
        Whether to find the occupancy, which takes one more linear solve.
    """
    ranks = world()
    ranks.each("solve()", lambda: _require_supported(model, criterion, method, others))
    piece, first = model.piece, model.start_vector(start)

    def pose() -> tuple[Question, Discounted | Horizon] | None:
        if piece is None:
            return None
        question, own = replace(ask(piece, maximize, minimize, limits), start=first), _for_rank(model, criterion)
        for ratio in question.ratios.values():
            raise UnsupportedError(
                f"On several ranks there are no ratios. Limit a difference such as {ratio.excess(0.95)}, or use "
                "lpmdp.solve."
            )
        for quantity in (question.objective, *(limit.quantity for limit in question.limits.values())):
            require_expected(piece, own, quantity)
        stopping_rule_for(question, method, tolerance, sweeps, time_limit)
        if question.limits and start is None:
            raise ModelError("Limits hold from the start only. Pass start=, such as start=0.")
        return question, own

    posed = ranks.each("checking the question", pose)
    settings = method, sweeps, tolerance, time_limit, bool(occupancy)
    ranks.agree("the question", posed and (*_wording(*posed), *settings))

    def work(posed: tuple[Question, Discounted | Horizon]) -> Whole:
        comm, clock = posed[0].mdp.dynamics.comm, Monitor(time_limit)
        if isinstance(comm, Ranks):
            comm.clock = clock
        try:
            return solve_question(
                *posed,
                method,
                sweeps=sweeps,
                tolerance=tolerance,
                time_limit=time_limit if comm.size == 1 else None,
                progress=progress if comm.rank == 0 else False,
            )
        finally:
            clock.time_limit = float("inf")

    return Solution(model, criterion, ranks.in_step("solving", posed, work), occupancy)


def _require_supported(model: object, criterion: object, method: str, others: dict[str, Any]) -> None:
    if not isinstance(model, Model):
        raise ModelError(
            f"Expected a distributed Model, but got {type(model).__name__}. Make one with lpmdp.distributed.build or "
            "read, or use lpmdp.solve on one machine."
        )
    require_criterion(criterion)
    if not isinstance(criterion, Discounted | Horizon):
        raise UnsupportedError(
            f"{criterion} needs searches through the whole model, which no rank holds. "
            "Use Discounted(...) or Horizon(periods), or lpmdp.solve on one machine."
        )
    if method in LP_METHODS:
        raise UnsupportedError(f"The method {method!r} builds the whole LP, which no rank can hold. Use 'auto'.")
    for name in others:
        raise UnsupportedError(f"On several ranks there is no option {name!r}. Leave it out, or use lpmdp.solve.")


def _for_rank(model: Model, criterion: Discounted | Horizon) -> Discounted | Horizon:
    if isinstance(criterion, Discounted) or not criterion.terminal_values:
        return criterion
    given = criterion.terminal_values.items()
    own = {name: model.own_values(values, f"the terminal values of {name!r}") for name, values in given}
    return replace(criterion, terminal_values=own)


def _wording(question: Question, criterion: Discounted | Horizon) -> tuple[Any, ...]:
    """All that the ranks' questions must have in common, to the last digit."""
    rows = [
        (row.quantity.terms, row.quantity.constant, row.period, row.side, row.bound, row.name)
        for row in question.rows(criterion.periods)
    ]
    return repr(criterion), list(getattr(criterion, "terminal_values", None) or ()), question.sign, rows
