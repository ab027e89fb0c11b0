"""The compiled Bellman operator against the NumPy one, and both against plain linear algebra."""

import numpy as np
import pytest
from models import ragged

from lpmdp.backends import blocks
from lpmdp.bellman.compiled import CompiledBellman
from lpmdp.bellman.reference import BellmanOperator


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


@pytest.mark.parametrize("seed", range(6))
def test_a_plain_backup_agrees_and_leaves_valid_bounds_for_action_elimination(seed):
    rng, dynamics = np.random.default_rng(seed), ragged(seed, 60, 2 if seed < 3 else 1000)
    reward, values = rng.normal(size=dynamics.n_pairs), np.zeros(60)
    improve, plain = CompiledBellman(dynamics, 0.9).improver(reward), BellmanOperator(dynamics, 0.9)
    for slack, scale in [(1e-9, 10), (1e-9, 10), (0, 0.01), (0, 1), (1e-9, 100), (0, 0.1)]:
        values = values + scale * rng.normal(size=60)
        step, expected = improve(values, dynamics.offsets[:-1], slack), plain.improver(reward)(values, None)
        assert (step.choice == expected.choice).all()
        assert step.residual == pytest.approx(expected.residual, abs=1e-11)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_policys_matrix_is_right_whichever_came_before(monkeypatch, threads):
    monkeypatch.setattr(blocks, "THREADED_ENTRIES", 10)
    monkeypatch.setenv("LPMDP_THREADS", threads)
    rng, dynamics = np.random.default_rng(0), ragged(0, 60, 20)
    bellman, choice, values = CompiledBellman(dynamics, 0.9), dynamics.offsets[:-1], rng.normal(size=60)
    for changing in (slice(None), [0], [59], [], [3, 4, 5, 30], slice(1, 59), slice(None, None, 2)):
        choice = choice.copy()
        choice[changing] = rng.integers(dynamics.offsets[:-1], dynamics.offsets[1:])[changing]
        assert bellman.policy_system(choice).step(values) == pytest.approx(0.9 * dynamics.matrix[choice] @ values)
