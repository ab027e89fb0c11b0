"""Where one way of computing gives way to the next."""

from lpmdp.model.dynamics import Dynamics

DENSE_STATES = 150
"""Up to here LAPACK on a full matrix is quicker than anything sparse."""

THREADED_ENTRIES = 250_000
"""From here a pass over the transitions takes longer than waking a thread."""


def is_small(dynamics: Dynamics) -> bool:
    """Whether NumPy solves the model sooner than compiled kernels can be loaded."""
    return dynamics.n_states <= 1000 and dynamics.matrix.nnz <= 50_000


def is_modest(dynamics: Dynamics) -> bool:
    """Whether solving to rounding error takes no time that a person would notice."""
    return dynamics.n_states <= 3000 and dynamics.matrix.nnz <= 60_000
