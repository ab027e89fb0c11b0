"""Optimises a ratio ``a / b`` by Dinkelbach's method: a sequence of linear questions, on its excess ``a - level * b``.

A policy with a positive excess has a ratio above the level, and sets the next level. That is Newton's method on the
greatest excess, so a few rounds are enough. Each level is a little above the best ratio so far. Once no policy has a
positive excess, the proof of that bounds the ratio. Levels here are those of the ratio as it is maximised.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import TypeAlias

from lpmdp.certify import best_verdict, negligible_gap_of, undefined_ratio, with_solver_bound
from lpmdp.criteria import Criterion
from lpmdp.driver.running import auxiliary_solve, in_users_sense
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.monitor import OutOfTime
from lpmdp.proof.optimality import of_policy
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.tolerances import DEFAULT, TERMS
from lpmdp.verify.check import check
from lpmdp.verify.proof import Proof, Witness
from lpmdp.verify.verdict import Refusal, Verdict

LinearSolver: TypeAlias = Callable[[Question, float, Solution | None], Solution]
"""Solves a question with a linear objective to a tolerance, perhaps starting from an earlier solution."""

_MOST_ROUNDS = 200  # Newton's method takes under 10, and a bisection some 50
_SIGN_ONLY = 1e-2  # without limits a tolerance is relative to the excess itself, of which only the sign must be sure
_SHARE = 1 / 8  # of the tolerance, with limits: the excess has twice the size of the numerator, and half the margin
_GROWTH = 16  # of the level, while some loop has an infinite excess


def require_no_negative_denominator(question: Question, criterion: Criterion, solve: LinearSolver) -> None:
    """Raises if a policy that meets the linear limits makes a denominator negative, which turns an inequality round."""
    linear = {name: limit for name, limit in question.limits.items() if not limit.ratio}
    for ratio in question.ratios.values():
        if _has_no_negative_term(ratio.denominator, question, criterion):
            continue
        try:
            with auxiliary_solve():
                least = solve(replace(question, limits=linear).optimising(ratio.denominator, -1), DEFAULT, None)
            lowest = least.objective + least.certificate.gap
        except UnboundedError:
            lowest = -inf
        except InfeasibleError:  # the question itself will say why
            return
        if lowest < 0:
            raise UnsupportedError(
                f"A policy can take the denominator of {ratio} down to {lowest:.6g}, and a ratio needs a positive one. "
                "Add a limit that puts a floor above 0 on the denominator, or negate both parts."
            )


def _has_no_negative_term(quantity: Quantity, question: Question, criterion: Criterion) -> bool:
    criterion.accept(question.mdp, quantity)
    paid_at_end = (getattr(criterion, "terminal_values", None) or {}).keys() & quantity.metrics
    by_metric = (Quantity({name: weight}).per_pair(question.mdp).min() for name, weight in quantity.metrics.items())
    return not paid_at_end and min([quantity.constant, *quantity.events.values(), *by_metric]) >= 0


class Dinkelbach:
    """The search for the best ratio."""

    def __init__(self, question: Question, criterion: Criterion, solve: LinearSolver, tolerance: float):
        assert question.ratio
        self._question, self._ratio, self._criterion = question, question.ratio, criterion
        self._solve, self._tolerance = solve, tolerance
        self._accuracy = _SHARE * tolerance if question.limits else _SIGN_ONLY
        self._best: Verdict | None = None
        self._latest: Solution | None = None
        self._unbounded = -inf  # the highest level at which the excess is infinite
        self._bound = inf  # the lowest level that is proven
        self._bounding: Solution | None = None

    def solve(self) -> Solution:
        try:
            level = 0.0
            for _ in range(_MOST_ROUNDS):
                self._try(level)
                if self._best is not None and self._bound <= self._earned + 1.5 * self._margin():
                    return self._solution()
                level = self._next_level()
            raise ConvergenceError(
                f"The best {self._ratio} was not found in {_MOST_ROUNDS} rounds. Raise the tolerance."
            )
        except ConvergenceError as error:
            error.bounds = in_users_sense(self._question, self._earned - self._error, self._bound)
            error.solution = None
            raise

    def _try(self, level: float) -> None:
        """Optimises the excess over this level, which finds a better policy, proves a bound, or needs more accuracy."""
        question, sign = self._question, self._question.sign
        try:
            found = self._best_excess(question.optimising(self._ratio.excess(sign * level), sign))
        except UnboundedError as error:
            if level * TERMS**2 > max(self._earned, 1):
                raise UnboundedError(f"{self._ratio} has no finite optimum. {error}") from None
            self._unbounded = level
            return
        self._latest, verdict = found, self._offer(found)
        if sign * found.certificate.bound <= 0:
            self._bound, self._bounding = level, found
        elif verdict.refusal is Refusal.DENOMINATOR:
            raise undefined_ratio(verdict)
        elif self._earned < level - self._margin() / 2:
            if self._accuracy < TERMS * _SHARE:
                raise ConvergenceError(f"float64 cannot bound {self._ratio} so closely. Raise the tolerance.")
            self._accuracy = _SHARE * min(self._accuracy, _SIGN_ONLY**2) * _SHARE

    def _best_excess(self, question: Question) -> Solution:
        """If the excess cancels in every pair played, no tolerance of its size can be met, but its sign may be sure."""
        try:
            return self._solve(question, self._accuracy, self._latest)
        except ConvergenceError as error:
            if isinstance(error, OutOfTime) or self._accuracy == _SIGN_ONLY:
                raise
        return self._solve(question, _SIGN_ONLY, self._latest)

    def _offer(self, found: Solution) -> Verdict:
        """Proves the ratio of a solution's policy, and keeps it if it is the best."""
        *_, proof = of_policy(self._question, self._criterion, found.policy)
        verdict = check(self._question, self._criterion, proof, self._tolerance)
        if verdict.failure is None and self._question.sign * verdict.objective > self._earned:
            self._best = verdict
        return verdict

    def _next_level(self) -> float:
        if self._best is None and self._latest is not None:
            self._find_positive_denominator()
        if (level := self._earned + self._margin()) > self._unbounded:
            return level
        if self._bound == inf:
            return _GROWTH * max(self._unbounded, 1 / _GROWTH) if self._unbounded >= 0 else 0.0
        if self._bound - self._unbounded <= self._tolerance * abs(self._bound) + TERMS**2:
            raise UnboundedError(
                f"No policy attains the best {self._ratio}: by looping ever longer it comes ever nearer to "
                f"{self._question.sign * self._bound + 0.0:.6g}. Limit the denominator, or use Average()."
            )
        return (self._unbounded + self._bound) / 2

    def _find_positive_denominator(self) -> None:
        """Starts from the policy with the greatest denominator, or with a great one if that is infinite."""
        question, denominator = self._question, self._ratio.denominator
        with auxiliary_solve():
            try:
                found = self._solve(question.optimising(denominator, 1), DEFAULT, None)
            except UnboundedError:
                floored = replace(question, limits={**question.limits, f"floor on {denominator}": denominator >= 1})
                found = self._solve(floored.optimising(denominator, -1), DEFAULT, None)
        if self._offer(found).failure is not None:
            raise UnsupportedError(f"No policy makes the denominator of {self._ratio} positive. Divide by another one.")

    @property
    def _earned(self) -> float:
        return -inf if self._best is None else self._question.sign * self._best.objective

    @property
    def _error(self) -> float:
        return 0.0 if self._best is None else self._best.certificate.gap

    def _margin(self) -> float:
        """Half of the gap that the checker allows to the best policy."""
        if (best := self._best) is None:
            return 0.0
        allowed = self._tolerance * best.size
        if allowed <= 4 * self._error or self._accuracy < TERMS:  # the ratio is too near 0 for a relative gap
            allowed += (
                negligible_gap_of(self._question, self._criterion, best.proof, allowed > 0) / best.denominators[None]
            )
        return allowed / 2

    def _solution(self) -> Solution:
        question, best, bounding, sign = self._question, self._best, self._bounding, self._question.sign
        assert best is not None and bounding is not None
        if bounding.certificate.kind == "solver":
            verdict = with_solver_bound(best, sign, sign * self._bound)
        else:
            # A higher level leaves room for the rounding of the excess, so that the proof holds in fractions too.
            levels = (self._bound + self._margin() / 4, self._bound)
            proofs = (_combined(best.proof, bounding._verdict.proof, sign * level) for level in levels)
            verdict = best_verdict(question, self._criterion, proofs, self._tolerance)
        if verdict.failure is not None:
            raise ConvergenceError(f"No answer could be certified in float64: {verdict.failure}. Raise the tolerance.")
        assert self._latest is not None
        return Solution(question, self._criterion, verdict, bounding.method, self._latest.stats, _excess=bounding)


def _combined(policy: Proof, excess: Proof, level: float) -> Proof:
    """The policy of one proof, with the bound that another gives for the excess."""
    bound = excess.bound or Witness()
    if excess.policy[0].totals and not bound.values.size:  # it relies on the values of its own policy
        bound = replace(bound, values=excess.policy[0].totals[0].values)
    return replace(excess, policy=policy.policy, bound=bound, level=level)
