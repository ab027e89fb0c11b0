import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from models import described

from lpmdp import MDP, POMDP, Horizon, ModelError, by_period, expected, gallery, pomdp, read, simulate, write

COLUMNS = ["state", "action", "next_state", "probability", "cost", "hours", "terminated"]
# Two outcomes share a next state, one ends the episode, one cannot happen, and the rows miss 1 a little.
ROWS = [
    ("b", "go", "a", 1.0, 7, 2, False),
    ("a", "go", "b", 0.5, 0, 1, False),
    ("a", "go", "end", 0.125, 30, 1, True),
    ("a", "go", "b", 0.25, 100, 1, False),
    ("a", "go", "a", 0.0, 5, 9, False),
    ("a", "go", "b", 0.125 - 1e-7, 1000, 1, True),
]
CHANCES = {0: 0.5, 30: 0.125, 100: 0.25, 1000: 0.125}


def risky(**options):
    return MDP.from_table(pd.DataFrame(ROWS, columns=COLUMNS), start="a", terminal="end", **options)


def shares(totals):
    return {total: count / len(totals) for total, count in Counter(totals.tolist()).items()}


def first_step(mdp, metric, action, start=None):
    runs = simulate(mdp, lambda state: action, episodes=20_000, steps=1, seed=0, start=start)
    return pytest.approx(shares(runs.totals(metric)), abs=0.015)


def test_a_step_pays_the_outcome_that_it_drew():
    mdp = risky()
    assert first_step(mdp, "cost", "go") == CHANCES and list(mdp.outcomes.metrics) == ["cost"]
    assert mdp.metrics["cost"][mdp.pair_index("a", "go")] == pytest.approx(153.75)
    runs = simulate(mdp, {}, episodes=1000, steps=2, seed=0, discount=0.5)
    assert set(runs.totals("cost")) == {3.5, 103.5, 30, 1000}
    assert (runs.ended == np.isin(runs.totals("cost"), [30, 1000])).all()


def test_a_terminal_state_still_pays_on_arrival(tmp_path):
    frame = pd.DataFrame([*ROWS, ("end", "go", "end", 1, 4, 0, False)], columns=COLUMNS)
    mdp = MDP.from_table(frame.assign(**{"state:terminal": frame.state == "end"}), start="a")
    write(mdp, tmp_path / "model.npz")
    write(mdp, tmp_path / "model.csv")
    for model in (mdp, read(tmp_path / "model.npz"), read(tmp_path / "model.csv")):
        assert set(simulate(model, {}, episodes=1000, steps=2, seed=0).totals("cost")) == {7, 107, 34, 1000}


P = np.array([[[0.25, 0.75], [1, 0]], [[0.5, 0.5], [0, 1]]])  # by action
PAID = np.arange(8.0).reshape(2, 2, 2)
FORMS = {
    "cube": lambda: MDP.from_arrays(P, PAID, action_axis=0),
    "sparse": lambda: MDP.from_arrays(list(P), [sp.csr_array(paid) for paid in PAID]),
    "mapping": lambda: MDP.from_arrays(dict(enumerate(P)), {1: PAID[1], 0: PAID[0]}),
    "pairs": lambda: MDP.from_pairs(P.reshape(4, 2), [0, 1, 0, 1], [0, 0, 1, 1], sp.csr_array(PAID.reshape(4, 2))),
    "metric function": lambda: MDP.from_arrays(list(P), lambda s, a, t: PAID[a, s, t]),
    "replace": lambda: MDP.from_arrays(list(P), 1).replace(metrics={"reward": list(PAID)}),
    "step": lambda: MDP.from_function(lambda s, a: zip(P[a, s], [0, 1], PAID[a, s]), actions=[0, 1], start=0),
}


@pytest.mark.parametrize("build", FORMS.values(), ids=FORMS)
def test_every_constructor_keeps_outcomes(build):
    mdp = build()
    assert mdp.metrics["reward"].tolist() == [0.75, 4.5, 2, 7]
    assert first_step(mdp, "reward", 0, start=0) == {0: 0.25, 1: 0.75}
    assert np.shares_memory(mdp.outcomes.probability, mdp.transitions.data)


def test_outcomes_that_all_pay_the_same_are_not_kept():
    for mdp in (risky(ignore="cost"), risky().replace(metrics={"cost": None}), risky(metrics={"cost": 1})):
        assert not mdp.outcomes.metrics and len(mdp.outcomes) == mdp.transitions.nnz + mdp.endings.nnz
    assert not MDP.from_arrays(list(P), lambda s, a, t: s + a).outcomes.metrics


