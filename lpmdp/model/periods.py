"""Transitions that change by period, as the solvers see them: a `Dynamics` for each period, and no one matrix.

The functions here also take stationary dynamics, which are the same in every period. Each does its work once for all
the periods that share their transitions.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model.dynamics import Dynamics

T = TypeVar("T")


def only_by_period(periods: int) -> UnsupportedError:
    return UnsupportedError(
        f"This model's transitions change by period, so it has no one matrix, and only Horizon({periods}) or a shorter "
        "one applies. For the model of one period, use mdp.at(period)."
    )


def missing_period(period: int, pair: str, advice: str = "") -> ModelError:
    return ModelError(
        f"Period {period} is missing for {pair}. Every period needs the same states and actions: give them all, and "
        f"rule one out with a limit or a high cost.{advice}"
    )


def require_period(period: Any, periods: int | None) -> int:
    """The period's number, if it is one of so many."""
    if not isinstance(period, int | Integral) or period < 0 or (periods is not None and int(period) >= periods):
        last = "" if periods is None else f" to {periods - 1}"
        raise ModelError(f"There is no period {period!r}. They are numbered from 0{last}.")
    return int(period)


class PeriodDynamics(Dynamics):
    """It has the states and pairs that all periods share. Asking it for a matrix raises, so none can stand for all."""

    periods: tuple[Dynamics, ...]
    largest: Dynamics

    def __init__(self, periods: Sequence[Dynamics]):
        most = max(periods, key=lambda period: period.n_entries)
        vars(self).update(periods=tuple(periods), largest=most, offsets=periods[0].offsets, comm=periods[0].comm)

    def _only_by_period(self) -> NoReturn:
        raise only_by_period(len(self.periods))

    stored = row_number = termination = property(_only_by_period)

    def __repr__(self) -> str:
        return f"<Dynamics for {len(self.periods)} periods>"


def in_period(dynamics: Dynamics, period: int) -> Dynamics:
    return dynamics.periods[period] if isinstance(dynamics, PeriodDynamics) else dynamics


def distinct(dynamics: Dynamics) -> list[Dynamics]:
    """The periods' transitions, each once."""
    return list(dict.fromkeys(dynamics.periods)) if isinstance(dynamics, PeriodDynamics) else [dynamics]


def largest(dynamics: Dynamics) -> Dynamics:
    """The period with the most transitions."""
    return dynamics.largest if isinstance(dynamics, PeriodDynamics) else dynamics


def for_each_period(dynamics: Dynamics, function: Callable[[Dynamics], T]) -> Callable[[int], T]:
    """``function`` of a period's transitions, by the period's number. It is called on first use."""
    results: dict[Dynamics, T] = {}

    def at(period: int) -> T:
        if (own := in_period(dynamics, period)) not in results:
            results[own] = function(own)
        return results[own]

    return at


def mapped(dynamics: Dynamics, function: Callable[[Dynamics], Dynamics]) -> Dynamics:
    """What ``function`` makes of each period's transitions."""
    if not isinstance(dynamics, PeriodDynamics):
        return function(dynamics)
    return PeriodDynamics(list(map(for_each_period(dynamics, function), range(len(dynamics.periods)))))


def stacked(dynamics: Dynamics, function: Callable[[Dynamics], NDArray[Any]]) -> NDArray[Any]:
    """An array that depends on the transitions, with a leading period axis if they change by period."""
    if not isinstance(dynamics, PeriodDynamics):
        return function(dynamics)
    return np.stack(list(map(for_each_period(dynamics, function), range(len(dynamics.periods)))))


def row_of(array: NDArray[Any], period: int) -> NDArray[Any]:
    """One period of an array by pair that may have a leading period axis."""
    return array if array.ndim == 1 else array[period]
