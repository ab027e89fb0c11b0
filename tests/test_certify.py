"""The certifier must turn down a candidate whose values, policy or prices have been tampered with."""

import numpy as np
import pytest

from lpmdp import Average, ConvergenceError, Discounted, Horizon, Total, expected, gallery, solve
from lpmdp.certify import Certifier, Refusal
from lpmdp.policy.rule import DecisionRule

CRITERIA = [Discounted(0.9), Horizon(5), Total(), Total(until="end"), Average()]


def model(criterion, n):
    rng = np.random.default_rng(n)
    base = gallery.garnet(n, 3, 4, seed=n)
    ends = isinstance(criterion, Total)
    metrics = {"reward": rng.random(base.n_pairs), "use": rng.random(base.n_pairs)}
    terminal = list(range(n - n // 3, n)) if ends else []
    return type(base).from_pairs(
        base.transitions,
        base.pair_state,
        base.pair_action,
        metrics={"reward": metrics["reward"] - 1, "use": metrics["use"]},
        labels={"end": terminal},
        terminal=terminal,
        start=np.full(n, 1 / n),
    )


def checker(solution):
    certifier = Certifier(solution.question, solution.criterion, solution.occupancy_lp, 1e-8)
    candidate = solution.verdict.candidate
    assert certifier.check(candidate).failure is None
    return certifier, candidate


def proposing(candidates, refusals):
    for candidate in candidates:
        refusals.append((yield candidate))


def limited(criterion, n):
    mdp = model(criterion, n)
    most, least = solve(mdp, criterion).measure("use"), solve(mdp, criterion, minimize="use").objective
    return solve(mdp, criterion, limits=[expected("use") <= (most + least) / 2])


@pytest.fixture(params=[12, 1500], ids=["small", "large"])
def n(request):
    return request.param


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
@pytest.mark.parametrize("error", [1e-6, -1e-6, np.nan])
def test_wrong_values(criterion, n, error):
    certifier, candidate = checker(solve(model(criterion, n), criterion))
    values = candidate.dp_result.values.copy()
    values[3] += error * np.abs(values).max()
    with pytest.raises(ConvergenceError):
        certifier.first(proposing([candidate._replace(dp_result=candidate.dp_result._replace(values=values))], []))


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_wrong_policy(criterion, n):
    solution = solve(model(criterion, n), criterion)
    certifier, candidate = checker(solution)
    pairs, pair_state = candidate.dp_result.rule.pairs.copy(), solution.occupancy_lp.pair_state
    state = solution.occupancy.reshape(-1, n, 3)[0].sum(axis=1)[: n // 2].argmax()
    pairs[state] = next(pair for pair in np.flatnonzero(pair_state == state) if pair != pairs[state])
    assert (
        "values may be off"
        in certifier.check(candidate._replace(dp_result=candidate.dp_result._replace(rule=DecisionRule(pairs)))).failure
    )


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
@pytest.mark.parametrize("factor", [1.2, 0.8, 0.0, -1.0])
def test_wrong_prices(criterion, n, factor):
    certifier, candidate = checker(limited(criterion, n))
    assert "fall short" in certifier.check(candidate._replace(prices=factor * candidate.prices)).failure


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_wrong_policy_under_limits(criterion, n):
    solution = limited(criterion, n)
    certifier, candidate = checker(solution)
    greedy, frugal = solve(solution.mdp, criterion), solve(solution.mdp, criterion, minimize="use")
    assert "break the limit 'use'" in certifier.check(candidate._replace(policy=greedy.policy)).failure
    assert "fall short" in certifier.check(candidate._replace(policy=frugal.policy)).failure


def test_a_method_is_told_why_each_candidate_is_refused():
    criterion = Discounted(0.9)
    solution = limited(criterion, 12)
    certifier, good = checker(solution)
    greedy = good._replace(policy=solve(solution.mdp, criterion).policy)
    not_finite = good._replace(dp_result=good.dp_result._replace(values=np.full(12, np.nan)))
    refusals = []
    certifier.first(proposing([greedy, good._replace(prices=2 * good.prices), not_finite, good], refusals))
    assert refusals == [Refusal.LIMIT, Refusal.GAP, Refusal.POLICY]
