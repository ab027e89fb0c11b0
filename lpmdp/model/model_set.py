"""A set of models: what its transitions pay, and the member that has given rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import UnsupportedError
from lpmdp.model.boxes import entries_on
from lpmdp.model.draft import csr
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP, NonstationaryMDP
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.periods import row_of
from lpmdp.model.row_sets import RowSets
from lpmdp.model.stages import stage_of, stages_of
from lpmdp.model.uncertainty import Confidence, Intervals, Uncertainty
from lpmdp.pickling import Picklable, ReadOnlyMapping


class Rows(NamedTuple):
    """A probability for each entry of some `RowSets`, and the targets of those entries."""

    probabilities: Floats
    targets: Ints


class ModelSet(Picklable):
    """The models that differ from ``mdp`` only by taking each row from its set."""

    def __init__(self, mdp: MDP, uncertainty: Uncertainty):
        self.mdp, self.uncertainty = mdp, uncertainty
        if mdp.periods is not None and isinstance(uncertainty, Intervals | Confidence):
            raise UnsupportedError(
                f"The model's transitions change by period, and {type(uncertainty).__name__} bounds just one matrix. "
                "Use L1, or ask about one period's model, mdp.at(period)."
            )
        self.at(0)  # which checks the sets

    @cached_property
    def _sets(self) -> dict[Dynamics, RowSets]:
        stages = {stage.dynamics: stage for stage in stages_of(self.mdp)}
        return {dynamics: RowSets.of(stage, self.uncertainty) for dynamics, stage in stages.items()}

    def at(self, period: int) -> RowSets:
        return self._sets[stage_of(self.mdp, period).dynamics]

    def by_outcome(self, name: str, period: int) -> bool:
        stage = stage_of(self.mdp, period)
        return stage._structure.outcomes is not None and name in stage.outcomes.metrics

    def paid(self, name: str, period: int, absolute: bool = False) -> Floats:
        """What each entry pays of a metric by outcome: the mean of its outcomes, or else that of its pair."""
        stage, sets = stage_of(self.mdp, period), self.at(period)
        outcomes, means = stage.outcomes, row_of(stage.metrics[name], period)
        amounts = row_of(outcomes.metrics[name], period)
        amounts = np.abs(amounts) if absolute else amounts
        if np.array_equal(outcomes.offsets, sets.indptr) and np.array_equal(outcomes.next_state, sets.targets):
            return amounts
        pattern = csr(sets.upper, sets.targets, sets.indptr, stage.n_states)

        def summed(terms: Floats) -> Floats:
            matrix = csr(terms, outcomes.next_state, outcomes.offsets, stage.n_states).copy()
            matrix.sum_duplicates()
            return entries_on(pattern, matrix)

        chances, otherwise = summed(outcomes.probability), sets.spread(np.abs(means) if absolute else means)
        return np.asarray(np.divide(summed(outcomes.probability * amounts), chances, out=otherwise, where=chances > 0))

    def member(self, rows: Sequence[Rows], periods: int | None) -> MDP:
        """The model with these rows in each period. Periods that have the very same rows share them."""
        if periods is None:
            return self._stage(rows[0], 0, None)
        changing = self.mdp.periods is not None or any(values.ndim > 1 for values in self.mdp.metrics.values())
        numbers: dict[int, int] = {}
        order = [numbers.setdefault(t if changing else id(rows[t]), len(numbers)) for t in range(periods)]
        return NonstationaryMDP((self._stage(rows[t], t, periods) for t in map(order.index, numbers.values())), order)

    def _stage(self, rows: Rows, period: int, periods: int | None) -> MDP:
        stage, sets = stage_of(self.mdp, period), self.at(period)
        matrix = sets.canonical(csr(*rows, sets.indptr, stage.n_states).copy())
        lasting = [name for name, own in self.mdp.metrics.items() if own.ndim == 1 or len(own) >= (periods or np.inf)]
        means, paid = {name: row_of(stage.metrics[name], period) for name in lasting}, {}
        for name in (name for name in lasting if self.by_outcome(name, period)):
            amounts = self.paid(name, period)
            means[name] = np.where(sets.widths > 0, sets.sums(rows.probabilities * amounts), means[name])
            paid[name] = entries_on(matrix, csr(amounts, rows.targets, sets.indptr, stage.n_states))
        outcomes = replace(Outcomes.of(matrix), metrics=ReadOnlyMapping(paid)) if paid else None
        dynamics = Dynamics(matrix, stage.dynamics.offsets, stage.dynamics.termination)
        known: dict[str, Any] = {"counts": None, "support": None, "bounds": None}
        return stage._with(replace(stage._structure, dynamics=dynamics, outcomes=outcomes, **known), means)
