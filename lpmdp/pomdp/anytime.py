"""The discounted solver: improves both bounds in turn, and can be stopped at any moment."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from lpmdp.arrays import Floats, Sparse
from lpmdp.monitor import OutOfTime, report
from lpmdp.pomdp.lower import LowerBound
from lpmdp.pomdp.process import Bracket, Process
from lpmdp.pomdp.upper import UpperBound
from lpmdp.tolerances import NOISE

PRECISION = 0.02  # the share of the present gap that unfinished iteration may leave unclaimed
LEAD = 0.25  # seconds by which one bound may get ahead; a search that is over sooner does not depend on the clock
LOWER_SHARE = 0.7  # of the upper bound's time: policies are nearly optimal long before it can be shown
REWIRING_SHARE = 0.2  # of the lower bound's time
PATIENCE = 100  # rounds in which neither bound moves, before giving up once there is nothing left to add


def search(
    process: Process, start: Sparse, observed_q: Callable[[], Floats], allowed: Callable[[float], float]
) -> Bracket:
    """Narrows the bounds at ``start`` until the gap is ``allowed`` for the upper one, or something stops it.

    ``observed_q`` gives bounds on the action values of the fully observed problem.
    """
    state = _Search(process, start)
    try:
        stopped_by = state.run(observed_q(), allowed)
    except OutOfTime:
        stopped_by = "time limit"
    except KeyboardInterrupt:
        stopped_by = "interrupt"
    value, plans = state.lower.policy()
    return Bracket([(plans.vectors, plans.actions)], *state.bounds(value), stopped_by)


class _Search:
    def __init__(self, process: Process, start: Sparse):
        self.process, self.start = process, start
        self.lower = LowerBound(process, start)
        self.upper: UpperBound | None = None
        self.ceiling = np.full(process.n_states, process.rewards.max() / (1 - process.discount))

    def bounds(self, low: float) -> tuple[float, float]:
        """Both bounds, each moved out by the rounding that an endless run of backups can gather."""
        high = self.upper.value if self.upper else float(self.ceiling[0])
        return low - self._rounding(low), high + self._rounding(high)

    def _rounding(self, value: float) -> float:
        return NOISE * max(abs(value), float(np.abs(self.ceiling).max())) / (1 - self.process.discount)

    def run(self, q: Floats, allowed: Callable[[float], float]) -> str | None:
        lower = self.lower
        self.upper = upper = UpperBound(self.process, self.start, q)
        self.ceiling = q.max(axis=1)
        lower.begin(allowed(upper.value) / 10)
        upper.sweep(allowed(upper.value))
        upper_seconds = lower_seconds = rewiring_seconds = 0.0
        idle = 0
        narrowest = np.inf
        while True:
            low, high = self.bounds(lower.value)
            if high - low <= allowed(high):
                return None
            idle, narrowest = (idle + 1, narrowest) if high - low >= narrowest else (0, high - low)
            if high - low <= 8 * self._rounding(high) or (idle > PATIENCE and not upper.growing):
                return "size" if upper.full or lower.full else "precision"
            report(high - low)
            precision = PRECISION * (high - low)
            began = perf_counter()
            if lower_seconds < LOWER_SHARE * upper_seconds + LEAD and not lower.full:
                lower.explore(upper, precision / 10)
                if rewiring_seconds < REWIRING_SHARE * lower_seconds + LEAD / 2:
                    rewiring_seconds -= perf_counter()
                    lower.rewire(precision / 10)
                    rewiring_seconds += perf_counter()
            middle = perf_counter()
            if LOWER_SHARE * upper_seconds < lower_seconds + LEAD or lower.full:
                upper.refine(lower.leading, precision)
            # A round that outlasts all the earlier ones together was compiling, which must not cost its side any turns.
            lower_seconds += min(middle - began, lower_seconds + LEAD)
            upper_seconds += min(perf_counter() - middle, upper_seconds + LEAD)
