"""Totals on models with loops that cancel, pay a little, or meet a limit."""

from contextlib import suppress

import numpy as np
import pytest

from lpmdp import MDP, Total, UnboundedError, UnsupportedError, expected, gallery, probability, solve


def model(rows, states, rewards, **options):
    actions = [states[:i].count(state) for i, state in enumerate(states)]
    end = [len(rows[0]) - 1]
    return MDP.from_pairs(rows, states, actions, rewards, labels={"end": end}, terminal=end, **options)


@pytest.mark.parametrize("chance", [1e-3, 1e-9, 1e-15])
def test_a_loop_that_cancels_beside_a_rare_exit(chance):
    mdp = model([[0, 1, 0], [1, 0, 0], [0, 1 - chance, chance]], [0, 1, 1], [1000, -1000, 0], start=1)
    plan = solve(mdp, Total(until="end"))
    assert abs(plan.objective) <= plan.certificate.gap <= 1e-9
    assert np.abs(plan.values - [1000, 0, 0]).max() <= plan.certificate.value_error


@pytest.mark.parametrize("loss", [1, 0])
@pytest.mark.parametrize("small", [1e-6, 1e-25])
def test_a_large_loop_hides_no_small_one_that_pays(small, loss):
    rewards = [2 * small, -1e9, 0, -small, 1e9 - loss]
    with pytest.raises(UnboundedError, match="0 and 1"):
        solve(model(np.eye(4)[[1, 2, 3, 0, 0]], [0, 0, 0, 1, 2], rewards, start=0), Total(until="end"))


def test_a_loop_that_pays_a_millionth_of_its_rare_cost():
    mdp = model([[1 - 1e-12, 1e-12, 0], [0, 0, 1], [1, 0, 0]], [0, 0, 1], [1e-6, 0, -1e6 + 1e-3], start=0)
    with pytest.raises((UnboundedError, UnsupportedError)):
        solve(mdp, Total(until="end"))


@pytest.mark.parametrize("side", [6, 40])
def test_rewards_that_are_differences_of_a_potential(side):
    grid = gallery.gridworld(["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"])
    height = np.random.default_rng(side).normal(size=grid.n_states)

    def climb(state, action, next_state):
        return height[grid.state_index(next_state)] - height[grid.state_index(state)]

    plan = solve(grid.replace(metrics={"reward": climb}), Total(until="goal"))
    assert np.abs(plan.values - (height[-1] - height)).max() <= plan.certificate.value_error <= 1e-9


@pytest.mark.parametrize("limit", [expected("work") >= 5, expected("work") == 5], ids=repr)
@pytest.mark.parametrize("criterion", [Total(), Total(until="end")], ids=repr)
def test_a_floor_that_a_loop_meets(criterion, limit):
    def shop(first):
        return model(np.eye(3)[[1, 2, 1, 2]], [0, 0, 1, 1], [first, 0, -2, 0], metrics={"work": [1, 0, 1, 0]}, start=0)

    plan = solve(shop(-2), criterion, limits=[limit])
    assert (plan.objective, plan.measure("work")) == pytest.approx((-10, 5))
    with pytest.raises(UnsupportedError, match="only approached"):
        solve(shop(-3), criterion, limits=[limit])


@pytest.mark.parametrize("options", [{}, {"method": "dual_lp"}, {"deterministic": True}], ids=str)
def test_a_loop_that_cancels_beside_a_limit(options):
    mdp = model(np.eye(3)[[1, 0, 2]], [0, 1, 1], [1, -1, 5], start=0)
    plan = solve(mdp, Total(until="end"), limits=[probability("end") >= 0.5], **options)
    assert plan.objective == pytest.approx(6)
    assert options.get("deterministic") or plan.lagrangian_values == pytest.approx([6, 5, 0])


@pytest.mark.parametrize("side", [8, 40])
def test_progress_toward_a_goal_adds_up_to_the_distance(side):
    grid = gallery.gridworld(["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"], slip=0.1)
    height = np.array([row + column for row, column in grid.states], float)
    progress = (grid.transitions @ height - height[grid.pair_state]) * ~grid.terminal[grid.pair_state]
    mdp = grid.replace(metrics={"reward": progress}, labels={"mud": [(2, 2), (5, 3)]})
    for limits in ([], [expected("mud") <= 0.01]):
        assert solve(mdp, Total(until="goal"), limits=limits).objective == pytest.approx(2 * side - 2)


def test_a_loop_that_cancels_is_not_said_to_pay_for_ever():
    mdp = model(
        np.eye(4)[[1, 0, 2, 2, 3]], [0, 1, 1, 2, 2], [0.3, -0.3, 0, 1, 0], metrics={"use": [0, 0, 0, 1, 0]}, start=0
    )
    for criterion in (Total(), Total(until="end")):
        with suppress(UnsupportedError):
            assert solve(mdp, criterion, limits=[expected("use") <= 2]).objective == pytest.approx(2.3)
