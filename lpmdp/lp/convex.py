"""A linear program as a CVXPY problem, to which the user may add convex terms."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp import watch
from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.errors import ConvergenceError, InfeasibleError, ModelError, UnboundedError
from lpmdp.lp import highs
from lpmdp.lp.statement import Statement
from lpmdp.tolerances import AGREEMENT

_CLARABEL = {"tol_feas": 1e-10, "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10}


class Optimum(NamedTuple):
    """What a solver says, unchecked. ``slopes`` are those of its objective in the statement's right-hand sides."""

    x: Floats
    slopes: Floats
    value: float
    sign: int
    solver: str


class Convex:
    """The statement over variables with these names and shapes, which together are its ``x``."""

    def __init__(self, statement: Statement, shapes: dict[str, tuple[int, ...]]):
        import cvxpy as cp

        self.statement, self.variables = statement, {}
        self._cuts = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1]
        for (name, shape), signs in zip(shapes.items(), np.split(statement.signs, self._cuts)):
            bounds = [np.where(signs > 0, 0, -np.inf).reshape(shape), np.where(signs < 0, 0, np.inf).reshape(shape)]
            kind = {"nonneg": True} if (signs > 0).all() else {"bounds": bounds} if signs.any() else {}
            self.variables[name] = cp.Variable(shape, name=name, **kind)
        parts = [
            variable if variable.ndim == 1 else cp.vec(variable, order="C") for variable in self.variables.values()
        ]
        self._x = parts[0] if len(parts) == 1 else cp.hstack(parts)
        self.problem = cp.Problem(
            self._objective(1.0), [row for _, row in self._constraints(np.ones(len(statement.sides)))]
        )

    def image(self, matrix: Sparse, constant: Floats) -> Any:
        """``matrix @ x + constant`` as an expression of the constant's shape."""
        import cvxpy as cp

        padded = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], self._x.size))
        return cp.reshape(padded @ self._x, constant.shape, order="C") + constant

    def assign(self, x: Floats) -> None:
        for variable, part in zip(self.variables.values(), np.split(x, self._cuts)):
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
        own, unit = self._constraints(units), unit if objective is None else 1.0
        goal = self._objective(unit) if objective is None else objective
        problem = cp.Problem(goal, [*(row for _, row in own), *added])
        if not problem.is_dcp():
            raise ModelError(
                "The added terms are not convex by CVXPY's rules. Maximize what is concave, and cap what is convex."
            )
        solver = _run(problem)
        if problem.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            raise InfeasibleError(f"{solver} finds that the added constraints cannot hold. Loosen them.")
        if problem.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
            raise UnboundedError(f"{solver} finds that the objective has no bound. Add a constraint that gives it one.")
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise ConvergenceError(
                f"{solver} ended with the status {problem.status!r}. Scale the added terms to about 1."
            )
        sign, slopes = 1 if isinstance(goal, cp.Maximize) else -1, np.full(len(units), np.nan)
        for rows, constraint in own:
            if constraint.dual_value is not None:
                slopes[rows] = sign * constraint.dual_value * (self.statement.sides[rows[0]] or 1) * unit / units[rows]
        return Optimum(np.asarray(self._x.value, float), slopes, float(problem.value) * unit, sign, solver)

    def _objective(self, unit: float) -> Any:
        import cvxpy as cp

        sense = cp.Maximize if self.statement.sign > 0 else cp.Minimize
        return sense(self.statement.cost / unit @ self._x + self.statement.constant / unit)

    def _constraints(self, units: Floats) -> list[tuple[Ints, Any]]:
        """One for each run of rows with the same relation."""
        statement = self.statement
        constraints: list[tuple[Ints, Any]] = []
        matrix = sp.csr_array(sp.diags_array(1 / units) @ statement.matrix)
        for rows in np.split(np.arange(len(units)), np.flatnonzero(np.diff(statement.sides)) + 1):
            left, right, side = matrix[rows] @ self._x, (statement.right / units)[rows], statement.sides[rows[0]]
            constraints.append((rows, left <= right if side > 0 else left >= right if side < 0 else left == right))
        return constraints


def holds(constraint: Any) -> bool:
    """Whether the variables' present values meet a constraint, as nearly as a solver can be asked to."""
    size = max(float(np.abs(argument.value).max()) for argument in [*constraint.args, *constraint.variables()])
    return bool(np.max(constraint.violation()) <= AGREEMENT * size)


def _run(problem: Any) -> str:
    """Solves the problem, and names the solver."""
    import cvxpy as cp

    linear = problem.is_lp()
    solver, options = (cp.HIGHS, highs.OPTIONS) if linear else (cp.CLARABEL, _CLARABEL)
    name = "HiGHS" if linear else "Clarabel"
    if (seconds := watch.remaining()) < np.inf:  # so that an abandoned solver does not run on
        options = options | {"time_limit": seconds + 1}
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # an inaccurate answer fails its check
            watch.interruptible(lambda: problem.solve(solver=solver, **options))
    except (cp.SolverError, ValueError) as error:
        raise ConvergenceError(f"{name} failed on the added terms: {error}") from None
    return name
