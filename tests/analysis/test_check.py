"""Grading answers, against exact fractions."""

import json
from collections import defaultdict
from math import inf, isfinite

import numpy as np
import pandas as pd
import pytest
from exact import KINDS, random_case

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, check, expected, gallery, solve
from lpmdp.testing import assert_optimal


def table(*rows, **options):
    return MDP.from_table(
        [dict(zip(["state", "action", "next_state", "probability", "reward"], r)) for r in rows], **options
    )


def judge(case, seed):
    try:
        best = solve(case.mdp, case.criterion, **case.question)
    except lpmdp.LpmdpError:
        return
    exact, random = case.exact, np.random.default_rng(seed)
    assert check(case.mdp, case.criterion, values=best.values, policy=best.policy, **case.question).ok
    optimum = exact.optimal_values()
    if case.event or not all(map(isfinite, optimum)) or not np.isfinite(best.values).all():
        return
    assert check(case.mdp, case.criterion, q=best.q, **case.question).ok
    policies = list(exact.policies())
    for number in random.permutation(len(policies))[:4]:
        weights = np.array(policies[number], float)
        policy = lpmdp.Policy.from_pair_probabilities(case.mdp, weights if case.periods else weights[0])
        report = check(case.mdp, case.criterion, policy=policy, **case.question)
        values = [case.sign * v for v in exact.values(policies[number], case.objective)]
        losses = [
            b - v if fine and v == v else inf for b, v, fine in zip(optimum, values, exact.admitted(policies[number]))
        ]
        assert report.regret == pytest.approx(
            float(sum(p * loss for p, loss in zip(exact.start, losses) if p)), abs=1e-9
        )
        assert report.ok == (not report.mistakes)
        if not case.periods:
            assert report.ok == (max(losses) < 1e-12)
            assert all(losses[mistake.state] > 0 for mistake in report.mistakes)
        if case.kind in ("discounted", "horizon"):
            assert sum(mistake.cost for mistake in report.mistakes) == pytest.approx(report.regret, abs=1e-9)
            assert all(m.action not in best.optimal_actions(m.state, m.period or 0) for m in report.mistakes)


@pytest.mark.parametrize("kind", KINDS)
def test_matches_enumeration(kind):
    for seed in range(20):
        judge(random_case(seed, kind), seed)


def test_a_huge_value_hides_no_error_elsewhere():
    mdp = table(("rich", "a", "rich", 1, 1e12), ("poor", "a", "poor", 1, 1), ("poor", "b", "poor", 1, 0.99))
    report = check(mdp, Discounted(0.5), values={"rich": 2e12 + 100, "poor": 2.01}, policy={"poor": "b"})
    assert (report.value_error, report.worst_state, report.wrong_values, report.hidden_state) == (
        100,
        "rich",
        1,
        "poor",
    )
    assert [mistake[:3] for mistake in report.mistakes] == [("poor", "b", "a")]
    assert check(mdp, Discounted(0.5), values=[2e12 + 100, 2]).ok
    assert check(mdp, Discounted(0.5), values=[2e12, np.nan]).value_error == inf


def test_small_losses_that_add_up():
    mdp = table(("s", "a", "s", 1, 1), ("s", "b", "s", 1, 0.99))
    report = check(mdp, Discounted(1 - 1e-6), policy=["b"])
    assert not report and report.regret == pytest.approx(1e4) and len(report.mistakes) == 1


def test_tied_actions_that_never_leave():
    rows = [("far", "on", "door", 1, 0), ("door", "wait", "door", 1, 0), ("door", "leave", "out", 1, 1)]
    mdp = table(*rows, terminal="out", start="far")
    assert solve(mdp, Total()).optimal_actions("door") == ["wait", "leave"]
    report = check(mdp, Total(), policy={"door": "wait"})
    assert report.regret == 1 and [mistake[:3] for mistake in report.mistakes] == [("door", "wait", "leave")]
    assert check(mdp, Total(), q=solve(mdp, Total()).q).ok


def test_an_average_ignores_the_way_there():
    mdp = table(("s", "cheap", "t", 1, 0), ("s", "dear", "t", 1, -9), ("t", "stay", "t", 1, 1))
    assert check(mdp, Average(), policy={"s": "dear"}, values=1).ok


