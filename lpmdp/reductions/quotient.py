"""Collapses end components to single states, and spreads a policy back over them."""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.graph.analysis import Graph


class Quotient:
    """A model in which each given end component is one state that owns its members' other pairs.

    Attributes
    ----------
    image
        The new state of each old one.
    pairs
        The old pair of each new one. If ``rests``, each component also gains a pair that ends the episode, marked by
        the old model's ``n_pairs``.
    """

    def __init__(self, graph: Graph, classes: Ints, inside: Mask, rests: bool = False):
        self._graph, self._inside = graph, inside
        old = graph.dynamics
        members = np.flatnonzero(classes >= 0)[::-1]
        self.leaders = np.empty(classes.max() + 1, np.intp)
        self.leaders[classes[members]] = members
        leader = np.arange(old.n_states)
        leader[members] = self.leaders[classes[members]]
        self.states = np.flatnonzero(leader == np.arange(old.n_states))
        self.image = (np.cumsum(leader == np.arange(old.n_states)) - 1)[leader]
        pairs = np.flatnonzero(~inside)
        owners = self.image[old.pair_state[pairs]]
        if rests:
            pairs = np.concatenate([np.full(len(self.leaders), old.n_pairs), pairs])
            owners = np.concatenate([self.image[self.leaders], owners])
        order = np.argsort(owners, kind="stable")
        self.pairs = pairs[order]
        self.dynamics = old.select(self.pairs, owners[order], self.image)

    def gather(self, per_state: Floats) -> Floats:
        """Amounts in the old states, added up in the new."""
        return add_up(self.image, per_state)

    def lift(self, choice: Ints) -> Ints:
        """The old model's policy that walks inside each component to its chosen pair. -1 marks where it rests."""
        chosen = self.pairs[choice]
        exits = self._graph.pair_mask(chosen[chosen < self._graph.dynamics.n_pairs])
        return self._graph.approach(exits, self._inside)

    def represents(self, choice: Ints, values: Floats) -> bool:
        """Whether a policy has one way out of each component, and the values are level within each."""
        level = (values == values[self.states][self.image]).all()
        return bool(level) and np.count_nonzero(~self._inside[choice]) == len(self.states)

    def project(self, choice: Ints) -> Ints:
        """The inverse of `lift`. Of several ways out of a component it keeps one, and with none the first pair."""
        new = np.full(self._graph.dynamics.n_pairs + 1, -1)
        new[self.pairs] = np.arange(len(self.pairs))
        played = new[choice][~self._inside[choice]]
        projected = self.dynamics.offsets[:-1].copy()
        projected[self.dynamics.pair_state[played]] = played
        return projected
