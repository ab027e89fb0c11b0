"""States that can avoid every cost for ever, where no reward is positive. The graph shows that they are worth 0.

Iteration would approach those values only in the limit, which meets no relative tolerance, and at each new scale it
would reorder the actions that tie there. So they are fixed in advance.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backups.maximum import Maximum
from lpmdp.backups.protocol import Residual
from lpmdp.bellman.reference import BellmanOperator


def zero_cost_pairs(bellman: BellmanOperator, costless: Mask) -> Ints | None:
    """A pair for each state that can keep to the ``costless`` pairs for ever, or ``None`` if none needs fixing.

    A small model needs none, since direct solves give exact zeros.
    """
    if not (bellman.compiled and bellman.has_choices and bellman.comm.size == 1 and costless.any()):
        return None
    pairs = bellman.graph.staying(costless)
    return pairs if len(pairs) else None


class PinnedMaximum(Maximum):
    """The maximum for rewards that are never positive, with the states of `zero_cost_pairs` held at 0."""

    def __init__(self, bellman: BellmanOperator, reward: Floats, pairs: Ints):
        super().__init__(bellman, reward)
        self._pairs, self._states = pairs, bellman.dynamics.pair_state[pairs]

    def improve(self, values: Floats, current: Ints | None, slack: float) -> tuple[Ints, Residual]:
        self.pin(values)
        if current is not None:
            current = current.copy()
            current[self._states] = self._pairs
        return super().improve(values, current, slack)

    def pin(self, values: Floats) -> None:
        np.minimum(values, 0, out=values)
        values[self._states] = 0
