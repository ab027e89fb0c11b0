import re
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import lpmdp
from lpmdp import MDP, Average, Discounted, gittins_index, whittle_index


def arm(seed, n, concentration=1.0):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(n, concentration), (n, 2)), rng.random((n, 2))


def advantages(P, R, subsidy, discount):
    """Of acting over resting, by policy iteration."""
    n, reward, choice = len(R), R + np.array([subsidy, 0]), np.zeros(len(R), int)
    for _ in range(50):
        q = reward + discount * P @ np.linalg.solve(
            np.eye(n) - discount * P[range(n), choice], reward[range(n), choice]
        )
        if (choice == (choice := q.argmax(axis=1))).all():
            break
    return q[:, 1] - q[:, 0]


@pytest.mark.parametrize("n", [1, 2, 6, 150])
@pytest.mark.parametrize(
    ("criterion", "discount", "error"), [(Discounted(0.9), 0.9, 1e-9), (Average(), 1 - 1e-7, 1e-5)]
)
def test_each_index_is_the_subsidy_that_ties(n, criterion, discount, error):
    P, R = arm(n, n)
    indices = whittle_index(MDP.from_arrays(P, R, action_axis=1), criterion, 1)
    for state in range(0, n, 1 + n // 8):
        assert advantages(P, R, indices[state], discount)[state] == pytest.approx(0, abs=error)
    costs = MDP.from_arrays(P[:, ::-1], metrics={"cost": -R[:, ::-1]}, actions=["act", "rest"], action_axis=1)
    assert whittle_index(costs, criterion, "act") == pytest.approx(indices)


def test_the_age_of_information_has_a_closed_form():
    wait, send = np.eye(30)[[*range(1, 30), 29]], np.eye(30)[[0] * 30]
    age = MDP.from_arrays([wait, send], metrics={"cost": np.arange(1, 31)}, action_axis=0)
    assert whittle_index(age, Average(), 1)[:29] == pytest.approx(np.arange(1, 30).cumsum())


def test_a_counterexample_is_true():
    P = np.array([[[0.9, 0.1, 0], [1, 0, 0]], [[0, 0.3, 0.7], [0.5, 0, 0.5]], [[0, 1, 0], [0, 0.1, 0.9]]])
    R = np.array([[0, 0.2], [0, 1], [0, 0.6]])
    with pytest.raises(lpmdp.UnsupportedError, match="not indexable") as caught:
        whittle_index(MDP.from_arrays(P, R), Discounted(0.95), 1)
    state, low, high = map(
        float, re.search(r"in state (\d).* of (\S+), and .* of (\S+)\. ", str(caught.value)).groups()
    )
    assert low < high and advantages(P, R, low, 0.95)[int(state)] < 0 < advantages(P, R, high, 0.95)[int(state)]


@pytest.mark.parametrize("seed", range(3))
def test_gittins_indices_against_every_stopping_rule(seed):
    (P, R), best = arm(seed, 5, 0.3), np.zeros(5)
    for goes_on in product([0, 1], repeat=5):
        visits = np.linalg.inv(np.eye(5) - 0.9 * P[:, 0] * goes_on)
        best = np.maximum(best, visits @ R[:, 0] / visits.sum(axis=1))
    assert gittins_index(MDP.from_arrays(P[:, :1], R[:, 0], action_axis=1), Discounted(0.9)) == pytest.approx(best)


def test_a_discount_too_near_one_for_floats():
    """Resting freezes the arm and pays 1. Acting in the first state pays 0, and leads to 3 for ever."""
    discount, P = 1 - 2.0**-45, np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]])
    indices = whittle_index(MDP.from_arrays(P, [[1, 0], [1, 3]], action_axis=1), Discounted(discount), 1)
    assert indices == pytest.approx([float(3 * Fraction(discount) - 1), 2], rel=1e-12)


def test_under_average_an_action_that_changes_the_gain_has_an_infinite_index():
    P = np.array([[[0, 1, 0], [0, 0, 1]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2])
    indices = whittle_index(MDP.from_arrays(P, [[0, 0], [0, 1], [5, 6]]), Average(), 1)
    assert indices == pytest.approx([np.inf, 1, 1])


def test_refusals():
    P, R = arm(0, 3)
    mdp = MDP.from_arrays(P, R)
    for call, words in [
        (lambda: whittle_index(mdp, lpmdp.Horizon(3), 1), "needs Discounted"),
        (lambda: whittle_index(mdp, Average(), "go"), "no action 'go'"),
        (lambda: whittle_index(MDP.from_arrays(P[:, :1], R[:, 0]), Average(), 0), "use gittins_index"),
        (lambda: gittins_index(mdp, Average()), "use whittle_index"),
    ]:
        with pytest.raises(lpmdp.LpmdpError, match=words):
            call()


def test_the_exact_path_may_return_to_acting_everywhere():
    P = np.eye(6)[[[1, 2], [4, 0], [4, 4], [1, 3], [4, 4], [5, 2]]]
    R = np.array([[1, -np.inf], [0, 0], [1, 0], [1, 1], [0, 0], [0, 0]])
    with pytest.raises(lpmdp.UnsupportedError, match="not indexable"):
        whittle_index(MDP.from_arrays(P, R, terminal=5), Average(), 1)
