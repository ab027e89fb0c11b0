"""The sub-MDP of the pairs that obey a ban. The states keep their numbers.

A pair is safe if a policy can play it and still be sure to obey the ban. Safe pairs lead only to states that have one,
so from a safe start the policies of the sub-MDP are exactly those that never play a banned pair.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.graph.analysis import Graph
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.presolve import Ban
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.reduction import Reduction


class PairSubset(Reduction):
    """Keeps the ``safe`` pairs of the product, whose graph is given. Raises an `InfeasibleError` if a start has none.

    The ``transient`` pairs stay, but may have no share of time in the long run.
    """

    def __init__(
        self, product: ProductMDP, start: Floats, ban: Ban, graph: Graph, safe: Mask, transient: Mask | None = None
    ):
        super().__init__(product, start)
        self.unsafe = ~graph.states_of(safe)
        ban.require(self.unsafe, self.start > 0)
        self._kept = kept = np.flatnonzero(ban.playable(graph, safe))
        self.dynamics = product.dynamics.select(kept, product.dynamics.pair_state[kept])
        self.excluded = None if transient is None else transient[kept]

    @property
    def pair_to_product(self) -> Ints:
        return self._kept

    def restrict(self, by_pair: Floats) -> Floats:
        return by_pair[self._kept]

    def lift_rule(self, rule: DecisionRule) -> DecisionRule:
        return DecisionRule(self._kept[rule.pairs], rule.weights, rule.owners)

    def lift_flow(self, flow: Floats) -> Floats:
        return add_up(self._kept, flow, self.product.dynamics.n_pairs)
