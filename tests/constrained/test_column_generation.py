"""How column generation starts, what it reports, and what it says when it gives up."""

import re

import numpy as np
import pytest

from lpmdp import (
    Average,
    ConvergenceError,
    Discounted,
    Horizon,
    Total,
    UnsupportedError,
    each_period,
    expected,
    gallery,
    probability,
    solve,
)
from lpmdp.constrained import column_generation, dantzig_wolfe
from lpmdp.constrained.pricing import Pricer

CRITERIA = [Discounted(0.95), Horizon(12), Total(), Average()]


def model(criterion, n=300):
    rng, base = np.random.default_rng(0), gallery.garnet(n, 4, 3, seed=0)
    metrics = {name: rng.random(base.n_pairs) for name in ("reward", "wear", "fuel")}
    metrics["reward"] -= 1
    terminal = list(range(n - n // 10, n)) if isinstance(criterion, Total) else []
    return type(base).from_pairs(
        base.transitions, base.pair_state, base.pair_action, metrics=metrics, terminal=terminal, start=0
    )


def limits(mdp, criterion, share, **objective):
    free = solve(mdp, criterion, **objective)
    return [expected(name) <= share * free.measure(name) for name in ("wear", "fuel")]


@pytest.fixture
def columns(monkeypatch):
    """A list that grows with each pricing."""
    found, best = [], Pricer.best
    monkeypatch.setattr(Pricer, "best", lambda *arguments: found.append(None) or best(*arguments))
    return found


@pytest.mark.parametrize("objective", [{}, {"minimize": -expected("reward")}], ids=["maximize", "minimize"])
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_an_earlier_solution_saves_pricing_when_a_bound_moves(columns, criterion, objective):
    mdp = model(criterion)
    earlier = solve(mdp, criterion, limits=limits(mdp, criterion, 0.85, **objective), **objective)
    moved = {"limits": limits(mdp, criterion, 0.8501, **objective), **objective}
    columns.clear()
    cold, cold_count = solve(mdp, criterion, **moved), len(columns)
    columns.clear()
    assert solve(mdp, criterion, initial=earlier, **moved).objective == pytest.approx(cold.objective, rel=1e-8)
    assert len(columns) <= cold_count / 2


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("method", ["auto", "dual_lp"])
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_any_guess_gives_the_same_optimum_or_is_refused(criterion, method, limited):
    mdp = model(criterion, 30)
    question = {"limits": limits(mdp, criterion, 0.9) * limited, "method": method}
    other = solve(mdp, Horizon(3), minimize="fuel", limits=[each_period("wear") <= 0.9])
    cold = solve(mdp, criterion, **question)
    values = np.linspace(-5, 5, mdp.n_states)
    for initial in (cold, other, cold.policy, [0] * mdp.n_states, values):
        if criterion.periods and (not limited or initial is values):
            with pytest.raises(UnsupportedError, match=r"[Ll]eave out initial="):
                solve(mdp, criterion, initial=initial, deterministic=limited, **question)
        else:
            assert solve(mdp, criterion, initial=initial, **question).objective == pytest.approx(cold.objective)


@pytest.mark.parametrize("criterion", [Horizon(15), Total()], ids=repr)
def test_a_guess_may_break_a_presolved_limit_or_lack_a_memory(criterion):
    base = gallery.gridworld()
    mdp = base.replace(
        metrics={"left": 1.0 * (base.pair_action == base.actions.index("left"))}, labels={"corner": [(0, 0)]}
    )
    careless = solve(mdp, criterion)
    question = {"limits": [expected("left") <= 0, probability("corner") <= 0.4]}
    cold = solve(mdp, criterion, **question)
    for initial in (careless, cold, ["left"] * mdp.n_states):
        assert solve(mdp, criterion, initial=initial, **question).objective == pytest.approx(cold.objective)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_residuals_are_finite_and_in_the_units_of_the_objective(criterion, deterministic):
    mdp = model(criterion, 10)
    question = {"limits": limits(mdp, criterion, 0.9), "deterministic": deterministic}
    plain, scaled = (solve(mdp, criterion, maximize=k * expected("reward"), **question).stats for k in (1, 1024))
    assert np.isfinite(plain.residuals).all() and min(plain.residuals) >= 0
    assert scaled.residuals[0] == pytest.approx(1024 * plain.residuals[0], abs=1e-6)


def test_running_out_of_rounds_is_not_blamed_on_precision(monkeypatch):
    mdp, criterion = model(Average()), Average()
    question = {"limits": limits(mdp, criterion, 0.85)}
    monkeypatch.setattr(dantzig_wolfe, "_ROUNDS_PER_ROW", 3)
    monkeypatch.setattr(column_generation, "_suits_sequential_lp", lambda lp: False)
    with pytest.raises(ConvergenceError, match="ran out of its 9 rounds") as error:
        solve(mdp, criterion, **question)
    assert "float64" not in str(error.value)
    solve(mdp, criterion, tolerance=float(re.search(r"tolerance to (\S+)\.$", str(error.value))[1]), **question)
