"""A question's two linear programs, written in CVXPY and solved by HiGHS.

The dual is over flows: maximise ``r z`` subject to ``B z = b``, ``z >= 0`` and the limits ``C z <= d``.
The primal is its transpose, over values and prices: minimise ``b v + d p`` subject to ``B' v + C' p >= r``.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp import highs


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
    """The data of both LPs, scaled by powers of two so that HiGHS's absolute tolerances fit.

    A flow is ``flow_unit * z``. Row ``k`` of ``rows`` times ``z`` is that row's total over ``flow_unit * units[k]``.
    """

    balance: Any
    supply: Floats
    rows: Any
    bounds: Floats
    sides: Ints
    units: Floats
    flow_unit: float

    @classmethod
    def of(cls, lp: OccupancyLP, weights: Floats) -> "Scaled":
        balance, supply = lp.balance(weights)
        rows = lp.coefficients()
        rows = sp.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], balance.shape[1]))
        if lp.excluded is not None:  # an empty column stays at 0
            excluded = np.pad(lp.excluded, (0, balance.shape[1] - len(lp.excluded)))
            playable = sp.diags_array((~excluded).astype(float))
            balance, rows = sp.csr_array(balance @ playable), sp.csr_array(rows @ playable)
            balance.eliminate_zeros()
            rows.eliminate_zeros()
        flow_unit = _power_of_two(supply.max())
        bounds = np.array([row.bound for row in lp.rows]) - lp.constants
        # Scale each row by its median entry. The largest may be a penalty that would hide all the others.
        typical = [
            np.quantile(part, 0.5, method="lower") if len(part) else 1.0
            for part in np.split(np.abs(rows.data), rows.indptr[1:-1])
        ]
        sizes = np.array(
            [
                min(size, abs(bound) / flow_unit) if k and bound else size
                for k, (size, bound) in enumerate(zip(typical, bounds))
            ]
        )
        units = np.array([_power_of_two(size) for size in sizes])
        sides = np.array([row.side for row in lp.rows[1:]], int)
        scaled = sp.diags_array(1 / units) @ rows
        return cls(balance, supply / flow_unit, scaled, (bounds / units / flow_unit)[1:], sides, units, flow_unit)

    @property
    def reward(self) -> Floats:
        reward: Floats = self.rows[[0]].toarray()[0]
        return reward

    def dual(self) -> tuple[Any, Any]:
        """The CVXPY problem over flows, and its variable."""
        import cvxpy as cp

        flow = cp.Variable(self.balance.shape[1], nonneg=True, name="occupancy")
        constraints = [self.balance @ flow == self.supply]
        if (equalities := np.flatnonzero(self.sides == 0)).size:
            constraints.append(self.rows[equalities + 1] @ flow == self.bounds[equalities])
        if (inequalities := np.flatnonzero(self.sides)).size:
            signs = sp.diags_array(1.0 * self.sides[inequalities])
            constraints.append(signs @ self.rows[inequalities + 1] @ flow <= signs @ self.bounds[inequalities])
        return cp.Problem(cp.Maximize(self.reward @ flow), constraints), flow

    def primal(self) -> tuple[Any, Any, Any]:
        """The CVXPY problem over values, with its variables for the values and for the prices."""
        import cvxpy as cp

        values = cp.Variable(len(self.supply), name="values")
        prices = None
        objective = self.supply @ values
        left_side = self.balance.T @ values
        if len(self.sides):
            signs = [np.where(self.sides > 0, 0, -np.inf), np.where(self.sides < 0, 0, np.inf)]
            prices = cp.Variable(len(self.sides), bounds=signs, name="prices")
            objective = objective + self.bounds @ prices
            left_side = left_side + self.rows[1:].T @ prices
        return cp.Problem(cp.Minimize(objective), [left_side >= self.reward]), values, prices

    def solve(self, form: str, start: Start | None) -> Answer:
        """Solves one of the two, and reads the other's solution from its duals."""
        n = len(self.supply)
        basic = np.zeros(self.balance.shape[1], bool)
        if start is not None:
            basic[start.flows] = True
        if form == "dual":
            order = np.argsort(self.sides != 0, kind="stable")  # CVXPY puts equalities first
            basis = start and highs.Basis(basic, np.concatenate([np.zeros(n, bool), ~start.binding[order]]))
            outcome = highs.solve(matrices(self.dual()[0]), basis)
            flow, values, prices = outcome.x, -outcome.duals[:n], np.empty(len(order))
            prices[order] = -outcome.duals[n:] * np.where(self.sides < 0, -1, 1)[order]
        else:
            basis = start and highs.Basis(np.concatenate([np.ones(n, bool), start.binding]), ~basic)
            places = np.arange(n) if start is None else self._topological_order(start.flows)
            reordered = replace(self, balance=self.balance.tocsr()[places], supply=self.supply[places])
            outcome = highs.solve(matrices(reordered.primal()[0]), basis)
            flow, values, prices = -outcome.duals, outcome.x[:n][np.argsort(places)], outcome.x[n:]
        objective_unit = self.units[0]
        return Answer(
            outcome.status,
            flow * self.flow_unit,
            values * objective_unit,
            prices * objective_unit / self.units[1:],
            outcome.iterations,
        )

    def _topological_order(self, flows: Ints) -> Ints:
        """The values in an order that lets HiGHS's factorisation peel off the basis's triangular part in one pass."""
        from scipy.sparse.csgraph import connected_components

        basis, n = self.balance.tocsc()[:, flows].tocoo(), len(self.supply)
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


def _power_of_two(size: float) -> float:
    return float(np.ldexp(1.0, np.frexp(size)[1] - 1))
