"""Puts together the parts of a model whose transitions change by period.

A *stage* is the stationary model of a period. Periods that were given the same objects have one stage between them, and
``order`` has the number of each period's stage.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.errors import ModelError
from lpmdp.model.draft import Structure
from lpmdp.model.metrics import ByPeriod
from lpmdp.model.names import Pairs
from lpmdp.model.periods import missing_period
from lpmdp.model.pool import Pool

Stage = TypeVar("Stage")


def staged(
    parts: Sequence[Any], given: Mapping[str, Any], make: Callable[[int, Stage | None], Stage]
) -> tuple[Iterator[Stage], list[int]]:
    """The stages, each made when it is asked for, and their order.

    There is a part for each period, and some of ``given`` may be `by_period` too. ``make`` takes a period and, after
    period 0, the first stage.
    """
    varying = {name: values.periods for name, values in given.items() if isinstance(values, ByPeriod)}
    for name, values in varying.items():
        if len(values) != len(parts):
            raise ModelError(
                f"{name!r} is given for {len(values)} periods, but the model's transitions for {len(parts)}, so period "
                f"{min(len(values), len(parts))} is missing from one. Give both for the same periods."
            )
    numbers: dict[tuple[int, ...], int] = {}
    order = [numbers.setdefault(tuple(map(id, inputs)), len(numbers)) for inputs in zip(parts, *varying.values())]

    def stages() -> Iterator[Stage]:
        first = None
        for period in first_periods(order):
            try:
                stage = make(period, first)
            except ModelError as error:
                error.args = (f"In period {period}: {error}",)
                raise
            first = first or stage
            yield stage

    return stages(), order


def first_periods(order: Sequence[int]) -> list[int]:
    """The period in which each stage first occurs."""
    return list(map(int, np.unique(order, return_index=True)[1]))


def of_period(given: Mapping[str, Any], period: int) -> dict[str, Any]:
    return {name: value.periods[period] if isinstance(value, ByPeriod) else value for name, value in given.items()}


def joined(
    stages: Iterable[tuple[Structure, Mapping[str, Floats]]], order: Sequence[int]
) -> tuple[list[Structure], dict[str, Floats]]:
    """The stages' structures, and the model's metrics, with a row for each period where they differ.

    What a stage has in common with an earlier one is dropped before the next is taken. A metric that it lacks is 0.
    """
    pool, structures, means = Pool(), list[Structure](), list[dict[str, Floats]]()
    for period, (structure, own) in zip(first_periods(order), stages):
        first = structures[0] if structures else structure
        _require_same_pairs(first.pairs, structure.pairs, period)
        structures.append(replace(pool.structure(structure), pairs=first.pairs, terminal=first.terminal))
        vars(structures[-1].dynamics)["pair_state"] = first.pairs.state
        means.append({name: pool.array(values) for name, values in own.items()})
    nothing, metrics = pool.array(np.zeros(len(first.pairs))), {}
    for name in dict.fromkeys(name for own in means for name in own):
        rows = [means[number].get(name, nothing) for number in order]
        metrics[name] = frozen(rows[0] if all(row is rows[0] for row in rows) else np.stack(rows))
    return structures, metrics


def _require_same_pairs(first: Pairs, other: Pairs, period: int) -> None:
    if np.array_equal(first.state, other.state) and np.array_equal(first.action, other.action):
        return
    width = max(len(first.actions), len(other.actions))
    ours, theirs = (pairs.state.astype(np.int64) * width + pairs.action for pairs in (first, other))
    if len(absent := np.flatnonzero(~np.isin(ours, theirs))):
        raise missing_period(period, first.mention(absent[0]))
    raise missing_period(0, other.mention(np.isin(theirs, ours).argmin()))
