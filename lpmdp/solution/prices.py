"""A solution's prices, which are the limits' Lagrange multipliers, with their ranges and the Lagrangian values."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.certify import Candidate, negligible_gap_of
from lpmdp.constrained.ban_prices import ban_prices
from lpmdp.constrained.parametric import price_range
from lpmdp.criteria import Average, Criterion
from lpmdp.dp.stopping import StoppingRule
from lpmdp.errors import LpmdpError, UnboundedError, UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.formulations import formulation_of
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.methods.whole_lp import priced_values
from lpmdp.pickling import Picklable
from lpmdp.question import Question, weighted_sum
from lpmdp.solution.perturbation import Dual
from lpmdp.tolerances import DEFAULT
from lpmdp.verify.verdict import Verdict


class _Unlimited(NamedTuple):
    question: Question
    lp: OccupancyLP
    values: Floats


class Prices(Picklable):
    """The prices of a certified candidate. Those of limits that the presolve removed are computed on first use.

    It holds only arrays, and poses the LP again when more is asked of it.
    """

    def __init__(self, question: Question, criterion: Criterion, candidate: Candidate, verdict: Verdict):
        self._question, self._criterion = question, criterion.tabulated(question.mdp)
        self._candidate, self._verdict = candidate, verdict

    @cached_property
    def by_row(self) -> Floats:
        """Each limit row's price, for the maximised objective. One that float64 cannot prove finite is infinite."""
        if not self._verdict.proof.tight:
            return self._candidate.prices
        lp, candidate = self._proof
        prices = candidate.prices.copy()
        if lp.ban is not None:
            prices[list(lp.ban.sides)] = np.inf * np.array(list(lp.ban.sides.values()))
        return prices

    def values(self) -> Floats:
        """The optimum from each of the model's states if every limit were paid for at its price."""
        lp, candidate = self._proof
        values = priced_values(self._question, lp, candidate.dp_result.values, candidate.prices)
        if np.isnan(values).any() and (unlimited := self._unlimited):
            everywhere = self._question.sign * priced_values(
                unlimited.question, unlimited.lp, unlimited.values, np.zeros(0)
            )
            values = np.where(np.isnan(values), everywhere + 0.0, values)
        if lp.reduction.unsafe is None:
            return values
        return np.where(lp.reduction.unsafe[..., : self._question.mdp.n_states], -self._question.sign * np.inf, values)

    def pair_q(self) -> Floats:
        """The Q-values that go with `values`, for the maximised objective. A pair that is not allowed has ``-inf``."""
        lp, candidate = self._proof
        mdp, weights = self._question.mdp, [1.0, *-candidate.prices]
        if isinstance(self._criterion, Average):
            q = self.pair_q_at(candidate.prices)
        else:
            values = lp.reduction.lift_values(candidate.dp_result.values, weights)
            values = values if lp.reduction.unsafe is None else np.where(lp.reduction.unsafe, -np.inf, values)
            q = formulation_of(self._criterion).priced_q(lp, weights, values)
            q = q[..., : mdp.n_pairs]
            if np.isnan(q).any() and (unlimited := self._unlimited):
                values = unlimited.lp.reduction.lift_values(unlimited.values)
                everywhere = formulation_of(self._criterion).priced_q(unlimited.lp, [1.0], values)
                q = np.where(np.isnan(q), everywhere[: mdp.n_pairs], q)
            constants = sum(weight * lp.product.constant_term(row.quantity) for weight, row in zip(weights, lp.rows))
            q = q + np.broadcast_to(constants, mdp.n_states)[mdp.pair_state]
        if self._criterion.ends(mdp) is not None:
            q = np.where(lp.product.ending_elsewhere[: mdp.n_pairs], -np.inf, q)
        return q if lp.ban is None else np.where(lp.ban.never[..., : mdp.n_pairs], -np.inf, q)

    def ranges(self, rows: Ints, bounds: Any) -> Floats:
        """The least and greatest bound at which the price of each of these rows holds."""
        lp, candidate = self._proof
        ranges = np.repeat(np.ravel(bounds)[:, None], 2, axis=1)  # an infinite price holds at this bound only
        if (finite := np.isfinite(self.by_row[rows])).any():
            ranges[finite] = price_range(lp, rows[finite].tolist(), candidate.prices)
        return ranges

    def dual(self, binding: Mask, gap: float) -> Dual:
        """The prices and the values over the product, with the presolve's ban in place of the prices of its limits."""
        question, prices = self._question, self._candidate.prices
        lp = formulation_of(self._criterion).pose(question, question.limits)
        values = lp.reduction.lift_values(self._candidate.dp_result.values, [1.0, *-prices])
        unsafe = lp.reduction.unsafe
        values = values if unsafe is None else np.where(unsafe, -np.inf, values)
        return Dual(values, prices, binding, gap, lp.ban, self._candidate.dp_result.bias)

    def pair_q_at(self, prices: Floats) -> Floats:
        """Under `Discounted` or `Average`, the Q-values of the best policy at any prices.

        `pair_q` needs it too: the bias that proves a gain need not be the best in states that a run leaves for good.
        """
        (lp, candidate), weights = self._proof, [1.0, *-prices]
        rule = lp.pricing.optimise(lp.pricing.reward(weights), StoppingRule(final=True), candidate.dp_result).rule
        policy = lp.reduction.policy(rule, everywhere=True)
        evaluation = Evaluation(policy.mdp, policy, self._criterion, self._question.start)
        return evaluation.pair_q_or_nan(weighted_sum(lp.rows, weights))

    @cached_property
    def _unlimited(self) -> _Unlimited | None:
        """The priced objective, solved alone. An LP with limits may drop the states that the start cannot reach."""
        lp, candidate = self._proof
        if lp.ban is None:
            priced = weighted_sum(lp.rows, [1.0, *-candidate.prices])
            question = replace(self._question.optimising(priced, 1), limits={})
            with suppress(UnboundedError, UnsupportedError):
                whole = formulation_of(self._criterion).pose(question)
                optimum = whole.pricing.optimise(whole.pricing.reward([1.0]), StoppingRule(final=True))
                return _Unlimited(question, whole, optimum.values)
        return None

    @cached_property
    def _proof(self) -> tuple[OccupancyLP, Candidate]:
        """An LP, and a candidate whose prices prove the bound on it. If possible it is the LP without the presolve."""
        question, formulation = self._question, formulation_of(self._criterion)
        lp = formulation.pose(question, question.limits)
        if lp.ban is not None:
            verdict = self._verdict
            size = verdict.size or negligible_gap_of(question, self._criterion, verdict.proof) / DEFAULT
            bound = question.sign * verdict.certificate.bound
            with suppress(LpmdpError):
                unreduced = formulation.pose(question)
                if (priced := ban_prices(unreduced, lp.ban.sides, self._candidate.prices, bound, size)) is not None:
                    return unreduced, priced
        return lp, self._candidate
