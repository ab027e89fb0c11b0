"""A linear program as plain arrays, and the one place where a question's LP is assembled.

The dual LP is over flows: maximise ``r z`` subject to ``B z = b``, ``z >= 0`` and the limits ``C z <= d``.
The primal LP is its transpose, over values and prices: minimise ``b v + d p`` subject to ``B' v + C' p >= r``.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.formulations.occupancy_lp import OccupancyLP


@dataclass(frozen=True, eq=False)
class Statement:
    """Maximise ``sign * (cost @ x + constant)`` subject to ``matrix @ x`` against ``right``.

    ``sides`` is 1 for a ``<=`` row, -1 for a ``>=`` row and 0 for an equation. ``signs`` is 1 for a variable
    that is not negative, -1 for one that is not positive and 0 for a free one.
    """

    sign: int
    cost: Floats
    constant: float
    matrix: Sparse
    sides: Ints
    right: Floats
    signs: Ints

    @classmethod
    def of_flows(cls, lp: OccupancyLP, start: Floats, sign: int = 1) -> Self:
        """The dual LP: the balance of each state, and then the limits. With a ``sign`` of -1 it is a minimisation."""
        balance, supply = lp.balance(start)
        rows, limits = lp.coefficients(), lp.rows[1:]
        rows = sp.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], balance.shape[1]))
        return cls(
            sign,
            sign * rows[[0]].toarray()[0],
            float(sign * lp.constants[0]),
            sp.vstack([balance.tocsr(), rows[1:]], format="csr") if limits else balance,
            np.append(np.zeros(len(supply), int), np.array([row.side for row in limits], int)),
            np.append(supply, np.subtract([row.bound for row in limits], lp.constants[1:])),
            np.ones(balance.shape[1], int),
        )

    def divided(self, units: Floats, cost_unit: float) -> Self:
        """The same program, with each row and the objective divided by its unit."""
        matrix = self.matrix if (units == 1).all() else sp.diags_array(1 / units) @ self.matrix
        cost, constant = self.cost / cost_unit, self.constant / cost_unit
        return replace(self, cost=cost, constant=constant, matrix=matrix, right=self.right / units)

    def dual(self) -> "Statement":
        """The transposed program, whose variables are the slopes of this one's optimum in ``right``."""
        flipped = -self.sign * self.signs, self.cost, self.sign * self.sides
        return Statement(-self.sign, self.right, self.constant, self.matrix.T, *flipped)
