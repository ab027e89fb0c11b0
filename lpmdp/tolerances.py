"""The tolerances that decide whether an answer is accepted, each with its reason."""

from numbers import Real

from lpmdp.errors import ModelError

EPSILON = 2.0**-52
"""Twice float64's unit roundoff. A sum of ``k`` products errs by at most ``k * EPSILON / 2`` of its terms' size, and
the other half covers a row of probabilities that sums to 1 only up to rounding."""

UNDERFLOW = 1e-290
"""Added to the size of a sum with any term that is not exactly 0, since a product may have underflowed. Without a
discount that matters: an episode may last longer than 1e308 steps."""

NOISE = 4 * EPSILON
"""The relative rounding error of a value that has been solved for and stored. An action must be better by more than
this to replace another, or policy iteration would cycle among ties.
"""

DEFAULT = 1e-8
"""The error allowed in values, relative to their size: about half of float64's digits, which leaves the other half
for horizons of up to 1e8 steps."""

SMALL_VALUES = 50
"""A state's value may err by this many times the tolerance of its own size, however large the others are. A policy
loses at most twice the error, so by default it is optimal in every state to the 1e-6 that `check` asks for."""

EVALUATION = 1e-10
"""The accuracy to which a given policy is evaluated: well inside `LIMIT`, so that re-measuring a limit confirms it."""

OCCUPANCY = 1e-6
"""The most that the proven errors of an occupancy may add up to, relative to its total. The bound is mostly near
`EVALUATION`, but its share for rounding grows with the number of states."""

LIMIT = 1e-9
"""How far a limit may be exceeded, relative to its bound. It is ten times the tightest tolerance that HiGHS accepts."""

TERMS = 1e-12
"""The error allowed in a sum over a whole policy, relative to the sum of its terms' absolute values. It matters where
the terms cancel, as in a limit with a bound of 0.
"""

CANCELLED = 64 * EPSILON
"""The rewards of an end component count as cancelling, as 0.1 + 0.2 - 0.3 does, only if its gain is less than this
share of the largest values near it.
"""

CANCELLED_ON_OWN_SCALE = 1e-11
"""That gain must also be less than this share of the component's own rewards. Rewards that are differences of a
potential, as in reward shaping, carry the rounding of a potential that may be 10,000 times as large."""

AGREEMENT = 1e-6
"""How closely HiGHS's own numbers must match a certified answer to count as right: ten times its default tolerance."""


def require_tolerance(tolerance: float) -> None:
    if not isinstance(tolerance, float | Real) or not 0 < tolerance < 1:
        raise ModelError(f"The tolerance is {tolerance!r}. Give a relative error between 0 and 1, such as 1e-8.")
