"""The best deterministic policy without memory, by branch and bound from the randomised optimum.

The randomised problem is the LP relaxation: it gives the first bound, and is rounded for the first incumbent. Every
incumbent is evaluated on the model and proven to meet the limits. The final bound is the search's own, with no proof.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.certify import check_policy, with_solver_bound
from lpmdp.constrained.recovery import Unattained
from lpmdp.criteria import Criterion
from lpmdp.driver.infeasibility import InfeasibleSet, NeedsRandomising
from lpmdp.driver.options import UnusableGuess
from lpmdp.driver.running import auxiliary_solve, in_users_sense
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.formulations.horizon_lp import HorizonLP
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.integer.branch_and_bound import BranchAndBound, Relaxation
from lpmdp.integer.decisions import Decisions
from lpmdp.integer.horizon_relaxation import HorizonRelaxation
from lpmdp.integer.incumbent import Incumbent
from lpmdp.integer.linear_relaxation import LinearRelaxation
from lpmdp.integer.local_search import local_search
from lpmdp.integer.stationary_relaxation import StationaryRelaxation
from lpmdp.monitor import Monitor, OutOfTime
from lpmdp.policy import Policy
from lpmdp.quantities import EachPeriod, Limit, Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.tolerances import LIMIT, UNDERFLOW
from lpmdp.verify.verdict import Verdict

_LOOSEST_ADVISED = 0.5  # a tolerance must be below 1, and one near that means nothing


class DeterministicSolver:
    """Solves questions under one criterion by branch and bound, from the randomised optimum."""

    def __init__(self, criterion: Criterion, relax: Callable[[Question], Solution], tolerance: float, monitor: Monitor):
        self.criterion, self._relax, self._tolerance, self._monitor = criterion, relax, tolerance, monitor

    def solve(self, question: Question) -> Solution:
        # With any limit, even a vacuous one, the LP describes exactly the policies from the start.
        posed = question if question.limits else replace(question, limits={"": Quantity({}) <= 0})
        try:
            relaxed = self._relax(question)
        except (UnboundedError, UnsupportedError, ConvergenceError) as error:
            # The relaxation's upper bound holds for deterministic policies, but its lower bound does not.
            if isinstance(error, ConvergenceError):
                error.bounds = in_users_sense(question, -inf, max(question.sign * bound for bound in error.bounds))
            if not question.limits or isinstance(error, OutOfTime | UnusableGuess):
                raise
            relaxed = None
            if formulation_of(self.criterion).pose(posed, question.limits).reduction.omits_policies and not isinstance(
                error, Unattained
            ):
                if isinstance(error, ConvergenceError):
                    raise
                raise UnsupportedError(
                    "A policy can loop for ever here with an infinite total, so deterministic ones cannot all be "
                    "compared. Use Total(until=label), Average(), Discounted(...) or Horizon(periods)."
                ) from error
        if relaxed is not None and not question.limits and isinstance(relaxed.policy, Policy):
            return replace(relaxed, randomised=relaxed)
        return self._search(question, posed, relaxed)

    def _search(self, question: Question, posed: Question, relaxed: Solution | None) -> Solution:
        bound = inf if relaxed is None else question.sign * relaxed.certificate.bound
        relaxation_iterations = len(self._monitor.errors)  # their errors are those of another objective
        best: Verdict | None = None

        def judge(policy: Policy) -> tuple[float, float] | None:
            nonlocal best
            verdict = check_policy(question, self.criterion, policy)
            if verdict.failure is not None:
                return None
            if best is None or question.sign * verdict.objective > question.sign * best.objective:
                best = verdict
            return question.sign * verdict.objective, max(verdict.size, abs(verdict.objective))

        def solution(verdict: Verdict) -> Solution:
            verdict = with_solver_bound(verdict, question.sign, float(question.sign * bound))
            stats = Stats(self._monitor.seconds, tuple(self._monitor.errors[relaxation_iterations:]))
            return Solution(question, self.criterion, verdict, "mixed_integer", stats, randomised=relaxed)

        try:
            lp = formulation_of(self.criterion).pose(posed, question.limits)
            incumbent = Incumbent(Decisions(lp), question.start, judge, self._tolerance)
            search = BranchAndBound(incumbent, bound)
            try:
                _search_from(relaxed, lp, incumbent, search)
            finally:
                bound = search.bound
        except ConvergenceError as error:
            raise _unfinished(error, question, bound, None if best is None else solution(best)) from None
        if best is not None:
            return solution(best)
        if lp.reduction.omits_policies and question.objective.terms:
            with auxiliary_solve():
                self.solve(replace(question, objective=Quantity({})))
            raise UnboundedError(
                "Every deterministic policy that meets the limits may go on for ever, with an infinite total of "
                f"{question.objective}. Loosen the limits, or leave out deterministic=True."
            )
        kind = InfeasibleError if relaxed is None else NeedsRandomising
        raise kind("No deterministic policy without memory has a finite total.", list(question.limits))


def _search_from(relaxed: Solution | None, lp: OccupancyLP, incumbent: Incumbent, search: BranchAndBound) -> None:
    """Tries the policies near the randomised optimum, and branches if none of them is good enough."""
    optimum = None if relaxed is None else relaxed._candidate
    if relaxed is not None:
        shape = (lp.periods or 1, lp.product.mdp.n_pairs)
        plays = [np.broadcast_to(layer.pair_probabilities, shape) for layer in relaxed.policy.layers.flat]
        incumbent.offer_roundings(np.sum(plays, axis=0).ravel())
    if optimum is not None and optimum.rule is not None and search.bound > incumbent.cutoff:
        for rule in local_search(lp, optimum.rule, optimum.prices):
            incumbent.offer(lp.reduction.lift_rule(rule).pairs)
    search.report()
    if search.bound <= incumbent.cutoff:
        return
    price = 0.0 if optimum is None else float(optimum.prices[:1].sum()) * (lp.rows[1].side or 1)
    search.run(_relaxation_for(lp, incumbent), price)


def _relaxation_for(lp: OccupancyLP, incumbent: Incumbent) -> Relaxation:
    """A Lagrangian relaxation if there is one limit on the model itself, and a quick way to price it. Else the LP."""
    if len(lp.rows) == 2 and lp.product.copies == 1 and lp.ban is None:
        if isinstance(lp, HorizonLP):
            return HorizonRelaxation(lp, incumbent)
        if StationaryRelaxation.applies(lp):
            return StationaryRelaxation(lp, incumbent)
    return LinearRelaxation(lp, incumbent)


def _unfinished(error: ConvergenceError, question: Question, bound: float, best: Solution | None) -> ConvergenceError:
    """The error of a search that was cut short, with its bounds and the best policy that it found."""
    if best is None:
        message = f"{error} No deterministic policy that meets the limits was found by then."
        return type(error)(message, in_users_sense(question, -inf, bound))
    message = f"{error} The best policy so far (error.policy) meets the limits and achieves {best.objective:.10g}."
    gap = best.certificate.gap / max(abs(best.objective), UNDERFLOW)
    if gap < _LOOSEST_ADVISED:
        message += f" A tolerance of {1.1 * gap:.2g} accepts it."
    return type(error)(message, (float(best.certificate.lower), float(best.certificate.upper)), best)


class DeterministicInfeasibleSet(InfeasibleSet):
    """An infeasible set for deterministic policies. The column pool mixes policies, so each test here is a search."""

    subject = "deterministic policy"

    def holds(self, names: Sequence[str]) -> bool:
        return False

    def nearest(self, name: str) -> Floats | None:
        limit = self.question.limits[name]
        others = self.feasibility_question([other for other in self.names if other != name])
        bound = np.asarray(limit.bound)
        measured = EachPeriod(limit.quantity) if limit.each_period else limit.quantity

        def within(easing: float) -> Floats | None:
            def eased(relation: Any, side: int) -> Limit:
                shifted = bound + side * easing
                return replace(limit, relation=relation, bound=tuple(shifted) if bound.ndim else float(shifted))

            sides = {relation: side for relation, side in (("<=", 1), (">=", -1)) if limit.relation in (relation, "==")}
            band = {f"{name} {relation}": eased(relation, side) for relation, side in sides.items()}
            try:
                return np.array(
                    self.solve(replace(others, limits={**others.limits, **band})).measure(measured), ndmin=1
                )
            except InfeasibleError:
                return None

        # Bisection on how far the bound is eased. Every other step tests whether the best so far can be beaten at all.
        used = np.atleast_1d(self.solve(others).measure(measured))
        low = 0.0
        halve = True
        while True:
            violation = used - bound
            high = float({"<=": violation, ">=": -violation, "==": np.abs(violation)}[limit.relation].max())
            margin = 1000 * LIMIT * (high + float(np.abs(bound).max()))
            if not np.isfinite(high) or high - low <= 2 * margin:
                return used if np.isfinite(high) else None
            easing = (low + high) / 2 if halve else high - margin
            halve = not halve
            found = within(easing)
            if found is None:
                low = easing
            else:
                used = found
