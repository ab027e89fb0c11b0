"""The best deterministic policy, against the enumeration of all of them in exact fractions."""

from fractions import Fraction
from itertools import product
from math import isfinite

import numpy as np
import pytest
from exact import KINDS, random_case

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, each_period, expected, gallery, probability, solve


def best_by_enumeration(case, ease):
    """The best signed objective of the policies without memory that meet the limits, eased by a share of their size."""
    exact, pairs, best = case.exact, len(case.owners), None
    rules = [
        tuple(int(i in choice) for i in range(pairs)) * exact.copies for choice in product(*exact.choices[: case.n])
    ]
    for policy in product(rules, repeat=case.periods or 1):
        if not all(fine or not p for fine, p in zip(exact.admitted(policy), exact.start)):
            continue
        for name, how, bound in case.limits:
            over = exact.measure(policy, name) - Fraction(bound)
            if not {"<=": over, ">=": -over, "==": abs(over)}[how] <= ease * abs(bound):
                break
        else:
            value = case.sign * exact.measure(policy, case.objective)
            if isfinite(value) and (best is None or value > best):
                best = value
    return best


def judge(case):
    try:
        solution = solve(case.mdp, case.criterion, **case.question, deterministic=True, time_limit=20)
    except lpmdp.InfeasibleError:
        assert best_by_enumeration(case, 5e-10) is None
        return "infeasible"
    except (lpmdp.UnsupportedError, lpmdp.UnboundedError):
        assert case.kind == "total"
        return "refused"
    assert isinstance(solution.policy, lpmdp.Policy) and solution.policy.deterministic
    earned = case.sign * case.exact.earned(solution.policy, case.objective)
    room = 2e-8 * case.exact.earned(solution.policy, f"|{case.objective}|") + 1e-12 * abs(earned)
    assert abs(earned - case.sign * Fraction(solution.objective)) <= room
    best = best_by_enumeration(case, 5e-10)
    assert best is None or earned >= best - room
    for name, how, bound in case.limits:
        over = case.exact.earned(solution.policy, name) - Fraction(bound)
        room = 1e-9 * abs(bound) + 2e-12 * case.exact.earned(solution.policy, f"|{name}|")
        assert {"<=": over, ">=": -over, "==": abs(over)}[how] <= room
    return "solved"


@pytest.mark.parametrize("extreme", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_enumeration(kind, extreme):
    outcomes = [judge(random_case(seed, kind, 1 + seed % 2, extreme)) for seed in range(10 if extreme else 24)]
    assert outcomes.count("solved") >= 3


def table(*rows, **options):
    columns = ["state", "action", "next_state", "probability", "reward", "risk"]
    return MDP.from_table([dict(zip(columns, row)) for row in rows], **options)


def test_reports_what_determinism_costs():
    mdp = table(("s", "safe", "s", 1, 1, 0), ("s", "bold", "s", 1, 4, 1), start="s")
    plan = solve(mdp, Discounted(0.5), limits=[expected("risk") <= 0.5], deterministic=True)
    assert (plan.objective, plan.randomised.objective, plan.cost_of_determinism) == pytest.approx((2, 3.5, 1.5))
    assert plan.certificate.kind == "solver" and plan.limits["risk"].price is plan.limits["risk"].price_range is None
    assert "Determinism costs 1.5" in str(plan)
    assert solve(mdp, Discounted(0.5), initial=plan).objective == pytest.approx(8)


def test_a_loop_that_pays_is_not_taken_for_ever():
    rows = [("a", "out", "end", 1, 1, 0), ("a", "on", "b", 1, 5, 0), ("b", "back", "a", 1, 5, 0)]
    mdp = table(*rows, ("b", "out", "end", 1, 2, 1), terminal="end", labels={"end": "end"}, start="a")
    for bound, best in ((1, 7), (0.5, 1)):
        plan = solve(mdp, Total(until="end"), limits=[expected("risk") <= bound], deterministic=True)
        assert plan.objective == pytest.approx(best) and plan.cost_of_determinism is None


def test_one_state_of_a_free_loop_stays_while_another_leaves():
    rows = [("a", "over", "b", 1, 0, 0), ("a", "out", "end", 1, 1, 1), ("b", "over", "a", 1, 0, 0)]
    mdp = table(*rows, ("b", "stay", "b", 1, 0, 0), terminal="end", start={"a": 0.5, "b": 0.5})
    plan = solve(mdp, Total(), limits=[expected("risk") <= 0.7], deterministic=True)
    assert plan.objective == pytest.approx(0.5) and plan.policy["b"] == {"stay": 1}


def test_limits_that_only_an_endless_policy_meets():
    rows = [("s", "wait", "s", 1, -1, 0), ("s", "left", "end", 1, 0, 1), ("s", "right", "end", 1, 0, -1)]
    limits = {"floor": expected("risk") >= -0.5, "cap": expected("risk") <= 0.5}
    with pytest.raises(lpmdp.UnboundedError, match="Every deterministic policy"):
        solve(table(*rows, terminal="end", start="s"), Total(), limits=limits, deterministic=True)


def judge_larger(seed):
    """Eight states and an exit, which are beyond fractions: all 6,561 policies are solved at once in floats."""
    random, n, discount = np.random.default_rng(seed), 8, [0.9, 0.999, 1.0][seed % 3]
    moves = np.zeros((n + 1, 3, n + 1))
    for row in moves.reshape(-1, n + 1):
        targets = random.choice(n + 1, random.integers(1, 4), replace=False)
        row[targets] = random.dirichlet(np.ones(len(targets)))
    metrics = random.random((3, n + 1, 3)) * (random.random((3, n + 1, 3)) < 0.6)
    policies, states = np.array(list(product(range(3), repeat=n))), np.arange(n)
    chains = discount * moves[states, policies, :n]
    seen = np.linalg.matrix_power(np.eye(n) + (chains > 0), n)[:, 0] > 0
    systems = np.eye(n) - chains * seen[:, :, None]
    proper = np.abs(np.linalg.det(systems)) > 1e-13 * (discount == 1)
    totals = np.linalg.solve(systems[proper], metrics[:, states, policies[proper]].transpose(1, 2, 0))[:, 0]
    if not len(totals):
        return
    bounds = totals[random.integers(len(totals)), 1:] * 1.01 + 1e-9
    named = dict(zip(["reward", "a", "b"], metrics))
    mdp = MDP.from_arrays(moves, metrics=named, terminal=n, labels={"end": n}, start=0)
    criterion = Total(until="end") if discount == 1 else Discounted(discount)
    plan = solve(mdp, criterion, limits=[expected("a") <= bounds[0], expected("b") <= bounds[1]], deterministic=True)
    assert plan.objective == pytest.approx(totals[(totals[:, 1:] <= bounds).all(axis=1), 0].max(), rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 26])
