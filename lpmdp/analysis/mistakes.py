"""Compares values, a Q-table or a policy with the certified optimum, on each state's own scale.

An entry is wrong if its error exceeds the allowed error even after the error bounds are subtracted, and unproven if the
bounds leave that open. A policy's regret is traced to its actions by the performance difference lemma: it is the sum
over the states of the policy's visits times its loss ``max Q - Q`` there.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from lpmdp.analysis.report import Mistake, Report
from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average
from lpmdp.dp.chain_values import Estimate
from lpmdp.errors import UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.formulations import formulation_of
from lpmdp.graph.analysis import Graph
from lpmdp.model.periods import in_period
from lpmdp.policy import AnyPolicy, Policy
from lpmdp.proof.optimality import without_limits
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution import Solution
from lpmdp.tolerances import DEFAULT, EVALUATION, TERMS, UNDERFLOW
from lpmdp.verify.check import check
from lpmdp.verify.verdict import Verdict

_MAX_REEVALUATIONS = 3  # of a policy, each started in a state whose error bound is still too wide
_ERROR_BOUND_SHARE = 0.01  # an error bound above this share of the allowed error is refined


def regret_or_nan(regret: float, error_bound: float, allowed_error: float) -> float:
    """The regret, or NaN unless it is known to a few digits or to within the tolerance."""
    return regret if error_bound <= max(1e-3 * abs(regret), allowed_error) else np.nan


class Optimum:
    """A solution without limits. Arrays here have a row for each period, or one, and more is better in all of them."""

    def __init__(self, solution: Solution, tolerance: float):
        self._solution, self._mdp, self._sign = solution, solution.mdp, solution.question.sign
        self._periods = solution.criterion.periods or 1
        self._tolerance = tolerance + TERMS
        self._values = self._sign * np.atleast_2d(solution.values)
        self._is_average = isinstance(solution.criterion, Average)
        self._scale = self._sizes()
        # Where nothing is ever earned there is no scale, and an iterative method only comes near to 0.
        least = min(1.0, float(np.median(self._scale[self._scale > 0].tolist() or 1)))
        self._allowed_error = self._tolerance * np.where(self._scale > 0, self._scale, least) + UNDERFLOW

    def grade_values(self, report: Report, values: Floats) -> Report:
        errors = _distance(self._sign * values, self._values[: len(values)])
        allowed_error, error_bound = self._allowed_error[: len(values)], self._error_bound[: len(values)]
        return self._with_errors(
            report, errors, errors - error_bound > allowed_error, errors + error_bound > allowed_error
        )

    def grade_q(self, report: Report, q: Floats) -> Report:
        given, true = self._sign * np.atleast_2d(q), self._q
        state = self._mdp.pair_state
        if self._is_average:
            counted = np.isfinite(true)
            given, true = (np.where(counted, x, -np.inf) for x in (given, true))
            with np.errstate(invalid="ignore"):
                given, true = (x - self._greatest(x)[:, state] for x in (given, true))
        errors = _distance(given, true)
        allowed_error = np.maximum(self._allowed_error[: self._periods, state], self._tolerance * _finite_size(true))
        following = enumerate(self._error_bound[-self._periods :])
        error_bound = np.array([in_period(self._mdp.dynamics, t).expect(bound) for t, bound in following])
        wrong, unsure = (
            self._greatest(errors - error_bound > allowed_error),
            self._greatest(errors + error_bound > allowed_error),
        )
        return self._with_errors(report, self._greatest(errors), wrong, unsure)

    def greedy(self, q: Floats) -> Floats:
        """Equal weight on the actions that tie in a Q-table: under a total, one of them alone may never end."""
        given = np.nan_to_num(self._sign * np.atleast_2d(q), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        best = self._greatest(given)[:, self._mdp.pair_state]
        tied = given >= best - min(self._tolerance, 100 * EVALUATION) * _finite_size(best)
        return np.where(tied, 1.0, 0.0).reshape(q.shape)

    def grade_policy(self, report: Report, policy: AnyPolicy) -> Report:
        """Adds the policy's regret, and the states in which its action is to blame."""
        solution, mdp = self._solution, self._mdp
        scale, allowed_error = self._scale[: self._periods], self._allowed_error[: self._periods]
        evaluation = Evaluation(mdp, policy, solution.criterion, solution.start)
        best = self._attainable_values()
        shortfall, error_bound = self._shortfall(evaluation, best)
        plays = self._pair_probabilities(policy)
        graph, stuck = self._chain_structure(plays)
        pair_loss = self._pair_losses(plays, best, stuck)
        loss = np.add.reduceat(pair_loss, mdp.dynamics.offsets[:-1], axis=1)

        falls_short = shortfall - error_bound > self._tolerance * scale + UNDERFLOW
        if not self._is_average:  # however hard a policy is to evaluate, it loses at least what its first action does
            falls_short |= (loss > allowed_error + 2 * self._error_bound.max()) & ~np.isnan(best)
        unproven = ~falls_short & ~(shortfall + error_bound <= allowed_error)

        wrong = self._blame(falls_short, unproven, loss, stuck, graph)
        mistakes = self._list_mistakes(
            evaluation, wrong, np.where(loss > TERMS * scale, loss, shortfall), pair_loss, plays
        )
        regret = regret_or_nan(self._at_start(shortfall), self._at_start(error_bound), self._at_start(allowed_error))
        n_unproven = max(report.unproven, int(unproven.any(axis=0).sum()))
        return replace(
            report, regret=regret, mistakes=mistakes, falls_short=bool(falls_short.any()), unproven=n_unproven
        )

    def _attainable_values(self) -> Floats:
        """The optimal values. If the episode must end, no policy attains an infinite one, so that becomes NaN."""
        best = self._values[: self._periods]
        if self._solution.criterion.ends(self._mdp) is None:
            return best
        return np.where(best < np.inf, best, np.nan)

    def _shortfall(self, evaluation: Evaluation, best: Floats) -> Estimate:
        """How far the policy's value lies below ``best`` in each state."""
        criterion = self._solution.criterion
        earned, error_bound = self._policy_values(evaluation)
        if criterion.ends(self._mdp) is not None:
            earned = np.where(formulation_of(criterion).excludes(evaluation.policy), -np.inf, earned)
        shortfall = np.where(earned > best, 0.0, _distance(earned, best))
        finite = np.isfinite(earned) & np.isfinite(best)
        return Estimate(shortfall, np.where(finite, error_bound + self._error_bound[: self._periods], 0.0))

    def _pair_probabilities(self, policy: AnyPolicy) -> Floats:
        """The probability of each pair while the policy's memory is empty, averaged over a mixture's components."""
        shape = self._periods, self._mdp.n_pairs
        layers = policy.layers
        by_component = [np.broadcast_to(component[0].pair_probabilities, shape) for component in layers.policies]
        return np.tensordot(np.asarray(layers.weights, float), np.array(by_component), 1)

    def _chain_structure(self, plays: Floats) -> tuple[Graph, Mask]:
        """The graph of the policy's chain, and the states that are recurrent or may end short of ``until``."""
        mdp, criterion = self._mdp, self._solution.criterion
        rule = Policy.from_pair_probabilities(mdp, plays[0]).rule
        product = ProductMDP(mdp, (), criterion.ends(mdp))
        graph = Graph(rule.chain(in_period(product.dynamics, 0)))
        stuck = np.zeros(mdp.n_states, bool) if criterion.periods else graph.end_components()[0] >= 0
        if product.ends is not None:
            stuck |= rule.mean(product.ending_elsewhere[rule.pairs].astype(float)) > 0
        return graph, stuck

    def _pair_losses(self, plays: Floats, best: Floats, stuck: Mask) -> Floats:
        """Each pair's ``max Q - Q``, times the probability that it is played."""
        mdp = self._mdp
        with np.errstate(invalid="ignore"):
            losses = np.nan_to_num(self._greatest(self._q)[:, mdp.pair_state] - self._q, nan=0, posinf=np.inf)
        if isinstance(
            criterion := self._solution.criterion, Average
        ):  # in a transient state, only an action that lowers the gain loses anything
            losses = losses if criterion.per is None else losses / criterion.durations(mdp)
            gain_lost = np.maximum(best[0][mdp.pair_state] - mdp.transitions @ best[0], 0)
            losses = np.where(np.isinf(losses), gain_lost, np.where(stuck[mdp.pair_state], losses, 0))
        weighted: Floats = np.where(plays > 0, losses, 0) * plays
        return weighted

    def _blame(self, falls_short: Mask, unproven: Mask, loss: Floats, stuck: Mask, graph: Graph) -> Mask:
        """The states whose action is a mistake.

        A loss beyond the tolerance counts wherever the policy is not proven optimal. Then come smaller losses, tied
        actions that never collect, and any action, each only where no mistake found so far explains the shortfall.
        """
        scale = self._scale[: self._periods]
        wrong: Mask = (falls_short | unproven) & (loss > self._tolerance * scale)
        small_loss = loss > TERMS * scale + 2 * self._error_bound[: self._periods]
        for suspects in (small_loss, stuck, True):
            explained = wrong.any() if self._solution.criterion.periods else graph.reaching(wrong[0])
            wrong |= falls_short & suspects & ~explained
        return wrong

    def _at_start(self, by_state: Floats) -> float:
        start = self._solution.start
        return float(start[start > 0] @ by_state[0][start > 0])

    def _policy_values(self, evaluation: Evaluation) -> Estimate:
        """The policy's values. An evaluation is accurate on its start's scale, so small values may need their own."""
        solution, periods = self._solution, self._periods
        allowed_error = self._allowed_error[: self._periods]
        earned, error_bound = (np.atleast_2d(x)[:periods] for x in evaluation.by_state(solution.question.objective))
        for _ in range(_MAX_REEVALUATIONS if solution.criterion.periods is None else 0):
            unsure = ~(
                error_bound
                <= _ERROR_BOUND_SHARE * np.maximum(allowed_error, _distance(self._sign * earned, self._values))
            )
            if not unsure.any():
                break
            start = np.zeros(self._mdp.n_states)
            start[np.where(unsure, allowed_error, np.inf).argmin()] = 1
            closer = Evaluation(self._mdp, evaluation.policy, solution.criterion, start)
            values, errors = closer.by_state(solution.question.objective)
            if not (errors < error_bound / 2).any():
                break
            earned, error_bound = np.where(errors < error_bound, values, earned), np.fmin(errors, error_bound)
        return Estimate(self._sign * earned, error_bound)

    def _list_mistakes(
        self, evaluation: Evaluation, wrong: Mask, loss: Floats, pair_loss: Floats, plays: Floats
    ) -> list[Mistake]:
        """The mistakes, the costliest first."""
        if not wrong.any():
            return []
        mdp, solution = self._mdp, self._solution
        firsts = self._mdp.dynamics.offsets[:-1]
        visits = np.add.reduceat(np.atleast_2d(evaluation.pair_occupancy_or_nan), firsts, axis=1)[wrong]
        optimal = np.broadcast_to(solution.policy.layers.flat[0].pair_probabilities, plays.shape)
        worst = np.where(self._greatest(pair_loss)[:, mdp.pair_state] > 0, pair_loss, plays)
        played, best = (mdp.pair_action[self._heaviest_pair(weights)[wrong]].tolist() for weights in (worst, optimal))
        loss = loss[wrong]
        periods, states = np.nonzero(wrong)
        cost = np.multiply(visits, loss, out=np.zeros(len(loss)), where=visits != 0)
        timed = solution.criterion.periods is not None
        return [
            Mistake(
                mdp.states[states[k]],
                mdp.actions[played[k]],
                mdp.actions[best[k]],
                float(loss[k]),
                float(cost[k]),
                int(periods[k]) if timed else None,
            )
            for k in np.lexsort((-loss, -cost)).tolist()
        ]

    def _with_errors(self, report: Report, errors: Floats, wrong: Mask, unsure: Mask) -> Report:
        report = replace(report, unproven=max(report.unproven, int((unsure & ~wrong).any(axis=0).sum())))
        period, state = np.unravel_index(errors.argmax(), errors.shape)
        report = replace(report, wrong_values=report.wrong_values + int(wrong.any(axis=0).sum()))
        if report.value_error is not None and report.value_error >= errors[period, state]:
            return report
        first = None if not wrong.any() or wrong[period, state] else self._mdp.states[np.nonzero(wrong)[1][0]]
        return replace(
            report, value_error=float(errors[period, state]), worst_state=self._mdp.states[state], hidden_state=first
        )

    @cached_property
    def _q(self) -> Floats:
        q: Floats = self._sign * np.atleast_2d(self._solution.pair_q)
        return q

    @cached_property
    def _error_bound(self) -> Floats:
        """The proven error of each optimal value."""
        solution = self._solution
        error_bound = self._errors_of(solution._verdict)
        if (coarse := error_bound > _ERROR_BOUND_SHARE * self._allowed_error).any():
            goal = _ERROR_BOUND_SHARE * float(self._allowed_error[coarse].min())
            with suppress(UnsupportedError):
                proofs = iter(
                    [solution._verdict.proof]
                )  # given a policy, backward induction bounds each state on its own scale
                if solution._candidate is not None:
                    lp = formulation_of(solution.criterion).pose(solution.question)
                    proofs = without_limits(lp, solution._candidate.dp_result, goal)
                for proof in proofs:
                    verdict = check(solution.question, solution.criterion, proof, DEFAULT)
                    error_bound = np.fmin(error_bound, self._errors_of(verdict))
                    if (error_bound <= _ERROR_BOUND_SHARE * self._allowed_error).all():
                        break
        return error_bound

    def _errors_of(self, verdict: Verdict) -> Floats:
        errors = np.broadcast_to(verdict.errors, self._values.shape).copy()
        errors[self._periods :] = 0  # the terminal values are given
        return errors

    def _sizes(self) -> Floats:
        """Each state's scale: a lower bound on the optimal policy's value with rewards taken by absolute value."""
        solution, objective = self._solution, self._solution.question.objective
        sizes = _finite_size(self._values)
        earned = objective.per_pair(self._mdp)
        if min(earned.min(), np.nanmin(solution.values)) < 0 < max(earned.max(), np.nanmax(solution.values)):
            sizes = np.maximum(sizes, solution.evaluation.by_state(objective, absolute=True).least_size())
        if objective.events and len(objective.terms) > 1:
            sizes = np.maximum(sizes, max(map(abs, objective.events.values())))
        return sizes

    def _greatest(self, per_pair: np.ndarray) -> np.ndarray:
        return np.fmax.reduceat(per_pair, self._mdp.dynamics.offsets[:-1], axis=1)

    def _heaviest_pair(self, weights: Floats) -> np.ndarray:
        """The pair with the most weight in each state."""
        top = weights == self._greatest(weights)[:, self._mdp.pair_state]
        return self._greatest(np.where(top, np.arange(self._mdp.n_pairs), -1))


def _finite_size(array: Floats) -> Floats:
    return np.where(np.isfinite(array), np.abs(array), 0.0)


def _distance(given: Floats, true: Floats) -> Floats:
    """``|given - true|``. It is 0 for equal infinities or an undefined true value, and infinite for a given NaN."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(given - true)
    return np.where((given == true) | np.isnan(true), 0.0, np.where(np.isnan(distance), np.inf, distance))
