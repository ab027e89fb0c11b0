import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import lpmdp
from lpmdp import MDP, Discounted, Horizon, monitor
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.gallery.pomdps import corridor, tiger
from lpmdp.pomdp import POMDP, envelope, mixing, simulate, solve
from lpmdp.pomdp.mixture_kernel import best_mixtures

TIGER = 19.3713684


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(mixing, "INTERPRETED_WORK", np.inf)


def assert_policy_is_sure(arrays, policy, discount):
    """Acting and then being worth ``policy.value`` is worth no less than it: by induction, that value is earned."""
    size = len(arrays.start)
    for belief in [arrays.start, *np.eye(size), *np.random.default_rng(0).dirichlet(np.full(size, 0.4), 30)]:
        action = policy.action(belief)
        later = (arrays.outcomes(belief, action) @ policy.vectors().T).max(axis=1).sum()
        assert belief @ arrays.rewards[:, action] + discount * later >= policy.value(belief) - 1e-11


def test_tiger():
    solution = solve(tiger(), Discounted(0.95), tolerance=1e-9)
    assert solution.converged
    assert solution.objective == pytest.approx(TIGER, abs=1e-7) == solution.bound
    assert solution.policy.action([[0.5, 0.5], [0.85, 0.15], [0.01, 0.99]]) == ["listen", "listen", "open-left"]
    assert str(solution).splitlines()[1:] == [
        "  this policy   at least 19.3713",
        "  any policy    at most 19.3714",
        "  first action  listen",
        "The bounds met, within the tolerance.",
    ]


@pytest.mark.parametrize("seed", range(12))
def test_bounds_enclose_the_exact_optimum(random_arrays, seed):
    arrays, discount = random_arrays(seed, 3 + seed % 3, 2, 2), [0, 0.2, 0.3][seed % 3]
    solution = solve(arrays.model(), Discounted(discount), tolerance=1e-6)
    truncated = solve(arrays.model(), Horizon(12, discount)).objective
    tail = np.abs(arrays.rewards).max() * discount**12 / (1 - discount) + 1e-12
    assert solution.converged
    assert solution.objective - tail <= truncated <= solution.bound + tail
    assert_policy_is_sure(arrays, solution.policy, discount)


@pytest.mark.parametrize(
    ("stop", "reason"),
    [(KeyboardInterrupt, "interrupt"), (monitor.OutOfTime("stop"), "time limit")],
    ids=["key", "time"],
)
def test_bounds_hold_wherever_it_is_stopped(random_arrays, monkeypatch, stop, reason):
    arrays = random_arrays(5, 4, 3, 2)
    pomdp = arrays.model()
    best, stopped = solve(pomdp, Discounted(0.9), tolerance=1e-3), 0
    for patience in [0, 1, 3, 10, 30, 60, 100, 150, 200, 300, 400, 550]:
        calls = itertools.count()

        def check(self, calls=calls, patience=patience):
            if next(calls) >= patience:
                raise stop

        with monkeypatch.context() as patch:
            patch.setattr(monitor.Monitor, "check", check)
            solution = solve(pomdp, Discounted(0.9), tolerance=1e-12)
        stopped += solution.stopped_by == reason and "did not meet" in str(solution)
        assert solution.objective <= best.bound
        assert best.objective <= solution.bound
        assert solution.policy.value(arrays.start) == pytest.approx(solution.objective)
        assert_policy_is_sure(arrays, solution.policy, 0.9)
    assert stopped >= 8


@pytest.mark.parametrize("pomdp", [tiger(), corridor(cells=3, doors=(1,))], ids=["tiger", "corridor"])
def test_simulated_returns_agree_with_the_bounds(pomdp):
    solution = solve(pomdp, Discounted(0.8), tolerance=1e-2)
    returns = simulate(pomdp, solution.policy, episodes=4000, steps=50, seed=1).returns(discount=0.8)
    noise = 4 * returns.std() / len(returns) ** 0.5
    assert solution.objective - noise <= returns.mean() <= solution.bound + noise


