"""The Pareto frontier of the objective and one other quantity, traced by `lpmdp.constrained.parametric`."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.constrained.parametric import Curve
from lpmdp.criteria import Criterion
from lpmdp.driver.options import stopping_rule_for
from lpmdp.driver.solving import pose, solve_question
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError
from lpmdp.formulations import formulation_of
from lpmdp.lp.result import Unbounded
from lpmdp.model import MDP
from lpmdp.monitor import Monitor
from lpmdp.quantities import Limits, Quantity, as_quantity
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.solution.evidence import estimate_only
from lpmdp.solution.page import Page, Table, counted, figure, named
from lpmdp.solution.printed import Printed
from lpmdp.solution.reach import unreached_labels
from lpmdp.solution.summary import name_start
from lpmdp.tolerances import DEFAULT

_TOLERANCE = 1e-4  # a tenth of a pixel in a plot
_EXACT_CORNERS = 1000  # by default, up to this many corners are all found
_EXACT_PAIRS = 2000  # on a model with up to this many pairs, counted over all periods
_MOST_SHOWN = 20  # rows of the printed table


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Printed):
    """The best objective at each level of ``against``: a piecewise linear curve.

    Attributes
    ----------
    corners
        ``(level, objective)``, from the best possible level to the best at which the objective is at its optimum.
        The levels rise, or with ``more_is_better`` fall.
    error
        How far the true line may lie beyond the straight pieces between the corners. With 0 none is missing.
    name
        What the limit on ``against`` is called in the solutions.
    solves
        How many runs of dynamic programming found it.
    more_is_better
        Whether a level is a floor on ``against``, and not a cap.
    """

    corners: list[tuple[float, float]]
    error: float
    against: Quantity
    name: str
    criterion: Criterion
    solves: int
    question: Question
    more_is_better: bool = False

    @property
    def relation(self) -> str:
        """How ``against`` stands to a level: ``"<="``, or with ``more_is_better`` ``">="``."""
        return ">=" if self.more_is_better else "<="

    @property
    def slopes(self) -> list[float]:
        """The price of ``against`` between each corner and the next."""
        return [(y - b) / (x - a) for (a, b), (x, y) in pairwise(self.corners)]

    def at(self, level: float, **options: Any) -> Solution:
        """The certified best policy with ``against`` at this level or better. It takes the options of `solve`."""
        limit = self.against >= level if self.more_is_better else self.against <= level
        limits = {**self.question.limits, self.name: limit}
        return solve_question(replace(self.question, limits=limits), self.criterion, **options)

    def to_frame(self) -> Any:
        """A DataFrame with each corner's ``level`` and ``objective``, and the ``slope`` from there on."""
        import pandas as pd

        return pd.DataFrame(self.corners, columns=["level", "objective"]).assign(slope=[*self.slopes, 0.0])

    def to_dict(self) -> dict[str, Any]:
        """The frontier as plain data that is valid JSON."""
        return {
            "maximize" if self.question.sign > 0 else "minimize": str(self.question.objective),
            "against": str(self.against),
            "more_is_better": self.more_is_better,
            "corners": [list(corner) for corner in self.corners],
            "error": self.error,
        }

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"criterion": self.criterion.tabulated(self.question.mdp)}

    def _page(self) -> Page:
        question, count = self.question, len(self.corners)
        slopes = [*map(figure, self.slopes), ""]
        omitted = f"; {_MOST_SHOWN} are shown" if count > _MOST_SHOWN else ""
        shown = np.unique(np.linspace(0, count - 1, min(count, _MOST_SHOWN)).round().astype(int))
        rows = [[*map(figure, self.corners[k]), slopes[k]] for k in shown]
        accuracy = f"within {figure(self.error, 2)} of the true line" if self.error else "exact"
        return Page(
            [
                [
                    f"{'Maximize' if question.sign > 0 else 'Minimize'} {question.objective} against {self.against} "
                    f"under {self.criterion}, from {name_start(question.mdp, question.start)}",
                    f"{'More' if self.more_is_better else 'Less'} {self.against} is taken to be better: "
                    f"each row is the optimum with {self.against} {self.relation} its level",
                    *(f"Subject to {limit}" for limit in question.limits.values()),
                    *unreached_labels(question, self.criterion, [self.against]),
                    *estimate_only(question.mdp)[:1],
                    f"{counted(count, 'corner')}, {accuracy}{omitted}",
                    Table([named(self.against), named(question.objective), "slope from here"], rows, 0),
                ]
            ]
        )


def frontier(
    mdp: MDP,
    criterion: Criterion,
    *,
    against: Quantity | str,
    more_is_better: bool = False,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    limits: Limits | None = (),
    start: Any = None,
    tolerance: float | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Frontier:
    """The best objective at every level of ``against``. Other limits hold throughout.

    Parameters
    ----------
    more_is_better
        By default less of ``against`` is better, as with a cost, and each level is a cap. With ``True`` it is a floor.
    tolerance
        Stops once the line is known to this share of the objective's range; 0 finds every corner. By default a model
        of up to 2,000 pairs gets every corner, up to 1,000 of them, and otherwise the tolerance is 1e-4.

    Examples
    --------
    >>> from lpmdp import Discounted
    >>> mdp = MDP.from_pairs([[1.0]] * 3, [0, 0, 0], [0, 1, 2], [1, 4, 5], metrics={"risk": [0, 1, 3]}, start=0)
    >>> curve = frontier(mdp, Discounted(0.5), against="risk")
    >>> curve.corners, round(curve.at(4).objective, 9)
    ([(0.0, 2.0), (2.0, 8.0), (6.0, 10.0)], 9.0)
    """
    against = as_quantity(against)
    question, criterion = pose(mdp, criterion, maximize, minimize, limits, start, limited=True)
    question.require_linear_objective("frontier")
    stopping_rule_for(question, "auto", tolerance or DEFAULT, None, time_limit)
    name = (against <= 0).name
    while name in question.limits:
        name += " level"
    small = mdp.n_pairs * (criterion.periods or 1) <= _EXACT_PAIRS
    stopping = (_TOLERANCE, _EXACT_CORNERS if small else 0) if tolerance is None else (tolerance, 0)
    direction = -1 if more_is_better else 1  # more of a quantity is less of its negative
    with Monitor(time_limit, progress):
        if question.ratios:  # raises unless the denominators are positive
            solve_question(question, criterion)
        posed = replace(question, limits={**question.limits, name: direction * against <= 0})
        try:
            lp = formulation_of(criterion).pose(posed, question.limits)
        except InfeasibleError:
            solve_question(question, criterion)  # raises an error that says why
            raise
        pool = ColumnPool(lp, proven=True)
        curve = Curve(pool, len(lp.rows) - 2)
        if not curve.feasible():
            solve_question(question, criterion)  # raises an error that says why
            raise ConvergenceError(f"The limits leave no room in which to vary {against}. Loosen them a little.")
        try:
            corners, error = curve.corners(*stopping)
        except Unbounded:
            raise UnboundedError(
                f"The frontier has no end: by looping, a policy can improve {question.objective} or {against} for "
                "ever. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
            ) from None
    objective_constant, level_constant = map(float, lp.constants[[0, -1]])
    points = [
        (direction * (c.level + level_constant) + 0.0, question.sign * (c.objective + objective_constant) + 0.0)
        for c in corners
    ]
    return Frontier(points, error, against, name, criterion, pool.solves, question, bool(more_is_better))
