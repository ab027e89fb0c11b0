"""Continuous time. A model keeps its jump chain, which says what the next event is, and how soon that comes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.pickling import Picklable

TIME = "time"


@dataclass(frozen=True, eq=False)
class ContinuousTime(Picklable):
    """What a model with rates has beside its jump chain. Each array has an entry for each pair.

    Attributes
    ----------
    rates
        The total rate of its events. Where that is 0, the policy decides again at a rate of 1.
    lumps
        For each metric that events pay, the mean of what the next one does.
    accruals
        For each metric that accrues, how much per unit of time.
    """

    rates: Floats
    lumps: Mapping[str, Floats] = field(default_factory=dict)
    accruals: Mapping[str, Floats] = field(default_factory=dict)

    @cached_property
    def decision_rates(self) -> Floats:
        return frozen(np.where(self.rates > 0, self.rates, 1.0))

    @cached_property
    def durations(self) -> Floats:
        """The mean time until the next decision."""
        return frozen(1 / self.decision_rates)

    def per_decision(self, name: str) -> Floats:
        """What a metric adds up to from one decision to the next, on average."""
        earned: Floats = self.lumps.get(name, 0.0) + self.accruals.get(name, 0.0) * self.durations
        return earned
