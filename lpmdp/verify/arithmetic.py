"""The two kinds of number that the checker runs on: float64, and exact fractions in arrays of objects.

Every allowance for rounding is a multiple of ``epsilon``, so in fractions it vanishes. Code that serves both writes its
constants as integers, since one float would turn a fraction into a float.
"""

from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Ints
from lpmdp.tolerances import EPSILON, UNDERFLOW

Numbers: TypeAlias = Any
"""An array of floats or of fractions, or one such number for all entries."""

_KEPT_BITS = 128  # far beyond float64, and still only a few machine words


class Arithmetic:
    """IEEE float64. One operation errs by at most ``epsilon / 2`` of its result, unless it underflows."""

    exact = False
    epsilon: Any = EPSILON
    underflow: Any = UNDERFLOW
    smallest: Any = 2.0**-1070
    """More than a product can lose by underflow."""
    truncation: Any = 0
    """The relative error of `shortened`."""

    def number(self, number: Any) -> Any:
        return float(number)

    def numbers(self, array: NDArray[Any]) -> Numbers:
        return np.asarray(array, float)

    def zeros(self, length: int) -> Numbers:
        return np.zeros(length)

    def add_up(self, groups: Ints, amounts: Numbers, count: int) -> Numbers:
        """The sum of the amounts in each group."""
        return np.bincount(groups, amounts, count).astype(float, copy=False)

    def add_up_closely(self, groups: Ints, amounts: Numbers, count: int) -> Numbers:
        """`add_up` for amounts that are not negative, to within ``epsilon`` of each sum however many they are.

        Each amount is split into a multiple of one power of two, and a remainder. The multiples add up exactly.
        """
        splitter = np.ldexp(4.0, np.frexp(self.add_up(groups, amounts, count))[1])[groups]
        multiples = (amounts + splitter) - splitter
        return self.add_up(groups, multiples, count) + self.add_up(groups, amounts - multiples, count)

    def shortened(self, array: Numbers) -> Numbers:
        """The numbers with a bounded count of digits, for a recursion in which they would otherwise grow."""
        return array


class Exact(Arithmetic):
    """Fractions. An infinity stays a float, which compares and adds as it should."""

    exact = True
    epsilon = underflow = smallest = Fraction(0)
    truncation = Fraction(4, 2**_KEPT_BITS)

    def number(self, number: Any) -> Any:
        return Fraction(number) if abs(number) < np.inf else number

    def numbers(self, array: NDArray[Any]) -> Numbers:
        return np.frompyfunc(self.number, 1, 1)(np.asarray(array, float))

    def zeros(self, length: int) -> Numbers:
        return np.full(length, Fraction(0), object)

    def add_up(self, groups: Ints, amounts: Numbers, count: int) -> Numbers:
        sums = self.zeros(count)
        np.add.at(sums, groups, amounts)
        return sums

    def add_up_closely(self, groups: Ints, amounts: Numbers, count: int) -> Numbers:
        return self.add_up(groups, amounts, count)

    def shortened(self, array: Numbers) -> Numbers:
        return np.frompyfunc(_truncated, 1, 1)(array)


def _truncated(number: Fraction | float) -> Fraction | float:
    if isinstance(number, float):
        return number
    unit = Fraction(2) ** (number.numerator.bit_length() - number.denominator.bit_length() - _KEPT_BITS)
    return number // unit * unit


def two_sum(first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
    """Knuth's error-free addition: the rounded sum, and exactly what the rounding lost."""
    total = first + second
    share = total - first
    return total, (first - (total - share)) + (second - share)
