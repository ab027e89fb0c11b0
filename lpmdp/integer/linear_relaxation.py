"""The LP relaxation of a node: the occupancy LP without the flows of barred decisions. It serves every question.

It contains every allowed policy, but also flows that are no policy's, such as a subtour that nothing enters. So a flow
that takes one decision at each point is only offered to the incumbent. If that does not close the node, or HiGHS's
answer is in doubt, the search branches on until a single policy is left.
"""

from functools import partial
from math import inf

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Discounted
from lpmdp.formulations.occupancy_lp import OccupancyLP, TransientLP
from lpmdp.integer.branch_and_bound import Node
from lpmdp.integer.incumbent import Incumbent
from lpmdp.lp.restricted import RestrictedLP
from lpmdp.lp.whole import Scaled
from lpmdp.tolerances import LIMIT

_STRAY_FLOW = 1e-10  # HiGHS's tolerance: no more flow than this is no reason to branch
_MOST_ENUMERATED_BITS = 11  # a badly scaled LP is not used if there are no more than 2,048 policies


class LinearRelaxation:
    """The LP's variables are the flows, under `Average` the transient flows, and under `Total` the stops.

    A *stop* ends the flow in a state from which the allowed decisions can stay for ever and earn nothing.
    """

    def __init__(self, lp: OccupancyLP, incumbent: Incumbent):
        self._lp, self._incumbent, self._decisions = lp, incumbent, incumbent.decisions
        reduction, scaled = lp.reduction, Scaled.of(lp, lp.start)
        n_pairs, n_flows = len(reduction.pair_to_product), len(scaled.statement.cost)
        self._pairs = np.resize(reduction.pair_to_product, n_flows)  # of the product
        self._decision = self._decisions.of_pairs(np.maximum(self._pairs, 0))
        self._playable = self._pairs >= 0  # the stops replace the stay actions
        if reduction.excluded is not None:
            self._playable[:n_pairs] &= ~reduction.excluded
        self._is_transient = np.arange(n_flows) >= n_pairs
        self._stop_states: Ints = np.zeros(0, int)
        if reduction.zero_reward_pairs is not None:
            idle_states = self._decisions.graph.states_of(reduction.zero_reward_pairs)
            self._stop_states = np.flatnonzero(idle_states & (reduction.state_from_product >= 0))
        stops = reduction.state_from_product.ravel()[self._stop_states]
        self._program = RestrictedLP(scaled, stops, np.where(self._is_transient, inf, _most_flow(lp)))
        self._has_loops = lp.end_component_pairs is not None and bool(lp.end_component_pairs.any())
        bits = np.log2(np.bincount(self._decisions.point)).sum()
        self._enumerates = self._program.is_badly_scaled and bits <= _MOST_ENUMERATED_BITS
        incumbent.noise = 0.0 if self._enumerates else LIMIT * self._program.unit

    def solve(self, node: Node) -> tuple[Node, int] | None:
        incumbent, decisions, allowed = self._incumbent, self._decisions, node.allowed
        usable, staying = self._usable(allowed)
        bound, flow = (
            (inf, None)
            if self._enumerates
            else self._program.solve(usable, incumbent.cutoff - self._lp.constants[0], partial(self._levelled, usable))
        )
        node = node._replace(bound=min(node.bound, bound + self._lp.constants[0]))
        if incumbent.prunes(node.bound):
            return None

        earning, transient = self._by_decision(np.zeros(len(usable)) if flow is None else flow * usable, staying)
        choice = self._rounded(allowed, earning, transient, staying)
        split, transient_split = self._spare(earning, choice), self._spare(transient, choice)
        visits = np.add.reduceat(earning, decisions.firsts)
        frontier = decisions.frontier(allowed, incumbent.start)
        if split.max() > _STRAY_FLOW:
            # While the fixed decisions trace one path, extend it. Flow finds a tied route round any later point.
            extends = isinstance(self._lp, TransientLP) and np.count_nonzero(frontier) == 1
            return node, choice[frontier.argmax() if extends else split.argmax()]
        if bound < inf or not frontier.any():
            incumbent.offer(choice)
        if not frontier.any() or incumbent.prunes(node.bound):
            return None
        if transient_split.max() > _STRAY_FLOW:
            return node, choice[transient_split.argmax()]
        carrying = visits * decisions.free(allowed)
        return node, choice[carrying.argmax() if carrying.max() > _STRAY_FLOW else frontier.argmax()]

    def _usable(self, allowed: Mask) -> tuple[Mask, Ints]:
        """The variables that may have flow, and for each stop a decision that stays there, or -1."""
        lp, graph = self._lp, self._decisions.graph
        usable = self._playable & allowed[self._decision]
        staying = np.full(len(self._stop_states), -1)
        if self._has_loops and isinstance(lp, TransientLP):
            # Flow that enters a closed class of fixed decisions must stop there, so none need circulate in it.
            fixed = allowed & ~self._decisions.free(allowed)[self._decisions.point]
            usable &= ~graph.end_components(lp.product.tiled(fixed))[1][self._pairs]
        if len(staying):
            pairs = np.flatnonzero(graph.end_components(lp.product.tiled(allowed) & lp.reduction.zero_reward_pairs)[1])
            by_state = np.full(graph.dynamics.n_states, -1)
            by_state[graph.dynamics.pair_state[pairs]] = self._decisions.of_pairs(pairs)
            staying = by_state[self._stop_states]
        return np.append(usable, staying >= 0), staying

    def _levelled(self, usable: Mask, multipliers: Floats) -> Floats:
        """The multipliers, with each state's raised to the largest in its end component of idle variables.

        Exact ones are level there. HiGHS's need not be if the component takes very long to cross, and would then hide
        what lies on its far side.
        """
        lp, graph = self._lp, self._decisions.graph
        values = multipliers[: len(lp.start)]
        idle = (usable & self._program.idle)[: len(self._pairs)] & (self._is_transient | isinstance(lp, TransientLP))
        if not self._has_loops or not idle.any() or np.ptp(values) == 0:
            return multipliers
        classes = graph.end_components(graph.pair_mask(self._pairs[idle]))[0]
        rows, classes = lp.reduction.state_from_product[classes >= 0], classes[classes >= 0]
        highest = np.full(len(classes), -inf)
        np.maximum.at(highest, classes, values[rows])
        levelled = multipliers.copy()
        levelled[rows] = highest[classes]
        return levelled

    def _by_decision(self, flow: Floats, staying: Ints) -> tuple[Floats, Floats]:
        """The flow that earns or stops at each decision, and the transient flow."""
        n = len(self._decisions.point)
        flow, stopped = np.split(np.maximum(flow, 0), [len(self._pairs)])
        sums = np.bincount(self._decision + n * self._is_transient, flow, 2 * n)
        earning, transient = sums.astype(float).reshape(2, n)
        np.add.at(earning, staying, stopped)
        return earning, transient

    def _rounded(self, allowed: Mask, earning: Floats, transient: Floats, staying: Ints) -> Ints:
        """At each point the decision with most flow, or else most transient flow, or one that stays or is preferred."""
        point = self._decisions.point
        weights = allowed.astype(float)
        weights[self._incumbent.preferred] *= 2
        weights[staying[staying >= 0]] = 3
        for flow in (transient, earning):
            carries = np.maximum.reduceat(flow, self._decisions.firsts) > 0
            weights = np.where(carries[point], flow, weights)
        return self._decisions.greatest(weights)

    def _spare(self, flow: Floats, choice: Ints) -> Floats:
        """The flow at each point that does not take the chosen decision."""
        spare = flow.copy()
        spare[choice] = 0
        return np.add.reduceat(spare, self._decisions.firsts)


def _most_flow(lp: OccupancyLP) -> float:
    """The most that the flows which earn can add up to."""
    if lp.periods:
        return lp.periods
    if isinstance(lp.criterion, Discounted):
        return 1 / (1 - lp.criterion.discount)
    return inf if isinstance(lp, TransientLP) else 1.0
