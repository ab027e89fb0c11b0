import numpy as np
import pytest

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, ModelError, by_period, solve


def moves(seed):
    return np.random.default_rng(seed).dirichlet(np.ones(4), (4, 2))


def test_every_layout_gives_the_model_that_would_be_built():
    rewards = np.random.default_rng(0).random((4, 2))
    rewards[1, 0] = -np.inf
    options = {"states": list("abcd"), "actions": ["x", "y"], "terminal": "d", "start": "b", "labels": {"low": ["a"]}}
    mdp, wanted = (MDP.from_arrays(moves(seed), rewards, **options) for seed in (1, 2))
    by_action = moves(2).transpose(1, 0, 2)
    for given in (moves(2), list(by_action), {"y": by_action[1], "x": by_action[0]}, wanted.transitions):
        changed = mdp.replace(transitions=given)
        np.testing.assert_allclose(changed.transitions.toarray(), wanted.transitions.toarray())
        assert (repr(changed), changed.pairs, changed.start[1]) == (repr(wanted), wanted.pairs, 1)
        assert solve(changed, Discounted(0.9)).objective == pytest.approx(solve(wanted, Discounted(0.9)).objective)


def test_outcomes_keep_what_they_pay(tmp_path):
    def step(state, action):
        yield 0.1, 0, {"cost": 10, "hours": 2}
        yield 0.3, 0, {"cost": 2, "hours": 2}
        yield 0.6, 1, {"cost": 1, "hours": 2}

    mdp = MDP.from_function(step, actions=["go"], states=range(3), terminal=[1, 2])
    lpmdp.write(mdp.replace(transitions=[[0.8, 0, 0.2], [0, 0, 0], [0, 0, 1]]), tmp_path / "changed.npz")
    changed = lpmdp.read(tmp_path / "changed.npz")
    assert changed.outcomes.next_state.tolist() == [0, 0, 2]
    np.testing.assert_allclose(
        [changed.outcomes.probability, changed.outcomes.metrics["cost"]], [[0.2, 0.6, 0.2], [10, 2, 2.2]]
    )
    np.testing.assert_allclose([changed.metrics["cost"], changed.metrics["hours"]], [[3.64, 0, 0], [2, 0, 0]])


def test_endings_stay():
    table = {0: {0: [(0.5, 0, 1, False), (0.5, 1, 4, True)]}, 1: {0: [(1.0, 0, 0, False)]}}
    mdp = MDP.from_gymnasium(table)
    changed = mdp.replace(transitions=[[0.25, 0.25], [0, 1]])
    assert changed.endings.toarray().tolist() == [[0, 0.5], [0, 0]]
    assert changed.metrics["reward"].tolist() == [0.25 * 1 + 0.25 * 2.5 + 0.5 * 4, 0]
    with pytest.raises(ModelError, match="keeps its endings"):
        mdp.replace(transitions=np.eye(2))


def test_transitions_by_period():
    rewards = by_period(np.random.default_rng(0).random((3, 4, 2)))
    plain, seasonal = MDP.from_arrays(moves(0), rewards), MDP.from_arrays(by_period(map(moves, [0, 1, 2])), rewards)
    for given in (moves(5), by_period(map(moves, [3, 4, 3]))):
        wanted = solve(MDP.from_arrays(given, rewards), Horizon(3)).objective
        assert [
            solve(mdp.replace(transitions=given), Horizon(3)).objective for mdp in (plain, seasonal)
        ] == pytest.approx([wanted] * 2)


def test_rates():
    def ward(arrivals):
        def step(n, action):
            yield arrivals, min(n + 1, 3), {"fee": 5}
            yield n, max(n - 1, 0), {"fee": 1}

        return MDP.from_function(step, actions=["admit"], states=range(4), rates=True, metrics={"used": lambda n: n})

    mdp, busy = ward(1), ward(2.5)
    rates = busy.transitions.toarray() * busy.continuous_time.rates[:, None]
    for metric in ("fee", "used"):
        wanted = solve(busy, Average(), maximize=metric).objective
        assert solve(mdp.replace(transitions=rates, rates=True), Average(), maximize=metric).objective == pytest.approx(
            wanted
        )
    assert mdp.replace(transitions=busy.transitions).continuous_time.rates.tolist() == [1, 2, 3, 4]
    with pytest.raises(ModelError, match="give replace rates=True"):
        mdp.replace(transitions=rates)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": np.eye(4)}, r"Give \(8, 4\)"),
        ({"transitions": 2 * moves(1)}, "state 0, action 0"),
        ({"transitions": moves(1), "rates": True}, "not in continuous time"),
        ({"rates": True}, "transitions= too"),
    ],
)
def test_slips_are_named(changes, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_arrays(moves(0)).replace(**changes)
