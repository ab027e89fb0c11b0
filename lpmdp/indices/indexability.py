"""Indices, or a counterexample to indexability, from the intervals on which the best actions are proven.

An arm is indexable unless some state has a subsidy at which resting is strictly best, and a higher one at which acting
is. A state's index is then the least subsidy from which resting is optimal. It lies in the gap that follows the last
interval on which the state acts, so the widths of the gaps bound the errors.
"""

from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.indices.arm import Arm
from lpmdp.indices.intervals import Intervals, proven_intervals
from lpmdp.indices.precise_path import precise_intervals
from lpmdp.indices.state_elimination import rested_indices


class Counterexample(NamedTuple):
    """In this state resting is strictly best at one subsidy, and acting at a higher one."""

    state: int
    resting: float
    acting: float


class Indices(NamedTuple):
    """Indices, with a proven bound on their relative errors. It is infinite if nothing is proven."""

    values: Floats
    error: float


def find_indices(arm: Arm, tolerance: float) -> Indices | Counterexample:
    """Tries floating point, and then longer numbers. If none meets the tolerance, it returns the closest."""
    with np.errstate(all="ignore"):  # a singular policy gives NaN, which passes no check
        found = Indices(*rested_indices(arm, tolerance)) if arm.is_rested else _read(arm, proven_intervals(arm))
        attempts = precise_intervals(arm)
        while isinstance(found, Indices) and not found.error <= tolerance and (intervals := next(attempts, None)):
            other = _read(arm, intervals)
            if isinstance(other, Counterexample) or other.error < found.error or np.isnan(found.error):
                found = other
        return found


def _read(arm: Arm, intervals: Intervals) -> Indices | Counterexample:
    lower, upper, signs, switches = intervals
    if not len(signs):
        return Indices(switches, np.inf)
    acts, rests = signs > 0, signs < 0
    gap = np.where(acts.any(axis=0), len(signs) - acts[::-1].argmax(axis=0), 0)
    first_rest = np.where(rests.any(axis=0), rests.argmax(axis=0), len(signs))
    for state in np.flatnonzero(first_rest < gap)[:1]:
        resting, acting = (_inside(lower[k], upper[k]) for k in (first_rest[state], gap[state] - 1))
        return Counterexample(int(state), resting, acting)
    starts, ends = np.concatenate([[-np.inf], upper]), np.concatenate([lower, [np.inf]])
    sizes = np.maximum(np.minimum(np.abs(starts), np.abs(ends)), arm.scale)
    error = float(np.where(starts == ends, 0, np.abs(ends - starts) / sizes).max())
    values = np.minimum(np.maximum(switches, starts[gap]), ends[gap])
    return Indices(np.where(arm.free, values, np.where(arm.work[1], np.inf, -np.inf)), error)


def _inside(lower: float, upper: float) -> float:
    """A number with few digits between these."""
    if np.isinf(lower):
        lower = upper - 1 - abs(upper)
    if np.isinf(upper):
        upper = lower + 1 + abs(lower)
    middle = lower / 2 + upper / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if abs(number - middle) <= (upper - lower) / 4)
