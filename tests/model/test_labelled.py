import numpy as np
import pandas as pd
import pytest
from models import described

from lpmdp import MDP, POMDP, Discounted, ModelError, check, solve

STATES, ACTIONS = ["ok", "worn", "bad"], ["keep", "fix"]
NAMED = {"states": STATES, "actions": ACTIONS}
RANDOM = np.random.default_rng(0)
P, PAID, R = (
    RANDOM.multinomial(8, [1 / 3] * 3, (2, 3)) / 8,
    RANDOM.integers(9, size=(2, 3, 3)),
    np.arange(6.0).reshape(3, 2),
)
PAIRS = pd.MultiIndex.from_product([STATES, ACTIONS])
INDICES = [0, 0, 1, 1, 2, 2], [0, 1] * 3


def shuffled(array, rows=STATES, columns=STATES, seed=0):
    return (
        pd.DataFrame(array, rows, columns).sample(frac=1, random_state=seed).iloc[::-1, ::-1].sort_index(axis=seed % 2)
    )


def by_pair(cube):
    return cube.transpose(1, 0, 2).reshape(6, 3)


def meaning(mdp):
    description = described(mdp)
    paid = description.pop("by outcome")
    return description, {name: {pair: sorted(own) for pair, own in rows.items()} for name, rows in paid.items()}


PLAIN = meaning(MDP.from_arrays(list(P), R, metrics={"cost": list(PAID)}, **NAMED))
FRAMES, COSTS = ([shuffled(matrix, seed=seed) for seed, matrix in enumerate(cube)] for cube in (P, PAID))
REWARDS = shuffled(R, columns=ACTIONS)


def test_matrices_are_matched_by_name():
    keyed, costs = ({"fix": frames[1], "keep": frames[0]} for frames in (FRAMES, COSTS))
    assert meaning(MDP.from_arrays(FRAMES, REWARDS, metrics={"cost": COSTS}, **NAMED)) == PLAIN
    assert meaning(MDP.from_arrays(FRAMES, REWARDS, metrics={"cost": costs}, actions=ACTIONS)) == PLAIN
    assert meaning(MDP.from_arrays(keyed, REWARDS, metrics={"cost": costs})) == PLAIN
    assert meaning(MDP.from_arrays(keyed, R, metrics={"cost": list(PAID)}, **NAMED)) == PLAIN


def test_what_is_removed_is_matched_by_name():
    available, banned = R[2, 0] != REWARDS, [frame.astype(float) for frame in COSTS]
    banned[1].loc["ok"] = -np.inf
    mdp = MDP.from_arrays(FRAMES, banned, available=available, **NAMED)
    assert mdp.pairs == [("ok", "keep"), ("worn", "keep"), ("worn", "fix"), ("bad", "fix")]


def test_numbered_states_keep_their_numbers_also_as_text():
    frames = [shuffled(matrix, range(3), ["0", "1", "2"]) for matrix in P]
    assert described(MDP.from_arrays(frames)) == described(MDP.from_arrays(list(P)))


def test_rows_for_pairs_are_matched_by_name():
    rewards = pd.Series(R.ravel(), PAIRS).sort_index()
    rows, costs = (shuffled(by_pair(cube), PAIRS, seed=seed) for seed, cube in enumerate([P, PAID]))
    mdp = MDP.from_pairs(rows, *INDICES, rewards, metrics={"cost": costs}, **NAMED)
    assert meaning(mdp) == meaning(mdp.replace(metrics={"reward": rewards, "cost": costs})) == PLAIN


def test_columns_of_one_frame_go_together():
    frame = pd.DataFrame({"s": INDICES[0], "a": INDICES[1], "r": R.ravel()}, index=[9, 3, 5, 1, 0, 7])
    for actions, rewards in ((frame.a, frame.r), (frame.a.sort_index(), frame.r.sort_index())):
        mdp = MDP.from_pairs(by_pair(P), frame.s, actions, rewards, metrics={"cost": by_pair(PAID)}, **NAMED)
        assert meaning(mdp) == PLAIN


def test_a_series_for_some_states_is_a_mapping():
    some = pd.Series({"bad": 0.75, "ok": 0.25})
    built = MDP.from_arrays(list(P), start=some, metrics={"x": some}, **NAMED)
    for mdp in (built, MDP.from_arrays(list(P), **NAMED).replace(start=some, metrics={"x": some})):
        assert mdp.start.tolist() == mdp.metrics["x"][::2].tolist() == [0.25, 0, 0.75]


