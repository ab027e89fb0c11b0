"""Pairs with equal rows, against a dense comparison of the rows and the NumPy backup."""

import numpy as np
import pytest
import scipy.sparse as sp

from lpmdp.backends import blocks
from lpmdp.bellman import shared_rows as sharing
from lpmdp.bellman.compiled import CompiledBellman
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.model.dynamics import Dynamics

STATES, ACTIONS = 50, 40


def near_twins(seed):
    """Pairs draw their rows from a few, some of which differ only in one inner column or in one inner bit."""
    rng = np.random.default_rng(seed)
    rows = np.zeros((10, STATES))
    for row in rows[1:]:  # the first ends the episode
        row[np.sort(rng.choice(STATES // 2, 6, replace=False)) * 2] = rng.dirichlet(np.ones(6))
    moved, nudged = rows.copy(), rows.copy()
    for number in range(1, 10):
        inner = np.flatnonzero(rows[number])[2]
        moved[number, [inner, inner + 1]] = 0, rows[number, inner]
        nudged[number, inner] = np.nextafter(rows[number, inner], 1)
    dense = rng.choice(np.vstack([rows, moved, nudged]), STATES * ACTIONS)
    return Dynamics(sp.csr_array(dense), np.arange(STATES + 1) * ACTIONS, 1.0 * ~dense.any(axis=1))


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    monkeypatch.setattr(blocks, "THREADED_ENTRIES", 10)
    monkeypatch.setenv("LPMDP_THREADS", str(request.param))
    return request.param


@pytest.mark.parametrize("seed", range(3))
def test_only_equal_rows_are_shared(seed, threads):
    dynamics = near_twins(seed)
    shared, dense = sharing.with_shared_rows(dynamics), dynamics.matrix.toarray()
    assert (shared.matrix.toarray() == dense).all()
    assert shared.stored.shape[0] == threads * len(np.unique(dense, axis=0))


def test_a_full_hash_table_only_shares_less(threads):
    dynamics = near_twins(0)
    n, dense = dynamics.n_pairs, dynamics.matrix.toarray()
    distinct, number = sharing._numbered(dynamics, np.arange(n), blocks.split(n, n), 10)
    assert (dense[distinct[number]] == dense).all() and len(distinct) < n


def test_rows_that_all_differ_are_not_shared():
    dense = np.random.default_rng(0).dirichlet(np.ones(STATES), STATES * ACTIONS)
    assert sharing.with_shared_rows(Dynamics(sp.csr_array(dense), np.arange(STATES + 1) * ACTIONS)).row_number is None


@pytest.mark.parametrize("seed", range(3))
def test_backups_agree_with_numpy(seed, threads):
    rng, dynamics = np.random.default_rng(seed), near_twins(seed)
    plain, compiled = BellmanOperator(dynamics, 0.9), CompiledBellman(dynamics, 0.9)
    reward, values, choice = rng.normal(size=dynamics.n_pairs), np.zeros(STATES), dynamics.offsets[:-1]
    improve = compiled.improver(reward)
    for slack, scale in [(0, 1), (1e-9, 10), (0, 0.1), (0, 10), (1e-9, 0.01)]:
        values = values + scale * rng.normal(size=STATES)
        step, expected = improve(values, choice, slack), plain.improver(reward)(values, choice)
        assert (step.choice == expected.choice).all()
        assert step.residual == pytest.approx(expected.residual, abs=1e-12)
        assert compiled.residuals(reward, values, choice)[0] == pytest.approx(expected.residual, abs=1e-12)
        some = rng.integers(dynamics.n_pairs, size=9)
        for pairs in (None, some):
            assert compiled.expect(values, pairs) == pytest.approx(plain.expect(values, pairs), abs=1e-12)
            mine, theirs = (bellman.advantages(reward, values, pairs)[0] for bellman in (compiled, plain))
            assert mine == pytest.approx(theirs, abs=1e-12)
        assert compiled.inflow(choice, values) == pytest.approx(plain.inflow(choice, values), abs=1e-12)
        compiled.backup(reward, values, best := np.empty(STATES), chosen := np.empty(STATES, np.intp), 7)
        assert best - values == pytest.approx(expected.residual, abs=1e-12) and (chosen == step.choice + 7).all()
        choice = step.choice
        compiled.policy_system(choice)  # so that the next step reads the current rows from the policy's matrix
