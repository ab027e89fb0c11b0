"""Ratios as objectives and limits, against closed forms and against every policy in fractions."""

import pickle
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from exact import KINDS, random_case, simplex

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, expected, gallery, probability, solve, verify

GAIN, HOURS, RISK = map(expected, ("gain", "hours", "risk"))


def jobs(gain=(1, 6, 9), hours=(1, 2, 6), risk=(0, 1, 0)):
    metrics = {"gain": gain, "hours": hours, "risk": risk}
    return MDP.from_pairs([[1.0]] * 3, [0] * 3, [0, 1, 2], metrics=metrics, start=0)


def best_ratio(points, sign, cap=None):
    """Charnes and Cooper's LP over blends of the points (numerator, denominator, use), with the use capped."""
    rows = [([b for _, b, _ in points], 1), ([-b for _, b, _ in points], -1)]
    rows += [] if cap is None else [([use - Fraction(cap) for *_, use in points], 0)]
    return simplex([sign * a for a, _, _ in points], rows)


def judge_objective(seed):
    rng = random.Random(seed)
    case = random_case(seed, KINDS[seed % 5])
    case.metrics["a"] = [amount + (seed % 3 > 0) * (case.kind != "total") for amount in case.metrics["a"]]
    top = lpmdp.probability("event") if case.event else expected("objective")
    names = ["chance" if case.event else "objective", "a", "b"]
    points = case.exact.points(names)
    cap = float(sum(rng.choice(points)[2] for _ in range(2)) / 2) + 0.01 if points and seed % 2 else None
    question = {"maximize" if case.sign > 0 else "minimize": top / expected("a")}
    question["limits"] = [] if cap is None else [expected("b") <= cap]
    optimum = best_ratio(points, case.sign, cap) if points else None
    may_loop = case.kind in ("total", "until")
    try:
        solution = solve(case.mdp, case.criterion, **question, method=rng.choice(["auto", "auto", "dual_lp"]))
    except (lpmdp.UnsupportedError, lpmdp.UnboundedError, lpmdp.InfeasibleError) as error:
        assert may_loop or min(b for _, b, _ in points) == 0, error
        return type(error).__name__
    a, b, use = (case.exact.earned(solution.policy, name) for name in names)
    certificate = verify(case.mdp, case.criterion, solution.proof, **question, exact=True)
    assert b > 0 and certificate.lower <= a / b <= certificate.upper
    assert abs(a / b - Fraction(solution.objective)) <= solution.certificate.gap
    assert cap is None or use <= cap + 1e-8 * (abs(cap) + 1)
    assert optimum is None or optimum <= min(case.sign * found.bound for found in (solution.certificate, certificate))
    assert may_loop or case.sign * solution.objective == pytest.approx(float(optimum), rel=1e-7, abs=1e-7)
    return "solved"


def judge_limit(seed):
    rng = random.Random(seed)
    case = random_case(seed, ("discounted", "horizon", "average")[seed % 3])
    case.objective, case.metrics["a"] = "objective", [amount + 0.5 for amount in case.metrics["a"]]
    points = case.exact.points(["objective", "b", "a"])
    if not all(a for *_, a in points):
        return "ends"
    level = float(sum(b / a for _, b, a in rng.choices(points, k=2)) / 2) + rng.choice([0.01, 0.01, -0.3])
    rows = [([1] * len(points), 1), ([-1] * len(points), -1), ([b - Fraction(level) * a for _, b, a in points], 0)]
    optimum = simplex([case.sign * earned for earned, _, _ in points], rows)
    question = {"maximize" if case.sign > 0 else "minimize": "objective"}
    try:
        solution = solve(case.mdp, case.criterion, **question, limits={"it": expected("b") / expected("a") <= level})
    except lpmdp.InfeasibleError as error:
        assert optimum is None
        assert error.relaxations["it"] == pytest.approx(float(min(b / a for _, b, a in points)), rel=1e-6, abs=1e-6)
        return "infeasible"
    assert case.sign * solution.objective == pytest.approx(float(optimum), rel=1e-7, abs=1e-7)
    b, a = (case.exact.earned(solution.policy, name) for name in "ba")
    assert b / a <= level + 1e-9 and solution.limits["it"].value == pytest.approx(float(b / a), abs=1e-9)
    return "solved"


def test_objectives_against_every_policy():
    assert [judge_objective(seed) for seed in range(60)].count("solved") >= 35


