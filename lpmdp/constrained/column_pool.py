"""The columns of a Dantzig-Wolfe decomposition: the master that holds them, and the pricer that finds more.

A policy's flow is a valid column whatever is maximised and whichever limits are held. So phase I, phase II, the
parametric analysis and the search for an infeasible set can each go on from the columns of an earlier problem.
"""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.column import Column
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.master import Master
from lpmdp.constrained.pricing import Pricer
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.tolerances import TERMS


class ColumnPool:
    """The master and the pricer of one LP. `Pricer` explains ``proven``.

    Attributes
    ----------
    precision
        The flow that a column may leave unbalanced.
    solves
        How many pricing problems have been solved.
    """

    def __init__(self, lp: OccupancyLP, precision: float = TERMS, proven: bool = False):
        self.lp, self.master, self.pricer = lp, Master(Inequalities.of(lp)), Pricer(lp, proven)
        self.exact = self.pricer.exact
        self.precision = precision
        self.solves = 0

    def add_best(self, weights: Floats, accuracy: float) -> tuple[Column, bool]:
        """Adds the best column for a weighted sum of the rows. Returns it, and whether it is new."""
        self.solves += 1
        self.pricer.resume(self.master.columns, weights)
        column = self.pricer.best(weights, accuracy, self.precision)
        return column, self.master.add([column])

    def ensure_policies(self) -> None:
        """Adds any policy at all if there is none, since the convexity row needs one."""
        if all(column.ray is not None for column in self.master.columns):
            self.add_best(np.zeros(len(self.master.limits.bounds) + 1), 1.0)

    def refine(self, precision: float) -> None:
        """If this precision is finer than before, evaluates the columns in use again and drops the others."""
        if precision < self.precision:
            self.precision = precision
            kept = self.master.in_use or self.master.columns
            self.master.replace_columns([self._evaluated_again(column) for column in kept])

    def _evaluated_again(self, column: Column) -> Column:
        if column.ray is not None:
            return column
        return self.pricer.column(column.rule, self.precision, column.visits)
