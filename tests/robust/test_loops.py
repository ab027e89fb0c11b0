import numpy as np
import pytest

import lpmdp
from lpmdp import L1, MDP, Discounted, Intervals, Total, evaluate, expected, probability, solve


def with_intervals(rows, **options):
    """Each row is ``(state, reward, lower, upper)``, and the last state is terminal."""
    states, rewards, lower, upper = map(np.array, zip(*rows))
    n, actions = lower.shape[1], [list(states[:k]).count(state) for k, state in enumerate(states)]
    options = {"terminal": [n - 1], "labels": {"done": [n - 1]}, "start": 0} | options
    mdp = MDP.from_pairs(upper / upper.sum(axis=1, keepdims=True), states, actions, rewards, **options)
    ends = np.zeros((mdp.n_pairs - len(rows), n))
    return mdp.replace(uncertainty=Intervals(np.vstack([lower, ends]), np.vstack([upper, ends])))


def test_an_infinite_gain_that_nature_avoids():
    mdp = with_intervals([(0, 2, [0, 0, 0], [0, 0.5, 1]), (1, 3, [0, 1, 0], [0, 1, 0])])
    plan = solve(mdp, Total())
    assert plan.values == pytest.approx([2, np.inf, 0]) and plan.range("reward") == pytest.approx((2, np.inf))


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 1, 0, 3]])
def test_a_slow_infinite_gain_that_only_two_rows_together_avoid(order):
    rows = [
        (0, 1, [0, 0, 0, 0], [0, 1, 1, 0]),
        (1, 1, [0, 0, 0, 0.5], [0.5, 0, 0.5, 0.5]),
        (2, 1e-9, *[[0, 0, 1, 0]] * 2),
    ]
    rows = sorted((order[s], r, *np.array(bounds)[:, order]) for s, r, *bounds in rows)
    assert solve(with_intervals(rows, start=order[0]), Total()).objective == pytest.approx(4)


def test_an_infinite_gain_with_rewards_of_both_signs():
    mdp = with_intervals([(0, 3, [0, 1, 0], [0, 1, 0]), (1, -1, [0.5, 0, 0], [1, 0.5, 0])])
    assert evaluate(mdp, [0, 0, 0], Total()).range("reward") == (np.inf, np.inf)


def test_a_policy_keeps_an_infinite_gain_that_it_has_found():
    rows = [
        (0, 0, *[[0, 1e-9, 1 - 1e-9]] * 2),
        (0, 0, *[[1, 0, 0]] * 2),
        (0, 5, *[[0, 0, 1]] * 2),
        (1, 1, *[[0, 1, 0]] * 2),
    ]
    with pytest.raises(lpmdp.UnboundedError, match="Whatever the model"):
        solve(with_intervals(rows), Total())


def test_only_an_infinite_loss_on_one_model_is_one_over_the_set():
    mdp = with_intervals([(0, 1, [0, 0], [1, 1])])
    with pytest.raises(lpmdp.UnboundedError, match="infinitely bad"):
        solve(mdp, Total(), minimize="reward")
    mdp = with_intervals([(0, 1, [1, 0], [1, 0]), (0, 0, [0, 1], [0, 1])])
    with pytest.raises(lpmdp.UnsupportedError, match="No bound could be proven"):
        solve(mdp, Total(), limits=[probability("done") >= 0.5])


def test_a_gaining_loop_that_may_never_end_has_no_best_policy():
    mdp = with_intervals([(0, 1, [0.5, 0], [1, 0.5]), (0, 0, [0, 1], [0, 1])])
    with pytest.raises(lpmdp.UnsupportedError, match="none may be best"):
        solve(mdp, Total("done"))


def test_a_pair_that_may_miss_the_label_has_an_infinite_q():
    options = {"metrics": {"cost": [5, 1]}, "terminal": [1, 2], "labels": {"done": [1]}, "start": 0}
    mdp = MDP.from_pairs([[0, 1, 0], [0, 0.5, 0.5]], [0, 0], [0, 1], **options)
    plan = solve(mdp, Total("done"), uncertainty=L1(0.1))
    assert plan.q == pytest.approx(solve(mdp, Total("done")).q)
    assert lpmdp.check(mdp, Total("done"), policy=plan.policy, uncertainty=L1(0.1)).ok


def test_lower_bounds_that_sum_to_1_but_for_rounding_leave_no_room():
    rows = [(0, -1, [0.1, 0.2, 0.7, 0], [0.2, 0.3, 0.8, 0.1]), (1, -1, *[[0, 0, 1, 0]] * 2)]
    mdp = with_intervals(rows, terminal=[2, 3], labels={"done": [2]})
    assert solve(mdp, Total("done")).objective == pytest.approx(-4 / 3)


def test_check_proves_each_state_on_its_own_scale():
    mdp = MDP.from_pairs([[0.5, 0.5, 0], [0.4, 0.6, 0]], [0, 1], [0, 0], [3, 1], terminal=[2], start=0)
    values = solve(mdp, Discounted(0.99999), uncertainty=L1(0.1)).values
    assert lpmdp.check(mdp, Discounted(0.99999), values=values, uncertainty=L1(0.1)).ok


def test_floors_of_0_that_hold_with_nothing_to_spare():
    metrics = {"gain": [1, 0, 0], "mixed": [0, 2, -1], "prize": [0, 0, 1]}
    mdp = MDP.from_pairs(
        [[0, 0, 1], [0.5, 0.5, 0], [0, 0, 1]], [0, 0, 1], [0, 1, 0], metrics=metrics, terminal=[2], start=0
    )
    limits = [expected("mixed") >= 0, expected("gain") >= 1]
    assert solve(mdp, Discounted(0.9), maximize="gain", limits=limits, uncertainty=L1(0.1)).objective == pytest.approx(
        1
    )
    plan = solve(mdp, Total(), minimize="gain", limits=[expected("prize") >= 0], uncertainty=L1(2))
    assert plan.objective == 0