def test_functions_see_the_reward_of_each_outcome():
    def step(state, action):
        return [(0.5, 0, 1), (0.5, 0, 3)]

    shifted = {"reward": lambda s, a, t, reward: reward - 1, "high": lambda s, a, t, reward: reward == 3}
    plain = MDP.from_function(step, actions=[0], start=0)
    for mdp in (MDP.from_function(step, actions=[0], start=0, metrics=shifted), plain.replace(metrics=shifted)):
        runs = simulate(mdp, [0], episodes=100, steps=1, seed=0)
        assert set(zip(runs.totals("reward"), runs.totals("high"))) == {(0, 0), (2, 1)}
    with pytest.raises(ModelError, match="no 'reward'"):
        risky(metrics=shifted)
    with pytest.raises(ModelError, match=r"takes \(\)"):
        risky(metrics={"x": lambda: 1})


def test_outcomes_by_period():
    mdp = MDP.from_arrays(list(P), by_period([list(10 * PAID), 100, list(PAID)]), start=0)
    paths = [(0, 0, 0, 0), (0, 0, 0, 1), (0, 0, 1, 0), (0, 1, 0, 0), (0, 1, 0, 1)]
    runs = simulate(mdp, [0, 0], episodes=2000, steps=3, seed=0)
    assert set(map(tuple, runs.states.tolist())) == set(paths)
    assert runs.totals("reward").tolist() == [10 * b + 100 + 2 * c + d for _, b, c, d in runs.states.tolist()]


@pytest.mark.parametrize("suffix", ["npz", "csv", "xlsx", "parquet"])
def test_files_keep_outcomes(tmp_path, suffix):
    for mdp in (risky(), gallery.inventory(3), gallery.queue(2)):
        write(mdp, tmp_path / f"model.{suffix}")
        assert described(read(tmp_path / f"model.{suffix}")) == described(mdp)


def test_copies_keep_outcomes():
    mdp = risky()
    for copy in (pickle.loads(pickle.dumps(mdp)), mdp.replace(start="a", metrics={"hours": mdp.metrics["hours"]})):
        assert described(copy) == described(mdp)
        assert not copy.outcomes.metrics["cost"].flags.writeable and not copy.outcomes.probability.flags.writeable


def test_only_a_file_with_outcomes_needs_the_new_version(tmp_path):
    for mdp, version in ((gallery.forest(), 1), (risky(), 2)):
        write(mdp, tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as arrays:
            assert f'"version":{version}'.encode() in arrays["lpmdp"].tobytes()


def test_formats_with_less_keep_what_they_can(tmp_path):
    mdp = MDP.from_function(lambda s, a: [(0.5, 0, 0), (0.25, 1, 4), (0.25, 1, 8)], actions=[0], start=0)
    for suffix, chances in (("mdp", {0: 0.5, 6: 0.5}), ("drn", {3: 1})):
        write(mdp, tmp_path / f"model.{suffix}")
        assert first_step(read(tmp_path / f"model.{suffix}"), "reward", 0) == chances


def test_the_gallery():
    assert first_step(gallery.gridworld(["SG"], step_reward=-2), "reward", "right") == {-1: 0.8, -2: 0.2}
    assert first_step(gallery.gambler(4), "reward", 1, start=3) == {1: 0.4, 0: 0.6}
    assert first_step(gallery.queue(2), "overflow", 0, start=2) == {1: 0.3, 0: 0.7}
    shop = gallery.inventory(2, demand=[0.2, 0.3, 0.1, 0.4])
    assert first_step(shop, "reward", 0, start=1) == {-1: 0.2, 7: 0.8}
    assert first_step(shop, "lost_sales", 0, start=1) == {0: 0.5, 1: 0.1, 2: 0.4}


def test_a_pomdp_pays_the_outcome_that_it_drew(tmp_path):
    def step(state, action):
        return [(0.5, "on", 0), (0.25, "on", 10), (0.25, "off", 100)]

    hidden = POMDP(MDP.from_function(step, actions=["go"], start="on", terminal="off"), np.ones((2, 1)))
    write(hidden, tmp_path / "model.npz")
    write(hidden, tmp_path / "model.pomdp")
    policy = pomdp.solve(hidden, Horizon(2)).policy
    for suffix, totals in (("npz", {0, 10, 20, 100, 110}), ("pomdp", {20 / 3, 100, 100 + 10 / 3})):
        episodes = pomdp.simulate(read(tmp_path / f"model.{suffix}"), policy, episodes=2000, steps=2, seed=0)
        assert np.unique(episodes.returns()) == pytest.approx(sorted(totals))
        assert episodes.returns(2 * expected("reward") + 1) == pytest.approx(2 * episodes.returns() + 1)
