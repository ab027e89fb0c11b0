"""The methods ``"primal_lp"`` and ``"dual_lp"``: HiGHS solves the whole LP.

Its answer is only a candidate. If that fails its check on the model, policy iteration or column generation gives the
answer, and the solution records the repair.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.certify import Candidate, Candidates
from lpmdp.constrained.column_generation import by_column_generation
from lpmdp.constrained.recovery import from_flow
from lpmdp.constrained.warm_start import WarmStart
from lpmdp.criteria import Criterion
from lpmdp.dp.proper import UnboundedRay
from lpmdp.dp.stopping import StoppingRule
from lpmdp.errors import UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.formulations.pricing import DPResult
from lpmdp.lp.whole import Answer, Scaled, Start, typical_size
from lpmdp.methods.dynamic_programming import by_dynamic_programming
from lpmdp.model.periods import in_period
from lpmdp.pickling import Picklable
from lpmdp.policy.rule import DecisionRule
from lpmdp.policy.tables import by_state_and_action
from lpmdp.question import Question
from lpmdp.tolerances import AGREEMENT, TERMS

_MOST_ENTRIES = 200_000_000  # CVXPY and HiGHS each keep several copies
_LEAST_WEIGHT = 1e-3  # a state with less of the start, relative to the largest, would get too inexact a value


@dataclass(frozen=True, eq=False, repr=False)
class LinearProgram(Picklable):
    """One run of HiGHS on a whole LP, with its numbers as they came: unchecked and unrepaired.

    They are NaN unless ``status`` is ``"Optimal"``.

    Attributes
    ----------
    form
        ``"primal"`` or ``"dual"``.
    status, iterations
        HiGHS's verdict, and its count of pivots or interior-point steps.
    """

    form: str
    _question: Question
    _criterion: Criterion
    _answer: Answer

    @property
    def status(self) -> str:
        return self._answer.status

    @property
    def iterations(self) -> int:
        return self._answer.iterations

    @cached_property
    def _lp(self) -> OccupancyLP:
        """Posed again on first use, so that the result holds no solver."""
        return formulation_of(self._criterion).pose(self._question, self._question.limits)

    @property
    def objective(self) -> float:
        """The LP's objective from the start."""
        lp, answer = self._lp, self._answer
        levels = np.array([row.bound for row in lp.rows[1:]]) - lp.constants[1:]
        total = (lp.start * answer.values[: len(lp.start)]).sum() + answer.prices @ levels
        return float(self._question.sign * (total + lp.constants[0]))

    @cached_property
    def values(self) -> Floats:
        """The primal LP's variables. With limits, they are of the price-adjusted reward."""
        values = self._answer.values[: len(self._lp.start)]
        return frozen(priced_values(self._question, self._lp, values, self._answer.prices))

    @cached_property
    def pair_occupancy(self) -> Floats:
        """The dual LP's variables. If the LP had to weight every state, HiGHS solves it again for the start alone."""
        lp, answer = self._lp, self._answer
        if _start_weights(lp) is not lp.start and self.status == "Optimal":
            start = Start(lp.basis(rule_of(lp, answer.flow)), np.zeros(0, bool))
            answer = Scaled.of(lp, lp.start).solve(self.form, start)
        flow = (lp.reduction.lift_flow(answer.flow[: len(lp.pair_state)]).T * lp.reduction.period_discounts).T
        return frozen(lp.product.merged(flow))

    @property
    def occupancy(self) -> Floats:
        """`pair_occupancy` by state and action."""
        return by_state_and_action(self._question.mdp, self.pair_occupancy, 0.0, "lp.pair_occupancy")

    def __repr__(self) -> str:
        return f"<{self.form} LP: {self.status}, objective {self.objective:.10g}, {self.iterations:,} iterations>"


