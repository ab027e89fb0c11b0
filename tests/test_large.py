"""The shortcuts that only large models take, against direct solves and the graph."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from lpmdp import MDP, Average, Discounted, Horizon, Total, expected, solve
from lpmdp.constrained import column_generation, sequential_lp
from lpmdp.dp import accelerations

spec = importlib.util.spec_from_file_location(
    "workloads", Path(__file__).parents[1] / "examples/benchmarks/workloads.py"
)
workloads = sys.modules["workloads"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(workloads)


def model(w, reward=None, **options):
    metrics = dict(zip(("c0", "c1", "c2"), w.costs))
    return MDP.from_pairs(w.P, w.s, w.a, w.r if reward is None else reward, metrics=metrics, start=w.start, **options)


def greatest(w, per_pair):
    return np.maximum.reduceat(per_pair, w.s.searchsorted(np.arange(w.n_states)))


def played(w, solution):
    """The policy as a matrix of states by pairs."""
    return sp.csr_array((solution.policy.pair_probabilities, (w.s, np.arange(len(w.s)))))


def halfway(mdp, criterion, names):
    free, frugal = solve(mdp, criterion), solve(mdp, criterion, minimize=sum(map(expected, names)))
    return [expected(name) <= (free.measure(name) + frugal.measure(name)) / 2 for name in names]


@pytest.mark.parametrize("discount", [0.5, 0.99, 0.99999])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("family", ["grid", "queue", "machines", "savings"])
def test_values_meet_the_bellman_equation(family, shuffled, discount):
    w = workloads.FAMILIES[family](500 if family == "savings" else 4000, seed=1)
    w = workloads.shuffled(w) if shuffled else w
    values = solve(model(w), Discounted(discount)).values
    residual = greatest(w, w.r + discount * (w.P @ values)) - values
    assert np.abs(residual).max() <= 1e-8 * (1 - discount) * np.abs(values).max()


def test_a_shortest_path_restart_leaves_the_values_alone(monkeypatch):
    w = workloads.grid(10_000)
    plain = solve(model(w), Discounted(0.999))
    monkeypatch.setattr(accelerations, "MANY_ROUNDS", 4)
    restarted = solve(model(w), Discounted(0.999))
    assert restarted.values == pytest.approx(plain.values, abs=1e-5)
    assert restarted.stats.residuals != plain.stats.residuals


@pytest.mark.parametrize("criterion", [Discounted(0.5), Discounted(0.9999), Average()])
def test_a_cost_that_can_be_avoided_is_exactly_zero(criterion):
    w = workloads.grid(8100, seed=273)
    cost, free = w.costs[0] + w.costs[1], np.ones(w.n_states, bool)
    while (free != (still := greatest(w, (cost == 0) & (w.P @ (1.0 * ~free) == 0)))).any():
        free = still
    values = solve(model(w, -cost), criterion, time_limit=60).values
    assert free.sum() > 100
    assert not values[free].any()
    assert (values <= 0).all()
    assert criterion == Average() or (values[greatest(w, -cost) < 0] < 0).all()


def test_a_component_worth_leaving_needs_no_gain_of_its_own():
    w = workloads.grid(4489, seed=77)  # the gain of wandering for ever is lost in the rounding of these costs
    reward = w.r * 10 ** np.random.default_rng(0).uniform(-6, 6, w.n_states)[w.s]
    reaches = np.bincount(w.s, w.r == 0) > 0
    while (reaches != (further := greatest(w, w.P @ (1.0 * reaches)) > 0)).any():
        reaches = reaches | further
    risky = ~reaches
    while ((further := greatest(w, w.P @ (1.0 * risky)) > 0) & ~risky).any():
        risky = risky | further
    gains = solve(model(w, reward), Average(), time_limit=60).values
    assert (~risky).sum() > 4000
    assert not gains[~risky].any()
    assert (gains[~reaches] < 0).all()


def test_a_queue_empties_although_the_first_policy_all_but_never_does():
    w = workloads.queue(10_000)
    values = solve(model(w, w.r - w.costs[0], labels={"empty": [0]}), Total("empty")).values
    best = greatest(w, w.r - w.costs[0] + w.P @ values)
    assert values[0] == 0
    assert best[1:] == pytest.approx(values[1:], rel=1e-10)


@pytest.mark.parametrize(("size", "seed", "count"), [(3125, 548, 2), (7776, 1229, 2), (3125, 0, 3)])
def test_many_tied_actions_are_purified_to_a_vertex(monkeypatch, size, seed, count):
    monkeypatch.setattr(sequential_lp, "_ROUNDS", 0)
    w, criterion = workloads.machines(size, seed), Discounted(0.9)
    limits = halfway(model(w), criterion, ["c0", "c1", "c2"][:count])
    solution = solve(model(w), criterion, limits=limits, time_limit=60)
    policy = played(w, solution)
    visits = w.start
    for _ in range(400):
        visits = w.start + 0.9 * (visits @ policy @ w.P)
    assert np.count_nonzero(policy.data) <= w.n_states + count
    assert visits @ policy @ w.r == pytest.approx(solution.certificate.bound, rel=1e-8)
    assert all(visits @ policy @ cost <= limit.bound * (1 + 2e-9) for cost, limit in zip(w.costs, limits))


def test_a_tiny_objective_is_bounded_afresh_once_occupancies_are_accurate():
    w, criterion = workloads.queue(3025, seed=3), Discounted(0.9)
    mdp = model(w, 1.0 * (w.s == 12 * 55 + 12)).replace(start=0)
    solution = solve(mdp, criterion, limits=halfway(mdp, criterion, ["c0", "c1"]))
    policy = played(w, solution)
    values = splu((sp.eye_array(3025) - 0.9 * policy @ w.P).tocsc()).solve(policy @ (1.0 * (w.s == 12 * 55 + 12)))
    assert 0 < values[0] < 1e-4
    assert solution.objective == pytest.approx(values[0], rel=1e-7)


def test_a_long_horizon_within_a_limit_is_the_same_without_the_sequential_lp(monkeypatch):
    mdp, criterion = model(workloads.grid(3600)), Horizon(12)
    limits = halfway(mdp, criterion, ["c0"])
    finished = solve(mdp, criterion, limits=limits)
    monkeypatch.setattr(column_generation, "_MOST_UNROLLED", 0)
    assert solve(mdp, criterion, limits=limits).objective == pytest.approx(finished.objective, rel=2e-8)
