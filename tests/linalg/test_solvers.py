"""Each linear solver alone, against a dense solve, so that no fallback can hide its failure."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from lpmdp import gallery
from lpmdp.backends import size
from lpmdp.backends.views import rows_of
from lpmdp.graph.analysis import Graph
from lpmdp.linalg import dilu
from lpmdp.linalg.acyclic_prefix import AcyclicPrefix
from lpmdp.linalg.aggregation import Aggregation, CoarseChain, intersections
from lpmdp.linalg.banded import BandFactors
from lpmdp.linalg.bicgstab import PlainBiCGSTAB, bicgstab
from lpmdp.linalg.dense import DenseSystem
from lpmdp.linalg.dilu import DILU, downwind_order
from lpmdp.linalg.fill_in import column_counts
from lpmdp.linalg.neumann import NeumannSeries
from lpmdp.linalg.orderings import Orderings
from lpmdp.linalg.solver import Budget
from lpmdp.linalg.sparse_lu import Factors, SparseLU, counted_work, guessed_work
from lpmdp.linalg.system_matrix import CompiledSystemMatrix, SystemMatrix
from lpmdp.model.communicator import Communicator
from lpmdp.model.dynamics import Dynamics

N = 400
AMPLE = Budget(20_000)


@pytest.fixture(autouse=True)
def every_model_is_large(monkeypatch):
    monkeypatch.setattr(size, "SMALL_STATES", 0)


def random_walk(rng):
    line = sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(20, 20)) + sp.diags_array(np.r_[0.5, np.zeros(18), 0.5])
    return sp.kronsum(line, line).toarray()


def mixing(rng):
    return rng.random((N, N)) * (rng.random((N, N)) < 0.02) + np.roll(np.eye(N), 1, axis=1)


def ageing(rng, looping=30):
    """Acyclic, but for self-loops and for the first states."""
    weights = np.tril(rng.random((N, N)) * (rng.random((N, N)) < 0.03)) + np.eye(N)
    weights[:looping, :looping] += 1
    return weights


def system(weights, rng, shuffled=True, ending=False, backend=CompiledSystemMatrix):
    """A `SystemMatrix`, and the same as a dense array. It has a discount, or else states that may end the episode."""
    order = rng.permutation(N) if shuffled else np.arange(N)
    chain = (weights / weights.sum(axis=1, keepdims=True))[order][:, order]
    discount, stop = (1.0, rng.uniform(0.01, 0.04, N)) if ending else (0.98, 1 - 0.98)
    chain = chain * (1 - stop)[:, None] if ending else chain
    transitions = sp.csr_array(chain)
    orderings = Orderings(Graph(Dynamics(transitions, np.arange(N + 1))))
    return backend(transitions, discount, stop, orderings), np.eye(N) - discount * chain


ANY_CHAIN = [NeumannSeries, PlainBiCGSTAB, DILU.in_local_order, DILU.downwind, Aggregation, SparseLU]
CASES = [(set_up, chain) for set_up in ANY_CHAIN for chain in (random_walk, mixing, ageing)]
CASES += [(AcyclicPrefix.of, ageing), (DILU.in_topological_order, ageing)]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("ending", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("set_up", "chain"), CASES, ids=lambda item: item.__qualname__)
def test_each_solver_alone(set_up, chain, shuffled, ending, transposed):
    rng = np.random.default_rng(0)
    matrix, dense = system(chain(rng), rng, shuffled, ending)
    dense, right = dense.T if transposed else dense, rng.normal(size=N)
    attempt = set_up(matrix).solve(right, 1e-11, transposed, AMPLE)
    assert attempt.residual is None
    assert attempt.solution == pytest.approx(np.linalg.solve(dense, right), abs=1e-7)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("ending", [False, True])
@pytest.mark.parametrize("set_up", [NeumannSeries, SparseLU])
def test_the_solvers_of_the_numpy_backend(set_up, ending, transposed):
    rng = np.random.default_rng(0)
    matrix, dense = system(mixing(rng), rng, ending=ending, backend=SystemMatrix)
    right = rng.normal(size=N)
    solution = set_up(matrix).solve(right, 1e-11, transposed, AMPLE).solution
    assert solution == pytest.approx(np.linalg.solve(dense.T if transposed else dense, right), abs=1e-7)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("stop", [0.1, 1e-6])  # by LAPACK's inverse, and by its factors or GTH elimination
def test_the_dense_solver(stop, transposed):
    rng = np.random.default_rng(0)
    moves, right = (1 - stop) * rng.dirichlet(np.ones(20), 20), rng.random(20)
    dense = np.eye(20) - moves
    solution = DenseSystem(moves * (1 - np.eye(20)), stop).solve(right, 0, transposed)
    assert solution == pytest.approx(np.linalg.solve(dense.T if transposed else dense, right), rel=1e-8)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("ending", [False, True])
@pytest.mark.parametrize("set_up", [NeumannSeries, AcyclicPrefix.of, DILU.in_local_order, DILU.downwind, Aggregation])
def test_a_solver_that_is_stopped_reports_its_work_and_its_true_residual(set_up, ending, transposed):
    rng = np.random.default_rng(0)
    weights = ageing(rng, 0)
    weights[:200, :200] = random_walk(rng)[:200, :200]
    matrix, dense = system(weights, rng, ending=ending)
    right = 1 + rng.random(N)
    attempt = set_up(matrix).solve(right, 1e-12, transposed, Budget(10))
    assert 10 < attempt.work <= 10 + 12
    assert attempt.residual == pytest.approx(right - (dense.T if transposed else dense) @ attempt.solution, abs=1e-9)


@pytest.mark.parametrize("transposed", [False, True])
def test_dilu_is_exact_on_an_acyclic_chain_in_topological_order(transposed):
    rng = np.random.default_rng(0)
    matrix, dense = system(ageing(rng, 0), rng)
    right = rng.normal(size=N)
    solution = DILU.in_topological_order(matrix).precondition(right, transposed)
    assert solution == pytest.approx(np.linalg.solve(dense.T if transposed else dense, right))


@pytest.mark.parametrize("seed", range(8))
def test_bicgstab_claims_no_success_from_a_residual_that_has_drifted(seed):
    """The products are made in float32, so the recurrence soon says less than the true residual."""
    rng = np.random.default_rng(seed)
    dense, right = system(random_walk(rng), rng)[1], rng.normal(size=N)

    def multiply(vector):
        return dense @ vector.astype(np.float32)

    attempt = bicgstab(multiply, np.copy, right, 1e-11, Budget(2000), 1, Communicator())
    assert attempt.residual == pytest.approx(right - multiply(attempt.solution), abs=1e-5)


def test_aggregation_takes_fewer_steps_than_dilu_on_a_random_walk():
    rng = np.random.default_rng(0)
    matrix, right = system(random_walk(rng), rng, shuffled=False)[0], rng.normal(size=N)
    alone, two_level = (set_up(matrix).solve(right, 1e-10, False, AMPLE) for set_up in (DILU.downwind, Aggregation))
    assert two_level.work / (2 * dilu.STEP_WORK) < alone.work / dilu.STEP_WORK


@pytest.mark.parametrize("looping", [0, 1, 30, 360])
def test_the_acyclic_prefix_is_what_no_cycle_leads_to(looping):
    rng = np.random.default_rng(looping)
    prefix = AcyclicPrefix.of(system(ageing(rng, looping), rng, shuffled=False)[0])
    assert prefix is None if looping == 360 else prefix.core.tolist() == list(range(looping * (looping > 1)))


@pytest.mark.parametrize("transposed", [False, True])
def test_the_coarse_chain_is_the_weighted_galerkin_system(transposed):
    rng = np.random.default_rng(0)
    matrix, dense = system(mixing(rng), rng)
    clusters, basins, weights = np.arange(N) // 20, rng.integers(3, size=N), rng.random(N) + 0.1
    groups, right = intersections(clusters, basins), rng.normal(size=N)
    assert len(set(zip(groups, clusters, basins))) == len(set(zip(clusters, basins))) == groups.max() + 1
    spread = np.eye(groups.max() + 1)[groups]
    gather = spread.T * weights
    inverse = spread @ np.linalg.solve(gather @ dense @ spread, gather)
    correction = CoarseChain(matrix, groups, weights).correction(right, transposed)
    assert correction == pytest.approx((inverse.T if transposed else inverse) @ right)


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
def test_factors_of_a_chain_in_which_every_state_may_start_over(transposed):
    n, right = 6000, np.random.default_rng(0).normal(size=6000)
    chain = sp.csr_array(
        (np.tile([0.1, 0.9], n), np.ravel([np.zeros(n, int), np.r_[1:n, n - 1]], "F"), 2 * np.r_[: n + 1])
    )
    solution = Factors(chain, 0.99, 0.01).solve(right, transposed)
    assert solution - 0.99 * ((chain.T if transposed else chain) @ solution) == pytest.approx(right, abs=1e-9)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("ending", [False, True])
def test_a_shuffled_narrow_chain_is_factorised_as_a_band(ending, transposed):
    rng = np.random.default_rng(0)
    matrix, dense = system(np.triu(np.tril(rng.random((N, N)), 2), -5), rng, ending=ending)
    factors = BandFactors(matrix.transitions, matrix.discount, matrix.stop, matrix.orderings.banded)
    right = rng.normal(size=N)
    assert factors.solve(right, transposed) == pytest.approx(np.linalg.solve(dense.T if transposed else dense, right))
    assert system(mixing(rng), rng)[0].orderings.banded is None


@pytest.mark.parametrize("seed", range(5))
def test_column_counts_are_those_of_eliminating_the_graph(seed):
    rng = np.random.default_rng(seed)
    edges, order = rng.random((40, 40)) < 0.05, rng.permutation(40)
    filled = (edges | edges.T)[order][:, order]
    for k in range(40):
        filled[k + 1 :, k + 1 :] |= np.outer(filled[k + 1 :, k], filled[k, k + 1 :])
    counts = np.tril(filled, -1).sum(axis=0)
    assert column_counts(sp.csr_array(1.0 * edges), order, counts.sum()).tolist() == counts.tolist()
    assert column_counts(sp.csr_array(1.0 * edges), order, counts.sum() - 1) is None


def test_counting_sees_through_the_hubs_that_spoil_the_guess_at_the_work():
    rng, n = np.random.default_rng(0), 20_000
    targets = np.column_stack([np.roll(np.arange(n), 1), rng.integers(5, size=n)])
    number = rng.permutation(n)
    transitions = sp.csr_array((np.full(2 * n, 0.5), (number.repeat(2), number[targets].ravel())))
    matrix = CompiledSystemMatrix(transitions, 0.99, 0.01, Orderings(Graph(Dynamics(transitions, np.arange(n + 1)))))
    assert guessed_work(matrix) == np.inf
    assert counted_work(matrix) == pytest.approx(SparseLU(matrix).work, rel=0.5)
