"""Explains why no policy meets the limits: which of them clash, and what would mend that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import cached_property
from itertools import combinations, takewhile
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.criteria import Criterion
from lpmdp.errors import ConvergenceError, InfeasibleError, LpmdpError, UnboundedError, UnsupportedError
from lpmdp.monitor import OutOfTime
from lpmdp.quantities import Limit, Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.tolerances import LIMIT, TERMS

_MARGINS = (0.0, 1e-12, 1e-8, 1e-5, 1e-2)  # shares of the nearest bound that are added until it is enough
_DIGITS = 6
_LEAST_SEARCH_SECONDS = 2.0
_MOST_MENTIONED = 6

Bound: TypeAlias = float | tuple[float, ...]


class NeedsRandomising(InfeasibleError):
    """Some policy meets the limits, but no deterministic one."""


class InfeasibleSet:
    """Limits that are known not to hold together.

    ``solve`` answers a question or proves it infeasible. Every clash rests on its proof, and every remedy on its
    answer. A pool of policies only shows quickly which sets of limits do hold, and suggests bounds.
    """

    subject = "policy"

    def __init__(self, question: Question, criterion: Criterion, solve: Callable[[Question], Solution]):
        self.question, self.criterion, self.solve = question, criterion, solve
        self.names = list(question.limits)

    def explain(self, error: InfeasibleError) -> InfeasibleError:
        """The error with a smallest clash and its remedies, or with as much of that as the time limit allows."""
        began, clash = perf_counter(), list(error.clash) or self.names
        if not error.clash and self._proof([]) is not None:
            return error  # the limits are not to blame
        relaxations: dict[str, Any] = {}
        printed: dict[str, Bound] = {}
        needed: list[str] = []
        remark = " A policy that may randomise can meet the limits." * isinstance(error, NeedsRandomising)
        try:
            for name in clash.copy():
                if name in clash:
                    clash = self._clashing(_without(clash, name)) or clash
            for name in clash:
                if len(clash) == len(self.names) or self._clashing(_without(self.names, name)) is None:
                    needed.append(name)
                    if (bound := self._mended(name)) is not None:
                        relaxations[name] = printed[name] = bound
                        printed[name] = self._shortened(name, bound)
            # A smaller clash may lie elsewhere. Looking for it can take 2**n tries, so it has a share of the time.
            deadline = perf_counter() + max(_LEAST_SEARCH_SECONDS, perf_counter() - began)
            comm = self.question.mdp.dynamics.comm
            tries = takewhile(lambda _: comm.anyone(perf_counter() < deadline), self._smaller(needed, len(clash)))
            clash = next(filter(None, map(self._clashing, tries)), clash)
            if len(self.names) > 1 and not needed:
                remark += " No one bound can mend this: change or drop at least two of the limits."
        except OutOfTime:
            remark += " The time limit ran out during the search for a smaller clash and its remedies."
        return InfeasibleError(self._message(clash, printed) + remark, clash, relaxations)

    def holds(self, names: Sequence[str]) -> bool:
        """Whether a policy that meets these limits is easily found."""
        # Where the graph decides a limit, a policy that misses it by less than the tolerance does not count.
        return not self.criterion.decides(self.asking(names)) and self._pool.meets(self._rows(names))

    def nearest(self, name: str) -> Floats | None:
        """The use of one limit by the policy that comes nearest to it within the others."""
        limit = self.question.limits[name]
        if not limit.each_period and limit.relation != "==":
            others, sign = self.asking(_without(self.names, name)), -1 if limit.relation == "<=" else 1
            with undecided():
                best = self.solve(replace(others, objective=limit.quantity, sign=sign))
                return np.array([best.objective])
        return self.nearest_blend(name)

    def nearest_blend(self, name: str) -> Floats | None:
        """`nearest` for a limit of any kind, with no proof."""
        own = self._rows([name])
        pool = ColumnPool(self.criterion.pose(self.asking(self.names), _without(self.names, name)))
        if not pool.meets(~own):
            return None
        totals, sizes = pool.nearest(own, ~own)
        used = totals + pool.lp.constants
        return np.where(np.abs(used) <= TERMS / 64 * sizes, 0.0, used)[1:][own]

    def asking(self, names: Sequence[str]) -> Question:
        """Whether these limits can hold."""
        return replace(self.question, objective=Quantity({}), limits={n: self.question.limits[n] for n in names})

    @cached_property
    def _pool(self) -> ColumnPool:
        return ColumnPool(self.criterion.pose(self.asking(self.names)))

    def _rows(self, names: Sequence[str]) -> Mask:
        return np.array([row.name in names for row in self._pool.lp.rows[1:]])

    def _clashing(self, names: list[str]) -> list[str] | None:
        """Those of these limits that are proven to clash, if they do."""
        with undecided():
            if not names or self.holds(names):
                return None
        return self._proof(names)

    def _proof(self, names: list[str]) -> list[str] | None:
        with undecided():
            try:
                self.solve(self.asking(names))
            except InfeasibleError as error:
                return list(error.clash) or names
        return None

    def _smaller(self, needed: list[str], size: int) -> Iterator[list[str]]:
        """The sets of under this size that might clash. Each has every limit whose removal mends the question."""
        others = [name for name in self.names if name not in needed]
        for count in range(size - len(needed)):
            for chosen in combinations(others, count):
                yield [name for name in self.names if name in needed or name in chosen]

    def _mended(self, name: str) -> Bound | None:
        """The nearest bound for one limit at which the question has been found to have an answer."""
        limit, used = self.question.limits[name], None
        with undecided():
            used = self.nearest(name)
        if used is None:
            return None
        stated = np.asarray(limit.bound)
        outward = {"<=": 1, ">=": -1, "==": np.sign(used - stated)}[limit.relation]
        for margin in _MARGINS:
            bound = _covering(limit, used + margin * outward * np.abs(used))
            if np.any(np.asarray(bound) != stated) and self._is_enough(name, bound):
                return bound
        return None

    def _is_enough(self, name: str, bound: Bound) -> bool:
        limits = self.question.limits
        try:
            self.solve(replace(self.question, limits={**limits, name: replace(limits[name], bound=bound)}))
        except OutOfTime:
            raise
        except (InfeasibleError, ConvergenceError):
            return False
        except (UnboundedError, UnsupportedError):  # the limits hold now, and the objective is another matter
            pass
        return True

    def _shortened(self, name: str, bound: Bound) -> Bound:
        """The bound in a few digits, if that is enough too."""
        limit = self.question.limits[name]
        stated = np.broadcast_to(limit.bound, np.size(bound)).tolist()
        short = [_rounded(new, limit, old) for new, old in zip(np.ravel(bound).tolist(), stated)]
        rounded = tuple(short) if isinstance(bound, tuple) else short[0]
        return rounded if rounded == bound or self._is_enough(name, rounded) else bound

    def _message(self, clash: list[str], relaxations: dict[str, Any]) -> str:
        limits = self.question.limits
        listed = [f"{name!r} ({limits[name]})" for name in clash]
        if len(listed) > _MOST_MENTIONED:
            listed[_MOST_MENTIONED - 1 :] = [f"{len(listed) - _MOST_MENTIONED + 1} more"]
        what = (
            f"limit {listed[0]}" if len(listed) == 1 else f"limits {', '.join(listed[:-1])} and {listed[-1]} together"
        )
        remedies = [_remedy(name, limits[name], bound) for name, bound in relaxations.items()][:_MOST_MENTIONED]
        return f"No {self.subject} meets the {what}{': ' * bool(remedies)}{'; '.join(remedies)}."


@contextmanager
def undecided() -> Iterator[None]:
    """Passes over a side question that lpmdp cannot answer, but not over the time limit."""
    try:
        yield
    except OutOfTime:
        raise
    except LpmdpError:
        pass


def _covering(limit: Limit, used: Floats) -> Bound:
    """The bound nearest to the limit's that allows this use."""
    if limit.relation == "==":
        return tuple(used.tolist()) if limit.each_period else float(used[0])
    if np.ndim(limit.bound):  # only the periods that need it are eased
        return tuple((np.maximum if limit.relation == "<=" else np.minimum)(used, limit.bound).tolist())
    return float(used.max() if limit.relation == "<=" else used.min())


