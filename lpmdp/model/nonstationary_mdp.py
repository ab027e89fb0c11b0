"""The model whose transitions change by period."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any, NoReturn, Self

from lpmdp.model.draft import Draft
from lpmdp.model.jump_chain import no_periods
from lpmdp.model.mdp import MDP
from lpmdp.model.nonstationary import first_periods, joined, of_period, staged
from lpmdp.model.options import Options, by_name
from lpmdp.model.periods import PeriodDynamics, only_by_period, require_period, row_of


class NonstationaryMDP(MDP):
    """A model whose transitions change by period. The first stage gives the labels, the start and the discount."""

    periods: int
    _stages: tuple[MDP, ...]
    _COMMON = "states actions pairs pair_state pair_action n_states n_actions n_pairs terminal labels start has_start"

    def __init__(self, stages: Iterable[MDP], order: Sequence[int]):
        first = next(stages := iter(stages))
        structures, metrics = joined(((stage._structure, stage.metrics) for stage in chain([first], stages)), order)
        made = [
            first._with(structure, {name: row_of(values, period) for name, values in metrics.items()})
            for structure, period in zip(structures, first_periods(order))
        ]
        vars(self).update(
            {name: getattr(first, name) for name in self._COMMON.split()},
            _stages=tuple(made[number] for number in order),
            periods=len(order),
            dynamics=PeriodDynamics([made[number].dynamics for number in order]),
            metrics=MappingProxyType(metrics),
            discount=first.discount,
        )

    def _only_by_period(self) -> NoReturn:
        raise only_by_period(self.periods)

    transitions = endings = outcomes = _structure = property(_only_by_period)

    def at(self, period: int) -> MDP:
        return self._stages[require_period(period, self.periods)]

    def nominal(self) -> Self:
        return self

    def replace(self, **changes: Any) -> Self:
        metrics = by_name(changes.pop("metrics", None), "metrics")

        def changed(period: int, _: MDP | None) -> MDP:
            return self._stages[period].replace(metrics=of_period(metrics, period), **of_period(changes, period))

        return type(self)(*staged(self._stages, {**changes, **metrics}, changed))

    def __reduce__(self) -> tuple[Any, ...]:
        numbers = {stage: number for number, stage in enumerate(dict.fromkeys(self._stages))}
        return type(self), (list(numbers), [numbers[stage] for stage in self._stages])


def from_periods(
    parts: Sequence[Any], draft_of: Callable[[Any, Mapping[str, Any], MDP | None], Draft], options: Options
) -> MDP:
    """The model with one of ``parts`` in each period, which may be anything that describes its transitions.

    ``draft_of`` takes a part, that period's metrics and, after period 0, the model of period 0.
    """
    if options.get("rates"):
        raise no_periods()
    metrics = by_name(options.get("metrics"), "metrics")

    def stage(period: int, first: MDP | None) -> MDP:
        own: Any = {**options, "metrics": of_period(metrics, period)}
        if first is not None:
            own |= {"terminal": first.terminal, "labels": None, "start": None}
        return MDP(draft_of(parts[period], own["metrics"], first), **own)

    return NonstationaryMDP(*staged(parts, metrics, stage))
