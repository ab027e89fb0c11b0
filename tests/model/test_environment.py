import copy

import numpy as np
import pytest
from models import best_values, described

from lpmdp import simulate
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
    assert mdp.transitions.sum(axis=1) + mdp.dynamics.termination == pytest.approx(1)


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


class Tolls(gymnasium.Wrapper):
    def step(self, action):
        state, reward, *rest = self.env.step(action)
        return state, reward - 1, *rest


class Anywhere(gymnasium.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.s = 1
        return 1, {}


class TolledLake(type(gymnasium.make("FrozenLake-v1").unwrapped)):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 1, *rest


def lake():
    return gymnasium.make("FrozenLake-v1")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.wrappers.TimeLimit(Tolls(lake()), 9), "Tolls has its own step"),
        (lambda: Anywhere(lake()), "Anywhere has its own reset"),
        (lambda: type("TimeLimit", (gymnasium.wrappers.TimeLimit,), {"step": Tolls.step})(lake(), 9), "own step"),
        (lambda: gymnasium.wrappers.FlattenObservation(lake()), "FlattenObservation"),
        (lambda: gymnasium.wrappers.StickyAction(lake(), 0.5), "StickyAction"),
        (TolledLake, "TolledLake replaces the step"),
    ],
)
def test_a_step_or_reset_of_ones_own_is_refused(make, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_gymnasium(make())


def test_wrappers_that_change_nothing_pass():
    for wrap in (gymnasium.wrappers.RecordEpisodeStatistics, type("Named", (gymnasium.Wrapper,), {})):
        assert described(MDP.from_gymnasium(wrap(lake()))) == described(MDP.from_gymnasium(lake()))


def test_the_remedies_for_a_wrapper():
    tolled = MDP.from_gymnasium(Tolls(lake()).unwrapped, metrics={"reward": lambda s, a, t, reward: reward - 1})
    assert tolled.metrics["reward"][tolled.pair_index(14, 2)] == pytest.approx(1 / 3 - 1)
    for env in (Tolls(lake()), gymnasium.Wrapper(TolledLake()), Anywhere(lake())):
        env.P = {
            state: {a: [(p, t, r - (not done or t != state), done) for p, t, r, done in own] for a, own in row.items()}
            for state, row in env.unwrapped.P.items()
        }
        mdp = MDP.from_gymnasium(env, start=1 if isinstance(env, Anywhere) else None)
        assert mdp.metrics["reward"] == pytest.approx(tolled.metrics["reward"])
        assert mdp.start[int(isinstance(env, Anywhere))] == 1


@pytest.mark.parametrize("forward", [lambda table: table, copy.deepcopy])
def test_a_table_that_is_only_passed_on_excuses_no_step(forward):
    for env in (Tolls(lake()), gymnasium.Wrapper(Tolls(lake())), gymnasium.Wrapper(TolledLake())):
        env.P = forward(env.unwrapped.P)
        with pytest.raises(ModelError, match=r"Toll.* step"):
            MDP.from_gymnasium(env)


@pytest.mark.parametrize("changes", [{}, {0: {action: [(1.0, 1, 0, False)] for action in range(4)}}])
def test_a_reset_of_ones_own_needs_a_start(changes):
    env = Anywhere(lake())
    env.P = env.unwrapped.P | changes
    for held in (None, env.unwrapped.initial_state_distrib):
        env.initial_state_distrib = held
        with pytest.raises(ModelError, match=r"Anywhere has its own reset.*start="):
            MDP.from_gymnasium(env)
    assert MDP.from_gymnasium(env, start=1).start[1] == 1
    env.initial_state_distrib = np.eye(16)[1]
    assert MDP.from_gymnasium(env).start[1] == 1


def test_the_remedy_for_a_subclass():
    base = TolledLake.__base__()
    base.P = TolledLake(is_slippery=False).P
    mdp = MDP.from_gymnasium(base, metrics={"reward": lambda s, a, t, r: r - 1}, start=0)
    assert [mdp.metrics["reward"][mdp.pair_index(14, action)] for action in (0, 2)] == [-1, 0]


def test_a_start_kept_in_isd():
    class Swap(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(1)

        def __init__(self):
            self.P = {state: {0: [(1.0, 1 - state, 0.0, False)]} for state in range(2)}

    env = Swap()
    assert not MDP.from_gymnasium(env).has_start
    env.isd = np.array([0.25, 0.75])
    assert MDP.from_gymnasium(gymnasium.wrappers.TimeLimit(env, 5)).start.tolist() == [0.25, 0.75]


def test_episodes_pay_what_the_environment_can():
    assert set(simulate(MDP.from_gymnasium(lake()), [2] * 16, episodes=2000, steps=99, seed=0).totals("reward")) == {
        0,
        1,
    }
    # From the start, a slip off the cliff and a slip into the wall both lead back to the start.
    falls = {"falls": lambda state, action, next_state, reward: reward == -100}
    cliff = MDP.from_gymnasium(gymnasium.make(CLIFF, is_slippery=True), metrics=falls)
    runs = simulate(cliff, [1] * 48, episodes=99, steps=1, seed=0)
    assert set(zip(runs.last_states, runs.totals("reward"), runs.totals("falls"))) == {
        (24, -1, 0),
        (36, -1, 0),
        (36, -100, 1),
    }
    assert cliff.metrics["falls"][cliff.pair_index(36, 1)] == pytest.approx(1 / 3)
