"""Where one way of computing gives way to the next. Each limit is on the states and on the transitions.

A model that several processes hold counts as large, since only the compiled engine knows of ghosts.
"""

from lpmdp.model.dynamics import Dynamics

TINY_STATES = 150
SMALL_STATES, SMALL_ENTRIES = 1000, 50_000
MODEST_STATES, MODEST_ENTRIES = 3000, 60_000

THREADED_ENTRIES = 250_000
"""From here a pass over the transitions takes longer than waking a thread."""


def is_tiny(dynamics: Dynamics) -> bool:
    """Whether LAPACK on a full matrix is quicker than anything sparse."""
    return dynamics.n_states <= TINY_STATES and is_small(dynamics)


def is_small(dynamics: Dynamics) -> bool:
    """Whether NumPy solves the model sooner than compiled kernels can be loaded."""
    return dynamics.n_states <= SMALL_STATES and dynamics.matrix.nnz <= SMALL_ENTRIES and dynamics.comm.size == 1


def is_modest(dynamics: Dynamics) -> bool:
    """Whether solving to rounding error takes no time that a person would notice."""
    return dynamics.n_states <= MODEST_STATES and dynamics.matrix.nnz <= MODEST_ENTRIES and dynamics.comm.size == 1
