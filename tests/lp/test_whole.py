import cvxpy as cp
import numpy as np
import pytest

from lpmdp import MDP, Average, Discounted, Horizon, expected, gallery, solve
from lpmdp.lp import highs
from lpmdp.lp.rational import maximise_exactly
from lpmdp.lp.result import Unbounded
from lpmdp.lp.small import maximise
from lpmdp.lp.whole import matrices

FORMS = ["dual_lp", "primal_lp"]


def test_cvxpy_lays_a_problem_out_as_the_basis_assumes():
    x, y = cp.Variable(2, nonneg=True), cp.Variable(1, bounds=[-np.inf, 0])
    data = matrices(cp.Problem(cp.Maximize(np.array([1, 2]) @ x + 3 * y), [x >= [4, 5], 6 * y == -7]))
    assert data.cost.tolist() == [-1, -2, -3]
    assert data.matrix.toarray().tolist() == [[0, 0, 6], [-1, 0, 0], [0, -1, 0]]
    assert (data.row_lower.tolist(), data.row_upper.tolist()) == ([-7, -np.inf, -np.inf], [-7, -4, -5])
    assert (data.lower.tolist(), data.upper.tolist()) == ([0, 0, -np.inf], [np.inf, np.inf, 0])


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("criterion", [Discounted(0.9), Horizon(4, 0.9), Average()], ids=repr)
@pytest.mark.parametrize("method", FORMS)
def test_highs_own_numbers_agree_and_a_warm_start_saves_pivots(method, criterion, limited):
    base = gallery.garnet(40, 3, 5, seed=1)
    mdp = base.replace(metrics={"use": base.pair_action / 2}, start=0)
    limits = [expected("use") <= 0.7 * solve(mdp, criterion).measure("use")] * limited
    cold, warm = (solve(mdp, criterion, limits=limits, method=method, warm_start=start) for start in (False, True))
    # Under an average the vertex leaves the primal's gains and bias partly free, so some pivots remain.
    assert warm.lp.iterations < cold.lp.iterations if isinstance(criterion, Average) else warm.lp.iterations == 0
    for solution in (cold, warm):
        assert not solution.stats.repairs and solution.lp.objective == pytest.approx(solution.objective, rel=1e-9)
        assert solution.lp.occupancy == pytest.approx(solution.occupancy, abs=1e-8)
        assert limited or solution.lp.values == pytest.approx(solution.values, abs=1e-8)


@pytest.mark.parametrize("method", FORMS)
def test_what_highs_gets_wrong_is_repaired_and_flagged(method):
    rows = [[0, 1e-14, 1 - 1e-14], [0, 0, 1], [0, 0, 1], [0, 0, 1]]
    mdp = MDP.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], [0, 1, 1e16, 0], start=0)
    solution = solve(mdp, Discounted(0.9), method=method, warm_start=False)
    assert solution.objective == pytest.approx(90) and solution.lp.objective == pytest.approx(1)
    assert "HiGHS" in solution.stats.repairs[0]


def test_an_unknown_option_is_an_error():
    problem = highs.Matrices(*np.ones((3, 1)), highs.Columns.of(np.ones((1, 1))), *np.ones((2, 1)))
    with pytest.raises(Exception, match="no_such_option"):
        highs.load(problem, no_such_option=1)


@pytest.mark.parametrize("seed", range(30))
def test_small_programs_meet_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.random((3, 8)) * 10.0 ** rng.integers(-8, 8, 8)
    gain, right = rng.normal(size=8) * 10.0 ** rng.integers(-12, 12, 8), matrix @ (rng.random(8) / matrix.max(axis=0))
    for x, duals in (
        maximise(gain, highs.Columns.of(matrix), right, np.zeros(3)),
        maximise_exactly(gain, matrix, right),
    ):
        assert x.min() >= 0 and matrix @ x == pytest.approx(right, rel=1e-9)
        assert (gain - duals @ matrix <= 1e-12 * np.abs(duals) @ matrix).all()
        assert gain @ x == pytest.approx(duals @ right, abs=1e-9 * np.abs(duals) @ right)


def test_fractions_see_the_infeasible_and_the_unbounded():
    assert maximise_exactly(np.ones(2), -np.ones((1, 2)), np.ones(1)) is None
    with pytest.raises(Unbounded):
        maximise_exactly(np.ones(2), np.array([[1.0, -1.0]]), np.ones(1))
