"""The decomposition of a multichain MDP into its maximal end components.

With probability 1 a run either ends, or from some time on plays only the pairs of one maximal end component. The states
of a component reach each other, so staying in it has one optimal gain, which can be found in the component alone.
"""

from lpmdp.arrays import Ints, Mask
from lpmdp.bellman.compiled import bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.relative_values import Groups


class EndComponents:
    """The sub-MDP of the pairs ``inside`` end components, of which there must be one. ``classes`` labels their states.

    Attributes
    ----------
    bellman, groups
        The sub-MDP's Bellman operator, and the component of each of its states.
    state_to_whole, pair_to_whole
        Its states and pairs in the whole MDP.
    """

    def __init__(self, whole: BellmanOperator, classes: Ints, inside: Mask):
        dynamics, self.pair_to_whole, self.state_to_whole = whole.dynamics.restricted(inside)
        self.bellman = bellman_like(whole, dynamics)
        self.groups = Groups(classes[self.state_to_whole])
