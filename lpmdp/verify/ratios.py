"""Ratios of two expectations, ``a / b``. Only policies with a positive denominator compete.

For those, ``a / b <= c`` says the same as ``a - c b <= 0``. So a limit on a ratio is checked as a linear one, and a
bound on a ratio is a bound of 0 on that excess. It remains to show that the proof's policy has positive denominators.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmdp.quantities import Quantity
from lpmdp.verify.policies import Estimate, from_start
from lpmdp.verify.problem import Problem


class Quotient(NamedTuple):
    """What a policy makes of one ratio, by state and from the start, and of its denominator from the start."""

    by_state: Estimate
    overall: Estimate
    denominator: Any


def quotients(problem: Problem, parts: Sequence[Estimate]) -> dict[str | None, Quotient]:
    """Each of the question's ratios, from the estimates of their parts. It raises unless each is proven to exist."""
    found = {}
    for (name, ratio), above, below in zip(problem.question.ratios.items(), parts[::2], parts[1::2]):
        numerator = from_start(problem, ratio.numerator, above)
        denominator = from_start(problem, ratio.denominator, below)
        problem.require(
            numerator.error < np.inf and denominator.error < np.inf, f"{ratio} has a part that may be infinite"
        )
        problem.require(denominator.values > denominator.error, f"{ratio} has a denominator that may be 0 or negative")
        above, below = _whole(problem, ratio.numerator, above), _whole(problem, ratio.denominator, below)
        overall = Estimate(*(number.item() for number in _divided(problem, numerator, denominator)))
        found[name] = Quotient(_divided(problem, above, below), overall, denominator.values)
    return found


def _divided(problem: Problem, numerator: Estimate, denominator: Estimate) -> Estimate:
    """The ratio as arrays, with NaN where the denominator is not proven positive."""
    least, epsilon = denominator.values - denominator.error, problem.arithmetic.epsilon
    exists = (least > 0) & (numerator.error < np.inf)
    divisor, least = np.where(exists, denominator.values, 1), np.where(exists, least, 1)
    values = numerator.values / divisor
    error = (numerator.error + abs(values) * denominator.error) / least * (1 + 4 * epsilon) + epsilon * abs(values)
    size = numerator.size / np.where(exists, divisor + denominator.error, 1)
    return Estimate(np.where(exists, values, np.nan), np.where(exists, error, np.inf), np.where(exists, size, 0))


def _whole(problem: Problem, quantity: Quantity, estimate: Estimate) -> Estimate:
    """The estimate in the model's states, with what each gives before any step."""
    arithmetic, mdp = problem.arithmetic, problem.mdp
    terms = [arithmetic.number(quantity.constant)]
    terms += [arithmetic.numbers(weight * event.happens(mdp)) for event, weight in quantity.events.items()]
    values, error, size = (array[..., : mdp.n_states] for array in estimate)
    fixed = sum(map(abs, terms))
    return Estimate(values + sum(terms), error + len(terms) * arithmetic.epsilon * (abs(values) + fixed), size + fixed)
