"""The parametric simplex method in ever longer decimals, and at last in fractions, for what float64 cannot prove.

Without interest, a policy may have several recurrent classes, or tie in its bias. A tiny interest then stands for the
limit. By Cramer's rule each breakpoint is a ratio of two polynomials in the interest, whose coefficients are whole
numbers below some ``B``. At an interest of ``1e-340 / B`` it therefore rounds to the same float as its limit does, be
that finite, 0 or infinite.
"""

from collections.abc import Iterator
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from fractions import Fraction
from math import ceil, inf, log10

import numpy as np

from lpmdp.indices.arm import Arm
from lpmdp.indices.intervals import Intervals
from lpmdp.indices.precise_slacks import Number, PreciseArm, SeveralClasses, Slacks
from lpmdp.tolerances import CANCELLED

_DIGITS = 57, 228, 912
_FLOAT_DIGITS = 340  # 10 to this power overflows a float, and its reciprocal underflows
_MAX_WORK = 1e8  # products of short decimals in one attempt: some tens of seconds
_MAX_TRANSITIONS = 100_000
_LARGEST = int(np.finfo(float).max)


def precise_intervals(arm: Arm) -> Iterator[Intervals]:
    """What each precision proves, the cheapest first. Those that would take too long are left out."""
    if np.count_nonzero(arm.moves) > _MAX_TRANSITIONS:
        return
    interest = 1 - Fraction(arm.discount) or Fraction(arm.interest)
    try:
        for digits in _DIGITS:
            yield from _attempt(arm, interest, Decimal, digits)
    except SeveralClasses:
        pass
    length = _determinant_digits(arm)
    if not interest:
        interest = Fraction(1, 10 ** (length + _FLOAT_DIGITS))
        for powers in (2, 4):  # of the interest, by which a slack may be smaller than the values
            yield from _attempt(arm, interest, Decimal, powers * (length + _FLOAT_DIGITS) + 2 * _FLOAT_DIGITS)
        length += arm.n_states * (length + _FLOAT_DIGITS)
    yield from _attempt(arm, interest, Fraction, length)


def _attempt(arm: Arm, interest: Fraction, number: type[Decimal] | type[Fraction], digits: int) -> list[Intervals]:
    """The proven intervals, or an empty list if they take too much work."""
    cost = 1 + (digits / 170) ** 2 if number is Decimal else 10 + (digits / 170) ** 2
    allowed, n = _MAX_WORK / cost, arm.n_states
    if 20 * n * n > allowed:
        return []
    with localcontext(Context(digits, Emin=MIN_EMIN, Emax=MAX_EMAX)):
        precise, seen, found = PreciseArm(arm, interest, number), set(), {}
        switches, started = np.zeros(n), False
        # The path may pass through a policy that led to its start. Otherwise only too few digits make it cycle.
        while (started, policy := bytes(precise.acting)) not in seen:
            seen.add((started, policy))
            slacks = precise.slacks()
            if precise.operations > allowed * min(1, 0.01 + 3 * len(seen) / n):  # the first policies predict the rest
                return []
            lines, level_error, fall_error = slacks
            signs = np.zeros(n, np.int8)
            for s, line in lines.items():
                signs[s] = (1 if precise.acting[s] else -1) * any(line)
            found[policy] = *_optimal_between(slacks), signs
            # Policy iteration at a subsidy of -inf comes first.
            worse = [
                s
                for s, (level, fall) in lines.items()
                if not started and (fall < -fall_error or (fall <= fall_error and level < -level_error))
            ]
            if started := not worse:
                roots = [(level / fall, s) for s, (level, fall) in lines.items() if fall > fall_error]
                if not roots:
                    break
                subsidy, state = min(roots)
                switches[state], worse = _rounded(subsidy), [state]
            for state in worse:
                precise.switch(state)
    lower, upper, signs = map(np.array, zip(*sorted(found.values(), key=lambda interval: interval[0])))
    # A tie that rounding has split in the model's own numbers stays a tie.
    wide = upper - lower > CANCELLED * np.clip(np.minimum(np.abs(lower), np.abs(upper)), arm.scale, float(_LARGEST))
    return [Intervals(lower[wide], upper[wide], signs[wide], switches)]


def _optimal_between(slacks: Slacks) -> tuple[float, float]:
    """The subsidies between which no slack can be negative, whatever its error."""
    lower: list[Number] = []
    upper: list[Number] = []
    for level, fall in slacks.lines.values():
        least = level - slacks.level_error
        for slope in (fall - slacks.fall_error, fall + slacks.fall_error):
            if slope:
                (upper if slope > 0 else lower).append(least / slope)
            elif least < 0:
                return inf, -inf
    return _rounded(max(lower, default=-inf)), _rounded(min(upper, default=inf))


def _rounded(number: Number) -> float:
    return inf if number > _LARGEST else -inf if number < -_LARGEST else float(number)


def _determinant_digits(arm: Arm) -> int:
    """The digits of ``B``. Each row is scaled to whole numbers, and a determinant is at most their sums' product."""

    def whole(numbers: list[float]) -> float:
        exact = [Fraction(number) for number in numbers]
        unit = max(number.denominator for number in exact)  # a power of two, and so a multiple of the others
        return log10(int(2 * unit * sum(map(abs, exact))))

    rows = np.array([[whole([1.0, *row[row > 0]]) for row in moves] for moves in arm.moves])
    return ceil(float(rows.max(axis=0).sum() + rows.max()) + whole([1.0] * (arm.n_states + 1) + [*arm.rewards.ravel()]))
