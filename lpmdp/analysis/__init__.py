"""Tools for designing policies and for verifying other answers."""

from lpmdp.analysis.curve import Frontier, frontier
from lpmdp.analysis.grading import check
from lpmdp.analysis.program import Program, formulate
from lpmdp.analysis.report import Mistake, Report
from lpmdp.analysis.simulation import simulate
from lpmdp.analysis.trajectories import Trajectories
from lpmdp.analysis.witnesses import CrossCheck, Witness, cross_check

__all__ = [
    "CrossCheck",
    "Frontier",
    "Mistake",
    "Program",
    "Report",
    "Trajectories",
    "Witness",
    "check",
    "cross_check",
    "formulate",
    "frontier",
    "simulate",
]
