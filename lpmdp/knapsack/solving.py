"""Relax, round, repair and fill; and search the core if that leaves too much of a gap."""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.knapsack.core import improve, make_feasible
from lpmdp.knapsack.greedy import fill, repair
from lpmdp.knapsack.problem import Assignment, Knapsack, apportion
from lpmdp.knapsack.relaxation import relax

_GAP = 1e-3  # of the usage at its prices: a loss as if that share of the budgets were left unspent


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
    assignment = fill(knapsack, assignment, prices)
    gap = float(knapsack.masses_of(assignment) @ reduced[assignment.option] + prices @ knapsack.room_of(assignment))
    return (improve(knapsack, assignment, reduced, gap, goal) if gap > goal else assignment), prices
