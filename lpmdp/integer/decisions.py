"""A deterministic policy as one decision in each situation: a pair of the model, for each state and period."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria.base import OccupancyLP, TransientLP
from lpmdp.errors import ConvergenceError
from lpmdp.graph.analysis import Graph
from lpmdp.lp.integer import Links
from lpmdp.policy import Policy
from lpmdp.policy.rule import DecisionRule


class Decisions:
    """Decisions are numbered like the pairs of a `Policy`. All copies of a state share them, so there is no memory."""

    def __init__(self, lp: OccupancyLP):
        self.lp, self._product, self._mdp = lp, lp.product, lp.product.mdp
        self._periods, mdp = lp.periods or 1, self._mdp
        self.situation = (np.arange(self._periods)[:, None] * mdp.n_states + mdp.pair_state).ravel()
        self._firsts = np.flatnonzero(np.diff(self.situation, prepend=-1))
        self._graph = Graph(self._product.dynamics)
        ending = lp.circling is not None and isinstance(lp, TransientLP)
        self._loops_are_needless = ending and self._product.copies == 1

    def links(self, n_variables: int) -> Links:
        """What ties the variables of the process's balance to the decisions."""
        lp, origins = self.lp, self.lp.origins()
        layers = np.arange(n_variables) // len(origins)
        origins = np.tile(origins, layers[-1] + 1)
        groups, ceiling = [layers == layer for layer in range(layers[-1] + 1)], np.full(n_variables, np.inf)
        if lp.circling is not None:
            groups += [group & ~lp.circling[origins] for group in groups]
            ceiling = self._most_visits[self._product.dynamics.pair_state[origins]]
        decision = np.where(origins >= 0, self._decision(origins), -1)
        if lp.excluded is not None:
            decision[np.flatnonzero(lp.excluded)] = -1
        return Links(decision, self.situation, ceiling, groups, *self._stops())

    def greatest(self, weights: Floats) -> Ints:
        """The decision with the most weight in each situation."""
        top = np.flatnonzero(weights >= np.maximum.reduceat(weights, self._firsts)[self.situation])
        return top[top.searchsorted(self._firsts)]

    def choices(self, allowed: Mask) -> Iterator[Ints]:
        """Every way to take one of the allowed decisions in each situation."""
        situation, first = self.situation, self.greatest(allowed.astype(float))
        free = np.flatnonzero(allowed & (np.bincount(situation, allowed)[situation] > 1))
        for picks in product(*np.split(free, np.flatnonzero(np.diff(situation[free])) + 1)) if len(free) else [()]:
            choice = first.copy()
            choice[situation[list(picks)]] = picks
            yield choice

    def policy(self, choice: Ints) -> Policy:
        return Policy(self._mdp, DecisionRule(choice), self.lp.periods)

    def reached(self, choice: Ints, start: Floats) -> Mask:
        """The situations that these decisions can lead to."""
        product = self._product
        seen = product.reached(self._rule(choice), self.lp.periods, product.entering(start) > 0)
        return np.asarray(seen.reshape(self._periods, product.copies, -1).any(axis=1).ravel())

    def keeps_ban(self, choice: Ints, start: Floats) -> bool:
        """Whether these decisions meet, exactly, the limits that the graph has decided."""
        if (ban := self.lp.ban) is None:
            return True
        product, periods, rule = self._product, self.lp.periods, self._rule(choice)
        return ban.kept_by(product, rule.pairs[product.reached(rule, periods, product.entering(start) > 0)], periods)

    def subtours(self, choice: Ints, flow: Floats) -> list[Ints]:
        """Closed loops of these decisions in which flow circles although none may enter.

        No policy needs such a loop, because one that never comes there might as well do anything else.
        """
        lp = self.lp
        if not self._loops_are_needless:
            return []
        classes = self._graph.end_components(self._graph.pair_mask(choice))[0]
        earning = True if lp.resting is None else ~lp.resting[choice]
        return [choice[classes == k] for k in np.unique(classes[(classes >= 0) & (flow[choice] > 0) & earning])]

    def paying_loop(self, allowed: Mask, reward: Floats) -> Ints | None:
        """A closed loop of allowed decisions in which some pair of the process has a positive reward, if any has.

        Like the `subtours`, it is needed by no policy.
        """
        if not self._loops_are_needless or self.lp.circling is None:
            raise ConvergenceError(
                "HiGHS finds no bound on what a deterministic policy earns. Limit the expected number of steps."
            )
        inside = self._graph.end_components(allowed & self.lp.circling)[1]
        choice = self._graph.approach(inside & (self.lp.unfold_flow(reward) > 0), inside)
        classes = self._graph.end_components(self._graph.pair_mask(choice[choice >= 0]))[0]
        return choice[classes == np.bincount(classes[classes >= 0]).argmin()] if classes.max() >= 0 else None

    def _rule(self, choice: Ints) -> DecisionRule:
        product, n_pairs = self._product, self._mdp.n_pairs
        blocks = np.arange(self._periods * product.copies).reshape(self._periods, -1, 1)
        return DecisionRule((blocks * n_pairs + choice.reshape(self._periods, 1, -1) % n_pairs).ravel())

    def _decision(self, pairs: Ints) -> Ints:
        """That of each of these pairs of the space."""
        return pairs // self._product.dynamics.n_pairs * self._mdp.n_pairs + pairs % self._mdp.n_pairs

    @cached_property
    def _most_visits(self) -> Floats:
        """A bound on a deterministic policy's visits to each state on its way to any place that it surely gets to.

        From each visit some path without repeats leads there or out of the strongly connected component, and that
        path is no less likely than the product of each state's least probability of moving.
        """
        dynamics, pair_state = self._product.dynamics, self._product.dynamics.pair_state
        matrix = dynamics.matrix
        sources = pair_state.repeat(np.diff(matrix.indptr))
        moving, least = matrix.indices != sources, np.ones(dynamics.n_states)
        np.minimum.at(least, sources[moving], matrix.data[moving])
        if dynamics.termination is not None:
            np.minimum.at(least, pair_state[dynamics.termination > 0], dynamics.termination[dynamics.termination > 0])
        components = self._graph.components()
        return np.exp(np.minimum(np.bincount(components, -np.log(least)), 100))[components]

    def _stops(self) -> tuple[Ints, sp.csr_array, Ints]:
        lp, dynamics = self.lp, self._product.dynamics
        if lp.resting is None:
            return np.zeros(0, int), None, np.zeros((3, 0), int)
        places = lp.places()
        pairs = np.flatnonzero(lp.resting & (places >= 0)[dynamics.pair_state])
        states, stop = np.unique(dynamics.pair_state[pairs], return_inverse=True)
        idle = sp.csr_array((np.ones(len(pairs)), (stop, self._decision(pairs))), (len(states), len(self.situation)))
        rows, targets = dynamics.matrix[pairs].nonzero()
        return places[states], idle, np.array([stop[rows], self._decision(pairs)[rows], states.searchsorted(targets)])
