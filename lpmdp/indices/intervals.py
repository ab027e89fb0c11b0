"""Proves, by Bellman residuals on the arm itself, on which interval of subsidies each policy is the only optimal one.

Let any values leave a policy the residual ``e``. The span of their error is then at most ``K * span(e)``, where ``K``
is the least of ``1 / interest``, the bound from Dobrushin's coefficient, and the longest mean time to reach one state.
So each advantage is known to within that. Where all have the policy's sign, it is optimal, and no other policy is.
Residuals and advantages are linear between two points, so one matrix product covers every subsidy.

Without interest, a finite ``K`` also shows that the policy has one recurrent class. Its advantages are then the limits
of the discounted ones, and it is optimal for every discount near 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dgemm

from lpmdp import monitor
from lpmdp.arrays import Floats, Mask
from lpmdp.indices.arm import Arm
from lpmdp.indices.parametric import Path
from lpmdp.tolerances import EPSILON, UNDERFLOW

_BATCH = 256  # policies in one product
_SHORT_MEMORY = 200  # steps: a bound below this is not worth the cost of a better one


class Intervals(NamedTuple):
    """Ascending open intervals of subsidies, and what is proven on each.

    Attributes
    ----------
    signs
        For each interval and state, 1 if acting is strictly best, -1 if resting is, and 0 if they tie.
    switches
        An estimate of each state's index.
    """

    lower: Floats
    upper: Floats
    signs: NDArray[np.int8]
    switches: Floats


def proven_intervals(arm: Arm) -> Intervals:
    """What floating point can prove. There are small gaps at the breakpoints, and large ones where it fails."""
    memory = _common_memory(arm)
    path = Path(arm, timed=memory * arm.diagonal.max() > _SHORT_MEMORY or memory == np.inf)
    signs = (2 * path.acting.view(np.int8) - 1) * arm.free
    batches = [_prove(arm, path, slice(first, first + _BATCH), memory) for first in range(0, len(signs), _BATCH)]
    lower, upper = np.concatenate(batches, axis=1)
    proven = lower < upper
    return Intervals(lower[proven], upper[proven], signs[proven], path.switches)


def _prove(arm: Arm, path: Path, policies: slice, memory: float) -> Floats:
    """The lower and upper ends of these policies' intervals, which are NaN or out of order if there is none."""
    monitor.check()
    points, acting = slice(policies.start, policies.stop + 1), path.acting[policies]
    weights, subsidies = path.weights[points], path.subsidies[points]
    residuals, rounding = _residuals(arm, path.values(points), weights, subsidies)
    memories = np.fmin(memory, _hitting_bound(arm, path, policies)) if path.timed else memory
    advantages, signs = residuals[:, 1] - residuals[:, 0], np.where(acting, 1.0, -1.0)
    margins = []
    for end in (slice(None, -1), slice(1, None)):
        own = np.where(acting, residuals[end, 1], residuals[end, 0])
        span = own.max(axis=1) - own.min(axis=1) + 2 * rounding[end]
        error = (1 + 8 * EPSILON) * (_reach(arm) * memories * span + 2 * rounding[end])
        margins.append(signs * advantages[end] - error[:, None])
    shares = _positive_stretch(margins[0], margins[1], arm.free)
    weight = (1 - shares) * weights[:-1] + shares * weights[1:]
    left, right = (1 - shares) * subsidies[:-1], shares * subsidies[1:]
    inward = 4 * EPSILON * (np.abs(left) + np.abs(right)) * [[1], [-1]]
    ends: Floats = (left + right + inward) / weight
    return ends


def _residuals(arm: Arm, values: Floats, weights: Floats, subsidies: Floats) -> tuple[Floats, Floats]:
    """Each pair's Bellman residual at each point, and for each point a bound on their rounding errors."""
    values -= (values.max(axis=1, keepdims=True) + values.min(axis=1, keepdims=True)) / 2
    flow, parts = arm.outflow(values).reshape(len(values), -1), np.array([arm.rewards.ravel(), arm.work.ravel()])
    flat = dgemm(1.0, parts.T, np.array([weights, -subsidies]), -1.0, flow.T, overwrite_c=True)
    residuals = flat.T.reshape(len(values), 2, -1)
    paid = weights * np.abs(arm.rewards).max() + np.abs(subsidies)
    return residuals, arm.rounding * np.abs(values).max(axis=1) + 3 * EPSILON * paid + UNDERFLOW


def _reach(arm: Arm) -> float:
    """The most that an advantage changes when the values change by a span of 1."""
    return float(arm.discount * arm.leaving.max() * (1 + arm.n_states * EPSILON))


def _positive_stretch(start: Floats, end: Floats, free: Mask) -> Floats:
    """For each row, the least and greatest ``t`` from 0 to 1 between which all ``(1 - t) * start + t * end > 0``."""
    shares = np.zeros((2, len(start)))
    shares[1] = 1
    rows, states = np.divmod(np.flatnonzero(~(np.minimum(start, end) > 0) & free), len(free))
    first, last = start[rows, states], end[rows, states]
    root = first / (first - last)
    rising, falling = last > 0, first > 0
    np.maximum.at(shares[0], rows, np.where(rising, root * (1 + 4 * EPSILON), np.where(falling, 0, np.nan)))
    np.minimum.at(shares[1], rows, np.where(falling, root * (1 - 4 * EPSILON), 1))
    return np.where(shares[0] < shares[1], shares, np.nan)


def _common_memory(arm: Arm) -> float:
    """A ``K`` for all policies. Two rows of transitions differ by at most the sum of their distances from the mean."""
    memory = 1 / arm.interest if arm.interest else np.inf
    if memory <= _SHORT_MEMORY or arm.leaving.max() > 1 + arm.n_states * EPSILON:
        return memory
    staying = 1 - arm.leaving
    mean = (arm.moves.sum(axis=(0, 1)) + staying.sum(axis=0)) / (2 * arm.n_states)
    distances = np.array([np.abs(moves - mean).sum(axis=1) for moves in arm.moves]) - mean + np.abs(staying - mean)
    mixing = 1 - distances.max() - 8 * arm.n_states * EPSILON
    return float(1 / (arm.interest + arm.discount * mixing)) if mixing > 0 else memory


def _hitting_bound(arm: Arm, path: Path, policies: slice) -> Floats:
    """A ``K`` for each policy: times that fall by ``d`` in each step, on average, bound the mean ones by ``t / d``."""
    references, times = path.hitting_times(policies)
    times, rows = np.maximum(times, 0), np.arange(len(times))
    times[rows, references] = 0
    flow, longest = arm.outflow(times), times.max(axis=1)
    drift = np.where(path.acting[policies], flow[:, 1], flow[:, 0])
    drift[rows, references] = np.inf
    least = drift.min(axis=1) - arm.rounding * longest - UNDERFLOW
    return np.where(least > 0, longest / least, np.inf)
