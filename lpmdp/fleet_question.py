"""A question about a fleet, as one about a single model. This is the relaxation in which limits hold in expectation.

Draw one unit, with a chance in proportion to its size, and follow it in the disjoint union of the models. A sum over
the fleet has the expectation of that unit's own quantity times the fleet's total size. So any rule for the whole fleet
gives a flow of the union's LP, and the optimum of that LP bounds them all, whatever they know of the other units.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import fsum
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.criteria import Average, Criterion, Discounted, Horizon, Total, criterion_for, require_criterion
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model.fleet import Fleet
from lpmdp.model.names import quoted
from lpmdp.quantities import EachPeriod, Event, Limit, Limits, Objective, Quantity, Ratio, as_quantity
from lpmdp.question import Question, ask, require_model


@dataclass(frozen=True, eq=False, repr=False)
class _Scaled(Quantity):
    """A multiple of the user's quantity, which messages show in the user's words."""

    words: str = ""

    def __repr__(self) -> str:
        return self.words


class FleetQuestion(NamedTuple):
    """``stated`` has the user's own quantities, and ``relaxed`` is what is solved. Both are on the fleet's union."""

    fleet: Fleet
    criterion: Criterion
    stated: Question
    total_size: float

    @property
    def relaxed(self) -> Question:
        stated = self.stated
        limits = {name: self._relaxed_limit(name, limit) for name, limit in stated.limits.items()}
        return replace(stated.optimising(self.summed(stated.stated_objective), stated.sign), limits=limits)

    @property
    def share(self) -> float:
        """What turns a sum over the periods into the amount in each."""
        return 1 - self.criterion.discount if isinstance(self.criterion, Discounted) else 1.0

    def summed(self, measured: Objective | EachPeriod) -> Any:
        """The union's quantity for a sum over the units.

        Without a horizon, `each_period` becomes the mean over the periods, which is discounted if they are.
        """
        if isinstance(measured, Ratio):
            return Ratio(self.summed(measured.numerator), self.summed(measured.denominator))
        if not isinstance(measured, EachPeriod):
            return self._scaled(as_quantity(measured), self.total_size)
        if isinstance(self.criterion, Total):
            raise UnsupportedError(
                f"Under {self.criterion} the number of periods is open, so a limit on {measured.quantity} in each of "
                "them bounds nothing. Use Horizon(periods), Discounted(...) or Average(), or limit the sum."
            )
        scaled = self._scaled(measured.quantity, self.share * self.total_size)
        return EachPeriod(scaled) if self.criterion.periods else scaled

    def _scaled(self, quantity: Quantity, factor: float) -> Quantity:
        require_terms(self.fleet, quantity)
        return _Scaled((factor * quantity).terms, quantity.constant, str(quantity))

    def _relaxed_limit(self, name: str, limit: Limit) -> Limit:
        if isinstance(limit.bound, tuple) and self.criterion.periods is None:
            raise UnsupportedError(
                f"The limit {name!r} has a bound for each of {len(limit.bound)} periods. Use "
                f"Horizon({len(limit.bound)}), or one bound for all."
            )
        relaxed: Limit = self.summed(limit.measured)._limit(limit.relation, limit.stated_bound)
        return relaxed


def ask_fleet(
    fleet: Fleet,
    criterion: Criterion,
    maximize: Objective | None,
    minimize: Objective | None,
    limits: Limits | None,
    start: Any,
) -> FleetQuestion:
    """The question that these arguments of `solve` describe."""
    if not isinstance(fleet, Fleet):
        require_model(fleet)
    if start is not None:
        raise ModelError("A fleet starts from the states in its table of units. Leave out start=.")
    if maximize is None and minimize is None:
        present = (name for name in ("reward", "cost") if any(name in mdp.metrics for mdp in fleet.models.values()))
        if default := next(present, None):
            fleet.require(default)
    sizes = _size_by_state(fleet)
    total_size = fsum(sizes)
    stated = replace(ask(fleet.union, maximize, minimize, limits), start=frozen(sizes / total_size))
    return FleetQuestion(fleet, _on_union(fleet, criterion), stated, total_size)


def require_terms(fleet: Fleet, quantity: Quantity) -> None:
    """Raises unless every model has all that the quantity names."""
    for term in quantity.terms:
        for name in filter(None, term if isinstance(term, Event) else [term]):
            fleet.require(name)


def _size_by_state(fleet: Fleet) -> Floats:
    """Each is summed exactly and rounded once, which the certificate allows for however many units there are."""
    order = np.argsort(fleet.members.state)
    state, masses = fleet.members.state[order], fleet.members.mass[order].tolist()
    firsts = np.flatnonzero(np.diff(state, prepend=-1)).tolist()
    sizes = np.zeros(fleet.union.n_states)
    sizes[state[firsts]] = [fsum(masses[first:end]) for first, end in zip(firsts, [*firsts[1:], None])]
    return sizes


def _on_union(fleet: Fleet, criterion: Criterion) -> Criterion:
    require_criterion(criterion)
    if isinstance(criterion, Average) and criterion.per is not None:
        raise UnsupportedError(
            f"A fleet's units all decide at once, so they cannot each keep a clock of {criterion.per!r}. "
            f"Use Average(), and divide by expected({criterion.per!r}) for a ratio of the fleet's sums."
        )
    if isinstance(criterion, Total) and criterion.until is not None:
        fleet.require(criterion.until)
    if isinstance(criterion, Horizon):
        for name in criterion.discount if isinstance(criterion.discount, Mapping) else ():
            fleet.require(name)
        if given := criterion.terminal_values:
            criterion = replace(criterion, terminal_values={name: _joined(fleet, name, given[name]) for name in given})
    return criterion_for(fleet.union, criterion)


def _joined(fleet: Fleet, name: str, values: Any) -> list[float]:
    """A metric's terminal values, which are given for all models alike or as ``{model: values}``."""
    fleet.require(name)
    keys = list(values) if isinstance(values, Mapping) else []
    by_model = any(key in fleet.models for key in keys) and not all(
        key in fleet.state_names[0] and np.isscalar(values[key]) for key in keys
    )
    if by_model and set(keys) != set(fleet.models):
        odd = next(key for key in [*keys, *fleet.models] if (key in keys) != (key in fleet.models))
        raise ModelError(f"The terminal values of {name!r} and the models differ in {quoted(odd)}. Give each model's.")
    parts = [
        mdp.state_values(values[kind] if by_model else values, f"the terminal values of {name!r} in {quoted(kind)}")
        for kind, mdp in fleet.models.items()
    ]
    return list(np.concatenate(parts).tolist())
