"""Limits on models large enough for the iterative engine, against SciPy's own LP solver."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import lpmdp
import lpmdp.monitor
from lpmdp import MDP, Discounted, Horizon, Total, each_period, evaluate, expected, gallery, probability, solve
from lpmdp.backends import size
from lpmdp.constrained import purification
from lpmdp.constrained.limits import Inequalities
from lpmdp.driver.solving import pose
from lpmdp.formulations import formulation_of
from lpmdp.policy.rule import DecisionRule


def lake(side, seed):
    rng = np.random.default_rng(seed)
    row, column = np.divmod(np.arange(side * side).repeat(4), side)
    actions, steps = np.tile(np.arange(4), side * side), np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
    moves = steps[(actions[:, None] + [0, 1, 3]) % 4]
    targets = (row[:, None] + moves[..., 0]).clip(0, side - 1) * side + (column[:, None] + moves[..., 1]).clip(
        0, side - 1
    )
    matrix = sp.csr_array((np.tile([0.8, 0.1, 0.1], len(row)), (np.arange(len(row)).repeat(3), targets.ravel())))
    hazard = rng.random(side * side) < 0.04
    hazard[[0, 1, side]] = False
    metrics = {"reward": (row + column) / side, "hazard": matrix @ hazard, "right": 1.0 * (actions == 1)}
    return MDP.from_pairs(matrix, row * side + column, actions, metrics=metrics, start=0)


def by_scipy(mdp, discount, names, bounds):
    own = sp.csr_array((np.ones(mdp.n_pairs), (np.arange(mdp.n_pairs), mdp.pair_state)))
    rows, flow = [mdp.metrics[name] for name in names], (own - discount * mdp.transitions).T
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return linprog(-mdp.metrics["reward"], rows, bounds, flow, mdp.start, options=tight)


def randomised_states(solution):
    return ((solution.policy.probabilities > 0).sum(axis=1) > 1).sum()


@pytest.mark.parametrize("count", [1, 3, 60])
@pytest.mark.parametrize("seed", range(2))
def test_many_limits(seed, count):
    rng, base = np.random.default_rng(seed), gallery.garnet(200 + 900 * (count < 3), 4, 3, seed=seed)
    names = [f"c{k}" for k in range(count)]
    mdp = base.replace(metrics={name: rng.random(base.n_pairs) for name in names}, start=base.start)
    uniform = evaluate(mdp, np.full((mdp.n_states, 4), 0.25), Discounted(0.9))
    bounds = [0.97 * uniform.measure(name) for name in names]
    solution = solve(mdp, Discounted(0.9), limits=[expected(name) <= bound for name, bound in zip(names, bounds)])
    reference = by_scipy(mdp, 0.9, names, bounds)
    assert solution.objective == pytest.approx(-reference.fun, rel=1e-7)
    assert [solution.limits[name].price for name in names] == pytest.approx(-reference.ineqlin.marginals, abs=1e-4)
    assert randomised_states(solution) <= count


@pytest.mark.parametrize("share", [0.3, 0.0])
def test_a_hazard_on_a_lake(monkeypatch, share):
    monkeypatch.setattr(size, "MODEST_STATES", 0)
    mdp, criterion = lake(40, 0), Discounted(0.97)
    bound = share * solve(mdp, criterion).measure("hazard")
    solution = solve(mdp, criterion, limits=[expected("hazard") <= bound])
    assert solution.measure("hazard") <= bound * (1 + 1e-9)
    assert solution.objective == pytest.approx(-by_scipy(mdp, 0.97, ["hazard"], [bound]).fun, rel=1e-5)


@pytest.mark.parametrize("side", [8, 60])
def test_a_vertex_even_when_every_action_ties(side):
    mdp, criterion = lake(side, 1), Discounted(0.95)
    limits = [expected("right") == 7, expected("reward") == solve(mdp, criterion).objective / 2]
    solution = solve(mdp, criterion, maximize="right", limits=limits)
    assert solution.objective == pytest.approx(7) and randomised_states(solution) <= 2


def test_a_vertex_when_nothing_is_earned():
    base = gallery.garnet(1600, 3, 3, seed=0)
    mdp = base.replace(metrics={"reward": 0, "wear": np.random.default_rng(0).random(base.n_pairs)}, start=base.start)
    solution = solve(mdp, Discounted(0.5), limits=[expected("wear") == 0.9])
    assert solution.measure("wear") == pytest.approx(0.9) and randomised_states(solution) <= 1
    assert solution.stats.iterations < 40


def test_a_narrow_passage_between_pits():
    layout = ["." * 24 + "G", *["." * 25] * 11, "P" * 10 + "." * 3 + "P" * 12, *["." * 25] * 11, "S" + "." * 24]
    mdp, limits = gallery.gridworld(layout).replace(metrics={"steps": 1}), [probability("pit") <= 0.01]
    auto, whole = (
        solve(mdp, Total(), minimize="steps", limits=limits, method=m, warm_start=False) for m in ("auto", "dual_lp")
    )
    assert auto.objective == pytest.approx(whole.lp.objective, rel=1e-6)


def test_a_limit_in_each_of_many_periods():
    shop, criterion, limits = gallery.inventory(15), Horizon(30), [each_period("stockout") <= 0.03]
    auto, whole = (
        solve(shop, criterion, limits=limits, method=method, warm_start=False) for method in ("auto", "dual_lp")
    )
    assert not whole.stats.repairs and auto.objective == pytest.approx(whole.lp.objective, rel=1e-8)
    assert auto.measure(each_period("stockout")).max() <= 0.03 * (1 + 1e-9)


def test_a_bound_of_zero_on_terminal_values():
    def least_effort(shift):
        criterion = lpmdp.Horizon(30, terminal_values={"final": np.arange(21) - shift})
        mdp = lpmdp.gallery.queue(20).replace(metrics={"final": 0})
        return lpmdp.solve(mdp, criterion, minimize="effort", limits=[expected("final") <= 1.5 - shift]).objective

    assert least_effort(1.5) == pytest.approx(least_effort(0))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("options", [{"method": "value_iteration"}, {}, {"deterministic": True}], ids=str)
def test_the_bounds_hold_whenever_time_runs_out(monkeypatch, options, sign):
    mdp, criterion = lpmdp.gallery.garnet(8, 3, seed=1).replace(start=0), lpmdp.Discounted(0.9)
    cost = lpmdp.solve(mdp, criterion).measure("cost")
    limits = [] if "method" in options else [expected("cost") <= 0.85 * cost]
    question = {"maximize" if sign > 0 else "minimize": sign * expected("reward") + 100, "limits": limits, **options}
    best, informative = lpmdp.solve(mdp, criterion, **question).objective, 0
    for checks in (2**k for k in range(14)):
        clock = itertools.count()
        monkeypatch.setattr(lpmdp.monitor, "perf_counter", clock.__next__)
        try:
            lpmdp.solve(mdp, criterion, **question, time_limit=checks, progress=False)
            break
        except lpmdp.ConvergenceError as error:
            assert error.bounds[0] - 1e-9 <= best <= error.bounds[1] + 1e-9
            informative += np.isfinite(error.bounds).any()
    assert informative or not options


def ring(n, seed, successors):
    """Each of four actions moves to some nearby states."""
    rng, states = np.random.default_rng(seed), np.arange(n).repeat(4)
    targets = (states[:, None] + rng.integers(-5, 6, (4 * n, successors))) % n
    rows = np.arange(4 * n).repeat(successors)
    matrix = sp.csr_array((np.full(len(rows), 1 / successors), (rows, targets.ravel())), (4 * n, n))
    metrics = {name: rng.random(4 * n) for name in ("reward", "wear", "fuel")}
    metrics["shortfall"] = 1.5 * metrics["fuel"] - metrics["wear"]
    return MDP.from_pairs(matrix, states, np.tile(np.arange(4), n), metrics=metrics, start=np.full(n, 1 / n))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_limit_on_a_ratio_is_proven_although_its_terms_cancel(seed):
    mdp, discount = ring(200, seed, 2), 0.999
    solution = solve(mdp, Discounted(discount), limits=[expected("wear") - 1.5 * expected("fuel") >= 0])
    reference = by_scipy(mdp, discount, ["shortfall"], [0])
    assert solution.objective == pytest.approx(-reference.fun, rel=1e-7)
    assert randomised_states(solution) <= 1


@pytest.mark.parametrize("seed", [1, 2])
def test_a_ratio_is_held_exactly_from_a_start_over_which_the_values_cancel(seed):
    mdp, criterion = ring(200, seed, 2), Discounted(0.999)
    solution = solve(mdp, criterion, limits=[expected("shortfall") == 0])
    assert solution.measure("wear") == pytest.approx(1.5 * solution.measure("fuel"), rel=1e-10)
    assert solution.objective == pytest.approx(-by_scipy(mdp, 0.999, ["shortfall"], [0]).fun, rel=1e-7)


def test_purification_keeps_the_totals_where_an_action_is_all_but_never_taken():
    mdp, criterion = ring(60, 0, 2), Discounted(0.99)
    question, _ = pose(mdp, criterion, limits=[expected("wear") <= 50, expected("fuel") <= 50])
    lp = formulation_of(criterion).pose(question)
    weights = np.tile([1.0, 0, 0, 0], mdp.n_states)
    weights[[1, 41, 81, 121, 161]] = 1e-15, 1e-14, 0.5, 0.5, 0.5
    pairs = np.flatnonzero(weights)
    mixed = DecisionRule.proportional(pairs, weights[pairs], mdp.pair_state[pairs])
    pure = purification.purify(lp, Inequalities.of(lp), mixed, np.zeros(2), 1e-8)
    before, after = (evaluate(mdp, lp.reduction.policy(rule), criterion) for rule in (mixed, pure))
    assert len(pure.pairs) <= mdp.n_states + 2
    for name in ("wear", "fuel"):
        assert after.measure(name) == pytest.approx(before.measure(name), rel=1e-11)
