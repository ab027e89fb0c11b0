"""What `check` found."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lpmdp.robust.results import RobustSolution
from lpmdp.solution import Solution
from lpmdp.solution.evidence import estimate_only
from lpmdp.solution.page import Page, Table, counted, figure, named
from lpmdp.solution.plain_data import jsonable
from lpmdp.solution.printed import Printed
from lpmdp.solution.reach import unreached_labels
from lpmdp.solution.summary import name_start

_MOST_SHOWN = 10


class Mistake(NamedTuple):
    """A state in which the policy's action is not optimal.

    Attributes
    ----------
    action, best
        What the policy plays, or the costliest part of its mix, and an optimal action.
    loss
        What it loses on each visit. For tied actions that loop and never collect, all that is lost from there.
    cost
        The loss times the policy's visits from the start: its part in the regret.
    """

    state: Hashable
    action: Hashable
    best: Hashable
    loss: float
    cost: float
    period: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Report(Printed):
    """An answer's grade. It is true if `ok`. What was not given to be graded is ``None``.

    Attributes
    ----------
    solution
        The certified optimum.
    regret
        What the policy loses from the start. It is negative only if the policy breaks a limit, and NaN if float64
        cannot measure it.
    value_error, worst_state
        The largest absolute error in the values or the Q-table, and where it is.
    wrong_values
        How many states have an error beyond the tolerance.
    hidden_state
        One of those, if the largest error is not: a state whose own values are small.
    mistakes
        The costliest first. With limits no action is wrong on its own, so there are none.
    broken
        What the policy uses of each limit that it breaks.
    falls_short
        Whether the policy loses more than the tolerance from any state, or with limits from the start.
    unproven
        In how many states float64 can prove neither that the answer is within the tolerance nor that it is not.
    """

    solution: Solution
    regret: float | None = None
    value_error: float | None = None
    worst_state: Hashable = None
    wrong_values: int = 0
    hidden_state: Hashable = None
    mistakes: Sequence[Mistake] = field(default_factory=list)
    broken: Mapping[str, Any] = field(default_factory=dict)
    falls_short: bool = False
    unproven: int = 0

    @property
    def ok(self) -> bool:
        """Whether all that was given is proven optimal, within the tolerance."""
        return not (self.wrong_values or self.falls_short or self.broken or self.unproven)

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data that is valid JSON."""
        names = ("regret", "value_error", "worst_state", "wrong_values", "broken", "unproven")
        record = {"ok": self.ok, "objective": self.solution.objective} | {name: getattr(self, name) for name in names}
        return dict(jsonable(record | {"mistakes": [mistake._asdict() for mistake in self.mistakes]}))

    def _page(self) -> Page:
        solution = self.solution
        start = name_start(solution.mdp, solution.start)
        wrong = self.wrong_values or self.falls_short or self.broken
        verdict = "Optimal" if self.ok else "Not optimal" if wrong else "Not proven optimal"
        best = "The best that was found" if solution.certificate.kind == "bounds" else "The optimum"
        robust = f", at worst over {solution.models.uncertainty}" if isinstance(solution, RobustSolution) else ""
        head = [f"{verdict}. {best} is {figure(solution.objective)} from {start}{robust}."]
        if self.regret is not None and np.isnan(self.regret):
            head.append("Regret: unknown. The policy lasts too long, or mixes too slowly, for float64 to measure it.")
        elif self.regret is not None:
            lost = self.falls_short or self.broken or self.unproven
            head.append(f"Regret: {figure(self.regret) if lost else 'none'} from the start.")
        if self.unproven and not wrong and solution.certificate.kind == "bounds":
            head.append(
                f"No better answer was found, but only one beyond {figure(solution.certificate.bound)} is ruled out."
            )
        elif self.unproven and not wrong:
            head.append(
                f"In {counted(self.unproven, 'state')} the proven errors are too wide to tell. Raise the tolerance, or "
                "check under Discounted(...) or Horizon(periods)."
            )
        states, from_start = solution.mdp.states, solution.limits or solution.question.ratio
        if self.value_error is not None:
            where = "at the start" if from_start else f"in state {named(states.tidy(self.worst_state))}"
            head.append(f"Largest value error: {figure(self.value_error, 3)} {where}.")
        if self.wrong_values and not from_start:
            hidden = states.tidy(self.hidden_state)
            example = "" if hidden is None else f", such as {named(hidden)}, on its own scale"
            head.append(f"The values are beyond the tolerance in {counted(self.wrong_values, 'state')}{example}.")
        for name, used in self.broken.items():
            listed = ", ".join(map(figure, np.atleast_1d(used)))
            head.append(f"It breaks the limit {name!r} ({solution.question.limits[name]}) with {listed}.")
        head += unreached_labels(solution.question, solution.criterion)
        return Page([head + ([] if robust else estimate_only(solution.mdp)), self._mistakes()])

    def _mistakes(self) -> list[str | Table]:
        if not self.mistakes:
            return []
        mdp = self.solution.mdp
        rows = [
            [
                named(mdp.states.tidy(m.state)),
                "" if m.period is None else str(m.period),
                named(mdp.actions.tidy(m.action)),
                named(mdp.actions.tidy(m.best)),
                figure(m.loss, 4),
                figure(m.cost, 4),
            ]
            for m in self.mistakes[:_MOST_SHOWN]
        ]
        title = f"{counted(len(self.mistakes), 'wrong action')}, the costliest first"
        return [title, Table(["state", "period", "plays", "should play", "loss per visit", "regret"], rows, 4)]
