"""Phase I of Dantzig-Wolfe decomposition: columns that meet the limits, or a proof that none can.

It minimises the largest relative violation of a limit. With no objective, every policy that meets the limits makes the
Lagrangian bound ``L(p)`` at least 0. So prices for which it is proven negative are a Farkas certificate.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.certify import dual_bound
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.constrained.master import MasterSolution, Problem
from lpmdp.dp.proper import UnboundedRay
from lpmdp.errors import ConvergenceError, InfeasibleError
from lpmdp.lp.result import Stop, Unbounded
from lpmdp.tolerances import LIMIT, TERMS
from lpmdp.verify.proof import Proof

_MET = 1e-11  # a relative violation this small is rounding, and leaves nearly all of the limits' tolerance unused
_PROVEN = 0.9 * LIMIT  # a proof must show this violation. It is below `LIMIT`, so that no violation is left undecided
_PENALTIES = (1, 30)  # the cost of a violation as large as the bound, relative to the objective's size


def phase_one(pool: ColumnPool, held: Mask) -> None:
    """Adds columns until a combination of them meets the held limits. Raises `InfeasibleError` only with a proof."""
    problem = Problem(np.zeros(len(held) + 1), held, elastic=held)
    for precision in dict.fromkeys([pool.precision, min(pool.precision, TERMS), 0.0]):
        pool.refine(precision)
        try:
            solution, stop = _least_violation(DantzigWolfe(pool, problem))
        except Unbounded:  # a numerical failure, since the violation cannot be negative
            continue
        if solution is not None and solution.violation < (LIMIT if precision <= TERMS else _MET):
            pool.master.relaxation = solution.violation
            return
        if solution is not None and stop is Stop.ROUNDS:
            raise ConvergenceError(
                "Column generation ran out of rounds before it could tell whether these limits can be met. The best "
                f"policy so far misses them by {solution.violation:.2g} of their bounds. Loosen them by more than that."
            )
    raise ConvergenceError("float64 is too coarse to tell whether these limits can be met. Loosen them a little.")


def can_meet(pool: ColumnPool, held: Mask) -> bool:
    """Phase I, as a test."""
    try:
        if held.any():
            phase_one(pool, held)
    except InfeasibleError:
        return False
    return True


def approach_limits(phase_two: DantzigWolfe) -> None:
    """The big-M method: adds columns for the objective less a rising penalty on the violation, until there is none.

    It comes before `phase_one`, because such policies are quicker to find and are of use in phase II.
    """
    size = phase_two.size
    for penalty in _PENALTIES if size else ():
        problem = replace(phase_two.problem, elastic=phase_two.problem.held, penalty=penalty * size)
        search = DantzigWolfe(phase_two.pool, problem)
        search.centre = phase_two.centre

        def decided(solution: MasterSolution, search: DantzigWolfe = search) -> bool:
            """Whether the limits are met, or the gap is too small for this penalty to halve the violation."""
            gap = search.centre.bound - solution.value
            return solution.violation <= _MET or gap <= search.problem.penalty * solution.violation / 2

        with suppress(Unbounded):  # a ray gains more than this penalty
            solution = search.run(TERMS, decided).solution
            phase_two.centre = search.centre
            if solution is None or solution.violation <= _MET:
                return


def _least_violation(search: DantzigWolfe) -> tuple[MasterSolution | None, Stop]:
    """Runs until the limits are met or the violation is least. Tries for a proof whenever the bound suggests one."""
    tried = search.centre

    def decided(solution: MasterSolution) -> bool:
        nonlocal tried
        if solution.violation <= _MET:
            return True
        if search.centre is not tried:
            _raise_if_infeasible(search)
            tried = search.centre
        return False

    solution, stop = search.run(TERMS, decided)
    if solution is not None and solution.violation > _MET:
        search.recentre(solution.prices, 0.0)
        _raise_if_infeasible(search)
    return solution, stop


def _raise_if_infeasible(search: DantzigWolfe) -> None:
    """Raises if the prices at the centre prove that every policy exceeds the limits by more than is tolerated."""
    pool, prices = search.pool, search.centre.prices
    tolerated = _PROVEN * float(np.abs(prices * pool.master.limits.bounds).sum())
    if search.centre.bound < -tolerated and not pool.exact:
        search.recentre(prices, 0.0)
    margin = -search.centre.bound - tolerated
    bound, proof = _farkas_bound(pool, prices, margin / 2) if margin > 0 else (np.inf, None)
    if bound < -tolerated:
        rows = pool.lp.rows[1:]
        names = list(dict.fromkeys(row.name for row, price in zip(rows, prices) if price))
        raise InfeasibleError(f"No policy meets the limits {', '.join(map(repr, names))}.", names, proof=proof)


def _farkas_bound(pool: ColumnPool, prices: Floats, goal: float) -> tuple[float, Proof | None]:
    """The proven Lagrangian bound with no objective, to within about ``goal``, and its proof."""
    try:
        dp_result = pool.pricer.optimise(np.append(0.0, -prices), 0.0)
    except UnboundedRay:
        return np.inf, None
    return dual_bound(pool.lp, 0.0, prices, dp_result, goal)
