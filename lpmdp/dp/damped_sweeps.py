"""Relative value iteration as a first attempt at the optimal gain of a large model with few actions.

Where the best policies mix quickly, as in most protocols, some dozens of backups bring Odoni's bounds together. Policy
iteration would spend more on evaluating the nearly closed policies that it meets on the way. Elsewhere the bounds
hardly move, and the attempt ends after one batch.
"""

from collections.abc import Callable

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.bellman.reference import BellmanOperator

DAMPING = 0.75
"""The aperiodicity transformation: a sweep that sometimes stays put cannot be periodic."""

_BATCH = 12  # backups between two looks at the bounds: about the cost of one round of policy iteration
_PACE = 0.5  # the share of the interval that a batch may leave: some 300 backups then gain eight digits
_FEW_ENTRIES = 24  # transitions per state: with more, evaluating a policy costs only a few backups


def swept_bias(bellman: BellmanOperator, reward: Floats, open_width: Callable[[Floats], float]) -> Floats | None:
    """Relative values that are good enough, or ``None`` if they are not reached at a good pace.

    ``open_width`` takes the Bellman residuals, and returns the widest interval that is not yet narrow enough, or 0.
    """
    n = bellman.n_states
    if not (bellman.compiled and bellman.has_choices) or bellman.dynamics.n_entries > _FEW_ENTRIES * n:
        return None
    bias, residual, choice = np.zeros(n), bellman.greatest(reward), np.empty(n, np.intp)
    width = due = open_width(residual)
    while 0 < width <= due:
        monitor.check()
        for _ in range(_BATCH):
            residual *= DAMPING
            bias += residual
            bellman.backup(reward, bias, residual, choice, 0)
            residual -= bias
        width, due = open_width(residual), _PACE * due
    return bias if width == 0 else None
