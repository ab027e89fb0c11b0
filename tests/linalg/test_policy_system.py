"""The rule that picks a linear solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from lpmdp import MDP, ConvergenceError, Discounted, gallery, solve
from lpmdp.bellman.compiled import CompiledBellman
from lpmdp.linalg import policy_system, sparse_lu
from lpmdp.linalg.dilu import DILU
from lpmdp.linalg.neumann import NeumannSeries
from lpmdp.linalg.policy_system import Option, mixes_slowly
from lpmdp.linalg.solver import Budget

N = 4900


def random_walk(shuffled=False):
    rng, line = np.random.default_rng(0), sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(70, 70)).tolil()
    line[0, 0] = line[-1, -1] = 0.5
    order = rng.permutation(N) if shuffled else np.arange(N)
    walk = (sp.kronsum(line, line) / 2).tocsr()[order][:, order]
    return MDP.from_pairs(walk, np.arange(N), np.zeros(N, int), rng.random(N))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("first", range(len(policy_system.COMPILED_SOLVERS)))
def test_a_solve_that_passes_from_solver_to_solver_is_right(first, shuffled, transposed):
    dynamics, right = random_walk(shuffled).dynamics, np.random.default_rng(1).normal(size=N)
    bellman = CompiledBellman(dynamics, 0.999)
    bellman.solver_state.first_solver = first
    system = sp.eye_array(N) - 0.999 * (dynamics.matrix.T if transposed else dynamics.matrix)
    solution = bellman.policy_system(np.arange(N)).solve(right, 1e-10, transposed)
    assert solution == pytest.approx(spsolve(system.tocsc(), right), abs=1e-5)
    assert mixes_slowly(bellman.solver_state)


def test_a_chain_that_mixes_quickly_stays_with_the_series():
    bellman = CompiledBellman(gallery.garnet(N, 1, 10, seed=0).dynamics, 0.9999)
    system = bellman.policy_system(np.arange(N))
    system.solve(np.random.default_rng(0).random(N), 1e-10)
    assert not system.exact and not mixes_slowly(bellman.solver_state)


def test_a_matrix_that_is_solved_again_and_again_is_factorised():
    system = CompiledBellman(random_walk().dynamics, 0.999).policy_system(np.arange(N))
    exact = []
    for right in np.random.default_rng(0).normal(size=(30, N)):
        system.solve(right, 0.01)
        exact.append(system.exact)
    assert not exact[0] and exact[-1]


def test_running_out_of_iterations_is_not_blamed_on_float64(monkeypatch):
    monkeypatch.setattr(sparse_lu, "_MOST_WORK", 0)
    monkeypatch.setattr(CompiledBellman, "linear_solvers", [Option(NeumannSeries, Budget(0))])
    monkeypatch.setattr(DILU, "precondition", lambda self, right, transposed: 0 * right)
    mdp = random_walk()
    with pytest.raises(ConvergenceError, match=r"ran out of iterations.*modified_policy_iteration"):
        solve(mdp, Discounted(0.999))
    solve(mdp, Discounted(0.999), method="modified_policy_iteration")
