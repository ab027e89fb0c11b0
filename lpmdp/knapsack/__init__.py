"""The multiple-choice knapsack problem with several rows: one option for each unit, within shared bounds."""

from lpmdp.knapsack.problem import Assignment, Knapsack, NoAssignment
from lpmdp.knapsack.solving import solve_knapsack

__all__ = ["Assignment", "Knapsack", "NoAssignment", "solve_knapsack"]
