"""Linear programs with few rows, whose prices must be right to rounding however the costs are scaled."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Sparse
from lpmdp.lp import highs
from lpmdp.tolerances import NOISE

_ROUNDS = 5
_WIDEST = 1e9  # the range of costs that HiGHS resolves in one run


class Vertex(NamedTuple):
    x: Floats
    duals: Floats


class Unbounded(Exception):
    pass


def maximise(gain: Floats, matrix: Floats | Sparse, right: Floats, upper: Floats, duals: Floats) -> Vertex | None:
    """Maximises ``gain @ x`` subject to ``matrix @ x == right`` and ``0 <= x <= upper``. ``None`` if HiGHS cannot.

    HiGHS's tolerances are absolute. So it is given the reduced costs at the latest duals, in units of the worst one
    with the wrong sign, and run again until none is left: iterative refinement. ``duals`` is a first guess.
    """
    matrix = sp.csc_array(matrix)
    widths = np.diff(matrix.indptr)
    unit = np.ones(len(gain))  # a column with a huge entry is measured in small units
    unit[widths > 0] = 1 / np.maximum(np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1][widths > 0]), 1)
    matrix.data = matrix.data * unit.repeat(widths)
    gain, upper, rows = gain * unit, upper / unit, matrix.T
    sizes, x, solver = abs(rows), None, None
    for _ in range(_ROUNDS):
        reduced = gain - rows @ duals
        reduced[np.abs(reduced) <= 4 * NOISE * (np.abs(gain) + sizes @ np.abs(duals))] = 0
        if x is None:
            wrong = reduced.max() if reduced.max() > 0 else -reduced.min() or 1.0
        elif not (wrong := max(reduced[x < upper].max(initial=0), -reduced[x > 0].min(initial=0))):
            break
        with np.errstate(over="ignore"):
            cost = -np.clip(reduced / wrong, -_WIDEST, _WIDEST)
        if solver is None:
            problem = highs.Matrices(cost, np.zeros(len(cost)), upper, matrix, right, right)
            if (solver := highs.load(problem, presolve="off", simplex_iteration_limit=50 * len(right) + 2000)) is None:
                return None
        else:
            solver.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
        outcome = highs.run(solver, quick=True)
        if not outcome.optimal:
            if outcome.status == "Unbounded":
                raise Unbounded
            break
        x, duals = np.clip(outcome.x, 0, upper), duals - wrong * outcome.duals
    return None if x is None else Vertex(x * unit, duals)
