"""Pictures of results. Each function takes a result and an optional matplotlib Axes, and returns the Axes."""

from lpmdp.plot.curves import belief, convergence, frontier
from lpmdp.plot.figures import overview, save
from lpmdp.plot.fleets import by_period, condition, fleet
from lpmdp.plot.states import occupancy, policy, values

__all__ = [
    "belief",
    "by_period",
    "condition",
    "convergence",
    "fleet",
    "frontier",
    "occupancy",
    "overview",
    "policy",
    "save",
    "values",
]
