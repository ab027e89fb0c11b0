"""Arrays by pair, laid out by state and action."""

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.errors import UnsupportedError
from lpmdp.model import MDP

_MOST_CELLS = 10**8  # 800 MB, when most of them would be padding


def by_state_and_action(mdp: MDP, per_pair: Floats, missing: float, twin: str) -> Floats:
    """A read-only ``(..., S, A)`` array. Where that would be huge, the error points to the attribute ``twin``."""
    shape = (*per_pair.shape[:-1], mdp.n_states, mdp.n_actions)
    if mdp.n_pairs == mdp.n_states * mdp.n_actions:
        return frozen(per_pair.reshape(shape))
    if np.prod(shape) > max(_MOST_CELLS, 4 * per_pair.size):
        raise UnsupportedError(f"An array of shape {shape} would be huge and mostly empty. Use {twin}, by mdp.pairs.")
    table = np.full(shape, missing)
    table[..., mdp.pair_state, mdp.pair_action] = per_pair
    return frozen(table)
