"""The two Newton methods: the dual's model against a search, and their answers against the whole LP."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog, minimize

from lpmdp import MDP, Average, Discounted, expected, solve
from lpmdp.constrained import proposals
from lpmdp.constrained.dual_model import DualModel
from lpmdp.formulations import pricing
from lpmdp.lp.result import Stop


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/benchmarks")
    import sweep

    return sweep


def textbook_optimum(mdp, criterion, limits, names):
    leaving = sp.csr_array((np.ones(mdp.n_pairs), (mdp.pair_state, np.arange(mdp.n_pairs))))
    arriving, periods = mdp.transitions.T, criterion.periods or 1
    start = np.append(mdp.start, np.zeros((periods - 1) * mdp.n_states))
    if criterion.periods:
        flow = sp.kron(sp.eye_array(periods), leaving) - sp.kron(sp.eye_array(periods, k=-1), arriving)
    elif isinstance(criterion, Average):
        flow, start = sp.vstack([leaving - arriving, np.ones((1, mdp.n_pairs))]), np.append(0 * start, 1)
    else:
        flow = leaving - criterion.discount * arriving
    cost, *uses = (np.tile(mdp.metrics[name], periods) for name in ("cost", *names))
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return linprog(cost, uses, [limit.bound for limit in limits], flow, start, options=tight).fun


@pytest.mark.parametrize("question", ["tight", "twelve"])
@pytest.mark.parametrize(("kind", "size"), [("discounted", 1100), ("average", 1100), ("horizon", 36)])
@pytest.mark.parametrize("name", ["reservoir", "epidemic"])
def test_rough_solves_lead_to_the_optimum_of_the_whole_lp(sweep, monkeypatch, name, kind, size, question):
    monkeypatch.setattr(pricing, "is_modest", lambda dynamics: False)
    trade, criterion = sweep.MODELS[name](size, np.random.default_rng(1)), sweep.CRITERIA[kind]
    mdp = sweep.as_mdp(trade, trade.start, seed=1, shuffle=True)
    limits = sweep.limits_for(question, mdp, criterion)
    optimum = textbook_optimum(mdp, criterion, limits, sweep.USES[: len(limits)])
    assert solve(mdp, criterion, limits=limits).objective == pytest.approx(optimum, rel=1e-6)


def test_sequential_lp_converges_at_once_where_a_change_of_route_moves_the_visits(sweep, monkeypatch):
    """On such a grid the steps grow if the prices overshoot."""
    from workloads import grid

    w, names = grid(10_000), ("c0", "c1", "c2")
    mdp = MDP.from_pairs(w.P, w.s, w.a, w.r, metrics=dict(zip(names, w.costs)), start=w.start)
    criterion, stops, sequential_lp = Discounted(w.discount), [], proposals.sequential_lp
    free, frugal = solve(mdp, criterion), solve(mdp, criterion, minimize=sum(map(expected, names)))

    def recorded(*arguments):
        stops.append((result := sequential_lp(*arguments)).stop)
        return result

    monkeypatch.setattr(proposals, "sequential_lp", recorded)
    solve(mdp, criterion, limits=[expected(name) <= (free.measure(name) + frugal.measure(name)) / 2 for name in names])
    assert stops == [Stop.CONVERGED]


@pytest.mark.parametrize("scale", [1, 1e-3])  # of the gains: if they are tiny, the minimum is at a corner near 0
@pytest.mark.parametrize("seed", range(4))
def test_a_step_minimises_the_model_of_the_dual(seed, scale):
    rng, n = np.random.default_rng(seed), 300
    gain, slopes = -scale * rng.random((n, 3)) / n, rng.normal(size=(2, n, 3)) / n
    gain[:, 0] = slopes[:, :, 0] = 0
    model = DualModel.__new__(DualModel)
    model._gain, model._slopes, model._firsts = gain.ravel(), slopes.reshape(2, -1), np.arange(0, 3 * n, 3)
    model._stands_for, model.shortfall = np.ones(3 * n), 0.0
    slack, damping, sides = np.array([-0.3, rng.uniform(-0.2, 0.2)]), 0.3, np.array([1, seed % 2])

    def damped(change):
        best = (gain - np.tensordot(change, slopes, 1)).max(axis=1)
        return slack @ change + best.sum() + damping * change @ change / 2

    ranges = [(0 if side else None, None) for side in sides]
    least = minimize(lambda x: damped(scale * x) / scale, [0.3, 0.1], method="Nelder-Mead", bounds=ranges).fun * scale
    change = model.step(np.zeros(2), sides, slack, damping).change
    assert (change * sides >= 0).all()
    assert damped(change) == pytest.approx(least, rel=0.03)
