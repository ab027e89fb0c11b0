"""The weighted quotient by maximal end components, which reduces the average reward to a stochastic shortest path.

Each component becomes one state, with a stay action that ends the episode and pays the component's gain. Nothing else
pays, so a state's optimal total is its optimal gain. The quotient has no end components: every policy is proper.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.bellman.compiled import bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.graph.analysis import Graph
from lpmdp.graph.quotient import Quotient


class WeightedQuotient:
    """The problem of choosing the end component to stay in.

    Under a ban the given components may not be maximal. The end components that then remain in the quotient are
    collapsed as well, without a stay action.

    Attributes
    ----------
    image
        The quotient's state for each state of the model.
    states
        A state of the model for each state of the quotient.
    """

    def __init__(self, bellman: BellmanOperator, classes: Ints, inside: Mask, maximal: bool):
        first = Quotient(bellman.graph, classes, inside, stay_actions=True)
        self._quotients = [first]
        self.image, self.states = first.image, first.states
        self._stay_actions = first.dynamics.offsets[first.image[first.representatives]]
        if not maximal:
            quotient_graph = Graph(first.dynamics)
            remaining_classes, remaining = quotient_graph.end_components()
            if remaining.any():
                second = Quotient(quotient_graph, remaining_classes, remaining)
                self._quotients.append(second)
                self.image, self.states = second.image[self.image], self.states[second.states]
                numbers = np.zeros(first.dynamics.n_pairs, np.intp)
                numbers[second.pairs] = np.arange(len(second.pairs))
                self._stay_actions = numbers[self._stay_actions]
        self.bellman = bellman_like(bellman, self._quotients[-1].dynamics)

    def rewards(self, gains: Floats) -> Floats:
        """What each pair earns, given each component's gain."""
        rewards = np.zeros(self.bellman.dynamics.n_pairs)
        rewards[self._stay_actions] = gains
        return rewards

    def gather(self, per_state: Floats) -> Floats:
        return add_up(self.image, per_state)

    def lift(self, choice: Ints) -> Ints:
        """The quotient's choice as one in each of the model's states, with -1 in the components where it stays."""
        for quotient in reversed(self._quotients):
            choice = quotient.lift(choice)
        return choice
