from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fleets import amounts, kind, mixed

import lpmdp
from lpmdp import MDP, Average, Discounted, Fleet, Horizon, InfeasibleError, each_period, expected, probability, solve


def chooser(**metrics):
    """One state, with an action for each entry."""
    count = len(metrics["reward"])
    return MDP.from_pairs([[1.0]] * count, [0] * count, range(count), metrics=metrics)


@pytest.mark.parametrize("criterion", [Horizon(3), Discounted(0.9), Average()], ids=str)
def test_a_ceiling_a_floor_and_an_equality_hold_from_any_states(criterion):
    models, units = mixed(1, 60, sized=False)
    models = {name: mdp.replace(metrics={"busy": mdp.pair_action > 0}) for name, mdp in models.items()}
    limits = [each_period("spend") <= 50, each_period("crew") >= 70, each_period("busy") == 20]
    plan = solve(Fleet(models, units), criterion, limits=limits)
    for period in range(3):
        now = units.assign(state=np.random.default_rng(period).integers(2, size=60))
        work = plan.allocate(now, period, metrics=["spend"])
        pd.testing.assert_frame_equal(work[list(now)], now)
        spend, crew, busy = (amounts(models, work, name) for name in ("spend", "crew", "busy"))
        assert spend.sum() <= 50 and crew.sum() >= 70 and busy.sum() == 20 and (work["spend"] == spend).all()


def test_a_count_splits_and_the_priority_is_the_benefit_cost_ratio():
    models = {"a": chooser(reward=[1, 7], spend=[0, 2]), "b": chooser(reward=[0, 2, 3], spend=[0, 1, 3])}
    units = pd.DataFrame({"Model": ["b", "a", "a"], "state": 0, "Count": [10**9, 5, 0]}, index=["x", "y", "z"])
    work = solve(Fleet(models, units), Horizon(1), limits=[each_period("spend") <= 1010.5]).allocate()
    assert list(work.index) == ["x", "x", "y"]
    assert work[["Count", "action"]].values.tolist() == [[10**9 - 1000, 0], [1000, 1], [5, 1]]
    assert list(work["priority"]) == pytest.approx([2, 2, 3])


def test_a_budget_is_kept_in_the_worst_outcome():
    metrics = {"reward": lambda s, a, n: a, "spend": lambda s, a, n: a * (1 + 8 * n)}
    risky = MDP.from_arrays(np.full((2, 2, 2), 0.5), metrics=metrics, action_axis=1)
    plan = solve(Fleet({"risky": risky}, {"state": [0], "count": 10}), Horizon(2), limits=[each_period("spend") <= 30])
    assert plan.objective == pytest.approx(12) and plan.allocate()["count"].tolist() == [7, 3]
    assert set(plan.simulate(episodes=40, seed=0).by_period("spend").ravel()) == {3, 11, 19, 27}


def test_rounding_is_forgiven_and_nothing_more():
    fleet = Fleet({"a": chooser(reward=[0, 1], spend=[0, 0.1])}, {"state": [0, 0, 0]})
    for budget, funded in [(0.3, 3), (0.3 - 1e-11, 2), (0, 0)]:
        assert solve(fleet, Average(), limits=[each_period("spend") <= budget]).allocate()["action"].sum() == funded


def test_a_limit_on_a_sum_is_followed_in_the_plans_proportions():
    fleet = Fleet({"a": chooser(reward=[1, 4, 5], risk=[0, 1, 2])}, {"state": [0], "count": 1000})
    work = solve(fleet, Discounted(0.5), limits=[expected("risk") <= 500]).allocate()
    assert work[["action", "count"]].values.tolist() == [[0, 750], [1, 250]]


def test_impossible_periods_are_named():
    models, units = {"a": chooser(reward=[0, 1], spend=[1, 3], crew=[2, 0])}, pd.DataFrame({"state": [0], "count": 4})
    plan = solve(Fleet(models, units), Average(), limits=[each_period("spend") <= 9, each_period("crew") <= 6])
    with pytest.raises(InfeasibleError, match=r"'spend' \(spend <= 9\) in period 0: the cheapest actions use 10") as e:
        plan.allocate(units.assign(count=10))
    assert e.value.relaxations == {"spend": 10}
    with pytest.raises(InfeasibleError, match=r"'spend' .* and 'crew' .* surely=\['spend'\]") as e:
        plan.allocate(units.assign(count=6))
    assert e.value.clash == ("spend", "crew")
    assert plan.allocate(units.assign(count=6), surely=["spend"], metrics=["spend"])["spend"].sum() == 8
    with pytest.raises(InfeasibleError, match="whole units"):
        solve(Fleet(models, units), Average(), limits=[each_period("spend") == 7]).allocate()


def test_the_users_own_columns_are_kept_and_an_earlier_list_is_replaced():
    models, units = mixed(0, 3)
    plan = solve(Fleet(models, units.assign(priority="high")), Average(), limits=[each_period("spend") <= 4])
    work = plan.allocate()
    assert list(work) == [*units, "given priority", "action", "priority"] and (work["given priority"] == "high").all()
    pd.testing.assert_frame_equal(plan.allocate(work), work)


def test_refusals():
    fleet = Fleet({"a": kind(0)}, {"state": [0, 1]})
    plan = solve(fleet, Horizon(3), limits=[each_period("spend") <= 4])
    for options, words in [({"period": 3}, "from 0 to 2"), ({"period": -1}, "no period"), ({"surely": ["x"]}, "spend")]:
        with pytest.raises(lpmdp.ModelError, match=words):
            plan.allocate(**options)
    with pytest.raises(lpmdp.UnsupportedError, match="where a unit has been"):
        solve(fleet, Horizon(3), limits=[probability("worn") <= 2]).allocate()


@pytest.mark.parametrize("rate", [0.1, 0.7, 3.3])
def test_the_plans_proportions_hold_where_the_priced_q_cancels(rate):
    spend = np.array([0, 1, 3])
    fleet = Fleet({"a": chooser(reward=rate * spend, spend=spend)}, {"state": [0], "count": 999})
    work = solve(fleet, Horizon(1), limits=[expected("spend") <= 600]).allocate(metrics=["spend"])
    assert work["spend"].sum() == pytest.approx(600, abs=3)


def test_a_backlog_is_worked_off_although_the_budget_is_ample_in_the_long_run():
    road = lpmdp.read(Path(__file__).parents[2] / "examples" / "pavement.csv")
    fleet = Fleet({"road": road}, {"state": list(road.states), "count": [150_000, 300_000, 300_000, 180_000, 70_000]})
    plan = solve(
        fleet,
        Average(),
        minimize=expected("user_cost") + expected("spending"),
        limits=[each_period("spending") <= 6.6e9],
    )
    costs = plan.simulate(episodes=1, steps=100, seed=0).by_period(plan.question.stated.objective)[0]
    assert plan.limits["spending"].price == 0 and costs[-1] == pytest.approx(plan.objective, rel=0.01)
