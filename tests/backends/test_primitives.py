"""The compiled backend against the NumPy one, and both against plain linear algebra and brute force."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from lpmdp import MDP, gallery
from lpmdp.backends import blocks, size
from lpmdp.backends.views import rows_of
from lpmdp.bellman.compiled import CompiledBellman
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.acyclic_prefix import AcyclicPrefix
from lpmdp.linalg.aggregation import Aggregation, intersections
from lpmdp.linalg.dilu import downwind_order
from lpmdp.linalg.policy_system import Factors
from lpmdp.linalg.solver_state import LinearSolver, SolverState


def ragged(seed, n, width):
    """States with different numbers of actions, rows of different widths, and a few that end the episode."""
    rng = np.random.default_rng(seed)
    states = np.arange(n).repeat(rng.integers(1, 4, n))
    weights = rng.random((len(states), n)) * (rng.random((len(states), n)) < width / n)
    weights[np.arange(len(states)), rng.integers(n, size=len(states))] += 0.1
    actions = np.arange(len(states)) - states.searchsorted(states)
    terminal = np.flatnonzero(rng.random(n) < 0.1 * (seed % 2))
    return MDP.from_pairs(weights / weights.sum(axis=1, keepdims=True), states, actions, terminal=terminal).dynamics


@pytest.mark.parametrize("width", [2, 20, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_the_backends_agree(monkeypatch, seed, width):
    monkeypatch.setattr(blocks, "THREADED_ENTRIES", 10)
    monkeypatch.setenv("LPMDP_THREADS", "3")
    rng, dynamics = np.random.default_rng(seed), ragged(seed, 60, width)
    plain, compiled = BellmanOperator(dynamics, 0.9), CompiledBellman(dynamics, 0.9)
    reward, values, choice = rng.normal(size=dynamics.n_pairs), np.zeros(60), None
    improve = compiled.improver(reward)
    for scale in (1, 1e-3, 10, 0.1, 1e9):  # action elimination carries its bounds from one call to the next
        values = values + scale * rng.normal(size=60)
        q = reward + 0.9 * dynamics.matrix @ values
        step = improve(values, choice)
        assert (step.choice == plain.improver(reward)(values, choice).choice).all()
        assert step.residual == pytest.approx(
            np.maximum.reduceat(q, dynamics.offsets[:-1]) - values, abs=1e-12 * max(scale, 10)
        )
        choice = dynamics.offsets[:-1]
        for bellman in (plain, compiled):
            excess, shortfall = bellman.residuals(reward, values, choice)
            assert excess == pytest.approx(step.residual, abs=1e-11 * max(scale, 10))
            assert shortfall == pytest.approx(q[choice] - values, abs=1e-11 * max(scale, 10))
            assert bellman.inflow(choice, values) == pytest.approx(0.9 * values @ dynamics.matrix[choice])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("solver", list(LinearSolver))
def test_every_linear_solver_solves_a_random_walk(solver, shuffled, transposed):
    rng, line = np.random.default_rng(0), sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(70, 70)).tolil()
    line[0, 0] = line[-1, -1] = 0.5
    order = rng.permutation(4900) if shuffled else np.arange(4900)
    walk = (sp.kronsum(line, line) / 2).tocsr()[order][:, order]
    bellman = CompiledBellman(MDP.from_pairs(walk, np.arange(4900), np.zeros(4900, int)).dynamics, 0.999)
    bellman.solver_state.solver, right = solver, rng.normal(size=4900)
    system = sp.eye_array(4900) - 0.999 * (walk.T if transposed else walk)
    solution = bellman.policy_system(np.arange(4900)).solve(right, 1e-10, transposed)
    assert solution == pytest.approx(spsolve(system.tocsc(), right), abs=1e-5)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_end_components_against_brute_force(monkeypatch, seed, compiled):
    monkeypatch.setattr(size, "SMALL_STATES", 0 if compiled else 1000)
    dynamics = ragged(seed, 7, 0.6)
    edges, expected = dynamics.matrix.toarray() > 0, np.zeros(dynamics.n_pairs, bool)
    for members in (list(subset) for count in range(1, 8) for subset in combinations(range(7), count)):
        inside = (
            np.isin(dynamics.pair_state, members) & edges.any(axis=1) & ~np.delete(edges, members, axis=1).any(axis=1)
        )
        graph = np.array([edges[inside & (dynamics.pair_state == state)].any(axis=0)[members] for state in members])
        if graph.any(axis=1).all() and connected_components(graph, connection="strong")[0] == 1:
            expected |= inside
    assert (Graph(dynamics).end_components()[1] == expected).all()


def test_components_follow_their_successors():
    dynamics = gallery.garnet(3000, 1, 2, seed=0).dynamics
    component, entries = Graph(dynamics).components(), dynamics.matrix.tocoo()
    assert component.max() + 1 == connected_components(dynamics.matrix, connection="strong")[0]
    assert (component[entries.col] <= component[entries.row]).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_plain_backup_agrees_and_leaves_valid_bounds_for_action_elimination(seed):
    rng, dynamics = np.random.default_rng(seed), ragged(seed, 60, 2 if seed < 3 else 1000)
    reward, values, slack = rng.normal(size=dynamics.n_pairs), np.zeros(60), 0.0
    improve, plain = CompiledBellman(dynamics, 0.9).improver(reward, lambda _: slack), BellmanOperator(dynamics, 0.9)
    for slack, scale in [(1e-9, 10), (1e-9, 10), (0, 0.01), (0, 1), (1e-9, 100), (0, 0.1)]:  # noqa: B007
        values = values + scale * rng.normal(size=60)
        step, expected = improve(values, dynamics.offsets[:-1]), plain.improver(reward)(values, None)
        assert (step.choice == expected.choice).all()
        assert step.residual == pytest.approx(expected.residual, abs=1e-11)


@pytest.mark.parametrize("seed", range(5))
def test_the_downwind_order_follows_the_likeliest_paths(seed):
    chain = gallery.garnet(300, 1, 3, seed=seed).dynamics.matrix
    order, basins = downwind_order(*rows_of(chain))
    onward = (chain.toarray() * ~np.eye(300, dtype=bool)).argmax(axis=1)
    count, labels = connected_components(
        sp.csr_array((np.ones(300), onward, np.arange(301)), (300, 300)), directed=False
    )
    assert sorted(order) == list(range(300))
    assert np.count_nonzero(np.argsort(order)[onward] < np.argsort(order)) == count  # each loop is cut once
    assert len(set(zip(basins, labels))) == len(set(basins)) == count


@pytest.mark.parametrize("transposed", [False, True])
def test_the_coarse_chain_is_the_weighted_galerkin_system(transposed):
    rng, chain = np.random.default_rng(0), gallery.garnet(200, 1, 3, seed=0).dynamics
    clusters, basins, weights = np.arange(200) // 20, rng.integers(3, size=200), rng.random(200) + 0.1
    groups = intersections(clusters, basins)
    assert len(set(zip(groups, clusters, basins))) == len(set(zip(clusters, basins))) == groups.max() + 1
    coarse, right = Aggregation(groups, weights, chain.comm), rng.normal(size=200)
    assert coarse.factorise(chain.matrix, 0.9, 0.1, SolverState(Graph(chain)))
    spread = np.eye(groups.max() + 1)[groups]
    gather = spread.T * weights
    inverse = spread @ np.linalg.solve(gather @ (np.eye(200) - 0.9 * chain.matrix) @ spread, gather)
    assert coarse.solve(right, transposed) == pytest.approx((inverse.T if transposed else inverse) @ right)


@pytest.mark.parametrize("transposed", [False, True])
def test_factors_of_a_chain_in_which_every_state_may_start_over(transposed):
    n, right = 6000, np.random.default_rng(0).normal(size=6000)
    chain = sp.csr_array(
        (np.tile([0.1, 0.9], n), np.ravel([np.zeros(n, int), np.r_[1:n, n - 1]], "F"), 2 * np.r_[: n + 1])
    )
    solution = Factors(chain, 0.99, 0.01).solve(right, transposed)
    assert solution - 0.99 * ((chain.T if transposed else chain) @ solution) == pytest.approx(right, abs=1e-9)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("looping", [0, 1, 30, 90])
def test_the_acyclic_prefix_is_what_no_cycle_leads_to_and_is_solved_exactly(looping, transposed):
    rng = np.random.default_rng(looping)
    weights = np.tril(rng.random((100, 100)) * (rng.random((100, 100)) < 0.1)) + np.eye(100)
    weights[:looping, :looping] += 1
    order, right = rng.permutation(100), rng.normal(size=100)
    chain = (weights / weights.sum(axis=1, keepdims=True))[order][:, order]
    if (prefix := AcyclicPrefix.of(sp.csr_array(chain))) is None:
        assert looping == 90
        return

    def solved(matrix, right):
        return np.linalg.solve(np.eye(len(right)) - 0.9 * (matrix.T if transposed else matrix), right)

    assert sorted(order[prefix.core]) == list(range(looping * (looping > 1)))
    solution = prefix.solve(right, 0.9, 0.1, transposed, lambda part: solved(prefix.inner.toarray(), part))
    assert solution == pytest.approx(solved(chain, right))
