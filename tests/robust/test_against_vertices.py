import numpy as np
import pytest
from vertices import ACTIONS, KINDS, LIVE, STATES, best, case, least

import lpmdp
from lpmdp import Discounted, Horizon, Total, evaluate, expected, probability, solve

QUESTIONS = {
    "discounted": (Discounted(0.9), "gain", 1),
    "horizon": (Horizon(4, 0.8), "gain", -1),
    "goal within a horizon": (Horizon(3), probability("goal"), 1),
    "goal": (Total(), probability("goal"), 1),
    "pit": (Total(), probability("pit"), -1),
    "cost": (Total(), "cost", -1),
    "most cost": (Total(), "cost", 1),
    "cost until the goal": (Total(until="goal"), "cost", -1),
}


def posed(own, name):
    """The criterion, the quantity, its sign, its payments, and the oracle's options."""
    criterion, quantity, sign = QUESTIONS[name]
    if isinstance(quantity, str):
        quantity, paid = expected(quantity), own.paid[quantity]
    else:
        paid = np.broadcast_to(1.0 * own.mdp.labels[next(iter(quantity.events)).label], (LIVE, ACTIONS, STATES))
    return criterion, quantity, sign, paid, {"discount": criterion.common_discount, "periods": criterion.periods}


def check_optimum(seed, kind, name):
    own = case(seed, kind)
    criterion, quantity, sign, paid, options = posed(own, name)
    options["until"] = "until" in name
    wanted, asked = best(own, sign * paid, **options), {"maximize" if sign > 0 else "minimize": quantity}
    if np.isinf(wanted[0]):
        with pytest.raises((lpmdp.UnboundedError, lpmdp.InfeasibleError)):
            solve(own.mdp, criterion, uncertainty=own.uncertainty, **asked)
        return
    plan = solve(own.mdp, criterion, uncertainty=own.uncertainty, **asked)
    assert sign * np.atleast_2d(plan.values)[0, :LIVE] == pytest.approx(wanted, abs=1e-9)
    assert plan.certificate.lower - 1e-12 <= sign * wanted[0] <= plan.certificate.upper + 1e-12
    assert least(own, plan.policy.probabilities[..., :LIVE, :], sign * paid, **options)[0] == pytest.approx(
        wanted[0], abs=1e-9
    )
    assert evaluate(plan.worst_case, plan.policy, criterion).measure(quantity) == pytest.approx(
        plan.objective, abs=1e-9
    )


def check_range(seed, kind, name):
    own, rng = case(seed, kind), np.random.default_rng(seed)
    criterion, quantity, _, paid, options = posed(own, name)
    policy = np.array([[1, 0], [0, 1], [0.3, 0.7]])[rng.permutation([*rng.integers(2, size=LIVE - 1), rng.integers(3)])]
    wanted = least(own, policy, paid, **options)[0], -least(own, policy, -paid, **options)[0]
    result = evaluate(own.mdp, [*policy, [1, 0], [1, 0]], criterion, uncertainty=own.uncertainty)
    assert result.range(quantity) == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("name", QUESTIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_optimum_and_the_range(kind, name):
    for seed in range(3):
        check_optimum(seed, kind, name)
        check_range(seed, kind, name)
