"""The optimality criteria: how a policy's rewards add up to one number.

They are plain data. `lpmdp.formulations` solves questions under them, and `lpmdp.verify` checks the answers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import log
from numbers import Integral, Real
from typing import Any, Self, TypeAlias

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.names import unknown
from lpmdp.model.rates import TIME
from lpmdp.pickling import ReadOnlyMapping
from lpmdp.quantities import Quantity, expected, label_mask

_SHORTEST = 1e-100  # duration, so that no ratio of two overflows
_MAX_DECISIONS = 10**9  # periods times states: the answer alone would take 16 GB

Discount: TypeAlias = float | Mapping[str, float]
"""One factor for everything, or one for each metric or label. Those that are left out have none."""


class Criterion:
    """How a policy's rewards add up to one number."""

    periods: int | None
    """The number of decisions, if it is finite."""

    @property
    def common_discount(self) -> float:
        """The discount that all metrics share, and that the occupancy has. It is 1 if each metric has its own."""
        discount = getattr(self, "discount", 1.0)
        return discount if isinstance(discount, float) else 1.0

    def in_continuous_time(self) -> "Criterion":
        """What this criterion means for a model with rates."""
        return self

    def accept_model(self, mdp: MDP) -> None:
        """Raises unless the model has transitions for every step that this criterion counts."""
        assert mdp.continuous_time is None or self.in_continuous_time() is self, "see criterion_for"
        if mdp.periods is not None and self.periods is None:
            raise UnsupportedError(
                f"The model's transitions change by period, so {self} has no meaning. Use Horizon({mdp.periods})."
            )
        if mdp.periods is not None and self.periods is not None and self.periods > mdp.periods:
            raise ModelError(
                f"The model's transitions are given for {mdp.periods} periods, but the horizon has {self.periods}, so "
                f"period {mdp.periods} is missing. Give them for every period, or use Horizon({mdp.periods})."
            )

    def accept(self, mdp: MDP, quantity: Quantity) -> None:
        """Raises unless the quantity has a meaning under this criterion."""
        self.accept_model(mdp)
        for name in quantity.metrics:
            if name in mdp.metrics and mdp.metrics[name].ndim == 2:
                if self.periods is None:
                    periods = len(mdp.metrics[name])
                    raise UnsupportedError(f"The metric {name!r} varies by period. Use Horizon({periods}).")
                if len(mdp.metrics[name]) < self.periods:
                    raise ModelError(
                        f"The metric {name!r} is given for {len(mdp.metrics[name])} periods, but the horizon has "
                        f"{self.periods}. Give it for every period, or shorten the horizon."
                    )

    def ends(self, mdp: MDP) -> Mask | None:
        """The states in which the criterion stops counting, beside the terminal ones."""
        return None

    def discounts_beside_probability(self) -> Floats | None:
        """Each period's discount factor for an expected sum that is added to a probability, or None if all are 1."""
        return None

    def tabulated(self, mdp: MDP) -> Self:
        """The same criterion with a list in place of each function of the state: a lambda cannot be pickled."""
        return self


@dataclass(frozen=True)
class Discounted(Criterion):
    """The expectation of ``r_0 + discount * r_1 + discount**2 * r_2 + ...``, for ``0 <= discount < 1``.

    With rates, the discount is for each unit of time.
    """

    discount: float
    periods = None

    def __post_init__(self) -> None:
        if isinstance(self.discount, Mapping):
            raise UnsupportedError("A discount for each metric needs Horizon(periods). Use that, or one discount.")
        if not isinstance(self.discount, float | Real) or not 0 <= self.discount <= 1:
            raise ModelError(f"The discount is {self.discount!r}. Give a number from 0 up to, but not including, 1.")
        if self.discount == 1:
            raise ModelError(
                "With a discount of 1 nothing is discounted. Use Total() for the sum until the episode ends, "
                "Average() for the long-run rate, or Horizon(periods) for a fixed number of decisions."
            )
        object.__setattr__(self, "discount", float(self.discount))

    def __repr__(self) -> str:
        return f"Discounted({self.discount})"

    def in_continuous_time(self) -> Criterion:
        if not self.discount:
            raise ModelError("In continuous time a discount of 0 leaves nothing to count. Give one above 0.")
        return ContinuouslyDiscounted(discount=self.discount)

    def accept(self, mdp: MDP, quantity: Quantity) -> None:
        super().accept(mdp, quantity)
        _refuse_discounted_events(quantity, self.discount, "Total() or Horizon(periods)")


