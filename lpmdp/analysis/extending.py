"""Solves a program with the user's own terms, and holds the solver's answer against the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lpmdp.analysis.notation import Notation
from lpmdp.arrays import Floats
from lpmdp.certify import Verdict
from lpmdp.criteria import Criterion
from lpmdp.criteria.base import Transient
from lpmdp.dp.proper import Loop
from lpmdp.dp.search import Search
from lpmdp.driver.deterministic import bounded, checked
from lpmdp.errors import ConvergenceError, LpmdpError, UnsupportedError
from lpmdp.lp.convex import Convex, Optimum, holds
from lpmdp.lp.whole import Scaled
from lpmdp.methods.blending import filled
from lpmdp.methods.flows import mended
from lpmdp.methods.whole import rule_of
from lpmdp.policy.rule import Rule
from lpmdp.question import Question
from lpmdp.solution import Solution, Stats
from lpmdp.tolerances import AGREEMENT
from lpmdp.watch import Watch


@dataclass
class Extension:
    question: Question
    criterion: Criterion
    notation: Notation
    convex: Convex
    watch: Watch

    def of_dual(self, objective: Any, added: Sequence[Any]) -> Solution:
        """The policy must bring about a flow that meets the added constraints and earns what the solver said."""
        process, statement = self.notation.process, self.convex.statement
        scaled, n_limits = Scaled.of(process, process.start), len(process.rows) - 1
        units = np.append(np.ones(len(scaled.supply)), scaled.units[1:])
        optimum, flaw = self.convex.solve(objective, added, units, scaled.units[0]), None
        for flow in mended(statement, optimum.x):
            rule = filled(process, rule_of(process, flow, self._elsewhere), self._elsewhere)
            verdict = checked(self.question, self.criterion, process.policy(rule))
            if (flaw := verdict.flaw or self._departure(rule, flow, verdict)) is not None:
                continue
            earned = verdict.objective if objective is None else float(objective.value)
            size = abs(optimum.bound) + (np.abs(statement.cost) @ flow if objective is None else 1)
            if not all(map(holds, added)):
                flaw = "the policy's true occupancy breaks an added constraint"
            elif not optimum.sign * (optimum.bound - earned) <= AGREEMENT * size:
                flaw = f"the policy earns {earned:.9g}, and not {optimum.bound:.9g}"
            else:
                if objective is not None:  # the error of the model's own objective is in other units
                    verdict = replace(verdict, certificate=replace(verdict.certificate, gap=0.0))
                verdict = bounded(replace(verdict, objective=earned), optimum.sign, optimum.bound)
                solution = self._solution(verdict, optimum, optimum.slopes[len(units) - n_limits :])
                if objective is not None:
                    solution.goal = f"{'Maximize' if optimum.sign > 0 else 'Minimize'} the added objective"
                return solution
        raise self._failure(optimum, flaw)

    def of_primal(self, objective: Any, added: Sequence[Any]) -> Solution:
        """Any values that meet the rows bound the optimum, and suggest a policy. The gap between them may be wide."""
        process, statement, sign = self.notation.process, self.convex.statement, self.question.sign
        optimum = self.convex.solve(objective, added, np.ones(len(statement.sides)), 1.0)
        slack = sign * (statement.matrix @ optimum.x - statement.right)
        order = np.lexsort((*slack.reshape(-1, len(process.owner)), process.owner))
        greedy = Rule(order[np.flatnonzero(np.diff(process.owner, prepend=-1))])
        flow, flaw = np.nan_to_num(-sign * optimum.sign * optimum.slopes), None
        for rule in (rule_of(process, flow, greedy), greedy):
            verdict = checked(self.question, self.criterion, process.policy(rule))
            if (flaw := verdict.flaw) is None:
                bound = float(statement.cost @ optimum.x + statement.constant)
                prices = optimum.x[len(optimum.x) - len(process.rows) + 1 :]
                return self._solution(bounded(verdict, sign, bound), optimum, prices)
        raise self._failure(optimum, flaw)

    def _departure(self, rule: Rule, flow: Floats, verdict: Verdict) -> str | None:
        """Gives the variables the rule's true flow, and says if the policy on the model does something else."""
        process, evaluation = self.notation.process, verdict.evaluation
        assert evaluation is not None
        if isinstance(process, Transient) and not process.admits(rule):
            return "its flow circles in a loop that no policy leaves"
        true = np.zeros(len(process.owner))
        true[rule.pairs] = rule.spread(process.visits(rule))
        self.convex.assign(np.append(true, flow[len(true) :]))
        difference = np.abs(self.notation.occupancy()[0] @ true - evaluation.pair_occupancy.ravel())
        if process.resting is not None:  # how long a policy that has stopped for good is counted is a convention
            difference = difference[process.space.merged(process.resting.astype(float)) == 0]
        return "no stationary policy has its flow" if difference.max(initial=0) > AGREEMENT * true.sum() else None

    @cached_property
    def _elsewhere(self) -> Rule:
        """What to play where no flow goes."""
        process = self.notation.process
        try:
            return process.optimise(process.reward([1.0]), Search()).rule
        except Loop:
            return process.optimise(process.reward([0.0]), Search()).rule

    def _solution(self, verdict: Verdict, optimum: Optimum, prices: Floats) -> Solution:
        if np.isfinite(prices).all():
            verdict = replace(verdict, candidate=verdict.candidate._replace(prices=self.question.sign * prices))
        stats = Stats(self.watch.seconds, ())
        return Solution(self.question, self.criterion, self.notation.process, verdict, optimum.solver, stats)

    def _failure(self, optimum: Optimum, flaw: str | None) -> LpmdpError:
        finding = f"{optimum.solver}'s optimum failed its check on the model: {flaw}."
        if self.notation.process.may_need_mixture:
            return UnsupportedError(
                f"{finding} It may need a coin toss at the start. State linear terms as limits, which allow one."
            )
        return ConvergenceError(f"{finding} Loosen the added terms, or scale them to about 1.")
