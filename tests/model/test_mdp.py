import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from models import described, random_mdp

from lpmdp.errors import ModelError
from lpmdp.model import MDP, by_period
from lpmdp.model.names import unknown

NAMED = {"states": ["low", "mid", "high"], "actions": ["rest", "work"]}


def arrays(seed=0, n=3, k=2):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(n), (n, k)), rng.normal(size=(n, k, n))


def model(**options):
    return MDP.from_arrays(arrays()[0], **{**NAMED, **options})


LAYOUTS = {
    "state first": lambda a: a,
    "action first": lambda a: a.transpose(1, 0, 2),
    "action last": lambda a: a.transpose(0, 2, 1),
    "nested lists": lambda a: a.tolist(),
    "list by state": list,
    "dense list": lambda a: list(a.transpose(1, 0, 2)),
    "sparse list": lambda a: [sp.coo_matrix(m) for m in a.transpose(1, 0, 2)],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("n", "k"), [(3, 2), (2, 5), (4, 1), (1, 3), (1, 1)])
def test_layouts_agree(layout, n, k):
    P, R = arrays(1, n, k)
    mdp = MDP.from_arrays(layout(P), layout(R))
    assert mdp.transitions.toarray() == pytest.approx(P.reshape(-1, n), rel=1e-15)
    assert mdp.metrics["reward"] == pytest.approx((P * R).sum(axis=2).ravel())


@pytest.mark.parametrize(("axis", "order"), [(0, (1, 0, 2)), (1, (0, 1, 2)), (2, (0, 2, 1))])
def test_a_cube_needs_its_action_axis(axis, order):
    P, R = arrays(2, 3, 3)
    with pytest.raises(ModelError, match="action_axis"):
        MDP.from_arrays(P)
    mdp = MDP.from_arrays(P.transpose(order), R.transpose(order), action_axis=axis, metrics={"c": R[:, :, 0]})
    assert mdp.metrics["reward"] == pytest.approx((P * R).sum(axis=2).ravel())
    assert mdp.metrics["c"].tolist() == R[:, :, 0].ravel().tolist()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_actions_are_removed_whatever_their_rows_hold(layout):
    P, R = arrays()
    P[0, 1] = P[2, 0] = np.nan
    R[0, 1] = -np.inf
    available = np.array([[1, 1], [1, 1], [0, 1]], bool)
    for rewards in (R[:, :, 0], layout(R)):
        assert MDP.from_arrays(layout(P), rewards, available=available).pairs == [(0, 0), (1, 0), (1, 1), (2, 1)]


