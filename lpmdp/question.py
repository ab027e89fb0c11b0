"""What a user asks of a model, checked and put in one form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lpmdp.arrays import Floats
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.pickling import Picklable
from lpmdp.quantities import Limit, Limits, Objective, Quantity, Ratio, choose_objective

_SIDES = {"<=": 1, ">=": -1, "==": 0}


class Row(NamedTuple):
    """One linear function of the occupancy: the objective, a limit, or one period of a limit."""

    quantity: Quantity
    period: int | None = None
    side: int = -1
    """1 for a ceiling, -1 for a floor or for the maximised objective, 0 for an equality."""
    bound: float = 0.0
    name: str = ""


def weighted_sum(rows: Sequence[Row], weights: Sequence[float]) -> Quantity:
    """Of rows that each span all periods."""
    return sum((weight * row.quantity for weight, row in zip(weights, rows) if weight), Quantity({}))


@dataclass(frozen=True, eq=False)
class Question(Picklable):
    """Maximise ``sign * objective`` from ``start``, subject to ``limits``.

    If a ``ratio`` is to be optimised, ``objective`` is its excess over 0, which has the terms of both its parts.
    """

    mdp: MDP
    objective: Quantity
    sign: int
    limits: Mapping[str, Limit]
    start: Floats
    ratio: Ratio | None = None

    @property
    def stated_objective(self) -> Quantity | Ratio:
        return self.ratio or self.objective

    @property
    def ratios(self) -> dict[str | None, Ratio]:
        """The objective under the key ``None`` if it is a ratio, and then the limits on ratios, sorted by name."""
        found: dict[str | None, Ratio | None] = {None: self.ratio}
        found |= {name: self.limits[name].ratio for name in sorted(self.limits, key=str)}
        return {name: ratio for name, ratio in found.items() if ratio}

    @property
    def ratio_parts(self) -> list[Quantity]:
        """The numerator and the denominator of each of `ratios`."""
        return [part for ratio in self.ratios.values() for part in (ratio.numerator, ratio.denominator)]

    def optimising(self, objective: Quantity | Ratio, sign: int) -> "Question":
        """The same limits with another objective."""
        if isinstance(objective, Ratio):
            return replace(self, objective=objective.excess(0), sign=sign, ratio=objective)
        return replace(self, objective=objective, sign=sign, ratio=None)

    def require_linear_objective(self, call: str) -> None:
        if self.ratio:
            raise UnsupportedError(
                f"{call} needs a linear objective, and {self.ratio} is a ratio. Optimise its numerator with a limit "
                "on the ratio or on its denominator, or use solve."
            )

    def describe(self, criterion: object) -> str:
        """The question in one line."""
        starts = self.start.nonzero()[0]
        limits = f", subject to {', '.join(map(str, self.limits.values()))}" if self.limits else ""
        sense = "maximize" if self.sign > 0 else "minimize"
        return f"{sense} {self.stated_objective} under {criterion} from {self.mdp.name_states(starts)}{limits}"

    def rows(self, periods: int | None) -> list[Row]:
        """The objective as it is maximised, and then the limits."""
        rows = [Row(self.objective if self.sign > 0 else -self.objective)]
        for name, limit in self.limits.items():
            bounds = limit.bound if isinstance(limit.bound, tuple) else (limit.bound,) * (periods or 1)
            if not limit.each_period:
                rows.append(Row(limit.quantity, None, _SIDES[limit.relation], bounds[0], name))
            elif periods is None:
                raise UnsupportedError(f"The limit {name!r} is on each period. Use Horizon(periods), or limit the sum.")
            elif len(bounds) != periods:
                raise ModelError(f"The limit {name!r} has {len(bounds)} bounds for {periods} periods. Give one each.")
            else:
                rows += [Row(limit.quantity, t, _SIDES[limit.relation], b, name) for t, b in enumerate(bounds)]
        return rows


def ask(
    mdp: MDP,
    maximize: Objective | None = None,
    minimize: Objective | None = None,
    limits: Limits | None = (),
    start: Any = None,
) -> Question:
    """The question that these arguments of `solve` describe."""
    require_model(mdp)
    ratio = next((given for given in (maximize, minimize) if isinstance(given, Ratio)), None)
    linear = (given.excess(0) if isinstance(given, Ratio) else given for given in (maximize, minimize))
    return Question(mdp, *choose_objective(mdp, *linear), _named(limits), mdp.start_vector(start), ratio)


def require_model(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        raise ModelError(
            f"Expected an MDP, but got {type(mdp).__name__}. Build one with MDP.from_arrays or read(path). "
            "A POMDP goes to lpmdp.pomdp.solve, and its .mdp is the fully observed model."
        )


def _named(limits: Limits | None) -> dict[str, Limit]:
    if limits is None:
        return {}
    listed = limits.values() if isinstance(limits, Mapping) else limits
    listed = list(listed) if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    named: dict[str, Limit] = {}
    for limit in listed:
        if not isinstance(limit, Limit):
            raise ModelError(f"{limit!r} is not a limit. Write one as expected('cost') <= 10.")
        if limit.name in named and not isinstance(limits, Mapping):
            raise ModelError(
                f"Two limits are named {limit.name!r}. Name them yourself: limits={{'floor': ..., 'ceiling': ...}}."
            )
        named[limit.name] = limit
    return dict(limits) if isinstance(limits, Mapping) else named
