"""Under an average, the choice of an end component to stay in, as a shortest-path problem with no loops."""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.bellman.compiled import bellman_for
from lpmdp.graph.analysis import Graph
from lpmdp.reductions.quotient import Quotient


class Routes:
    """The model with each given end component as one state, which gains a pair that stays and is paid the gain.

    If the components are not maximal, the loops that are left earn nothing, and are collapsed as well.

    Attributes
    ----------
    image
        The state here of each state of the model.
    states
        A state of the model for each state here.
    """

    def __init__(self, graph: Graph, classes: Ints, inside: Mask, maximal: bool):
        self._quotients = [first := Quotient(graph, classes, inside, rests=True)]
        self.image, self.states = first.image, first.states
        self._staying = first.dynamics.offsets[first.image[first.leaders]]
        if not maximal and (loops := (rest := Graph(first.dynamics)).end_components())[1].any():
            self._quotients.append(second := Quotient(rest, *loops))
            self.image, self.states = second.image[self.image], self.states[second.states]
            numbers = np.zeros(first.dynamics.n_pairs, np.intp)
            numbers[second.pairs] = np.arange(len(second.pairs))
            self._staying = numbers[self._staying]
        self.bellman = bellman_for(self._quotients[-1].dynamics, 1.0)

    def rewards(self, gains: Floats) -> Floats:
        """What each pair earns, given each component's gain."""
        rewards = np.zeros(self.bellman.dynamics.n_pairs)
        rewards[self._staying] = gains
        return rewards

    def gather(self, per_state: Floats) -> Floats:
        return add_up(self.image, per_state)

    def lift(self, route: Ints) -> Ints:
        """The route as a choice in each of the model's states, with -1 in the components where it stays."""
        for quotient in reversed(self._quotients):
            route = quotient.lift(route)
        return route
