"""Gauss-Seidel, topological and relative value iteration, against plain loops, closed forms and fractions."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

import lpmdp
from lpmdp.backends import size
from lpmdp.bellman.gauss_seidel import GaussSeidel
from lpmdp.bellman.topological import Accuracy, TopologicalIteration
from lpmdp.dp import relative_values
from lpmdp.formulations import total_pricing
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.orderings import TopologicalOrder
from lpmdp.model.dynamics import Dynamics


def staged(seed, n=40, actions=3):
    """Shuffled groups of states. A pair may stay in its group, go to an earlier one, or end."""
    rng = np.random.default_rng(seed)
    group, state = rng.integers(0, rng.choice([1, 8, 100]), n), np.arange(n).repeat(actions)
    table = rng.random((len(state), n)) * (group <= group[state, None]) * (rng.random((len(state), n)) < 0.15)
    ending = rng.uniform(0.02, 0.2, len(state))
    total = table.sum(axis=1) + ending
    dynamics = Dynamics(sp.csr_array(table / total[:, None]), np.arange(n + 1) * actions, ending / total)
    return dynamics, rng.normal(size=len(state)) * (rng.random(len(state)) < 0.5)


def topological(dynamics, discount=1.0):
    _, order, cuts = Graph(dynamics).condensation
    return TopologicalIteration(dynamics, discount, TopologicalOrder(order, cuts, np.diff(cuts).max()))


@pytest.mark.parametrize("small_states", [0, 1000])
@pytest.mark.parametrize("seed", range(6))
def test_a_sweep_backs_up_each_state_from_the_latest_values(monkeypatch, seed, small_states):
    monkeypatch.setattr(size, "SMALL_STATES", small_states)
    (dynamics, reward), discount = staged(seed), [1.0, 0.9][seed % 2]
    table, expected = discount * dynamics.matrix.toarray(), np.random.default_rng(seed).normal(size=40)
    values = expected.copy()
    for state in [*range(40), *reversed(range(40)), *range(40)]:
        rows = slice(3 * state, 3 * state + 3)
        expected[state] = 0
        expected[state] = ((reward[rows] + table[rows] @ expected) / (1 - table[rows, state])).max()
    GaussSeidel(dynamics, discount, reward, None).sweep(values, 3)
    assert values == pytest.approx(expected, rel=1e-12, abs=1e-13)


@pytest.mark.parametrize("sign", [1, -1])
def test_gauss_seidel_does_not_slow_down_with_the_discount_on_a_model_that_mixes_quickly(sign):
    rng = np.random.default_rng(0)
    pairs = np.divmod(np.arange(150), 3)
    mdp = lpmdp.MDP.from_pairs(rng.dirichlet(np.ones(50), 150), *pairs, sign * rng.random(150))
    solution = lpmdp.solve(mdp, lpmdp.Discounted(0.9999), method="gauss_seidel")
    assert solution.stats.iterations < 100 and not solution.stats.repairs
    assert solution.values == pytest.approx(lpmdp.solve(mdp, lpmdp.Discounted(0.9999)).values, rel=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_the_topological_solution_is_its_policys_value_and_no_pair_improves_it(seed):
    (dynamics, reward), discount = staged(seed), [1.0, 0.9][seed % 2]
    choice, values = topological(dynamics, discount).solve(reward, Accuracy(1e-13))
    table = discount * dynamics.matrix.toarray()
    assert values == pytest.approx(np.linalg.solve(np.eye(40) - table[choice], reward[choice]), abs=1e-10)
    assert (reward + table @ values <= values[dynamics.pair_state] + 1e-10).all()


@pytest.mark.parametrize("seed", range(10))
def test_the_topological_bound_holds_in_fractions_and_is_close(seed):
    dynamics, reward = staged(seed)
    reward[::3] = np.abs(reward[::3])
    bound = topological(dynamics).upper_bound(reward, np.full(40, 1e-6), 1e-14)
    exact = np.vectorize(Fraction)
    assert (exact(reward) + exact(dynamics.matrix.toarray()) @ exact(bound) <= exact(bound)[dynamics.pair_state]).all()
    assert bound == pytest.approx(topological(dynamics).solve(reward, Accuracy(1e-13))[1], abs=1e-4)


def walk(n):
    """A fair walk that ends on leaving ``range(n)``."""
    matrix = sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n, n), format="csr")
    return Dynamics(matrix, np.arange(n + 1), 1 - matrix.sum(axis=1))


def test_extrapolation_solves_a_walk_for_which_plain_sweeps_would_need_thousands():
    _, steps = topological(walk(30)).solve(np.ones(30), Accuracy(1e-11))
    assert steps == pytest.approx(np.arange(1, 31) * np.arange(30, 0, -1), rel=1e-8)


def test_a_slower_walk_and_a_loop_that_gains_are_given_up():
    assert topological(walk(3000)).solve(np.ones(3000), Accuracy(1e-11)) is None
    looping = Dynamics(sp.csr_array([[1.0], [0.0]]), np.array([0, 2]), np.array([0.0, 1.0]))
    assert topological(looping).solve(np.array([1.0, 0.0]), Accuracy(1e-11)) is None


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("sense", ["maximize", "minimize"])
def test_one_pass_each_finds_and_proves_a_tiny_probability(monkeypatch, sense, shuffled):
    """Each step goes on, starts the stage again or fails. Neither policy iteration nor a solved bound is needed."""
    monkeypatch.setattr(total_pricing, "maximise", None)
    monkeypatch.setattr(total_pricing, "enclose", None)
    n, stage, onward, again = 4000, 100, np.array([0.99, 0.98]), 0.005
    name = np.random.default_rng(0).permutation(n + 2) if shuffled else np.arange(n + 2)
    state, action = np.divmod(np.arange(2 * n), 2)
    outcomes = [(onward[action], state + 1), (again, state // stage * stage), (1 - again - onward[action], n + 1)]
    chances, targets = (np.concatenate([np.broadcast_to(o[k], 2 * n) for o in outcomes]) for k in range(2))
    rows = np.append(np.tile(np.arange(2 * n), 3), [2 * n, 2 * n + 1])
    table = sp.csr_array((np.append(chances, [1, 1]), (rows, name[np.append(targets, [n, n + 1])])))
    pairs = name[np.append(state, [n, n + 1])], np.append(action, [0, 0])
    mdp = lpmdp.MDP.from_pairs(table, *pairs, labels={"goal": [name[n]]}, start=name[0])
    solution = lpmdp.solve(mdp, lpmdp.Total(), **{sense: lpmdp.probability("goal")})
    p = onward[int(sense == "minimize")]
    expected = (p**stage / (1 - again * (1 - p**stage) / (1 - p))) ** (n // stage)
    assert solution.objective == pytest.approx(expected, rel=1e-8, abs=0)
    assert solution.certificate.gap < 1e-8 * expected


def test_backups_alone_find_the_gain_of_a_large_periodic_model_that_mixes_quickly(monkeypatch):
    """Every step crosses between the two halves of the states."""
    rng, n = np.random.default_rng(0), 4000
    state, action = np.divmod(np.arange(2 * n), 2)
    targets = 2 * rng.integers(n // 2, size=(2 * n, 4)) + 1 - state[:, None] % 2
    table = sp.csr_array((np.full(8 * n, 0.25), (np.arange(2 * n).repeat(4), targets.ravel())), (2 * n, n))
    mdp = lpmdp.MDP.from_pairs(table, state, action, rng.random(2 * n), start=0)
    expected = lpmdp.solve(mdp, lpmdp.Average(), method="policy_iteration").objective
    monkeypatch.setattr(relative_values, "iterate", None)
    assert lpmdp.solve(mdp, lpmdp.Average()).objective == pytest.approx(expected, rel=1e-8)
