"""Column generation for a constrained MDP, as a method that proposes candidates to the certifier.

Dantzig-Wolfe decomposition (`dantzig_wolfe`) finds the best convex combination of deterministic policies. It always
converges, but slowly. So sequential LP (`sequential_lp`), which is Newton's method on the policy, is tried first: from
the prices of Newton's method on the dual (`dual_newton`), and then from rough solutions of the master. If that does not
give the answer, the decomposition is run to the end and its combination becomes a policy (`proposals`). Each time that
is refused, the remedy for the reason is applied and the master is solved again.
"""

from collections.abc import Iterator
from math import ceil, log10
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.certify import Candidates, Refusal
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.constrained.dantzig_wolfe import GAP_SHARE, DantzigWolfe, Result
from lpmdp.constrained.dual_newton import Estimate, dual_newton
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.master import Problem
from lpmdp.constrained.phase_one import approach_limits, phase_one
from lpmdp.constrained.proposals import Proposer
from lpmdp.constrained.rays import unbounded_error
from lpmdp.constrained.recovery import as_rule, is_one_regime
from lpmdp.constrained.warm_start import WarmStart, add_columns_of, ignoring_poor_guess
from lpmdp.errors import ConvergenceError, UnsupportedError
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.result import Stop, Unbounded
from lpmdp.tolerances import LIMIT, TERMS

_ROUGH_GAPS = (2e-2, 2e-3, 1e-4, 1e-6)  # the relative gaps from which sequential LP is tried
_MOST_UNROLLED = 2_000_000  # periods times pairs: beyond it, one step of sequential LP costs as much as ten columns

# The shares of their bounds by which the limits are moved, in turn, if precise columns are not enough.
_SHIFTS = {
    # Inward, if the evaluation is too inexact to prove that a policy on a bound meets it.
    Refusal.LIMIT: (-LIMIT / 2, -2 * LIMIT),
    # Outward, within their tolerance. The rounding error of the Lagrangian bound grows with the prices, and so does
    # what a policy gains from the extra room, which makes up for it. A share of 0 only seeks a finer gap.
    Refusal.GAP: (0.0, 1e-13, 1e-11, LIMIT / 2),
    Refusal.POLICY: (0.0,),
}


class _Attempt(NamedTuple):
    """The relative gap that is sought, the precision of the columns, and how far the limits are moved outward.

    If ``doubts_bound``, the Lagrangian bound so far is computed again. ``sizes`` are those of the limits' terms.
    """

    gap: float
    precision: float
    shift: float = 0.0
    doubts_bound: bool = False
    sizes: Floats | float = 0.0


def by_column_generation(lp: OccupancyLP, tolerance: float, warm_start: WarmStart | None = None) -> Candidates:
    """Yields candidates until one is accepted, or there is no remedy left for the reason that they are refused."""
    n_limits = len(lp.rows) - 1
    finishing = _suits_sequential_lp(lp)
    # Rough flows save work only where they are found by iteration, and against a bound of 0 any error counts.
    iterative = lp.periods is None and not lp.pricing.exact_is_cheap
    rough_columns = finishing and iterative and all(row.bound for row in lp.rows[1:])
    pool = ColumnPool(lp, GAP_SHARE * _rough_gaps(lp)[0] if rough_columns else TERMS)
    search = DantzigWolfe(pool, Problem(np.eye(1, n_limits + 1)[0], np.ones(n_limits, bool)), reported=True)
    proposer = Proposer(search, tolerance, finishing)

    yield from _shortcuts(search, proposer, warm_start or WarmStart())

    enough_gap = proposer.accuracy
    finest_gap = min(TERMS, enough_gap)
    attempt = _Attempt(finest_gap if lp.pricing.exact_is_cheap else enough_gap, TERMS)
    shifts = {refusal: iter(shares) for refusal, shares in _SHIFTS.items()}
    while True:
        solution, stop = _solve(search, attempt)
        refusal = Refusal.GAP if solution is None else (yield from proposer.recovered(solution, attempt.shift > 0))
        if stop is Stop.ROUNDS and solution is not None:
            raise _out_of_rounds(search.most_rounds, search.gap(solution))
        if attempt.precision:  # whatever the reason, the columns' flows may have been too inexact
            attempt = _Attempt(enough_gap, 0.0, doubts_bound=refusal is Refusal.GAP)
        elif (shift := next(shifts[refusal], None)) is not None:
            sizes = attempt.sizes if solution is None else solution.sizes[1:]
            attempt = _Attempt(enough_gap if shift else finest_gap, 0.0, shift, doubts_bound=True, sizes=sizes)
        else:
            break
    if solution is not None and solution.rays and lp.may_need_mixture:
        raise UnsupportedError(
            f"The best policy loops through {lp.reduction.name_states(lp.pair_state[solution.rays[0].rule.pairs])} "
            "for a while and then stops for good, which it would have to remember. "
            "Give the model an action that ends the episode."
        )


