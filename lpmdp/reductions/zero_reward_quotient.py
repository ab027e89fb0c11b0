"""The last step to a stochastic shortest path problem: collapsing one reward's zero-reward end components.

A policy can move about such a component at no cost, so its states have one value, and ``v = max(r + P v)`` has many
solutions. In the quotient each is one state. If no other end component has a gain of 0 or more, one solution is left.
"""

from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.bellman.compiled import bellman_for, bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.graph.quotient import Quotient


class ZeroRewardQuotient:
    """The quotient by the end components among the pairs ``zeros``. It is the identity if there are none.

    ``costs_only`` says that no reward is positive.

    Attributes
    ----------
    quotient, bellman
        The index maps, or None for the identity, and the quotient's Bellman operator.
    may_be_improper
        Whether other end components may remain, so that a policy can fail to end.
    """

    def __init__(self, whole: BellmanOperator, in_end_component: Mask, zeros: Mask, costs_only: bool):
        self._zeros, self._costs_only = zeros, costs_only
        self.quotient: Quotient | None = None
        bellman, inside = whole, zeros & in_end_component
        if inside.any():
            classes, inside = whole.graph.end_components(inside)
        if inside.any():
            self.quotient = Quotient(whole.graph, classes, inside)
            bellman, zeros = bellman_like(whole, self.quotient.dynamics), zeros[self.quotient.pairs]
        self.may_be_improper = bool((in_end_component & ~inside).any())
        self.bellman, self._quotient_zeros = bellman, zeros

    @cached_property
    def costless(self) -> Ints:
        """If ``costs_only``: a pair for each state that can end at no cost, however long that may take."""
        graph, zeros = self.bellman.graph, self._quotient_zeros
        if not (self._costs_only and (zeros & ~graph.terminating).any()):
            return np.zeros(0, int)
        sure = graph.almost_surely(graph.terminating, zeros)
        choice = graph.attractor_policy(sure & graph.terminating, sure)
        return choice[choice >= 0]

    @cached_property
    def shortened(self) -> BellmanOperator:
        """``bellman``, except that the `costless` pairs end the episode at once."""
        bellman = self.bellman
        if not len(self.costless):
            return bellman
        if (cut := bellman.dynamics.ending_at(bellman.graph.pair_mask(self.costless))) is bellman.dynamics:
            return bellman
        shortened = bellman_for(cut, 1.0, bellman.solver_state)
        shortened.rounding = bellman.rounding
        return shortened

    def serves(self, zeros: Mask, costs_only: bool) -> bool:
        """Whether another reward has this same quotient."""
        return costs_only == self._costs_only and np.array_equal(zeros, self._zeros)

    def restrict(self, by_pair: Floats) -> Floats:
        return by_pair if self.quotient is None else by_pair[self.quotient.pairs]

    def gather(self, by_state: Floats) -> Floats:
        """Amounts in the states, added up in each component."""
        return by_state if self.quotient is None else self.quotient.gather(by_state)

    def project(self, choice: Ints, values: Floats) -> tuple[Ints, Floats]:
        """A policy and its values, in the quotient."""
        if self.quotient is None:
            return choice, values
        return self.quotient.project(choice), values[self.quotient.states]
