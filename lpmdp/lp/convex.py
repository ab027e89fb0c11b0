"""A linear program as a CVXPY problem, to which the user may add convex terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.errors import ModelError
from lpmdp.lp import solvers
from lpmdp.lp.statement import Statement
from lpmdp.tolerances import AGREEMENT


class Optimum(NamedTuple):
    """A solver's result, unchecked: its best point, and its bound on the objective of any point.

    ``slopes`` are the derivatives of the optimum in the statement's right-hand sides.
    """

    x: Floats
    slopes: Floats
    bound: float
    sign: int
    solver: str


class Convex:
    """A `Statement` in CVXPY. Its ``x`` is the concatenation of variables with the given names and shapes."""

    def __init__(self, statement: Statement, shapes: dict[str, tuple[int, ...]]):
        import cvxpy as cp

        self.statement, self.variables = statement, {}
        self._splits = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1]
        for (name, shape), signs in zip(shapes.items(), np.split(statement.signs, self._splits)):
            bounds = [np.where(signs > 0, 0, -np.inf).reshape(shape), np.where(signs < 0, 0, np.inf).reshape(shape)]
            kind = {"nonneg": True} if (signs > 0).all() else {"bounds": bounds} if signs.any() else {}
            self.variables[name] = cp.Variable(shape, name=name, **kind)
        parts = [
            variable if variable.ndim == 1 else cp.vec(variable, order="C") for variable in self.variables.values()
        ]
        self._x = parts[0] if len(parts) == 1 else cp.hstack(parts)
        self.problem = cp.Problem(_objective(statement, self._x), [row for _, row in constraints(statement, self._x)])

    def image(self, matrix: Sparse, constant: Floats) -> Any:
        """``matrix @ x + constant`` as an expression of the constant's shape."""
        import cvxpy as cp

        padded = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], self._x.size))
        return cp.reshape(padded @ self._x, constant.shape, order="C") + constant

    def assign(self, x: Floats) -> None:
        for variable, part in zip(self.variables.values(), np.split(x, self._splits)):
            variable.project_and_assign(part.reshape(variable.shape))

    def solve(self, objective: Any, added: Sequence[Any], units: Floats, unit: float) -> Optimum:
        """Solves with the user's terms: an LP by HiGHS, and cones by Clarabel.

        Rows are divided by ``units``, and the statement's own objective by ``unit``, to suit absolute tolerances.
        """
        import cvxpy as cp

        if not isinstance(objective, cp.Maximize | cp.Minimize | None):
            raise ModelError("The objective must say its sense. Wrap it in cvxpy.Maximize or cvxpy.Minimize.")
        for constraint in added:
            if not isinstance(constraint, cp.Constraint):
                raise ModelError(
                    f"{constraint!r} is not a CVXPY constraint. Build one from program.occupancy or "
                    "program.expression(quantity), or give a limit to formulate."
                )
        scaled = self.statement.divided(units, unit)
        own = constraints(scaled, self._x)
        if objective is not None:
            unit = 1.0
        goal = _objective(scaled, self._x) if objective is None else objective
        problem = cp.Problem(goal, [*(row for _, row in own), *added])
        if not problem.is_dcp():
            raise ModelError(
                "The added terms are not convex by CVXPY's rules. Maximize what is concave, and cap what is convex."
            )
        solver, bound = solvers.solve(problem)
        sign = 1 if isinstance(goal, cp.Maximize) else -1
        slopes = np.full(len(units), np.nan)
        for rows, constraint in own:
            if constraint.dual_value is not None:
                slopes[rows] = sign * constraint.dual_value * (self.statement.sides[rows[0]] or 1) * unit / units[rows]
        return Optimum(np.asarray(self._x.value, float), slopes, bound * unit, sign, solver)


def constraints(statement: Statement, x: Any) -> list[tuple[Ints, Any]]:
    """One CVXPY constraint on ``x`` for each run of rows with the same relation, with the numbers of those rows."""
    runs = np.split(np.arange(len(statement.sides)), np.flatnonzero(np.diff(statement.sides)) + 1)
    found: list[tuple[Ints, Any]] = []
    for rows in runs:
        matrix = statement.matrix if len(runs) == 1 else statement.matrix.tocsr()[rows[0] : rows[-1] + 1]
        left, right, side = matrix @ x, statement.right[rows], statement.sides[rows[0]]
        found.append((rows, left <= right if side > 0 else left >= right if side < 0 else left == right))
    return found


def _objective(statement: Statement, x: Any) -> Any:
    import cvxpy as cp

    sense = cp.Maximize if statement.sign > 0 else cp.Minimize
    return sense(statement.cost @ x + statement.constant if statement.constant else statement.cost @ x)


def holds(constraint: Any) -> bool:
    """Whether the variables' present values meet a constraint, as nearly as a solver can be asked to."""
    size = max(float(np.abs(argument.value).max()) for argument in [*constraint.args, *constraint.variables()])
    return bool(np.max(constraint.violation()) <= AGREEMENT * size)
