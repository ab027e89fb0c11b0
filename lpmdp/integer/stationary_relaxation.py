"""The Lagrangian relaxation of a small model under `Discounted` or `Average`, priced by dense policy iteration.

The bound rests only on the Bellman residual ``r + discount P v - v`` of the last values, so an error in the iteration
can loosen it but not break it. Under `Average` it is the largest residual, which is tight only if the best gain is the
same in every state that can be reached. A node whose bound is loose goes to the LP relaxation.
"""

from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average, Discounted
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.integer.branch_and_bound import Node
from lpmdp.integer.incumbent import Incumbent
from lpmdp.integer.lagrangian_relaxation import Column, LagrangianRelaxation, Priced
from lpmdp.integer.linear_relaxation import LinearRelaxation

_MOST_STATES = 140  # beyond this the LP gains on it, and OpenBLAS factorises on threads that stall on a busy machine
_MOST_ENTRIES = 2**22  # of the dense matrix of pairs by states
_MOST_ITERATIONS = 50  # a warm start needs about two, so more means that rounding is making it cycle
_GRID = (0, 0.5, 1, 2, 4, 8)  # multiples of the first price, for fixing. What ties at one is often ruled out at another
_LOOSEST = 1e-3  # a bound that exceeds its own policy's priced reward by this share, or by half of the gap, is loose
_RESTART = 1e-13
"""Under `Average`, each step restarts with this chance. That gives every policy one recurrent class, and moves the
residual by only this share of the bias."""


class Evaluated(NamedTuple):
    """A column's ``details``: by state its visits and its values of the use, and by pair the least reduced cost."""

    visits: Floats
    uses: Floats
    losses: Floats


