"""Feasibility relaxation of one limit: the nearest bound at which an infeasible question has an answer.

It starts from the closest that a policy comes to the limit, and adds ever larger margins. A bound is offered only once
the whole question has been solved with it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import NamedTuple, TypeAlias

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.errors import ConvergenceError, InfeasibleError, LpmdpError, UnboundedError, UnsupportedError
from lpmdp.monitor import OutOfTime
from lpmdp.quantities import Limit
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.tolerances import AGREEMENT, DEFAULT, TERMS

_MARGINS = (0.0, TERMS, DEFAULT, 1e-5, 1.0)  # shares of the nearest use that are added until the question is solved
# The least final margin, as a share of the quantity's largest term, for a use too small for float64 to optimise.
_MIN_FINAL_MARGIN = 1e-15
_DIGITS = 6  # significant digits of a bound in a message

Bound: TypeAlias = float | tuple[float, ...]


class NearestUse(NamedTuple):
    """What the policy that comes nearest to a limit uses of it, in each of its rows, and the error of that."""

    amounts: Floats
    error: float = 0.0


class Relaxation:
    """Tries bounds for one limit.

    Attributes
    ----------
    obstacle
        A bound at which the limits hold but the objective has no optimum, with that error, if one was met.
    """

    def __init__(self, question: Question, name: str, solve: Callable[[Question], Solution]):
        self._question, self._name, self._limit, self._solve = question, name, question.limits[name], solve
        self.obstacle: tuple[Bound, LpmdpError] | None = None

    def nearest(self, uses: Iterable[NearestUse]) -> Bound | None:
        """The first bound that is enough, at or a little beyond one of these uses."""
        for use in uses:
            obstacle = self.obstacle
            for bound in self._candidate_bounds(use):
                if self._is_enough(bound):
                    return bound
                # the objective has no optimum, and a wider margin would not change that
                if self.obstacle is not obstacle:
                    break
        return None

    def shortened(self, bound: Bound) -> Bound:
        """The bound in a few digits, if that is enough too."""
        stated = np.broadcast_to(self._limit.stated_bound, np.size(bound)).tolist()
        short = [_rounded(new, self._limit, old) for new, old in zip(np.ravel(bound).tolist(), stated)]
        rounded = tuple(short) if isinstance(bound, tuple) else short[0]
        return rounded if rounded == bound or self._is_enough(rounded) else bound

    def _candidate_bounds(self, use: NearestUse) -> Iterator[Bound]:
        limit = self._limit
        sizes = np.abs(use.amounts)
        stated = np.asarray(limit.stated_bound)
        outward = {"<=": 1, ">=": -1, "==": np.sign(use.amounts - stated)}[limit.relation]
        margins = [share * sizes for share in _MARGINS] if use.error <= AGREEMENT * sizes.max() else []
        largest_term = np.abs(
            [*limit.quantity.events.values(), np.abs(limit.quantity.per_pair(self._question.mdp)).max()]
        )
        margins.append(np.maximum(sizes, max(2 * use.error, _MIN_FINAL_MARGIN * largest_term.max())))
        for bound in dict.fromkeys(_covering(limit, use.amounts + outward * margin) for margin in margins):
            if np.any(np.asarray(bound) != stated):
                yield bound

    def _is_enough(self, bound: Bound) -> bool:
        limits = {**self._question.limits, self._name: self._limit.restated(self._limit.relation, bound)}
        try:
            self._solve(replace(self._question, limits=limits))
        except OutOfTime:
            raise
        except (InfeasibleError, ConvergenceError):
            return False
        except (UnboundedError, UnsupportedError) as error:
            self.obstacle = bound, error
            return False
        return True


def describe_change(name: str, limit: Limit, bound: Bound) -> str:
    """Words such as ``raising 'cost' from 1 to 2``."""
    if isinstance(bound, tuple):
        return f"changing {name!r} to [{', '.join(map(_in_full, bound))}]"
    stated = limit.stated_bound
    assert not isinstance(stated, tuple)
    return f"{'raising' if bound > stated else 'lowering'} {name!r} from {_in_full(stated)} to {_in_full(bound)}"


def _covering(limit: Limit, used: Floats) -> Bound:
    """The bound nearest to the limit's that allows this use."""
    if limit.relation == "==":
        return tuple(used.tolist()) if limit.each_period else float(used[0])
    if np.ndim(limit.stated_bound):  # only the periods that need it are eased
        return tuple((np.maximum if limit.relation == "<=" else np.minimum)(used, limit.stated_bound).tolist())
    return float(used.max() if limit.relation == "<=" else used.min())


def _in_full(number: float) -> str:
    short = f"{number:.12g}"
    return short if float(short) == number else repr(number)


def _rounded(bound: float, limit: Limit, stated: float) -> float:
    """The bound in a few digits, rounded to the side on which it holds. An equality may have no such side."""
    if bound == stated:
        return bound
    if limit.relation == "==":
        return float(f"{bound:.12g}")
    side = 1 if limit.relation == "<=" else -1
    nearly_stated = abs(bound - stated) <= 10.0 ** (2 - _DIGITS) * abs(bound)  # the change needs two digits of its own
    digits = 2 * _DIGITS - 2 if nearly_stated else _DIGITS
    context = Context(digits, ROUND_CEILING if side > 0 else ROUND_FLOOR)
    return float(context.plus(Decimal(bound - side * TERMS * abs(bound))))  # so that 5.000000000000001 stays 5
