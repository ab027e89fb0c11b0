"""The Lagrangian relaxation of a node, for a question with one limit.

At any price, the best policy for the reward less the priced use gives a bound, and is itself deterministic. Kelley's
cutting-plane method finds the best price from two such policies, one on each side of the limit. That bound is the
LP's. But the search for it stops early, and so the two policies differ at every point that is nearly tied. Branching on
the weightiest of those takes far fewer nodes than branching on the one point at which the LP randomises.
"""

from abc import ABC, abstractmethod
from math import inf
from typing import Any, NamedTuple

from lpmdp import monitor
from lpmdp.arrays import Ints, Mask
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.integer.branch_and_bound import Node
from lpmdp.integer.incumbent import Incumbent
from lpmdp.lp.whole import typical_size
from lpmdp.model.periods import distinct
from lpmdp.tolerances import EPSILON, LIMIT, TERMS

_PRICE_STEPS = (0.01, 0.06, 0.36)  # relative changes to the parent's price, tried in turn to get across the limit
_PRICE_ACCURACY = 0.05  # the price is good enough once a better one could close only this share of the gap
_MOST_PRICES = 60  # for one node. Kelley's method ends long before, unless rounding makes it cycle


class Priced(NamedTuple):
    """The best allowed policy for a weighted reward.

    Attributes
    ----------
    most
        A bound on that reward for every allowed policy, which allows for rounding.
    objective, use
        Estimates of this policy's totals.
    details
        Whatever the relaxation that made it needs for branching.
    """

    choice: Ints
    most: float
    objective: float
    use: float
    details: Any


class Column(NamedTuple):
    """A `Priced` policy with the objective's constant, its use less the limit, and the bound that its price gives."""

    choice: Ints
    objective: float
    excess: float
    details: Any
    price: float
    bound: float


class Bracket(NamedTuple):
    """The column with the least bound, and the last ones under and over the limit. A missing one is ``best`` too."""

    best: Column
    under: Column
    over: Column


class LagrangianRelaxation(ABC):
    """The limit is multiplied by ``sign``, so that it is a ceiling or an equality.

    Attributes
    ----------
    rewards
        A row for the objective and one for the use, over the decisions.
    rounding
        The error of one backup, relative to the size of its terms.
    """

    def __init__(self, lp: OccupancyLP, incumbent: Incumbent):
        self.incumbent, self.decisions = incumbent, incumbent.decisions
        limit = lp.rows[1]
        self.sign, self._is_equality = limit.side or 1, limit.side == 0
        self.rewards = lp.coefficients().toarray() * [[1], [self.sign]]
        widest = max(dynamics.widths().max() for dynamics in distinct(lp.reduction.dynamics))
        self.rounding = float(widest + 4) * EPSILON
        self._constant, self._level = float(lp.constants[0]), float(self.sign * (limit.bound - lp.constants[1]))
        self._slack = LIMIT * abs(limit.bound) or TERMS * typical_size(self.rewards[1])

    @abstractmethod
    def solve(self, node: Node) -> tuple[Node, int] | None:
        """As for `Relaxation`."""

    @abstractmethod
    def best_policy(self, allowed: Mask, weight: float, price: float) -> Priced:
        """Maximises ``weight * objective - price * use``."""

    def bracket(self, node: Node) -> Bracket | None:
        """Searches for the best price from the node's own. ``None`` if the node is pruned."""
        incumbent, allowed, steps = self.incumbent, node.allowed, iter(_PRICE_STEPS if node.price else ())
        best = column = self.column(allowed, 1.0, node.price)
        under = over = None
        for _ in range(_MOST_PRICES):
            best = column if column.bound < best.bound else best
            if incumbent.prunes(min(node.bound, best.bound)):
                return None
            under, over = (under, column) if column.excess > 0 else (column, over)
            if under is not None and over is not None:
                price = (over.objective - under.objective) / (over.excess - under.excess)
                price = price if self._is_equality else max(price, 0.0)
                mixed = under.objective - price * under.excess
                gap = best.bound - max(incumbent.cutoff, min(under.objective, over.objective))
                if best.bound - mixed <= _PRICE_ACCURACY * gap or price == column.price:
                    break
                column = self.column(allowed, 1.0, price)
                continue
            direction = 1.0 if under is None else -1.0
            if (step := next(steps, None)) is not None:
                column = self.column(allowed, 1.0, column.price + direction * step * abs(column.price))
            elif direction < 0 and not self._is_equality and column.price != 0:
                column = self.column(allowed, 1.0, 0.0)
            elif (direction > 0 or self._is_equality) and abs(column.price) < inf:
                column = self.column(allowed, 0.0, direction)
            else:
                break
        return Bracket(best, under or best, over or best)

    def decision(self, bracket: Bracket, point: int, allowed: Mask) -> int:
        """The decision to branch on at this point: that of the column nearer to the limit, if it is still allowed."""
        nearer = bracket.under if -bracket.under.excess < bracket.over.excess else bracket.over
        first = self.decisions.firsts[point]
        return int(nearer.choice[point] if allowed[nearer.choice[point]] else first + allowed[first:].argmax())

    def column(self, allowed: Mask, weight: float, price: float) -> Column:
        """`best_policy`, which is offered to the incumbent if it seems better.

        A ``weight`` of 0 on the objective stands for an infinite price, which can only show infeasibility.
        """
        monitor.check()
        choice, most, objective, use, details = self.best_policy(allowed, weight, price)
        objective, excess, incumbent = objective + self._constant, use - self._level, self.incumbent
        meets = (abs(excess) if self._is_equality else excess) <= self._slack
        if meets and objective > incumbent.value + TERMS * incumbent.size:
            incumbent.offer(choice)
        bound = most + price * self._level + abs(price) * self._slack
        bound += self.rounding * (abs(most) + abs(price * self._level))
        if weight == 0:
            price, bound = price * inf, -inf if bound < 0 else inf
        bound = bound + self._constant if bound < inf else inf  # NaN is no bound
        return Column(choice, objective, excess, details, price, bound)
