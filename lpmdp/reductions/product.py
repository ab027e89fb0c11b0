"""The product MDP: the model times one bit of memory for each event that could otherwise be counted twice.

The bit records that the event has been decided. A pair earns the chance of making the event happen only while the bit
is clear, so the event's probability is an expected total, which is linear in the occupancy. A policy of the product is
a policy of the model with that memory.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.dp.backward_induction import PeriodOperators
from lpmdp.errors import UnsupportedError
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.solver_state import SolverState
from lpmdp.model import MDP
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.periods import distinct, mapped, stacked
from lpmdp.model.stages import ending_in, has_endings, superposed
from lpmdp.pickling import Picklable
from lpmdp.policy import MemoryPolicy, Policy
from lpmdp.policy.layers import flags_of
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Event, Quantity
from lpmdp.reductions.time_change import TimeChange

_MOST_ENTRIES = 2**29  # a product beyond this would not fit in memory, nor in 32-bit indices
_ENTRIES_PER_POLICY = 1000  # each copy has a `Policy` of its own, which takes the room of so many entries


def constant_term(mdp: MDP, quantity: Quantity) -> Floats | float:
    """The part of the quantity that each start state gives before any step: its constant, and events true there."""
    total: Floats | float = quantity.constant
    for event, weight in quantity.events.items():
        total = total + weight * event.happens(mdp)
    return total


class ProductMDP(Picklable):
    """A copy of the model for each memory: a bit for each of ``events``, set once it has been decided.

    Every run starts in the first copy, whose states and pairs keep the model's numbers. The episode ends in the model's
    states ``ends``. Where decisions take different times, its transitions, rewards and rules are those of ``change``.
    """

    def __init__(
        self, mdp: MDP, events: Sequence[Event] = (), ends: Mask | None = None, change: TimeChange | None = None
    ):
        self.mdp, self.events, self.ends, self.change = mdp, tuple(events), ends, change
        self.copies = 1 << len(events)
        entries = sum(dynamics.n_entries for dynamics in distinct(mdp.dynamics)) if events else 0
        if self.copies * max(entries, _ENTRIES_PER_POLICY) > _MOST_ENTRIES:
            raise UnsupportedError(
                f"Remembering {len(events)} events takes {self.copies:,} copies of the model, which is too many. "
                "Make some of their labels terminal, or limit expected(label) instead."
            )

    @classmethod
    def tracking(
        cls, mdp: MDP, quantities: Iterable[Quantity], ends: Mask | None = None, change: TimeChange | None = None
    ) -> "ProductMDP":
        """The smallest product in which no event can be counted twice, so each probability is an expected sum."""
        events = dict.fromkeys(event for quantity in quantities for event in quantity.events)
        plain = cls(mdp, (), ends, change)
        remembered = [event for event in events if plain._may_recur(event)]
        return cls(mdp, remembered, ends, change) if remembered else plain

    def in_period(self, period: int) -> "ProductMDP":
        """The product of one period's model."""
        return ProductMDP(self.mdp.at(period), self.events, self.ends)

    def ending_at(self, states: Mask) -> "ProductMDP":
        return ProductMDP(self.mdp, self.events, states if self.ends is None else states | self.ends, self.change)

    @cached_property
    def graph(self) -> Graph:
        """If the transitions change by period, it has the moves of every period."""
        own = self if self.mdp.periods is None else ProductMDP(superposed(self.mdp), self.events, self.ends)
        return Graph(own.dynamics)

    @cached_property
    def terminating(self) -> Mask:
        """The pairs that may end the episode, with a leading axis if the transitions change by period."""
        never = np.zeros(self.dynamics.n_pairs, bool)
        return stacked(self.dynamics, lambda own: never if own.termination is None else own.termination > 0)

    @cached_property
    def solver_state(self) -> SolverState:
        """What the linear solvers have learnt of this model, which a solve shares with the proof of its answer."""
        return SolverState(self.graph)

    @cached_property
    def dynamics(self) -> Dynamics:
        single = (self.change or self.mdp).dynamics
        return single if self.copies == 1 and self.ends is None else mapped(single, self._copied)

    def _copied(self, dynamics: Dynamics) -> Dynamics:
        mdp = self.mdp
        single = dynamics if self.ends is None else dynamics.ending_at(self.ends.take(mdp.pair_state))
        if self.copies == 1:
            return single
        matrix = single.matrix
        copies = np.arange(self.copies)
        flags = flags_of(mdp, self.events)[mdp.pair_state].repeat(np.diff(matrix.indptr))
        columns = ((copies[:, None] | flags) * mdp.n_states + matrix.indices).ravel().astype(np.int32)
        indptr = np.append((copies[:, None] * matrix.nnz + matrix.indptr[:-1]).ravel(), len(columns)).astype(np.int32)
        offsets = np.append((copies[:, None] * mdp.n_pairs + single.offsets[:-1]).ravel(), len(indptr) - 1)
        product = sp.csr_array((self.tiled(matrix.data), columns, indptr), (len(indptr) - 1, len(offsets) - 1))
        return Dynamics(product, offsets, None if single.termination is None else self.tiled(single.termination))

    @cached_property
    def ending_elsewhere(self) -> Mask:
        """The pairs that may end the episode outside the states ``ends``."""
        mdp = self.mdp
        assert self.ends is not None
        ending = (mdp.terminal & ~self.ends).take(mdp.pair_state)
        if mdp.endings is not None:
            ending |= (mdp.endings @ (1.0 * ~self.ends) > 0) & ~self.ends.take(mdp.pair_state)
        return self.tiled(ending)

    def tiled(self, array: np.ndarray) -> np.ndarray:
        """An array over the model's states or pairs, repeated for each copy along its last axis."""
        return array if self.copies == 1 else np.tile(array, self.copies)

    def lift_start(self, start: Floats) -> Floats:
        """A distribution over the model's states, as one over the product's: all of it is in the first copy."""
        return start if self.copies == 1 else np.concatenate([start, np.zeros((self.copies - 1) * len(start))])

    def metric_rewards(self, quantity: Quantity, discount: float = 1.0) -> Floats:
        """What each pair earns of the quantity's expected metrics."""
        earned = quantity.per_pair(self.mdp, discount) if self.change is None else self.change.rewards(quantity)
        if self.ends is not None and quantity.metrics:  # a terminal state still pays what it pays on arrival
            earned = np.where((self.ends & ~self.mdp.terminal).take(self.mdp.pair_state), 0.0, earned)
        return self.tiled(earned)

    def event_rewards(self, quantity: Quantity) -> Floats:
        """What each pair earns of the quantity's probabilities: the chance of making each event happen."""
        by_period = () if self.mdp.periods is None else (self.mdp.periods,)
        total = np.zeros((*by_period, self.copies, self.mdp.n_pairs))
        for event, weight in quantity.events.items():
            bit = 1 << self.events.index(event) if event in self.events else 0
            earned = weight * self._arrivals(event)
            for copy in np.flatnonzero(np.arange(self.copies) & bit == 0):
                total[..., copy, :] += earned
        return total.reshape(*by_period, -1)

    def undiscounted_rewards(self, quantity: Quantity) -> Floats:
        """What each pair earns of the whole quantity, when nothing is discounted."""
        if not quantity.events:
            return self.metric_rewards(quantity)
        earned = self.event_rewards(quantity)
        return earned + self.metric_rewards(quantity) if quantity.metrics else earned

    def constant_term(self, quantity: Quantity) -> Floats | float:
        return constant_term(self.mdp, quantity)

    def name(self, states: Ints) -> str:
        """Text that names these states, for a message."""
        return self.mdp.name_states(np.unique(states % self.mdp.n_states))

    def merged(self, flow: Floats) -> Floats:
        """The flow through each of the model's pairs, whatever the memory."""
        return flow if self.copies == 1 else flow.reshape(*flow.shape[:-1], self.copies, -1).sum(axis=-2)

    def reached(self, rule: DecisionRule, periods: int | None, sources: Mask) -> Mask:
        """The states that a rule may visit, in each period if it has them. ``sources`` may have a row for each."""
        dynamics = self.dynamics
        if periods is None:
            graph = Graph(dynamics)
            return graph.reachable(sources, graph.pair_mask(rule.pairs))
        bellman = PeriodOperators(dynamics, 1.0, periods)
        seen = np.zeros((periods, dynamics.n_states), bool)
        seen[: len(np.atleast_2d(sources))] = sources
        for period in range(periods - 1):
            now = rule.block(period, dynamics.n_states, dynamics.n_pairs)
            seen[period + 1] |= bellman.at(period).inflow(now.pairs, seen[period, now.states].astype(float)) > 0
        return seen.ravel()

    def by_decision(self, rule: DecisionRule) -> DecisionRule:
        """The rule as it is drawn at each of the model's decisions."""
        return rule if self.change is None else self.change.by_decision(rule)

    def policy(self, rule: DecisionRule, periods: int | None, sources: Mask) -> Policy | MemoryPolicy:
        """A rule as a policy of the model. It has a memory only if that matters in a state reached from ``sources``."""
        mdp, rule = self.mdp, self.by_decision(rule)
        if self.copies == 1:
            return Policy(mdp, rule, periods)
        table = np.zeros((periods or 1, self.copies, mdp.n_pairs))
        table.ravel()[rule.pairs] = rule.probabilities
        seen = self.reached(rule, periods, sources).reshape(periods or 1, self.copies, mdp.n_states)
        first = np.take_along_axis(table, seen.argmax(axis=1)[:, None, mdp.pair_state], axis=1)
        if ((table == first) | ~seen[:, :, mdp.pair_state]).all():
            return Policy.from_pair_probabilities(mdp, first[:, 0] if periods else first[0, 0])
        layers = table.transpose(1, 0, 2) if periods else table[0]
        return MemoryPolicy(self.events, tuple(Policy.from_pair_probabilities(mdp, layer) for layer in layers))

    @classmethod
    def of(
        cls, policy: Policy | MemoryPolicy, periods: int | None, ends: Mask | None, change: TimeChange | None = None
    ) -> tuple["ProductMDP", DecisionRule]:
        """The product with the policy's own memory, and its rule there."""
        product = cls(policy.mdp, policy.layers.events, ends, change)
        return product, product.rule_of(policy, periods)

    def following(self, event: Event) -> Mask:
        """The states that decide the event, and those that may come after them. The product must have one copy."""
        decided = event.decided(self.mdp)
        final = self.mdp.terminal if self.ends is None else self.mdp.terminal | self.ends
        return decided if final[decided].all() else self.graph.reachable(decided)

    def rule_of(self, policy: Policy | MemoryPolicy, periods: int | None) -> DecisionRule:
        """The inverse of `policy`. The product must remember all that the policy does."""
        if isinstance(policy, Policy) and self.copies == 1 and policy.periods == periods:
            rule = policy.rule
        else:
            layers = policy.layers.remembering(self.events)
            blocks = [layer.at(period).rule for period in range(periods or 1) for layer in layers]
            rule = DecisionRule.joined(blocks, self.mdp.n_pairs)
        return rule if self.change is None else self.change.by_step(rule)

    def _arrivals(self, event: Event) -> Floats:
        """Each pair's probability of making the event happen. It is 0 in states that decide it or end the episode."""
        mdp = self.mdp
        inside = event.happens(mdp).astype(float)
        chance = stacked(mdp.dynamics, lambda dynamics: dynamics.expect(inside))
        if has_endings(mdp):
            chance += ending_in(mdp, inside)
        over = event.decided(mdp) if self.ends is None else event.decided(mdp) | self.ends
        chance[..., over.take(mdp.pair_state)] = 0
        return chance

    def _may_recur(self, event: Event) -> bool:
        """Whether the event's label can be entered after the event has been decided."""
        later = self.following(event)
        pairs = later.take(self.mdp.pair_state)
        return bool((later & ~event.decided(self.mdp)).any() and self._arrivals(event)[..., pairs].any())
