"""Sequential LP: Newton's method for the best policy within limits.

Changing a policy changes each total by the old policy's advantages, weighted by the new policy's visits. With the old
visits in their place, the best change is a small LP over the actions that are nearly tied (`newton_step`). Its vertex
randomises in no more states than there are limits, and repeating the step removes the error of that substitution.
Convergence is only local: the method gives up when its steps stop shrinking, and its result still has to be certified.
"""

from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.constrained.dantzig_wolfe import GAP_SHARE
from lpmdp.constrained.limits import Inequalities
from lpmdp.constrained.newton_step import best_step, candidate_pairs, corrected_for_visits, updated_rule
from lpmdp.constrained.sensitivity import ADVANTAGE_NOISE, Sensitivity
from lpmdp.lp.result import Stop
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION, LIMIT, NOISE, TERMS

_ROUNDS = 40  # only a guard: it converges in about five steps, or gives up by the test of `_PATIENCE`
_PATIENCE = 5  # it gives up if this many steps have not halved the size of a step
_CANDIDATES = 400  # the pairs that one step may bring in, at the least
_GROWTH = 8  # it may bring in this many more for each limit, and for each pair that the last step swapped
# With more spare pairs than this number, and than this share of the states, further columns are quicker.
_MOST_SPARE, _MOST_SPARE_SHARE = 30_000, 0.25
_LEAST_THRESHOLD = 1e-100  # keeps the threshold for changing an action positive when nothing at all is earned
# A step of this size is small. A large model's first evaluations are this accurate, and the last reach `EVALUATION`.
_SMALL_STEP = 1e-3
# The relative error that the change in the visits gives a large step. The slopes and values need be no better.
_STEP_ERROR = 1e-2


class Result(NamedTuple):
    """The last rule and prices, and why the steps stopped there.

    If they converged, ``values`` are about those of the priced reward, and ``size`` is that of the objective's terms.
    """

    stop: Stop
    rule: DecisionRule
    prices: Floats
    values: Floats = np.zeros(0)
    size: float = 0.0


def sequential_lp(
    sensitivity: Sensitivity, rule: DecisionRule, prices: Floats, tolerance: float, swapped: int = 0
) -> Result:
    """Takes Newton steps from a rule and prices near the optimum. The first may change about ``swapped`` actions."""
    lp = sensitivity.lp
    pair_state, comm = lp.pair_state, lp.comm
    if comm.add(len(rule.pairs) - rule.n_states) > max(_MOST_SPARE, _MOST_SPARE_SHARE * comm.add(rule.n_states)):
        return Result(Stop.DIVERGED, rule, prices)
    limits, to_rounding = Inequalities.of([lp]), lp.pricing.exact_is_cheap
    tolerance, finest = (min(tolerance, TERMS), NOISE) if to_rounding else (tolerance, EVALUATION)
    accuracy = _SMALL_STEP if lp.periods is None else finest
    visits: Floats | None = None
    steps: list[float] = []  # the size of each step, as its largest relative effect on a limit
    for _ in range(_ROUNDS):
        rule = lp.without_traps(rule, visits)
        if not lp.is_smooth(rule):
            return Result(Stop.DIVERGED, rule, prices)

        # Evaluate the rule.
        accurate = accuracy <= finest
        visits = lp.visits(rule, accuracy if accurate else GAP_SHARE * accuracy, visits)
        main = rule.likeliest()
        totals, sizes = lp.totals(rule.pairs, rule.spread(visits))
        units = limits.units(sizes[1:])
        values, gain = sensitivity.of_priced_reward(rule, main, prices, accuracy)

        # Choose the candidate pairs. An action must be clearly better to come in, or ties would be swapped for ever.
        negligible = GAP_SHARE * tolerance * sizes[0]
        threshold = negligible / 2 / comm.sum(visits) + ADVANTAGE_NOISE * np.abs(values) + _LEAST_THRESHOLD
        spare = rule.pairs != main[rule.states]
        count = _CANDIDATES + _GROWTH * (len(prices) + swapped)
        pairs = candidate_pairs(comm, gain, main, rule.pairs[spare], pair_state, visits, count)
        states = pair_state[pairs]
        current = np.zeros(len(pairs))
        current[pairs.searchsorted(rule.pairs[spare])] = rule.probabilities[spare]
        merit = (gain[pairs] - threshold[states] * (current == 0)) * visits[states]
        measured, slopes = sensitivity.of_limits(rule, main, pairs, visits, accuracy if accurate else _STEP_ERROR)
        if accurate:
            totals[1:] = measured

        # Solve the step's LP. It is small, so every MPI rank solves all of it.
        own = comm.span(len(pairs))
        groups = states.astype(np.int64) * comm.size + comm.rank
        merit, slopes, current, groups = map(comm.join, (merit, slopes, current, groups))
        vertex = best_step(limits, merit + prices @ slopes, slopes, totals, sizes, current, groups, prices, units)
        if vertex is None:
            if swapped > _CANDIDATES or len(merit) < _CANDIDATES:
                return Result(Stop.DIVERGED, rule, prices)
            swapped = 2 * _CANDIDATES  # these actions cannot meet the limits, but more may
            continue
        prices_leapt = bool(np.abs(vertex.duals - prices) @ units > np.abs(vertex.duals) @ units / 2)
        change, prices = vertex.x - current, vertex.duals
        step = float((np.abs(slopes) @ np.abs(change) / units).max())
        steps.append(step)
        swapped = int(np.count_nonzero(2 * np.abs(change) > 1))
        improvement = float(merit @ change)
        monitor.report(abs(improvement) + abs(float(prices @ slopes @ change)))
        least_step = 2 * ADVANTAGE_NOISE * (1 + (sizes[1:] / units).max()) if to_rounding else LIMIT / 2
        converged = step <= least_step and improvement <= negligible

        # Take the step.
        proposed, current = vertex.x[own], current[own]
        if not converged:
            reduction = finest / _SMALL_STEP if accurate else _STEP_ERROR
            proposed, visits = corrected_for_visits(lp, rule, visits, pairs, main[states], current, proposed, reduction)
        rule = updated_rule(main, gain, pair_state, visits, threshold, pairs, proposed)
        # If the support is unchanged, correcting for the visits has made a small step exact.
        same_support = comm.all((proposed == 0) == (current == 0)) and not comm.any(proposed == 1)
        exact = same_support and lp.periods is None and step <= _SMALL_STEP
        if (converged or exact) and accurate:
            return Result(Stop.CONVERGED, rule, prices, values, sizes[0])
        if _has_stalled(steps, prices_leapt):
            return Result(Stop.CONVERGED if step <= LIMIT else Stop.DIVERGED, rule, prices, values, sizes[0])
        accuracy = min(accuracy, max(0.0 if same_support else _STEP_ERROR * step, finest))
    return Result(Stop.ROUNDS, rule, prices)


def _has_stalled(steps: list[float], prices_leapt: bool) -> bool:
    """Whether the steps have stopped shrinking, or have not shrunk much although the prices changed by half."""
    if prices_leapt and len(steps) > 1 and steps[-1] > GAP_SHARE * steps[-2]:
        return True
    return steps[-1] > min(steps[:-_PATIENCE], default=np.inf) / 2
