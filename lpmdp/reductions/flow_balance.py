"""The flow balance of an MDP: ``sum_a z(s, a) - discount * sum P(s | s', a) z(s', a)`` for each state ``s``."""

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Sparse
from lpmdp.model.dynamics import Dynamics


def outflow(dynamics: Dynamics, discount: float) -> Sparse:
    """The flow balance matrix, states by pairs: what a unit of flow takes out of each state.

    A pair's entry for its own state is summed from the ways of leaving, since ``1 - discount * P(s | s, a)`` cancels.
    """
    matrix, pair_state = dynamics.matrix, dynamics.pair_state
    pairs = np.arange(dynamics.n_pairs)
    rows = pairs.repeat(np.diff(matrix.indptr))
    moves = discount * matrix.data * (matrix.indices != pair_state[rows])
    out = (
        np.bincount(rows, moves, len(pairs))
        + (1 - discount)
        + discount * (0 if dynamics.termination is None else dynamics.termination)
    )
    leaving = sp.csr_array((out, pair_state, np.arange(len(pairs) + 1, dtype=np.int32)), matrix.shape)
    return (leaving - sp.csr_array((moves, matrix.indices, matrix.indptr), matrix.shape)).T
