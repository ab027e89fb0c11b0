"""Partial observation: belief filtering, and solving with bounds on both sides."""

from lpmdp.pomdp.model import POMDP
from lpmdp.pomdp.policy import BeliefPolicy, Controller
from lpmdp.pomdp.simulation import Episodes, simulate
from lpmdp.pomdp.solution import BeliefSolution
from lpmdp.pomdp.solver import solve, value_function
from lpmdp.pomdp.tracking import History

__all__ = [
    "POMDP",
    "BeliefPolicy",
    "BeliefSolution",
    "Controller",
    "Episodes",
    "History",
    "simulate",
    "solve",
    "value_function",
]
