"""Results and errors survive pickle and deepcopy, whatever has been read from them."""

import copy
import pickle
import pickletools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from situations import QUESTIONS, machine

import lpmdp
from lpmdp import Average, Discounted, Horizon, Total, expected, gallery, pomdp, solve

CRITERION, LIMITS = Discounted(0.9), [expected("risk") <= 2]
WITH_FUNCTION = Horizon(3, terminal_values={"reward": lambda state: len(state) + (state == "good")})


def edited():
    import cvxpy as cp

    program = lpmdp.formulate(machine(), CRITERION, limits=LIMITS)
    return program.solve(cp.Minimize(cp.sum_squares(program.occupancy)))


def listening():
    return pomdp.solve(gallery.tiger(), WITH_FUNCTION)


RESULTS = QUESTIONS | {
    "factorised": lambda: solve(gallery.queue(300), Discounted(0.999)),
    "factorised average": lambda: solve(gallery.queue(300), Average()),
    "factorised total": lambda: solve(gallery.gambler(300), Total(), maximize="bets"),
    "value iteration": lambda: solve(machine(), CRITERION, method="value_iteration"),
    "dual": lambda: solve(gallery.queue(200), CRITERION, method="dual_lp"),
    "primal": lambda: solve(machine(), CRITERION, limits=LIMITS, method="primal_lp"),
    "deterministic": lambda: solve(machine(), CRITERION, limits=LIMITS, deterministic=True),
    "deterministic anyway": lambda: solve(machine(), CRITERION, deterministic=True),
    "function": lambda: solve(machine(), WITH_FUNCTION, limits=LIMITS),
    "edited": edited,
    "limits alone": lambda: solve(machine(), CRITERION, limits=LIMITS).limits,
    "evaluation": lambda: lpmdp.evaluate(gallery.queue(300), [1] * 301, Discounted(0.999)),
    "report": lambda: lpmdp.check(machine(), CRITERION, policy=["run", "fix"]),
    "frontier": lambda: lpmdp.frontier(machine(), WITH_FUNCTION, against="risk"),
    "cross-check": lambda: lpmdp.cross_check(machine(), CRITERION),
    "trajectories": lambda: lpmdp.simulate(machine(), ["run", "fix"], episodes=3, steps=4, seed=0),
    "beliefs": listening,
    "beliefs with a memory": lambda: pomdp.solve(
        pomdp.POMDP(gallery.tiger().mdp.replace(labels={"left": ["tiger-left"]}), np.ones((2, 1))),
        Horizon(2),
        maximize=lpmdp.probability("left"),
    ),
    "value function": lambda: pomdp.value_function(gallery.tiger(), Horizon(2)),
    "episodes": lambda: pomdp.simulate(gallery.tiger(), listening().policy, episodes=3, steps=2, seed=0),
    "history": lambda: gallery.tiger().filter([("listen", "hear-left")]),
}
COPIERS = [lambda result: pickle.loads(pickle.dumps(result, 4)), copy.deepcopy]
INTERNAL = {"question", "criterion", "mdp", "layers", "rule"}


def contents(result, depth=3):
    """Every public number and text, and whether each array can be written to."""
    if sp.issparse(result):
        return result.toarray(), result.data.flags.writeable
    if isinstance(result, np.ndarray):
        return result, result.flags.writeable
    if isinstance(result, Mapping):
        return {key: contents(value, depth) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return [contents(item, depth) for item in result]
    if not type(result).__module__.startswith("lpmdp"):
        return result
    found = {} if "object at" in repr(result) else {"text": repr(result)}
    names = {*dir(result), *(field.name for field in fields(result))} if is_dataclass(result) else set(dir(result))
    for name in sorted(names - INTERNAL) if depth else ():
        with suppress(lpmdp.UnsupportedError):
            if not name.startswith("_") and not callable(value := getattr(result, name)):
                found[name] = contents(value, depth - 1)
    return found


def assert_same(found, wanted):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = list(found.values()), list(wanted.values())
    if isinstance(wanted, list | tuple):
        for ours, theirs in zip(found, wanted, strict=True):
            assert_same(ours, theirs)
    elif isinstance(wanted, float | np.ndarray):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)
    else:
        assert found == wanted


@pytest.mark.parametrize("name", RESULTS)
def test_a_copy_says_the_same_and_holds_no_solver(name):
    result = RESULTS[name]()
    fresh, wanted = copy.deepcopy(result), contents(result)
    for other in (fresh, *(copier(result) for copier in COPIERS)):
        assert_same(contents(other), wanted)
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(result)) if isinstance(word, str)]
    assert not [
        word for word in words if word.startswith(("lpmdp.bellman", "lpmdp.linalg", "lpmdp.graph", "highspy", "cvxpy"))
    ]


def test_a_copy_can_be_asked_more():
    for copier in COPIERS:
        curve = copier(lpmdp.frontier(machine(), WITH_FUNCTION, against="risk"))
        wanted = solve(machine(), WITH_FUNCTION, limits=[expected("risk") <= 0.2])
        assert curve.at(0.2).objective == pytest.approx(wanted.objective)
        with pytest.raises(TypeError):
            copier(wanted).limits["risk"] = None


@pytest.mark.parametrize(
    "ask",
    [
        lambda: solve(machine(), CRITERION, limits=[*LIMITS, expected("reward") >= 45]),
        lambda: solve(machine(), CRITERION, limits=[expected("risk") == 2], deterministic=True),
        lambda: solve(gallery.queue(40), Discounted(0.999999), method="value_iteration", time_limit=0),
        lambda: solve(machine(), Total()),
        lambda: solve(machine(), CRITERION, maximize="unknown"),
    ],
)
def test_errors_keep_what_they_hold(ask):
    with pytest.raises(lpmdp.LpmdpError) as caught:
        ask()
    for copier in COPIERS:
        error = copier(caught.value)
        assert (type(error), str(error)) == (caught.type, str(caught.value))
        assert_same(contents(vars(error)), contents(vars(caught.value)))
