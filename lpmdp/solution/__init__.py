"""The results that users hold."""

from lpmdp.solution.parts import LimitResult, Stats
from lpmdp.solution.result import Solution

__all__ = ["LimitResult", "Solution", "Stats"]
