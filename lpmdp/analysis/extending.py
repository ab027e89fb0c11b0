"""Solves a program with the user's own convex terms, and checks the solver's answer on the model.

The policy is evaluated afresh and must meet the limits. The bound on the optimum is the solver's word.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lpmdp.analysis.notation import Notation
from lpmdp.analysis.projection import projected
from lpmdp.arrays import Floats
from lpmdp.certify import check_policy, with_solver_bound
from lpmdp.constrained.recovery import filled
from lpmdp.criteria import Criterion
from lpmdp.dp.proper import UnboundedRay
from lpmdp.dp.stopping import StoppingRule
from lpmdp.errors import ConvergenceError, LpmdpError, UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.lp.convex import Convex, Optimum, holds
from lpmdp.lp.whole import Scaled
from lpmdp.methods.whole_lp import rule_of
from lpmdp.monitor import Monitor
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.tolerances import AGREEMENT
from lpmdp.verify.verdict import Verdict


@dataclass
class Extension:
    """One solve of a `Program` with an added objective or added constraints."""

    question: Question
    criterion: Criterion
    notation: Notation
    convex: Convex
    monitor: Monitor

    def of_dual(self, objective: Any, added: Sequence[Any]) -> Solution:
        """Solves over flows. The policy's true flow must meet the added constraints and attain the solver's bound."""
        lp, statement = self.notation.lp, self.convex.statement
        scaled = Scaled.of(lp, lp.start)
        n_limits = len(lp.rows) - 1
        units = scaled.row_units
        optimum = self.convex.solve(objective, added, units, scaled.objective_unit)
        failure = None
        for flow in projected(statement, optimum.x):
            rule = filled(lp, rule_of(lp, flow, self._fallback), self._fallback)
            verdict = check_policy(self.question, self.criterion, lp.reduction.policy(rule))
            failure = verdict.failure or self._flow_mismatch(rule, flow)
            if failure is not None:
                continue
            earned = verdict.objective if objective is None else float(objective.value)
            size = abs(optimum.bound) + (np.abs(statement.cost) @ flow if objective is None else 1)
            if not all(map(holds, added)):
                failure = "the policy's true occupancy breaks an added constraint"
            elif not optimum.sign * (optimum.bound - earned) <= AGREEMENT * size:
                failure = f"the policy earns {earned:.9g}, and not {optimum.bound:.9g}"
            else:
                if objective is not None:  # the error of the model's own objective is in other units
                    verdict = replace(verdict, certificate=replace(verdict.certificate, gap=0.0))
                verdict = with_solver_bound(replace(verdict, objective=earned), optimum.sign, optimum.bound)
                goal = f"{'Maximize' if optimum.sign > 0 else 'Minimize'} the added objective"
                prices = optimum.slopes[len(units) - n_limits :]
                return self._solution(verdict, optimum, prices, None if objective is None else goal)
        raise self._failure(optimum, failure)

    def of_primal(self, objective: Any, added: Sequence[Any]) -> Solution:
        """Solves over values. Any feasible values bound the optimum and suggest a policy, but the gap may be wide."""
        lp, statement, sign = self.notation.lp, self.convex.statement, self.question.sign
        optimum = self.convex.solve(objective, added, np.ones(len(statement.sides)), 1.0)
        slack = sign * (statement.matrix @ optimum.x - statement.right)
        order = np.lexsort((*slack.reshape(-1, len(lp.pair_state)), lp.pair_state))
        greedy = DecisionRule(order[np.flatnonzero(np.diff(lp.pair_state, prepend=-1))])
        flow = np.nan_to_num(-sign * optimum.sign * optimum.slopes)
        failure = None
        for rule in (rule_of(lp, flow, greedy), greedy):
            verdict = check_policy(self.question, self.criterion, lp.reduction.policy(rule))
            failure = verdict.failure
            if failure is None:
                bound = float(statement.cost @ optimum.x + statement.constant)
                prices = optimum.x[len(optimum.x) - len(lp.rows) + 1 :]
                return self._solution(with_solver_bound(verdict, sign, bound), optimum, prices)
        raise self._failure(optimum, failure)

    def _flow_mismatch(self, rule: DecisionRule, flow: Floats) -> str | None:
        """Assigns the rule's true flow to the variables. Says why, if it is not the policy's occupancy on the model."""
        lp = self.notation.lp
        evaluation = Evaluation(self.question.mdp, lp.reduction.policy(rule), self.criterion, self.question.start)
        if not lp.admits(rule):
            return "its flow circles in a loop that no policy leaves"
        true_flow = np.zeros(len(lp.pair_state))
        true_flow[rule.pairs] = rule.spread(lp.visits(rule))
        self.convex.assign(np.append(true_flow, flow[len(true_flow) :]))
        difference = np.abs(self.notation.occupancy()[0] @ true_flow - evaluation.pair_occupancy.ravel())
        if (
            lp.reduction.zero_reward_pairs is not None
        ):  # how long a policy that has stopped for good is counted is a convention
            difference = difference[lp.product.merged(lp.reduction.zero_reward_pairs.astype(float)) == 0]
        return "no stationary policy has its flow" if difference.max(initial=0) > AGREEMENT * true_flow.sum() else None

    @cached_property
    def _fallback(self) -> DecisionRule:
        """The rule to play in states that have no flow."""
        lp = self.notation.lp
        try:
            return lp.pricing.optimise(lp.pricing.reward([1.0]), StoppingRule()).rule
        except UnboundedRay:
            return lp.pricing.optimise(lp.pricing.reward([0.0]), StoppingRule()).rule

    def _solution(self, verdict: Verdict, optimum: Optimum, prices: Floats, goal: str | None = None) -> Solution:
        stats = Stats(self.monitor.seconds, ())
        known = self.question.sign * prices if np.isfinite(prices).all() else None
        return Solution(self.question, self.criterion, verdict, optimum.solver, stats, _solver_prices=known, _goal=goal)

    def _failure(self, optimum: Optimum, failure: str | None) -> LpmdpError:
        finding = f"{optimum.solver}'s optimum failed its check on the model: {failure}."
        if self.notation.lp.may_need_mixture:
            return UnsupportedError(
                f"{finding} It may need a coin toss at the start. State linear terms as limits, which allow one."
            )
        return ConvergenceError(f"{finding} Loosen the added terms, or scale them to about 1.")
