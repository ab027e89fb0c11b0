"""The calls that users make: they choose a method, run it, and have its answer certified."""

from lpmdp.driver.evaluating import evaluate
from lpmdp.driver.solving import solve

__all__ = ["evaluate", "solve"]