@pytest.mark.parametrize("seed", range(20))
def test_pairs_in_any_order_reach_the_storage_form(seed):
    rng = np.random.default_rng(seed)
    P, R = arrays(seed, 5, 3)
    rows, order = P.reshape(15, 5), rng.permutation(15)
    data = np.hstack([rows[order] / 2, np.zeros((15, 5)), rows[order] / 2]).ravel()
    messy = sp.csr_array((data, np.tile(np.arange(5), 45), np.arange(16) * 15), shape=(15, 5))
    paid = R.reshape(15, 5)[order]
    mdp = MDP.from_pairs(messy, order // 3, order % 3, paid[:, 0], metrics={"a": paid, "b": sp.csr_array(paid)})
    matrix = mdp.transitions
    assert matrix.toarray() == pytest.approx(rows) and matrix.nnz == 75
    assert matrix.indices.tolist() == [0, 1, 2, 3, 4] * 15
    assert (matrix.indices.dtype, matrix.indptr.dtype, mdp.dynamics.offsets.dtype) == (np.int32, np.int32, np.int64)
    assert mdp.metrics["reward"].tolist() == R[:, :, 0].ravel().tolist()
    assert mdp.metrics["a"].tolist() == mdp.metrics["b"].tolist() == pytest.approx((P * R).sum(axis=2).ravel())
    assert mdp.dynamics.termination is None and mdp.endings is None


def test_the_model_and_the_callers_arrays_are_independent():
    given = [np.array([0.499999, 0.5, 1]), np.array([1, 0, 1], np.int32), np.array([0, 2, 3], np.int32)]
    given += [np.array([0, 1], np.int32), np.zeros(2, np.int32), np.ones(2), np.array([1.0, 0]), np.ones(2, bool)]
    before = [array.copy() for array in given]
    *matrix, state, action, rewards, start, mask = given
    mdp = MDP.from_pairs(sp.csr_array(tuple(matrix)), state, action, rewards, start=start, labels={"all": mask})
    built = described(mdp)
    for array, copy in zip(given, before):
        assert array.tolist() == copy.tolist()
        array[:] = 0
    assert described(mdp) == built
    for array in (mdp.transitions.data, mdp.start, mdp.metrics["reward"], mdp.labels["all"], mdp.pair_state):
        assert not array.flags.writeable
    with pytest.raises(AttributeError, match="replace"):
        mdp.start = start


def test_rows_are_renormalised_and_tiny_probabilities_kept():
    mdp = MDP.from_pairs([[np.float32(0.1), np.float32(0.9)], [1e-300, 1 - 9e-6]], [0, 1], [0, 0])
    assert mdp.transitions.sum(axis=1) == pytest.approx(1, abs=3e-16)
    assert mdp.transitions[1, 0] == pytest.approx(1e-300 / (1 - 9e-6), rel=1e-15, abs=0)


def test_terminal_states_earn_only_what_is_given_by_state():
    rows = [[0.5, 0.25, 0.25], [0, 0, 0], [np.nan, -1, 7], [1, 0, 0]]
    metrics = {"step": 1, "row": [1, 2, np.nan, 4], "state": [5, 6, 7]}
    mdp = MDP.from_pairs(rows, [0, 2, 2, 0], [0, 0, 1, 1], metrics=metrics, labels={"end": [1, 2]}, terminal="end")
    assert mdp.pairs == [(0, 0), (0, 1), (1, 0), (2, 0), (2, 1)]
    assert mdp.dynamics.termination.tolist() == [0, 0, 1, 1, 1] and mdp.transitions[2:].nnz == 0
    assert [values.tolist() for values in mdp.metrics.values()] == [[1, 1, 0, 0, 0], [1, 4, 0, 0, 0], [5, 5, 6, 7, 7]]
    assert mdp.start.tolist() == [1, 0, 0] and not mdp.has_start


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (2, [2] * 6),
        ([1, 2, 3], [1, 1, 2, 2, 3, 3]),
        ({"mid": 4}, [0, 0, 4, 4, 0, 0]),
        (len, [3, 3, 3, 3, 4, 4]),
        (lambda state, action: action == "work", [0, 1] * 3),
        (pd.Series({"high": 3, "low": 1, "mid": 2}), [1, 1, 2, 2, 3, 3]),
        (pd.DataFrame({"work": [6, 2, 4], "rest": [5, 1, 3]}, index=["high", "low", "mid"]), [1, 2, 3, 4, 5, 6]),
        (by_period([1, [1, 2, 3]]), [[1] * 6, [1, 1, 2, 2, 3, 3]]),
    ],
)
def test_forms_of_a_metric(given, expected):
    assert model(metrics={"m": given}).metrics["m"].tolist() == expected
    assert model().replace(metrics={"m": given}).metrics["m"].tolist() == expected


@pytest.mark.parametrize(
    "given",
    ["mid", ["mid"], {"mid"}, np.array(["mid"]), [False, True, False], "mid".__eq__, {"mid": True, "low": False}],
)
def test_forms_of_a_label(given):
    assert model(labels={"x": given}).labels["x"].tolist() == [False, True, False]


@pytest.mark.parametrize("given", [(0, 1), {(0, 1): 1}, {(0, 1)}, [0, 1, 0], np.array([0, 1 + 1e-6, 0])])
def test_forms_of_a_start(given):
    mdp = model(states=np.array([[0, 0], [0, 1], [1, 0]]), start=given, labels={"x": (0, 1)})
    assert mdp.has_start and mdp.start.tolist() == mdp.labels["x"].tolist() == [0, 1, 0]


