"""Limits by column generation.

A small master LP blends whole policies, and dynamic programming finds the best policy at the master's prices. Near the
optimum that converges slowly, so Newton's method on the policy itself finishes the job where it can.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.certify import Candidate
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.constrained.master import Column, MasterSolution
from lpmdp.constrained.purification import purify
from lpmdp.constrained.reachable_rays import reaching_loops
from lpmdp.constrained.recovery import Unattained, as_mixture, as_rule, filled
from lpmdp.constrained.sequential_lp import sequential_lp
from lpmdp.criteria.base import DPResult, OccupancyLP, TransientLP
from lpmdp.criteria.stationary import StationaryLP
from lpmdp.dp.proper import UnboundedRay
from lpmdp.errors import UnsupportedError
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

_NEWTON_GAPS = (3e-3, 1e-4, 1e-6)  # the relative gaps at which Newton's method is tried
_MARGINS = (LIMIT / 2, 2 * LIMIT)  # aimed inside the limits at last, if evaluating is too coarse to prove them
# A bound's rounding grows with the prices. A policy that uses a little of a limit's tolerance gains as much as that.
_LEEWAYS = (LIMIT / 10_000, LIMIT / 100, LIMIT / 2)
_MANY_LIMITS = 6
_MOST_UNROLLED = 2_000_000  # periods times pairs: beyond, one Newton step costs as much as ten columns


def by_column_generation(lp: OccupancyLP, tolerance: float) -> Iterator[Candidate]:
    """Candidates from ever narrower gaps, for as long as the certifier asks for more."""
    decomposition = DantzigWolfe(lp, tolerance)
    if decomposition.free:
        yield from _priced(decomposition, None, decomposition.centre)
    finish = _Finish(decomposition)
    if finish.worthwhile:
        if len(lp.rows) > _MANY_LIMITS and (near := decomposition.descend()) is not None:
            yield from finish(near)
        for gap in _NEWTON_GAPS:
            decomposition.measure_to(gap / 10)
            decomposition.phase_one()
            if (master_solution := decomposition.phase_two(gap, rough=True)) is not None and not (
                master_solution.loops or master_solution.cornered
            ):
                yield from finish(as_rule(lp, master_solution.parts))

    finest = min(TERMS, tolerance / 4)
    for attempt, gap in enumerate([finest if lp.modest else tolerance / 4, tolerance / 4, finest]):
        decomposition.measure_to(0.0, by_values=attempt > 0)
        decomposition.phase_one()
        if (master_solution := decomposition.phase_two(gap, rough=False)) is None:
            return
        yield from _blended(decomposition, master_solution, finish)
    for margin in () if lp.modest else _MARGINS:
        decomposition.master.bounds.tighten(margin)
        if (inside := decomposition.phase_two(tolerance / 4, rough=False)) is not None:
            yield from _blended(decomposition, inside, finish)
    for leeway in _LEEWAYS:
        decomposition.ease(leeway)
        if (outside := decomposition.phase_two(tolerance / 4, rough=False)) is not None:
            yield from (candidate._replace(last_resort=True) for candidate in _blended(decomposition, outside, None))
    if master_solution is not None and master_solution.loops and lp.may_need_mixture:
        raise UnsupportedError(
            f"The best policy loops through {lp.name(lp.pair_state[master_solution.loops[0].rule.pairs])} "
            "for a while and then stops for good, which it would have to remember. "
            "Give the model an action that ends the episode."
        )


class _Finish:
    """Tries Newton's method on each rule that it is given, unless it has just failed on much the same."""

    def __init__(self, decomposition: DantzigWolfe):
        self.decomposition, self.lp = decomposition, decomposition.lp
        self.tried: tuple[Ints, Floats] = np.zeros(0, np.intp), decomposition.centre
        lp, count = decomposition.lp, len(decomposition.lp.rows)
        unrolled = lp.comm.add((lp.periods or 0) * lp.product.dynamics.n_pairs)
        self.worthwhile = isinstance(lp, TransientLP) and (unrolled <= _MOST_UNROLLED or count > 3)

    def __call__(self, rule: DecisionRule) -> Iterator[Candidate]:
        decomposition, lp = self.decomposition, self.lp
        fresh = lp.modest or lp.comm.anyone(not np.array_equal(rule.pairs, self.tried[0]))
        fresh = fresh or not np.allclose(decomposition.centre, self.tried[1], 1e-3, 0)
        if self.worthwhile and fresh and isinstance(lp, TransientLP):
            self.tried = rule.pairs, decomposition.centre
            if (found := sequential_lp(lp, rule, decomposition.centre, decomposition.tolerance)) is not None:
                rule, prices, values = found
                decomposition.pricer.dp_result = DPResult(DecisionRule(rule.likeliest()), values)
                yield from _priced(decomposition, rule, prices)


def _blended(
    decomposition: DantzigWolfe, master_solution: MasterSolution, finish: _Finish | None
) -> Iterator[Candidate]:
    """The blend itself: as a stationary policy if possible, and otherwise as a coin toss."""
    lp = decomposition.lp
    try:
        rule = as_rule(lp, master_solution.parts)
    except Unattained:
        assert isinstance(lp, StationaryLP)
        with suppress(UnboundedRay):
            for rule in reaching_loops(
                lp, decomposition.master, master_solution, decomposition.optimal(master_solution.prices)
            ):
                yield from _priced(decomposition, rule, master_solution.prices)
        raise
    if isinstance(lp, TransientLP) and not master_solution.loops:
        if finish is not None and not master_solution.cornered:
            yield from finish(rule)
        if lp.periods is None and lp.circling is None:
            rule = purify(lp, rule, master_solution.prices, decomposition.tolerance)
    measurable = lp.modest or not lp.drifts(rule, [column.visits for _, column in master_solution.parts])
    for prices in (master_solution.prices, decomposition.centre):
        for candidate in _priced(decomposition, rule, prices):
            if measurable:
                yield candidate
            if len(master_solution.parts) > 1 and lp.may_need_mixture:
                yield candidate._replace(policy=as_mixture(lp, master_solution.parts), rule=None)


def _priced(decomposition: DantzigWolfe, rule: DecisionRule | None, prices: Floats) -> Iterator[Candidate]:
    """The rule, or else the best at these prices, with their bound. The master is told of a loop that spoils it."""
    lp = decomposition.lp
    try:
        dp_result = decomposition.optimal(prices)
        rule = dp_result.rule if rule is None else filled(lp, rule, dp_result.rule)
        yield Candidate(dp_result, prices, lp.policy(rule), rule)
        if isinstance(lp, TransientLP) and lp.circling is not None:
            # It was turned down, perhaps for a loop that just breaks even.
            lp.ceiling(lp.reward([1.0, *-prices]), dp_result, 0.0)
    except UnboundedRay as loop:
        decomposition.master.add(Column.of_loop(lp, loop))