def test_stacked_rewards_are_matched_by_name():
    swapped = REWARDS.T.stack().rename_axis(["action", "state"])
    for rewards in (REWARDS.stack(), swapped, pd.DataFrame(R).stack()):
        assert meaning(MDP.from_arrays(list(P), rewards, metrics={"cost": list(PAID)}, **NAMED)) == PLAIN
    banned = MDP.from_arrays(list(P), REWARDS.replace(1, -np.inf).stack(), **NAMED)
    absent = MDP.from_arrays(list(P), REWARDS.stack().drop(("ok", "fix")), available=R != 1, **NAMED)
    assert banned.metrics["reward"].tolist() == absent.metrics["reward"].tolist() == [0, 2, 3, 4, 5]


def test_a_chain_takes_a_series_by_state():
    mdp = MDP.from_pairs(np.eye(3), [0, 1, 2], [0] * 3, pd.Series({30: 3, 10: 1, 20: 2}), states=[10, 20, 30])
    assert mdp.metrics["reward"].tolist() == [1, 2, 3]


def test_a_chain_takes_one_column_under_any_heading():
    mdp = MDP.from_arrays([FRAMES[0]], REWARDS[["fix"]], states=STATES)
    assert mdp.metrics["reward"].tolist() == [1, 3, 5]


def test_sensors_and_beliefs_are_matched_by_name():
    mdp, seen = MDP.from_arrays(list(P), **NAMED), ["quiet", "loud"]
    sensors = np.array([[[1, 0], [0.5, 0.5], [0.25, 0.75]], [[0, 1], [0.75, 0.25], [1, 0]]])
    frames = [shuffled(sensor, columns=seen, seed=seed) for seed, sensor in enumerate(sensors)]
    for given in (frames, {"fix": frames[1], "keep": frames[0]}):
        assert POMDP(mdp, given, seen).sensor.toarray().tolist() == sensors.reshape(6, 2).tolist()
    shared = POMDP(mdp, frames[0])
    assert shared.observe([0.5, 0.5, 0], "quiet") == pytest.approx([2 / 3, 1 / 3, 0])
    assert shared.predict(pd.DataFrame([{"bad": 1, "ok": 0, "worn": 0}]), "keep").tolist() == [P[0, 2].tolist()]


def test_a_column_of_values_is_matched_by_name():
    mdp = MDP.from_arrays(list(P), R, **NAMED)
    values = pd.DataFrame({"value": solve(mdp, Discounted(0.5)).values}, STATES).sort_index()
    assert check(mdp, Discounted(0.5), values=values).ok


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MDP.from_arrays(FRAMES, REWARDS), "no action 'fix'.*actions=.*to_numpy"),
        (lambda: MDP.from_arrays(list(P), start=pd.Series([1, 0, 0], [1, 2, 3])), "no state 3"),
        (lambda: MDP.from_arrays(list(P), start=pd.Series({"okk": 1}), **NAMED), "Did you mean 'ok'"),
        (lambda: MDP.from_arrays(list(P), start=pd.Series([1, 1], ["ok", "ok"]), **NAMED), "'ok' more than once"),
        (lambda: MDP.from_arrays(list(P), REWARDS.stack().drop(("ok", "fix")), **NAMED), "state 'ok', action 'fix'"),
        (lambda: MDP.from_pairs(by_pair(P), *INDICES, pd.Series([1, 1], [0, 2])), "has shape"),
        (lambda: MDP.from_arrays([FRAMES[0].drop(columns="ok")], states=STATES), "no labels for state 'ok'.*reindex"),
        (lambda: MDP.from_arrays([FRAMES[0].reset_index(drop=True)], states=STATES), "only one axis"),
        (lambda: MDP.from_arrays({"keep": P[0], "fxi": P[1]}, actions=ACTIONS), "Did you mean 'fix'"),
        (lambda: MDP.from_arrays(list(P), {"keep": PAID[0]}, **NAMED), "no matrix for action 'fix'"),
        (lambda: MDP.from_arrays(list(P), [row for _, row in REWARDS.iterrows()], **NAMED), "cannot be matched"),
        (lambda: MDP.from_pairs(by_pair(P), *INDICES, pd.Series(R.ravel()).iloc[::-1]), "do not match the rows"),
        (lambda: MDP.from_pairs(shuffled(by_pair(P), PAIRS), *INDICES, states=STATES), "Row 0.*labelled 'bad'"),
    ],
)
def test_labels_that_cannot_be_matched(build, message):
    with pytest.raises(ModelError, match=message):
        build()