def spoiled(value):
    P = arrays()[0]
    P[1, 1] = [0.5, 0.25, value]
    return MDP.from_arrays(P, **NAMED)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: spoiled(0), "state 'mid', action 'work' sum to 0.75"),
        (lambda: spoiled(0.25002), "sum to 1.00002"),
        (lambda: spoiled(np.inf), "sum to inf"),
        (lambda: spoiled(-0.25), "'mid', action 'work'.*'high' is -0.25"),
        (lambda: spoiled(np.nan), "'mid', action 'work'.*'high' is nan"),
        (lambda: MDP.from_arrays(arrays()[0] * 100), "percentages"),
        (lambda: MDP.from_arrays(np.ones((2, 3, 4))), r"shape \(2, 3, 4\)"),
        (lambda: MDP.from_arrays(np.eye(2)), "from_pairs"),
        (lambda: MDP.from_arrays([np.eye(2), np.eye(3)]), r"Matrix 1.*\(3, 3\)"),
        (lambda: MDP.from_arrays(np.zeros((0, 2, 0))), "no transitions"),
        (lambda: MDP.from_arrays([[[1, 0], [1]]]), "equal length"),
        (lambda: model(action_axis=0), "does not fit"),
        (lambda: model(rewards=np.ones((2, 3))), "Transpose"),
        (lambda: model(rewards=[1, np.nan, 1]), "nan.*'mid'"),
        (lambda: model(rewards=np.full((3, 2, 3), np.nan)), "nan.*'low'"),
        (lambda: model(rewards=1j), "real numbers"),
        (lambda: model(rewards=1, metrics={"reward": 1}), "twice"),
        (lambda: model(metrics={"cost": np.full((3, 2), np.inf)}), "inf for metric 'cost'"),
        (lambda: model(metrics={"x": 1}, labels={"x": "low"}), "both"),
        (lambda: model(metrics=[1, 2]), "dict"),
        (lambda: model(available=[[1, 1], [0, 0], [1, 1]]), "No action.*'mid'.*terminal"),
        (lambda: model(states=["a", "b"]), "3 states, but 2"),
        (lambda: model(states=["a", "b", "a"]), "called 'a'"),
        (lambda: model(states=[[0], [1], [2]]), "tuples"),
        (lambda: model(start="hihg"), "Did you mean 'high'"),
        (lambda: model(terminal=np.where([1, 0, 0])), "A tuple is one state"),
        (lambda: model(start=(0.5, 0.5, 0)), "A tuple is one state"),
        (lambda: model(start=["low"]), "probability for each"),
        (lambda: model(start=[0.5, 0.2, 0.2]), "sum to 0.9"),
        (lambda: model(start=[1.5, -0.5, 0]), "'mid'.*-0.5"),
        (lambda: model(strat="low"), "Did you mean 'start'"),
        (lambda: model(labels={"x": [True, False]}), "3 states"),
        (lambda: model(states=None, labels={"x": [0, 1, 0]}), "mask"),
        (lambda: model(states=None, terminal=np.array([-1])), "from 0 to 2"),
        (lambda: model(discount=1.5), "discount is 1.5"),
        (lambda: model(available=[[1, 0], [1, 1], [1, 1]]).pair_index("low", "work"), "It has 'rest'"),
        (lambda: MDP.from_pairs([[1], [1]], [0, 0], [1, 1]), "Rows 0 and 1 are both state 0, action 1"),
        (lambda: MDP.from_pairs([[1]], [1], [0]), "state_index is 1 in row 0"),
        (lambda: MDP.from_pairs([[1]], [0], [0.5]), "action_index is 0.5"),
        (lambda: MDP.from_pairs([[1]], [0, 0], [0]), "each of the 1 rows"),
        (lambda: by_period([]), "at least one"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ModelError, match=message):
        build()


def test_replace_shares_the_transitions():
    mdp = model(rewards=1, metrics={"old": 2}, labels={"a": "low"})
    changed = mdp.replace(metrics={"old": None, "new": np.arange(6)}, labels={"a": "mid"}, start="high")
    assert changed.transitions is mdp.transitions and list(mdp.metrics) == ["reward", "old"] and not mdp.has_start
    assert list(changed.metrics) == ["reward", "new"] and changed.metrics["new"].tolist() == list(range(6))
    assert changed.state_mask("a").tolist() == [0, 1, 0] and changed.replace().start.tolist() == [0, 0, 1]
    with pytest.raises(ModelError, match="Did you mean 'old'"):
        mdp.replace(metrics={"olde": None})


def test_names_behave_like_lists_of_plain_values():
    mdp = model(states=np.array([5, 7, 9]), actions=[np.str_("a"), (np.int64(1), "b")])
    assert mdp.states == [5, 7, 9] and mdp.states == (5, 7, 9) and mdp.states != [5, 7] and mdp.states[1:] == [7, 9]
    assert repr(mdp.pairs[-1]) == "(9, (1, 'b'))" and type(mdp.actions[0]) is str
    assert mdp.pairs.index((7, "a")) == mdp.pair_index(7, "a") == 2 and (7, "z") not in mdp.pairs
    assert mdp.name_states([0, 2]) == "5 and 9" and mdp.name_states([0, 1, 2, 0, 1]) == "5, 7, 9 and 2 more"
    assert "'state12345'" in str(unknown("state", "stat12345", [f"state{i}" for i in range(50_000)]))


@pytest.mark.parametrize("seed", range(10))
def test_pickle(seed):
    mdp = random_mdp(seed, seasons=True)
    copy = pickle.loads(pickle.dumps(mdp))
    assert described(copy) == described(mdp) and repr(copy) == repr(mdp)
    assert not copy.transitions.data.flags.writeable and not copy.start.flags.writeable


def test_building_and_small_files_load_nothing_heavy(tmp_path):
    code = (
        "import sys, lpmdp.gallery as g, lpmdp.io as io; io.write(g.gridworld(), 'a.drn'); io.read('a.drn');"
        "print({'numba', 'pandas', 'cvxpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"
