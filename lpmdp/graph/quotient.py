"""The end-component quotient: each end component is collapsed to one state.

Inside an end component a policy can surely reach any state from any other. So if the pairs inside earn nothing, only
whether and by which pair it leaves matters, and that is the quotient's choice. `Quotient.lift` maps a policy back.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up, renumbered
from lpmdp.graph.analysis import Graph


class Quotient:
    """A model in which each given end component is one state, which has all of its members' other pairs.

    ``classes`` has the component of each state, or -1, and ``inside`` marks the components' own pairs.

    Attributes
    ----------
    image
        The new state of each old one.
    states
        The old state that represents each new one.
    representatives
        The old state that represents each component: its first.
    pairs
        The old pair of each new one. If ``stay_actions``, each component also gains a pair that ends the episode,
        which stands for staying in it for ever. It is marked by the old model's ``n_pairs``.
    """

    def __init__(self, graph: Graph, classes: Ints, inside: Mask, stay_actions: bool = False):
        self._graph, self._inside = graph, inside
        old = graph.dynamics
        members = np.flatnonzero(classes >= 0)[::-1]
        self.representatives = np.empty(classes.max() + 1, np.intp)
        self.representatives[classes[members]] = members
        leader = np.arange(old.n_states)
        leader[members] = self.representatives[classes[members]]
        self.states = np.flatnonzero(leader == np.arange(old.n_states))
        self.image = renumbered(leader)
        pairs = np.flatnonzero(~inside)
        pair_state = self.image[old.pair_state[pairs]]
        if stay_actions:
            pairs = np.concatenate([np.full(len(self.representatives), old.n_pairs), pairs])
            pair_state = np.concatenate([self.image[self.representatives], pair_state])
        order = np.argsort(pair_state, kind="stable")
        self.pairs = pairs[order]
        self.dynamics = old.select(self.pairs, pair_state[order], self.image)

    def gather(self, per_state: Floats) -> Floats:
        """Amounts in the old states, added up in the new."""
        return add_up(self.image, per_state)

    def lift(self, choice: Ints) -> Ints:
        """The old model's policy that moves inside each component to its chosen pair. -1 marks where it stays."""
        chosen = self.pairs[choice]
        exits = self._graph.pair_mask(chosen[chosen < self._graph.dynamics.n_pairs])
        return self._graph.attractor_policy(exits, self._inside)

    def project(self, choice: Ints) -> Ints:
        """The inverse of `lift`. Of several ways out of a component it keeps one, and with none the first pair."""
        new = np.full(self._graph.dynamics.n_pairs + 1, -1)
        new[self.pairs] = np.arange(len(self.pairs))
        played = new[choice][~self._inside[choice]]
        projected = self.dynamics.offsets[:-1].copy()
        projected[self.dynamics.pair_state[played]] = played
        return projected
