import numpy as np
import pytest
from fleets import joint, mixed
from matplotlib.figure import Figure

import lpmdp
from lpmdp import MDP, Average, Discounted, Fleet, Horizon, each_period, expected, plot, solve


@pytest.mark.parametrize("criterion", [Horizon(4, 0.7), Discounted(0.5), Average()], ids=str)
def test_the_mean_and_the_distance_estimate_the_rules_exact_value(criterion):
    models, units = mixed(3, 3)
    whole, plan = joint(models, units, 5), solve(Fleet(models, units), criterion, limits=[each_period("spend") <= 5])
    rules = [
        [tuple(plan.allocate(units.assign(state=state), period)["action"]) for state in whole.states]
        for period in range(criterion.periods or 1)
    ]
    steps = 20 if isinstance(criterion, Average) else None
    policy = lpmdp.as_policy(whole, rules if criterion.periods else rules[0], criterion.periods)
    exact = lpmdp.evaluate(whole, policy, Horizon(steps) if steps else criterion).measure("reward") / (steps or 1)
    runs = plan.simulate(episodes=100, steps=steps, seed=0)
    assert abs(runs.mean("reward") - exact) < 4 * runs.standard_error("reward")
    assert abs(runs.distance - (plan.objective - exact)) < 4 * runs.distance_error + 1e-4
    assert runs.by_period("spend").max() <= 5 and "Expected distance from the bound" in str(runs)


@pytest.mark.parametrize("criterion", [Horizon(5, 0.7), Horizon(5, {"reward": 0.7}), Discounted(0.2)], ids=str)
def test_without_limits_the_distance_has_no_noise(criterion):
    runs = solve(Fleet(*mixed(0, 6)), criterion).simulate(episodes=5, seed=0)
    assert abs(runs.distance) + runs.distance_error < 1e-4 < 1e-2 < runs.standard_error("reward")


def test_a_count_moves_multinomially():
    shares = np.array([0.1, 0.2, 0.05, 0.25, 0.4])
    mdp = MDP.from_pairs([shares] * 5, range(5), [0] * 5, np.arange(5))
    plan = solve(Fleet({"a": mdp}, {"state": [0], "count": 10**9}), Horizon(2))
    sizes = np.array(list(plan.simulate(episodes=400, seed=0).sizes_by_state().values()))[:, :, 1]
    assert (sizes.sum(axis=0) == 10**9).all() and sizes.mean(axis=1) == pytest.approx(10**9 * shares, rel=1e-4)
    assert np.cov(sizes) / 10**9 == pytest.approx(np.diag(shares) - np.outer(shares, shares), abs=0.05)


def test_runs_repeat_print_and_draw(tmp_path):
    plan = solve(Fleet(*mixed(0, 30)), Horizon(4), limits=[each_period("spend") <= [20, 25, 20, 10]])
    runs, again = (plan.simulate(episodes=4, seed=1) for _ in range(2))
    assert runs.to_frame().equals(again.to_frame()) and len(runs.to_frame()) == 16
    assert (runs.by_period(2 * expected("worn") + 1) == 2 * runs.by_period("worn") + 1).all()
    assert "leave out 1 of the 4 periods" in str(plan.simulate(episodes=1, steps=3))
    spend, *others = plot.fleet(runs, Figure()).axes
    assert [ax.get_title() for ax in others] == ["reward", "worn", "Condition"]
    assert [list(line.get_ydata()) for line in spend.lines] == [list(runs.by_period("spend").mean(0)), [20, 25, 20, 10]]


def test_refusals():
    plan = solve(Fleet(*mixed(0, 4)), Horizon(3), limits=[each_period("worn") <= 5])
    for options, words in [
        ({"episodes": 0}, "at least 1"),
        ({"episodes": 1, "steps": 4}, "3 periods"),
        ({"episodes": 10**9}, "too many"),
        ({"episodes": 1, "time_limit": 0}, "time limit"),
    ]:
        with pytest.raises(lpmdp.LpmdpError, match=words):
            plan.simulate(**options)
