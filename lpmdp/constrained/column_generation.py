"""Column generation for a constrained MDP: the order in which its stages are tried.

Dantzig-Wolfe decomposition (`dantzig_wolfe`) finds the best convex combination of deterministic policies. It converges
slowly near the optimum, so sequential LP (`sequential_lp`), which is Newton's method on the policy, finishes where it
can. Otherwise the combination itself becomes a policy (`recovery`, `purification`). Every stage only proposes
candidates: the certifier decides whether one is optimal, and the next stage runs only if it is not.
"""

from contextlib import suppress

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.certify import Candidate, Candidates
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.constrained.master import Column, MasterSolution
from lpmdp.constrained.purification import purify
from lpmdp.constrained.reachable_rays import rules_reaching_rays
from lpmdp.constrained.recovery import Unattained, as_mixture, as_rule, filled
from lpmdp.constrained.sequential_lp import sequential_lp
from lpmdp.dp.proper import UnboundedRay
from lpmdp.errors import UnsupportedError
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP, TransientLP
from lpmdp.formulations.stationary import StationaryLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

_SEQUENTIAL_LP_GAPS = (3e-3, 1e-4, 1e-6)  # the relative gaps at which sequential LP is tried
# Relative amounts by which the limits are tightened, if evaluation is too inexact to prove that a policy meets them.
_TIGHTENINGS = (LIMIT / 2, 2 * LIMIT)
# Relative amounts by which they are relaxed as a last resort, all within their tolerance. The rounding error of the
# Lagrangian bound grows with the prices, and so does what a policy gains from the relaxation, which makes up for it.
_RELAXATIONS = (LIMIT / 10_000, LIMIT / 100, LIMIT / 2)
_MANY_LIMITS = 6  # from here on the master would need thousands of columns, so quasi-Newton steps come first
_MOST_UNROLLED = 2_000_000  # periods times pairs: beyond it, one step of sequential LP costs as much as ten columns


def by_column_generation(lp: OccupancyLP, tolerance: float) -> Candidates:
    """Yields candidates with ever smaller gaps, for as long as the certifier asks for more."""
    decomposition = DantzigWolfe(lp, tolerance)
    if decomposition.limits_seem_slack:
        yield from _with_bound(decomposition, None, decomposition.centre)
    finish = _SequentialLPFinish(decomposition)
    if finish.worthwhile:
        if len(lp.rows) > _MANY_LIMITS:
            near = decomposition.quasi_newton()
            if near is not None:
                yield from finish(near)
        for gap in _SEQUENTIAL_LP_GAPS:
            decomposition.measure_to(gap / 10)
            decomposition.phase_one()
            solution = decomposition.phase_two(gap, rough=True)
            if solution is not None and not (solution.rays or solution.zero_bound_binds):
                yield from finish(as_rule(lp, solution.parts))

    finest = min(TERMS, tolerance / 4)
    for attempt, gap in enumerate([finest if lp.modest else tolerance / 4, tolerance / 4, finest]):
        decomposition.measure_to(0.0, by_values=attempt > 0)
        decomposition.phase_one()
        solution = decomposition.phase_two(gap, rough=False)
        if solution is None:
            return
        yield from _recovered(decomposition, solution, finish)
    for tightening in () if lp.modest else _TIGHTENINGS:
        decomposition.master.bounds.tighten(tightening)
        if (tightened := decomposition.phase_two(tolerance / 4, rough=False)) is not None:
            yield from _recovered(decomposition, tightened, finish)
    for relaxation in _RELAXATIONS:
        decomposition.relax_limits(relaxation)
        if (relaxed := decomposition.phase_two(tolerance / 4, rough=False)) is not None:
            for candidate in _recovered(decomposition, relaxed, None):
                yield candidate._replace(last_resort=True)
    if solution is not None and solution.rays and lp.may_need_mixture:
        raise UnsupportedError(
            f"The best policy loops through {lp.name(lp.pair_state[solution.rays[0].rule.pairs])} "
            "for a while and then stops for good, which it would have to remember. "
            "Give the model an action that ends the episode."
        )


class _SequentialLPFinish:
    """Tries sequential LP from a rule, unless it has just failed from the same pairs at nearly the same prices."""

    def __init__(self, decomposition: DantzigWolfe):
        self.decomposition, self.lp = decomposition, decomposition.lp
        self.tried_pairs: Ints = np.zeros(0, np.intp)
        self.tried_prices = decomposition.centre
        lp = self.lp
        unrolled = lp.comm.add((lp.periods or 0) * lp.product.dynamics.n_pairs)
        self.worthwhile = isinstance(lp, TransientLP) and (unrolled <= _MOST_UNROLLED or len(lp.rows) > 3)

    def __call__(self, rule: DecisionRule) -> Candidates:
        decomposition, lp = self.decomposition, self.lp
        fresh = lp.modest or lp.comm.any_rank(not np.array_equal(rule.pairs, self.tried_pairs))
        fresh = fresh or not np.allclose(decomposition.centre, self.tried_prices, 1e-3, 0)
        if self.worthwhile and fresh and isinstance(lp, TransientLP):
            self.tried_pairs, self.tried_prices = rule.pairs, decomposition.centre
            if (found := sequential_lp(lp, rule, decomposition.centre, decomposition.tolerance)) is not None:
                rule, prices, values = found
                decomposition.pricer.dp_result = DPResult(DecisionRule(rule.likeliest()), values)
                yield from _with_bound(decomposition, rule, prices)


def _recovered(decomposition: DantzigWolfe, solution: MasterSolution, finish: _SequentialLPFinish | None) -> Candidates:
    """Candidates from the master's solution: a stationary policy if possible, and otherwise a `Mixture`."""
    lp = decomposition.lp
    try:
        rule = as_rule(lp, solution.parts)
    except Unattained:
        assert isinstance(lp, StationaryLP)
        with suppress(UnboundedRay):
            for rule in rules_reaching_rays(lp, decomposition.master, solution, decomposition.optimal(solution.prices)):
                yield from _with_bound(decomposition, rule, solution.prices)
        raise
    if isinstance(lp, TransientLP) and not solution.rays:
        if finish is not None and not solution.zero_bound_binds:
            yield from finish(rule)
        if lp.periods is None and lp.end_component_pairs is None:
            rule = purify(lp, rule, solution.prices, decomposition.tolerance)
    measurable = lp.modest or not lp.is_nearly_decomposable(rule, [column.visits for _, column in solution.parts])
    for prices in (solution.prices, decomposition.centre):
        for candidate in _with_bound(decomposition, rule, prices):
            if measurable:
                yield candidate
            if len(solution.parts) > 1 and lp.may_need_mixture:
                yield candidate._replace(policy=as_mixture(lp, solution.parts), rule=None)


def _with_bound(decomposition: DantzigWolfe, rule: DecisionRule | None, prices: Floats) -> Candidates:
    """The candidate with this rule, or else with the best at these prices, and with the prices' Lagrangian bound.

    If an extreme ray makes that bound infinite, the ray is added to the master instead.
    """
    lp = decomposition.lp
    try:
        dp_result = decomposition.optimal(prices)
        rule = dp_result.rule if rule is None else filled(lp, rule, dp_result.rule)
        yield Candidate(dp_result, prices, lp.policy(rule), rule)
        if isinstance(lp, TransientLP) and lp.end_component_pairs is not None:
            # The certifier refused it, perhaps for a ray that just breaks even. If so, this raises that ray.
            lp.upper_bound(lp.reward([1.0, *-prices]), dp_result, 0.0)
    except UnboundedRay as ray:
        decomposition.master.add(Column.of_ray(lp, ray))
