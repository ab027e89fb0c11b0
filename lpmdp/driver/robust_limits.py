"""Limits that hold on every model of a set.

The search starts from the plain answer with its limits tightened until it is safe, or else from the best policy for
one row. The bound is the plain optimum of one model, whose rows are the worst for the objective at the limits' prices.
"""

from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.driver.infeasibility import ignoring_failure
from lpmdp.driver.robust import RobustSolver
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.model.model_set import Rows
from lpmdp.monitor import OutOfTime
from lpmdp.policy import Mixture
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Question
from lpmdp.reductions.product import ProductMDP
from lpmdp.robust.nature import Nature, finite
from lpmdp.robust.results import RobustSolution
from lpmdp.robust.saddle_points import component_of
from lpmdp.robust.safe_policies import Point, SafePolicySearch
from lpmdp.solution import Solution
from lpmdp.solution.page import figure
from lpmdp.verify.game import Game, memory_for
from lpmdp.verify.proof import Member, RobustProof
from lpmdp.verify.robust import as_floor, check_robust

_TIGHTENINGS = 12
_NEAR_THE_EDGE = 1e-4  # of a bound: the local search does the rest
_MODELS = 4  # tried for the bound


class SafeSolver:
    def __init__(self, solver: RobustSolver):
        self._solver, self._question, self._criterion = solver, solver.question, solver.criterion
        question, criterion = solver.question, solver.criterion
        for name, limit in question.limits.items():
            if limit.relation == "==":
                raise UnsupportedError(
                    f"The limit {name!r} is an equality, but what a policy uses differs between the models of the set. "
                    "Give a floor and a ceiling."
                )
        self._rows = list(map(as_floor, question.rows(criterion.periods)))
        needed = (event for row in self._rows for event in memory_for(question.mdp, criterion, row.quantity))
        self._memory = tuple(dict.fromkeys([*formulation_of(criterion).product(question).events, *needed]))
        self._games = [Game(solver.models, criterion, row.quantity, self._memory, row.period) for row in self._rows]
        self._floors = np.array([row.bound for row in self._rows[1:]])
        self._search = SafePolicySearch(self._games, self._floors, question.start)

    def solve(self) -> RobustSolution:
        search, latest = self._search, self._by_tightening()
        if search.best is None:
            self._seek_safety(latest)
        if search.best is None:
            raise ConvergenceError(
                "No policy was found that meets the limits on every model of the set, nor a proof that there is none. "
                "Loosen the limits, or narrow the set."
            )
        search.climb(search.best)
        member, above = self._bound(search.best, np.append(1, search.prices))
        for point in reversed(search.safe):
            n = self._question.mdp.n_states
            guarantees = tuple(search.worst_case(k, point.rule, point).guarantee(n) for k in range(len(self._rows)))
            policy = component_of(self._games[0], point.rule)
            proof = RobustProof(member, above._verdict.proof, self._memory, policy, guarantees)
            tolerance = self._solver.stopping.tolerance
            verdict = check_robust(
                self._question, self._criterion, self._solver.models, proof, above._verdict, tolerance
            )
            if verdict.failure is None:
                return self._solver.solution(proof, verdict, "robust_sequential_lp")
        if verdict.passing_tolerance < np.inf:
            raise self._solver.unproven(verdict)
        raise ConvergenceError(
            f"No answer could be certified for the set: {verdict.failure}. Loosen the limits a little, or shorten the "
            "time that matters with a lower discount or a horizon."
        )

    def _by_tightening(self) -> Point | None:
        """Moves each plain bound by what its worst case misses, scaled by the secant of the last two tries."""
        floors, feasible, latest, before = self._floors, None, None, None
        for _ in range(_TIGHTENINGS):
            solution = None
            with ignoring_failure():
                solution = self._solver.plain(self._with_floors(floors))
            if solution is None or isinstance(solution.policy, Mixture):
                if feasible is None:
                    break
                floors = (floors + feasible) / 2
                continue
            if (point := self._visit(solution, latest)) is None:
                break
            latest, feasible = point, floors
            used = np.concatenate(
                [np.ravel(own.value) * (1 if own.relation == ">=" else -1) for own in solution.limits.values()]
            )
            change = np.ones(len(floors))
            if before is not None:
                np.divide(point.slack - before[1], used - before[0], out=change, where=used != before[0])
            before, room = (used, point.slack), _NEAR_THE_EDGE * np.abs(self._floors)
            if point.safe and ((point.slack <= 2 * room) | (floors == self._floors) | (used > floors + room)).all():
                break
            floors = np.maximum(used + (room - point.slack) / np.clip(change, 0.25, 4), self._floors)
        return latest

    def _seek_safety(self, latest: Point | None) -> None:
        """Climbs from this point, then from the best policy for each floor that is missed, and for the objective."""
        search = self._search
        latest = None if latest is None else search.climb(latest)
        for k in [*range(1, len(self._rows)), 0]:
            if search.best is None and (latest is None or not k or latest.slack[k - 1] < 0):
                latest = latest if (alone := self._best_alone(k)) is None else search.climb(alone)
        if search.best is None and latest is not None:  # one model may prove that none is safe, or its optimum be safe
            self._bound(latest, np.append(0, search.missed(latest)))

    def _visit(self, plain: Solution, near: Point | None) -> Point | None:
        """The point for the policy of one model, unless that needs a memory which the search lacks."""
        if isinstance(policy := plain.policy, Mixture) or not set(policy.layers.events) <= set(self._memory):
            return None
        rule = ProductMDP(plain.mdp, self._memory).rule_of(policy, self._criterion.periods)
        return self._search.visit(self._table(rule), near)

    def _best_alone(self, k: int) -> Point | None:
        """The best policy for one row alone. Raises if its worst model shows that no policy meets the limits."""
        proposal = None
        with ignoring_failure():
            proposal = next(self._solver.proposals(self._games[k]))
        if proposal is None:
            return None
        table, rows = self._table(proposal.rule), list(proposal.rows)
        if (periods := self._criterion.periods) is not None:  # after the row's own period, anything will do
            table[len(rows) :] = table[len(rows) - 1]
            rows += [Nature(self._games[0].at(t)).held() for t in range(len(rows), periods)]
        point = self._search.visit(table)
        if point is None or (k and point.slack[k - 1] < 0):
            self._on_member(rows, None if point is None or len(self._rows) > 2 else point.earned[k])
        return point

    def _bound(self, point: Point, weights: Floats) -> tuple[Member, Solution]:
        """Nature's rows are first those worst for this policy, and then for each model's own priced values."""
        values = [np.atleast_2d(finite(own)) for own in point.values]
        found: list[tuple[float, Member, Solution]] = []
        for _ in range(_MODELS):
            try:
                member, above = self._on_member(self._worst_rows(weights, values))
            except (UnsupportedError, ConvergenceError) as error:
                if isinstance(error, OutOfTime):
                    raise
                break
            found.append((self._question.sign * above.certificate.bound, member, above))
            if (len(found) > 1 and found[-1][0] >= found[-2][0]) or (own := self._visit(above, point)) is None:
                break
            prices = np.abs(np.concatenate([np.ravel(limit.price) for limit in above.limits.values()]))
            weights = np.append(1, np.nan_to_num(prices, posinf=0))
            values = [np.atleast_2d(finite(part)) for part in own.values]
        if not found:  # any model of the set gives a bound
            return self._on_member([Nature(self._games[0].at(t)).held() for t in range(self._criterion.periods or 1)])
        return min(found, key=lambda entry: entry[0])[1:]

    def _worst_rows(self, weights: Floats, values: list[Floats]) -> list[Rows]:
        """For a weighted sum of the rows, each of which has these values."""
        first, rows = self._games[0], []
        every, periods = np.arange(first.n_pairs), self._criterion.periods
        for t in range(periods or 1):
            parts = [
                (w * game.discount**t, game.at(t), own)
                for w, game, own in zip(weights, self._games, values)
                if w and t < (game.periods or 1)
            ]
            step = replace(first.at(t), going=first.at(t).sets.widths > 0, discount=1.0)
            following = sum(
                (w * own.discount * v[t + 1 if periods else 0] for w, own, v in parts), np.zeros(first.n_states)
            )
            pays = [w * own.pay for w, own, _ in parts if own.pay is not None]
            nature = Nature(replace(step, pay=np.sum(pays, axis=0) if pays else None))
            nature.respond(every, following, following)
            rows.append(nature.held())
        return rows

    def _on_member(self, rows: list[Rows], least: float | None = None) -> tuple[Member, Solution]:
        """The plain answer on a model of the set. ``least`` is what the safest policy is sure of, for a single row."""
        member, model = self._solver.member(rows)
        try:
            return member, self._solver.plain(replace(self._question, mdp=model))
        except UnboundedError as error:
            raise self._solver.on_one_model(error, member) from None
        except InfeasibleError as error:
            names = list(error.clash or self._question.limits)
            listed = " and ".join(f"{name!r} ({self._question.limits[name]})" for name in names)
            message, relaxations = (
                f"No policy meets {listed} on every model of the set, since on one of them none does.",
                {},
            )
            if least is not None and self._rows[1].period is None:
                relaxations[names[0]] = least if self._question.limits[names[0]].relation == ">=" else -least
                message += f" The safest policy is sure of {figure(relaxations[names[0]], 10)}."
            proof = None if error.proof is None else RobustProof(member, error.proof)
            raise InfeasibleError(f"{message} Loosen a limit, or narrow the set.", names, relaxations, proof) from None

    def _table(self, rule: DecisionRule) -> Floats:
        table = np.zeros((self._criterion.periods or 1, self._games[0].n_pairs))
        table.ravel()[rule.pairs] = rule.probabilities
        return table

    def _with_floors(self, floors: Floats) -> Question:
        limits = {}
        for name, limit in self._question.limits.items():
            own = floors[[row.name == name for row in self._rows[1:]]] * (1 if limit.relation == ">=" else -1)
            limits[name] = replace(limit, bound=tuple(own.tolist()) if limit.each_period else float(own[0]))
        return replace(self._question, limits=limits)
