"""The optimality criteria. Each supplies its occupancy LP, its policy evaluator and its error bounds."""

from lpmdp.formulations.average import Average
from lpmdp.formulations.criterion import Criterion
from lpmdp.formulations.discounted import Discounted
from lpmdp.formulations.horizon import Horizon
from lpmdp.formulations.total import Total

__all__ = ["Average", "Criterion", "Discounted", "Horizon", "Total"]
