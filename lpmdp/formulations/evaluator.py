"""The interface for policy evaluation: one policy's values and occupancy, each with a proven error bound."""

from abc import ABC, abstractmethod

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.chain_values import Estimate
from lpmdp.dp.occupancy import Occupancy
from lpmdp.errors import UnsupportedError
from lpmdp.model.communicator import Communicator
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import EPSILON
from lpmdp.verify.proof import Values

_PAIRWISE_ROUNDINGS = 48
"""NumPy's pairwise sum rounds a term fewer times than this, for any array that fits in memory."""


def summation_error(n_terms: int, comm: Communicator) -> float:
    """A bound on the error of NumPy's sum of so many products on each rank, relative to the size of the terms."""
    return (comm.max_scalar(min(n_terms, _PAIRWISE_ROUNDINGS)) + comm.size) * EPSILON / 2


class PolicyEvaluator(ABC):
    """One policy under one criterion. Arrays are over a `ProductMDP`, with a leading axis if there are periods."""

    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats):
        self.product, self.rule, self.start = product, rule, product.lift_start(start)

    def flow(self, visits: Occupancy) -> Occupancy:
        """The flow through each pair, given that through each state."""
        dynamics = self.product.dynamics
        flow = np.zeros(len(visits.flow) // dynamics.n_states * dynamics.n_pairs)
        flow[self.rule.pairs] = self.rule.spread(visits.flow)
        most_actions = dynamics.comm.max(np.diff(dynamics.offsets))
        return Occupancy(flow, visits.error + (most_actions + 2) * EPSILON * dynamics.comm.sum(visits.flow))

    @abstractmethod
    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        """The policy's value in each state, without the quantity's constant part, `ProductMDP.constant_term`.

        If ``absolute``, each reward counts by its absolute value.
        """

    def proven(self, quantity: Quantity, absolute: bool = False, guess: Floats | None = None) -> Values:
        """`values` with witnesses for the checker, under a criterion that needs them.

        ``guess`` is a warm start: the values, or for a long-run average the relative values.
        """
        raise NotImplementedError

    def rank(self) -> Ints:
        """Each state's distance from the end of the episode or a closed class, which shows that it is transient."""
        raise NotImplementedError

    @abstractmethod
    def occupancy(self) -> Occupancy:
        """The flow through each pair."""

    def bias(self, quantity: Quantity) -> Floats | None:
        """The relative values that go with long-run averages."""
        return None

    def each_period(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        """The undiscounted expectation of the quantity in each period, or of its absolute value."""
        raise UnsupportedError("each_period needs periods. Use Horizon(periods).")
