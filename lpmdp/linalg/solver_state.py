"""What the linear systems of all of a model's policies share."""

from lpmdp.backends.size import is_small
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.orderings import Orderings

_SMALL_WORK = 100.0  # sweeps: typical of a small model. Even dense factors are soon made, so it needs no prediction


class SolverState:
    """A cache, which affects only the time that a solve takes. Only `lpmdp.linalg.policy_system` writes to it.

    Attributes
    ----------
    first_solver
        The position of the solver that last worked, so that slower ones are not tried on every policy.
    factorisation_work
        What a factorisation takes, in sweeps, if that is known.
    iterative_work
        The sweeps that the iterative solvers have spent.
    factorised
        How many systems in a row have been factorised.
    """

    first_solver = factorised = 0
    iterative_work = 0.0

    def __init__(self, graph: Graph):
        self.graph = graph
        self.orderings = Orderings(graph)
        self.factorisation_work = _SMALL_WORK if is_small(graph.dynamics) else None