def test_larger_models_match_enumeration(seed):
    judge_larger(seed)


def test_it_has_no_memory_even_without_limits():
    rows = [("hub", "left", "l", 1, 0, 0), ("hub", "right", "r", 1, 0, 0), ("l", "back", "hub", 1, 0, 0)]
    mdp = table(*rows, ("r", "back", "hub", 1, 0, 0), labels={"l": "l", "r": "r"}, start="hub")
    plan = solve(mdp, Total(), maximize=probability("l") + 2 * probability("r"), deterministic=True)
    assert (plan.objective, plan.cost_of_determinism) == pytest.approx((2, 1))


def test_a_queue_matches_enumeration():
    mdp, limit = gallery.queue(5), 0.1
    runs = [lpmdp.evaluate(mdp, list(actions), Average()) for actions in product(range(3), repeat=6) if not actions[0]]
    best = min(run.measure("length") for run in runs if run.measure("effort") <= limit)
    plan = solve(mdp, Average(), minimize="length", limits=[expected("effort") <= limit], deterministic=True)
    assert plan.objective == pytest.approx(best, rel=1e-9)


def test_remedies_hold_for_deterministic_policies():
    mdp = table(("s", "safe", "s", 1, 1, 0), ("s", "bold", "s", 1, 4, 1), start="s")
    limits = {"floor": expected("reward") >= 3, "risk": expected("risk") <= 1}
    with pytest.raises(lpmdp.InfeasibleError, match="No deterministic policy") as error:
        solve(mdp, Discounted(0.5), limits=limits, deterministic=True)
    assert error.value.relaxations == pytest.approx({"floor": 2, "risk": 2})
    limits["risk"] = each_period("risk") <= 0.5
    with pytest.raises(lpmdp.InfeasibleError) as error:
        solve(mdp, Horizon(2), limits=limits, deterministic=True)
    assert error.value.relaxations == pytest.approx({"floor": 2, "risk": 1})
    with pytest.raises(lpmdp.InfeasibleError, match="may randomise can meet") as error:
        solve(mdp, Discounted(0.5), limits=[expected("risk") == 1.5], deterministic=True)
    assert error.value.relaxations == pytest.approx({"risk": 2})


@pytest.mark.parametrize("criterion", [Discounted(0.9), Horizon(3)])
def test_a_few_swaps_settle_a_large_model(criterion):
    mdp = gallery.garnet(400)
    bound = 0.8 * solve(mdp, criterion).measure("cost")
    plan = solve(mdp, criterion, limits=[expected("cost") <= bound], deterministic=True, tolerance=1e-4)
    measure = lpmdp.evaluate(mdp, plan.policy.actions, criterion).measure
    assert measure("cost") <= bound * (1 + 1e-9)
    assert measure("reward") == pytest.approx(plan.randomised.objective, rel=1e-4)


def test_the_time_limit_leaves_bounds():
    mdp = gallery.garnet(150, 4)
    limits = [expected("cost") == 4]
    with pytest.raises(lpmdp.ConvergenceError, match="time limit") as error:
        solve(mdp, Discounted(0.9), limits=limits, deterministic=True, time_limit=0.5)
    assert np.diff(error.value.bounds) > 0
