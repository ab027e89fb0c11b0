"""The total reward as a stochastic shortest path problem.

The Bellman equation ``v = max(r + P v)`` has one solution if some policy is proper, which means sure to end, and every
improper one loses without bound. These steps bring the product MDP to that form and keep every finite optimum:

1. Keep the pairs that `FiniteTotals` allows.
2. Without ``until``, give each zero-reward end component a stay action, which ends the episode and earns nothing.
3. With ``until``, turn end components whose rewards cancel into zero-reward ones by potential-based shaping. The reward
   ``r + P h - h`` lowers every proper policy's value by the same ``h``.

What is left depends on the reward that is optimised, and is in `lpmdp.reductions.zero_reward_quotient`.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.bellman.compiled import bellman_for
from lpmdp.dp.bounds import Bound, with_room
from lpmdp.dp.proper import improper_states
from lpmdp.graph.analysis import Graph
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Row
from lpmdp.reductions.finite_totals import FiniteTotals
from lpmdp.reductions.flow_balance import outflow
from lpmdp.reductions.gain_signs import GainSigns
from lpmdp.reductions.presolve import Ban
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.reduction import Reduction
from lpmdp.verify.proof import Witness


class ShortestPath(Reduction):
    """The reduction for `Total`.

    Attributes
    ----------
    finite
        What the graph has shown about the product.
    state_to_product
        The product's state for each reduced one.
    table
        The rewards of each row, over the reduced pairs. The objective's are shaped.
    reward_error
        The error of each of the objective's rewards, if they are shaped.
    potential
        Over the product's states: the ``h`` of the shaping, or 0.
    in_end_component
        The reduced pairs that lie in the product's end components.
    """

    zero_reward_pairs: Mask

    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None, until: str | None):
        super().__init__(product, start)
        table = [product.undiscounted_rewards(row.quantity) for row in rows]
        self.finite = finite = FiniteTotals(product, rows, table, start, ban, until)
        self.zero_reward_pairs = finite.zero_pairs
        self.unsafe, self.omits_policies = finite.unsafe, finite.omits_policies

        kept = finite.graph.states_of(finite.allowed)
        self.state_to_product = np.flatnonzero(kept)
        self.keeps_all_states = bool(kept.all())
        self.start = self.start if self.keeps_all_states else self.start[self.state_to_product]
        # As for `Dynamics.select`, the product's ``n_pairs`` marks a stay action.
        whole, absorbing = product.dynamics, np.flatnonzero(finite.zero_pairs)
        self._renumbers = not (finite.allowed.all() and _are_absorbing(finite, absorbing))
        if self._renumbers:
            self._pairs, owners = _with_stay_actions(finite, kept)
            image = np.cumsum(kept) - 1
            self.dynamics = whole.select(self._pairs, image[owners], None if self.keeps_all_states else image)
        else:
            self._pairs, self.dynamics = np.arange(whole.n_pairs), whole.ending_at(finite.zero_pairs)
            self._pairs[absorbing] = whole.n_pairs

        signs = finite.signs
        self._shaping = signs if until and signs is not None and signs.cancelling.any() else None
        self.potential = np.zeros(len(kept)) if self._shaping is None else self._shaping.potential
        self.reward_error: Floats | None = None
        if self._shaping is not None:
            table[0], error = _shaped(finite.graph, table[0], self._shaping)
            self.reward_error = self.restrict(error)
        self.table = [self.restrict(row) for row in table]
        self.in_end_component: Mask = self.restrict(finite.in_end_component)

    @property
    def pair_to_product(self) -> Ints:
        return np.where(self.is_stay_action(slice(None)), -1, self._pairs)

    @property
    def state_from_product(self) -> Ints:
        numbers = np.full(len(self.potential), -1)
        numbers[self.state_to_product] = np.arange(len(self.start))
        return numbers

    @property
    def unsolved(self) -> Mask | None:
        return None if self.keeps_all_states else self.state_from_product < 0

    def constant_terms(self, rows: Sequence[Row]) -> Floats:
        constants = super().constant_terms(rows)
        if self._shaping is not None:
            constants[0] += (self.product.lift_start(self._model_start) * self.potential).sum()
        return constants

    def is_proper(self, rule: DecisionRule, graph: Graph) -> bool:
        """Whether the rule is sure to end from every state, given the reduced MDP's graph."""
        return not (self.in_end_component.any() and improper_states(graph, rule.pairs).any())

    def is_stay_action(self, pairs: Ints | slice) -> Mask:
        stays: Mask = self._pairs[pairs] == self.product.dynamics.n_pairs
        return stays

    def restrict(self, by_pair: np.ndarray) -> np.ndarray:
        """A stay action gets 0, or False."""
        if self.dynamics is self.product.dynamics:
            return by_pair
        if not self._renumbers:
            return np.where(self.zero_reward_pairs, by_pair.dtype.type(0), by_pair)
        return np.append(by_pair, by_pair.dtype.type(0))[self._pairs]

    def restrict_values(self, values: Floats) -> Floats:
        """The inverse of `lift_values` for the objective."""
        return (values - self.potential)[self.state_to_product]

    def lift_rule(self, rule: DecisionRule) -> DecisionRule:
        dynamics, zero_classes = self.product.dynamics, self.finite.zero_classes
        if not self._renumbers:
            return rule
        pairs, owners = self._pairs[rule.pairs], self.state_to_product[rule.states]
        # A component whose stay action is played is never left. If the rule also leaves it, the result is a different
        # policy, which the checker rejects.
        replaced = np.isin(zero_classes, zero_classes[owners[pairs == dynamics.n_pairs]])
        choice = self._choice_where_removed.copy()
        staying = np.flatnonzero(self.zero_reward_pairs & replaced[dynamics.pair_state])[::-1]
        choice[dynamics.pair_state[staying]] = staying
        unchanged = ~replaced[owners]
        choice[owners[unchanged]] = pairs[unchanged]
        if rule.weights is None:
            return DecisionRule(choice)
        weights = np.zeros(dynamics.n_pairs)
        weights[choice], weights[pairs[unchanged]] = 1.0, rule.weights[unchanged]
        return DecisionRule.proportional(np.arange(len(weights)), weights, dynamics.pair_state)

    def lift_values(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        lifted = self._padded(values, self.finite.removed_values)
        return lifted + (0.0 if self._shaping is None else float(weights[0]) * self.potential)

    def lift_flow(self, flow: Floats) -> Floats:
        n_pairs = self.product.dynamics.n_pairs
        return add_up(self._pairs, flow, n_pairs + 1)[:n_pairs]

    def lift_bounds(self, above: Bound, below: Bound) -> tuple[Witness, Witness]:
        """Bounds on the optimum and on a rule's negated values, as witnesses. Only the first has the shaping undone."""
        upper, lower = (
            Witness(self._padded(bound.values, np.nan), self._padded(bound.correction, 0.0)) for bound in (above, below)
        )
        if self._shaping is None:
            return upper, lower
        terms = np.vstack([self.potential, upper.values, self._shaping.potential_error])
        return Witness(terms, upper.correction, cancelling=self._shaping.cancelling), lower

    def magnitudes(self, values: Floats) -> Floats:
        return np.abs(values if self._shaping is None else values + self.potential[self.state_to_product])

    def name_states(self, states: Ints) -> str:
        return self.product.name(self.state_to_product[states])

    @cached_property
    def _choice_where_removed(self) -> Ints:
        return self.product.dynamics.offsets[:-1] if self.keeps_all_states else self.finite.choice_where_removed()

    def _padded(self, values: Floats, elsewhere: Floats | float) -> Floats:
        """An array over the reduced states, as one over the product's."""
        if self.keeps_all_states:
            return values
        padded = np.full(len(self.potential), elsewhere)
        padded[self.state_to_product] = values
        return padded


def _are_absorbing(finite: FiniteTotals, pairs: Ints) -> bool:
    """Whether each of these pairs is its state's only one, and a zero-reward end component by itself."""
    dynamics = finite.graph.dynamics
    states = dynamics.pair_state[pairs]
    alone = len(pairs) == finite.zero_classes.max() + 1
    return bool(alone and (dynamics.offsets[states + 1] - dynamics.offsets[states] == 1).all())


def _with_stay_actions(finite: FiniteTotals, kept: Mask) -> tuple[Ints, Ints]:
    """The allowed pairs, with a stay action in the first state of each zero-reward end component, and their states."""
    dynamics = finite.graph.dynamics
    members = np.flatnonzero((finite.zero_classes >= 0) & kept)
    _, firsts, sizes = np.unique(finite.zero_classes[members], return_index=True, return_counts=True)
    alone = np.zeros_like(kept)
    alone[members[firsts[sizes == 1]]] = True
    # In a component of one state, the stay action replaces the self-loops.
    pairs = np.flatnonzero(finite.allowed & ~(finite.zero_pairs & alone[dynamics.pair_state]))
    stay_states = np.sort(members[firsts])
    positions = pairs.searchsorted(dynamics.offsets[stay_states])
    return np.insert(pairs, positions, dynamics.n_pairs), np.insert(dynamics.pair_state[pairs], positions, stay_states)


def _shaped(graph: Graph, reward: Floats, signs: GainSigns) -> tuple[Floats, Floats]:
    """``r + P h - h``, which is 0 on the cancelling pairs, and its error bound."""
    dynamics = graph.dynamics
    shaped, rounding = with_room(bellman_for(dynamics, 1.0)).advantages(reward, signs.potential)
    # The potential's error at a state counts only as often as the state is entered or left.
    error = abs(outflow(dynamics, 1.0)).T @ np.abs(signs.potential_error).sum(axis=0) + rounding
    members = graph.states_of(signs.cancelling)
    touching = members[dynamics.pair_state] | (dynamics.matrix @ members.astype(float) > 0)
    return np.where(signs.cancelling, 0.0, shaped), np.where(signs.cancelling | ~touching, 0.0, error)
