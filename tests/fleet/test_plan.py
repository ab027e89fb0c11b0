import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from fleets import joint, kind, mixed
from scipy.optimize import linprog

import lpmdp
from lpmdp import MDP, Average, Discounted, Fleet, Horizon, Total, by_period, each_period, expected, probability, solve


def by_hand(models, units, criterion, budget):
    """The optimum and the budget's prices, from the LP with a flow for each unit."""
    own, periods = [models[name] for name in units["model"]], criterion.periods or 1
    P = sp.block_diag([mdp.transitions for mdp in own]).T
    leaving = sp.block_diag([np.kron(np.eye(mdp.n_states), np.ones(mdp.n_actions)) for mdp in own])
    start = np.concatenate([np.eye(mdp.n_states)[state] for mdp, state in zip(own, units["state"])])
    reward, spend = (
        np.concatenate([size * mdp.metrics[name] for mdp, size in zip(own, units["size"])])
        for name in ("reward", "spend")
    )
    if isinstance(criterion, Horizon):
        flow = sp.kron(sp.eye(periods), leaving) - sp.kron(sp.eye(periods, k=-1), P)
        start, reward = np.kron(np.eye(1, periods)[0], start), np.kron(criterion.discount ** np.arange(periods), reward)
    elif isinstance(criterion, Discounted):
        flow, spend = leaving - criterion.discount * P, (1 - criterion.discount) * spend
    else:
        flow = sp.vstack([leaving - P, sp.block_diag([np.ones((1, mdp.n_pairs)) for mdp in own])])
        start = np.append(0 * start, np.ones(len(own)))
    found = linprog(-reward, sp.kron(sp.eye(periods), spend[None]), [budget] * periods, flow, start)
    return -found.fun, -found.ineqlin.marginals


@pytest.mark.parametrize("criterion", [Horizon(4, 0.9), Discounted(0.9), Average()], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_the_bound_and_prices_are_those_of_the_whole_lp(criterion, seed):
    models, units = mixed(seed, 7)
    fleet, limits = Fleet(models, units), [each_period("spend") <= 6.1]
    plan, (objective, prices) = solve(fleet, criterion, limits=limits), by_hand(models, units, criterion, 6.1)
    assert plan.objective == pytest.approx(objective) and plan.limits["spend"].price == pytest.approx(prices.squeeze())
    assert plan.measure(each_period("spend")) == pytest.approx(plan.limits["spend"].value)
    earned = [
        lpmdp.evaluate(models[model], plan.policies[model], criterion, start=state).measure("reward")
        for model, state in zip(units["model"], units["state"])
    ]
    assert units["size"] @ earned == pytest.approx(objective)
    frame = plan.to_frame()
    rewards = [
        models[m].metrics["reward"][s * models[m].n_actions + a]
        for m, s, a in frame[["model", "state", "action"]].values
    ]
    assert frame["occupancy"] @ rewards == pytest.approx(objective)

    assert lpmdp.verify(fleet, criterion, plan.proof, limits=limits).bound == pytest.approx(objective)
    with pytest.raises(lpmdp.ProofError):
        lpmdp.verify(Fleet(models, units.iloc[1:]), criterion, plan.proof, limits=limits)


@pytest.mark.parametrize("seed", range(3))
def test_the_true_optimum_lies_between_the_rule_and_the_bound(seed):
    models, units = mixed(seed, 3)
    whole, criterion = joint(models, units, 5), Discounted(0.9)
    plan = solve(Fleet(models, units), criterion, limits=[each_period("spend") <= 5])
    rule = [tuple(plan.allocate(units.assign(state=state))["action"]) for state in whole.states]
    earned, best = lpmdp.evaluate(whole, rule, criterion).measure("reward"), solve(whole, criterion).objective
    assert 0.98 * best <= earned <= best + 1e-9 and best <= plan.objective + 1e-9


def test_total_probability_and_ratio_sum_over_the_units():
    rows, names = [[0, 0.5, 0.5], [0, 0.9, 0.1], [0, 1, 0], [0, 0, 1]], ["ill", "cured", "dead"]
    options = {"metrics": {"cost": [1, 5, 0, 0]}, "terminal": names[1:], "labels": {"dead": ["dead"]}}
    patient = MDP.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], states=names, actions=["wait", "treat"], **options)
    fleet = Fleet({"patient": patient}, {"state": ["ill", "dead"], "count": [100, 2]})
    plan = solve(fleet, Total(), limits=[probability("dead") <= 32])
    assert plan.objective == pytest.approx(300) and plan.limits["dead"].price == pytest.approx(-10)
    assert plan.allocate()[["action", "count"]].fillna("").values.tolist() == [["wait", 50], ["treat", 50], ["", 2]]
    runs = plan.simulate(episodes=50, seed=0)
    assert runs.mean("cost") == 300 and abs(runs.mean(probability("dead")) - 32) < 3
    ratio = solve(fleet, Total(), maximize=probability("dead") / expected("cost"))
    assert ratio.objective == pytest.approx(0.52) and ratio.allocate()["action"][0] == "wait"


def test_periods_and_terminal_values_by_model():
    stay, swap = np.eye(2)[:, None], np.eye(2)[::-1, None]
    seasonal = MDP.from_arrays(by_period([swap, stay, stay]), [0, 1], action_axis=1)
    steady = MDP.from_arrays(stay, [2, 3], action_axis=1)
    fleet = Fleet(
        {"seasonal": seasonal, "steady": steady}, {"model": ["seasonal", "steady"], "state": 0, "size": [10, 1]}
    )
    plan = solve(fleet, Horizon(3, terminal_values={"reward": {"seasonal": [0, 5], "steady": [100, 0]}}))
    assert plan.objective == pytest.approx(10 * (2 + 5) + 6 + 100)
    assert plan.simulate(episodes=1).mean("reward") == pytest.approx(plan.objective)


def test_a_plan_prints_and_pickles():
    plan = solve(Fleet(*mixed(0, 5, sized=False)), Horizon(3), limits=[each_period("spend") <= [4, 5, 6]])
    assert "for 5 units of 2 kinds" in str(plan) and "<table>" in plan._repr_html_()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(plan)).allocate(period=1), plan.allocate(period=1))
    assert plan.to_dict()["limits"]["spend"]["bound"] == [4, 5, 6]


@pytest.mark.parametrize(
    ("criterion", "options", "words"),
    [
        (Total(), {"limits": [each_period("spend") <= 1]}, "number of periods is open"),
        (Average(), {"limits": [each_period("spend") <= [1, 2]]}, r"Use Horizon\(2\)"),
        (Average(per="reward"), {}, "all decide at once"),
        (Average(), {"start": 0}, "Leave out start="),
        (Average(), {"deterministic": True}, "plan.allocate"),
        (Average(), {"limits": [expected("noise") <= 1]}, "'noise' is missing from the model 'b'"),
        (Average(), {"maximize": "rewrad"}, "Did you mean 'reward'"),
        (Horizon(2), {"limits": [each_period("noise_floor") <= 3]}, "'noise_floor' from 3 to 4 would be enough"),
    ],
)
def test_refusals(criterion, options, words):
    models = {
        "a": kind(0).replace(metrics={"noise": 1, "noise_floor": 1}),
        "b": kind(1).replace(metrics={"noise_floor": 1}),
    }
    with pytest.raises(lpmdp.LpmdpError, match=words):
        solve(Fleet(models, {"model": ["a", "b"], "state": 0, "count": 2}), criterion, **options)