def test_limits_against_every_policy():
    assert {"solved", "infeasible"} <= {judge_limit(seed) for seed in range(45)}


@pytest.mark.parametrize("criterion", [Discounted(0.5), Horizon(2), Average()], ids=str)
def test_prices_are_slopes_in_the_stated_bounds(criterion):
    def at(level):
        return solve(jobs(), criterion, maximize=GAIN / HOURS, limits={"rate": level >= RISK / HOURS})

    # Per hour, the second job gains 3 at a risk of 1/2, and the third 3/2 at none.
    plan = at(0.2)
    assert plan.objective == pytest.approx(1.5 + 3 * 0.2) and plan.limits["rate"].price == pytest.approx(3)
    assert (plan.limits["rate"].bound, plan.limits["rate"].price_range) == (0.2, None)
    assert plan.measure(RISK / HOURS) == pytest.approx(0.2) and np.ravel(plan.values)[0] == pytest.approx(2.1)
    assert "Maximize gain / hours" in str(plan) and plan.to_dict()["maximize"] == "gain / hours"
    assert pickle.loads(pickle.dumps(plan)).limits["rate"].price == pytest.approx(3)


def test_q_ranks_actions_by_their_excess():
    plan = solve(jobs(), Discounted(0.5), maximize=GAIN / HOURS)
    assert plan.q[0] == pytest.approx([1 - 3, 0, 9 - 18], abs=1e-9)
    assert plan.evaluation.values_of(1 - GAIN / HOURS) == pytest.approx([-2])


def test_deterministic_policies():
    plan = solve(jobs(), Average(), maximize=GAIN / HOURS, limits=[RISK <= 0.5], deterministic=True)
    assert plan.objective == pytest.approx(1.5) and plan.certificate.kind == "solver"
    assert plan.certificate.bound == pytest.approx(1.5)


def test_a_conditional_probability():
    cliff = gallery.gridworld(["....", "SPPG"], step_reward=-0.04)
    risk = probability("pit") / (probability("pit") + probability("goal"))
    plan = solve(cliff, Horizon(8), limits={"risk": risk <= 0.15})
    fell, arrived = plan.measure(probability("pit")), plan.measure(probability("goal"))
    assert plan.limits["risk"].value == pytest.approx(fell / (fell + arrived)) and fell / (fell + arrived) < 0.15 + 1e-9


def test_a_denominator_of_zero_is_refused_only_where_it_matters():
    idle = jobs(hours=(0, 2, 6))
    assert solve(idle, Average(), minimize=GAIN / HOURS).objective == pytest.approx(1.5)
    with pytest.raises(lpmdp.UnsupportedError, match="floor above 0"):
        solve(idle, Average(), maximize=GAIN / HOURS)
    assert solve(idle, Average(), maximize=GAIN / HOURS, limits=[HOURS >= 1]).objective == pytest.approx(3.5)
    with pytest.raises(lpmdp.UnsupportedError, match="floor above 0"):
        solve(idle, Average(), minimize=GAIN, limits=[RISK / HOURS <= 0.1])
    with pytest.raises(lpmdp.UnsupportedError, match="no value"):
        lpmdp.evaluate(idle, [0], Average()).measure(GAIN / HOURS)
    with pytest.raises(lpmdp.UnsupportedError, match="No policy makes"):
        solve(jobs(hours=(0, 0, 0)), Average(), minimize=GAIN / HOURS)


def test_a_negative_denominator_is_refused_unless_limits_exclude_it():
    mdp = jobs(hours=(-1, 2, 6))
    for question in ({"maximize": GAIN / HOURS}, {"maximize": GAIN, "limits": [RISK / HOURS <= 1]}):
        with pytest.raises(lpmdp.UnsupportedError, match="down to -1"):
            solve(mdp, Average(), **question)
    assert solve(mdp, Average(), maximize=GAIN / HOURS, limits=[HOURS >= 2]).objective == pytest.approx(3)


def test_a_loop_with_a_better_ratio():
    def errand(loop):
        metrics = {"gain": [loop, 4, 2, 0], "hours": [1, 2, 2, 0]}
        moves = [[1, 0], [0, 1], [0, 1], [0, 1]]
        return MDP.from_pairs(moves, [0, 0, 0, 1], [0, 1, 2, 0], metrics=metrics, labels={"home": [1]}, start=0)

    assert solve(errand(1.9), Total(until="home"), maximize=GAIN / HOURS).objective == pytest.approx(2)
    with pytest.raises(lpmdp.UnboundedError, match="ever nearer to 3"):
        solve(errand(3), Total(until="home"), maximize=GAIN / HOURS)


