"""Relax, round, repair and fill; and search the core if that leaves too much of a gap."""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.knapsack.core import improve, make_feasible, place_largest
from lpmdp.knapsack.greedy import fill, repair
from lpmdp.knapsack.problem import Assignment, Knapsack, NoAssignment, apportion
from lpmdp.knapsack.relaxation import relax

_GAP = 1e-3  # of the usage at its prices: a loss as if that share of the budgets were left unspent
_WIDE = 10  # times that: a gap for which a few large units may be to blame


def solve_knapsack(knapsack: Knapsack) -> tuple[Assignment, Floats]:
    """An assignment within all bounds, and the relaxation's prices. Raises `NoAssignment` if it finds none."""
    shares, prices = relax(knapsack)
    assignment = apportion(knapsack.units, knapsack.owner, shares)
    if not prices.any() and (knapsack.room_of(assignment) >= 0).all():
        return assignment, prices
    reduced = knapsack.reduced_costs(prices)
    goal = _GAP * float(prices @ np.abs(knapsack.usage) @ (shares * knapsack.mass[knapsack.owner]))
    assignment = repair(knapsack, assignment, prices)
    if (knapsack.room_of(assignment) < 0).any():
        assignment = make_feasible(knapsack, assignment, reduced, goal)

    def gap(found: Assignment) -> float:
        return float(knapsack.masses_of(found) @ reduced[found.option] + prices @ knapsack.room_of(found))

    def polished(found: Assignment) -> Assignment:
        found = fill(knapsack, found, prices)
        if gap(found) <= goal:
            return found
        return fill(knapsack, improve(knapsack, found, reduced, gap(found), goal), prices)

    assignment = polished(assignment)
    if gap(assignment) > _WIDE * goal and (placed := place_largest(knapsack, assignment, prices, goal)):
        other = _completed(knapsack, placed)
        if other and (knapsack.room_of(other) >= 0).all():
            assignment = min(assignment, polished(other), key=gap)
    return assignment, prices


def _completed(knapsack: Knapsack, placed: Assignment) -> Assignment | None:
    """With the other units rounded from their own relaxation. It may break a bound."""
    left, rows, options = knapsack.without(placed)
    try:
        shares, prices = relax(left)
    except NoAssignment:
        return None
    row, option, count = repair(left, apportion(left.units, left.owner, shares), prices)
    return Assignment(*map(np.append, placed, (rows[row], options[option], count)))