class StationaryRelaxation(LagrangianRelaxation):
    @staticmethod
    def applies(lp: OccupancyLP) -> bool:
        dynamics = lp.reduction.dynamics
        small = dynamics.n_states <= _MOST_STATES and dynamics.n_states * dynamics.n_pairs <= _MOST_ENTRIES
        endless = isinstance(lp.criterion, Average) and dynamics.termination is None
        return small and (endless or isinstance(lp.criterion, Discounted))

    def __init__(self, lp: OccupancyLP, incumbent: Incumbent):
        super().__init__(lp, incumbent)
        self._lp, self._start = lp, lp.start
        self._discount = lp.criterion.discount if isinstance(lp.criterion, Discounted) else 1.0
        self._moves = self._discount * lp.reduction.dynamics.matrix.toarray()
        # Each pair's row in the linear system of a policy. Under `Average`, ``start @ values`` is then the gain.
        self._rows = np.eye(len(lp.start))[self.decisions.point] - self._moves
        if self._discount == 1:
            self._rows += _RESTART * self._moves + lp.start
        self._identity = np.eye(len(lp.start))
        self._choice = incumbent.preferred
        self._grid: list[Column] = []
        self._unreached = np.zeros(len(lp.start), bool)

    @cached_property
    def _linear(self) -> LinearRelaxation:
        return LinearRelaxation(self._lp, self.incumbent)

    def solve(self, node: Node) -> tuple[Node, int] | None:
        incumbent, decisions, discounted = self.incumbent, self.decisions, self._discount < 1
        if discounted:
            self._grid = self._grid or [self.column(node.allowed, 1.0, share * node.price) for share in _GRID]
            node = node._replace(allowed=self._fixed(node.allowed))
            if not np.logical_or.reduceat(node.allowed, decisions.firsts).all():
                return None
        else:
            self._unreached = ~decisions.graph.reachable(self._start > 0, node.allowed)
        if (bracket := self.bracket(node)) is None:
            return None
        (best, under, over), allowed = bracket, node.allowed
        node = Node(allowed, min(node.bound, best.bound), best.price)
        looseness = best.bound - (best.objective - best.price * best.excess)
        if not looseness <= min((best.bound - incumbent.cutoff) / 2, _LOOSEST * abs(best.bound)):
            return self._linear.solve(node)

        frontier = decisions.frontier(allowed, self._start)
        if not frontier.any():
            incumbent.offer(decisions.greatest(allowed.astype(float)))
            return None
        # By the performance difference lemma, either set of parts adds up to the difference between the two uses.
        direct, moved = (by_pair[under.choice] - by_pair[over.choice] for by_pair in (self.rewards[1], self._moves))
        parts = [a.details.visits * (direct + moved @ b.details.uses) for a, b in ((under, over), (over, under))]
        weights = np.abs(parts).max(axis=0) * (allowed[under.choice] & allowed[over.choice] & ~self._unreached)
        # While the fixed decisions trace one path, extend it. A policy finds a tied route round any later point.
        extends = discounted and np.count_nonzero(frontier) == 1
        point = weights.argmax() if weights.max() > 0 and not extends else frontier.argmax()
        return node, self.decision(bracket, int(point), allowed)

    def best_policy(self, allowed: Mask, weight: float, price: float) -> Priced:
        decisions, unreached = self.decisions, self._unreached
        weights = np.array([weight, -price])
        reward, reward_sizes = np.where(allowed, weights @ self.rewards, -inf), np.abs(weights) @ np.abs(self.rewards)
        better = np.where(allowed[self._choice], self._choice, decisions.greatest(reward))
        for _ in range(_MOST_ITERATIONS):
            choice = better
            system = np.where(unreached[:, None], self._identity, self._rows[choice])
            factors = dgetrf(system.T, overwrite_a=True)[:2]
            values = dgetrs(*factors, reward[choice], trans=1)[0]
            q, sizes = reward + self._moves @ values, np.abs(values)
            rounding = self.rounding * (reward_sizes + self._moves @ sizes + sizes[decisions.point])
            greedy = decisions.greatest(q)
            improves = (q[greedy] - q[choice] > 2 * rounding[greedy]) & ~unreached
            if not improves.any():
                break
            better = np.where(improves, greedy, choice)
        self._choice = choice

        residuals = q + rounding - values[decisions.point]
        most = largest = float(residuals[~unreached[decisions.point]].max())
        if self._discount < 1:
            largest = max(largest, 0.0)  # an episode may end, and so collect a negative residual less often
            most = self._start @ (values + self.rounding * len(values) * sizes) + largest / (1 - self._discount)
        visits, uses = dgetrs(*factors, self._start)[0], dgetrs(*factors, self.rewards[1, choice], trans=1)[0]
        objective, use = (self.rewards[:, choice] @ visits).tolist()
        return Priced(choice, float(most), objective, use, Evaluated(visits, uses, largest - residuals))

    def _fixed(self, allowed: Mask) -> Mask:
        """Reduced-cost fixing: the decisions that no bound on the grid of prices rules out.

        A policy's loss against a bound is the sum of its visits times its decisions' reduced costs. Every allowed
        policy makes at least the visits that follow from the least probability of each move.
        """
        incumbent, point, firsts = self.incumbent, self.decisions.point, self.decisions.firsts
        sure_moves = np.minimum.reduceat(np.where(allowed[:, None], self._moves, inf), firsts)
        visits = dgetrs(*dgetrf(self._identity - sure_moves.T)[:2], self._start)[0]
        visits = np.maximum(visits - self.rounding * len(visits) / (1 - self._discount) ** 2, 0)
        losses = visits[point] * np.array([column.details.losses for column in self._grid])
        least = np.minimum.reduceat(np.where(allowed, losses, inf), firsts, axis=1)
        tops = np.array([column.bound for column in self._grid]) - least.sum(axis=1)
        bounds = np.fmin.reduce(tops[:, None] + least[:, point] - losses)
        barred: Mask = allowed & (bounds <= incumbent.cutoff)
        incumbent.prunes(bounds[barred].max(initial=-inf))
        return allowed & ~barred