def test_proofs_are_stored_and_false_ones_fail(tmp_path):
    limits = {"rate": RISK / HOURS <= 0.2, "long": HOURS <= 11}
    question = {"maximize": GAIN / HOURS, "limits": dict(reversed(limits.items()))}
    lpmdp.write_result(solve(jobs(), Discounted(0.5), maximize=GAIN / HOURS, limits=limits), tmp_path / "proof.npz")
    proof = lpmdp.read_proof(tmp_path / "proof.npz")
    assert verify(jobs(), Discounted(0.5), proof, **question).upper == pytest.approx(2.1)
    worse = solve(jobs(), Discounted(0.5), maximize=GAIN / HOURS, limits=limits | {"rate": RISK / HOURS <= 0.1}).proof
    for false in (worse, replace(proof, level=None), replace(worse, prices=proof.prices), replace(proof, level=2.09)):
        with pytest.raises(lpmdp.ProofError):
            verify(jobs(), Discounted(0.5), false, **question)


def test_other_calls_take_a_ratio_or_refuse_it():
    mdp, best = jobs(), {"maximize": GAIN / HOURS}
    assert lpmdp.check(mdp, Average(), policy=[1], **best).ok
    assert lpmdp.check(mdp, Average(), policy=[2], **best).regret == pytest.approx(1.5)
    report = lpmdp.check(mdp, Average(), policy=[1], maximize=GAIN, limits={"rate": RISK / HOURS <= 0.2})
    assert report.broken == {"rate": pytest.approx(0.5)}
    runs = lpmdp.simulate(mdp, [[0.5, 0.5, 0]], episodes=2000, steps=5, seed=0)
    assert 0 < abs(runs.mean(GAIN / HOURS) - 7 / 3) < 4 * runs.standard_error(GAIN / HOURS) < 0.05
    curve = lpmdp.frontier(mdp, Average(), maximize=GAIN, against=HOURS, limits=[RISK / HOURS <= 0.25])
    assert np.array(curve.corners) == pytest.approx(np.array([(1, 1), (4 / 3, 8 / 3), (3, 6.75), (6, 9)]))
    for call in (lpmdp.formulate, lpmdp.cross_check):
        with pytest.raises(lpmdp.UnsupportedError, match="linear objective"):
            call(mdp, Average(), **best)
    with pytest.raises(lpmdp.UnsupportedError, match=r"gain - 0\.95 \* hours"):
        lpmdp.each_period(GAIN / HOURS)


def test_an_excess_that_cancels_in_every_pair_played():
    rows = [[0.75, 0.25], [0, 1], [0.5, 0.5], [0, 1], [0.5, 0.5], [1, 0]]
    metrics = {"gain": [1, 2, 0, 2, 0, 0], "hours": [1, 1, 2, 2, 1, 1], "risk": [1, 1, 1, 0, 0, 0]}
    mdp = MDP.from_pairs(rows, [0, 0, 0, 1, 1, 1], [0, 1, 2] * 2, metrics=metrics, start=0)
    assert solve(mdp, Average("hours"), maximize=GAIN / HOURS, limits=[RISK <= 0.7]).objective == pytest.approx(1)


def test_a_ratio_too_near_0_for_a_relative_gap():
    """The fewest emergencies are lost if no one else is admitted, which gives Erlang's loss formula."""
    beds, blocked = 83, 1.0

    def step(s, a):
        room = s.urgent + s.planned < beds
        yield 8.3, {"urgent": s.urgent + room}, {"gain": ~room, "hours": 1}
        yield 16.6, {"planned": s.planned + (room & (a == "admit"))}, {}
        yield 0.25 * s.urgent, {"urgent": s.urgent - 1}, {}
        yield 0.5 * s.planned, {"planned": s.planned - 1}, {}

    states = {"urgent": range(beds + 1), "planned": range(beds + 1)}
    options = {"valid": lambda s: s.urgent + s.planned <= beds, "rates": True, "start": (0, 0)}
    ward = MDP.from_variables(step, states=states, actions=["admit", "defer"], **options)
    for servers in range(1, beds + 1):
        blocked = 33.2 * blocked / (servers + 33.2 * blocked)
    certificate = solve(ward, Average(), minimize=GAIN / HOURS).certificate
    assert certificate.lower <= blocked <= certificate.upper * (1 + 1e-9) and certificate.gap < 1e-12
