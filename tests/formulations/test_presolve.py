"""Limits of probability 0 and 1, and their kin, hold exactly however small the risk of breaking them."""

import numpy as np
import pytest
import scipy.sparse as sp

from lpmdp import (
    MDP,
    Average,
    Discounted,
    Horizon,
    InfeasibleError,
    Total,
    each_period,
    expected,
    frontier,
    gallery,
    probability,
    solve,
)


def gamble(risk):
    """Dashing pays 5 and falls into the pit with this chance. Walking pays 1. Both lead to the goal."""
    rows = [[0, 1 - risk, risk], [0, 1, 0], [0, 1, 0], [0, 0, 1]]
    labels = {"goal": [1], "pit": [2], "clear": [0, 1]}
    return MDP.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], [5, 1, 0, 0], labels=labels, start=0)


QUESTIONS = [
    (Total(), probability("goal") >= 1),
    (Total(), probability("goal", avoid="pit") == 1),
    (Total(), 1 - probability("goal") <= 0),
    (Total(), probability("pit") <= 0),
    (Horizon(3), probability("goal") >= 1),
    (Horizon(3), probability("pit") <= 0),
    (Horizon(3), expected("clear") >= 3),
    (Horizon(3), each_period("clear") >= 1),
    (Horizon(3), each_period("pit") <= [0.5, 0.5, 0]),
    (Discounted(0.5), expected("pit") <= 0),
    (Discounted(0.5), expected("clear") >= 2),
]


@pytest.mark.parametrize("risk", [0.25, 1e-13, 1e-200])
@pytest.mark.parametrize("options", [{}, {"method": "dual_lp"}, {"method": "primal_lp"}, {"deterministic": True}])
@pytest.mark.parametrize(("criterion", "limit"), QUESTIONS, ids=repr)
def test_no_risk_is_too_small_to_count(criterion, limit, options, risk):
    assert solve(gamble(risk), criterion, limits=[limit], **options).objective == pytest.approx(1, abs=1e-12)


def test_the_price_is_the_slope_or_else_infinite():
    limit = solve(gamble(0.25), Total(), limits=[probability("goal") >= 1]).limits["goal"]
    assert (limit.price, *limit.price_range) == pytest.approx((-16, 0.75, 1))
    assert solve(gamble(1e-200), Total(), limits=[probability("pit") <= 0]).limits["pit"].price == pytest.approx(4e200)
    plan = solve(gamble(1e-200), Total(), limits=[probability("goal") >= 1])
    assert (plan.limits["goal"].price, plan.limits["goal"].price_range) == (-np.inf, (1, 1))
    assert plan.lagrangian_values[0] == 1


def test_a_goal_that_is_all_but_sure_is_not_sure():
    mdp = MDP.from_pairs(
        [[0, 1, 1e-30], [0, 1, 0], [0, 0, 1]], [0, 1, 2], [0] * 3, [1, 0, 0], labels={"goal": [1]}, start=0
    )
    with pytest.raises(InfeasibleError) as refusal:
        solve(mdp, Total(), limits=[probability("goal") >= 1])
    assert 1 - 1e-11 < (bound := refusal.value.relaxations["goal"]) < 1
    assert solve(mdp, Total(), limits=[probability("goal") >= bound]).objective == pytest.approx(1)


def test_waiting_for_ever_does_not_reach_the_goal():
    mdp = MDP.from_pairs(np.eye(2)[[0, 1, 1]], [0, 0, 1], [0, 1, 0], [0, -3, 0], labels={"goal": [1]}, start=0)
    assert solve(mdp, Total(), limits=[probability("goal") >= 1]).objective == pytest.approx(-3)


@pytest.mark.parametrize("limit", [expected("mud") <= 0, expected("dry") >= 1], ids=repr)
def test_a_share_of_time_of_zero_allows_passing_through(limit):
    """The way from the start to the better pasture, and back, leads through mud, which would pay best of all."""
    rows, labels = np.eye(3)[[0, 1, 0, 1, 2, 2, 1]], {"mud": [1], "dry": [0, 2]}
    mdp = MDP.from_pairs(
        rows, [0, 0, 1, 1, 1, 2, 2], [0, 1, 0, 1, 2, 0, 1], [1, 0, 9, 9, 9, 2, 0], labels=labels, start=0
    )
    plan = solve(mdp, Average(), limits=[limit])
    assert (plan.objective, plan.measure("mud")) == pytest.approx((2, 0))


