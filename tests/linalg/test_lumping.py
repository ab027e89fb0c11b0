"""Chains that circle quickly within blocks, against dense solves and against their limit of instant mixing."""

import numpy as np
import pytest
import scipy.sparse as sp

from lpmdp import MDP, Average, Discounted, solve
from lpmdp.backends import size
from lpmdp.graph.analysis import Graph
from lpmdp.linalg import policy_system
from lpmdp.linalg.aggregation import Aggregation
from lpmdp.linalg.lumping import Lumping, nearly_closed_blocks
from lpmdp.linalg.orderings import Orderings
from lpmdp.linalg.solver import Budget
from lpmdp.linalg.system_matrix import CompiledSystemMatrix
from lpmdp.model.dynamics import Dynamics


def ring(n):
    return np.roll(np.eye(n), 1, axis=1)


def walk(side):
    line = ring(side) + ring(side).T
    return sp.kronsum(line, line).toarray()


def system(rates, interest=0.01):
    """The discounted jump chain, as a `SystemMatrix` and as a dense array."""
    totals = rates.sum(axis=1) + interest
    chain = sp.csr_array(rates / totals[:, None])
    orderings = Orderings(Graph(Dynamics(chain, np.arange(len(rates) + 1))))
    return CompiledSystemMatrix(chain, 1.0, interest / totals, orderings), np.eye(len(rates)) - chain


def within(slow, quick):
    return np.kron(slow, np.eye(len(quick))) + np.kron(np.eye(len(slow)), quick)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("spread", [1e2, 1e6])
@pytest.mark.parametrize("shape", ["ring", "in half the states", "three speeds"])
def test_a_few_rounds_solve_the_system(shape, spread, transposed):
    rng = np.random.default_rng(0)
    rates = within(walk(6), spread * ring(6))
    if shape == "in half the states":
        rates[108:] = within(walk(6), ring(6))[108:]
    if shape == "three speeds":
        rates = within(within(walk(4), 100 * ring(4)), 100 * spread * ring(3))
    matrix, dense = system(rates * rng.uniform(1, 2, rates.shape), interest=1.0)
    right = rng.random(len(rates))
    attempt = Lumping.of(matrix, policy_system._solver_for).solve(right, 1e-8, transposed, Budget(300))
    assert attempt.residual is None
    assert attempt.solution == pytest.approx(np.linalg.solve(dense.T if transposed else dense, right), rel=1e-6)


def test_a_block_is_a_closed_class_of_the_usual_moves():
    chain = np.eye(7)[[1, 2, 1, 4, 3, 5, 0]]  # a state that leads into a cycle, two cycles, and one that stays
    chain[4, 0], chain[2, 5], chain[5, 6] = 0.5, 1e-3, 1e-9  # the second cycle is soon left, and the first seldom
    assert nearly_closed_blocks(sp.csr_array(chain)).tolist() == [0, 1, 1, 2, 3, 4, 5]


def test_a_chain_of_one_speed_is_not_lumped():
    assert Lumping.of(system(walk(33))[0], policy_system._solver_for) is None


def test_nor_is_one_that_never_ends():
    assert Lumping.of(system(within(np.zeros((5, 5)), ring(3)), interest=0)[0], policy_system._solver_for) is None


def test_aggregation_keeps_quick_cycles_whole(monkeypatch):
    monkeypatch.setattr(size, "SMALL_STATES", 0)
    right = np.random.default_rng(0).random(800)
    quick, alike = (system(within(walk(20), spread * ring(2)))[0] for spread in (1e4, 2))
    works = [Aggregation(matrix).solve(right, 1e-6, False, Budget(1e4)).work for matrix in (quick, alike)]
    assert works[0] < 2 * works[1]


@pytest.mark.parametrize("criterion", [Discounted(0.99), Average()], ids=str)
def test_a_demand_that_switches_very_quickly_acts_as_its_mean(criterion):
    def tandem(modes):
        def step(s, a):
            serving = (s.first > 0) & (s.second < 39)
            yield 0.8 + 0.2 * (s.mode - (modes - 1) / 2), {"first": np.minimum(s.first + 1, 39)}, {}
            yield a * serving, {"first": s.first - 1, "second": s.second + 1}, {}
            yield 1.1 * (s.second > 0), {"second": s.second - 1}, {}
            yield 3e6 * (modes > 1), {"mode": (s.mode + 1) % modes}, {}

        states = {"first": range(40), "second": range(40), "mode": range(modes)}
        cost = {"cost": lambda s, a: s.first + 2 * s.second + a**2}
        return MDP.from_variables(step, states=states, actions=[0.5, 1, 2], metrics=cost, start=(0, 0, 0), rates=True)

    switching, steady = (solve(tandem(modes), criterion).objective for modes in (3, 1))
    assert switching == pytest.approx(steady, rel=1e-5)
