import numpy as np
import pytest
from models import best_values

from lpmdp.errors import ModelError
from lpmdp.model import MDP

gymnasium = pytest.importorskip("gymnasium")
TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi"))
CLIFF = max(name for name in gymnasium.registry if name.startswith("CliffWalking-"))
VARIANTS = [
    ("FrozenLake-v1", {}),
    ("FrozenLake8x8-v1", {"is_slippery": False}),
    ("FrozenLake-v1", {"success_rate": 1.0, "reward_schedule": (5, -3, -1)}),
    (CLIFF, {}),
    (CLIFF, {"is_slippery": True}),
    (TAXI, {}),
    (TAXI, {"is_rainy": True}),
]


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_values_solve_the_environments_own_table(name, options):
    env = gymnasium.make(name, **options)
    mdp = MDP.from_gymnasium(env)
    values = best_values(mdp, 0.9, sweeps=400)
    for state, row in env.unwrapped.P.items():
        q = [sum(p * (r + 0.9 * values[t] * (not done)) for p, t, r, done in outcomes) for outcomes in row.values()]
        assert values[state] == pytest.approx(max(q), abs=1e-10)
    assert mdp.start == pytest.approx(env.unwrapped.initial_state_distrib)
    assert mdp.transitions.sum(axis=1) + mdp.dynamics.leak == pytest.approx(1)


def test_holes_and_goal_are_terminal_but_the_cliffs_goal_is_an_ending():
    lake, cliff = (MDP.from_gymnasium(gymnasium.make(name)) for name in ("FrozenLake-v1", CLIFF))
    assert np.flatnonzero(lake.terminal).tolist() == [5, 7, 11, 12, 15] and lake.endings is None
    assert not cliff.terminal.any() and set(cliff.endings.indices) == {47}
    closed = MDP.from_gymnasium(gymnasium.make(CLIFF), terminal=47)
    assert closed.endings is None and closed.transitions[closed.pair_index(35, 2), 47] == 1


def test_a_policy_earns_its_value_in_the_real_environment():
    env = gymnasium.make(TAXI)
    mdp = MDP.from_gymnasium(env)
    values = best_values(mdp, 1, sweeps=50)
    policy = (mdp.metrics["reward"] + mdp.transitions @ values).reshape(500, 6).argmax(axis=1)
    for seed in range(5):
        state, _ = env.reset(seed=seed)
        owed, done = values[state], False
        while not done:
            state, reward, done, *_ = env.step(policy[state])
            owed -= reward
        assert owed == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make(TAXI, fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.make("Blackjack-v1"), "no complete table"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make(CLIFF), -1, 1), "ClipReward"),
        (lambda: "FrozenLake-v1", "gymnasium.make"),
    ],
)
def test_what_the_table_does_not_show_is_refused(make, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_gymnasium(make())
