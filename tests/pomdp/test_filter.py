import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import sparse

from lpmdp.errors import ModelError
from lpmdp.gallery.pomdps import corridor, tiger
from lpmdp.model import MDP
from lpmdp.pomdp import POMDP


@pytest.mark.parametrize("seed", range(8))
def test_history_matches_the_sum_over_all_paths(random_arrays, seed):
    arrays, random = random_arrays(seed, 4, 2, 3), np.random.default_rng(seed)
    steps, weights = [], arrays.start
    for action in random.integers(2, size=4):
        rows = arrays.outcomes(weights, action)
        steps.append((action, random.choice(3, p=rows.sum(axis=1) / rows.sum())))
        weights = rows[steps[-1][1]]
    joint = np.zeros(4)
    for path in itertools.product(range(4), repeat=5):
        factors = [arrays.moves[a, s, t] * arrays.sensor[a, t, z] for (a, z), s, t in zip(steps, path, path[1:])]
        joint[path[-1]] += arrays.start[path[0]] * math.prod(factors)

    pomdp = arrays.model()
    history, belief = pomdp.filter(steps), pomdp.mdp.start
    assert history.likelihood == pytest.approx(joint.sum(), rel=1e-12)
    assert history.belief == pytest.approx(joint / joint.sum(), rel=1e-12)
    for (action, seen), expected in zip(steps, history.beliefs[1:]):
        assert pomdp.observe(pomdp.predict(belief, action), seen, action) == pytest.approx(expected)
        belief = pomdp.update(belief, action, seen)
        assert belief == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix, list])
def test_a_batch_equals_its_rows(form):
    robot, beliefs = corridor(), np.random.default_rng(0).dirichlet(np.ones(5), 3)
    actions, seen = ["left", "stay", "right"], np.array(["door", "wall", "door"])
    batch = robot.update(form(beliefs), actions, seen)
    assert sparse.issparse(batch) == sparse.issparse(form(beliefs))
    expected = np.array([robot.update(*row) for row in zip(beliefs, actions, seen)])
    assert sparse.csr_array(batch).toarray() == pytest.approx(expected)
    assert robot.predict(beliefs, "stay") == pytest.approx(beliefs)


def test_evidence_can_turn_after_far_more_than_floats_hold():
    half = 10_000
    history = tiger().filter([("listen", "hear-left")] * half + [("listen", "hear-right")] * half)
    assert history.beliefs[half].tolist() == [1, 0]
    assert history.belief == pytest.approx([0.5, 0.5], abs=1e-11)
    assert history.log_likelihood == pytest.approx(half * math.log(0.85 * 0.15), rel=1e-13)


def test_a_large_model_stays_sparse():
    size = 100_000
    ring = sparse.csr_array((np.ones(size), (np.arange(size), (np.arange(size) + 1) % size)))
    mdp = MDP.from_arrays([(ring + sparse.eye_array(size)) / 2], start=0)
    parity = POMDP(mdp, [sparse.csr_array((np.ones(size), (np.arange(size), np.arange(size) % 2)))])
    history = parity.filter([(0, (step + 1) % 2) for step in range(50)])
    assert history.sparse_beliefs.indices.tolist() == list(range(51))
    assert parity.update(history.sparse_beliefs, 0, 1).nnz == 51


def test_an_impossible_observation_is_named():
    sure = tiger(accuracy=1)
    with pytest.raises(ModelError, match=r"'hear-right' is impossible.*'tiger-left'"):
        sure.update("tiger-left", "listen", "hear-right")
    with pytest.raises(ModelError, match="belief 1 of the batch"):
        sure.update(np.eye(2), "listen", "hear-left")
    with pytest.raises(ModelError, match="'hear-right' is impossible at step 2"):
        sure.filter([("listen", "hear-left"), ("listen", "hear-right")])


def test_a_terminal_state_stays():
    mdp = MDP.from_pairs([[0.5, 0.5], [1, 0]], [0, 0], [0, 1], terminal=[1])
    assert POMDP(mdp, [[1], [1]]).filter([(0, 0), (0, 0), (1, 0)]).belief.tolist() == [0.25, 0.75]


def test_pickles():
    assert pickle.loads(pickle.dumps(tiger())).update([0.5, 0.5], "listen", "hear-left") == pytest.approx([0.85, 0.15])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: POMDP(t.mdp, np.full((2, 3, 2), 0.5)), r"shape \(2, 3, 2\).*\(3, 2, Z\)"),
        (lambda t: POMDP(t.mdp, [0.5, 0.5]), "matrix"),
        (lambda t: POMDP(t.mdp, [[0.5, 0.6], [1, 0]]), "'tiger-left'.*sum to 1.1"),
        (lambda t: POMDP(t.mdp, [[1, 0], [1.5, -0.5]]), "'tiger-right'.*-0.5"),
        (lambda t: POMDP(t.mdp, [[1, 0], [np.nan, 1]]), "nan"),
        (lambda t: POMDP(t.mdp, np.eye(2), ["only"]), "2 observations"),
        (lambda t: POMDP(MDP.from_pairs(np.eye(2)[[0, 0, 1]], [0, 0, 1], [0, 1, 0]), np.eye(2)), "State 1 lacks.* 1"),
        (lambda t: t.observe([0.5, 0.5], "hear-left"), "name the action"),
        (lambda t: t.update([0.5, 0.5], "listen", "hear-lfet"), "Did you mean 'hear-left'"),
        (lambda t: t.predict([0.5, 0.6], "listen"), "belief's probabilities sum to 1.1"),
        (lambda t: t.predict([[1, 0], [2, -1]], "listen"), "Belief 1"),
        (lambda t: t.predict(np.eye(3), "listen"), "row of 2"),
        (lambda t: t.predict(np.eye(2), ["listen"]), "1 actions were given for 2"),
        (lambda t: t.filter(["listen"]), "Step 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ModelError, match=message):
        call(tiger())
