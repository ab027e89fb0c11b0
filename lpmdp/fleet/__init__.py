"""A fleet's plan: the certified bound, the allocation of actions to units, and runs of that rule."""

from lpmdp.fleet.plan import FleetPlan
from lpmdp.fleet.runs import FleetRuns

__all__ = ["FleetPlan", "FleetRuns"]
