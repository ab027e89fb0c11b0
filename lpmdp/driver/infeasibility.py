"""Explains why no policy meets the limits: which of them clash, and what would mend that."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import combinations, takewhile
from time import perf_counter
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.criteria import Criterion
from lpmdp.driver.relaxation import Bound, NearestUse, Relaxation, change
from lpmdp.errors import InfeasibleError, LpmdpError
from lpmdp.monitor import OutOfTime
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.tolerances import TERMS

_LEAST_SEARCH_SECONDS = 2.0
_MOST_MENTIONED = 6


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
        obstacles: dict[str, tuple[Bound, LpmdpError] | None] = {}
        needed: list[str] = []
        remark = " A policy that may randomise can meet the limits." * isinstance(error, NeedsRandomising)
        try:
            for name in clash.copy():
                if name in clash:
                    clash = self._clashing(_without(clash, name)) or clash
            for name in clash:
                if len(clash) == len(self.names) or self._clashing(_without(self.names, name)) is None:
                    needed.append(name)
                    relaxation = Relaxation(self.question, name, self.solve)
                    if (bound := relaxation.nearest(self._nearest_uses(name))) is not None:
                        relaxations[name] = printed[name] = bound
                        printed[name] = relaxation.shortened(bound)
                    obstacles[name] = relaxation.obstacle
            # A smaller clash may lie elsewhere. Looking for it can take 2**n tries, so it has a share of the time.
            deadline = perf_counter() + max(_LEAST_SEARCH_SECONDS, perf_counter() - began)
            comm = self.question.mdp.dynamics.comm
            tries = takewhile(lambda _: comm.anyone(perf_counter() < deadline), self._smaller(needed, len(clash)))
            clash = next(filter(None, map(self._clashing, tries)), clash)
            if len(self.names) > 1 and not needed:
                remark += " No one bound can mend this: change or drop at least two of the limits."
            elif not relaxations:
                remark += self._without_remedy(obstacles)
        except OutOfTime:
            remark += " The time limit ran out during the search for a smaller clash and its remedies."
        return InfeasibleError(self._message(clash, printed) + remark, clash, relaxations)

    def holds(self, names: Sequence[str]) -> bool:
        """Whether a policy that meets these limits is easily found."""
        # Where the graph decides a limit, a policy that misses it by less than the tolerance does not count.
        return not self.criterion.decides(self.asking(names)) and self._pool.meets(self._rows(names))

    def _nearest_uses(self, name: str) -> Iterator[NearestUse]:
        """What is used of one limit by the policy that comes nearest to it within the others."""
        limit, others = self.question.limits[name], self.asking(_without(self.names, name))
        if not limit.each_period and limit.relation != "==":
            with undecided():
                best = self.solve(replace(others, objective=limit.quantity, sign=-1 if limit.relation == "<=" else 1))
                yield NearestUse(np.array([best.objective]), best.certificate.gap)
        with undecided():
            if (used := self.nearest(name)) is not None:
                yield NearestUse(used)

    def nearest(self, name: str) -> Floats | None:
        """That use for a limit of any kind, with no proof, among the policies whose objective is finite."""
        own = self._rows([name])
        pool = ColumnPool(self.criterion.pose(self.question, _without(self.names, name)))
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

    def _without_remedy(self, obstacles: dict[str, tuple[Bound, LpmdpError] | None]) -> str:
        for name, obstacle in obstacles.items():
            if obstacle is not None:
                words = change(name, self.question.limits[name], obstacle[0])
                return f" After {words} the limits would hold, but there would still be no optimum. {obstacle[1]}"
        return f" No nearby bound was found that is enough. Leave out {' or '.join(map(repr, obstacles))}."

    def _message(self, clash: list[str], relaxations: dict[str, Any]) -> str:
        limits = self.question.limits
        listed = [f"{name!r} ({limits[name]})" for name in clash]
        if len(listed) > _MOST_MENTIONED:
            listed[_MOST_MENTIONED - 1 :] = [f"{len(listed) - _MOST_MENTIONED + 1} more"]
        what = (
            f"limit {listed[0]}" if len(listed) == 1 else f"limits {', '.join(listed[:-1])} and {listed[-1]} together"
        )
        remedies = [f"{change(name, limits[name], bound)} would be enough" for name, bound in relaxations.items()]
        remedies = remedies[:_MOST_MENTIONED]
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


def _without(names: list[str], name: str) -> list[str]:
    return [other for other in names if other != name]