class WholeLP:
    """The method. Once it has yielded a candidate, ``result`` has HiGHS's numbers."""

    def __init__(self, question: Question, lp: OccupancyLP, form: str, warm_start: bool):
        if sum(in_period(lp.product.dynamics, t).n_entries for t in range(lp.periods or 1)) > _MOST_ENTRIES:
            raise UnsupportedError(f"The LP would have over {_MOST_ENTRIES:,} entries. method='auto' never builds it.")
        self._question, self._lp, self._form, self._warm_start = question, lp, form, warm_start
        self.result: LinearProgram | None = None

    def candidates(self, stopping: StoppingRule, guess: WarmStart) -> Candidates:
        """Yields HiGHS's answer, and then the candidates of the method that takes over if that fails."""
        lp = self._lp
        limited = len(lp.rows) > 1
        exact = replace(stopping, method="auto", tolerance=0.0, final=False)
        if limited:
            fallback = by_column_generation(lp, stopping.tolerance, guess)
        else:
            fallback = by_dynamic_programming(lp, exact, guess.dp_result)
        warm = next(fallback, None) if self._warm_start else None
        start = None
        if warm is not None:
            rule = warm.rule if limited else warm.dp_result.rule
            if rule is not None:
                start = Start(lp.basis(rule), warm.prices != 0)
        answer = Scaled.of(lp, _start_weights(lp)).solve(self._form, start)
        if answer.status != "Optimal":
            answer = answer._replace(
                flow=answer.flow * np.nan, values=answer.values * np.nan, prices=answer.prices * np.nan
            )
        self.result = LinearProgram(self._form, self._question, lp.criterion.tabulated(lp.question.mdp), answer)
        if answer.status == "Optimal":
            with suppress(UnboundedRay):
                yield self._with_limits(answer, exact, warm) if limited else self._without_limits(answer, exact)
            repair = "HiGHS's optimum failed its check on the model"
        else:
            repair = f"HiGHS ended with the status {answer.status!r}"
        repair += f", so {'column generation' if limited else 'policy iteration'} gave the answer"
        with suppress(StopIteration):
            candidate = next(fallback) if warm is None else warm
            while True:
                refusal = yield candidate._replace(repair=repair)
                candidate = fallback.send(refusal)

    def _without_limits(self, answer: Answer, stopping: StoppingRule) -> Candidate:
        lp, n = self._lp, len(self._lp.start)
        values, bias = answer.values[:n], answer.values[n:]
        guess = DPResult(DecisionRule(rule_of(lp, answer.flow).likeliest()), values, bias if len(bias) else None)
        dp_result = lp.pricing.optimise(lp.pricing.reward([1.0]), replace(stopping, final=True), guess)
        sizes = np.abs(dp_result.values)
        wrong = np.flatnonzero(np.abs(values - dp_result.values) > AGREEMENT * sizes + TERMS * typical_size(sizes))
        repair = f"HiGHS's values were wrong in {lp.reduction.name_states(wrong)}, and policy iteration corrected them"
        return Candidate(dp_result, repair=repair if len(wrong) else None)

    def _with_limits(self, answer: Answer, stopping: StoppingRule, warm: Candidate | None) -> Candidate:
        lp = self._lp
        prices = np.where(answer.prices * [row.side for row in lp.rows[1:]] < 0, 0.0, answer.prices)
        dp_result = lp.pricing.optimise(
            lp.pricing.reward([1.0, *-prices]), stopping, None if warm is None else warm.dp_result
        )
        rule = rule_of(lp, answer.flow, dp_result.rule)
        return Candidate(dp_result, prices, lp.reduction.policy(rule), rule)


def _start_weights(lp: OccupancyLP) -> Floats:
    """The LP fixes values only where flow goes, so without limits every state gets weight."""
    start = lp.start
    return start if len(lp.rows) > 1 or start.min() > _LEAST_WEIGHT * start.max() else np.ones(len(start))


def rule_of(lp: OccupancyLP, flows: Floats, otherwise: DecisionRule | None = None) -> DecisionRule:
    """The rule that a solver's flows describe. Under `Average`, the transient flow decides where there is no other."""
    pair_state = lp.pair_state
    flow, *passing = np.maximum(flows, 0).reshape(-1, len(pair_state))
    for layer in passing:
        flow = np.where(np.bincount(pair_state, flow)[pair_state] > 0, flow, layer)
    otherwise = otherwise or DecisionRule(np.flatnonzero(np.diff(pair_state, prepend=-1)))
    return from_flow(lp, np.arange(len(pair_state)), flow, otherwise)


def priced_values(question: Question, lp: OccupancyLP, values: Floats, prices: Floats) -> Floats:
    """The LP's values of the price-adjusted reward, mapped to the model's states and to the user's sign."""
    weights = [1.0, *-prices]
    head_starts = sum(weight * lp.product.constant_term(row.quantity) for weight, row in zip(weights, lp.rows))
    own: Floats = lp.reduction.lift_values(values, weights)[..., : question.mdp.n_states] + head_starts
    return own if question.sign > 0 else 0.0 - own
