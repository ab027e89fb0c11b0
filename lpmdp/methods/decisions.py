"""A deterministic policy as one decision in each situation: a pair of the model, for each state and period."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria.base import Process, Transient
from lpmdp.engine.graph import Graph
from lpmdp.errors import ConvergenceError
from lpmdp.lp.integer import Links
from lpmdp.policy import Policy
from lpmdp.policy.rule import Rule


class Decisions:
    """Decisions are numbered like the pairs of a `Policy`. All copies of a state share them, so there is no memory."""

    def __init__(self, process: Process):
        self.process, self._space, self._mdp = process, process.space, process.space.mdp
        self._periods, mdp = process.periods or 1, self._mdp
        self.situation = (np.arange(self._periods)[:, None] * mdp.n_states + mdp.pair_state).ravel()
        self._firsts = np.flatnonzero(np.diff(self.situation, prepend=-1))
        self._graph = Graph(self._space.dynamics)
        ending = process.circling is not None and isinstance(process, Transient)
        self._loops_are_needless = ending and self._space.copies == 1

    def links(self, n_variables: int) -> Links:
        """What ties the variables of the process's balance to the decisions."""
        process, origins = self.process, self.process.origins()
        layers = np.arange(n_variables) // len(origins)
        origins = np.tile(origins, layers[-1] + 1)
        groups, ceiling = [layers == layer for layer in range(layers[-1] + 1)], np.full(n_variables, np.inf)
        if process.circling is not None:
            groups += [group & ~process.circling[origins] for group in groups]
            ceiling = self._most_visits[self._space.dynamics.owner[origins]]
        decision = np.where(origins >= 0, self._decision(origins), -1)
        if process.excluded is not None:
            decision[np.flatnonzero(process.excluded)] = -1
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
        return Policy(self._mdp, Rule(choice), self.process.periods)

    def reached(self, choice: Ints, start: Floats) -> Mask:
        """The situations that these decisions can lead to."""
        space = self._space
        seen = space.reached(self._rule(choice), self.process.periods, space.entering(start) > 0)
        return np.asarray(seen.reshape(self._periods, space.copies, -1).any(axis=1).ravel())

    def keeps_ban(self, choice: Ints, start: Floats) -> bool:
        """Whether these decisions meet, exactly, the limits that the graph has decided."""
        if (ban := self.process.ban) is None:
            return True
        space, periods, rule = self._space, self.process.periods, self._rule(choice)
        return ban.kept_by(space, rule.pairs[space.reached(rule, periods, space.entering(start) > 0)], periods)

    def phantoms(self, choice: Ints, flow: Floats) -> list[Ints]:
        """Closed loops of these decisions in which flow circles although none may enter.

        No policy needs such a loop, because one that never comes there might as well do anything else.
        """
        process = self.process
        if not self._loops_are_needless:
            return []
        classes = self._graph.end_components(self._graph.pair_mask(choice))[0]
        earning = True if process.resting is None else ~process.resting[choice]
        return [choice[classes == k] for k in np.unique(classes[(classes >= 0) & (flow[choice] > 0) & earning])]

    def paying_loop(self, allowed: Mask, reward: Floats) -> Ints | None:
        """A closed loop of allowed decisions in which some pair of the process has a positive reward, if any has.

        Like the `phantoms`, it is needed by no policy.
        """
        if not self._loops_are_needless or self.process.circling is None:
            raise ConvergenceError(
                "HiGHS finds no bound on what a deterministic policy earns. Limit the expected number of steps."
            )
        inside = self._graph.end_components(allowed & self.process.circling)[1]
        choice = self._graph.approach(inside & (self.process.unfold_flow(reward) > 0), inside)
        classes = self._graph.end_components(self._graph.pair_mask(choice[choice >= 0]))[0]
        return choice[classes == np.bincount(classes[classes >= 0]).argmin()] if classes.max() >= 0 else None

    def _rule(self, choice: Ints) -> Rule:
        space, n_pairs = self._space, self._mdp.n_pairs
        blocks = np.arange(self._periods * space.copies).reshape(self._periods, -1, 1)
        return Rule((blocks * n_pairs + choice.reshape(self._periods, 1, -1) % n_pairs).ravel())

    def _decision(self, pairs: Ints) -> Ints:
        """That of each of these pairs of the space."""
        return pairs // self._space.dynamics.n_pairs * self._mdp.n_pairs + pairs % self._mdp.n_pairs

    @cached_property
    def _most_visits(self) -> Floats:
        """A bound on a deterministic policy's visits to each state on its way to any place that it surely gets to.

        From each visit some path without repeats leads there or out of the strongly connected component, and that
        path is no less likely than the product of each state's least probability of moving.
        """
        dynamics, owner = self._space.dynamics, self._space.dynamics.owner
        matrix = dynamics.matrix
        sources = owner.repeat(np.diff(matrix.indptr))
        moving, least = matrix.indices != sources, np.ones(dynamics.n_states)
        np.minimum.at(least, sources[moving], matrix.data[moving])
        if dynamics.leak is not None:
            np.minimum.at(least, owner[dynamics.leak > 0], dynamics.leak[dynamics.leak > 0])
        components = self._graph.components()
        return np.exp(np.minimum(np.bincount(components, -np.log(least)), 100))[components]

    def _stops(self) -> tuple[Ints, sp.csr_array, Ints]:
        process, dynamics = self.process, self._space.dynamics
        if process.resting is None:
            return np.zeros(0, int), None, np.zeros((3, 0), int)
        places = process.places()
        pairs = np.flatnonzero(process.resting & (places >= 0)[dynamics.owner])
        states, stop = np.unique(dynamics.owner[pairs], return_inverse=True)
        idle = sp.csr_array((np.ones(len(pairs)), (stop, self._decision(pairs))), (len(states), len(self.situation)))
        rows, targets = dynamics.matrix[pairs].nonzero()
        return places[states], idle, np.array([stop[rows], self._decision(pairs)[rows], states.searchsorted(targets)])
