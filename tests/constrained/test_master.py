"""The master with several blocks, against SciPy's solution of the whole LP."""

import numpy as np
import pytest
import scipy.sparse as sp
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


def blocks(criterion, count, use):
    """Different small models that share a cap, a floor and an equality. Each has a different share of the bounds."""
    steps = {Discounted: 10, Horizon: 6, Average: 1}[type(criterion)]
    for k in range(count):
        rng, base = np.random.default_rng(k), gallery.garnet(5 + k % 7, 4, 3, seed=k)
        metrics = {name: rng.random(base.n_pairs) for name in "bc"} | {"a": base.pair_action / 3}
        share = steps * 2 * (k + 1) / (count + 1)
        limits = [expected("a") <= use * share, expected("b") >= 0.55 * share, expected("c") == 0.5 * share]
        yield formulation_of(criterion).pose(ask(base.replace(metrics=metrics, start=0), "reward", None, limits, None))


def whole_lp(lps, held):
    balances, supplies = zip(*(lp.balance(lp.start) for lp in lps))
    parts = [
        np.pad(lp.coefficients().toarray(), [(0, 0), (0, b.shape[1] - len(lp.pair_state))])
        for lp, b in zip(lps, balances)
    ]
    reward, *rows = np.hstack(parts)
    bounds = np.sum([[row.bound for row in lp.rows[1:]] for lp in lps], axis=0)
    signs = np.array([1, -1, 1, -1]) * held[[0, 1, 2, 2]]
    above = signs[:, None] * np.array(rows)[[0, 1, 2, 2]], signs * bounds[[0, 1, 2, 2]]
    return linprog(-reward, *above, sp.block_diag(balances), np.concatenate(supplies))


def decomposed(pool, held):
    phase_one(pool, held)
    solution, stop = DantzigWolfe(pool, Problem(np.eye(1, len(held) + 1)[0], held)).run(1e-10)
    assert stop is Stop.CONVERGED
    return solution


@pytest.mark.parametrize("count", [2, 5, 40])
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_blocks_that_share_limits(criterion, count):
    lps = list(blocks(criterion, count, 0.4))
    pool = ColumnPool(lps)
    for held in (EVERY_LIMIT, np.array([True, False, False])):
        solution, reference = decomposed(pool, held), whole_lp(lps, held)
        assert solution.value == pytest.approx(-reference.fun, rel=1e-8)
        cap, floor, at_most, at_least = -reference.ineqlin.marginals
        assert solution.prices == pytest.approx([cap, -floor, at_most - at_least], abs=1e-6)
        weights = np.bincount([column.block for _, column in solution.parts], [weight for weight, _ in solution.parts])
        assert weights == pytest.approx(np.ones(count)) and len(solution.parts) <= count + held.sum()


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_blocks_that_cannot_meet_their_limits(criterion):
    lps = list(blocks(criterion, 5, 0.001))
    assert whole_lp(lps, EVERY_LIMIT).status == 2
    with pytest.raises(InfeasibleError):
        phase_one(ColumnPool(lps), EVERY_LIMIT)


def test_a_ray_belongs_to_no_convexity_row():
    def block(pay):
        mdp = MDP.from_pairs(
            [[1, 0], [0, 1], [0, 1]],
            [0, 0, 1],
            [0, 1, 0],
            [pay, 1, 0],
            metrics={"use": [1, 0, 0]},
            terminal=[1],
            start=0,
        )
        return formulation_of(Total()).pose(ask(mdp, "reward", None, [expected("use") <= 5], None))

    solution = decomposed(ColumnPool([block(2), block(3)]), np.ones(1, bool))
    assert solution.value == pytest.approx(32) and [ray.block for ray in solution.rays] == [1]
