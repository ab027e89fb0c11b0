"""Floats with rounding noise, such as those of ``np.arange(0, 1, 0.1)``, as people type and read them."""

from collections.abc import Iterable
from math import floor, isfinite, log10
from typing import Any

import numpy as np

NEAR = 1e-9  # share of the least gap between two values by which a computed one may miss, as 0.1 + 0.2 misses 0.3
_DIGITS = 9  # of the largest value, that a person may have meant
_NOISE = 1e-12  # share of the largest value


class FloatGrid:
    """The finite floats among some values."""

    def __init__(self, values: Iterable[Any]):
        floats = () if isinstance(values, range) else (v for v in values if isinstance(v, float) and isfinite(v))
        self._points = np.unique(np.fromiter(floats, float))
        with np.errstate(over="ignore"):
            self._slack = NEAR * float(np.diff(self._points).min(initial=1.0))
        self._largest = float(np.abs(self._points).max(initial=0))

    def snapped(self, value: Any) -> Any:
        """The point that a number misses only by rounding. Anything else stays as it is.

        Examples
        --------
        >>> grid = FloatGrid(np.arange(0, 1, 0.1).tolist())
        >>> grid.snapped(0.3), grid.snapped(0.31), grid.tidy(0.1 + 0.2)
        (0.30000000000000004, 0.31, 0.3)
        """
        if not (len(self._points) and isinstance(value, int | float) and abs(value) <= self._largest + 1):
            return value
        point = float(self._points[self._points[:-1].searchsorted(value - self._slack)])
        return point if abs(point - value) <= self._slack else value

    def tidy(self, value: Any) -> Any:
        """A point without its noise, which `snapped` takes back. Points that differ only by noise keep it."""
        if not (isinstance(value, float) and self._largest):
            return value
        short = round(value, _DIGITS - 1 - floor(log10(self._largest))) + 0.0
        return short if abs(short - value) <= min(self._slack, _NOISE * self._largest) else value
