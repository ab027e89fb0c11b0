"""What simulated results share."""

from abc import abstractmethod

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.quantities import Objective, Quantity, Ratio
from lpmdp.solution.printed import Printed


class Samples(Printed):
    """Independent episodes, each with a total of every quantity."""

    @abstractmethod
    def totals(self, quantity: Quantity | str) -> Floats: ...

    def mean(self, quantity: Objective) -> float:
        """The mean of `totals`, or for a ratio that of the two means. It is NaN if the denominator is 0."""
        if isinstance(quantity, Ratio):
            return self.mean(quantity.numerator) / (self.mean(quantity.denominator) or np.nan)
        return float(self.totals(quantity).mean())

    def standard_error(self, quantity: Objective) -> float:
        """That of `mean`, for a ratio by the delta method. One episode gives NaN."""
        if isinstance(quantity, Ratio):
            excess = self.totals(quantity.numerator) - self.mean(quantity) * self.totals(quantity.denominator)
            return standard_error(excess) / (abs(self.mean(quantity.denominator)) or np.nan)
        return standard_error(self.totals(quantity))


def standard_error(totals: Floats) -> float:
    """That of their mean."""
    return float(totals.std(ddof=1) / np.sqrt(len(totals))) if len(totals) > 1 else float("nan")
