"""What the linear systems of all of a model's policies share."""

from lpmdp.graph.analysis import Graph
from lpmdp.linalg.orderings import Orderings


class SolverState:
    """A cache, which affects only the time that a solve takes.

    Attributes
    ----------
    first_solver
        The position of the solver that last worked, so that slower ones are not tried on every policy. Only
        `lpmdp.linalg.policy_system` writes it.
    """

    first_solver = 0

    def __init__(self, graph: Graph):
        self.graph = graph
        self.orderings = Orderings(graph)
