"""The master, against SciPy's solution of the whole LP."""

import numpy as np
import pytest
from scipy.optimize import linprog

from lpmdp import MDP, Average, Discounted, Horizon, InfeasibleError, Total, expected, gallery
from lpmdp.constrained.column_pool import ColumnPool
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.constrained.master import Problem
from lpmdp.constrained.phase_one import phase_one
from lpmdp.formulations import formulation_of
from lpmdp.lp.result import Stop
from lpmdp.question import ask

CRITERIA = [Discounted(0.9), Horizon(6), Average()]
EVERY_LIMIT = np.ones(3, bool)


def posed(criterion, seed, use):
    """A small model with a cap, a floor and an equality."""
    steps = {Discounted: 10, Horizon: 6, Average: 1}[type(criterion)]
    rng, base = np.random.default_rng(seed), gallery.garnet(20, 4, 3, seed=seed)
    metrics = {name: rng.random(base.n_pairs) for name in "bc"} | {"a": base.pair_action / 3}
    limits = [expected("a") <= use * steps, expected("b") >= 0.55 * steps, expected("c") == 0.5 * steps]
    return formulation_of(criterion).pose(ask(base.replace(metrics=metrics, start=0), "reward", None, limits, None))


def whole_lp(lp, held):
    balance, supply = lp.balance(lp.start)
    reward, *rows = np.pad(lp.coefficients().toarray(), [(0, 0), (0, balance.shape[1] - len(lp.pair_state))])
    bounds, signs = np.array([row.bound for row in lp.rows[1:]]), np.array([1, -1, 1, -1]) * held[[0, 1, 2, 2]]
    above = signs[:, None] * np.array(rows)[[0, 1, 2, 2]], signs * bounds[[0, 1, 2, 2]]
    return linprog(-reward, *above, balance, supply)


def decomposed(pool, held):
    phase_one(pool, held)
    solution, stop = DantzigWolfe(pool, Problem(np.eye(1, len(held) + 1)[0], held)).run(1e-10)
    assert stop is Stop.CONVERGED
    return solution


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_one_pool_serves_several_problems(criterion, seed):
    pool = ColumnPool(lp := posed(criterion, seed, 0.4))
    for held in (EVERY_LIMIT, np.array([True, False, False])):
        solution, reference = decomposed(pool, held), whole_lp(lp, held)
        assert solution.value == pytest.approx(-reference.fun, rel=1e-8)
        cap, floor, at_most, at_least = -reference.ineqlin.marginals
        assert solution.prices == pytest.approx([cap, -floor, at_most - at_least], abs=1e-6)
        assert sum(weight for weight, _ in solution.parts) == pytest.approx(1) and len(solution.parts) <= 1 + held.sum()


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_limits_that_cannot_be_met(criterion):
    lp = posed(criterion, 0, 0.001)
    assert whole_lp(lp, EVERY_LIMIT).status == 2
    with pytest.raises(InfeasibleError):
        phase_one(ColumnPool(lp), EVERY_LIMIT)


def test_a_ray_is_not_in_the_convexity_row():
    options = {"metrics": {"use": [1, 0, 0]}, "terminal": [1], "start": 0}
    mdp = MDP.from_pairs([[1, 0], [0, 1], [0, 1]], [0, 0, 1], [0, 1, 0], [3, 1, 0], **options)
    lp = formulation_of(Total()).pose(ask(mdp, "reward", None, [expected("use") <= 5], None))
    solution = decomposed(ColumnPool(lp), np.ones(1, bool))
    assert solution.value == pytest.approx(16) and len(solution.rays) == 1
