from fractions import Fraction

import numpy as np
import pytest
from models import described

from lpmdp.errors import ModelError
from lpmdp.model import MDP


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_arrays(seed):
    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.ones(5), (5, 3)), rng.normal(size=(5, 3, 5))
    earned = {}

    def step(state, action):
        for target in rng.permutation(5):
            earned.clear()  # one dict serves every outcome, and a metric may be left out
            earned.update({"reward": R[state, action, target]} | ({"last": True} if target == 4 else {}))
            yield P[state, action, target], target, earned

    mdp = MDP.from_function(step, actions=lambda state: [2, 0, 1], states=range(5))
    assert mdp.actions == [0, 1, 2] and mdp.transitions.toarray() == pytest.approx(P.reshape(15, 5))
    assert mdp.metrics["reward"] == pytest.approx((P * R).sum(axis=2).ravel())
    assert mdp.metrics["last"] == pytest.approx(P[:, :, 4].ravel())


@pytest.mark.parametrize("terminal", [(2, "x"), [(2, "x")], {(2, "x")}, lambda state: state[0] == 2, "top"])
def test_search_stops_at_terminal_states_and_skips_the_impossible(terminal):
    def step(state, action):
        assert state[0] < 2
        return [(Fraction(1, 4), (np.int64(state[0] + 1), "x"), 8), (0.5, state), (0.25, state, {}), (0, "no", np.nan)]

    mdp = MDP.from_function(step, actions=["go"], start=(0, "x"), terminal=terminal, labels={"top": (2, "x")})
    assert repr(mdp.states) == "[(0, 'x'), (1, 'x'), (2, 'x')]" and mdp.metrics["reward"].tolist() == [2, 2, 0]
    assert described(mdp)["transitions"][(1, "x"), "go"] == {(1, "x"): 0.75, (2, "x"): 0.25}


def test_metrics_keep_their_names_in_any_order():
    def step(state, action):
        yield 1, state, {"a": 1, "b": 2} if action else {"b": 4, "a": 3}

    metrics = MDP.from_function(step, actions=[0, 1], start={"p": 0.5, "q": 0.5}).metrics
    assert metrics["a"].tolist() == [3, 1] * 2 and metrics["b"].tolist() == [4, 2] * 2


def test_metrics_split_over_outcomes_are_not_taken_for_whole_rows():
    outcomes = [(0.25, 0, {"a": 4}), (0.5, 0, {"b": 2, "a": 8}), (0.25, 0, {"b": 4})]
    for extra in ([], [(0, 0, {"a": 1, "b": 1})]):
        metrics = MDP.from_function(lambda s, a, extra=extra: outcomes + extra, actions=[0], start=0).metrics
        assert (metrics["a"][0], metrics["b"][0]) == (5, 2)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda s, a: [(1, s + 1, {})], {"max_states": 50}, "max_states=50"),
        (lambda s, a: [(1, s + 1, {})], {"states": [0, 1]}, r"step\(1, 'go'\).*no state 2"),
        (lambda s, a: [(0.5, s, {})], {}, "state 0, action 'go'.* 0.5"),
        (lambda s, a: [], {}, "sum to 0"),
        (lambda s, a: None, {}, "must yield"),
        (lambda s, a: (1, s, {}), {}, "must yield"),
        (lambda s, a: [(1, [s], {})], {}, "hashable"),
        (lambda s, a: [("half", s, {})], {}, "real numbers"),
        (lambda s, a: [(1, s, {"cost": None})], {}, "nan for metric 'cost'"),
        (lambda s, a: [(1, s, {3: 1})], {}, "with text"),
        (lambda s, a: [(1, s, {})], {"start": None}, "`start`"),
        (lambda s, a: [(1, s, {})], {"actions": lambda s: ["go", "go"]}, "both state 0, action 'go'"),
        (lambda s, a: [(1, 1, {})], {"actions": lambda s: ["go"][s:]}, "No action.*state 1"),
    ],
)
def test_bad_functions(step, options, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_function(step, **{"actions": ["go"], "start": 0, **options})


def test_the_users_own_error_comes_through():
    def step(state, action):
        yield 1, state, {"cost": int("x")}

    with pytest.raises(ValueError, match="invalid literal"):
        MDP.from_function(step, actions=[0], start=0)
