"""Runs HiGHS on a problem in matrix form, within the time limit and open to Ctrl-C."""

from typing import Any, NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.errors import LpmdpError

TOLERANCE = 1e-10
"""The tightest that HiGHS accepts."""

INTEGER_TOLERANCE = 1e-9
"""For a mixed-integer program. The default of 1e-6 lets flow through an action whose binary is nearly 0."""

PRIMAL_SIMPLEX = {"simplex_strategy": 4}
"""For a series of LPs that differ in their costs, so that each basis is feasible for the next."""

OPTIONS = {
    "output_flag": False,
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": TOLERANCE,
    "dual_feasibility_tolerance": TOLERANCE,
    "presolve_rule_off": 1024,  # the search for dependent rows cannot be interrupted
}
_INSTANT_ENTRIES = 2000  # a problem this small is solved in less time than it takes to start a thread


class Columns(NamedTuple):
    """The arrays of a compressed sparse column matrix. SciPy's own takes longer to build than a tiny LP to solve."""

    indptr: Ints
    indices: Ints
    data: Floats

    @classmethod
    def of(cls, dense: Floats) -> "Columns":
        columns, rows = np.nonzero(dense.T)
        return cls(columns.searchsorted(np.arange(dense.shape[1] + 1)), rows, dense[rows, columns])

    @classmethod
    def with_groups(cls, dense: Floats, groups: Ints, n_slacks: int) -> "Columns":
        """Dense rows above a row for each group, which sums its columns, and then slacks for the first rows.

        ``groups`` has each column's group, or -1 for none. Such rows are known as generalised upper bounds.
        """
        m, n = dense.shape
        entries = np.column_stack([dense.T, groups >= 0])
        columns, places = np.nonzero(entries)
        indptr = np.append(columns.searchsorted(np.arange(n)), len(columns) + np.arange(n_slacks + 1))
        rows = np.where(places < m, places, m + groups[columns])
        return cls(indptr, np.append(rows, np.arange(n_slacks)), np.append(entries[columns, places], np.ones(n_slacks)))

    @property
    def entry_columns(self) -> Ints:
        """The column of each entry."""
        return np.arange(len(self.indptr) - 1).repeat(np.diff(self.indptr))

    def dense(self, n_rows: int) -> Floats:
        matrix = np.zeros((n_rows, len(self.indptr) - 1))
        matrix[self.indices, self.entry_columns] = self.data
        return matrix


class Matrices(NamedTuple):
    """Minimise ``cost @ x`` subject to ``lower <= x <= upper`` and ``row_lower <= matrix @ x <= row_upper``."""

    cost: Floats
    lower: Floats
    upper: Floats
    matrix: Sparse
    row_lower: Floats
    row_upper: Floats
    integer: Mask | None = None

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Matrices":
        """From what CVXPY's ``get_problem_data`` returns for HiGHS."""
        n, right = len(data["c"]), data["b"]
        lower = np.full(n, -np.inf) if data["lower_bounds"] is None else data["lower_bounds"].copy()
        upper = np.full(n, np.inf) if data["upper_bounds"] is None else data["upper_bounds"].copy()
        binary = data["bool_vars_idx"]
        integer = np.zeros(n, bool)
        lower[binary], upper[binary] = np.maximum(lower[binary], 0), np.minimum(upper[binary], 1)
        integer[binary + data["int_vars_idx"]] = True
        row_lower = np.where(np.arange(len(right)) < data["dims"].zero, right, -np.inf)
        return cls(data["c"], lower, upper, data["A"], row_lower, right, integer if integer.any() else None)


class Basis(NamedTuple):
    """Which columns are basic, and which rows' slacks."""

    columns: Mask
    rows: Mask


class Outcome(NamedTuple):
    """HiGHS's result, unchecked. ``duals`` are the derivatives of the cost in each row's bound."""

    status: str
    x: Floats
    duals: Floats
    iterations: int
    highs: Any

    @property
    def optimal(self) -> bool:
        return self.status == "Optimal"


