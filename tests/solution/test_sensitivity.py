"""The oracle is the slope of the certified optimum over two small steps, with the error of first order removed."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from lpmdp import (
    MDP,
    Average,
    Discounted,
    Horizon,
    InfeasibleError,
    Mixture,
    ModelError,
    Total,
    UnsupportedError,
    by_period,
    each_period,
    expected,
    probability,
    solve,
)

N, STEP = 7, 1e-4
ENDS = Horizon(5, 0.9, {"reward": range(N), "risk": [1] * N})
CRITERIA = [Discounted(0.9), ENDS, Horizon(4, {"risk": 0.8}), Average(), Average("days"), Total("end")]
risk, reward = expected("risk"), expected("reward")


def line(seed, criterion, successors=3, rates=False, periods=None):
    """Models along a line between two random ones, whose transitions differ in their successors too."""
    rng, ends = np.random.default_rng(seed), isinstance(criterion, Total)

    def draw():
        moves = rng.random((periods or 1, N, 3, N))
        moves *= rng.random(moves.shape).argsort() < successors
        moves[..., -1] += 0.1 * ends
        totals = rng.uniform(0.2, 5, (1, N, 3, 1)) if rates else 1
        return [moves / moves.sum(axis=3, keepdims=True) * totals, *rng.uniform(0.1, 1, (3, N, 3))]

    one, other = draw(), draw()

    def at(x):
        moves, *paid = (a + x * (b - a) for a, b in zip(one, other))
        labels = {"end": [N - 1], "bad": [1], "good": [2]}
        options = {"start": 0, "labels": labels, "terminal": "end" if ends else None, "rates": rates}
        metrics = dict(zip(["reward", "risk", "days"], paid))
        return MDP.from_arrays(by_period(moves) if periods else moves[0], metrics=metrics, **options)

    return at


def halfway(mdp, criterion, quantity):
    """A bound between the least that is possible and what the best policy uses."""
    return (solve(mdp, criterion).measure(quantity) + solve(mdp, criterion, minimize=quantity).objective) / 2


def questions(mdp, criterion):
    bound = halfway(mdp, criterion, risk)
    yield {}
    yield {"minimize": "risk"}
    yield {"limits": [risk <= bound]}
    yield {"minimize": "reward", "limits": [risk == bound, expected("bad") <= 99]}
    yield {"maximize": reward / risk}
    yield {"limits": [risk / expected("days") <= halfway(mdp, criterion, risk / expected("days"))]}
    yield {"minimize": expected("days") / reward, "limits": [risk == bound]}
    if isinstance(criterion, Horizon | Total):
        yield {"maximize": probability("good", avoid="bad")}
        yield {"limits": [probability("bad") <= halfway(mdp, criterion, probability("bad"))]}
    if isinstance(criterion, Horizon):
        yield {"limits": [each_period("risk") <= 0.93 * solve(mdp, criterion).measure(each_period("risk")).max()]}


def slope(at, criterion, **question):
    here, near, far = (solve(at(k * STEP), criterion, tolerance=1e-10, **question).objective for k in range(3))
    return (4 * near - far - 3 * here) / (2 * STEP)


def agreements(at, criterion):
    """How many questions get a derivative, each of which must be right."""
    mdp, count = at(0), 0
    for question in questions(mdp, criterion):
        try:
            found = solve(mdp, criterion, **question).sensitivity(at(1))
        except (UnsupportedError, InfeasibleError):
            continue
        assert found == pytest.approx(slope(at, criterion, **question), rel=1e-3, abs=1e-4), question
        count += 1
    return count


@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
def test_against_small_steps(criterion):
    assert agreements(line(1, criterion), criterion) >= 7


@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
def test_where_the_move_leads_to_states_that_are_never_visited(criterion):
    assert agreements(line(2, criterion, successors=1), criterion) >= 2


@pytest.mark.parametrize("criterion", [Discounted(0.8), Average(), Average("days"), Total("end")], ids=str)
def test_rates_move_in_a_straight_line(criterion):
    assert agreements(line(3, criterion, rates=True), criterion) >= 7


def test_transitions_by_period():
    assert agreements(line(4, ENDS, periods=5), ENDS) >= 8


def chain(rows, state, paid, **options):
    action = [state[:k].count(own) for k, own in enumerate(state)]
    return MDP.from_pairs(np.array(rows, float), state, action, paid, start=0, **options)


def test_a_gain_moves_with_the_chance_of_each_class():
    fork = chain([[0.5, 0.25, 0.25], [0, 1, 0], [0, 0, 1]], [0, 1, 2], [0, 8, 2])
    other = fork.replace(transitions=[[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]], metrics={"reward": [9, 10, 2]})
    assert pickle.loads(pickle.dumps(solve(fork, Average()))).sensitivity(other) == pytest.approx(0.5 * 6 + 0.5 * 2)


def test_a_mixture():
    rooms = chain([[1, 0], [0, 1], [0, 1]], [0, 0, 1], [3, 0, 1], metrics={"risk": [2, 0, 0]})
    plan = solve(rooms, Average(), limits=[risk <= 0.5])
    assert isinstance(plan.policy, Mixture)
    # The optimum is 1 + (r - 1) * 0.5 / c, at r = 3 and c = 2.
    assert plan.sensitivity(rooms.replace(metrics={"reward": [4, 0, 1], "risk": [5, 0, 0]})) == pytest.approx(-0.5)


STAY = [[1, 0], [1, 0], [0, 1]]  # state 0 has two loops, and state 1 has one


@pytest.mark.parametrize(
    ("paid", "criterion", "limits", "changes", "cause"),
    [
        ([2, 1, 0], Average(), [], {"transitions": [[0.9, 0.1], [1, 0], [0, 1]]}, "closed class of state 0"),
        ([2, 1, 5], Average(), [], {"transitions": [[1, 0], [0.9, 0.1], [0, 1]]}, "higher gain.*state 0, action 1"),
        ([0, -1, 0], Total(), [], {"metrics": {"reward": [-1, -1, 0]}}, "paid for ever"),
        ([-1, 0, 0], Total(), [risk <= 1], {"metrics": {"risk": [1, 1, 1]}}, "paid for ever"),
        ([2, 1, 0], Discounted(0.5), [risk <= 0], {"metrics": {"risk": [1, 1, 1]}}, "'risk', which leaves no room"),
        ([2, 1, 0], Horizon(3), [risk <= 0], {"transitions": [[1, 0], [0.9, 0.1], [0, 1]]}, "leads to state 1"),
        ([2, 1, 0], Discounted(0.5), [risk <= 2], {"metrics": {"risk": [2, 0, 1]}}, "no one price"),
    ],
)
def test_jumps_and_kinks_are_refused(paid, criterion, limits, changes, cause):
    mdp = chain(STAY, [0, 0, 1], paid, metrics={"risk": [1, 0, 1]})
    with pytest.raises(UnsupportedError, match=cause):
        solve(mdp, criterion, limits=limits).sensitivity(mdp.replace(**changes))


@pytest.mark.parametrize("criterion", [Discounted(0.5), Horizon(2), Average()], ids=str)
def test_a_tie_is_a_kink_only_if_the_move_favours_the_other_action(criterion):
    mdp = chain(STAY, [0, 0, 1], [1, 1, 0])
    plan = solve(mdp, criterion)
    played = np.atleast_2d(plan.policy.pair_probabilities)[0]
    assert plan.sensitivity(mdp.replace(metrics={"reward": 1 + played})) == pytest.approx(plan.objective)
    with pytest.raises(UnsupportedError, match="favours"):
        plan.sensitivity(mdp.replace(metrics={"reward": 2 - played}))


@pytest.mark.parametrize("criterion", [Discounted(0.5), Horizon(2), Average()], ids=str)
def test_a_tie_in_a_ratio_whose_excess_cancels(criterion):
    mdp = chain(STAY, [0, 0, 1], [1, 30, 0], metrics={"days": [1, 30, 1]})
    plan = solve(mdp, criterion, maximize=reward / expected("days"))
    unplayed = 1 - np.atleast_2d(plan.policy.pair_probabilities)[0]
    with pytest.raises(UnsupportedError, match="favours"):
        plan.sensitivity(mdp.replace(metrics={"reward": mdp.metrics["reward"] + unplayed}))


def test_a_tie_among_actions_that_the_policy_plays():
    """Both rooms mix to meet one limit, but along the line one of them should take all of the risk that it can."""
    rooms = chain([[0.5, 0.5]] * 4, [0, 0, 1, 1], [0, 1, 0, 1], metrics={"risk": [0, 1, 0, 1]})
    plan = solve(rooms, Average(), limits=[risk <= 0.5])
    even = replace(plan._verdict.proof.policy[0], pairs=np.arange(4), probabilities=np.full(4, 0.5))
    proof = replace(plan._verdict.proof, policy=(even,))
    plan = replace(plan, _verdict=replace(plan._verdict, proof=proof))
    assert plan.sensitivity(rooms.replace(metrics={"reward": [0, 2, 0, 2]})) == pytest.approx(0.5)
    with pytest.raises(UnsupportedError, match=r"favours.*state 0, action 1"):
        plan.sensitivity(rooms.replace(metrics={"reward": [0, 2, 0, 1]}))


def test_a_near_tie_is_no_kink_if_the_values_can_tell_it_apart():
    mdp = chain(STAY, [0, 0, 1], [1, 1 - 1e-4, 0])
    other = mdp.replace(metrics={"reward": [2, 3, 0]})
    assert solve(mdp, Discounted(0.9999)).sensitivity(other) == pytest.approx(1e4)


def test_a_loop_that_the_policy_leaves_at_random_is_not_a_closed_class():
    mdp = chain([[1, 0], [0, 1], [0, 1]], [0, 0, 1], [2, 0, 0], metrics={"risk": [1, 0, 0]}, terminal=1)
    plan = solve(mdp, Total(), limits=[risk <= 3])
    # The optimum is 3 r / c, at r = 2 and c = 1.
    assert plan.sensitivity(mdp.replace(metrics={"reward": [3, 0, 0], "risk": [2, 0, 0]})) == pytest.approx(3 - 6)


def test_a_limit_in_a_model_by_period_whose_values_are_all_0():
    mdp = MDP.from_pairs(by_period([[[1.0]] * 2] * 2), [0, 0], [0, 1], [0, 1], metrics={"risk": [0, 1]}, start=0)
    other = mdp.replace(metrics={"reward": [0, 3]})
    assert solve(mdp, Horizon(2), limits=[risk <= 0.5]).sensitivity(other) == pytest.approx(1)


def test_a_ban_that_the_move_leaves_alone():
    mdp = chain(STAY, [0, 0, 1], [2, 1, 0], metrics={"risk": [1, 0, 1]})
    other = mdp.replace(metrics={"reward": [7, 4, 0], "risk": [3, 0, 1]})
    assert solve(mdp, Discounted(0.5), limits=[risk <= 0]).sensitivity(other) == pytest.approx(6)


def test_a_free_loop_that_gains_a_way_out_is_a_jump():
    mdp = chain(
        [[1, 0, 0], [0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], [0, 0, 1, 2], None, labels={"won": [1]}, terminal=[1, 2]
    )
    other = mdp.replace(transitions=[[0.9, 0.1, 0], [0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]])
    with pytest.raises(UnsupportedError, match="repeat for nothing"):
        solve(mdp, Total(), maximize=probability("won")).sensitivity(other)


def test_an_event_that_could_be_counted_twice_is_refused():
    mdp = chain([[0.5, 0.5], [0, 1]], [0, 1], [1, 0], labels={"down": [1]})
    with pytest.raises(UnsupportedError, match="can happen again"):
        solve(mdp, Horizon(4), maximize=reward - probability("down")).sensitivity(
            mdp.replace(transitions=np.eye(2)[::-1])
        )


def test_only_transitions_and_metrics_may_differ():
    mdp = chain(STAY, [0, 0, 1], [2, 1, 0], labels={"bad": [1]}, metrics={"risk": [1, 0, 1]})
    plan = solve(mdp, Discounted(0.5), limits=[expected("bad") <= 1, risk <= 1])
    others = {
        "start": mdp.replace(start=1),
        "label 'bad'": mdp.replace(labels={"bad": [0]}),
        "order": chain(np.eye(2), [0, 1], 1),
    }
    for what, other in (others | {"no metric or label 'risk'": mdp.replace(metrics={"risk": None})}).items():
        with pytest.raises(ModelError, match=what):
            plan.sensitivity(other)
    with pytest.raises(UnsupportedError, match="deterministic"):
        solve(mdp, Discounted(0.5), limits=[risk <= 1], deterministic=True).sensitivity(mdp)
