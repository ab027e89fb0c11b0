"""The model sizes at which the implementation changes. Each threshold bounds both states and transitions.

A model distributed over several ranks counts as large, since only the compiled backend handles ghost states.
"""

from lpmdp.model.dynamics import Dynamics

TINY_STATES = 150
SMALL_STATES, SMALL_ENTRIES = 1000, 50_000
MODEST_STATES, MODEST_ENTRIES = 3000, 60_000

THREADED_ENTRIES = 250_000
"""From this many transitions, a pass over them takes longer than waking a thread."""


def is_tiny(dynamics: Dynamics) -> bool:
    """Whether dense LAPACK is quicker than any sparse solver."""
    return dynamics.n_states <= TINY_STATES and is_small(dynamics)


def is_small(dynamics: Dynamics) -> bool:
    """Whether NumPy solves the model sooner than compiled kernels can be loaded."""
    return dynamics.n_states <= SMALL_STATES and dynamics.n_entries <= SMALL_ENTRIES and dynamics.comm.size == 1


def is_modest(dynamics: Dynamics) -> bool:
    """Whether solving to rounding error takes no time that a person would notice."""
    return dynamics.n_states <= MODEST_STATES and dynamics.n_entries <= MODEST_ENTRIES and dynamics.comm.size == 1
