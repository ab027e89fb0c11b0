"""Iterative refinement for LPs with few rows, whose duals must be right to rounding however the costs are scaled.

Subtracting ``duals @ matrix`` from the costs of an LP in equality form leaves its solutions unchanged. So HiGHS can be
given the reduced costs, magnified, and its duals then correct the previous ones.
"""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.lp import highs
from lpmdp.lp.rational import maximise_exactly
from lpmdp.lp.result import Unbounded, Vertex
from lpmdp.tolerances import CANCELLED, NOISE, TERMS

ROUNDING = 4 * NOISE
"""The relative rounding error of a sum of a few solved numbers, such as a reduced cost."""

_ROUNDS = 4  # each gains about nine digits
_MOST_PIVOTS = 50  # for each row and column: only a guard against cycling
_COST_RANGE = 1e9  # the range of costs that HiGHS resolves in one run
_QUICK_CELLS = 200_000  # rows times columns: a larger problem must be open to interruption
_EXACT_CELLS = 600  # fractions take a few milliseconds on a tableau of this size
_EXACT_ROWS = 7  # the fractions' digits grow with the number of rows


def maximise(gain: Floats, matrix: highs.Columns, right: Floats, duals: Floats) -> Vertex | None:
    """Maximises ``gain @ x`` subject to ``matrix @ x == right >= 0`` and ``x >= 0``, from a guess at the duals.

    Where HiGHS's answer does not hold to rounding, a tiny problem is solved again in fractions.
    """
    tiny = len(gain) * len(right) <= _EXACT_CELLS and len(right) <= _EXACT_ROWS
    try:
        vertex, optimal = refine(gain, matrix, right, np.full(len(gain), np.inf), duals)
    except Unbounded:
        if not tiny:
            raise
        vertex, optimal = None, False
    if not tiny:
        return vertex
    dense = matrix.dense(len(right))
    if vertex and optimal and (abs(dense @ vertex.x - right) <= TERMS * (abs(dense) @ vertex.x) + CANCELLED).all():
        return vertex
    return maximise_exactly(gain, dense, right) or vertex


def refine(
    gain: Floats, matrix: highs.Columns, right: Floats, upper: Floats, duals: Floats, rounds: int = _ROUNDS
) -> tuple[Vertex | None, bool]:
    """HiGHS's answer with ``0 <= x <= upper``, and whether every reduced cost has the right sign.

    HiGHS's tolerances are absolute. So it is given the reduced costs at the latest duals, in units of the worst one
    with the wrong sign, and run again until none is left: iterative refinement.
    """
    n = len(gain)
    columns = matrix.entry_columns
    unit = np.ones(n)
    np.maximum.at(unit, columns, np.abs(matrix.data))  # a column with a huge entry is measured in small units
    matrix = matrix._replace(data=matrix.data / unit[columns])
    gain, upper = gain / unit, upper * unit
    x = solver = None
    for count in range(rounds + 1):
        terms = matrix.data * duals[matrix.indices]
        reduced = gain - np.bincount(columns, terms, n)
        reduced[np.abs(reduced) <= ROUNDING * (np.abs(gain) + np.bincount(columns, np.abs(terms), n))] = 0
        if x is None:
            dual_violation = reduced.max() if reduced.max() > 0 else -reduced.min() or 1.0
        else:
            dual_violation = max(reduced[x < upper].max(initial=0), -reduced[x > 0].min(initial=0))
        if not dual_violation or count == rounds:
            break
        with np.errstate(over="ignore"):
            cost = -np.clip(reduced / dual_violation, -_COST_RANGE, _COST_RANGE)
        if solver is None:
            problem = highs.Matrices(cost, np.zeros(n), upper, matrix, right, right)
            solver = highs.load(problem, presolve="off", simplex_iteration_limit=_MOST_PIVOTS * (n + len(right)))
            if solver is None:
                break
        else:
            highs.set_costs(solver, cost)
        outcome = highs.run(solver, quick=n * len(right) < _QUICK_CELLS)
        if outcome.status == "Unbounded":
            raise Unbounded
        if not outcome.optimal:
            break
        x = np.clip(outcome.x, 0, upper)
        duals = duals - dual_violation * outcome.duals
    return None if x is None else Vertex(x / unit, duals), not dual_violation
