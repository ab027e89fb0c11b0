"""Limits by column generation.

A small master LP blends whole policies, and dynamic programming finds the best policy at the master's prices. Near the
optimum that converges slowly, so Newton's method on the policy itself finishes the job where it can.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.certify import Candidate
from lpmdp.criteria.base import Plan, Process, Transient
from lpmdp.criteria.stationary import Stationary
from lpmdp.dp.proper import Loop
from lpmdp.errors import UnsupportedError
from lpmdp.methods.blending import Unattained, as_mixture, as_rule, filled
from lpmdp.methods.generation import Generation
from lpmdp.methods.master import Blend, Column
from lpmdp.methods.newton import newton
from lpmdp.methods.reaching import reaching_loops
from lpmdp.methods.vertex import to_vertex
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import LIMIT, TERMS

_NEWTON_GAPS = (3e-3, 1e-4, 1e-6)  # the relative gaps at which Newton's method is tried
_MARGINS = (LIMIT / 2, 2 * LIMIT)  # aimed inside the limits at last, if evaluating is too coarse to prove them
# A bound's rounding grows with the prices. A policy that uses a little of a limit's tolerance gains as much as that.
_LEEWAYS = (LIMIT / 10_000, LIMIT / 100, LIMIT / 2)
_MANY_LIMITS = 6
_MOST_UNROLLED = 2_000_000  # periods times pairs: beyond, one Newton step costs as much as ten columns


def by_columns(process: Process, tolerance: float) -> Iterator[Candidate]:
    """Candidates from ever narrower gaps, for as long as the certifier asks for more."""
    search = Generation(process, tolerance)
    if search.free:
        yield from _priced(search, None, search.centre)
    finish = _Finish(search)
    if finish.worthwhile:
        if len(process.rows) > _MANY_LIMITS and (near := search.descend()) is not None:
            yield from finish(near)
        for gap in _NEWTON_GAPS:
            search.measure_to(gap / 10)
            search.meet_limits()
            if (blend := search.narrow(gap, rough=True)) is not None and not (blend.loops or blend.cornered):
                yield from finish(as_rule(process, blend.parts))

    finest = min(TERMS, tolerance / 4)
    for attempt, gap in enumerate([finest if process.modest else tolerance / 4, tolerance / 4, finest]):
        search.measure_to(0.0, by_values=attempt > 0)
        search.meet_limits()
        if (blend := search.narrow(gap, rough=False)) is None:
            return
        yield from _blended(search, blend, finish)
    for margin in () if process.modest else _MARGINS:
        search.master.bounds.tighten(margin)
        if (inside := search.narrow(tolerance / 4, rough=False)) is not None:
            yield from _blended(search, inside, finish)
    for leeway in _LEEWAYS:
        search.ease(leeway)
        if (outside := search.narrow(tolerance / 4, rough=False)) is not None:
            yield from (candidate._replace(last_resort=True) for candidate in _blended(search, outside, None))
    if blend is not None and blend.loops and process.may_need_mixture:
        raise UnsupportedError(
            f"The best policy loops through {process.name(process.owner[blend.loops[0].rule.pairs])} for a while and "
            "then stops for good, which it would have to remember. Give the model an action that ends the episode."
        )


class _Finish:
    """Tries Newton's method on each rule that it is given, unless it has just failed on much the same."""

    def __init__(self, search: Generation):
        self.search, self.process = search, search.process
        self.tried: tuple[Ints, Floats] = np.zeros(0, np.intp), search.centre
        process, count = search.process, len(search.process.rows)
        unrolled = process.team.add((process.periods or 0) * process.space.dynamics.n_pairs)
        self.worthwhile = isinstance(process, Transient) and (unrolled <= _MOST_UNROLLED or count > 3)

    def __call__(self, rule: Rule) -> Iterator[Candidate]:
        search, process = self.search, self.process
        fresh = process.modest or process.team.anyone(not np.array_equal(rule.pairs, self.tried[0]))
        fresh = fresh or not np.allclose(search.centre, self.tried[1], 1e-3, 0)
        if self.worthwhile and fresh and isinstance(process, Transient):
            self.tried = rule.pairs, search.centre
            if (found := newton(process, rule, search.centre, search.tolerance)) is not None:
                rule, prices, values = found
                search.pricer.plan = Plan(Rule(rule.likeliest()), values)
                yield from _priced(search, rule, prices)


def _blended(search: Generation, blend: Blend, finish: _Finish | None) -> Iterator[Candidate]:
    """The blend itself: as a stationary policy if possible, and otherwise as a coin toss."""
    process = search.process
    try:
        rule = as_rule(process, blend.parts)
    except Unattained:
        assert isinstance(process, Stationary)
        with suppress(Loop):
            for rule in reaching_loops(process, search.master, blend, search.optimal(blend.prices)):
                yield from _priced(search, rule, blend.prices)
        raise
    if isinstance(process, Transient) and not blend.loops:
        if finish is not None and not blend.cornered:
            yield from finish(rule)
        if process.periods is None and process.circling is None:
            rule = to_vertex(process, rule, blend.prices, search.tolerance)
    measurable = process.modest or not process.drifts(rule, [column.visits for _, column in blend.parts])
    for prices in (blend.prices, search.centre):
        for candidate in _priced(search, rule, prices):
            if measurable:
                yield candidate
            if len(blend.parts) > 1 and process.may_need_mixture:
                yield candidate._replace(policy=as_mixture(process, blend.parts), rule=None)


def _priced(search: Generation, rule: Rule | None, prices: Floats) -> Iterator[Candidate]:
    """The rule, or else the best at these prices, with their bound. The master is told of a loop that spoils it."""
    process = search.process
    try:
        plan = search.optimal(prices)
        rule = plan.rule if rule is None else filled(process, rule, plan.rule)
        yield Candidate(plan, prices, process.policy(rule), rule)
        if isinstance(process, Transient) and process.circling is not None:
            # It was turned down, perhaps for a loop that just breaks even.
            process.ceiling(process.reward([1.0, *-prices]), plan, 0.0)
    except Loop as loop:
        search.master.add(Column.of_loop(process, loop))
