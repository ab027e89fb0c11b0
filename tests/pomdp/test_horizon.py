import numpy as np
import pytest
from scipy.optimize import linprog

import lpmdp
from lpmdp import MDP, Horizon
from lpmdp.errors import ConvergenceError, ModelError
from lpmdp.gallery.pomdps import tiger
from lpmdp.lp.pruning import prune
from lpmdp.pomdp import POMDP, horizon, solve, value_function


def earned(arrays, policy, belief, periods, discount, final=0.0):
    return arrays.optimum(belief, periods, discount, final, lambda b, left: policy.action(b, periods - left))


@pytest.mark.parametrize("tree_entries", [0, 60, horizon.MOST_ENTRIES], ids=["backwards", "both", "forwards"])
@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_the_belief_tree(random_arrays, monkeypatch, seed, tree_entries):
    monkeypatch.setattr(horizon, "FREE_ENTRIES", tree_entries)
    monkeypatch.setattr(horizon, "ENTRIES_PER_PROGRAM", 1e-3)
    arrays, periods, discount = random_arrays(seed, 3, 2, 2 + seed % 2), seed % 4 + 2, [1, 0.9, 0.5][seed % 3]
    final = np.random.default_rng(seed).normal(size=3)
    solution = solve(arrays.model(), Horizon(periods, discount, {"reward": final}), tolerance=1e-8)
    best = arrays.optimum(arrays.start, periods, discount, final)
    assert solution.converged
    assert solution.objective <= best <= solution.bound
    assert earned(arrays, solution.policy, arrays.start, periods, discount, final) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(5))
def test_value_function_is_exact_at_every_belief(random_arrays, seed):
    arrays = random_arrays(seed, 3, 3, 2)
    exact = value_function(arrays.model(), Horizon(4, 0.9))
    for period, belief in enumerate(np.random.default_rng(seed).dirichlet(np.ones(3), 4)):
        assert exact.value(belief, period) == pytest.approx(arrays.optimum(belief, 4 - period, 0.9))


def test_tiger_has_the_published_vectors():
    exact = value_function(tiger(), Horizon(4))
    assert [len(exact.vectors(period)) for period in range(4)] == [5, 7, 5, 3]
    assert exact.vector_actions(3) == ["listen", "open-left", "open-right"]
    with pytest.raises(ModelError, match="no period 4"):
        exact.action([0.5, 0.5], 4)


@pytest.mark.parametrize("seed", range(6))
def test_bounds_hold_when_time_runs_out(random_arrays, seed):
    arrays = random_arrays(seed, 4, 2, 2)
    solution = solve(arrays.model(), Horizon(6), time_limit=0)
    assert solution.objective <= earned(arrays, solution.policy, arrays.start, 6, 1)
    assert arrays.optimum(arrays.start, 6, 1) <= solution.bound
    assert solution.stopped_by == (None if solution.gap <= 1e-4 * max(1, abs(solution.bound)) else "time limit")
    with pytest.raises(ConvergenceError, match="of 6 periods"):
        value_function(arrays.model(), Horizon(6), time_limit=0)


@pytest.mark.parametrize("periods", [1, 2, 5])
def test_a_perfect_sensor_gives_the_mdp_even_with_terminal_states(random_arrays, periods):
    arrays = random_arrays(3, 4, 3)
    metrics = {"cost": [1.0, -2, 3, 7], "effort": arrays.rewards}
    mdp = MDP.from_arrays(arrays.moves, action_axis=0, metrics=metrics, terminal=[3], start=0)
    objective = lpmdp.expected("cost") - 2 * lpmdp.expected("effort") + 5
    criterion = Horizon(periods, 0.9, {"cost": [4, 3, 2, 1]})
    solution = solve(POMDP(mdp, np.eye(4)), criterion, minimize=objective)
    assert solution.objective == pytest.approx(lpmdp.solve(mdp, criterion, minimize=objective).objective)
    assert solution.policy.value(0) == pytest.approx(solution.objective)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
@pytest.mark.parametrize("seed", range(3))
def test_pruning_keeps_just_the_envelope(seed, scale):
    vectors = np.random.default_rng(seed).normal(size=(25, 4))

    def lead(row):
        others = np.delete(vectors, row, axis=0) - vectors[row]
        rows, free = np.column_stack([others, np.ones(24)]), [(0, 1)] * 4 + [(None, None)]
        return -linprog([0, 0, 0, 0, -1], rows, np.zeros(24), [[1, 1, 1, 1, 0]], [1], free).fun

    kept, loss = prune(np.vstack([vectors, vectors]) * scale)
    assert (kept % 25).tolist() == [row for row in range(25) if lead(row) > 0]
    assert loss <= 1e-9 * scale


def test_a_huge_penalty_hides_no_vector():
    assert prune(np.array([[1, 0], [0, 1], [0.6, 0.6], [0.4, 0.4], [2, -1e30]]))[0].tolist() == [0, 1, 2, 4]
