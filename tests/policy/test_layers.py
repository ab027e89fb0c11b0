import numpy as np
import pytest

from lpmdp import MDP, ModelError, UnsupportedError
from lpmdp.policy import MemoryPolicy, Mixture
from lpmdp.policy.forms import as_policy
from lpmdp.quantities import Event

MODEL = MDP.from_arrays([np.eye(3)] * 2, states=["x", "y", "z"], actions=["a", "b"], labels={"y": "y", "z": "z"})
A, B = (as_policy(MODEL, [action] * 3) for action in "ab")


def test_a_controller_draws_by_the_probabilities_and_repeats_with_its_seed():
    policy = as_policy(MODEL, [[0.2, 0.8]] * 3)
    first, second = policy.controller(1), policy.controller(seed=1)
    draws = [first("x") for _ in range(2000)]
    assert draws == [second.act("x") for _ in range(2000)]
    assert draws.count("a") / 2000 == pytest.approx(0.2, abs=0.03)


def test_a_controller_counts_the_periods():
    controller = as_policy(MODEL, [A, B], 2).controller()
    assert [controller("x"), controller("x")] == ["a", "b"]
    with pytest.raises(ModelError, match="reset"):
        controller("x")
    controller.reset()
    assert controller("x") == "a"


def test_the_memory_is_of_earlier_states():
    controller = MemoryPolicy((Event("y"),), (A, B)).controller()
    assert "".join(map(controller, "xyxz")) == "aabb"
    controller.reset()
    assert controller("x") == "a"


def test_a_mixture_tosses_once_for_each_episode():
    parts = [MemoryPolicy((Event("y"),), (A, B)), MemoryPolicy((Event("z"),), (A, B)), B]
    controller, episodes = Mixture([0.6, 0.3, 0.1], parts).controller(0), []
    for _ in range(1000):
        controller.reset()
        episodes.append("".join(map(controller, "yzx")))
    assert [episodes.count(path) / 1000 for path in ("abb", "aab", "bbb")] == pytest.approx([0.6, 0.3, 0.1], abs=0.05)


def test_reprs():
    memory, mixture = MemoryPolicy((Event("y"),), (A, B)), Mixture([0.25, 0.75], [A, B])
    assert repr(A) == "<deterministic Policy over 3 states: {'x': 'a', 'y': 'a', 'z': 'a'}>"
    assert repr(memory) == "<MemoryPolicy over 3 states, remembering P(y)>"
    assert repr(mixture) == "<Mixture of 2 policies over 3 states, with weights 0.25, 0.75>"
    for policy in (memory, mixture):
        assert not hasattr(policy, "probabilities")
        with pytest.raises(UnsupportedError, match="controller"):
            policy["x"]
