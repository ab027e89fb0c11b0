"""The best deterministic policy without memory, by branch and cut from the randomised optimum.

The randomised problem is the LP relaxation: it gives the first bound, and is rounded for the first incumbent. Every
incumbent is evaluated on the model and proven to meet the limits. The final bound is the solver's, and is not proven.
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
from lpmdp.integer.branch_and_cut import BranchAndCut
from lpmdp.monitor import Monitor, OutOfTime
from lpmdp.policy import Policy
from lpmdp.quantities import EachPeriod, Limit, Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.tolerances import LIMIT
from lpmdp.verify.verdict import Verdict


class DeterministicSolver:
    """Solves questions under one criterion by a mixed-integer program, from the randomised optimum."""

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
        lp = formulation_of(self.criterion).pose(posed, question.limits)
        verdicts: dict[Policy, Verdict] = {}

        def check_incumbent(policy: Policy) -> tuple[float, float] | None:
            verdict = check_policy(question, self.criterion, policy)
            if verdict.failure is not None:
                return None
            for worse in [known for known in verdicts if known is not search.best]:
                del verdicts[worse]
            verdicts[policy] = verdict
            size = max(verdict.size, abs(verdict.objective))
            return question.sign * verdict.objective, size

        bound = inf if relaxed is None else question.sign * relaxed.certificate.bound
        relaxation_iterations = len(self._monitor.errors)  # their errors are those of another objective
        search = BranchAndCut(lp, question.start, check_incumbent, self._tolerance, bound)
        try:
            if relaxed is not None:
                shape = (lp.periods or 1, question.mdp.n_pairs)
                plays = [np.broadcast_to(layer.pair_probabilities, shape) for layer in relaxed.policy.layers.flat]
                search.round(np.sum(plays, axis=0).ravel())
                if (optimum := relaxed._candidate) is not None and optimum.rule is not None:
                    search.improve(optimum.rule, optimum.prices)
            search.run()
        except ConvergenceError as error:
            error.bounds = in_users_sense(question, search.incumbent_value, max(search.bound, search.incumbent_value))
            if isinstance(error, OutOfTime) and search.best is not None and 0 < search.gap < 0.5:
                advice = f"A tolerance of {1.1 * search.gap:.2g} accepts the best policy so far."
                raise OutOfTime(f"{error} {advice}", error.bounds) from None
            raise
        if search.best is None:
            if lp.reduction.omits_policies and question.objective.terms:
                with auxiliary_solve():
                    self.solve(replace(question, objective=Quantity({})))
                raise UnboundedError(
                    "Every deterministic policy that meets the limits may go on for ever, with an infinite total of "
                    f"{question.objective}. Loosen the limits, or leave out deterministic=True."
                )
            kind = InfeasibleError if relaxed is None else NeedsRandomising
            raise kind("No deterministic policy without memory has a finite total.", list(question.limits))
        verdict = with_solver_bound(verdicts[search.best], question.sign, float(question.sign * search.bound))
        stats = Stats(self._monitor.seconds, tuple(self._monitor.errors[relaxation_iterations:]))
        return Solution(question, self.criterion, verdict, "mixed_integer", stats, randomised=relaxed)


class DeterministicInfeasibleSet(InfeasibleSet):
    """An infeasible set for deterministic policies. The column pool mixes policies, so every test here is a MILP."""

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
