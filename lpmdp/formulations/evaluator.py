"""The interface for policy evaluation: one policy's values and occupancy, each with a proven error bound."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.occupancy import Occupancy
from lpmdp.errors import UnsupportedError
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import EPSILON
from lpmdp.verify.proof import Values


class Estimate(NamedTuple):
    """Values, and a proven bound on the error of each."""

    values: Floats
    error: Floats

    def least_size(self) -> Floats:
        """A lower bound on each absolute value. It is 0 for a value that is not finite, which gives no scale."""
        with np.errstate(invalid="ignore"):
            least = np.abs(self.values) - self.error
        return np.where(np.isfinite(least) & (least > 0), least, 0.0)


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

    def proven(self, quantity: Quantity, absolute: bool = False) -> Values:
        """`values` with witnesses for the checker, under a criterion that needs them."""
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
