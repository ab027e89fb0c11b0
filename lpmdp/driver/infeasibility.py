"""Explains infeasibility by an irreducible infeasible set (IIS) of limits, which messages call a clash.

The deletion filter drops each limit in turn, and leaves it out if the rest are still proven infeasible. The result is
always infeasible, and is irreducible if every test could be decided. For each limit whose removal makes the whole
question feasible, `Relaxation` finds the nearest bound that is enough. Smaller sets are then tried for a limited time.
"""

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
from lpmdp.constrained.master import Problem
from lpmdp.constrained.parametric import best_totals, finest_accuracy
from lpmdp.constrained.phase_one import can_meet
from lpmdp.criteria import Criterion
from lpmdp.driver.relaxation import Bound, NearestUse, Relaxation, describe_change
from lpmdp.errors import InfeasibleError, LpmdpError
from lpmdp.formulations import formulation_of
from lpmdp.monitor import OutOfTime
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.tolerances import CANCELLED

_MIN_SEARCH_SECONDS = 2.0  # for a smaller clash, which otherwise gets as long as the explanation has taken so far
_MAX_MENTIONED = 6  # limits, or remedies, in one message


class NeedsRandomising(InfeasibleError):
    """Some policy meets the limits, but no deterministic one."""


class InfeasibleSet:
    """Finds an IIS among limits that are known to be infeasible together.

    ``solve`` answers a question or proves it infeasible. Every clash rests on such a proof, and every remedy on such an
    answer. A pool of policies serves only to show quickly that a set of limits is feasible, and to suggest bounds.
    """

    subject = "policy"

    def __init__(self, question: Question, criterion: Criterion, solve: Callable[[Question], Solution]):
        self.question, self.criterion, self.solve = question, criterion, solve
        self.names = list(question.limits)

    def explain(self, error: InfeasibleError) -> InfeasibleError:
        """The error with a smallest clash and its remedies, or with as much of that as the time limit allows."""
        began = perf_counter()
        clash = list(error.clash) or self.names
        if not error.clash and self._prove_infeasible([]) is not None:
            return error  # the limits are not to blame
        relaxations: dict[str, Any] = {}
        printed: dict[str, Bound] = {}
        obstacles: dict[str, tuple[Bound, LpmdpError] | None] = {}
        essential: list[str] = []
        remark = " A policy that may randomise can meet the limits." if isinstance(error, NeedsRandomising) else ""
        try:
            for name in clash.copy():
                if name in clash:
                    clash = self._infeasible_subset(_without(clash, name)) or clash
            for name in clash:
                if len(clash) == len(self.names) or self._infeasible_subset(_without(self.names, name)) is None:
                    essential.append(name)
                    relaxation = Relaxation(self.question, name, self.solve)
                    if (bound := relaxation.nearest(self._nearest_uses(name))) is not None:
                        relaxations[name] = printed[name] = bound
                        printed[name] = relaxation.shortened(bound)
                    obstacles[name] = relaxation.obstacle
            # An irreducible set need not be the smallest. Finding that can take 2**n tests, so the time is limited.
            deadline = perf_counter() + max(_MIN_SEARCH_SECONDS, perf_counter() - began)
            comm = self.question.mdp.dynamics.comm
            tries = takewhile(
                lambda _: comm.any_rank(perf_counter() < deadline), self._smaller_sets(essential, len(clash))
            )
            clash = next(filter(None, map(self._infeasible_subset, tries)), clash)
            if len(self.names) > 1 and not essential:
                remark += " No one bound can mend this: change or drop at least two of the limits."
            elif not relaxations:
                remark += self._without_remedy(obstacles)
        except OutOfTime:
            remark += " The time limit ran out during the search for a smaller clash and its remedies."
        return InfeasibleError(self._message(clash, printed) + remark, clash, relaxations, error.proof)

    def holds(self, names: Sequence[str]) -> bool:
        """Whether a policy that meets these limits is easily found."""
        # A presolved limit must hold exactly, and the pool would accept a policy that misses it within the tolerance.
        presolved = formulation_of(self.criterion).presolves_limits(self.feasibility_question(names))
        return not presolved and can_meet(self._pool, self._rows(names))

    def _nearest_uses(self, name: str) -> Iterator[NearestUse]:
        """Estimates of the closest that a policy can come to one limit while it meets the others."""
        limit = self.question.limits[name]
        others = self.feasibility_question(_without(self.names, name))
        # A ratio takes every value between its extremes, so an equality on it has failed beyond one of them.
        signs = {"<=": [-1], ">=": [1], "==": [-1, 1] if limit.ratio else []}[limit.relation]
        for sign in [] if limit.each_period else signs:
            with ignoring_failure():
                best = self.solve(others.optimising(limit.ratio or limit.quantity, sign))
                if len(signs) == 1 or sign * best.objective < sign * limit.level:
                    yield NearestUse(np.array([best.objective]), best.certificate.gap)
        with ignoring_failure():
            if not limit.ratio and (used := self.nearest(name)) is not None:
                yield NearestUse(used)

    def nearest(self, name: str) -> Floats | None:
        """An unproven estimate for `_nearest_uses`, for a limit of any kind, over policies with a finite objective."""
        limit_rows = self._rows([name])
        lp = formulation_of(self.criterion).pose(self.question, _without(self.names, name))
        pool = ColumnPool(lp, proven=True)
        pool.ensure_policies()
        if not can_meet(pool, ~limit_rows):
            return None
        # Minimise the largest violation of this limit's rows, all measured in one unit.
        unit = pool.master.limits.units(pool.master.columns[0].sizes[1:])[limit_rows].max()
        problem = Problem(np.zeros(len(lp.rows)), np.ones_like(limit_rows), limit_rows, violation_unit=unit)
        totals, sizes = best_totals(pool, problem, finest_accuracy(lp))
        used = totals + lp.constants
        return np.where(np.abs(used) <= CANCELLED * sizes, 0.0, used)[1:][limit_rows]

    def feasibility_question(self, names: Sequence[str]) -> Question:
        """The question with only these limits, and no objective."""
        limits = {name: self.question.limits[name] for name in names}
        return replace(self.question.optimising(Quantity({}), self.question.sign), limits=limits)

    @cached_property
    def _pool(self) -> ColumnPool:
        return ColumnPool(formulation_of(self.criterion).pose(self.feasibility_question(self.names)), proven=True)

    def _rows(self, names: Sequence[str]) -> Mask:
        return np.array([row.name in names for row in self._pool.lp.rows[1:]])

    def _infeasible_subset(self, names: list[str]) -> list[str] | None:
        """A subset of these limits that is proven infeasible, or None."""
        with ignoring_failure():
            if not names or self.holds(names):
                return None
        return self._prove_infeasible(names)

    def _prove_infeasible(self, names: list[str]) -> list[str] | None:
        with ignoring_failure():
            try:
                self.solve(self.feasibility_question(names))
            except InfeasibleError as error:
                return list(error.clash) or names
        return None

    def _smaller_sets(self, essential: list[str], size: int) -> Iterator[list[str]]:
        """The smaller sets that might be infeasible. Each has every limit whose removal gives feasibility."""
        others = [name for name in self.names if name not in essential]
        for count in range(size - len(essential)):
            for chosen in combinations(others, count):
                yield [name for name in self.names if name in essential or name in chosen]

    def _without_remedy(self, obstacles: dict[str, tuple[Bound, LpmdpError] | None]) -> str:
        for name, obstacle in obstacles.items():
            if obstacle is not None:
                words = describe_change(name, self.question.limits[name], obstacle[0])
                return f" After {words} the limits would hold, but there would still be no optimum. {obstacle[1]}"
        return f" No nearby bound was found that is enough. Leave out {' or '.join(map(repr, obstacles))}."

    def _message(self, clash: list[str], relaxations: dict[str, Any]) -> str:
        limits = self.question.limits
        listed = [f"{name!r} ({limits[name]})" for name in clash]
        if len(listed) > _MAX_MENTIONED:
            listed[_MAX_MENTIONED - 1 :] = [f"{len(listed) - _MAX_MENTIONED + 1} more"]
        what = (
            f"limit {listed[0]}" if len(listed) == 1 else f"limits {', '.join(listed[:-1])} and {listed[-1]} together"
        )
        changes = [describe_change(name, limits[name], bound) for name, bound in relaxations.items()]
        remedies = [f"{change} would be enough" for change in changes[:_MAX_MENTIONED]]
        advice = f": {'; '.join(remedies)}" if remedies else ""
        return f"No {self.subject} meets the {what}{advice}."


@contextmanager
def ignoring_failure() -> Iterator[None]:
    """Suppresses the error of an auxiliary solve that lpmdp cannot answer, unless it is the time limit."""
    try:
        yield
    except OutOfTime:
        raise
    except LpmdpError:
        pass


def _without(names: list[str], name: str) -> list[str]:
    return [other for other in names if other != name]
