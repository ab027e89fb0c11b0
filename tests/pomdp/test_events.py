"""Probabilities under partial observation, against a search through every history with every path of states."""

import numpy as np
import pytest

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, expected, probability
from lpmdp.pomdp import POMDP, simulate, solve, value_function

LABELS = {"goal": [1], "pit": [2], "wide": [1, 3]}


def happened(path, label, avoid=None):
    for state in path:
        if state in LABELS[label] or state in LABELS.get(avoid, ()):
            return float(state in LABELS[label])
    return 0.0


# The quantity, its value on a path apart from the reward, and the weight of the reward.
QUANTITIES = {
    "one": (probability("goal"), lambda path: happened(path, "goal"), 0),
    "avoid": (probability("wide", avoid="pit"), lambda path: happened(path, "wide", "pit"), 0),
    "sum": (
        2 * probability("goal", avoid="wide") - probability("pit") + 0.3 * expected("reward") + 1,
        lambda path: 2 * happened(path, "goal", "wide") - happened(path, "pit") + 1,
        0.3,
    ),
}


def brute_force(arrays, name, criterion, terminal, best=max, choose=None):
    """A node holds each path of states with its chance. ``choose(history)`` fixes the actions."""
    _, on_path, weight = QUANTITIES[name]
    final = (criterion.terminal_values or {}).get("reward", np.zeros(4))

    def paid(paths, amounts, period):
        running = (chance * amounts[path[-1]] for path, chance in paths.items() if not set(path[:-1]) & set(terminal))
        return weight * criterion.discount**period * sum(running)

    def worth(paths, history):
        if len(history) == criterion.periods or not paths:
            return sum(chance * on_path(path) for path, chance in paths.items()) + paid(paths, final, len(history))
        return best(after(paths, history, action) for action in ([choose(history)] if choose else range(2)))

    def after(paths, history, action):
        total, moves = paid(paths, arrays.rewards[:, action], len(history)), arrays.moves[action]
        for seen in range(2):
            longer = {
                (*path, state): joint
                for path, chance in paths.items()
                for state in range(4)
                if (joint := chance * moves[path[-1], state] * arrays.sensor[action, state, seen])
            }
            total += worth(longer, [*history, (action, seen)])
        return total

    return worth({(state,): chance for state, chance in enumerate(arrays.start) if chance}, [])


def case(random_arrays, seed):
    arrays, terminal = random_arrays(seed, 4), [[], [1], [2, 3]][seed % 3]
    arrays.moves[:, terminal], arrays.rewards[terminal] = np.eye(4)[terminal], 0
    final = {"reward": np.arange(4.0)} if seed % 2 else None
    criterion = Horizon(seed % 4 + 1 if seed < 8 else 4, [1, 0.8, 1, 0.5, 0][seed % 5], final)
    return arrays, arrays.model(labels=LABELS, terminal=terminal), criterion, terminal


@pytest.mark.parametrize("name", QUANTITIES)
@pytest.mark.parametrize("seed", range(15))
def test_the_optimum_and_what_the_policy_earns(random_arrays, seed, name):
    arrays, model, criterion, terminal = case(random_arrays, seed)
    for sense, best in (("maximize", max), ("minimize", min)):
        question = {sense: QUANTITIES[name][0]}
        solution, optimum = solve(model, criterion, **question), brute_force(arrays, name, criterion, terminal, best)

        def choose(history, policy=solution.policy):
            controller = policy.controller()
            for _, seen in history:
                controller.observe(seen)
            assert controller.belief == pytest.approx(model.filter(history).belief)
            return controller.action

        earned = brute_force(arrays, name, criterion, terminal, choose=choose)
        found = solution.objective, solution.bound, earned, solution.policy.value(arrays.start)
        assert found == pytest.approx([optimum] * 4, abs=1e-9)
        assert value_function(model, criterion, **question).value(arrays.start) == pytest.approx(optimum, abs=1e-8)


@pytest.mark.parametrize("name", QUANTITIES)
def test_a_perfect_sensor_gives_the_mdp(random_arrays, name):
    mdp = random_arrays(1, 4).model(labels=LABELS, terminal=[3]).mdp.replace(start=0)
    criterion, quantity = Horizon(5, 0.9), QUANTITIES[name][0] + expected("wide")
    found = solve(POMDP(mdp, np.eye(4)), criterion, maximize=quantity).objective
    assert found == pytest.approx(lpmdp.solve(mdp, criterion, maximize=quantity).objective)


@pytest.mark.parametrize("seed", [3, 11])
def test_simulation_agrees(random_arrays, seed):
    _, model, criterion, _ = case(random_arrays, seed)
    criterion, quantity = Horizon(criterion.periods, criterion.discount), QUANTITIES["sum"][0]
    solution = solve(model, criterion, maximize=quantity)
    episodes = simulate(model, solution.policy, episodes=20_000, steps=criterion.periods, seed=0)
    assert episodes.returns(quantity, criterion.discount).mean() == pytest.approx(solution.objective, abs=0.03)


def test_a_belief_without_the_memory_is_refused_after_the_start():
    """The goal is left at once, and can be entered again."""
    mdp = MDP.from_arrays([np.array([[0.8, 0.2], [1, 0]])], start=0, labels={"goal": [1]})
    policy = solve(POMDP(mdp, np.ones((2, 1))), Horizon(4), maximize=probability("goal")).policy
    assert policy.value([[1, 0], [0, 1]]) == pytest.approx([1 - 0.8**4, 1])
    assert policy.value((0, "P(goal) open"), 2) == pytest.approx(1 - 0.8**2)
    assert policy.value((1, "P(goal) decided"), 2) == 0
    with pytest.raises(lpmdp.UnsupportedError, match="controller"):
        policy.action([0.5, 0.5], 1)


@pytest.mark.parametrize("criterion", [Discounted(0.9), Total(), Average()])
def test_other_criteria_point_to_a_horizon(random_arrays, criterion):
    with pytest.raises(lpmdp.UnsupportedError, match=r"only under Horizon\(periods\)"):
        solve(random_arrays(0, 4).model(labels=LABELS), criterion, maximize=probability("goal"))