def load(problem: Matrices, **options: Any) -> Any:
    """A HiGHS instance that holds the problem, or ``None`` if HiGHS refuses its numbers."""
    import highspy

    highs = highspy.Highs()
    set_options(highs, OPTIONS | options)
    matrix = problem.matrix if isinstance(problem.matrix, Columns) else problem.matrix.tocsc()
    rows, columns = len(problem.row_upper), len(problem.cost)
    sizes = columns, rows, len(matrix.data), int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize), 0.0
    bounds = problem.lower, problem.upper, problem.row_lower, problem.row_upper
    integer = np.zeros(columns, np.int32) if problem.integer is None else problem.integer.astype(np.int32)
    status = highs.passModel(*sizes, problem.cost, *bounds, matrix.indptr, matrix.indices, matrix.data, integer)
    return None if status == highspy.HighsStatus.kError else highs


def set_options(highs: Any, options: dict[str, Any]) -> None:
    import highspy

    for name, value in options.items():
        if highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise LpmdpError(f"This HiGHS does not accept the option {name}={value!r}. Upgrade highspy.")


def set_costs(highs: Any, cost: Floats) -> None:
    highs.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)


def gap_options(relative: float, absolute: float) -> dict[str, Any]:
    """The options for a mixed-integer program that is solved to within either of these gaps."""
    return {"mip_rel_gap": relative, "mip_abs_gap": absolute, "mip_feasibility_tolerance": INTEGER_TOLERANCE}


def solve(problem: Matrices, basis: Basis | None = None, **options: Any) -> Outcome:
    """Solves the problem, cold or from a basis."""
    if basis is not None:  # exact steepest-edge weights would take a solve for each row before the first pivot
        options = {"simplex_dual_edge_weight_strategy": 1, "solver": "simplex"} | options
    highs = load(problem, **options)
    if highs is None:
        return Outcome(
            "Numbers out of range", np.full(len(problem.cost), np.nan), np.full(len(problem.row_upper), np.nan), 0, None
        )
    return run(highs, None if basis is None else _highs_basis(problem, basis))


def run(highs: Any, basis: Any = None, quick: bool | None = None) -> Outcome:
    """Runs an instance, which goes on from its last basis if it has one.

    A ``quick`` run stays on the calling thread and cannot be interrupted. By default only a tiny LP is quick.
    """

    def work() -> None:
        if basis is not None:
            highs.setBasis(basis)
        run_here(highs)

    monitor.check()
    if quick or (quick is None and highs.getNumNz() <= _INSTANT_ENTRIES and not len(highs.getLp().integrality_)):
        work()
    else:
        highs.HandleUserInterrupt = True
        monitor.interruptible(work, highs.cancelSolve)
    solution, info = highs.getSolution(), highs.getInfo()
    iterations = max(info.simplex_iteration_count, 0) + max(info.ipm_iteration_count, 0)
    status = highs.modelStatusToString(highs.getModelStatus())
    return Outcome(status, np.array(solution.col_value), np.array(solution.row_dual), iterations, highs)


def run_here(highs: Any) -> None:
    """Runs an instance on the calling thread, and leaves that thread free to run HiGHS with any number of threads.

    A thread's first run starts a scheduler, and HiGHS refuses later runs there that ask for another size. So one that
    this run starts is removed, and one that the user's own runs have started is shared.
    """
    import highspy

    highs.setOptionValue("threads", 1)  # with more, a forked child hangs; the simplex method uses one anyway
    shared = hasattr(highs, "getThreadSchedulerNumThreads") and highs.getThreadSchedulerNumThreads() > 0
    try:
        if not shared and highs.run() == highspy.HighsStatus.kError:  # an older highspy tells only by refusing
            shared = highs.getModelStatus() == highspy.HighsModelStatus.kNotset
    finally:
        if not shared:
            highspy.Highs.resetGlobalScheduler(False)  # despite its name, only this thread's
    if shared:
        highs.setOptionValue("threads", 0)
        highs.run()


def _highs_basis(problem: Matrices, basis: Basis) -> Any:
    import highspy

    kinds = highspy.HighsBasisStatus
    statuses = np.array([kinds.kBasic, kinds.kLower, kinds.kUpper, kinds.kZero], object)

    def status(basic: Mask, lower: Floats, upper: Floats) -> Any:
        return statuses[np.select([basic, np.isfinite(lower), np.isfinite(upper)], [0, 1, 2], 3)].tolist()

    result = highspy.HighsBasis()
    result.col_status = status(basis.columns, problem.lower, problem.upper)
    result.row_status = status(basis.rows, problem.row_lower, problem.row_upper)
    # HiGHS completes an "alien" basis that is too small or too large, at the cost of a second factorisation.
    result.alien = bool(basis.columns.sum() + basis.rows.sum() != len(basis.rows))
    result.valid = True
    return result
