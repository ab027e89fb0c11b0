"""How the best objective varies with the level of one row: a concave broken line.

Between two known points, the best policy at the slope of their chord is a new corner, or shows that there is none.
"""

import heapq
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Mask
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.criteria.base import OccupancyLP
from lpmdp.errors import ConvergenceError
from lpmdp.lp.rational import Unbounded

_COARSEST = 1e-7
_SAME_PRICE = 1e-8  # a certified price is a slope only to about the default tolerance


class Corner(NamedTuple):
    """A point of the line, the size of the terms in each coordinate, and the slope of a tangent there."""

    level: float
    worth: float
    level_size: float
    worth_size: float
    slope: float


class Curve:
    """The line for one limit row, counted from 0, with all other limits held. Constants are left out."""

    def __init__(self, pool: ColumnPool, row: int):
        self._pool, self._row = pool, row
        self._held: Mask = np.arange(len(pool.lp.rows) - 1) != row

    @property
    def _noise(self) -> float:
        return 4 * self._pool.accuracy

    def feasible(self) -> bool:
        return self._pool.meets(self._held)

    def touching(self, slope: float) -> Corner:
        """Where a line of this slope touches. Raises `Unbounded` if none does."""
        weights = np.zeros(len(self._held) + 1)
        weights[[0, self._row + 1]] = (0, -1) if slope == inf else (1, -slope)
        totals, sizes = self._pool.best(weights, self._held)
        return Corner(*map(float, (totals[self._row + 1], totals[0], sizes[self._row + 1], sizes[0], slope)))

    def rising(self, tolerance: float, exact_up_to: int) -> tuple[list[Corner], float]:
        """The corners from the least level to the peak, and how far the line may lie above their chords.

        Beyond ``exact_up_to`` corners it stops once that error is within ``tolerance`` of the whole rise.
        """
        last, first = self.touching(0.0), self.touching(inf)
        blur = 0.0
        if not exact_up_to and last.worth > first.worth and last.level > first.level:
            # The points need not be much finer than the line.
            worth, level = max(first.worth_size, last.worth_size), max(first.level_size, last.level_size)
            needed = tolerance / 40 * min((last.worth - first.worth) / worth, (last.level - first.level) / level)
            self._pool.accuracy = max(self._pool.accuracy, min(needed, _COARSEST))
            blur = self._noise * worth * bool(tolerance)
        corners, chords = [first, last], [(-inf, first, last)]
        while chords:
            error = -chords[0][0]
            if error < inf:
                monitor.report(error)
                if len(corners) > exact_up_to and error + blur <= tolerance * (last.worth - first.worth):
                    break
            _, left, right = heapq.heappop(chords)
            if self._same_level(left, right) or self._same_worth(left, right):
                # One end is no better than the other. Its neighbour becomes the end, and must be made exact.
                if left is first and self._same_level(left, right) and right.worth >= left.worth:
                    first = right
                elif right is last and self._same_worth(left, right):
                    last = left
                else:
                    continue
                chords = [(-inf if a is first or b is last else error, a, b) for error, a, b in chords]
                heapq.heapify(chords)
            elif self._bulges(new := self.touching(_slope(left, right)), left, right):
                corners.append(new)
                heapq.heappush(chords, (-inf if left is first else -_room(left, new), left, new))
                heapq.heappush(chords, (-inf if right is last else -_room(new, right), new, right))
        inner = sorted(c for c in corners if first.level < c.level < last.level and first.worth < c.worth < last.worth)
        return self._hull([first, *inner, last] if first is not last else [first]), blur - chords[0][
            0
        ] if chords else blur

    def straight(self, here: Corner) -> tuple[float, float]:
        """The levels between which the line follows the tangent at a point."""
        return self._end(here, -1), self._end(here, 1)

    def _end(self, here: Corner, direction: int) -> float:
        """Tilts the tangent to find a point beyond the end, and then follows chords back to it."""
        unit, far = abs(here.slope) or (here.worth_size or 1) / (here.level_size or 1), None
        for tilt in (1e-2, 1e-4, 10 * _SAME_PRICE):
            try:
                far = self.touching(here.slope - direction * tilt * unit)
                break
            except Unbounded:
                continue
        if far is None:
            return direction * inf
        while direction * (far.level - here.level) > 0 and not self._same_level(here, far):
            if not self._above(here, far, here.slope - direction * _SAME_PRICE * abs(here.slope)):
                return far.level
            nearer = self.touching(_slope(here, far))
            if not self._above(nearer, here, nearer.slope) or direction * (far.level - nearer.level) <= 0:
                break
            far = nearer
        return here.level

    def _hull(self, corners: list[Corner]) -> list[Corner]:
        """Ties can put a point in the middle of a straight piece."""
        kept = corners[:1]
        for corner in corners[1:]:
            while len(kept) > 1 and not self._bulges(kept[-1], kept[-2], corner):
                kept.pop()
            kept.append(corner)
        return [kept[0], *(b for a, b in pairwise(kept) if b.level > a.level)]

    def _bulges(self, point: Corner, left: Corner, right: Corner) -> bool:
        """Whether a point is above a chord, as seen from either end: a huge one would blur it."""
        return any(self._above(point, end, _slope(left, right)) for end in (left, right))

    def _above(self, point: Corner, other: Corner, slope: float) -> bool:
        """Whether a point is above the line of this slope through the other, by more than rounding."""
        size = max(point.worth_size, other.worth_size) + abs(slope) * max(point.level_size, other.level_size)
        return point.worth - other.worth - slope * (point.level - other.level) > self._noise * size

    def _same_level(self, a: Corner, b: Corner) -> bool:
        return abs(a.level - b.level) <= self._noise * max(a.level_size, b.level_size)

    def _same_worth(self, left: Corner, right: Corner) -> bool:
        return right.worth - left.worth <= self._noise * max(left.worth_size, right.worth_size)


def price_range(lp: OccupancyLP, rows: list[int], prices: Floats) -> Floats:
    """For each of these limit rows, the least and the greatest bound at which its price is a slope of the optimum."""
    pool, ranges = ColumnPool(lp), []
    everything = np.ones(len(prices), bool)
    if not pool.meets(everything):
        raise ConvergenceError("float64 is too coarse to vary these limits. Loosen them a little.")
    totals, sizes = pool.best(np.eye(1, len(prices) + 1)[0], everything)
    for row in rows:
        here = Corner(totals[row + 1], totals[0], sizes[row + 1], sizes[0], prices[row])
        limit, constant = lp.rows[row + 1], lp.constants[row + 1]
        low, high = np.add(Curve(pool, row).straight(here), constant)
        idle = limit.side * (prices[row] == 0)
        ranges.append((-inf if idle < 0 else min(low, limit.bound), inf if idle > 0 else max(high, limit.bound)))
    return np.array(ranges)


def _slope(a: Corner, b: Corner) -> float:
    return (b.worth - a.worth) / (b.level - a.level)


def _room(left: Corner, right: Corner) -> float:
    """The height of the triangle between a chord and the tangents at its ends."""
    width, rise = right.level - left.level, right.worth - left.worth
    if width <= 0 or left.slope <= right.slope:
        return 0.0
    share = 1.0 if left.slope == inf else (left.slope - rise / width) / (left.slope - right.slope)
    return max(share * (rise - right.slope * width), 0.0)
