"""The columns of a Dantzig-Wolfe decomposition: the master that holds them, and the pricers that find more.

A policy's flow is a valid column whatever is maximised and whichever limits are held. So phase I, phase II, the
parametric analysis and the search for an infeasible set can each go on from the columns of an earlier problem.
"""

from collections.abc import Sequence

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.column import Column
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.master import Master
from lpmdp.constrained.pricing import Pricer
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.tolerances import TERMS


class ColumnPool:
    """One master over any number of blocks, with a pricer for each. `Pricer` explains ``proven``.

    Attributes
    ----------
    precision
        The flow that a column may leave unbalanced.
    solves
        How many times the blocks have been priced.
    """

    def __init__(self, blocks: Sequence[OccupancyLP], precision: float = TERMS, proven: bool = False):
        self.master = Master(Inequalities.of(blocks), len(blocks))
        self.pricers = [Pricer(lp, block, proven) for block, lp in enumerate(blocks)]
        self.exact = all(pricer.exact for pricer in self.pricers)
        self.precision = precision
        self.solves = 0

    def add_best(self, weights: Floats, accuracy: float) -> tuple[list[Column], bool]:
        """Adds each block's best column for a weighted sum of the rows. Returns them, and whether any is new."""
        self.solves += 1
        known = self.master.columns
        for pricer in self.pricers:
            pricer.resume(known, weights)
        columns = [pricer.best(weights, accuracy, self.precision) for pricer in self.pricers]
        return columns, self.master.add(columns)

    def ensure_policies(self) -> None:
        """Adds any policy at all if some block has none, since its convexity row needs one."""
        with_policy = {column.block for column in self.master.columns if column.ray is None}
        if len(with_policy) < len(self.pricers):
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
        return self.pricers[column.block].column(column.rule, self.precision, column.visits)
