"""How rewards add up over time. Each criterion states its own mathematics, and nothing else names it."""

from lpmdp.criteria.average import Average
from lpmdp.criteria.base import Criterion
from lpmdp.criteria.discounted import Discounted
from lpmdp.criteria.horizon import Horizon
from lpmdp.criteria.total import Total

__all__ = ["Average", "Criterion", "Discounted", "Horizon", "Total"]
