"""Each criterion as an occupancy LP and a dynamic program."""

from functools import cache
from importlib import import_module
from typing import Any

from lpmdp.criteria import Average, Criterion, Discounted, Horizon, Total
from lpmdp.formulations.formulation import Formulation


def formulation_of(criterion: Criterion) -> Formulation[Any]:
    name = next(kind.__name__ for kind in (Discounted, Horizon, Total, Average) if isinstance(criterion, kind))
    formulation: Formulation[Any] = _imported(name)(criterion)
    return formulation


@cache
def _imported(name: str) -> Any:
    """A formulation's class. It is imported on first use, so that a program loads only the solvers that it needs."""
    return getattr(import_module(f"{__name__}.{name.lower()}"), f"{name}Formulation")
