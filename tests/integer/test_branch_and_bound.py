"""Branch and bound against thousands of deterministic policies, all evaluated at once in floats."""

import pickle
from itertools import count, product
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, each_period, expected, solve
from lpmdp.integer import branch_and_bound
from lpmdp.lp import highs, restricted

KINDS = ["discounted", "average", "until", "total", "horizon"]
LIMITS = ["cap", "floor", "equal", "two", "periods"]


class Case(NamedTuple):
    """A question, and the best objective of a deterministic policy, which is ``-inf`` if none meets the limits."""

    mdp: MDP
    criterion: object
    limits: list
    best: float

    def solve(self, **options):
        return solve(self.mdp, self.criterion, limits=self.limits, deterministic=True, **options)


def long_run(chains):
    """The limit of the averaged powers of each chain."""
    limit = (chains + np.eye(chains.shape[-1])) / 2
    for _ in range(30):
        limit = limit @ limit
        limit /= limit.sum(axis=-1, keepdims=True)
    return limit


def stationary_totals(kind, moves, metrics):
    """Each policy's totals from state 0, without the policies whose totals the criterion does not admit."""
    n, n_actions = moves.shape[:2]
    policies = np.array([(*actions, 0) for actions in product(range(n_actions), repeat=n - 1)])
    chains, earned = moves[np.arange(n), policies], metrics[:, np.arange(n), policies].transpose(1, 2, 0)
    if kind == "discounted":
        return np.linalg.solve(np.eye(n) - 0.95 * chains, earned)[:, 0]
    limit = long_run(chains)
    if kind == "average":
        return (limit @ earned)[:, 0]
    ends = limit[:, 0, -1] > 1 - 1e-9 if kind == "until" else (limit @ np.abs(earned))[:, 0].sum(axis=1) < 1e-12
    return np.linalg.solve(np.eye(n) - chains + limit, earned)[ends, 0]


def totals_by_period(moves, metrics, periods):
    """What each Markov policy earns from state 0 in each period: policies by periods by metrics."""
    n, n_actions = moves.shape[:2]
    rules = np.array([(*actions, 0) for actions in product(range(n_actions), repeat=n - 1)])
    chains, earned = moves[np.arange(n), rules], metrics[:, np.arange(n), rules].transpose(1, 2, 0)
    shares, totals = np.eye(1, n), np.zeros((1, 0, len(metrics)))
    for _ in range(periods):
        now = np.einsum("ps,rsk->prk", shares, earned).reshape(-1, 1, len(metrics))
        totals = np.concatenate([totals.repeat(len(rules), axis=0), now], axis=1)
        shares = np.einsum("ps,rst->prt", shares, chains).reshape(-1, n)
    return totals


def random_case(seed, kind, limit):
    """The last state is absorbing and earns nothing. Odd seeds have round numbers, and so many ties."""
    random = np.random.default_rng([seed, KINDS.index(kind), LIMITS.index(limit)])
    n, n_actions = (4, 2) if kind == "horizon" else (8, 3)
    moves = np.zeros((n, n_actions, n))
    for row in moves[:-1].reshape(-1, n):
        targets = random.choice(n, random.integers(1, 4 - seed % 2), replace=False)
        weights = 1 + 4 * random.random(len(targets)) * (1 - seed % 2)
        row[targets] = weights / weights.sum()
    moves[-1, :, -1] = 1
    metrics = random.integers(1, 4, (3, n, n_actions)) if seed % 2 else random.random((3, n, n_actions))
    metrics = metrics * (random.random((3, n, n_actions)) < 0.7) * (random.random((n, n_actions)) < 0.8) * 1.0
    metrics[:, -1] = 0
    if kind == "total":  # so that no loop pays, the only reward is for ending
        metrics[0] = 5 * (moves[:, :, -1] - np.eye(n)[-1][:, None]) - metrics[0]
    by_period = totals_by_period(moves, metrics, 5) if kind == "horizon" else None
    totals = stationary_totals(kind, moves, metrics) if by_period is None else by_period.sum(axis=1)
    if not len(totals):
        return random_case(seed + 1_000_000, kind, limit)

    one, other = random.integers(len(totals), size=2)
    a, b = totals[:, 1], totals[:, 2]
    level = round(a[one], 2) + 0.00123
    if limit == "periods":
        level = by_period[one, :, 1].max() * 0.9 + 0.00123
        limits, meets = [each_period("a") <= level], (by_period[:, :, 1] <= level).all(axis=1)
    elif limit == "equal":
        level = a[one] if a[one] > 1e-9 else 0.0
        limits, meets = [expected("a") == level], np.abs(a - level) <= 1e-9 * level + 1e-13
    elif limit == "floor":
        limits, meets = [expected("a") >= level], a >= level
    else:
        limits, meets = [expected("a") <= level], a <= level
        if limit == "two":
            limits, meets = [*limits, expected("b") <= b[other] + 0.00123], meets & (b <= b[other] + 0.00123)
    criteria = [Discounted(0.95), Average(), Total(until="end"), Total(), Horizon(5)]
    mdp = MDP.from_arrays(moves, metrics=dict(zip(["reward", "a", "b"], metrics)), labels={"end": n - 1}, start=0)
    return Case(mdp, criteria[KINDS.index(kind)], limits, totals[meets, 0].max(initial=-np.inf))


