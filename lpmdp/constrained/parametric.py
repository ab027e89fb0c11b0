"""Parametric LP: the optimum as a function of one limit's bound, which is concave and piecewise linear.

The corners are found by dichotomic search, also called the sandwich algorithm. Between two known points, the best
policy at the slope of their chord either gives a new corner or shows that there is none. By concavity the curve lies
above the chords and below the tangents, which bounds the error if the search stops early.
"""

import heapq
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Mask
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.constrained.dantzig_wolfe import GAP_SHARE, DantzigWolfe
from lpmdp.constrained.master import Problem
from lpmdp.constrained.phase_one import can_meet
from lpmdp.errors import ConvergenceError
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.lp.result import Stop, Unbounded
from lpmdp.tolerances import LIMIT, TERMS

_COARSEST = 1e-7  # the loosest relative accuracy to which a point is solved
_POINTS_COMPARED = 4  # a test against a chord adds up the errors of two coordinates of two points
_SAME_PRICE = 1e-8  # slopes this close count as equal: a certified price is a slope only to about the default tolerance
_TILTS = (1e-2, 1e-4, 1e-7)  # relative changes of a slope, tried in turn while a ray makes the tilted problem unbounded


class Corner(NamedTuple):
    """A point of the curve, the size of the terms in each coordinate, and the slope of a tangent there."""

    level: float
    objective: float
    level_size: float
    objective_size: float
    slope: float


def best_totals(pool: ColumnPool, problem: Problem, accuracy: float) -> tuple[Floats, Floats]:
    """Each row's total at the problem's optimum, and the size of its terms. They are not certified.

    The limits that are not elastic must have passed phase I. Raises `Unbounded` if there is no optimum.
    """
    if not problem.held.any():
        column, _ = pool.add_best(problem.weights, accuracy)
        if column.ray is not None:
            raise Unbounded
        return column.totals, column.sizes
    search = DantzigWolfe(pool, problem)
    solution, stop = search.run(accuracy)
    if stop is Stop.ROUNDS:
        raise ConvergenceError(f"Trading these limits off takes over {search.most_rounds:,} rounds. Use fewer limits.")
    if solution is None:
        raise ConvergenceError("float64 is too coarse to trade these limits off. Loosen them a little.")
    return solution.totals, solution.sizes


def finest_accuracy(lp: OccupancyLP) -> float:
    """The relative accuracy of an uncertified point: rounding error, or on a large model well within `LIMIT`."""
    return TERMS if lp.pricing.exact_is_cheap else LIMIT / _POINTS_COMPARED


