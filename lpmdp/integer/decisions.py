"""The decisions that make up a deterministic policy.

A *decision point* is a state of the model, in one period if there are periods. A *decision* is one of its pairs. A
deterministic policy is a *choice*: an array with one decision for each decision point.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.policy import Policy
from lpmdp.policy.rule import DecisionRule


class Decisions:
    """Decisions are numbered like the pairs of a `Policy`, and ``point`` has the decision point of each.

    All copies of a state in the product MDP share their decisions, so a policy has no memory.
    """

    def __init__(self, lp: OccupancyLP):
        self.lp, self._product = lp, lp.product
        self._mdp = mdp = lp.product.mdp
        self._periods = lp.periods or 1
        self.point = (np.arange(self._periods)[:, None] * mdp.n_states + mdp.pair_state).ravel()
        self.firsts = np.flatnonzero(np.diff(self.point, prepend=-1))
        self.graph = self._product.graph

    def greatest(self, weights: Floats) -> Ints:
        """The decision with the most weight at each decision point."""
        top = np.flatnonzero(weights >= np.maximum.reduceat(weights, self.firsts)[self.point])
        return top[top.searchsorted(self.firsts)]

    def choices(self, allowed: Mask) -> Iterator[Ints]:
        """Every way to take one of the allowed decisions at each decision point."""
        point = self.point
        first = self.greatest(allowed.astype(float))
        free = np.flatnonzero(allowed & (np.bincount(point, allowed)[point] > 1))
        options = np.split(free, np.flatnonzero(np.diff(point[free])) + 1) if len(free) else []
        for picks in product(*options):
            choice = first.copy()
            choice[point[list(picks)]] = picks
            yield choice

    def policy(self, choice: Ints) -> Policy:
        return Policy(self._mdp, DecisionRule(choice), self.lp.periods)

    def reached(self, choice: Ints, start: Floats) -> Mask:
        """The decision points that this choice can reach."""
        product = self._product
        seen = product.reached(self._rule(choice), self.lp.periods, product.lift_start(start) > 0)
        return np.asarray(seen.reshape(self._periods, product.copies, -1).any(axis=1).ravel())

    def free(self, allowed: Mask) -> Mask:
        """The decision points at which more than one decision is allowed."""
        return np.add.reduceat(allowed, self.firsts, dtype=int) > 1

    def frontier(self, allowed: Mask, start: Floats) -> Mask:
        """The free decision points that every allowed choice reaches before any other free one.

        With periods, only those of the earliest period. It is empty if all allowed choices act alike from the start.
        """
        product, free = self._product, self.free(allowed)
        if self.lp.periods:
            found = free & self.reached(self.greatest(allowed.astype(float)), start)
            found[(found.argmax() // self._mdp.n_states + 1) * self._mdp.n_states :] = False
            return found
        seen = self.graph.reachable(product.lift_start(start) > 0, product.tiled(allowed & ~free[self.point]))
        return np.asarray(free & seen.reshape(product.copies, -1).any(axis=0))

    def split(self, allowed: Mask, decision: int) -> tuple[Mask, Mask]:
        """What is allowed in the branch that bars a decision, and in the one that takes it."""
        without, taking = allowed.copy(), allowed.copy()
        first, end = self.point.searchsorted(self.point[decision] + np.arange(2))
        without[decision] = taking[first:end] = False
        taking[decision] = True
        return without, taking

    def keeps_ban(self, choice: Ints, start: Floats) -> bool:
        """Whether these decisions meet, exactly, the limits that the graph has decided."""
        if (ban := self.lp.ban) is None:
            return True
        product, periods = self._product, self.lp.periods
        rule = self._rule(choice)
        return ban.obeyed_by(
            product, rule.pairs[product.reached(rule, periods, product.lift_start(start) > 0)], periods
        )

    def _rule(self, choice: Ints) -> DecisionRule:
        """The choice as a rule of the product MDP."""
        product, n_pairs = self._product, self._mdp.n_pairs
        blocks = np.arange(self._periods * product.copies).reshape(self._periods, -1, 1)
        return DecisionRule((blocks * n_pairs + choice.reshape(self._periods, 1, -1) % n_pairs).ravel())

    def of_pairs(self, pairs: Ints) -> Ints:
        """The decision of each of these pairs of the product MDP."""
        return pairs // self._product.dynamics.n_pairs * self._mdp.n_pairs + pairs % self._mdp.n_pairs
