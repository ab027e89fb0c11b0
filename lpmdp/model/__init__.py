"""Models, and the ways to build them in Python."""

from lpmdp.model.mdp import MDP
from lpmdp.model.metrics import by_period

__all__ = ["MDP", "by_period"]
