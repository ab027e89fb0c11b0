"""From a question about a set of models to a solution that is certified from both sides."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import ceil, log10

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.criteria import Average, Criterion, Total
from lpmdp.dp.stopping import StoppingRule
from lpmdp.driver.running import answer, auxiliary_solve
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.model_set import ModelSet, Rows
from lpmdp.monitor import Monitor
from lpmdp.question import Question
from lpmdp.robust.results import RobustSolution
from lpmdp.robust.saddle_points import Proposal, component_of, proposals
from lpmdp.solution import Solution, Stats
from lpmdp.verify.game import Game, memory_for
from lpmdp.verify.proof import Member, RobustProof
from lpmdp.verify.robust import check_robust, checked_member
from lpmdp.verify.verdict import Verdict


def require_robust_criterion(criterion: Criterion) -> None:
    if isinstance(criterion, Average):
        raise UnsupportedError(
            f"A worst case over a set of models needs Discounted(...), Horizon(periods) or Total(), not {criterion}. "
            "Use a discount near 1, or for the model as given, mdp.nominal() without `uncertainty`."
        )


class NoBound(UnsupportedError):
    """One model's optimum is an infinite gain, which says nothing of the worst case."""


class RobustSolver:
    """Solves a question without limits, and has what the search with limits needs too."""

    def __init__(
        self, question: Question, criterion: Criterion, models: ModelSet, stopping: StoppingRule, monitor: Monitor
    ):
        require_robust_criterion(criterion)
        self.question, self.criterion, self.models = question, criterion, models
        self.stopping, self.monitor = stopping, monitor
        for ratio in question.ratios.values():
            raise UnsupportedError(
                f"Over a set of models {ratio} has no one worst case to optimise or limit. With a level of your own, "
                f"use the difference, as in {ratio.excess(0.95)} >= 0."
            )

    def solve(self) -> RobustSolution:
        question, objective = self.question, self.question.rows(None)[0].quantity
        for event in memory_for(question.mdp, self.criterion, objective):
            raise UnsupportedError(
                f"With {question.objective} the worst rows depend on whether {event} has been decided, so no one model "
                f"has them. Make {event.label!r} terminal, or put a limit on {event}."
            )
        game, passed, nearest, strays = Game(self.models, self.criterion, objective), None, None, False
        for proposal in self.proposals(game):
            if (np.atleast_2d(proposal.values)[0, question.start > 0] == np.inf).any():
                raise UnboundedError(
                    f"Whatever the model in the set, a policy can make the total of {question.objective} infinite. Use "
                    "Discounted(...) or Horizon(periods)."
                )
            member, model = self.member(proposal.rows)
            policy = component_of(game, proposal.rule)
            strays |= policy.arrival is not None and bool((proposal.values[policy.arrival < 0] > -np.inf).any())
            try:
                above = self._optimum_on(member, replace(question, mdp=model), self._guess(proposal))
            except NoBound:
                continue
            proof = RobustProof(member, above._verdict.proof, (), policy, (proposal.guarantee(game.n_states),))
            verdict = check_robust(
                question, self.criterion, self.models, proof, above._verdict, self.stopping.tolerance
            )
            if verdict.failure is None:
                if verdict.tight or passed is not None:
                    return self.solution(proof, verdict, "robust_policy_iteration")
                passed = proof, verdict
            elif passed is not None:
                break
            elif nearest is None or verdict.passing_tolerance <= nearest.passing_tolerance:
                nearest = verdict
        if passed is not None:
            return self.solution(*passed, "robust_policy_iteration")
        if strays:
            raise UnsupportedError(
                f"A loop improves the worst total of {question.objective}, but on some model of the set it never ends. "
                "So a policy does better the more rarely it leaves, and none may be best. Use Total(), "
                "Discounted(...) or Horizon(periods)."
            )
        raise self.unproven(nearest)

    def proposals(self, game: Game) -> Iterator[Proposal]:
        def best_response(rows: list[Rows]) -> tuple[Ints, Floats]:
            member, model = self.member(rows)
            best = self._optimum_on(member, replace(self.question.optimising(game.quantity, 1), mdp=model, limits={}))
            return best._verdict.proof.policy[0].pairs, best.values - game.quantity.constant

        with suppress(NoBound):
            yield from proposals(game, self.stopping, best_response)

    def member(self, rows: list[Rows]) -> tuple[Member, MDP]:
        """The model with these rows, for the memory in which nothing has been decided."""
        numbers: dict[int, int] = {}
        order = [numbers.setdefault(id(own), len(numbers)) for own in rows]
        n, stages = self.question.mdp.n_states, []
        for period in map(order.index, numbers.values()):
            own, count = rows[period], len(self.models.at(period).targets)
            stages.append(
                own if len(own.targets) == count else Rows(own.probabilities[:count], own.targets[:count] % n)
            )
        member = Member(tuple(own.probabilities for own in stages), tuple(own.targets for own in stages), tuple(order))
        return member, checked_member(self.models, member, self.criterion.periods)

    def plain(self, question: Question, initial: Floats | None = None) -> Solution:
        """The certified optimum of one model."""
        stopping = StoppingRule(tolerance=self.stopping.tolerance / 2, everywhere=True)
        with auxiliary_solve():
            return answer(question, self.criterion, stopping, self.monitor, initial=initial)

    def solution(self, proof: RobustProof, verdict: Verdict, method: str) -> RobustSolution:
        method = "robust_backward_induction" if self.criterion.periods and not self.question.limits else method
        stats = Stats(self.monitor.seconds, tuple(self.monitor.errors))
        return RobustSolution(self.question, self.criterion, verdict, method, stats, models=self.models, _proof=proof)

    def on_one_model(self, error: InfeasibleError | UnboundedError, member: Member) -> Exception:
        """The error for the set. Only what fails for every policy on one model also fails over the set."""
        reason = str(error)[0].lower() + str(error)[1:]
        if isinstance(error, UnboundedError) and "every policy" not in reason:
            return NoBound(f"No bound could be proven for the set. On one of its models, {reason}")
        error.args = (f"On a model in the set, {reason}",)
        if isinstance(error, InfeasibleError) and error.proof is not None:
            error.proof = RobustProof(member, error.proof)
        return error

    def _optimum_on(self, member: Member, question: Question, initial: Floats | None = None) -> Solution:
        try:
            return self.plain(question, initial)
        except (InfeasibleError, UnboundedError) as error:
            raise self.on_one_model(error, member) from None

    def _guess(self, proposal: Proposal) -> Floats | None:
        if self.criterion.periods:
            return None
        values = np.where(np.isfinite(proposal.values), proposal.values, 0)  # the plain solve finds those on the graph
        return np.asarray(self.question.sign * values + self.question.objective.constant)

    def unproven(self, nearest: Verdict | None) -> ConvergenceError:
        remedy = "Use Horizon(periods), or Discounted with a discount further from 1."
        if nearest is None:
            return ConvergenceError(f"No worst case was found on which the total is finite. {remedy}")
        if (enough := 2 * nearest.passing_tolerance) < 0.1:
            remedy = f"Raise the tolerance to {10.0 ** ceil(log10(enough)):.0e}."
        elif isinstance(self.criterion, Total):
            remedy = f"On some model, episodes may last too long, or gains and losses cancel on a loop. {remedy}"
        bounds = nearest.certificate.lower, nearest.certificate.upper
        return ConvergenceError(f"No answer could be certified for the set: {nearest.failure}. {remedy}", bounds)
