"""The parametric simplex method in exact arithmetic, by Edmonds's integer pivoting, for small arms.

It takes the same pivots as `lpmdp.indices.parametric`, on the exact values of the model's floats. Every entry of the
tableau is a determinant, over a common denominator, so nothing is rounded until the breakpoints are returned.

Without interest, each determinant is a polynomial in the reciprocal ``z`` of a vanishing interest, with whole
coefficients. Kronecker's substitution puts for ``z`` a power of two that is ``2**64`` times a bound on them. Then each
determinant has the sign of its leading term, and a breakpoint's limit can be read off. That covers policies with any
number of recurrent classes.
"""

from fractions import Fraction
from itertools import pairwise
from math import inf
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lpmdp import monitor
from lpmdp.indices.arm import Arm
from lpmdp.indices.intervals import Intervals
from lpmdp.tolerances import CANCELLED

Exact: TypeAlias = NDArray[Any]  # of Python's integers or fractions

_MAX_STATES = 150
_MAX_WORK = 4e12  # states cubed, times the bits of a determinant squared: at most about ten seconds
_LARGEST = int(np.finfo(float).max)

_fractions = np.frompyfunc(Fraction, 1, 1)
_integers = np.frompyfunc(int, 1, 1)


class _Tableau:
    """Row ``s`` is the slack of that state's other action, times a positive number.

    The last two columns are its ``level`` and ``fall``: the slack is ``level - subsidy * fall``.
    """

    def __init__(self, entries: Exact):
        self.entries, self._denominator = entries, 1

    def pivot(self, row: int, column: int) -> None:
        old, pivot = self.entries[row].copy(), self.entries[row, column]
        for other, entries in enumerate(self.entries):
            monitor.check()
            if other != row:
                factor = entries[column]
                entries[:] = (pivot * entries - factor * old) // self._denominator
                entries[column] = factor
        self.entries[row] = -old
        self.entries[row, column], self._denominator = self._denominator, pivot


def exact_intervals(arm: Arm) -> Intervals | None:
    """The optimal actions at every subsidy, or ``None`` if that would take too long."""
    if arm.n_states > _MAX_STATES or (whole := _whole_numbers(arm)) is None:
        return None
    entries, unit, shift = whole
    n, tableau = arm.n_states, _Tableau(entries)
    for state in range(n):  # the values leave the problem, and the slacks of acting take their place
        tableau.pivot(n, state)
        tableau.entries = np.delete(tableau.entries, n, axis=0)
    level, fall = tableau.entries[:, n], tableau.entries[:, n + 1]
    free, sides = np.flatnonzero(arm.free).tolist(), np.ones(n, np.int8)

    while worse := [s for s in free if (fall[s], level[s]) < (0, 0)]:  # policy iteration at a subsidy of -inf
        tableau.pivot(worse[0], worse[0])
        sides[worse[0]] *= -1
    ends, signs, switches = [-inf], [], np.zeros(n)
    while True:
        signs.append(sides * ((level != 0) | (fall != 0)))
        state = None
        for s in free:
            if fall[s] > 0 and (state is None or level[s] * fall[state] < level[state] * fall[s]):
                state = s
        if state is None:
            break
        switches[state] = _limit(level[state], fall[state], unit, shift)
        ends.append(switches[state])
        tableau.pivot(state, state)
        sides[state] *= -1
    ends.append(inf)
    # A tie that rounding has split in the model's own numbers stays a tie.
    wide = np.array([b - a > CANCELLED * min(abs(a), abs(b), _LARGEST) for a, b in pairwise(ends)])
    return Intervals(np.array(ends[:-1])[wide], np.array(ends[1:])[wide], np.array(signs)[wide], switches)


def _whole_numbers(arm: Arm) -> tuple[Exact, int, int] | None:
    """The rows of resting and then of acting, the factor on the rewards, and the bits of ``z``, or 0 with interest."""
    n, discount = arm.n_states, Fraction(arm.discount)
    interest = 1 - discount or Fraction(arm.interest)
    moves = np.zeros((2 * n, n), object)
    places = np.nonzero(flat := arm.moves.reshape(2 * n, n))
    moves[places] = -discount * _fractions(flat[places])
    own = np.arange(2 * n), np.arange(2 * n) % n
    moves[own] = interest - moves.sum(axis=1)
    # All denominators are powers of two, so the largest is a multiple of the others.
    scales = np.array([max(entry.denominator for entry in row) for row in moves], object)
    rewards = _fractions(arm.rewards.ravel())
    unit = max(reward.denominator for reward in rewards)
    entries = _integers(np.column_stack([moves, -unit * rewards, -_integers(arm.work.ravel())]) * scales[:, None])

    row_bits = np.array([size.bit_length() for size in np.abs(entries[:, :n]).sum(axis=1) + scales]).reshape(2, n)
    bits = int(row_bits.max(axis=0).sum() + row_bits.max()) + ((n + 1) * np.abs(entries[:, n:]).max()).bit_length()
    shift = 0 if interest else bits + 64
    if n**3 * (bits + n * shift) ** 2 > _MAX_WORK:
        return None
    if shift:
        entries[:, :n] <<= shift
        entries[own] += scales
    return entries, unit, shift


def _limit(level: int, fall: int, unit: int, shift: int) -> float:
    """The subsidy at which a falling slack is 0, in the limit as ``z`` grows."""
    excess = level.bit_length() // shift - fall.bit_length() // shift if shift else 0
    if excess < 0:
        return 0.0
    if excess > 0 or abs(level) > _LARGEST * fall * unit:
        return inf if level > 0 else -inf
    return level / (fall * unit)