def test_the_forms_of_a_q_table():
    mdp, criterion = gallery.forest(), Discounted(0.9)
    q = solve(mdp, criterion).q + np.array([[0, 0], [0, 0], [0, 100]])
    by_pair = dict(zip(mdp.pairs, q.ravel()))
    frame = pd.DataFrame(q, columns=list(mdp.actions)).iloc[::-1, ::-1]
    for form in (q, q.ravel(), by_pair, frame, defaultdict(list, enumerate(q)), frame.to_dict("index")):
        report = check(mdp, criterion, q=form)
        assert report.value_error == pytest.approx(100) and [m.state for m in report.mistakes] == [2]
    assert json.loads(json.dumps(report.to_dict()))["mistakes"][0]["best"] == "wait"
    for form, words in ((q.T, "shape"), ({0: [1, 2]}, "leave out"), ({(0, "cut"): 1}, "'wait' in state 0")):
        with pytest.raises(lpmdp.ModelError, match=words):
            check(mdp, criterion, q=form)


def test_mistakes_have_their_period():
    mdp = gallery.forest()
    actions = solve(mdp, Horizon(3)).policy.actions
    actions[1][2] = "cut"
    assert [(m.period, m.state) for m in check(mdp, Horizon(3), policy=actions).mistakes] == [(1, 2)]


def test_limits():
    mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4], metrics={"risk": [0, 1]}, start=0)
    question = {"limits": [expected("risk") <= 0.5]}
    assert check(mdp, Discounted(0.5), policy=[[0.75, 0.25]], values=[3.5], **question).ok
    timid, rash = (check(mdp, Discounted(0.5), policy=[action], **question) for action in (0, 1))
    assert not timid.ok and not timid.broken and timid.regret == pytest.approx(1.5)
    assert not rash.ok and rash.broken == {"risk": 2} and "breaks the limit 'risk'" in str(rash)
    assert check(mdp, Discounted(0.5), policy=[0], deterministic=True, **question).ok


def test_the_assertion_shows_the_report():
    with pytest.raises(AssertionError, match=r"(?s)Not optimal.*should play.*cut +wait"):
        assert_optimal(gallery.forest(), Discounted(0.9), policy=["wait", "wait", "cut"])
    with pytest.raises(lpmdp.ModelError, match="nothing to check"):
        assert_optimal(gallery.forest(), Discounted(0.9))


def test_a_coin_toss_or_a_memory_does_not_excuse_never_arriving():
    labels = {"goal": [1], "home": [0]}
    mdp = lpmdp.MDP.from_pairs(
        np.eye(2)[[0, 1, 1]], [0, 0, 1], [0, 1, 0], [0, -5, 0], labels=labels, terminal="goal", start=0
    )
    stay, go = (lpmdp.as_policy(mdp, actions) for actions in ([0, 0], [1, 0]))
    (event,) = lpmdp.probability("home").events
    for policy in (lpmdp.Mixture((0.5, 0.5), (stay, go)), lpmdp.MemoryPolicy((event,), (stay, stay))):
        report = lpmdp.check(mdp, lpmdp.Total("goal"), policy=policy)
        assert not report.ok and report.regret == np.inf


def test_a_discounted_sum_with_a_probability():
    mdp, criterion = lpmdp.gallery.queue(4).replace(labels={"long": [3, 4]}), lpmdp.Horizon(6, 0.8)
    objective = lpmdp.expected("cost") + 5 * lpmdp.probability("long")
    best = lpmdp.solve(mdp, criterion, minimize=objective)
    assert lpmdp.check(mdp, criterion, minimize=objective, policy=best.policy).ok
    assert best.evaluation.values_of(objective) == pytest.approx(best.values)
    assert best.evaluation.q_of(objective) == pytest.approx(best.q)


def test_the_values_of_a_ratio_count_by_their_denominators():
    metrics = {"cost": [1, 30, 2, 0], "days": [1, 10, 0, 0]}
    mdp = MDP.from_pairs([[0, 0, 0, 1]] * 4, range(4), [0] * 4, metrics=metrics, terminal=3, start=[0.25, 0.25, 0.5, 0])
    ratio = expected("cost") / expected("days")
    report = check(mdp, Total(), values=[1, 3, np.nan, np.nan], minimize=ratio)
    assert report.ok and report.solution.objective == pytest.approx(35 / 11) and "error: 0 at the start" in str(report)
    wrong = check(mdp, Total(), values=[1, 4.1, 0, 0], minimize=ratio)
    assert not wrong.ok and wrong.value_error == pytest.approx(1)
