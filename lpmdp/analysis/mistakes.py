"""Finds where an answer departs from the optimum, on each state's own scale."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from lpmdp.analysis.report import Mistake, Report
from lpmdp.arrays import Floats, Mask
from lpmdp.criteria.base import Estimate
from lpmdp.errors import UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.graph.analysis import Graph
from lpmdp.policy import AnyPolicy, Policy
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution import Solution
from lpmdp.tolerances import EVALUATION, TERMS, UNDERFLOW

_ZOOMS = 3  # evaluations of a policy on the scale of a state in which the last one was too coarse
_SHARE_FOR_DOUBT = 0.01  # of the tolerance: a wider error bound is worth more work


def measured(regret: float, error_bound: float, room: float) -> float:
    """The regret, or NaN unless it is known to a few digits or to within the tolerance."""
    return regret if error_bound <= max(1e-3 * abs(regret), room) else np.nan


class Optimum:
    """A solution without limits. Arrays here have a row for each period, or one, and more is better in all of them."""

    def __init__(self, solution: Solution, tolerance: float):
        self._solution, self._mdp, self._sign = solution, solution.mdp, solution.question.sign
        self._periods, self._tolerance = solution.criterion.periods or 1, tolerance + TERMS
        self._values = self._sign * np.atleast_2d(solution.values)
        self._rates = solution.verdict.candidate.dp_result.bias is not None
        self._scale = self._sizes()
        # Where nothing is ever earned there is no scale, and an iterative method only comes near to 0.
        least = min(1.0, float(np.median(self._scale[self._scale > 0].tolist() or 1)))
        self._room = self._tolerance * np.where(self._scale > 0, self._scale, least) + UNDERFLOW

    def grade_values(self, report: Report, values: Floats) -> Report:
        errors = _distance(self._sign * values, self._values[: len(values)])
        room, error_bound = self._room[: len(values)], self._error_bound[: len(values)]
        return self._with_errors(report, errors, errors - error_bound > room, errors + error_bound > room)

    def grade_q(self, report: Report, q: Floats) -> Report:
        given, true, state = self._sign * np.atleast_2d(q), self._q, self._mdp.pair_state
        if self._rates:
            counted = np.isfinite(true)
            given, true = (np.where(counted, x, -np.inf) for x in (given, true))
            with np.errstate(invalid="ignore"):
                given, true = (x - self._greatest(x)[:, state] for x in (given, true))
        errors = _distance(given, true)
        room = np.maximum(self._room[: self._periods, state], self._tolerance * _finite(true))
        error_bound = (self._mdp.transitions @ self._error_bound[-self._periods :].T).T
        wrong, unsure = self._greatest(errors - error_bound > room), self._greatest(errors + error_bound > room)
        return self._with_errors(report, self._greatest(errors), wrong, unsure)

    def greedy(self, q: Floats) -> Floats:
        """Equal weight on the actions that tie in a Q-table: under a total, one of them alone may never end."""
        given = np.nan_to_num(self._sign * np.atleast_2d(q), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        best = self._greatest(given)[:, self._mdp.pair_state]
        return np.where((given >= best - min(self._tolerance, 100 * EVALUATION) * _finite(best)), 1.0, 0.0).reshape(
            q.shape
        )

    def grade_policy(self, report: Report, policy: AnyPolicy) -> Report:
        solution, mdp, periods = self._solution, self._mdp, self._periods
        evaluation = Evaluation(mdp, policy, solution.criterion, solution.start)
        (earned, error_bound), best = self._earned(evaluation), self._values[:periods]
        shape, layers = (periods, mdp.n_pairs), policy.layers
        first = [np.broadcast_to(plan[0].pair_probabilities, shape) for plan in layers.policies]
        plays = np.tensordot(np.asarray(layers.weights, float), np.array(first), 1)
        rule, ends = Policy.from_pair_probabilities(mdp, plays[0]).rule, solution.criterion.ends(mdp)
        graph = Graph(rule.chain(ProductMDP(mdp, (), ends).dynamics))
        stuck = np.zeros(mdp.n_states, bool) if solution.criterion.periods else graph.end_components()[0] >= 0
        if ends is not None:
            stuck |= rule.mean(ProductMDP(mdp, (), ends).ending_elsewhere[rule.pairs].astype(float)) > 0
            earned = np.where(solution.criterion.excludes(policy), -np.inf, earned)
            best = np.where(best < np.inf, best, np.nan)  # no policy that must end attains it
        shortfall = np.where(earned > best, 0.0, _distance(earned, best))
        error_bound = np.where(np.isfinite(earned) & np.isfinite(best), error_bound + self._error_bound[:periods], 0.0)
        scale, room = self._scale[:periods], self._room[:periods]
        short = shortfall - error_bound > self._tolerance * scale + UNDERFLOW

        with np.errstate(invalid="ignore"):
            losses = np.nan_to_num(self._greatest(self._q)[:, mdp.pair_state] - self._q, nan=0, posinf=np.inf)
        if self._rates:  # on its way to a closed class a policy may dawdle, as long as it keeps its gain
            fall = np.maximum(best[0][mdp.pair_state] - mdp.transitions @ best[0], 0)
            losses = np.where(np.isinf(losses), fall, np.where(stuck[mdp.pair_state], losses, 0))
        losses = np.where(plays > 0, losses, 0) * plays
        loss = np.add.reduceat(losses, mdp.dynamics.offsets[:-1], axis=1)

        if not self._rates:  # however hard a policy is to evaluate, it loses at least what its first action does
            short |= (loss > room + 2 * self._error_bound.max()) & ~np.isnan(best)
        unproven = ~short & ~(shortfall + error_bound <= room)

        # Small losses, and then ties that loop, count only where there is a shortfall that nothing else explains.
        clear = loss > self._tolerance * scale
        wrong = unproven & clear
        for suspects in (clear, loss > TERMS * scale + 2 * self._error_bound[:periods], stuck, True):
            explained = wrong.any() if solution.criterion.periods else graph.reaching(wrong[0])
            wrong |= short & suspects & (suspects is clear or ~explained)
        starts, weights = solution.start > 0, solution.start[solution.start > 0]
        regret = measured(*(float(weights @ each[0][starts]) for each in (shortfall, error_bound, room)))
        mistakes = self._listed(evaluation, wrong, np.where(loss > TERMS * scale, loss, shortfall), losses, plays)
        undecided = max(report.unproven, int(unproven.any(axis=0).sum()))
        return replace(report, regret=regret, mistakes=mistakes, falls_short=bool(short.any()), unproven=undecided)

    def _earned(self, evaluation: Evaluation) -> Estimate:
        """The policy's values. An evaluation is accurate on its start's scale, so small values may need their own."""
        solution, periods, room = self._solution, self._periods, self._room[: self._periods]
        earned, error_bound = (np.atleast_2d(x)[:periods] for x in evaluation.by_state(solution.question.objective))
        for _ in range(_ZOOMS * (solution.criterion.periods is None)):
            unsure = ~(error_bound <= _SHARE_FOR_DOUBT * np.maximum(room, _distance(self._sign * earned, self._values)))
            if not unsure.any():
                break
            start = np.zeros(self._mdp.n_states)
            start[np.where(unsure, room, np.inf).argmin()] = 1
            closer = Evaluation(self._mdp, evaluation.policy, solution.criterion, start)
            values, errors = closer.by_state(solution.question.objective)
            if not (errors < error_bound / 2).any():
                break
            earned, error_bound = np.where(errors < error_bound, values, earned), np.fmin(errors, error_bound)
        return Estimate(self._sign * earned, error_bound)

    def _listed(
        self, evaluation: Evaluation, wrong: Mask, loss: Floats, losses: Floats, plays: Floats
    ) -> list[Mistake]:
        if not wrong.any():
            return []
        mdp, solution, firsts = self._mdp, self._solution, self._mdp.dynamics.offsets[:-1]
        visits = np.add.reduceat(np.atleast_2d(evaluation.pair_occupancy_or_nan), firsts, axis=1)[wrong]
        optimal = np.broadcast_to(solution.policy.layers.flat[0].pair_probabilities, plays.shape)
        worst = np.where(self._greatest(losses)[:, mdp.pair_state] > 0, losses, plays)
        played, best = (mdp.pair_action[self._leading(weights)[wrong]].tolist() for weights in (worst, optimal))
        loss, (periods, states) = loss[wrong], np.nonzero(wrong)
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
        lp, verdict = self._solution.occupancy_lp, self._solution.verdict
        assert verdict.errors is not None
        places = np.atleast_2d(lp.places())[:, : self._mdp.n_states]
        places[self._periods :] = -1  # the terminal values are given
        error_bound = np.append(verdict.errors, 0.0)[places]
        if (coarse := error_bound > _SHARE_FOR_DOUBT * self._room).any():
            goal = _SHARE_FOR_DOUBT * float(self._room[coarse].min())
            with suppress(UnsupportedError):
                finer = np.maximum(*lp.enclose(lp.reward([1.0]), verdict.candidate.dp_result, goal))
                error_bound = np.minimum(error_bound, np.append(finer, 0.0)[places])
        return error_bound

    def _sizes(self) -> Floats:
        """The least that the optimal policy collects from each state if gains and losses do not cancel."""
        solution, objective = self._solution, self._solution.question.objective
        sizes, earned = _finite(self._values), objective.per_pair(self._mdp)
        if min(earned.min(), np.nanmin(solution.values)) < 0 < max(earned.max(), np.nanmax(solution.values)):
            sizes = np.maximum(sizes, solution.evaluation.by_state(objective, absolute=True).least_size())
        if objective.events and len(objective.terms) > 1:
            sizes = np.maximum(sizes, max(map(abs, objective.events.values())))
        return sizes

    def _greatest(self, per_pair: np.ndarray) -> np.ndarray:
        return np.fmax.reduceat(per_pair, self._mdp.dynamics.offsets[:-1], axis=1)

    def _leading(self, weights: Floats) -> np.ndarray:
        """The pair with the most weight in each state."""
        top = weights == self._greatest(weights)[:, self._mdp.pair_state]
        return self._greatest(np.where(top, np.arange(self._mdp.n_pairs), -1))


def _finite(array: Floats) -> Floats:
    return np.where(np.isfinite(array), np.abs(array), 0.0)


def _distance(given: Floats, true: Floats) -> Floats:
    """Equal infinities agree. Anything will do for a value that is undefined, and NaN is as wrong as can be."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(given - true)
    return np.where((given == true) | np.isnan(true), 0.0, np.where(np.isnan(distance), np.inf, distance))