def test_a_perfect_sensor_gives_the_mdp_even_with_terminal_states(random_arrays):
    arrays = random_arrays(3, 4, 3)
    mdp = MDP.from_arrays(arrays.moves, action_axis=0, metrics={"cost": [1.0, 2, 3, -7]}, terminal=[3], start=0)
    pomdp, best = POMDP(mdp, np.eye(4)), lpmdp.solve(mdp, Discounted(0.9)).objective
    solution = solve(pomdp, Discounted(0.9))
    assert best - 1e-3 <= solution.bound <= best <= solution.objective <= best + 1e-3
    assert "this policy   at most" in str(solution)
    returns = simulate(pomdp, solution.policy, episodes=4000, steps=80, seed=0).returns("cost", 0.9)
    assert returns.mean() == pytest.approx(best, abs=4 * returns.std() / 4000**0.5)


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_scale_of_rewards(scale):
    solution = solve(
        tiger(), Discounted(0.95), maximize=scale * lpmdp.expected("reward"), tolerance=min(scale, 1) / 1e6
    )
    assert solution.converged
    assert solution.objective / scale == pytest.approx(TIGER, rel=2e-6)


def test_an_unreachable_tolerance_ends_by_itself():
    solution = solve(tiger(), Discounted(0.75), tolerance=0, time_limit=None)
    assert (solution.stopped_by, solution.converged) == ("precision", False)
    assert solution.gap < 1e-10


def test_controller_repeats_a_simulated_episode():
    pomdp = tiger()
    policy = solve(pomdp, Discounted(0.95)).policy
    history, controller = simulate(pomdp, policy, episodes=3, steps=20, seed=4).history(2), policy.controller()
    for action, observation in history:
        assert controller.action == action
        controller.observe(observation)
    assert controller.belief == pytest.approx(pomdp.filter(history).belief)
    assert {action for action, _ in history} > {"listen"}


def test_a_policy_can_be_tried_in_another_world():
    policy = solve(tiger(), Discounted(0.95)).policy
    returns = simulate(tiger(accuracy=1), policy, episodes=5, steps=6, seed=0).returns()
    assert returns.tolist() == [2 * (-1 - 1 + 10)] * 5


@pytest.mark.parametrize("mix", [best_mixtures, best_mixtures.python], ids=["compiled", "python"])
def test_mixtures_solve_their_linear_program(mix):
    random = np.random.default_rng(0)
    beliefs, points = random.dirichlet(np.ones(5), 10), random.dirichlet(np.ones(5), 8)
    savings, slack = random.random((8, 3)), random.random((10, 3)) * [0, 0.2, 0.2]
    chosen, weights = np.full((10, 9), -1), np.zeros((10, 9))
    rows = [(m.indptr, m.indices, m.data) for m in map(sparse.csr_array, (beliefs, points))]
    mix(*rows, (np.array([0, 8, 8, 8, 8, 8]), np.arange(8)), savings, slack, np.zeros(10, int), chosen, weights)
    table = np.block([[points.T, np.zeros((5, 1))], [-savings.T, np.ones((3, 1))]])
    for b in range(10):
        assert (weights[b] @ points[chosen[b]] <= beliefs[b] + 1e-15).all()
        best = -linprog([0] * 8 + [-1], table, np.append(beliefs[b], slack[b])).fun
        assert (slack[b] + weights[b] @ savings[chosen[b]]).min() == pytest.approx(best)


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "scipy"])
def test_best_vectors(monkeypatch, threshold):
    random = np.random.default_rng(0)
    beliefs, vectors = random.random((50, 11)) * (random.random((50, 11)) < 0.7), random.normal(size=(9, 11))
    for name, value in {"REPAYS_KERNEL": threshold, "REPAYS_COMPILER": threshold or 1000, "BLOCK_CELLS": 100}.items():
        monkeypatch.setattr(envelope, name, value)
    best, height = envelope.best_vectors(sparse.csr_array(beliefs), vectors)
    assert best.tolist() == (beliefs @ vectors.T).argmax(axis=1).tolist()
    assert height == pytest.approx((beliefs @ vectors.T).max(axis=1))


def test_tiny_problems_compile_nothing():
    script = (
        "import sys, lpmdp, lpmdp.pomdp as p; from lpmdp.gallery.pomdps import tiger;"
        "p.solve(tiger(), lpmdp.Discounted(0.95)); p.solve(tiger(), lpmdp.Horizon(20));"
        "print({'numba', 'cvxpy', 'highspy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pomdp": tiger().mdp}, ModelError, "lpmdp.solve"),
        ({"criterion": 0.95}, UnsupportedError, "Use Discounted"),
        ({"maximize": lpmdp.probability("safe")}, UnsupportedError, "probability"),
        ({"tolerance": float("nan")}, ModelError, "tolerance"),
        ({"time_limit": -1}, ModelError, "time limit"),
        ({"start": "tiger"}, ModelError, "no state 'tiger'"),
        ({"maximize": 1e305 * lpmdp.expected("reward")}, ModelError, "overflow"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        solve(**{"pomdp": tiger(), "criterion": Discounted(0.95), **options})
