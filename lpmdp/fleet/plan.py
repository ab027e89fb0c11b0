"""What `solve` returns for a fleet."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.criteria import Criterion
from lpmdp.errors import ModelError
from lpmdp.fleet.allocation import Allocator
from lpmdp.fleet.runs import FleetRuns
from lpmdp.fleet.simulation import Simulator, steps_for
from lpmdp.fleet_question import FleetQuestion
from lpmdp.knapsack import Assignment
from lpmdp.knapsack.problem import overlay
from lpmdp.model import MDP
from lpmdp.model.fleet import Fleet, column_of
from lpmdp.model.names import unknown
from lpmdp.model.periods import row_of
from lpmdp.monitor import Monitor, progress_bar
from lpmdp.pickling import ReadOnlyMapping
from lpmdp.policy import AnyPolicy, MemoryPolicy, Mixture, Policy
from lpmdp.policy.layers import generator
from lpmdp.quantities import EachPeriod, Objective, expected
from lpmdp.solution import Solution, summary
from lpmdp.solution.page import Page, Table, figure, named
from lpmdp.solution.parts import LimitResult, Stats
from lpmdp.solution.printed import Printed
from lpmdp.verify.proof import Proof
from lpmdp.verify.verdict import Certificate

_ACTIONS = 12  # that a summary lists
_READING = "columns", "sheet", "encoding", "decimal"
COLUMNS = "model", "state", "count", "size", "action", "priority"


@dataclass(frozen=True, eq=False, repr=False)
class FleetPlan(Printed):
    """The certified optimum of a fleet whose limits hold in expectation, and a rule that keeps them surely."""

    question: FleetQuestion
    _solution: Solution

    @property
    def fleet(self) -> Fleet:
        return self.question.fleet

    @property
    def criterion(self) -> Criterion:
        return self.question.criterion

    @property
    def objective(self) -> float:
        """The fleet's optimum. No rule does better that keeps the limits, whether surely or in expectation."""
        return self._solution.objective

    @property
    def limits(self) -> Mapping[str, LimitResult]:
        """Each limit's expected use, slack and price. Without a horizon, `each_period` has a mean over the periods."""
        return self._solution.limits

    @property
    def certificate(self) -> Certificate:
        """The proven bound on the optimum, and the errors."""
        return self._solution.certificate

    @property
    def proof(self) -> Proof:
        """The arrays from which `lpmdp.verify` finds the certificate again, given the fleet."""
        return self._solution.proof

    @property
    def stats(self) -> Stats:
        return self._solution.stats

    @cached_property
    def policies(self) -> Mapping[Hashable, AnyPolicy]:
        """A policy for each model. If every unit follows its own, the limits hold in expectation only."""
        models = self.fleet.models
        bounds = pairwise(self.fleet.union.dynamics.offsets[self.fleet.first_states].tolist())
        whole = self._solution.policy
        return ReadOnlyMapping({name: _part(whole, models[name], slice(*own)) for name, own in zip(models, bounds)})

    def measure(self, quantity: Objective | EachPeriod) -> Any:
        """What the fleet is expected to collect of any quantity under the `policies`."""
        return self._solution.measure(self.question.summed(quantity))

    def allocate(
        self,
        units: Any = None,
        period: int = 0,
        *,
        metrics: Sequence[str] = (),
        surely: Sequence[str] | None = None,
        time_limit: float | None = None,
        **reading: Any,
    ) -> Any:
        """The table of units with an ``action`` and a ``priority`` for each, within this period's limits.

        A row with a ``count`` may become one for each action. The priority is what the action gains over the unit's
        cheapest, for each unit of budget; for a unit that takes its cheapest, it is the most that another would gain.

        Parameters
        ----------
        units
            The units as they are now, in any form that `Fleet` takes. By default they are the fleet's own.
        period
            Counted from 0. It matters only under `Horizon`.
        metrics
            Each gets a column, with what the row's units are expected to add to it in this period.
        surely
            The names of the `each_period` limits that must hold in every outcome: by default, all. The others, and
            limits on sums, are charged for at their prices.
        **reading
            ``columns``, ``sheet``, ``encoding`` and ``decimal``, as for `Fleet`. The fleet's own headings need none.

        Raises
        ------
        InfeasibleError
            If no allocation keeps the limits from these states.
        """
        for name in reading.keys() - set(_READING):
            raise unknown("option", name, ["units", "period", "metrics", "surely", "time_limit", *_READING])
        with Monitor(time_limit, progress=False):
            allocator, (table, members) = (
                Allocator(self.question, self._solution, surely),
                self.fleet.read(units, **reading),
            )
            rows = np.flatnonzero(members.count)
            groups, places = members.take(rows).merged()
            allocation = allocator.allocate(groups, period)
            chosen, rows = Assignment(*allocation[:3]).merged(), rows[np.argsort(places, kind="stable")]
            row, entry, count = overlay(members.count[rows].cumsum(), chosen.count.cumsum())
            order = np.argsort(rows[row], kind="stable")
            rows, pairs, count = rows[row[order]], chosen.option[entry[order]], count[order]
            columns: dict[str, Any] = {"count": count} if "count" in table else {}
            columns |= {"action": self._actions(pairs), "priority": allocator.priorities(allocation)[pairs]}
            for name in [metrics] if isinstance(metrics, str) or not np.iterable(metrics) else metrics:
                amounts = self._per_pair(name, period)[pairs] * members.size[rows] * count
                columns[name] = amounts
            return table.with_columns(rows, columns, {*self.fleet.union.metrics, *self.fleet.union.labels})

    def simulate(
        self,
        *,
        episodes: int,
        steps: int | None = None,
        seed: Any = None,
        surely: Sequence[str] | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> FleetRuns:
        """Runs the fleet from its own states, with `allocate` in each period.

        Parameters
        ----------
        steps
            By default the whole `Horizon`; under `Discounted`, until the discount is down to 1e-5; and otherwise 1,000.
        seed
            The same seed and arguments give the same episodes.
        """
        allocator = Allocator(self.question, self._solution, surely)
        simulator = Simulator(allocator, episodes, steps_for(self.criterion, steps), generator(seed))
        with Monitor(time_limit, progress=False), progress_bar(progress, "episode {n} of {total}", episodes) as bar:
            for episode in range(episodes):
                simulator.run(episode)
                bar.update()
        return FleetRuns(self.question, self.objective, simulator.history)

    def to_frame(self) -> Any:
        """A DataFrame with a row for each ``model``, ``state`` and ``action``, and under `Horizon` each ``period``.

        It has the action's ``probability``, the fleet's ``occupancy`` by size, and the ``priced_q`` of one unit.
        """
        import pandas as pd

        fleet, solution, size = self.fleet, self._solution, self.question.total_size
        columns = solution.evaluation.frame_columns()
        states, pairs = columns["state"], np.arange(len(columns["state"])) % fleet.union.n_pairs
        names, codes = fleet.state_names
        columns |= {"state": column_of(names, codes[states]), "action": self._actions(pairs)}
        columns["occupancy"] = size * columns["occupancy"]
        if isinstance(solution.policy, Policy):
            columns["priced_q"] = solution.pair_priced_q.ravel() / size
        return pd.DataFrame({"model": column_of(list(fleet.models), fleet.kinds[states])} | columns)

    def to_dict(self) -> dict[str, Any]:
        """The objective, the limits and the certificate, as plain data that is valid JSON."""
        return self._solution.to_dict(policy=False)

    def _per_pair(self, name: str, period: int) -> Floats:
        self.fleet.require(name)
        if name in COLUMNS:
            raise ModelError(f"The table needs the heading {name!r} for itself. Give the metric another name.")
        self.criterion.accept(self.fleet.union, expected(name))
        return row_of(expected(name).per_pair(self.fleet.union), period)

    def _actions(self, pairs: Ints) -> Any:
        """Their names, or None where the unit's episode has ended."""
        mdp, (names, codes) = self.fleet.union, self.fleet.action_names
        ended = mdp.terminal if (until := self.criterion.ends(mdp)) is None else mdp.terminal | until
        if not ended[mdp.pair_state[pairs]].any():
            return column_of(names, codes[pairs])
        return np.fromiter([*names, None], object)[np.where(ended[mdp.pair_state], -1, codes)[pairs]]

    def _page(self) -> Page:
        solution = self._solution
        head = [
            f"{solution.goal} under {self.criterion}, for {self.fleet.extent}",
            f"Objective: {figure(self.objective)}"
            + ", with the limits held in expectation. allocate keeps those on each period surely."
            * any(limit.each_period for limit in self.question.stated.limits.values()),
        ]
        proof = summary.certificate_section(solution.question, self.certificate, solution.method, self.stats.repairs)
        return Page([head, summary.limits_section(solution.question, self.limits), self._actions_section(), proof])

    def _actions_section(self) -> list[str | Table]:
        mdp, (names, codes) = self.fleet.union, self.fleet.action_names
        flow = self._solution.evaluation.pair_occupancy_or_nan.reshape(-1, mdp.n_pairs).sum(axis=0)
        amounts = add_up(codes, flow * ~mdp.terminal[mdp.pair_state], len(names))
        if not amounts.sum() > 0:
            return []
        shown = np.sort(summary.most(amounts, _ACTIONS))
        rows = [[named(names[k]), f"{100 * amounts[k] / amounts.sum():.3g}%"] for k in shown]
        return ["Actions, weighted by size as the criterion sums", Table(["action", "share"], rows)]


def _part(policy: AnyPolicy, model: MDP, pairs: slice) -> Any:
    """A policy of the union, on the model that has these pairs."""
    if isinstance(policy, Policy):
        return Policy.from_pair_probabilities(model, policy.pair_probabilities[..., pairs])
    parts = tuple(_part(part, model, pairs) for part in policy.policies)
    return Mixture(policy.weights, parts) if isinstance(policy, Mixture) else MemoryPolicy(policy.events, parts)
