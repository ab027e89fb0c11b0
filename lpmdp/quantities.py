"""What can be optimised or limited: expected sums, probabilities, their linear combinations and ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, overload

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.names import unknown
from lpmdp.model.stages import ending_in, has_endings

Relation: TypeAlias = Literal["<=", ">=", "=="]


class Event(NamedTuple):
    """Being in ``label`` at some time, and not in ``avoid`` before."""

    label: str
    avoid: str | None = None

    def __str__(self) -> str:
        return f"P({self.label})" if self.avoid is None else f"P({self.label} before {self.avoid})"

    def happens(self, mdp: MDP) -> Mask:
        """The states in which the event has happened."""
        return label_mask(mdp, self.label)

    def decided(self, mdp: MDP) -> Mask:
        """The states in which it has happened, or no longer can."""
        return self.happens(mdp) if self.avoid is None else self.happens(mdp) | label_mask(mdp, self.avoid)


def label_mask(mdp: MDP, label: str) -> Mask:
    """The states of a label, or an error that suggests the nearest name."""
    if label not in mdp.labels:
        raise unknown("label", label, list(mdp.labels))
    return mdp.labels[label]


class _Comparable:
    """Comparing makes a limit."""

    __array_ufunc__ = None  # a NumPy number on the left defers to us

    def _limit(self, relation: Relation, bound: Any) -> "Limit":
        raise NotImplementedError

    def __le__(self, bound: Any) -> "Limit":
        return self._limit("<=", bound)

    def __ge__(self, bound: Any) -> "Limit":
        return self._limit(">=", bound)

    def __eq__(self, bound: Any) -> "Limit":  # type: ignore[override]
        return self._limit("==", bound)

    def __lt__(self, bound: Any) -> NoReturn:
        raise ModelError("A strict limit has no best policy, only ever better ones. Use <= or >=.")

    __gt__ = __lt__


@dataclass(frozen=True, eq=False, repr=False)
class Quantity(_Comparable):
    """A linear combination of expected metrics and probabilities, made by `expected` and `probability`.

    Examples
    --------
    >>> 2 * expected("cost") - probability("goal") <= 5
    2 * cost - P(goal) <= 5
    """

    terms: Mapping[str | Event, float]
    constant: float = 0.0

    @property
    def events(self) -> dict[Event, float]:
        """The weight of each probability."""
        return {term: weight for term, weight in self.terms.items() if isinstance(term, Event)}

    @property
    def metrics(self) -> dict[str, float]:
        """The weight of each expected metric or label."""
        return {term: weight for term, weight in self.terms.items() if not isinstance(term, Event)}

    def per_pair(self, mdp: MDP, discount: float = 1.0) -> Floats:
        """What each pair earns of the expected metrics, with a leading axis if one of them varies by period."""
        total = None
        for name, weight in self.metrics.items():
            part = _metric(mdp, name, discount)
            part = part if weight == 1 else weight * part
            total = part if total is None else total + part
        return np.zeros(mdp.n_pairs) if total is None else total

    def __add__(self, other: "Quantity | float") -> "Quantity":
        if not isinstance(other, Quantity):
            return Quantity(self.terms, self.constant + _number(other, "What is added to a quantity"))
        terms = {term: self.terms.get(term, 0.0) + other.terms.get(term, 0.0) for term in {**self.terms, **other.terms}}
        return Quantity(terms, self.constant + other.constant)

    def __mul__(self, factor: float) -> "Quantity":
        factor = _number(factor, "The factor of a quantity")
        return Quantity({term: factor * weight for term, weight in self.terms.items()}, factor * self.constant)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Quantity":
        return self * -1

    def __sub__(self, other: "Quantity | float") -> "Quantity":
        return self + -other

    def __rsub__(self, other: float) -> "Quantity":
        return -self + other

    @overload
    def __truediv__(self, divisor: float) -> "Quantity": ...

    @overload
    def __truediv__(self, divisor: "Quantity") -> "Ratio": ...

    def __truediv__(self, divisor: "Quantity | float") -> "Quantity | Ratio":
        if isinstance(divisor, Quantity):
            return Ratio(self, divisor)
        return self * (1 / _number(divisor, "The divisor of a quantity"))

    def __rtruediv__(self, dividend: float) -> "Ratio":
        return Ratio(Quantity({}, _number(dividend, "What is divided by a quantity")), self)

    def _limit(self, relation: Relation, bound: Any) -> "Limit":
        if isinstance(bound, Quantity):
            return Limit(self - bound, relation, 0.0)
        return Limit(self, relation, _number(bound, f"The bound on {self}"))

    def __repr__(self) -> str:
        parts = [(w, str(term) if abs(w) == 1 else f"{abs(w):g} * {term}") for term, w in self.terms.items()]
        if self.constant or not parts:
            parts.append((self.constant, f"{abs(self.constant):g}"))
        text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for weight, part in parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]


@dataclass(frozen=True, eq=False, repr=False)
class Ratio(_Comparable):
    """One expectation divided by another. A policy must keep the denominator positive.

    Examples
    --------
    >>> expected("sold") / (expected("sold") + expected("lost")) >= 0.95
    sold / (sold + lost) >= 0.95
    """

    numerator: Quantity
    denominator: Quantity

    def excess(self, level: float) -> Quantity:
        """The linear quantity that has the sign of the ratio less this level."""
        return self.numerator - level * self.denominator

    def __add__(self, number: float) -> "Ratio":
        return Ratio(self.excess(-_number(number, "What is added to a ratio")), self.denominator)

    def __mul__(self, factor: float) -> "Ratio":
        return Ratio(self.numerator * _number(factor, "The factor of a ratio"), self.denominator)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Ratio":
        return self * -1

    def __sub__(self, number: float) -> "Ratio":
        return self + -number

    def __rsub__(self, number: float) -> "Ratio":
        return -self + number

    def __truediv__(self, divisor: float) -> "Ratio":
        return self * (1 / _number(divisor, "The divisor of a ratio"))

    def _limit(self, relation: Relation, bound: Any) -> "Limit":
        level = _number(bound, f"The bound on {self}")
        return Limit(self.excess(level), relation, 0.0, ratio=self, level=level)

    def __repr__(self) -> str:
        parts = self.numerator, self.denominator
        return " / ".join(str(part) if _is_one_word(part) else f"({part})" for part in parts)


@dataclass(frozen=True, eq=False)
class EachPeriod(_Comparable):
    """A quantity taken one period at a time, made by `each_period`."""

    quantity: Quantity

    def _limit(self, relation: Relation, bound: Any) -> "Limit":
        what = f"The bound on {self.quantity} in each period"
        bounds = tuple(_number(item, what) for item in bound) if np.ndim(bound) else _number(bound, what)
        return Limit(self.quantity, relation, bounds, each_period=True)


@dataclass(frozen=True, eq=False, repr=False)
class Limit:
    """A side constraint, made by comparing a quantity with a bound.

    ``quantity`` and ``bound`` are always linear: a limit of ``level`` on a ``ratio`` holds its excess against 0.
    """

    quantity: Quantity
    relation: Relation
    bound: float | tuple[float, ...]
    each_period: bool = False
    ratio: Ratio | None = None
    level: float = 0.0

    @property
    def measured(self) -> Quantity | Ratio | EachPeriod:
        """What the user has limited."""
        return EachPeriod(self.quantity) if self.each_period else self.ratio or self.quantity

    @property
    def stated_bound(self) -> float | tuple[float, ...]:
        """The bound on `measured`."""
        return self.level if self.ratio else self.bound

    def restated(self, relation: Relation, bound: float | tuple[float, ...]) -> "Limit":
        """Another limit on the same thing."""
        return self.measured._limit(relation, bound)

    @property
    def name(self) -> str:
        """What the limit is called when it is given in a list."""
        if self.ratio or len(self.quantity.terms) != 1:
            return str(self.ratio or self.quantity)
        (term,) = self.quantity.terms
        return term.label if isinstance(term, Event) else term

    def __bool__(self) -> NoReturn:
        raise ModelError(
            f"The limit {self} is neither true nor false, and a chain such as 0.1 <= x <= 0.5 would lose its floor. "
            "Give two limits: limits={'floor': x >= 0.1, 'ceiling': x <= 0.5}."
        )

    def __repr__(self) -> str:
        bound = list(self.bound) if isinstance(self.bound, tuple) else f"{self.stated_bound:.12g}"
        return f"{self.ratio or self.quantity} {self.relation} {bound}{' in each period' * self.each_period}"


Objective: TypeAlias = Quantity | Ratio | str
Limits: TypeAlias = Limit | Sequence[Limit] | Mapping[str, Limit]


def expected(name: str) -> Quantity:
    """A metric, summed as the criterion says. A label counts as a metric that is 1 in its states."""
    return Quantity({_name(name, "expected"): 1.0})


def probability(label: str, avoid: str | None = None) -> Quantity:
    """The probability of ever being in ``label``, without being in ``avoid`` first. It is never discounted."""
    return Quantity({Event(_name(label, "probability"), None if avoid is None else _name(avoid, "avoid")): 1.0})


def each_period(quantity: Objective) -> EachPeriod:
    """Under `Horizon`, an expected quantity in each period, undiscounted. Compare it with one bound or a list."""
    quantity = as_quantity(quantity)
    if quantity.events:
        raise ModelError(
            f"each_period takes an expected quantity, not {quantity}. "
            "For the chance of being in a label in each period, use each_period(expected(label))."
        )
    return EachPeriod(quantity)


def as_quantity(quantity: Objective) -> Quantity:
    """A name stands for its expected sum."""
    if isinstance(quantity, Quantity):
        return quantity
    if isinstance(quantity, EachPeriod):
        raise ModelError(f"each_period(...) makes limits only. For the sum over the periods, use {quantity.quantity}.")
    if isinstance(quantity, Ratio):
        raise UnsupportedError(
            f"{quantity} is a ratio, and this takes only a linear quantity. Give the numerator or the denominator, or "
            f"with a level of your own their difference, as in {quantity.excess(0.95)}."
        )
    if not isinstance(quantity, str):
        raise ModelError(f"Expected a metric's name, expected(...) or probability(...), but got {quantity!r}.")
    return expected(quantity)


def choose_objective(mdp: MDP, maximize: Objective | None, minimize: Objective | None) -> tuple[Quantity, int]:
    """The objective, with 1 if it is maximised and -1 if it is minimised."""
    if maximize is not None and minimize is not None:
        raise ModelError("Give maximize or minimize, not both. To trade two quantities off, subtract one or limit it.")
    if maximize is not None:
        return as_quantity(maximize), 1
    if minimize is not None:
        return as_quantity(minimize), -1
    for name, sign in (("reward", 1), ("cost", -1)):
        if name in mdp.metrics:
            return expected(name), sign
    known = ", ".join(map(repr, [*mdp.metrics, *mdp.labels])) or "none"
    raise ModelError(f"The model has no 'reward' or 'cost', so say what to maximize or minimize. It has: {known}.")


def _metric(mdp: MDP, name: str, discount: float) -> Floats:
    if name in mdp.metrics:
        return mdp.metrics[name]
    if name not in mdp.labels:
        raise unknown("metric or label", name, [*mdp.metrics, *mdp.labels])
    inside = mdp.labels[name].astype(float)
    earned: Floats = inside[mdp.pair_state]
    if mdp.continuous_time is not None:
        return earned * mdp.continuous_time.durations
    return earned + discount * ending_in(mdp, inside) if has_endings(mdp) else earned


def _is_one_word(quantity: Quantity) -> bool:
    return not quantity.terms or (list(quantity.terms.values()) == [1] and not quantity.constant)


def _name(name: Any, where: str) -> str:
    if not isinstance(name, str):
        raise ModelError(f"{where} takes a name, not {name!r}. Name it first, in the model's metrics= or labels=.")
    return name


def _number(value: Any, what: str) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real) or not isfinite(value):
        raise ModelError(f"{what} must be one finite number, not {value!r}.")
    return float(value)