class Curve:
    """The curve for one limit row, counted from 0, with all other limits held. The rows' constants are left out."""

    def __init__(self, pool: ColumnPool, row: int):
        self._pool, self._row = pool, row
        lp = pool.lp
        self._held: Mask = np.arange(len(lp.rows) - 1) != row
        self._accuracy = finest_accuracy(lp)

    @property
    def _noise(self) -> float:
        return _POINTS_COMPARED * self._accuracy

    def feasible(self) -> bool:
        return can_meet(self._pool, self._held)

    def tangent_point(self, slope: float) -> Corner:
        """The point at which a tangent has this slope. Raises `Unbounded` if there is none."""
        weights = np.zeros(len(self._held) + 1)
        weights[[0, self._row + 1]] = (0, -1) if slope == inf else (1, -slope)
        totals, sizes = best_totals(self._pool, Problem(weights, self._held), self._accuracy)
        return Corner(*map(float, (totals[self._row + 1], totals[0], sizes[self._row + 1], sizes[0], slope)))

    def corners(self, tolerance: float, exact_up_to: int) -> tuple[list[Corner], float]:
        """The corners from the least level to the peak, and how far the curve may lie above their chords.

        Beyond ``exact_up_to`` corners it stops once that error is within ``tolerance`` of the whole rise.
        """
        last, first = self.tangent_point(0.0), self.tangent_point(inf)
        point_error = 0.0
        if not exact_up_to and last.objective > first.objective and last.level > first.level:
            # The points need not be much more accurate than the curve.
            objective_size = max(first.objective_size, last.objective_size)
            level_size = max(first.level_size, last.level_size)
            relative_span = min(
                (last.objective - first.objective) / objective_size, (last.level - first.level) / level_size
            )
            needed = GAP_SHARE * tolerance / _POINTS_COMPARED * relative_span
            self._accuracy = max(self._accuracy, min(needed, _COARSEST))
            self._pool.precision = max(self._pool.precision, GAP_SHARE**2 * self._accuracy)
            point_error = self._noise * objective_size if tolerance else 0.0
        corners = [first, last]
        chords = [(-inf, first, last)]  # a heap, with the largest possible error first
        while chords:
            error = -chords[0][0]
            if error < inf:
                monitor.report(error)
                if len(corners) > exact_up_to and error + point_error <= tolerance * (last.objective - first.objective):
                    break
            _, left, right = heapq.heappop(chords)
            if self._same_level(left, right) or self._same_objective(left, right):
                # An end of the curve that its neighbour dominates is replaced by it. Chords at an end come first,
                # whatever the tolerance, so that the ends are exact.
                if left is first and self._same_level(left, right) and right.objective >= left.objective:
                    first = right
                elif right is last and self._same_objective(left, right):
                    last = left
                else:
                    continue
                chords = [(-inf if a is first or b is last else error, a, b) for error, a, b in chords]
                heapq.heapify(chords)
            elif self._above_chord(new := self.tangent_point(_slope(left, right)), left, right):
                corners.append(new)
                heapq.heappush(chords, (-inf if left is first else -_chord_error(left, new), left, new))
                heapq.heappush(chords, (-inf if right is last else -_chord_error(new, right), new, right))
        inner = sorted(
            c for c in corners if first.level < c.level < last.level and first.objective < c.objective < last.objective
        )
        hull = self._hull([first, *inner, last] if first is not last else [first])
        return hull, (point_error - chords[0][0] if chords else point_error)

    def linear_piece(self, here: Corner) -> tuple[float, float]:
        """The levels between which the curve coincides with the tangent at a point."""
        return self._end(here, -1), self._end(here, 1)

    def _end(self, here: Corner, direction: int) -> float:
        """One end of that linear piece. Tilts the tangent to find a point beyond it, then follows chords back."""
        unit = abs(here.slope) or (here.objective_size or 1) / (here.level_size or 1)
        far = None
        for tilt in _TILTS:
            try:
                far = self.tangent_point(here.slope - direction * tilt * unit)
                break
            except Unbounded:
                continue
        if far is None:
            return direction * inf
        while direction * (far.level - here.level) > 0 and not self._same_level(here, far):
            if not self._above(here, far, here.slope - direction * _SAME_PRICE * abs(here.slope)):
                return far.level
            nearer = self.tangent_point(_slope(here, far))
            if not self._above(nearer, here, nearer.slope) or direction * (far.level - nearer.level) <= 0:
                break
            far = nearer
        return here.level

    def _hull(self, corners: list[Corner]) -> list[Corner]:
        """The corners of the concave hull. Ties can put a point in the middle of a linear piece."""
        kept = corners[:1]
        for corner in corners[1:]:
            while len(kept) > 1 and not self._above_chord(kept[-1], kept[-2], corner):
                kept.pop()
            kept.append(corner)
        return [kept[0], *(b for a, b in pairwise(kept) if b.level > a.level)]

    def _above_chord(self, point: Corner, left: Corner, right: Corner) -> bool:
        """Whether a point is above a chord. It is measured from both ends, as a huge end would hide it in rounding."""
        return any(self._above(point, end, _slope(left, right)) for end in (left, right))

    def _above(self, point: Corner, other: Corner, slope: float) -> bool:
        """Whether a point is above the line of this slope through the other, by more than rounding."""
        size = max(point.objective_size, other.objective_size) + abs(slope) * max(point.level_size, other.level_size)
        return point.objective - other.objective - slope * (point.level - other.level) > self._noise * size

    def _same_level(self, a: Corner, b: Corner) -> bool:
        return abs(a.level - b.level) <= self._noise * max(a.level_size, b.level_size)

    def _same_objective(self, left: Corner, right: Corner) -> bool:
        return right.objective - left.objective <= self._noise * max(left.objective_size, right.objective_size)


def price_range(lp: OccupancyLP, rows: list[int], prices: Floats) -> Floats:
    """Right-hand-side ranging: for each limit row, the least and greatest bound at which its price stays valid."""
    pool, ranges = ColumnPool(lp, proven=True), []
    everything = np.ones(len(prices), bool)
    if not can_meet(pool, everything):
        raise ConvergenceError("float64 is too coarse to vary these limits. Loosen them a little.")
    totals, sizes = best_totals(pool, Problem(np.eye(1, len(prices) + 1)[0], everything), finest_accuracy(lp))
    for row in rows:
        here = Corner(totals[row + 1], totals[0], sizes[row + 1], sizes[0], prices[row])
        limit, constant = lp.rows[row + 1], lp.constants[row + 1]
        curve = Curve(pool, row)
        curve.feasible()  # the columns that met the other limits may have been dropped since
        low, high = np.add(curve.linear_piece(here), constant)
        slack_side = limit.side if prices[row] == 0 else 0  # a limit with no price can be loosened without end
        low = -inf if slack_side < 0 else min(low, limit.bound)
        high = inf if slack_side > 0 else max(high, limit.bound)
        ranges.append((low, high))
    return np.array(ranges)


def _slope(a: Corner, b: Corner) -> float:
    return (b.objective - a.objective) / (b.level - a.level)


def _chord_error(left: Corner, right: Corner) -> float:
    """The height of the triangle between a chord and the tangents at its ends."""
    width, rise = right.level - left.level, right.objective - left.objective
    if width <= 0 or left.slope <= right.slope:
        return 0.0
    share = 1.0 if left.slope == inf else (left.slope - rise / width) / (left.slope - right.slope)
    return max(share * (rise - right.slope * width), 0.0)