def _without(names: list[str], name: str) -> list[str]:
    return [other for other in names if other != name]


def _remedy(name: str, limit: Limit, bound: Bound) -> str:
    if isinstance(bound, tuple):
        return f"changing {name!r} to [{', '.join(map(_in_full, bound))}] would be enough"
    assert not isinstance(limit.bound, tuple)
    verb = "raising" if bound > limit.bound else "lowering"
    return f"{verb} {name!r} from {_in_full(limit.bound)} to {_in_full(bound)} would be enough"


def _in_full(number: float) -> str:
    return short if float(short := f"{number:.12g}") == number else repr(number)


def _rounded(bound: float, limit: Limit, stated: float) -> float:
    """The bound in a few digits, rounded to the side on which it holds. An equality may have no such side."""
    if bound == stated:
        return bound
    if limit.relation == "==":
        return float(f"{bound:.12g}")
    side = 1 if limit.relation == "<=" else -1
    digits = _DIGITS if abs(bound - stated) > 1e-4 * abs(bound) else 2 * _DIGITS - 2
    context = Context(digits, ROUND_CEILING if side > 0 else ROUND_FLOOR)
    return float(context.plus(Decimal(bound - side * LIMIT / 1000 * abs(bound))))  # so that 5.000000000000001 stays 5