@dataclass(frozen=True)
class Horizon(Criterion):
    """The expectation of ``r_0 + discount * r_1 + ...`` over ``periods`` decisions.

    Parameters
    ----------
    discount
        One factor, or ``{metric: factor}``, where a metric or label that is left out has none. With a factor for each
        metric, the values and Q of every period are discounted to period 0, and the occupancy is not discounted.
    terminal_values
        ``{metric: values}``: what the state after the last decision adds to a metric, discounted like one more period.
        Values are given by state, as a list, a mapping or a function.
    """

    periods: int
    discount: Discount = 1.0
    terminal_values: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.periods, Integral) or self.periods < 1:
            raise ModelError(f"The horizon is {self.periods!r}. Give a whole number of periods, at least 1.")
        if not isinstance(self.terminal_values, Mapping | None):
            raise ModelError("terminal_values must say which metric they belong to, as in {'reward': values}.")
        object.__setattr__(self, "periods", int(self.periods))
        object.__setattr__(self, "discount", checked_discount(self.discount))

    def __repr__(self) -> str:
        discount = "" if self.discount == 1 else f", discount={self.discount}"
        return f"Horizon({self.periods}{discount}{', terminal_values=...' if self.terminal_values else ''})"

    def accept(self, mdp: MDP, quantity: Quantity) -> None:
        super().accept(mdp, quantity)
        require_metrics(mdp, self.terminal_values)
        require_metrics(mdp, self.discount)
        if self.periods * max(mdp.n_states, 100) > _MAX_DECISIONS:
            raise UnsupportedError(
                f"A plan for {self.periods:,} periods and {mdp.n_states:,} states is too large to hold. "
                "Over so long a time, use Average(), Discounted(...) or Total()."
            )

    def in_continuous_time(self) -> Criterion:
        raise UnsupportedError(
            "A Horizon counts decisions, and with rates those come at random times. Use Average(), Discounted(...) or "
            "Total(); or give the probabilities for steps of one length."
        )

    def by_discount(self, quantity: Quantity) -> dict[float, Quantity]:
        """The quantity's expected metrics, in a part for each discount. One that has only probabilities has none."""
        if not quantity.metrics:
            return {} if quantity.events else {self.common_discount: quantity}
        parts: dict[float, dict[Any, float]] = {}
        for name, weight in quantity.metrics.items():
            parts.setdefault(discount_of(self.discount, name), {})[name] = weight
        return {discount: Quantity(terms) for discount, terms in parts.items()}

    def tabulated(self, mdp: MDP) -> Self:
        if self.terminal_values is None:
            return self
        tables = {
            name: mdp.state_values(values, f"the terminal values of {name!r}").tolist() if callable(values) else values
            for name, values in self.terminal_values.items()
        }
        return replace(self, terminal_values=tables)

    def discounts_beside_probability(self) -> Floats | None:
        return None if self.common_discount == 1 else self.common_discount ** np.arange(self.periods + 1.0)[:, None]


@dataclass(frozen=True)
class Total(Criterion):
    """The expectation of ``r_0 + r_1 + ...``.

    Parameters
    ----------
    until
        A label. The sum stops there, and only policies that reach it with probability 1 compete. Without one the sum
        runs for ever, and a policy may choose never to stop.
    """

    until: str | None = None
    periods = None

    def __post_init__(self) -> None:
        if not isinstance(self.until, str | None):
            raise ModelError(f"until takes a label's name, not {self.until!r}. Name it first, in the model's labels=.")

    def __repr__(self) -> str:
        return "Total()" if self.until is None else f"Total(until={self.until!r})"

    def ends(self, mdp: MDP) -> Mask | None:
        return None if self.until is None else label_mask(mdp, self.until)


@dataclass(frozen=True, kw_only=True)
class ContinuouslyDiscounted(Total):
    """What `Discounted` means with rates: the total until the episode is stopped, at the rate of ``interest``."""

    discount: float
    common_discount = 1.0

    @property
    def interest(self) -> float:
        return -log(self.discount)

    def __repr__(self) -> str:
        return repr(Discounted(self.discount))

    def accept(self, mdp: MDP, quantity: Quantity) -> None:
        super().accept(mdp, quantity)
        _refuse_discounted_events(quantity, self.discount, "Total()")


