"""The optimality criteria. Each supplies its occupancy LP, its policy evaluator and its error bounds."""

from lpmdp.criteria.average import Average
from lpmdp.criteria.criterion import Criterion
from lpmdp.criteria.discounted import Discounted
from lpmdp.criteria.horizon import Horizon
from lpmdp.criteria.total import Total

__all__ = ["Average", "Criterion", "Discounted", "Horizon", "Total"]