def test_an_episode_that_must_stay_alive_takes_no_risk():
    n = 300  # climbing pays, and ends the episode at the top, which a policy that climbs reaches only in 9**300 steps
    up, down = sp.eye_array(n, k=1), sp.lil_array(sp.eye_array(n, k=-1))
    down[0, 0] = 1
    climbing = sp.lil_array(0.1 * up + 0.9 * down)
    climbing[-1, -1] = 0.1
    metrics = {"reward": np.tile([1, 0], (n, 1)), "alive": np.arange(n) < n - 1}
    metrics["reward"][-1] = 0
    mdp = MDP.from_arrays([climbing.tocsr(), sp.eye_array(n, format="csr")], metrics=metrics, terminal=[n - 1], start=0)
    assert solve(mdp, Average(), limits=[expected("alive") >= 1]).objective == pytest.approx(0, abs=1e-12)


def lake(side, seed):
    layout = np.where(np.random.default_rng(seed).random((side, side)) < 0.03, "P", ".")
    layout[:3, :3] = layout[-3:, -3:] = "."
    layout[0, 0], layout[-1, -1] = "S", "G"
    return gallery.gridworld(layout, step_reward=-0.04)


@pytest.mark.parametrize("seed", [1, 5])
def test_a_large_lake(seed):
    mdp = lake(60, seed)
    surely = solve(mdp, Total(until="goal")).objective
    for limit in (probability("goal") >= 1, probability("pit") <= 0):
        assert solve(mdp, Total(), limits=[limit]).objective == pytest.approx(surely, rel=1e-8)
    nearly, same = (
        solve(mdp, Total(), limits=[x]) for x in (probability("goal") >= 1 - 1e-9, probability("pit") <= 1e-9)
    )
    assert nearly.objective == pytest.approx(same.objective, rel=1e-6) and nearly.certificate.gap <= 1e-7


def test_a_frontier_keeps_such_a_limit():
    curve = frontier(gamble(1e-30), Total(), against=-expected("reward"), limits=[probability("goal") >= 1])
    assert curve.corners == [(-1, 1)]


@pytest.mark.parametrize("criterion", [Total(), Horizon(3)], ids=repr)
@pytest.mark.parametrize(
    "prize", [expected("goal"), probability("goal") - probability("pit"), expected("won")], ids=repr
)
def test_a_prize_that_is_paid_once_is_won_surely(criterion, prize):
    rows = [[0, 0, 1 - 1e-10, 1e-10], [0, 0, 1, 0], [1, 0, 0, 0]]
    labels, metrics = {"goal": [2], "pit": [3]}, {"won": [1 - 1e-10, 1, 0]}
    mdp = MDP.from_pairs(
        rows, [0, 0, 1], [0, 1, 0], [5, 1, 0], metrics=metrics, labels=labels, terminal=[2, 3], start=0
    )
    assert solve(mdp, criterion, limits=[prize >= 1]).objective == pytest.approx(1, abs=1e-12)


def test_a_clash_names_the_limits_that_the_graph_decided():
    mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], metrics={"risk": [0, 1], "cost": [2, 0]}, start=0)
    with pytest.raises(InfeasibleError) as refusal:
        solve(mdp, Discounted(0.5), limits=[expected("risk") <= 0, expected("cost") <= 1])
    assert refusal.value.clash == ("risk", "cost")
    assert refusal.value.relaxations == pytest.approx({"risk": 1.5, "cost": 4})


def test_a_floor_that_only_a_ratio_meets_stays_an_ordinary_limit():
    mdp = MDP.from_pairs(
        [[0.5, 0.5], [0.25, 0.75]], [0, 0], [0, 1], [-1, -2], metrics={"a": [0.05, 0.1]}, terminal=[1], start=0
    )
    assert solve(mdp, Total(), limits=[expected("a") >= 0.1 / 0.75]).proof.tight == ()


def test_a_lake_that_pays_one_at_its_goal():
    mdp = gallery.gridworld(["S..", "...", "P.G"]).replace(metrics={"steps": 1})
    surely = solve(mdp, Total(), minimize="steps", limits=[probability("goal") >= 1]).objective
    plan = solve(mdp, Total(), minimize="steps", limits=[expected("reward") >= 1])
    assert plan.objective == pytest.approx(surely, rel=1e-12) and plan.measure(probability("pit")) == 0