def _shortcuts(search: DantzigWolfe, proposer: Proposer, warm_start: WarmStart) -> Candidates:
    """The candidates that need no exact solution of the master."""
    pool, lp = search.pool, proposer.lp
    pool.pricer.dp_result = warm_start.dp_result
    prices = search.centre.prices if warm_start.prices is None else warm_start.prices
    if prices.any() and len(warm_start.rules) == 1:
        with ignoring_poor_guess():
            yield from proposer.by_sequential_lp(Estimate(warm_start.rules[0], prices))
    for rule in warm_start.rules:
        add_columns_of(search, rule)
    if pool.master.columns:
        search.size = float(np.max([column.sizes[0] for column in pool.master.columns]))
    column, _ = search.price(prices, GAP_SHARE)
    within_limits = column.ray is None and (pool.master.limits.excess(column.totals, column.sizes) <= 0).all()
    if within_limits and not prices.any():
        yield from proposer.with_bound(None, prices)
    if proposer.finishing:
        with ignoring_poor_guess():
            for estimate in dual_newton(search, proposer.sensitivity, column, prices):
                yield from proposer.by_sequential_lp(estimate)
        for estimate in _rough_solutions(search, lp):
            yield from proposer.by_sequential_lp(estimate)


def _rough_gaps(lp: OccupancyLP) -> tuple[float, ...]:
    """Under `Horizon` a column takes only one pass, so it pays to come nearer before the first Newton step."""
    return _ROUGH_GAPS if lp.periods is None else _ROUGH_GAPS[1:]


def _rough_solutions(search: DantzigWolfe, lp: OccupancyLP) -> Iterator[Estimate]:
    """Rules and prices ever nearer to the optimum, until it is clear that the optimum mixes several regimes."""
    for gap in _rough_gaps(lp):
        solution = _solve(search, _Attempt(gap, GAP_SHARE * gap)).solution
        if solution is None or solution.rays or solution.zero_bound_binds:
            continue
        if is_one_regime(lp, solution.parts):
            yield Estimate(as_rule(lp, solution.parts), search.centre.prices)
        elif gap < _ROUGH_GAPS[0]:
            return


def _solve(search: DantzigWolfe, attempt: _Attempt) -> Result:
    """Phase I and then phase II. Limits that have been moved are not tested for feasibility again."""
    pool, master = search.pool, search.pool.master
    pool.refine(attempt.precision)
    master.limits = Inequalities.of(pool.lp).tightened(max(-attempt.shift, 0.0), attempt.sizes)
    if attempt.shift:
        master.relaxation = max(master.relaxation, attempt.shift) if attempt.shift > 0 else 0.0
    else:
        approach_limits(search)
        phase_one(pool, search.problem.held)
    if attempt.doubts_bound:
        search.recentre(search.centre.prices, GAP_SHARE * attempt.gap)
    try:
        return search.run(attempt.gap)
    except Unbounded:
        raise unbounded_error(pool) from None


def _suits_sequential_lp(lp: OccupancyLP) -> bool:
    """Whether sequential LP applies, and is likely to be quicker than more columns."""
    unrolled = lp.comm.add((lp.periods or 0) * lp.product.dynamics.n_pairs)
    return lp.has_smooth_rules and (unrolled <= _MOST_UNROLLED or len(lp.rows) - 1 > 2)


def _out_of_rounds(rounds: int, gap: float) -> ConvergenceError:
    enough = max(gap, LIMIT) / GAP_SHARE
    remedy = (
        f"Raise the tolerance to {10.0 ** ceil(log10(enough)):.0e}." if enough <= GAP_SHARE else "Use fewer limits."
    )
    return ConvergenceError(
        f"Column generation ran out of its {rounds:,} rounds at a relative gap of {gap:.2g}. {remedy}"
    )
