"""The whole LP of a question, scaled, written in CVXPY and solved by HiGHS, cold or from a basis.

Either of the two LPs in `statement` is solved, and the other's solution is read from its duals. Nothing is checked.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp import highs
from lpmdp.lp.convex import Convex
from lpmdp.lp.statement import Statement


class Answer(NamedTuple):
    """HiGHS's numbers in the occupancy LP's units, unchecked. They mean nothing unless the status is optimal."""

    status: str
    flow: Floats
    values: Floats
    prices: Floats
    iterations: int


class Start(NamedTuple):
    """A starting basis: the flows that are basic, and the limits that bind."""

    flows: Ints
    binding: Mask


@dataclass(frozen=True, eq=False)
class Scaled:
    """The dual LP without its constant, scaled by powers of two so that HiGHS's absolute tolerances fit.

    Attributes
    ----------
    n_balance
        The number of balance rows, which come before the limits.
    flow_unit
        The flow that 1 of a variable stands for.
    row_units, objective_unit
        What each row's coefficients, and the objective's, have been divided by.
    """

    statement: Statement
    n_balance: int
    flow_unit: float
    row_units: Floats
    objective_unit: float

    @classmethod
    def of(cls, lp: OccupancyLP, start: Floats) -> "Scaled":
        flows = Statement.of_flows(lp, start)
        matrix, cost = flows.matrix, flows.cost
        if lp.reduction.excluded is not None:  # an empty column stays at 0
            playable = ~np.pad(lp.reduction.excluded, (0, len(cost) - len(lp.reduction.excluded)))
            matrix, cost = sp.csr_array(matrix @ sp.diags_array(playable.astype(float))), cost * playable
            matrix.eliminate_zeros()
        n_balance = len(flows.right) - (len(lp.rows) - 1)
        flow_unit = _power_of_two(flows.right[:n_balance].max())
        right = flows.right / flow_unit
        row_units = np.ones(len(right))
        for row in range(n_balance, len(right)):
            coefficients = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
            row_units[row] = _power_of_two(min(typical_size(coefficients), abs(right[row]) or np.inf))
        objective_unit = _power_of_two(typical_size(cost))
        unscaled = replace(flows, cost=cost, constant=0.0, matrix=matrix, right=right)
        return cls(unscaled.divided(row_units, objective_unit), n_balance, flow_unit, row_units, objective_unit)

    def solve(self, form: str, start: Start | None) -> Answer:
        """Solves the ``"dual"`` LP, over flows, or the ``"primal"``, over values and prices."""
        flows, n = self.statement, self.n_balance
        basic = np.zeros(len(flows.cost), bool)
        binding = np.ones(len(flows.right), bool)
        if start is not None:
            basic[start.flows], binding[n:] = True, start.binding
        if form == "dual":
            outcome, multipliers = _solve(flows, start and highs.Basis(basic, ~binding))
            flow = outcome.x
        else:
            order = np.arange(len(binding))
            if start is not None:
                order[:n] = self._topological_order(start.flows)
            primal = replace(flows, matrix=flows.matrix.tocsr()[order], right=flows.right[order]).dual()
            outcome, flow = _solve(primal, start and highs.Basis(binding, ~basic))
            multipliers = outcome.x[np.argsort(order)]
        multipliers = multipliers * self.objective_unit / self.row_units
        return Answer(outcome.status, flow * self.flow_unit, multipliers[:n], multipliers[n:], outcome.iterations)

    def _topological_order(self, flows: Ints) -> Ints:
        """The values in an order that lets HiGHS's factorisation peel off the basis's triangular part in one pass."""
        from scipy.sparse.csgraph import connected_components

        matrix, n = self.statement.matrix, self.n_balance
        basis = matrix.tocsc()[:, flows][:n].tocoo()
        sources = np.zeros(len(flows), int)
        sources[basis.col[basis.data > 0]] = basis.row[basis.data > 0]
        graph = sp.csr_array((np.ones(basis.nnz), (sources[basis.col], basis.row)), (n, n))
        return np.argsort(-connected_components(graph, connection="strong")[1], kind="stable")


def matrices(problem: Any) -> highs.Matrices:
    """What CVXPY would hand to HiGHS. Taking it here is the only way to pass a basis, or to interrupt the solve.

    Columns follow the variables in their order of first use. Rows follow the constraints, with equalities first.
    """
    import cvxpy as cp

    return highs.Matrices.of(monitor.interruptible(lambda: problem.get_problem_data(cp.HIGHS)[0]))


def _solve(statement: Statement, basis: highs.Basis | None) -> tuple[highs.Outcome, Floats]:
    """HiGHS's outcome, and the slope of the optimum in each row's right side."""
    order = np.argsort(statement.sides != 0, kind="stable")  # CVXPY puts equalities first
    problem = Convex(statement, {"x": statement.cost.shape}).problem
    outcome = highs.solve(matrices(problem), basis and basis._replace(rows=basis.rows[order]))
    slopes = np.empty(len(order))
    slopes[order] = outcome.duals
    # CVXPY has negated a maximised objective, and each row that is a floor.
    return outcome, -statement.sign * np.where(statement.sides < 0, -slopes, slopes)


def typical_size(numbers: Floats) -> float:
    """The median size of those that are not 0. The largest may be a penalty that would hide all the others."""
    sizes = np.abs(numbers[numbers != 0])
    middle = (len(sizes) - 1) // 2
    return float(np.partition(sizes, middle)[middle]) if len(sizes) else 1.0


def _power_of_two(size: float) -> float:
    return float(np.ldexp(1.0, np.frexp(size)[1] - 1))
