"""Partial observation: belief filtering, and solving with bounds on both sides."""

from lpmdp.pomdp.model import POMDP
from lpmdp.pomdp.tracking import History

__all__ = ["POMDP", "History"]