@dataclass(frozen=True)
class Average(Criterion):
    """The limit of ``(r_0 + ... + r_{n-1}) / n`` in expectation: the gain. An episode that ends has a gain of 0.

    Parameters
    ----------
    per
        A positive metric, such as the days that each decision takes. Every average is then per unit of it, and the
        occupancy is its share. With rates it is ``"time"`` by default.
    """

    per: str | None = None
    periods = None

    def __post_init__(self) -> None:
        if not isinstance(self.per, str | None):
            raise ModelError(f"per takes a metric's name, not {self.per!r}. Name it first, in the model's metrics=.")

    def __repr__(self) -> str:
        return "Average()" if self.per is None else f"Average(per={self.per!r})"

    def in_continuous_time(self) -> Criterion:
        return Average(TIME) if self.per is None else self

    def durations(self, mdp: MDP) -> Floats:
        """What each pair takes of ``per``. A terminal state may take any amount, and gets the largest."""
        assert self.per is not None
        if self.per not in mdp.metrics:
            raise unknown("metric", self.per, mdp.metrics)
        self.accept(mdp, expected(self.per))
        amounts, ended = mdp.metrics[self.per], mdp.terminal[mdp.pair_state]
        for pair in np.flatnonzero(~ended & ~((amounts >= _SHORTEST) & (amounts <= 1 / _SHORTEST)))[:1]:
            raise ModelError(
                f"{self} needs a positive metric, but {self.per!r} is {amounts[pair]:.10g} in "
                f"{mdp.pairs.mention(pair)}. Give it from {_SHORTEST:g} to {1 / _SHORTEST:g} everywhere, or use "
                f"Average() and divide by expected({self.per!r})."
            )
        return np.where(ended, amounts[~ended].max(initial=0) or 1, amounts)

    def accept(self, mdp: MDP, quantity: Quantity) -> None:
        super().accept(mdp, quantity)
        for event in quantity.events:
            raise UnsupportedError(
                f"{event} is not a rate, so it has no long-run average. Use Total() or Horizon(periods), or "
                f"expected({event.label!r}) for the share of time spent there."
            )


def checked_discount(given: Any) -> Discount:
    """Factors from 0 to 1, as floats."""

    def factor(value: Any, what: str) -> float:
        if not isinstance(value, float | Real) or not 0 <= float(value) <= 1:
            raise ModelError(f"{what} is {value!r}. Give a number from 0 to 1.")
        return float(value)

    if not isinstance(given, Mapping):
        return factor(given, "The discount")
    return ReadOnlyMapping({name: factor(value, f"The discount of {name!r}") for name, value in given.items()}) or 1.0


def discount_of(discount: Discount, metric: str) -> float:
    return discount if isinstance(discount, float | int) else discount.get(metric, 1.0)


def require_metrics(mdp: MDP, by_metric: object) -> None:
    """Raises if this is a mapping with a key that is neither a metric nor a label."""
    for name in by_metric if isinstance(by_metric, Mapping) else ():
        if name not in mdp.metrics and name not in mdp.labels:
            raise unknown("metric", name, [*mdp.metrics, *mdp.labels])


def require_criterion(criterion: object) -> None:
    if not isinstance(criterion, Discounted | Horizon | Total | Average):
        raise ModelError(
            f"{criterion!r} is not a criterion. Use Discounted(discount), Horizon(periods), Total() or Average()."
        )


def criterion_for(mdp: MDP, criterion: Criterion) -> Criterion:
    """The user's criterion as it applies to this model, or an error if it does not."""
    require_criterion(criterion)
    if isinstance(criterion, ContinuouslyDiscounted):
        criterion = Discounted(criterion.discount)
    if mdp.continuous_time is not None:
        criterion = criterion.in_continuous_time()
    criterion.accept_model(mdp)
    if isinstance(criterion, Average) and criterion.per is not None:
        criterion.durations(mdp)
    return criterion


def _refuse_discounted_events(quantity: Quantity, discount: float, others: str) -> None:
    for event in quantity.events:
        raise UnsupportedError(
            f"{event} cannot be discounted: an event at step t would count only {discount}**t, so the figure would "
            "understate the real risk, and a policy could meet a limit just by putting the event off. "
            f"Use {others}, or expected({event.label!r}) if discounted visits are what you want."
        )
