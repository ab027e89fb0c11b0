"""Transitions by period and a discount for each metric, against the same process with the period in its state."""

import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from seasons import Seasons

import lpmdp
from lpmdp import MDP, Horizon, by_period, each_period, evaluate, expected, probability, solve
from lpmdp.backends import blocks, size
from lpmdp.gallery.pomdps import tiger
from lpmdp.pomdp import POMDP
from lpmdp.verify import induction_kernel
from lpmdp.verify.proof import TightLimit

NET = 3 * expected("gain") - expected("cost")


@pytest.fixture(params=["numpy", "compiled"])
def backend(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(size, "SMALL_STATES", 0)


def outcome(mdp, horizon, **question):
    try:
        return solve(mdp, horizon, **question)
    except lpmdp.InfeasibleError as error:
        return error


@pytest.mark.parametrize("seed", range(12))
def test_values_q_and_occupancy_by_hand(backend, seed):
    case = Seasons(seed)
    mdp, n, discounts = case.mdp, case.n, {"gain": 1} | case.discounts
    rows = case.table[~case.table.state.isin(case.terminal)]
    P, R = np.zeros((4, n, 2, n)), np.zeros((4, n, 2))
    net = 3 * rows.gain * discounts["gain"] ** rows.period - rows.cost * discounts["cost"] ** rows.period
    np.add.at(R, (rows.period, rows.state, rows.action), rows.probability * net)
    going_on = ~rows.terminated | rows.next_state.isin(case.terminal)
    np.add.at(P, (rows.period, rows.state, rows.action, rows.next_state), rows.probability * going_on)
    values, q = np.zeros((5, n)), np.zeros((4, n, 2))
    values[4] = 3 * case.salvage["gain"] * discounts["gain"] ** 4 - case.salvage["cost"] * discounts["cost"] ** 4
    for t in reversed(range(4)):
        q[t] = R[t] + P[t] @ values[t + 1]
        values[t] = q[t].max(axis=1)
    fading = case.horizon.common_discount ** np.arange(5)[:, None]  # one discount values each period in its own money
    for method in ("auto", "value_iteration", "policy_iteration", "dual_lp", "primal_lp"):
        plan = solve(mdp, case.horizon, maximize=NET, method=method)
        assert plan.values * fading == pytest.approx(values) and plan.q * fading[:4, None] == pytest.approx(q)
        assert plan.evaluation.values_of(NET) == pytest.approx(plan.values)
        here = np.eye(n)[0]
        for t in range(4):
            flow = here[:, None] * plan.policy.probabilities[t]
            assert plan.occupancy[t] == pytest.approx(flow * fading[t])
            before, here = here, np.einsum("sa,sau->u", flow, P[t])
            assert before @ plan.evaluation.chain[t] == pytest.approx(here)
    assert plan.lp.values == pytest.approx(plan.values) and plan.lp.objective == pytest.approx(plan.objective)
    assert lpmdp.check(mdp, case.horizon, maximize=NET, values=plan.values, q=plan.q).ok
    assert not lpmdp.check(mdp, case.horizon, maximize=NET, q=plan.q[::-1]).ok
    assert str(plan) == str(pickle.loads(pickle.dumps(plan))) and len(plan.to_frame()) == 4 * mdp.n_pairs


LIMITS = {
    "sum": lambda ill, cost: [expected("cost") <= 7],
    "label": lambda ill, cost: [expected(ill) <= 0.15],
    "mixed": lambda ill, cost: [expected("cost") - expected("gain") + 2 * probability("ill") <= 4],
    "each period": lambda ill, cost: [each_period(cost) <= 3],
    "nothing in one period": lambda ill, cost: [each_period("last") <= [1, 1, 0, 1]],
    "ratio": lambda ill, cost: [expected("cost") / expected("gain") <= 2.2],
    "chance": lambda ill, cost: [probability("ill") <= 0.4],
    "never": lambda ill, cost: [probability("ill", avoid="last") <= 0],
    "surely": lambda ill, cost: [probability("last") >= 1],
}


@pytest.mark.parametrize("kind", LIMITS)
def test_limits_with_their_proofs(backend, kind, tmp_path):
    solved = 0
    for seed in range(12):
        case = Seasons(seed, n=2 + (kind != "surely") * 2 + seed % 2 * (kind == "surely"))
        asked = {"maximize": NET, "limits": LIMITS[kind]("ill", "cost")}
        same = {"maximize": NET, "limits": LIMITS[kind]("ill_time", "spend")}
        known = outcome(case.unrolled, case.unrolled_horizon, **same)
        found = outcome(case.mdp, case.horizon, **asked, method=["auto", "dual_lp", "primal_lp"][seed // 4])
        assert type(found) is type(known)
        proven = lpmdp.verify(case.mdp, case.horizon, found.proof, **asked, exact=True)
        if isinstance(known, lpmdp.InfeasibleError):
            continue
        solved += 1
        assert found.objective == pytest.approx(known.objective) and float(proven.upper) == pytest.approx(
            known.objective
        )
        assert found.measure(NET) == pytest.approx(found.objective) and "Certified" in str(found)
        lpmdp.write_result(found, tmp_path / "proof.npz")
        lpmdp.verify(case.mdp, case.horizon, lpmdp.read_proof(tmp_path / "proof.npz"), **asked)
        assert lpmdp.check(case.mdp, case.horizon, policy=found.policy, **asked).ok
        firm = outcome(case.mdp, case.horizon, **asked, deterministic=True)
        known = outcome(case.unrolled, case.unrolled_horizon, **same, deterministic=True)
        assert getattr(firm, "objective", None) == pytest.approx(getattr(known, "objective", None))
    assert solved >= 3


@pytest.mark.parametrize("seed", range(4))
def test_frontier_and_program(seed):
    case = Seasons(seed)
    curve = lpmdp.frontier(case.mdp, case.horizon, maximize="gain", against="cost")
    known = lpmdp.frontier(case.unrolled, case.unrolled_horizon, maximize="gain", against="cost")
    assert np.array(curve.corners) == pytest.approx(np.array(known.corners))
    level, best = np.mean(curve.corners[:2], axis=0)
    for form in ("dual", "primal"):
        program = lpmdp.formulate(
            case.mdp, case.horizon, maximize="gain", limits=[expected("cost") <= level], form=form
        )
        assert program.problem.solve("HIGHS") == pytest.approx(best)
    program = lpmdp.formulate(case.mdp, case.horizon, maximize="gain")
    plan = program.solve(constraints=[program.expression("cost") <= level])
    assert plan.objective == pytest.approx(best) and plan.measure("cost") == pytest.approx(level)


@pytest.mark.parametrize("seed", range(6))
def test_simulation_draws_and_pays_each_periods_outcomes(seed):
    case, policy = Seasons(seed), np.full((4, 2), 0.5)
    horizon = replace(case.horizon, terminal_values=None)
    runs = lpmdp.simulate(case.mdp, policy, episodes=20_000, steps=4, seed=seed, discount=horizon.discount)
    for quantity in (NET, expected("cost"), expected("ill"), probability("last")):
        error = runs.mean(quantity) - evaluate(case.mdp, policy, horizon).measure(quantity)
        assert abs(error) <= 4 * runs.standard_error(quantity) + 1e-12
    plain = lpmdp.simulate(case.mdp, policy, episodes=200, steps=4, seed=seed)
    assert (plain.totals("cost") % 1 == 0).all() and "cost" in str(runs)
    drawn = plain.to_frame()[["step", "state", "action", "next_state"]]
    possible = case.table[["period", "state", "action", "next_state"]]
    assert set(drawn.itertuples(index=False)) <= set(possible.itertuples(index=False))


def test_exact_bounds_with_a_discount_for_each_metric():
    mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], metrics={"cost": [0, 10], "qaly": [0.5, 1]}, start=0)
    horizon, net = Horizon(3, {"cost": 0.5}, {"cost": 8, "qaly": 1}), 8 * expected("qaly") - expected("cost")
    plan = solve(mdp, horizon, maximize=net)
    assert plan.values.ravel().tolist() == [20.5, 16.5, 12.5, 7] and plan.occupancy.sum() == 3
    assert abs(lpmdp.verify(mdp, horizon, plan.proof, maximize=net, exact=True).upper - Fraction(41, 2)) < 1e-30
    assert solve(mdp, Horizon(1, {"cost": 0.5}), minimize=10 * expected("qaly") - expected("cost")).objective == 0


@pytest.mark.parametrize("period", range(3))
@pytest.mark.parametrize("limits", [(), [probability("there") <= 0.3], [each_period("there") <= 0.3]], ids=str)
def test_the_checker_reads_every_period(backend, period, limits):
    stay, swap = np.eye(2), np.eye(2)[::-1]

    def model(matrices):
        return MDP.from_arrays(by_period(matrices), [[0, 0], [1, 1]], labels={"there": 1}, start=0)

    horizon, matrices = Horizon(3, terminal_values={"reward": [0, 1]}), [[stay, swap]] * 3
    proof = solve(model(matrices), horizon, limits=limits).proof
    lpmdp.verify(model(matrices), horizon, proof, limits=limits)
    matrices[period] = [swap, stay]
    with pytest.raises(lpmdp.ProofError):
        lpmdp.verify(model(matrices), horizon, proof, limits=limits)


@pytest.mark.parametrize("seed", range(8))
def test_the_compiled_greedy_pass_is_the_same_to_the_bit(monkeypatch, seed):
    case, found = Seasons(seed, n=30, actions=3), []
    monkeypatch.setattr(blocks, "THREADED_ENTRIES", 50)
    for compiled in (False, True):
        monkeypatch.setattr(induction_kernel, "suits", lambda problem, compiled=compiled: compiled)
        plan = solve(case.mdp.at(1) if seed > 5 else case.mdp, case.horizon, minimize=NET)
        found.append((plan.values.tolist(), plan.policy.rule.pairs.tolist(), plan.certificate))
    assert found[0] == found[1]


def test_an_episode_that_may_end_earlier_leaves_room_in_a_later_period():
    """Every step of period 1 costs at least 1, but half of the episodes can be over by then."""
    rows = [(0, "quit", 0.5, True, 0, 0), (0, "quit", 0.5, False, 0, 0), (0, "go", 1, False, 0, 0)]
    rows += [(1, "quit", 1, False, 1, 0), (1, "go", 1, False, 2, 1)]
    table = dict(zip(["period", "action", "probability", "terminated", "cost", "reward"], zip(*rows)))
    mdp, limits = MDP.from_table(table | {"state": 0, "next_state": 0}, start=0), [each_period("cost") <= 1]
    plan = solve(mdp, Horizon(2), limits=limits)
    assert plan.objective == pytest.approx(0.5)
    forged = replace(plan.proof, tight=(TightLimit(2, 1, 1.0, None),))
    with pytest.raises(lpmdp.ProofError, match="leaves more room"):
        lpmdp.verify(mdp, Horizon(2), forged, limits=limits)


def test_what_is_refused():
    mdp = Seasons(1).mdp
    for criterion in (lpmdp.Discounted(0.9), lpmdp.Total(), lpmdp.Average()):
        for call in (solve, lpmdp.formulate, lambda model, asked: evaluate(model, [0] * 4, asked)):
            with pytest.raises(lpmdp.UnsupportedError, match=r"Use Horizon\(4\)"):
                call(mdp, criterion)
    with pytest.raises(lpmdp.ModelError, match="period 4 is missing"):
        evaluate(mdp, [0] * 4, Horizon(5))
    with pytest.raises(lpmdp.ModelError, match="for 4 periods"):
        lpmdp.simulate(mdp, [0] * 4, episodes=1, steps=5)
    with pytest.raises(lpmdp.UnsupportedError, match="period into the state"):
        POMDP(mdp, np.eye(4))
    with pytest.raises(lpmdp.UnsupportedError, match="one discount"):
        lpmdp.pomdp.solve(tiger(), Horizon(2, {"reward": 0.5}))
    with pytest.raises(lpmdp.UnsupportedError, match="Horizon"):
        lpmdp.Discounted({"cost": 0.9})
    with pytest.raises(lpmdp.ModelError, match="discount of 'cost' is 3"):
        Horizon(4, {"cost": 3})
    with pytest.raises(lpmdp.ModelError, match="Did you mean 'cost'"):
        solve(mdp, Horizon(4, {"costs": 0.9}))
    with pytest.raises(lpmdp.ModelError, match="Did you mean 'cost'"):
        lpmdp.simulate(mdp, [0] * 4, episodes=1, steps=4, discount={"costs": 0.9})


def test_pictures_and_notes_use_the_moves_of_every_period(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    stay, east = np.eye(4), np.eye(4)[[1, 1, 3, 3]]
    cells = [(0, 0), (0, 1), (1, 0), (1, 1)]
    labels = {"east": [(0, 1)], "south": [(1, 0)]}
    mdp = MDP.from_arrays(
        by_period([[stay, stay], [stay, east]]), [0, 1, 0, 1], states=cells, labels=labels, start=(0, 0)
    )
    plan = solve(mdp, Horizon(2, {"reward": 0.9}), limits=[probability("east") <= 1, probability("south") <= 1])
    assert "No policy reaches 'south'" in str(plan) and "No policy reaches 'east'" not in str(plan)
    lpmdp.plot.save(plan, tmp_path / "plan.png")
    assert lpmdp.plot.policy(plan, period=1).figure and (tmp_path / "plan.png").stat().st_size
