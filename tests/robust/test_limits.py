import pickle
from itertools import product

import numpy as np
import pytest
from vertices import ACTIONS, KINDS, LIVE, STATES, best, case, least

import lpmdp
from lpmdp import L1, MDP, Discounted, Horizon, Total, each_period, evaluate, expected, probability, solve
from lpmdp.driver.robust_limits import SafeSolver
from lpmdp.model.model_set import ModelSet
from lpmdp.robust import safe_policies
from lpmdp.verify.game import Game

RISKY = MDP.from_pairs(
    [[0, 1, 0], [0, 0.9, 0.1]], [0, 0], [0, 1], [1, 5], start=0, terminal=[1, 2], labels={"failed": [2]}
)


@pytest.mark.parametrize("criterion", [Discounted(0.9), Horizon(3), Total()], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_the_policy_is_safe_and_lies_between_tightening_and_the_bound(kind, criterion):
    own, options = case(2, kind), {"discount": criterion.common_discount, "periods": criterion.periods}
    objective, limited, gain, cost = expected("gain"), expected("cost"), own.paid["gain"], own.paid["cost"]
    if criterion == Total():
        objective, limited = probability("goal"), probability("pit")
        gain, cost = (np.broadcast_to(np.eye(STATES)[state], (LIVE, ACTIONS, STATES)) for state in (3, 4))

    def sure(table):
        return least(own, table[..., :LIVE, :], gain, **options)[0], -least(
            own, table[..., :LIVE, :], -cost, **options
        )[0]

    free = solve(own.mdp, criterion, maximize=objective, uncertainty=own.uncertainty)
    bound = (free.range(limited)[1] - best(own, -cost, **options)[0]) / 2 + 1e-3
    question = {"maximize": objective, "limits": [limited <= bound], "uncertainty": own.uncertainty}
    plan = solve(own.mdp, criterion, **question)
    earned, used = sure(plan.policy.probabilities)
    assert used <= bound * (1 + 1e-9) and earned == pytest.approx(plan.objective, abs=1e-9)
    assert lpmdp.verify(own.mdp, criterion, plan.proof, **question).kind == "bounds"
    assert evaluate(plan.worst_case, plan.policy, criterion).measure(objective) == pytest.approx(earned, abs=1e-9)
    for choice in product(range(ACTIONS), repeat=LIVE):
        other, spent = sure(np.eye(ACTIONS)[list(choice)])
        assert spent > bound or other <= plan.certificate.bound + 1e-9
    for share in np.linspace(1, 0.5, 6):
        try:
            other, spent = sure(
                solve(own.mdp, criterion, maximize=objective, limits=[limited <= share * bound]).policy.probabilities
            )
        except lpmdp.InfeasibleError:
            break
        assert spent > bound or other <= earned + 1e-7


def test_a_closed_form_prints_pickles_and_is_graded():
    question = {"limits": [probability("failed") <= 0.05], "uncertainty": L1(0.2)}
    plan = pickle.loads(pickle.dumps(solve(RISKY, Total(), **question)))
    assert plan.policy[0] == pytest.approx({0: 0.75, 1: 0.25}) and plan.limits["failed"].value == pytest.approx(0.05)
    assert plan.measure(probability("failed")) == pytest.approx(0.025) and plan.range(probability("failed"))[0] == 0
    assert "meets the limits on every model" in str(plan) and plan.to_dict()["uncertainty"] == "L1(0.2)"
    assert lpmdp.check(RISKY, Total(), policy=plan.policy, **question).ok
    assert lpmdp.check(RISKY, Total(), policy={0: {0: 0.5, 1: 0.5}}, **question).broken == pytest.approx(
        {"failed": 0.1}
    )
    assert lpmdp.check(RISKY, Total(), policy={0: 0}, **question).regret == pytest.approx(1)
    assert solve(RISKY, Total(), limits=[probability("failed") <= 0], uncertainty=L1(0.2)).objective == pytest.approx(1)


def test_no_safe_policy_is_proven_on_one_model():
    question = {"limits": [probability("failed") >= 0.08], "uncertainty": L1(0.1)}
    with pytest.raises(lpmdp.InfeasibleError, match=r"safest policy is sure of 0\.05") as caught:
        solve(RISKY, Total(), **question)
    assert lpmdp.verify(RISKY, Total(), caught.value.proof, **question).bound == -np.inf
    with pytest.raises(lpmdp.ProofError, match="not in the set"):
        lpmdp.verify(RISKY, Total(), caught.value.proof, **question | {"uncertainty": L1(0.01)})


def test_limits_on_each_period_and_on_an_event_that_must_be_remembered():
    own = case(1, "l1")
    free = evaluate(own.mdp, [[0.5, 0.5]] * LIVE + [[1, 0]] * 2, Horizon(3), uncertainty=own.uncertainty)
    costs, risk = free.range(each_period("cost"))[1] + 0.01, free.range(probability("risky"))[1] + 0.01
    limits = [each_period("cost") <= costs, probability("risky") <= risk]
    plan = solve(own.mdp, Horizon(3), maximize="gain", limits=limits, uncertainty=own.uncertainty)
    assert (plan.range(each_period("cost"))[1] <= costs * (1 + 1e-9)).all()
    assert plan.range(probability("risky"))[1] == pytest.approx(plan.limits["risky"].value)
    assert plan.limits["risky"].value <= risk * (1 + 1e-9) and plan.objective >= free.range("gain")[0]


def test_a_search_that_stalls_outside_the_limits_steps_inside(monkeypatch):
    monkeypatch.setattr(safe_policies, "_STEPS", 0)
    models = ModelSet(RISKY, L1(0.2))
    games = [Game(models, Horizon(1), quantity) for quantity in (expected("reward"), -probability("failed"))]
    search = safe_policies.SafePolicySearch(games, np.array([-0.05]), RISKY.start)
    assert search.climb(search.visit(np.array([[0.7, 0.3, 1, 1]]))).safe
    assert search.best.earned[0] == pytest.approx(2)


def test_the_given_model_bounds_the_optimum_if_the_worst_cannot_be_solved(monkeypatch):
    def fail(*_):
        raise lpmdp.ConvergenceError("No answer could be certified.")

    monkeypatch.setattr(SafeSolver, "_worst_rows", fail)
    plan = solve(RISKY, Horizon(1), limits=[probability("failed") <= 0.05], uncertainty=L1(0.2))
    assert (plan.objective, plan.certificate.bound) == pytest.approx((2, 3))
