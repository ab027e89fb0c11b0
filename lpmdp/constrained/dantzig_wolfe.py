"""Dantzig-Wolfe decomposition with dual smoothing (Wentges): the column generation loop.

Every flow is a convex combination of deterministic policies' flows, plus extreme rays. The restricted master optimises
over the columns found so far, and its duals are prices ``p`` for the limits ``C z <= d``. Pricing solves the
MDP with reward ``r - p C``, which gives the next column and the Lagrangian bound ``L(p) = max (r - p C) z + p d``. The
optimum lies between the master's value and the least ``L(p)``, and columns are added until the two meet.

One rule sets the accuracy: **pricing may err by `GAP_SHARE` of the present gap.** ``L(p)`` is then only an estimate, so
before the loop stops on it, it is computed again if it was less accurate than the gap that is sought.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.constrained.column import Column
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.constrained.master import MasterSolution, Problem
from lpmdp.lp.result import Stop

GAP_SHARE = 0.1
"""The share of a gap that counts as small: what pricing may err by, and the least that a useful column gains."""

_SMOOTHING = 0.6  # the least weight of the best prices so far, which damps the oscillation of the master's
_ROUNDS_PER_ROW = 1000  # only a guard against running for ever: hard questions take about 100 rounds for each row


class Centre(NamedTuple):
    """The stability centre: the prices with the least Lagrangian bound so far, that bound, and its relative error."""

    prices: Floats
    bound: float = inf
    accuracy: float = 0.0


class Result(NamedTuple):
    """The master's last solution, if it had one, and why the loop stopped there."""

    solution: MasterSolution | None
    stop: Stop


class DantzigWolfe:
    """Solves one problem over a pool of columns.

    Attributes
    ----------
    size
        The size of the objective's terms, which gaps are relative to. It is 0 until the first pricing.
    """

    def __init__(self, pool: ColumnPool, problem: Problem, reported: bool = False):
        self.pool, self.problem, self._reported = pool, problem, reported
        no_prices = np.zeros(len(problem.held))
        self.centre = Centre(no_prices, inf if problem.weights.any() else 0.0)
        self.size = 0.0
        self.most_rounds = _ROUNDS_PER_ROW * len(problem.weights)

    def run(self, target: float, decided: Callable[[MasterSolution], bool] | None = None) -> Result:
        """Adds columns until the relative gap is within ``target``, or the master's solution has ``decided`` enough.

        The limits that are not elastic must have passed phase I. Raises `Unbounded` if the master is.
        """
        pool = self.pool
        pool.ensure_policies()
        finest = GAP_SHARE * target
        full_smoothing = max(_SMOOTHING, 1 - 1 / np.sqrt(np.count_nonzero(self.problem.held) or 1))
        smoothing = full_smoothing
        solution = None
        for _ in range(self.most_rounds):
            centre = self.centre
            latest = pool.master.solve(self.problem, centre.prices if solution is None else solution.prices)
            if latest is None:
                return Result(solution, Stop.PRECISION)
            solution, self.size = latest, latest.size
            gap = centre.bound - solution.value
            if self._reported and gap < inf:
                monitor.report(abs(gap))
            monitor.check()
            if decided is not None and decided(solution):
                return Result(solution, Stop.CONVERGED)
            if self.centre is not centre:
                continue
            if gap <= target * solution.size:
                if centre.accuracy <= max(target, pool.precision):
                    return Result(solution, Stop.CONVERGED)
                self.recentre(centre.prices, target)
                continue

            accuracy = GAP_SHARE * (gap / solution.size if gap < solution.size else 1.0)
            smoothing = smoothing if centre.bound < inf else 0.0
            column, new = self.price(solution.prices + smoothing * (centre.prices - solution.prices), accuracy)
            if not new and not smoothing and (pool.exact or not self.price(solution.prices, finest)[1]):
                return Result(solution, Stop.PRECISION if self.gap(solution) > target else Stop.CONVERGED)
            # After a mispricing, where the column does little at the master's own prices, price at those next.
            useful = new and self.lagrangian(column, solution.prices) > solution.value + GAP_SHARE * gap
            smoothing = full_smoothing if useful else 0.0
        return Result(solution, Stop.ROUNDS)

    def price(self, prices: Floats, accuracy: float) -> tuple[Column, bool]:
        """Adds the best column at these prices, and moves the centre there if its bound is the least so far.

        ``accuracy`` is relative to the objective. Returns the column, and whether it is new.
        """
        pool = self.pool
        column, new = pool.add_best(*self.pricing_problem(prices, accuracy))
        bound = self.lagrangian(column, prices)
        if bound < self.centre.bound:
            self.centre = Centre(prices, bound, max(0.0 if pool.exact else accuracy, pool.precision))
        if not self.size and bound < inf:
            self.size = float(np.abs(self.problem.weights) @ column.sizes)
        return column, new

    def recentre(self, prices: Floats, accuracy: float) -> None:
        """Forgets the bound so far, and takes that of these prices."""
        self.centre = Centre(prices)
        self.price(prices, accuracy)

    def gap(self, solution: MasterSolution) -> float:
        """The distance from a solution to the least bound so far, relative to the size of its terms."""
        gap = self.centre.bound - solution.value
        return gap / solution.size if solution.size else inf if gap > 0 else 0.0

    def pricing_problem(self, prices: Floats, accuracy: float) -> tuple[Floats, float]:
        """The rows' weights in the pricing problem, and the accuracy there that gives ``accuracy`` in the objective.

        The priced reward may be far larger than the objective, and then needs a finer relative accuracy.
        """
        priced_levels = float(np.abs(prices * self.pool.master.limits.levels).sum())
        share = self.size / (self.size + priced_levels) if priced_levels else 1.0
        return self.problem.weights - np.append(0.0, prices), accuracy * share

    def lagrangian(self, column: Column, prices: Floats) -> float:
        """The column's objective less the price of its excess. For a ray it is infinite."""
        if column.ray is not None:
            return inf
        master, problem, totals = self.pool.master, self.problem, column.totals
        firm_prices = prices if problem.elastic is None else prices * ~problem.elastic
        allowed = master.relaxation * np.abs(firm_prices * master.limits.bounds).sum()
        return float(problem.weights @ totals - prices @ (totals[1:] - master.limits.levels) + allowed)
