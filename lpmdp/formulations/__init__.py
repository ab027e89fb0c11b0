"""Each criterion as an occupancy LP and a dynamic program."""

from typing import Any

from lpmdp.criteria import Average, Criterion, Discounted, Horizon, Total
from lpmdp.formulations.average import AverageFormulation
from lpmdp.formulations.discounted import DiscountedFormulation
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.horizon import HorizonFormulation
from lpmdp.formulations.total import TotalFormulation


def formulation_of(criterion: Criterion) -> Formulation[Any]:
    if isinstance(criterion, Discounted):
        return DiscountedFormulation(criterion)
    if isinstance(criterion, Horizon):
        return HorizonFormulation(criterion)
    if isinstance(criterion, Total):
        return TotalFormulation(criterion)
    assert isinstance(criterion, Average)
    return AverageFormulation(criterion)
