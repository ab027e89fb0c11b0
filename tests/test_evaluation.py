"""An evaluation is frozen, and its error bounds hold where a sum has many terms."""

from dataclasses import FrozenInstanceError
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from lpmdp import MDP, Discounted, Horizon, each_period, evaluate, expected


def funnel(n, start):
    """Every state leads to state 0, the only one that pays."""
    rows = sp.csr_array((np.ones(n), np.zeros(n, int), np.arange(n + 1)), (n, n))
    return MDP.from_pairs(rows, np.arange(n), np.zeros(n, int), 1.0 * (np.arange(n) == 0), start=start)


def test_an_evaluation_is_frozen():
    evaluation = evaluate(funnel(2, 0), [0, 0], Discounted(0.5))
    with pytest.raises(FrozenInstanceError):
        evaluation.criterion = Discounted(0.9)
    assert {name for name in vars(evaluation) if not name.startswith("_")} == {"mdp", "policy", "criterion", "start"}


@pytest.mark.parametrize("n", [3_000, 300_000])
def test_the_bound_for_each_period_covers_a_long_sum_into_one_state(n):
    # Each small probability is lost if it is added to the large one alone.
    start = np.full(n, 2.0**-55)
    start[0] = 1 - (n - 1) * 2.0**-55
    evaluation = evaluate(funnel(n, start), np.zeros(n, int), Horizon(2))
    exact = Fraction(evaluation.start[0]) + (n - 1) * Fraction(evaluation.start[1])
    used, error = evaluation.estimate(each_period("reward"))
    assert abs(Fraction(used[1]) - exact) <= error[1] <= 1e-10


def test_the_bound_on_a_measure_covers_a_scattered_start():
    n = 20_000
    start = np.where(np.arange(n) % 2, 0, 2.0**-55)
    start[0] = 1 - start[1:].sum()
    evaluation = evaluate(funnel(n, start), np.zeros(n, int), Discounted(0))
    value, error = evaluation.estimate(expected("reward") + 1)
    exact = 2 * Fraction(evaluation.start[0]) + (n // 2 - 1) * Fraction(evaluation.start[2])
    assert abs(Fraction(value) - exact) <= error <= 1e-12
