"""Local search for the best policy that meets limits on every model, which is not a convex problem.

By the performance difference lemma, a small change of the policy moves each row's worst case by its advantages times
the visits on that row's own worst model. A linear program finds the best policy for these slopes, and a step toward it
is taken if it raises an exact penalty function. This is sequential linear programming with conservative steps.
It may stall just outside the safe policies, at a kink where nature changes a row, and a last phase then steps inside.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.bellman.compiled import bellman_like
from lpmdp.dp.visits import visits
from lpmdp.errors import ConvergenceError
from lpmdp.knapsack import Knapsack, NoAssignment
from lpmdp.knapsack.relaxation import relax
from lpmdp.model.draft import csr
from lpmdp.model.fleet import Units
from lpmdp.model.model_set import Rows
from lpmdp.monitor import OutOfTime
from lpmdp.policy.rule import DecisionRule
from lpmdp.robust.attractors import may_enter, winning_region
from lpmdp.robust.nature import Nature, argmax
from lpmdp.robust.saddle_points import component_of
from lpmdp.robust.worst_case import HorizonWorstCase, StationaryWorstCase, proven_values
from lpmdp.tolerances import CANCELLED, EVALUATION, TERMS
from lpmdp.verify.game import Game
from lpmdp.verify.robust import at_start

_STEPS, _HALVINGS = 40, 7
_BISECTIONS, _RESTORATIONS = 30, 100
_OVERSHOOT = 1.7  # below 2, a step comes nearer to every safe policy that the slopes allow
_SETTLED = 1e-9  # a gain of this share of the objective is not worth another step
_CREEPING = 1e-6  # nor is this, of a shortened step: the steps then zigzag along a kink where nature changes a row
_FAR = 1e6  # times the largest finite value: what stands for an infinite one in the linear program


class Slopes(NamedTuple):
    """For one row, with an axis for the periods: each pair's advantage, each state's visits, and the worst rows."""

    advantages: Floats
    visits: Floats
    rows: list[Rows]


class Point(NamedTuple):
    """A policy, as ``(periods, pairs)`` probabilities, with what it is sure of for the objective and each floor."""

    table: Floats
    rule: DecisionRule
    earned: Floats
    values: list[Floats]
    slack: Floats
    safe: bool


class SafePolicySearch:
    """``games`` are for the objective, and then for rows that must each be at least their floor.

    Attributes
    ----------
    safe
        The safe points that have been met.
    prices
        The multipliers of the latest linear program.
    """

    def __init__(self, games: Sequence[Game], floors: Floats, start: Floats):
        self._games, self._floors, self._first = games, floors, games[0]
        self._start = np.append(start, np.zeros(self._first.n_states - len(start)))
        self._periods = periods = self._first.periods or 1
        self._owner = (np.arange(periods)[:, None] * self._first.n_states + self._first.state).ravel()
        self._offsets = np.append(0, np.bincount(self._owner).cumsum())
        self._natures = [Nature(game.at(0)) for game in games if game.periods is None]
        self._barred: Mask = np.zeros(len(self._owner), bool)
        if self._first.criterion.ends(self._first.mdp) is not None:
            lost = winning_region(step := self._first.at(0), self._first.astray)[0] > 0
            self._barred = may_enter(step, lost) & ~lost[step.state]
        self.safe: list[Point] = []
        self.prices = np.zeros(len(floors))

    @property
    def best(self) -> Point | None:
        return max(self.safe, key=lambda point: point.earned[0], default=None)

    def visit(self, table: Floats, near: Point | None = None) -> Point | None:
        """The point for a policy, or ``None`` if it may never arrive or has no finite worst case."""
        pairs = np.flatnonzero(table)
        rule = DecisionRule.proportional(pairs, table.ravel()[pairs], self._owner[pairs])
        if (arrival := component_of(self._first, rule).arrival) is not None and (arrival[self._start > 0] < 0).any():
            return None
        try:
            values, clearances = zip(*(self._assessed(k, rule, near) for k in range(len(self._games))))
        except ConvergenceError as error:
            if isinstance(error, OutOfTime):
                raise
            return None
        earned = np.array(
            [at_start(self._start, own) + game.quantity.constant for own, game in zip(values, self._games)]
        )
        if not np.isfinite(earned).all():
            return None
        tolerance = EVALUATION * np.abs(self._floors)
        clearance = np.maximum(clearances[1:] - tolerance, 0)
        slack = earned[1:] - self._floors - clearance
        point = Point(table, rule, earned, list(values), slack, bool((slack >= -tolerance - clearance / 2).all()))
        self.safe = sorted([*self.safe, *[point] * point.safe], key=lambda own: own.earned[0])[-4:]
        return point

    def worst_case(
        self, k: int, rule: DecisionRule, near: Point | None = None
    ) -> StationaryWorstCase | HorizonWorstCase:
        if self._natures:
            return StationaryWorstCase(self._natures[k], rule, None if near is None else near.values[k])
        return HorizonWorstCase(self._games[k], rule)

    def climb(self, point: Point) -> Point:
        """Takes steps until none helps, and then looks for the edge of the safe policies. Returns the last point."""
        penalties, length = np.zeros(len(self._floors)), 1.0
        for _ in range(_STEPS):
            target, weight, prices = self._direction(point)
            penalties = np.maximum(2 * prices, (penalties + 2 * prices) / 2) if weight else prices

            def merit(own: Point, weight: float = weight, penalties: Floats = penalties) -> float:
                return float(own.earned[0] + penalties @ own.slack.clip(max=0)) if weight else -self._distance(own)

            longest = min(1.0, 4 * length)
            for length in dict.fromkeys([1.0, *longest / 2.0 ** np.arange(_HALVINGS)]):
                trial = self.visit((1 - length) * point.table + length * target, point)
                if trial is not None and (merit(trial) > merit(point) or (trial.safe and not point.safe)):
                    break
            else:
                break
            gain, point = merit(trial) - merit(point), trial
            enough = _CREEPING if length < 1 else _SETTLED * point.safe
            if weight and self.safe and 0 <= gain <= enough * abs(point.earned[0]):
                break
        restored = self._restore(point)
        self._approach(point)
        return restored or point

    def slopes(self, k: int, point: Point) -> Slopes:
        game, table = self._games[k], point.table
        if game.periods is None:
            nature, worst = self._natures[k], self.worst_case(k, point.rule, point)
            assert isinstance(worst, StationaryWorstCase)
            far = _FAR * (np.abs(worst.values[np.isfinite(worst.values)]).max() or 1)
            values, bellman = np.nan_to_num(worst.values, nan=-far, posinf=far, neginf=-far), worst.chain.bellman
            advantages = nature.respond(np.arange(game.n_pairs), values, values).advantage
            if game.discount == 1:  # a closed class counts once
                bellman = bellman_like(bellman, bellman.dynamics.ending_at(bellman.graph.end_components()[1]))
            return Slopes(advantages[None], visits(bellman, self._start, EVALUATION).clip(0)[None], [nature.held()])
        found = HorizonWorstCase(game, point.rule, keep_rows=True, keep_q=True)
        advantages, presence, here = np.zeros(table.shape), np.zeros((len(table), game.n_states)), self._start
        for t, rows in enumerate(found.rows):
            step, factor = game.at(t), game.discount**t
            advantages[t], presence[t] = factor * (found.q[t] - found.values[t][game.state]), here
            here = (here[game.state] * table[t] * step.going) @ csr(*rows, step.sets.indptr, game.n_states)
        return Slopes(advantages, presence, found.rows)

    def missed(self, point: Point) -> Floats:
        """A weight for each floor: the slope of its squared relative shortfall."""
        scales = np.maximum(np.abs(self._floors), np.abs(point.earned[1:]))
        return np.asarray(np.maximum(-point.slack, 0) / np.where(scales > 0, scales, 1) ** 2)

    def _assessed(self, k: int, rule: DecisionRule, near: Point | None) -> tuple[Floats, float]:
        """A row's values, and how far to keep from its floor: if terms cancel, one near 0 leaves the proof no room."""
        game, worst = self._games[k], self.worst_case(k, rule, near)
        values, terms = worst.values, np.append(game.at(game.period or 0).payments, game.quantity.constant)
        if not (k and terms.min() < 0 < terms.max()):
            return values, 0.0
        if at_start(self._start, np.abs(values)) == 0:  # the policy may never meet those terms
            proven = proven_values(game, rule, worst.guarantee(game.n_states))
            if at_start(self._start, proven) == 0:
                return values, 0.0
        return values, EVALUATION * float(np.abs(values[np.isfinite(values)]).max(initial=0))

    def _distance(self, point: Point) -> float:
        """The sum of the squared relative shortfalls."""
        return float(-self.missed(point) @ point.slack)

    def _direction(self, point: Point) -> tuple[Floats, float, Floats]:
        """The best policy for the slopes, the weight of the objective, and those of the floors.

        If the slopes meet no floors, it is the policy that comes nearest, and the objective has no weight.
        """
        slopes = [self.slopes(k, point) for k in range(len(self._games))]
        advantages = np.array([own.advantages.ravel() for own in slopes])
        seen = np.array([own.visits.ravel() for own in slopes])
        gains, n = advantages * seen[:, self._owner], seen.shape[1]
        gains[:, self._barred] = -_FAR * np.abs(gains[:, ~self._barred]).max(axis=1, keepdims=True)
        room = point.slack - gains[1:] @ point.table.ravel()
        knapsack = Knapsack(Units(np.arange(n), np.ones(n), np.ones(n, int)), self._offsets, gains[0], -gains[1:], room)
        try:
            shares, self.prices = relax(knapsack)
            weight, prices = 1.0, self.prices
        except NoAssignment:
            weight, prices = 0.0, self.missed(point)
            shares = np.bincount(knapsack.best(prices @ gains[1:]), minlength=len(self._owner)).astype(float)
        # A state that no row visits takes its best pair at the prices, and a tie keeps what is played.
        weights = np.append(weight, prices)
        score = np.where(self._barred, -np.inf, weights @ advantages)
        greedy = np.bincount(knapsack.best(score), minlength=len(score))
        shares = np.where(seen.sum(axis=0)[self._owner] > 0, shares * (shares > TERMS), greedy)
        noise = CANCELLED * np.array([np.abs(own[np.isfinite(own)]).max() for own in point.values])
        moved = np.abs((shares - point.table.ravel()) * advantages) > noise[:, None]
        shares = np.where(
            np.logical_or.reduceat(moved.any(axis=0), self._offsets[:-1])[self._owner], shares, point.table.ravel()
        )
        shares /= np.add.reduceat(shares, self._offsets[:-1])[self._owner]
        return shares.reshape(point.table.shape), weight, prices

    def _restore(self, point: Point) -> Point | None:
        """A safe point nearby, by the relaxation method: each step overshoots the slopes' edge of the broken floors.

        A step that brings the floors no nearer is still taken, so a kink does not stop it. The next is then shorter.
        """
        length = _OVERSHOOT
        for _ in range(_RESTORATIONS):
            if point.safe:
                return point
            weights, table = self.missed(point), point.table.ravel()
            gains = np.zeros(len(table))
            for k in np.flatnonzero(weights).tolist():
                own = self.slopes(k + 1, point)
                gains += weights[k] * own.advantages.ravel() * own.visits.ravel()[self._owner]
            best = argmax(np.where(self._barred, -np.inf, gains), self._offsets[:-1], self._owner)
            moved = _least_move(table, (gains[best][self._owner] - gains).clip(0), length * self._distance(point))
            table = table - moved
            table[best] += np.add.reduceat(moved, self._offsets[:-1])
            if not moved.any() or (trial := self.visit(table.reshape(point.table.shape), point)) is None:
                return None
            nearer = self._distance(trial) < self._distance(point)
            point, length = trial, min(1.5 * length, _OVERSHOOT) if nearer else length / 2
        return point if point.safe else None

    def _approach(self, unsafe: Point) -> None:
        """Bisects between the best safe point and a better one that is not safe."""
        safe = self.best
        for _ in range(_BISECTIONS):
            if safe is None or unsafe.safe or unsafe.earned[0] - safe.earned[0] <= _SETTLED * abs(safe.earned[0]):
                return
            broken = unsafe.slack < 0
            share = np.min(safe.slack[broken].clip(0) / (safe.slack[broken].clip(0) - unsafe.slack[broken]))
            share = float(np.clip(share * (1 - 1e-3), 0.05, 1))
            if (middle := self.visit((1 - share) * safe.table + share * unsafe.table, safe)) is None:
                return
            safe, unsafe = (middle, unsafe) if middle.safe else (safe, middle)


def _least_move(chances: Floats, gains: Floats, wanted: float) -> Floats:
    """How much of each chance to give up, in proportion to its gain, so as to gain ``wanted`` or else all there is."""
    useful = np.flatnonzero((chances > 0) & (gains > TERMS * gains.max()))
    moved, shares, gains = np.zeros(len(chances)), chances[useful], gains[useful]
    if len(useful):
        order = np.argsort(rates := shares / gains)  # at which each chance is used up
        gained = np.cumsum((shares * gains)[order]) + rates[order] * (gains @ gains - np.cumsum(gains[order] ** 2))
        rate = np.interp(wanted, np.append(0, gained), np.append(0, rates[order]))
        moved[useful] = np.where(rate < rates, np.minimum(rate * gains, shares), shares)
    return moved