def check(case):
    """Whether the case was solved. It may be refused only under `Total()`, for a loop that helps a limit for ever."""
    try:
        solution = case.solve()
    except lpmdp.InfeasibleError:
        assert case.best == -np.inf
        return False
    except (lpmdp.UnsupportedError, lpmdp.UnboundedError):
        assert case.criterion == Total()
        return False
    assert solution.objective == pytest.approx(case.best, rel=1e-7, abs=1e-9)
    assert solution.certificate.bound >= case.best - 1e-10
    return True


@pytest.mark.parametrize(
    "kind, limit", [(kind, limit) for kind in KINDS for limit in LIMITS if limit != "periods" or kind == "horizon"]
)
def test_matches_enumeration(kind, limit):
    assert sum(check(random_case(seed, kind, limit)) for seed in range(4)) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_depth_first_search_matches_enumeration(kind, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_MOST_BYTES", 0)
    assert check(random_case(0, kind, "equal"))


@pytest.mark.parametrize("fault", ["Infeasible", "Optimal"])
def test_a_wrong_answer_of_highs_prunes_nothing(fault, monkeypatch):
    """Every third LP is called infeasible, or has its multipliers halved."""
    calls, run = count(), highs.run

    def faulty(*arguments, **options):
        outcome = run(*arguments, **options)
        return outcome if next(calls) % 3 else outcome._replace(status=fault, duals=outcome.duals / 2)

    monkeypatch.setattr(restricted, "highs", SimpleNamespace(**vars(highs) | {"run": faulty}))
    assert check(random_case(2, "discounted", "two")) and next(calls) > 3


def test_infeasible_nodes_are_recognised_under_a_discount_near_one(monkeypatch):
    """Otherwise their bounds are infinite, and the search goes on to single policies."""
    random, n = np.random.default_rng(0), 7
    moves = random.random((n, 3, n)) * (random.random((n, 3, n)) < 0.15) + np.roll(np.eye(n), 1, axis=1)[:, None]
    metrics = dict(zip(["reward", "a", "b"], random.random((3, n, 3))))
    mdp = MDP.from_arrays(moves / moves.sum(axis=2, keepdims=True), metrics=metrics, start=0)
    known = lpmdp.evaluate(mdp, random.integers(3, size=n), criterion := Discounted(0.9999))
    bounds, solve_lp = [], restricted.RestrictedLP.solve

    def recorded(*arguments):
        bounds.append((result := solve_lp(*arguments)).bound)
        return result

    monkeypatch.setattr(restricted.RestrictedLP, "solve", recorded)
    limits = [expected("a") == known.measure("a"), expected("b") <= known.measure("b")]
    assert solve(mdp, criterion, limits=limits, deterministic=True).objective >= known.measure("reward") - 1e-6
    assert bounds.count(np.inf) < bounds.count(-np.inf) / 10


@pytest.mark.parametrize("kind, limit", [("discounted", "cap"), ("average", "two"), ("horizon", "cap")])
def test_an_interrupted_search_holds_true_bounds_and_its_best_policy(kind, limit, monkeypatch):
    """The clock counts how often it is read, so the search stops at ever later places until it has time to finish."""
    case, held = random_case(3, kind, limit), []
    monkeypatch.setattr("lpmdp.monitor.perf_counter", count().__next__)
    for readings in count():
        try:
            case.solve(time_limit=int(1.3**readings))
            break
        except lpmdp.ConvergenceError as caught:
            error = pickle.loads(pickle.dumps(caught))
        low, high = error.bounds
        assert low - 1e-12 <= case.best <= high + 1e-12
        if error.policy is None:
            assert low == -np.inf and error.solution is None
            continue
        measure = lpmdp.evaluate(case.mdp, error.policy.actions, case.criterion).measure
        assert measure("reward") == pytest.approx(low) == error.solution.objective
        assert all(measure(each.quantity) <= each.bound for each in case.limits)
        held.append(low)
    assert held and held == sorted(held)


@pytest.mark.parametrize("n, criterion", [(30, Average()), (60, Total(until="end"))])
def test_the_best_policy_may_wait_very_long_to_cross_against_a_drift(n, criterion):
    """The near end offers 1, or 4 beyond the limit. The far end offers 2, after about ``4**n`` steps that are free."""
    moves, metrics, states = np.zeros((n + 1, 3, n + 1)), np.zeros((2, n + 1, 3)), np.arange(n)
    moves[states, :, np.maximum(states - 1, 0)], moves[states, :, np.minimum(states + 1, n - 1)] = 0.8, 0.2
    moves[n, :, n] = 1
    for state, action, reward, use in ((0, 1, 1, 0), (0, 2, 4, 2), (n - 1, 1, 2, 1)):
        moves[state, action] = np.eye(n + 1)[state if criterion == Average() else n]
        metrics[:, state, action] = reward, use
    mdp = MDP.from_arrays(moves, metrics=dict(zip(["reward", "a"], metrics)), labels={"end": n}, start=0)
    limits = {"cap": expected("a") <= 1.5, "floor": expected("a") >= -1}
    assert solve(mdp, criterion, limits=limits, deterministic=True).objective == pytest.approx(2)
