"""A reduction: the map from the product MDP to the MDP that is solved, and the way back.

Its index maps are named for their direction, and each ``lift`` takes an answer of the reduced MDP back to the product.
A lifted rule collects from the start what the reduced one does. Nothing here is trusted, since the checker sees only
what has been lifted.
"""

from collections.abc import Sequence

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.policy import MemoryPolicy, Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP


class Reduction:
    """The identity, which builds no array until one is asked for. Every other reduction overrides what it changes.

    Attributes
    ----------
    dynamics, start
        The reduced MDP's transitions, for one period if there are periods, and the distribution of its first state.
    """

    periods: int | None = None

    unsafe: Mask | None = None
    """The product's states from which no policy obeys the ban, shaped like the result of `lift_values`."""

    excluded: Mask | None = None
    """The pairs that keep a number in the reduced MDP, but whose flow a ban fixes at 0."""

    zero_reward_pairs: Mask | None = None
    """The product's pairs in zero-reward end components. The reduced MDP has a stay action for each such component."""

    omits_policies = False
    """Whether there are policies with an infinite total, which the reduced MDP lacks."""

    period_discounts: Floats | float = 1.0
    """The factor that turns each period's flow into discounted visits."""

    def __init__(self, product: ProductMDP, start: Floats):
        self.product, self.dynamics, self.start = product, product.dynamics, product.lift_start(start)
        self._model_start = start

    @property
    def pair_to_product(self) -> Ints:
        """The product's pair for each reduced one, numbered on through the periods. -1 for a stay action."""
        return np.arange((self.periods or 1) * self.dynamics.n_pairs)

    @property
    def state_from_product(self) -> Ints:
        """The reduced state for each entry of `lift_values`, or -1 if it has none."""
        return np.arange(len(self.start))

    @property
    def unsolved(self) -> Mask | None:
        """The product's states for which the reduced MDP gives no value, if there are any."""
        return self.unsafe

    def constant_terms(self, rows: Sequence[Row]) -> Floats:
        """What each row adds from the start to its total in the reduced MDP."""
        by_row = (self.product.constant_term(row.quantity) for row in rows)
        return np.array([term if isinstance(term, float) else (self._model_start * term).sum() for term in by_row])

    def restrict(self, by_pair: Floats) -> Floats:
        """An array over the product's pairs, as one over the reduced pairs of a period."""
        return by_pair

    def lift_rule(self, rule: DecisionRule) -> DecisionRule:
        return rule

    def lift_values(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        """The values of a weighted sum of the rows, over the product's states."""
        return values

    def lift_flow(self, flow: Floats) -> Floats:
        return flow

    def magnitudes(self, values: Floats) -> Floats:
        """The size that each of these values has once it is lifted."""
        return np.abs(values)

    def policy(self, rule: DecisionRule, everywhere: bool = False) -> Policy | MemoryPolicy:
        """The user's form of a rule: the same from the start, or from every state in every period."""
        sources = self.product.lift_start(np.ones(len(self._model_start)) if everywhere else self._model_start) > 0
        if everywhere and self.periods is not None:
            sources = np.tile(sources, (self.periods, 1))
        return self.product.policy(self.lift_rule(rule), self.periods, sources)

    def name_states(self, states: Ints) -> str:
        """Text that names these reduced states, for a message."""
        return self.product.name(states)
