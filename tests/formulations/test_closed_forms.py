"""Each criterion on models whose answers are known by hand."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, evaluate, expected, gallery, probability, solve

DP = ["value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration"]


def table(rows, **options):
    columns = ["state", "action", "next_state", "probability", "reward", "cost"][: len(rows[0])]
    return MDP.from_table(pd.DataFrame(rows, columns=columns), **options)


def corridor(n, slip, **options):
    """Step left or right, and sometimes the other way. The last cell pays 1 a step."""
    states, actions = np.arange(n).repeat(2), np.tile([0, 1], n)
    targets = np.clip(states[:, None] + (2 * actions - 1)[:, None] * [1, -1], 0, n - 1)
    matrix = sp.csr_array((np.tile([1 - slip, slip], 2 * n), (np.arange(2 * n).repeat(2), targets.ravel())))
    return MDP.from_pairs(matrix, states, actions, 1.0 * (states == n - 1), start=0, **options)


@pytest.mark.parametrize("method", ["auto", "dual_lp", "primal_lp", *DP])
def test_the_gridworld(method):
    solution = solve(gallery.gridworld(), Discounted(0.95), start=(3, 0), method=method)
    assert round(solution.objective, 3) == 0.703 and not solution.stats.repairs
    assert (solution.pair_occupancy * solution.mdp.metrics["reward"]).sum() == pytest.approx(solution.objective)


@pytest.mark.parametrize("n", [60, 5000])
def test_a_far_goal_is_found_however_little_it_is_worth(n):
    solution = solve(corridor(n, 0.0), Discounted(0.98))
    assert solution.objective == pytest.approx(0.98 ** (n - 1) / 0.02, rel=1e-8, abs=0)
    assert solution.policy.actions == [1] * n


def test_a_long_slippery_corridor_on_average():
    assert solve(corridor(20_000, 0.1), Average()).objective == pytest.approx(8 / 9)


@pytest.mark.parametrize("n", [10, 4000])
def test_gamblers_ruin(n):
    mdp = corridor(n + 1, 0.45, terminal=[0, n], labels={"rich": [n]})
    solution = solve(mdp, Total(), maximize=probability("rich"), start=1)
    odds = 0.45 / 0.55
    assert solution.values == pytest.approx((1 - odds ** np.arange(n + 1)) / (1 - odds**n), abs=1e-8)


@pytest.mark.parametrize("n", [50, 400, 1500])
def test_a_policy_that_lingers_for_aeons_is_not_taken_for_one_that_arrives(n):
    """Drifting backward delays the goal by 9**n steps, but only the second action can ever reach the pit."""
    states, actions, rows = np.arange(n).repeat(2), np.tile([0, 1], n), np.arange(2 * n)
    forward, fall = np.array([0.1, 0.95])[actions], 1e-4 * actions
    targets = np.r_[np.minimum(states + 1, n - 2), np.maximum(states - 1, 0), np.full(2 * n, n - 1)]
    matrix = sp.csr_array((np.r_[forward, 1 - forward - fall, fall], (np.tile(rows, 3), targets)))
    mdp = MDP.from_pairs(matrix, states, actions, labels={"pit": [n - 1]}, terminal=[n - 2, n - 1], start=0)
    solution = solve(mdp, Total(), maximize=probability("pit"))
    assert solution.objective == pytest.approx(1) == solution.measure(probability("pit"))


def test_infinite_values_elsewhere():
    rows = [("a", "go", "end", 1, 1), ("rich", "spin", "rich", 1, 1), ("rich", "go", "end", 1, 0)]
    rows += [("poor", "spin", "poor", 1, -1), ("torn", "go", "rich", 0.5, 0), ("torn", "go", "poor", 0.5, 0)]
    mdp = table(rows, terminal=["end"], start="a")
    solution = solve(mdp, Total())
    values = dict(zip(mdp.states, solution.values))
    assert np.isnan(values.pop("torn")) and values == {"a": 1, "end": 0, "rich": np.inf, "poor": -np.inf}
    assert solution.policy["rich"] == {"spin": 1}
    for start, error in [
        ("rich", lpmdp.UnboundedError),
        ("poor", lpmdp.UnboundedError),
        ("torn", lpmdp.UnsupportedError),
    ]:
        with pytest.raises(error, match=r"rich|poor"):
            solve(mdp, Total(), start=start)


def test_a_loop_that_cancels():
    rows = [("a", "on", "b", 1, 0.3), ("b", "on", "c", 1, -0.1), ("c", "on", "a", 1, -0.2)]
    rows += [("a", "off", "end", 1, 0.1), ("b", "off", "end", 1, 0)]
    mdp = table(rows, terminal=["end"], labels={"end": ["end"]}, start="a")
    solution = solve(mdp, Total(until="end"))
    assert solution.objective == pytest.approx(0.3) == solution.measure("reward")
    with pytest.raises(lpmdp.UnsupportedError, match="no value"):
        solve(mdp, Total())


def test_a_paying_loop_within_a_budget():
    mdp = table([("a", "spin", "a", 1, 2, 1), ("a", "go", "end", 1, 0, 0)], terminal=["end"], start="a")
    solution = solve(mdp, Total(), limits=[expected("cost") <= 3])
    assert (solution.objective, solution.limits["cost"].price) == pytest.approx((6, 2))
    assert solution.policy["a"] == pytest.approx({"spin": 0.75, "go": 0.25})


def test_a_risk_already_taken_is_remembered():
    """The hazard is free once it has been touched, so the policy must know whether it has."""
    rows = [("a", "go", "hazard", 0.5, 0), ("a", "go", "b", 0.5, 0), ("hazard", "go", "b", 1, 0)]
    rows += [("b", "short", "pit", 1, 1), ("b", "long", "end", 1, 0), ("pit", "go", "end", 1, 0)]
    mdp = table(rows, terminal=["end"], labels={"bad": ["hazard", "pit"]}, start="a")
    # Under a horizon the period already tells.
    for criterion, kind in [(Total(), lpmdp.MemoryPolicy), (Horizon(4), lpmdp.Policy)]:
        solution = solve(mdp, criterion, limits=[probability("bad") <= 0.5])
        assert solution.objective == pytest.approx(0.5) and isinstance(solution.policy, kind)


def test_a_state_that_period_0_leads_to_only_after_the_event_is_still_optimal_before_it():
    rows = [("hazard", "go", "b", 1, 0), ("b", "short", "pit", 1, 1), ("b", "long", "end", 1, 0)]
    rows += [("pit", "go", "end", 1, 0)]
    mdp = table(rows, terminal=["end"], labels={"bad": ["hazard", "pit"]}, start="hazard")
    solution = solve(mdp, Horizon(3), maximize=expected("reward") - 2 * probability("bad"))
    assert solution.objective == pytest.approx(-1)
    assert solution.values[:, mdp.state_index("b")] == pytest.approx(0)


def test_gain_and_bias_of_a_periodic_chain():
    mdp = table([("a", "go", "b", 1, 0), ("b", "go", "a", 1, 2), ("c", "go", "a", 1, 5), ("c", "dawdle", "a", 1, 4)])
    solution = solve(mdp, Average())
    assert solution.values == pytest.approx([1, 1, 1]) and solution.bias == pytest.approx([-0.5, 0.5, 3.5])
    assert solution.optimal_actions("c") == ["go"]


def test_one_coin_toss_at_the_start():
    mdp = table([("a", "stay", "a", 1, 1, 1), ("a", "leave", "b", 1, 0, 0), ("b", "stay", "b", 1, 0, 0)], start="a")
    solution = solve(mdp, Average(), limits=[expected("cost") <= 0.25])
    assert sorted(solution.policy.weights) == pytest.approx([0.25, 0.75]) and solution.objective == pytest.approx(0.25)


def test_seasons_and_terminal_values():
    seasons = lpmdp.by_period([[[1, 0]], [[0, 2]], [[5, 3]]])
    mdp = MDP.from_arrays(np.ones((1, 2, 1)), metrics={"reward": seasons}, action_axis=1)
    criterion = Horizon(3, discount=0.5, terminal_values={"reward": [8]})
    solution = solve(mdp, criterion)
    assert solution.values.ravel() == pytest.approx([1 + 1 + 1.25 + 1, 2 + 2.5 + 2, 5 + 4, 8])
    assert solution.policy.actions == [[0], [1], [0]]
    assert evaluate(mdp, [1], criterion).measure("reward") == pytest.approx(0 + 1 + 0.75 + 1)
    assert solution.q[2, 0] == pytest.approx([9, 7])


@pytest.mark.parametrize("method", ["auto", *DP])
def test_a_first_guess_saves_work(method):
    mdp, criterion = gallery.forest(30), Discounted(0.9)
    cold = solve(mdp, criterion, method=method)
    for initial in (cold, cold.values, cold.policy):
        warm = solve(mdp, criterion, method=method, initial=initial)
        assert warm.stats.iterations <= 2 and warm.objective == pytest.approx(cold.objective)


def test_value_iteration_gives_up_rather_than_guess():
    mdp = table([("a", "go", "b", 1, 0), ("b", "go", "a", 1, 2)])
    with pytest.raises(lpmdp.ConvergenceError, match="policy_iteration") as error:
        solve(mdp, Discounted(1 - 1e-9), method="value_iteration")
    assert error.value.bounds[0] <= 1e9 <= error.value.bounds[1]


def test_closed_classes_keep_their_gains_in_whatever_order_they_are_found():
    moves = np.eye(4)[[1, 2, 3, 2, 2, 3, 3]]
    moves[0] = [0, 2 / 3, 0, 1 / 3]
    mdp = MDP.from_pairs(moves, [0, 0, 1, 1, 2, 2, 3], [0, 1, 0, 1, 0, 1, 0], [-2, 0, 0, 3, 0, 0, -2], start=0)
    assert solve(mdp, Average()).values == pytest.approx([0, 0, 0, -2])
