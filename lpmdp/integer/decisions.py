"""The binary variables of a deterministic policy, and how they relate to the flows of the occupancy LP.

A *decision point* is a state of the model, in one period if there are periods. A *decision* is one of its pairs. A
deterministic policy is a *choice*: an array with one decision for each decision point.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import ConvergenceError
from lpmdp.formulations.occupancy_lp import OccupancyLP, TransientLP
from lpmdp.graph.analysis import Graph
from lpmdp.lp.integer import Links
from lpmdp.policy import Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EPSILON


class Decisions:
    """Decisions are numbered like the pairs of a `Policy`, and ``point`` has the decision point of each.

    All copies of a state in the product MDP share their decisions, so a policy has no memory.
    """

    def __init__(self, lp: OccupancyLP):
        self.lp, self._product = lp, lp.product
        self._mdp = mdp = lp.product.mdp
        self._periods = lp.periods or 1
        self.point = (np.arange(self._periods)[:, None] * mdp.n_states + mdp.pair_state).ravel()
        self._firsts = np.flatnonzero(np.diff(self.point, prepend=-1))
        self._graph = Graph(self._product.dynamics)
        ending = lp.end_component_pairs is not None and isinstance(lp, TransientLP)
        self._can_cut_subtours = ending and self._product.copies == 1

    def links(self, n_variables: int) -> Links:
        """What ties the flow variables of the occupancy LP to the decisions."""
        lp, origins = self.lp, self.lp.reduction.pair_to_product
        layers = np.arange(n_variables) // len(origins)
        origins = np.tile(origins, layers[-1] + 1)
        groups = [layers == layer for layer in range(layers[-1] + 1)]
        big_m = np.full(n_variables, np.inf)
        if lp.end_component_pairs is not None:
            groups += [group & ~lp.end_component_pairs[origins] for group in groups]
            big_m = self._most_visits[self._product.dynamics.pair_state[origins]]
        decision = np.where(origins >= 0, self._decision(origins), -1)
        if lp.reduction.excluded is not None:
            decision[np.flatnonzero(lp.reduction.excluded)] = -1
        return Links(decision, self.point, big_m, groups, *self._stops())

    def greatest(self, weights: Floats) -> Ints:
        """The decision with the most weight at each decision point."""
        top = np.flatnonzero(weights >= np.maximum.reduceat(weights, self._firsts)[self.point])
        return top[top.searchsorted(self._firsts)]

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

    def keeps_ban(self, choice: Ints, start: Floats) -> bool:
        """Whether these decisions meet, exactly, the limits that the graph has decided."""
        if (ban := self.lp.ban) is None:
            return True
        product, periods = self._product, self.lp.periods
        rule = self._rule(choice)
        return ban.obeyed_by(
            product, rule.pairs[product.reached(rule, periods, product.lift_start(start) > 0)], periods
        )

    def subtours(self, choice: Ints, flow: Floats) -> list[Ints]:
        """The closed classes of this choice in which flow circulates although none may enter.

        Cutting them off loses nothing, because a policy that never comes there might as well do anything else.
        """
        lp = self.lp
        if not self._can_cut_subtours:
            return []
        classes = self._graph.end_components(self._graph.pair_mask(choice))[0]
        earning = True if lp.reduction.zero_reward_pairs is None else ~lp.reduction.zero_reward_pairs[choice]
        return [choice[classes == k] for k in np.unique(classes[(classes >= 0) & (flow[choice] > 0) & earning])]

    def positive_cycle(self, allowed: Mask, reward: Floats) -> Ints | None:
        """A closed class of allowed decisions that includes a pair with a positive reward, if there is one.

        As with the `subtours`, cutting it off loses nothing.
        """
        if not self._can_cut_subtours or self.lp.end_component_pairs is None:
            raise ConvergenceError(
                "HiGHS finds no bound on what a deterministic policy earns. Limit the expected number of steps."
            )
        inside = self._graph.end_components(allowed & self.lp.end_component_pairs)[1]
        choice = self._graph.attractor_policy(inside & (self.lp.reduction.lift_flow(reward) > 0), inside)
        classes = self._graph.end_components(self._graph.pair_mask(choice[choice >= 0]))[0]
        return choice[classes == np.bincount(classes[classes >= 0]).argmin()] if classes.max() >= 0 else None

    def _rule(self, choice: Ints) -> DecisionRule:
        """The choice as a rule of the product MDP."""
        product, n_pairs = self._product, self._mdp.n_pairs
        blocks = np.arange(self._periods * product.copies).reshape(self._periods, -1, 1)
        return DecisionRule((blocks * n_pairs + choice.reshape(self._periods, 1, -1) % n_pairs).ravel())

    def _decision(self, pairs: Ints) -> Ints:
        """The decision of each of these pairs of the product MDP."""
        return pairs // self._product.dynamics.n_pairs * self._mdp.n_pairs + pairs % self._mdp.n_pairs

    @cached_property
    def _most_visits(self) -> Floats:
        """A big-M for each state: a bound on a deterministic policy's visits to it, while it is transient.

        From each visit some simple path leads to where the policy stays, or out of the strongly connected component.
        That path is no less likely than the product, over the component, of each state's least probability of moving.
        """
        dynamics, pair_state = self._product.dynamics, self._product.dynamics.pair_state
        matrix = dynamics.matrix
        sources = pair_state.repeat(np.diff(matrix.indptr))
        moving = matrix.indices != sources
        least = np.ones(dynamics.n_states)
        np.minimum.at(least, sources[moving], matrix.data[moving])
        if dynamics.termination is not None:
            np.minimum.at(least, pair_state[dynamics.termination > 0], dynamics.termination[dynamics.termination > 0])
        components = self._graph.components()
        exponents = np.minimum(np.bincount(components, -np.log(least)), -np.log(EPSILON))  # far beyond any usable big-M
        return np.asarray(np.exp(exponents)[components])

    def _stops(self) -> tuple[Ints, sp.csr_array, Ints]:
        """The fields ``stops``, ``idle`` and ``onward`` of `Links`."""
        lp, dynamics = self.lp, self._product.dynamics
        if lp.reduction.zero_reward_pairs is None:
            return np.zeros(0, int), None, np.zeros((3, 0), int)
        places = lp.reduction.state_from_product
        pairs = np.flatnonzero(lp.reduction.zero_reward_pairs & (places >= 0)[dynamics.pair_state])
        states, stop = np.unique(dynamics.pair_state[pairs], return_inverse=True)
        idle = sp.csr_array((np.ones(len(pairs)), (stop, self._decision(pairs))), (len(states), len(self.point)))
        rows, targets = dynamics.matrix[pairs].nonzero()
        return places[states], idle, np.array([stop[rows], self._decision(pairs)[rows], states.searchsorted(targets)])
