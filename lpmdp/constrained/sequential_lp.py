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
from lpmdp.constrained.newton_step import NewtonStep
from lpmdp.constrained.sensitivity import ADVANTAGE_NOISE, Sensitivity
from lpmdp.lp.result import Stop
from lpmdp.model.communicator import Communicator
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION, LIMIT, NOISE, TERMS

_ROUNDS = 40  # only a guard: it converges in five to fifteen steps, or gives up by the test of `_PATIENCE`
_PATIENCE = 5  # it gives up after this many steps with little progress, if they are also half of all its steps
_CANDIDATES = 150  # the pairs that one step may bring in, at the least
_GROWTH = 8  # it may bring in this many more for each limit, and for each pair that the last step swapped
_TRIES = 3  # with `_GROWTH` times as many candidates each time, while they are too few to meet the limits
# With more spare pairs than this number, and than this share of the states, further columns are quicker.
_MOST_SPARE, _MOST_SPARE_SHARE = 30_000, 0.25
_MOST_SPARE_IN_PLAN = 3000  # that number under `Horizon`, where a column takes only one pass
_LEAST_THRESHOLD = 1e-100  # keeps the threshold for changing an action positive when nothing at all is earned
# A step of this size is small. The first evaluations are this accurate, and the last reach `EVALUATION` or rounding.
_SMALL_STEP = 1e-3
# The relative error that the change in the visits gives a large step. The slopes and values need be no better.
_STEP_ERROR = 1e-2


class Result(NamedTuple):
    """The last rule and prices, how many steps led there, and why they stopped.

    If they converged, ``values`` are about those of the priced reward, and ``size`` is that of the objective's terms.
    """

    stop: Stop
    rule: DecisionRule
    prices: Floats
    steps: int
    values: Floats = np.zeros(0)
    size: float = 0.0


def sequential_lp(
    sensitivity: Sensitivity,
    limits: Inequalities,
    rule: DecisionRule,
    prices: Floats,
    tolerance: float,
    swapped: int = 0,
) -> Result:
    """Takes Newton steps from a rule and prices near the optimum. The first may change about ``swapped`` actions."""
    lp, comm = sensitivity.lp, sensitivity.lp.comm
    most_spare = _MOST_SPARE if lp.periods is None else _MOST_SPARE_IN_PLAN
    if comm.add(len(rule.pairs) - rule.n_states) > max(most_spare, _MOST_SPARE_SHARE * comm.add(rule.n_states)):
        return Result(Stop.DIVERGED, rule, prices, 0)
    to_rounding = lp.pricing.exact_is_cheap
    tolerance, finest = (min(tolerance, TERMS), NOISE) if to_rounding else (tolerance, EVALUATION)
    accuracy = _SMALL_STEP if lp.periods is None else finest
    visits: Floats | None = None
    steps: list[float] = []  # the size of each step, as its largest relative effect on a limit
    merits: list[float] = []  # and its effect on the priced objective, which is about the square of that
    for _ in range(_ROUNDS):
        rule = lp.without_traps(rule, visits)
        if not lp.is_smooth(rule):
            return Result(Stop.DIVERGED, rule, prices, len(steps))

        # Evaluate the rule. An action must be clearly better to come in, or ties would be swapped for ever.
        accurate = accuracy <= finest
        visits = lp.visits(rule, accuracy if accurate else GAP_SHARE * accuracy, visits)
        main = rule.likeliest()
        totals, sizes = lp.totals(rule.pairs, rule.spread(visits))
        values, gain = sensitivity.of_priced_reward(rule, main, prices, accuracy)
        negligible = GAP_SHARE * tolerance * sizes[0]
        threshold = negligible / 2 / comm.sum(visits) + ADVANTAGE_NOISE * np.abs(values) + _LEAST_THRESHOLD

        # Solve the step's LP.
        for tries in range(_TRIES):
            count = (_CANDIDATES + _GROWTH * (len(prices) + swapped)) * _GROWTH**tries
            step = NewtonStep(lp, rule, main, visits, gain, threshold, count)
            measured, slopes = sensitivity.of_limits(
                rule, main, step.pairs, visits, accuracy if accurate else _STEP_ERROR
            )
            if accurate:
                totals[1:] = measured
            vertex = step.best(limits, slopes, totals, sizes, prices)
            if step.has_every_pair or (vertex is not None and step.covers(slopes, vertex.duals - prices)):
                break
        if vertex is None:
            return Result(Stop.DIVERGED, rule, prices, len(steps))
        proposed, prices = vertex
        change, units = proposed - step.current, limits.units(sizes[1:])
        steps.append(size := _effect(comm, slopes, change, units))
        swapped = comm.count(2 * np.abs(change[step.free]) > 1)
        improvement = comm.add(float(step.merit @ change))
        merits.append(comm.add(float(np.abs(step.merit) @ np.abs(change))))
        monitor.report(abs(improvement) + abs(float(prices @ comm.add(slopes @ change))))
        least_step = 2 * ADVANTAGE_NOISE * (1 + (sizes[1:] / units).max()) if to_rounding else LIMIT / 2
        converged = size <= least_step and improvement <= negligible

        # Take the step. If the support changes only where that does not matter, correcting for the visits makes a small
        # step exact.
        in_support = np.where(((proposed == 0) != (step.current == 0)) | (proposed == 1), np.abs(change), 0)
        same_support = _effect(comm, slopes, in_support, units) <= finest
        same_support &= comm.add(float(np.abs(step.merit) @ in_support)) <= negligible
        if not converged:
            proposed, visits = step.corrected_for_visits(proposed, finest / _SMALL_STEP if accurate else _STEP_ERROR)
        rule = step.rule_with(proposed)
        exact = same_support and lp.periods is None and size <= _SMALL_STEP
        if (converged or exact) and accurate:
            return Result(Stop.CONVERGED, rule, prices, len(steps), values, sizes[0])
        if _has_stalled(steps, 2) and _has_stalled(merits, 4):
            return Result(
                Stop.CONVERGED if size <= LIMIT else Stop.DIVERGED, rule, prices, len(steps), values, sizes[0]
            )
        # Where many actions nearly tie, a large step gains little, and the values must tell such small gains apart.
        gain_per_effect = merits[-1] / (sizes[0] * size) if sizes[0] * size else size
        accuracy = min(accuracy, max(0.0 if same_support else _STEP_ERROR * min(size, gain_per_effect), finest))
    return Result(Stop.ROUNDS, rule, prices, len(steps))


def _has_stalled(sizes: list[float], factor: float) -> bool:
    """Whether the later steps have failed to shrink the least of the earlier ones by this factor."""
    return sizes[-1] >= min(sizes[: -max(_PATIENCE, len(sizes) // 2)], default=np.inf) / factor


def _effect(comm: Communicator, slopes: Floats, change: Floats, units: Floats) -> float:
    """The most that these changes of probability add up to in any limit, regardless of their signs."""
    return float((comm.add(np.abs(slopes) @ np.abs(change)) / units).max())
