"""Simulated runs of a fleet, and what they add up to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Average, Discounted, Total, discount_of
from lpmdp.errors import UnsupportedError
from lpmdp.fleet_question import FleetQuestion, require_terms
from lpmdp.quantities import EachPeriod, Event, Limit, Quantity, as_quantity
from lpmdp.solution.page import Page, Table, counted, figure, named
from lpmdp.solution.samples import Samples, standard_error
from lpmdp.tolerances import LIMIT

_NOTICEABLE = 1e-4  # the share of the discounted weight, or of the fleet, beyond which runs count as cut short


class History(NamedTuple):
    """Sums over the units, with a leading axis for the episodes.

    Attributes
    ----------
    by_period
        Each metric and label, in each step.
    once
        Each probability, and each metric's terminal values.
    sizes
        The total size in each step by the name of the state, or with no names if there are many.
    left
        The total size that is still running at the end.
    control
        The `ControlVariate`.
    """

    by_period: Mapping[str, Floats]
    once: Mapping[str | Event, Floats]
    sizes: Floats
    left: Floats
    control: Floats


@dataclass(frozen=True, eq=False, repr=False)
class FleetRuns(Samples):
    """Episodes of a whole fleet under `FleetPlan.allocate`. Every quantity is summed over the units.

    Attributes
    ----------
    bound
        The plan's objective, which no rule can beat in expectation if it keeps the limits.
    """

    question: FleetQuestion
    bound: float
    _history: History

    @property
    def episodes(self) -> int:
        return len(self._history.sizes)

    @property
    def steps(self) -> int:
        return int(self._history.sizes.shape[1])

    def by_period(self, quantity: Quantity | EachPeriod | str) -> Floats:
        """``(episodes, steps)``: what the fleet collects in each period, undiscounted."""
        quantity = quantity.quantity if isinstance(quantity, EachPeriod) else as_quantity(quantity)
        require_terms(self.question.fleet, quantity)
        for event in quantity.events:
            raise UnsupportedError(f"{event} belongs to a whole episode. Use expected({event.label!r}), or totals.")
        total = np.full((self.episodes, self.steps), quantity.constant)
        for name, weight in quantity.metrics.items():
            if name not in self._history.by_period:
                raise UnsupportedError(f"The metric {name!r} is not given for {self.steps} periods. Simulate fewer.")
            total += weight * self._history.by_period[name]
        return total

    def totals(self, quantity: Quantity | str) -> Floats:
        """Each episode's total as the criterion sums it. Under `Average` that is the mean over the steps."""
        quantity, criterion, once = as_quantity(quantity), self.question.criterion, self._history.once
        totals = np.full(self.episodes, quantity.constant)
        for event, weight in quantity.events.items():
            if event not in once:
                raise UnsupportedError(
                    f"The runs have followed only the question's own probabilities, and not {event}. Use "
                    f"expected({event.label!r}), or solve with a limit on it."
                )
            totals += weight * once[event]
        for name, weight in quantity.metrics.items():
            factors = discount_of(getattr(criterion, "discount", 1.0), name) ** np.arange(self.steps + 1.0)
            factors /= self.steps if isinstance(criterion, Average) else 1
            totals += weight * (self.by_period(name) @ factors[:-1] + factors[-1] * once.get(name, 0))
        return totals

    @property
    def distance(self) -> float:
        """How much worse than the `bound` the rule is in expectation.

        A control variate takes out the luck of the moves, so in a large fleet this is far more precise than `mean`.
        """
        return float(self._distances().mean())

    @property
    def distance_error(self) -> float:
        """The standard error of `distance`."""
        return standard_error(self._distances())

    def sizes_by_state(self) -> dict[Any, Floats]:
        """``{state: (episodes, steps)}``: the total size in the states of that name. Empty beyond 24 names."""
        return dict(zip(self.question.fleet.state_names[0], np.moveaxis(self._history.sizes.copy(), -1, 0)))

    def to_frame(self) -> Any:
        """A DataFrame with a row for each ``episode`` and ``period``, and a column for each metric and label."""
        import pandas as pd

        episode, period = np.divmod(np.arange(self.episodes * self.steps), self.steps)
        places = {"episode": episode, "period": period}
        sums = {"total:" * (name in places) + name: sums.ravel() for name, sums in self._history.by_period.items()}
        return pd.DataFrame(places | sums)

    def _page(self) -> Page:
        stated, fleet = self.question.stated, self.question.fleet
        objective, error = stated.stated_objective, self.standard_error(stated.stated_objective)
        head = [
            f"{counted(self.episodes, 'episode')} of {counted(self.steps, 'step')}, for {fleet.extent}",
            f"Mean {named(objective)} under {self.question.criterion}: {figure(self.mean(objective))}"
            + f" (standard error {figure(error, 2)})" * (self.episodes > 1),
            self._cut_short() or self._distance_line(),
        ]
        limits = [self._limit_row(name, limit) for name, limit in stated.limits.items()]
        sums = [[named(n), figure(self.mean(n)), figure(self.standard_error(n), 2)] for n in self._history.by_period]
        return Page(
            [
                head,
                ["Limits", Table(["limit", "bound", "mean", "least", "most", "periods beyond it"], limits)]
                * bool(limits),
                [Table(["total", "mean", "standard error"], sums)] * bool(sums),
            ]
        )

    def _distances(self) -> Floats:
        stated, ratio = self.question.stated, self.question.stated.ratio
        excess = self.totals(ratio.excess(self.bound) if ratio else stated.objective - self.bound)
        unit = (self.mean(ratio.denominator) or np.nan) if ratio else 1
        return stated.sign * (self._history.control - excess) / unit

    def _distance_line(self) -> str:
        def share(amount: float, digits: int) -> str:
            return f"{figure(100 * amount / abs(self.bound), digits)}%" if self.bound else figure(amount, digits)

        spread = f" (standard error {share(self.distance_error, 2)})" * (self.episodes > 1)
        return f"Expected distance from the bound of {figure(self.bound)}: {share(self.distance, 3)}{spread}"

    def _cut_short(self) -> str | None:
        criterion, left = self.question.criterion, self._history.left.mean() / self.question.total_size
        if criterion.periods is not None and self.steps < criterion.periods:
            missing = f"{criterion.periods - self.steps} of the {criterion.periods} periods"
        elif isinstance(criterion, Discounted) and left * criterion.discount**self.steps > _NOTICEABLE:
            missing = f"{100 * criterion.discount**self.steps:.3g}% of the discounted weight"
        elif isinstance(criterion, Total) and left > _NOTICEABLE and self._still_earning():
            missing = f"the future of {100 * left:.3g}% of the fleet"
        else:
            return None
        return f"The steps leave out {missing}, so this does not compare with the bound of {figure(self.bound)}."

    def _still_earning(self) -> bool:
        """Whether the objective grew in the later half of the steps. Units may rest for good in any state."""
        metrics = self.question.stated.objective.metrics
        return any(self.by_period(name)[:, self.steps // 2 :].any() for name in metrics)

    def _limit_row(self, name: str, limit: Limit) -> list[str]:
        bound = "by period" if isinstance(limit.bound, tuple) else figure(float(np.mean(limit.stated_bound)))
        stated = [named(name), f"{limit.relation} {bound}"]
        if not limit.each_period:
            return [*stated, figure(self.mean(limit.ratio or limit.quantity)), "", "", ""]
        used = self.by_period(limit.quantity)
        excess = used - (limit.bound[: self.steps] if isinstance(limit.bound, tuple) else limit.bound)
        excess = {"<=": excess, ">=": -excess, "==": np.abs(excess)}[limit.relation]
        beyond = (excess > LIMIT * np.abs(used).max()).mean()
        return [*stated, *map(figure, (used.mean(), used.min(), used.max())), f"{100 * beyond:.3g}%"]
