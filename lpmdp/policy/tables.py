"""Arrays by pair, laid out by state and action."""

import numpy as np

from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.errors import UnsupportedError
from lpmdp.model import MDP

_MOST_CELLS = 10**8  # 800 MB, when most of them would be padding


def by_state_and_action(mdp: MDP, per_pair: Floats, missing: float, twin: str) -> Floats:
    """A read-only ``(..., S, A)`` array. Where that would be huge, the error points to the attribute ``twin``."""
    return laid_out((mdp.n_states, mdp.n_actions), mdp.pair_state, mdp.pair_action, per_pair, missing, twin)


def laid_out(size: tuple[int, int], state: Ints, action: Ints, per_pair: Floats, missing: float, twin: str) -> Floats:
    """`by_state_and_action` for sorted pairs, among this many states and actions."""
    shape = (*per_pair.shape[:-1], *size)
    if len(state) == size[0] * size[1]:
        return frozen(per_pair.reshape(shape))
    if np.prod(shape) > max(_MOST_CELLS, 4 * per_pair.size):
        raise UnsupportedError(f"An array of shape {shape} would be huge and mostly empty. Use {twin}, by mdp.pairs.")
    table = np.full(shape, missing)
    table[..., state, action] = per_pair
    return frozen(table)
