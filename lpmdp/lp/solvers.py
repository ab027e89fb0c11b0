"""Solves a CVXPY problem with HiGHS or Clarabel, and finds the bound that the solver has proven.

``problem.solve()`` is not used because it cannot be cancelled, and reports only the objective of the solver's point.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.lp import highs
from lpmdp.tolerances import AGREEMENT, DEFAULT

_CLARABEL = {
    "verbose": False,
    **dict.fromkeys(["tol_feas", "tol_gap_abs", "tol_gap_rel"], highs.TOLERANCE),
    # Where Clarabel stalls, these decide whether it has "almost solved". Its own would let a bound be off by 1e-4.
    **dict.fromkeys(["reduced_tol_feas", "reduced_tol_gap_abs", "reduced_tol_gap_rel"], AGREEMENT),
}


class _Run(NamedTuple):
    """A solver's status, its result in the form that CVXPY reads, and the distance from its objective to its bound."""

    status: str
    result: Any
    gap: float = 0.0


def solve(problem: Any) -> tuple[str, float]:
    """Gives the problem's variables and duals their values. Returns the solver's name and its bound on the optimum."""
    import cvxpy as cp

    name, solver, run = ("HiGHS", cp.HIGHS, _highs) if problem.is_lp() else ("Clarabel", cp.CLARABEL, _clarabel)
    if solver == cp.CLARABEL and problem.is_mixed_integer():
        raise UnsupportedError("Integer variables need linear terms. Make every term linear, or drop the integers.")
    try:
        data, chain, inverse = monitor.interruptible(lambda: problem.get_problem_data(solver, solver_opts={}))
    except (cp.SolverError, cp.error.ParameterError, ValueError) as error:
        raise ConvergenceError(f"{name} failed on the added terms: {error}") from None
    status, result, gap = run(data)
    if status in ("Infeasible", "PrimalInfeasible"):
        raise InfeasibleError(f"{name} finds that the added constraints cannot hold. Loosen them.")
    if status in ("Unbounded", "DualInfeasible"):
        raise UnboundedError(f"{name} finds that the objective has no bound. Add a constraint that gives it one.")
    if status not in ("Optimal", "Solved", "AlmostSolved"):
        raise ConvergenceError(
            f"{name} ended with the status {status!r}. Loosen the added terms, or scale them to about 1."
        )
    solution = chain.invert(result, inverse)
    problem.unpack(solution)
    return name, float(solution.opt_val) + (gap if isinstance(problem.objective, cp.Maximize) else -gap)


def _highs(data: dict[str, Any]) -> _Run:
    problem = highs.Matrices.of(data)
    unit = min(float(np.abs(problem.cost).max()) or 1.0, 1.0)  # HiGHS's absolute tolerances would hide tiny costs
    outcome = highs.solve(problem._replace(cost=problem.cost / unit), **highs.gap_options(DEFAULT, 0.0))
    if not outcome.optimal:
        return _Run(outcome.status, None)
    solution, info = outcome.highs.getSolution(), outcome.highs.getInfo()
    gap = 0.0 if problem.integer is None else max(info.objective_function_value - info.mip_dual_bound, 0.0)
    solution.row_dual = unit * outcome.duals
    info.objective_function_value *= unit
    result = {"solution": solution, "info": info, "model_status": "kOptimal", "run_time": outcome.highs.getRunTime()}
    return _Run(outcome.status, result, unit * gap)


def _clarabel(data: dict[str, Any]) -> _Run:
    import clarabel
    from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

    settings = clarabel.DefaultSettings()
    for name, value in _CLARABEL.items():
        setattr(settings, name, value)
    n = len(data["c"])
    quadratic = sp.triu(data.get("P", sp.csc_array((n, n))), format="csc")
    cones = dims_to_solver_cones(data["dims"])
    cancelled = threading.Event()

    def work() -> Any:
        solver = clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, settings)
        solver.set_termination_callback(lambda progress: cancelled.is_set())
        return solver.solve()

    result = monitor.interruptible(work, cancelled.set)
    return _Run(str(result.status), result, max(result.obj_val - result.obj_val_dual, 0.0))
