"""From the flags of ``lpmdp fleet`` to a fleet and its question, and from its plan to what the command shows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lpmdp.cli.files import Files, named_file
from lpmdp.cli.loading import Request, request
from lpmdp.errors import LpmdpError, ModelError
from lpmdp.fleet import FleetPlan, FleetRuns
from lpmdp.fleet.plan import COLUMNS
from lpmdp.model.fleet import Fleet
from lpmdp.model.names import quoted
from lpmdp.solution.page import Page, Table, counted, figure, named

_ACTIONS = 24  # that are listed


def fleet_request(flags: dict[str, Any]) -> Request:
    """The flags for a model apply to each of them."""
    asked: dict[str, Request] = {}
    for name, path in map(named_file, flags["models"]):
        name = name or Path(path).stem
        if name in asked:
            raise ModelError(f"Two models are named {quoted(name)}. Name one, as in NAME={path}.")
        try:
            asked[name] = request(flags | {"file": path, "start": ()})
        except LpmdpError as error:
            error.args = (f"For the model {quoted(name)}: {error}",)
            raise
    (name, first), *others = asked.items()
    for other, own in others:
        if own.criterion != first.criterion:
            raise ModelError(f"The models {quoted(name)} and {quoted(other)} differ in discount. Give --discount G.")
    columns = Files(flags | {"file": flags["units"], "sheet": (), "column": ()}).columns("units_columns")
    reading = {"columns": columns, "sheet": flags["units_sheet"], "decimal": flags["decimal"]}
    if flags["encoding"]:
        reading["encoding"] = flags["encoding"]
    fleet = Fleet({name: own.mdp for name, own in asked.items()}, flags["units"], **reading)
    return Request(fleet, first.criterion, first.question)


@dataclass(frozen=True)
class FleetAnswer:
    """A plan, its allocation for the first period with a column for each of ``metrics``, and perhaps its runs."""

    plan: FleetPlan
    work: Any
    metrics: list[str]
    runs: FleetRuns | None

    @classmethod
    def of(cls, plan: FleetPlan, flags: dict[str, Any], episodes: int | None) -> "FleetAnswer":
        limits = plan.question.stated.limits.values()
        metrics = list(dict.fromkeys(name for limit in limits for name in limit.quantity.metrics))
        metrics = [name for name in metrics if name not in COLUMNS]
        surely = [name for name in flags["surely"] if name] if flags["surely"] else None
        options = {"surely": surely, "time_limit": flags["time_limit"]}
        work = plan.allocate(metrics=metrics, **options)
        if episodes is None:
            return cls(plan, work, metrics, None)
        runs = plan.simulate(episodes=episodes, steps=flags["steps"], seed=flags["seed"] or 0, **options)
        return cls(plan, work, metrics, runs)

    def to_frame(self) -> Any:
        return self.work

    def summary(self) -> dict[str, Any]:
        """As plain data, without the list of units."""
        record = self.plan.to_dict() | {"actions": self._by_action()}
        if (runs := self.runs) is not None:
            objective = self.plan.question.stated.stated_objective
            record["simulation"] = {
                "mean": runs.mean(objective),
                "standard_error": runs.standard_error(objective),
                **{name: getattr(runs, name) for name in ("episodes", "steps", "distance", "distance_error")},
            }
        return record

    def __str__(self) -> str:
        totals = self._by_action()
        rows = [
            [named(own["action"]), f"{own['units']:,}", *(figure(own["metrics"][name]) for name in self.metrics)]
            for own in totals[:_ACTIONS]
        ]
        every = f"{sum(own['units'] for own in totals):,}", *(figure(self.work[name].sum()) for name in self.metrics)
        rest = [["and " + counted(len(totals) - _ACTIONS, "other"), *[""] * len(every)]] * (len(totals) > _ACTIONS)
        table = Table(["action", "units", *map(named, self.metrics)], [*rows, *rest, ["(all)", *every]])
        parts = self.plan, Page([["Allocation for the first period", table]]).text(), self.runs
        return "\n\n".join(str(part) for part in parts if part is not None)

    def _by_action(self) -> list[dict[str, Any]]:
        work = self.work.assign(action=self.work["action"].astype(object).fillna("(ended)"))
        heading = self.plan.fleet.count_heading
        return [
            {
                "action": action,
                "units": len(own) if heading is None else int(own[heading].sum()),
                "metrics": {name: float(own[name].sum()) for name in self.metrics},
            }
            for action, own in work.groupby("action", sort=False)
        ]
