"""Stationary distributions, biases and traps, against closed forms for birth-death chains."""

import numpy as np
import pytest
import scipy.sparse as sp

from lpmdp.bellman.compiled import bellman_for
from lpmdp.dp.poisson import PoissonEquation
from lpmdp.model.dynamics import Dynamics

SIZES = [40, 400, 2000]  # dense, NumPy and compiled


def birth_death(up, down):
    """The chain's equations, its matrix, and its stationary distribution by detailed balance."""
    stay = 1 - np.append(up, 0) - np.append(0, down)
    matrix = sp.diags_array([down, stay, up], offsets=[-1, 0, 1], format="csr")
    weights = np.cumprod(np.append(1, up / down))
    return (
        PoissonEquation(bellman_for(Dynamics(matrix, np.arange(len(stay) + 1)), 1.0)),
        matrix,
        weights / weights.sum(),
    )


@pytest.mark.parametrize("n", SIZES)
def test_the_distribution_and_the_bias(n):
    rng = np.random.default_rng(n)
    poisson, matrix, shares = birth_death(rng.uniform(0.28, 0.3, n - 1), rng.uniform(0.29, 0.31, n - 1))
    assert poisson.stationary() == pytest.approx(shares, abs=1e-11)
    reward = rng.random(n)
    bias = poisson.bias(reward)
    assert reward + matrix @ bias - bias == pytest.approx(np.full(n, shares @ reward), abs=1e-9)
    assert not poisson.trapped.any()


@pytest.mark.parametrize("n", SIZES)
def test_the_response_is_the_derivative_of_the_distribution(n):
    up, down, step = np.full(n - 1, 0.3), np.full(n - 1, 0.35), 1e-6
    poisson, _, shares = birth_death(up, down)
    inflow = np.zeros(n)
    inflow[[3, 4]] = -shares[3], shares[3]
    higher, lower = (birth_death(up + sign * step * (np.arange(n - 1) == 3), down)[2] for sign in (1, -1))
    assert poisson.response(inflow, 1e-8) == pytest.approx((higher - lower) / (2 * step), abs=1e-6)


@pytest.mark.parametrize("n", SIZES)
def test_the_states_behind_a_barrier_are_trapped(n):
    """The chain drifts to the nearer end, and the lower end is by far the likelier."""
    up = np.where(np.arange(n - 1) < n - 15, 0.05, 0.5)
    poisson = birth_death(up, 0.55 - up)[0]
    poisson.stationary(0.0, np.eye(1, n)[0])
    assert poisson.trapped[-10:].all()
    assert not poisson.trapped[: n - 25].any()


@pytest.mark.parametrize("n", SIZES)
def test_states_that_are_left_a_million_times_more_rarely_are_no_traps(n):
    random = np.random.default_rng(n)
    pace = 0.4 * 10 ** random.uniform(-6, 0, n)
    poisson, matrix, shares = birth_death(pace[:-1], pace[1:])
    assert np.abs(poisson.stationary() - shares).sum() < 1e-9 and not poisson.trapped.any()
    reward = random.random(n)
    bias = poisson.bias(reward)
    # The flow across each edge carries the excess reward of all the states below it.
    below = np.cumsum(shares * (reward - shares @ reward))[:-1]
    steps = -below / (shares[:-1] * matrix.diagonal(1))
    assert np.diff(bias) == pytest.approx(steps, abs=1e-6 * np.abs(steps).max())
