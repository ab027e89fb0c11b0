import numpy as np
import pandas as pd
import pytest
from situations import QUESTIONS, machine, solved

from lpmdp import MDP, Horizon, ModelError, Total, UnsupportedError, evaluate, expected, gallery, probability
from lpmdp.analysis.simulation import simulate
from lpmdp.model import by_period
from lpmdp.policy.sampling import Sampler


def agrees(runs, exact, quantity):
    return abs(runs.mean(quantity) - exact.measure(quantity)) <= 4.5 * runs.standard_error(quantity) + 1e-3


def awkward_table(rng, n=6):
    rows = [
        (s, a, t, p, rng.normal(), rng.random() < 0.15)
        for s, a in np.ndindex(n, 2)
        for t, p in zip(rng.permutation(n), rng.dirichlet(np.ones(3)))
    ]
    return pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward", "terminated"])


def awkward(seed, n=6):
    """With a terminal state that pays on arrival, endings, labels and a metric that changes by period."""
    rng = np.random.default_rng(seed)
    frame = awkward_table(rng, n)
    metrics = {"prize": rng.random(n), "season": by_period(rng.random((5, n, 2)))}
    mdp = MDP.from_table(frame, terminal=0, metrics=metrics, labels={"a": [0, 1], "b": [1, 2]}, start=[1 / n] * n)
    return mdp, rng.dirichlet([1, 1], (5, n) if seed % 2 else n)


@pytest.mark.parametrize("seed", range(8))
def test_means_agree_with_exact_evaluation(seed):
    mdp, policy = awkward(seed)
    runs = simulate(mdp, policy, episodes=40_000, steps=5, seed=seed, discount=0.8)
    exact = evaluate(mdp, policy, Horizon(5, 0.8))
    quantities = [*mdp.metrics, *mdp.labels, probability("a"), probability("b", avoid="a"), 2 * expected("a") - 1]
    assert [str(quantity) for quantity in quantities if not agrees(runs, exact, quantity)] == []


@pytest.mark.parametrize("seed", range(2))
def test_until(seed):
    mdp, policy = awkward(2 * seed)
    runs = simulate(mdp, policy, episodes=40_000, steps=10**9, seed=seed, until="b")
    exact = evaluate(mdp, policy, Total(until="b"))
    assert runs.ended.all() and all(agrees(runs, exact, q) for q in ("reward", "prize", "a", probability("a")))


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_kind_of_policy(name):
    solution = solved(name)
    steps = solution.criterion.periods or 12
    runs = simulate(solution.mdp, solution.policy, episodes=20_000, steps=steps, seed=1)
    exact = evaluate(solution.mdp, solution.policy, Horizon(steps))
    assert all(agrees(runs, exact, q) for q in [*solution.mdp.metrics, *map(probability, solution.mdp.labels)])


@pytest.mark.parametrize("episodes", [3, 300])
def test_paths_are_possible_and_repeat_with_the_seed(episodes):
    mdp, policy = awkward(0)
    runs, again = (simulate(mdp, policy, episodes=episodes, steps=4, seed=5) for _ in range(2))
    assert (runs.states == again.states).all() and ((runs.actions >= 0).sum(axis=1) == runs.lengths).all()
    frame = runs.to_frame()
    assert len(frame) == runs.lengths.sum() and (runs.states[:, -1] == runs.last_states).all()
    assert (frame.next_state == runs.states[frame.episode, frame.step + 1]).all()
    pairs = [mdp.pair_index(*pair) for pair in zip(frame.state, frame.action)]
    assert ((mdp.transitions + mdp.endings).toarray()[pairs, frame.next_state] > 0).all()
    paid = frame.merge(awkward_table(np.random.default_rng(0)), on=["state", "action", "next_state"], how="left")
    assert runs.totals("reward") == pytest.approx(np.bincount(paid.episode, paid.reward, episodes))


def test_wide_rows_are_drawn_by_their_weights():
    rng = np.random.default_rng(0)
    weights = np.concatenate([rng.dirichlet(np.ones(width)) for width in (1, 37, 2)])
    rows = np.tile([0, 2, 3], 50_000)
    many, few = (Sampler(weights, np.array([0, 1, 1, 38, 40]), np.random.default_rng(1)) for _ in range(2))
    drawn = many(rows)
    assert np.bincount(drawn) / 50_000 == pytest.approx(weights, abs=0.01) and (few(rows[:99]) == drawn[:99]).all()


def test_the_summary():
    runs = simulate(gallery.gridworld(["SG"], slip=0), ["right", None], episodes=10, steps=5)
    assert "10 episodes of up to 5 steps, of which 10 ended" in str(runs)
    assert "P(goal) 1 0" in " ".join(str(runs).split()) and "<table>" in runs._repr_html_()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"episodes": 0}, ModelError, "episodes"),
        ({"steps": 2.5}, ModelError, "steps"),
        ({"steps": 5}, ModelError, "4 decisions"),
        ({"seed": -1}, ModelError, "seed"),
        ({"discount": 2}, ModelError, "discount"),
        ({"until": "tierd"}, ModelError, "'tired'"),
        ({"episodes": 10**6, "steps": 10**6, "policy": ["run", "run"]}, UnsupportedError, "too many"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        simulate(machine(), **{"policy": solved("periods").policy, "episodes": 2, "steps": 2} | options)
