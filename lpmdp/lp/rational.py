"""The two-phase tableau simplex method in exact fractions, with Bland's rule.

It always terminates, and rounds only its result. It is for tiny problems whose numbers span more than HiGHS resolves.
"""

from fractions import Fraction

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.lp.result import Unbounded, Vertex


def maximise_exactly(gain: Floats, matrix: Floats, right: Floats) -> Vertex | None:
    """Maximises ``gain @ x`` subject to ``matrix @ x == right >= 0`` and ``x >= 0``.

    Returns ``None`` if there is no solution. Bland's rule keeps it from cycling.
    """
    m, n = matrix.shape
    # The basis starts as the artificial variables. Row m is the objective of phase II, and row m + 1 that of phase I.
    table = np.vectorize(Fraction, [object])(np.block([[matrix, np.eye(m), right[:, None]], [-gain, np.zeros(m + 1)]]))
    table = np.vstack([table, -table[:m].sum(axis=0)])
    basis = list(range(n, n + m))

    def pivot(row: int, column: int) -> None:
        scaled = table[row] / table[row, column]
        table[:] -= np.outer(table[:, column], scaled)
        table[row], basis[row] = scaled, column

    def optimise(costs: int) -> None:
        while (column := next((j for j in range(n) if table[costs, j] < 0), None)) is not None:
            if not (blocking := [i for i in range(m) if table[i, column] > 0]):
                raise Unbounded
            pivot(min((table[i, -1] / table[i, column], basis[i], i) for i in blocking)[2], column)

    optimise(m + 1)
    if table[m + 1, -1]:
        return None
    for row in range(m):
        if basis[row] >= n and table[row, :n].any():
            pivot(row, int(np.flatnonzero(table[row, :n])[0]))
    optimise(m)
    x = np.zeros(n + m)
    x[basis] = table[:m, -1]
    return Vertex(x[:n], table[m, n:-1].astype(float))
