"""Holds lpmdp's answers on random awkward models against exact fractions.

    python tests/attack.py COUNT [FIRST_SEED [FAMILY ...]]

runs that many trials of each family, prints how they fared, and fails if any answer, verdict or remedy is false.
"""

import random
import re
import sys
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import inf, isfinite, isnan

import numpy as np
from enlarged import Enlarged
from exact import KINDS, random_case

import lpmdp

LP_METHODS = [{"method": m, "warm_start": warm} for m in ("dual_lp", "primal_lp") for warm in (True, False)]
DP_METHODS = [
    {"method": m} for m in ("policy_iteration", "value_iteration", "gauss_seidel", "modified_policy_iteration")
]
SIZES = (160, 160, 1100, 1100, 3200, 3200, 5500, 5500, 5500, 1100, 3200, 90_000)  # past each threshold of the solver
SECONDS = 5


def kind_of(seed, by_period):
    return "horizon" if by_period else KINDS[seed % 5]


def trial(seed, by_period=False):
    """The case and the options for one seed."""
    kind, limits, extreme = kind_of(seed, by_period), [0, 0, 1, 2][seed // 5 % 4], seed // 20 % 2 == 1
    methods = [{}] * 4 + LP_METHODS + ([] if limits else DP_METHODS[:1] if extreme else DP_METHODS)
    options = methods[seed // 40 % len(methods)]
    if (kind, options.get("method")) == ("average", "gauss_seidel"):
        options = {}
    return random_case(seed, kind, limits, extreme, by_period), options, extreme


def edge_trial(seed, by_period=False):
    """Like `trial`, with a first limit that is as tight as any policy, or any step of one, allows."""
    rng, extreme = random.Random(f"edge {seed}"), seed // 20 % 2 == 1
    case = random_case(seed, kind_of(seed, by_period), rng.choice([1, 1, 2]), extreme, by_period)
    name, side = case.limits[0][0], rng.choice([min, max])
    levels = [level for (level,) in case.exact.points([name])] or [0]
    steps = {"average": 1, "horizon": case.periods, "discounted": 1 / (1 - min(case.discount_of(name), 1 - 1e-9))}
    by_step = side([0, 1]) if name == "chance" else side(case.metrics[name]) * steps.get(case.kind, 0)
    relation = "==" if rng.random() < 0.2 else "<=" if side is min else ">="
    case.limits[0] = name, relation, float(rng.choice([side(levels), by_step]))
    return case, rng.choice([{}] * 8 + LP_METHODS), extreme


def judge(case, large=None, **options):
    """Solves the case, or its enlargement, asserts that the outcome is right, and names it."""

    def solve(case, **changes):
        return lpmdp.solve(mdp, case.criterion, **case.question, **options | changes, time_limit=SECONDS)

    mdp = (large or case).mdp
    try:
        solution = solve(case)
    except lpmdp.InfeasibleError as error:
        assert case.exact.optimum(ease=8e-10, strict=case.leaves_no_room) is None, "called infeasible"
        assert _verified(case, large, error.proof).upper == -case.sign * inf
        _follow_relaxations(case, error, solve)
        return "infeasible"
    except lpmdp.UnboundedError:
        if case.limits:
            assert case.exact.optimum(ease=1e-9) in (inf, None) or _has_endless_policy(case), "called unbounded"
        else:
            values = case.exact.optimal_values()
            assert not all(isfinite(value) for value, p in zip(values, case.start) if p), "called unbounded"
        return "unbounded" if _other_criteria_answer(case) else "refused"
    except lpmdp.UnsupportedError:
        assert case.kind in ("total", "until"), "only a total may have no answer"
        return "unsupported" if _other_criteria_answer(case) else "refused"
    except lpmdp.ConvergenceError as error:
        if (optimum := _optimum(case)) is not None:
            assert error.bounds[0] <= case.sign * optimum <= error.bounds[1], "the error's bounds miss the optimum"
        if advice := re.search(r"Raise the tolerance to (\S+)\.$", str(error)):
            solve(case, tolerance=float(advice[1]))
        return "out of time" if "time limit" in str(error) else "refused"
    _hold_to_optimum(case, solution)
    proven = _verified(case, large, solution.proof)
    if not case.limits:
        _hold_to_values(case, solution, large)
    if large is None:
        _hold_to_limits(case, solution)
        earned = case.exact.earned(solution.policy, case.objective)
        assert abs(earned - Fraction(solution.objective)) <= solution.certificate.gap, "the policy earns something else"
        assert case.sign * (earned - (proven.lower if case.sign > 0 else proven.upper)) >= 0, "an exact bound is false"
    return "solved"


def _verified(case, large, proof):
    """The proof must hold on its own: in fractions if the model is small."""
    return lpmdp.verify((large or case).mdp, case.criterion, proof, **case.question, exact=large is None)


def _optimum(case):
    if case.limits:
        return case.exact.optimum()
    return sum(p * value for p, value in zip(case.exact.start, case.exact.optimal_values()) if p)


def _hold_to_optimum(case, solution):
    certificate, objective = solution.certificate, case.sign * Fraction(solution.objective)
    optimum = _optimum(case)
    assert optimum is None or optimum <= case.sign * Fraction(certificate.bound), "the bound does not hold"
    if not case.limits:
        assert objective - Fraction(certificate.gap) <= optimum, "no policy earns so much"
        return
    sizes = [size + abs(total) for size, total in case.exact.points([f"|{case.objective}|", case.objective])]
    if case.kind not in ("total", "until"):  # or a loop may add to the size without end
        least = min(filter(None, map(abs, case.exact.metrics[case.objective])), default=0)
        assert certificate.gap <= 1.001e-8 * max(sizes) + 1.001 * (1e-12 if solution.objective else 1e-10) * least, (
            "the gap is beyond the tolerance"
        )
    if all(bound or case.leaves_no_room(name, how, bound) for name, how, bound in case.limits):
        room = max(abs(value) for values in case.metrics.values() for value in values)
        if all(min(case.exact.metrics[name]) >= 0 for name, _, _ in case.limits) and room:
            eased = case.exact.optimum(ease=1.002e-9, strict=partial(case.leaves_no_room, rounding=0))
            assert eased is not None, "no policy meets the limits"
            assert objective - Fraction(certificate.gap) <= eased, "no policy earns so much"


def _hold_to_values(case, solution, large):
    exact, room = case.exact, Fraction(solution.certificate.value_error)
    best, values = exact.optimal_values(), solution.values[0] if case.periods else solution.values
    own = None if large else exact.values(exact.weights(solution.policy), case.objective)
    for state, copies in enumerate(values[large.places.T] if large else values[:, None]):
        for value in (copies.min(), copies.max()):
            if isfinite(value):
                assert abs(case.sign * Fraction(value) - best[state]) <= room, "a value is outside its certificate"
                assert large or abs(Fraction(value) - own[state]) <= room, "the policy is not optimal everywhere"
            else:
                assert value != value or case.sign * value == best[state], "a value is wrongly infinite"


def _hold_to_limits(case, solution):
    exact = case.exact
    for name, how, bound in case.limits:
        over = exact.earned(solution.policy, name) - Fraction(bound)
        terms = exact.earned(solution.policy, f"|{name}|")
        excess = {"<=": over, ">=": -over, "==": abs(over)}[how]
        assert excess <= 1e-9 * abs(bound) + 1.001e-12 * terms, "a limit is broken"
        assert bound or how == ">=" or min(exact.metrics[name]) < 0 or over == 0, "a limit of 0 is broken"
        if case.leaves_no_room(name, how, bound):  # but for the rounding of a bound such as 1 / (1 - discount)
            assert abs(over) <= 1e-15 * abs(bound) * (case.kind in ("discounted", "horizon") and name != "chance")
    if case.kind == "discounted":
        assert ((solution.policy.probabilities > 0).sum(axis=1) > 1).sum() <= len(case.limits), "not a vertex"
    assert not any(isnan(limit.price) for limit in solution.limits.values()), "a limit has no price"


def _has_endless_policy(case):
    return any(not isfinite(case.exact.measure(policy, case.objective)) for policy in case.exact.policies())


def _follow_relaxations(case, error, solve):
    """Each bound that is offered must end the clash, both as a number and as the message prints it."""
    printed = re.findall(r"'(limit \d)' from \S+ to (\S+) would be enough", str(error))
    for name, bound in {*error.relaxations.items(), *((name, float(bound)) for name, bound in printed)}:
        limits = list(case.limits)
        limits[int(name[-1])] = *limits[int(name[-1])][:2], bound
        try:
            solve(replace(case, limits=limits))
        except lpmdp.LpmdpError as refusal:
            raise AssertionError(f"the remedy {name} = {bound!r} fails: {refusal}") from None


def _other_criteria_answer(case):
    """A total that has no answer is sent to a horizon, and if it has no probability to the other criteria too."""
    others = [lpmdp.Horizon(3)] + ([] if case.event else [lpmdp.Discounted(0.9), lpmdp.Average()])
    try:
        for criterion in others:
            lpmdp.solve(case.mdp, criterion, **replace(case, limits=[]).question)
    except lpmdp.ConvergenceError:
        return False
    return True


def random_policy(case, rng):
    """A policy that is often deterministic and often optimal, as weights for the oracle and as a table for lpmdp."""
    mdp, table = case.mdp, np.zeros((case.periods or 1, case.mdp.n_pairs))
    for row in table:
        for pairs in case.exact.choices[: case.n]:
            row[rng.choice(pairs)] = 1
            row[rng.choice(pairs)] += rng.choice([0, 0, 0, 1, 1e-4, 1e-9])
    policy = lpmdp.Policy.from_pair_probabilities(mdp, table if case.periods else table[0])
    return case.exact.weights(policy), policy.probabilities


def judge_check(case, large, rng):
    """Gives `check` a random policy, and then the optimal one."""
    exact, mdp = case.exact, (large or case).mdp
    weights, table = random_policy(case, rng)
    question = case.question | {"time_limit": SECONDS}
    try:
        report = lpmdp.check(mdp, case.criterion, policy=large.spread(table) if large else table, **question)
        own = lpmdp.check(mdp, case.criterion, policy=report.solution.policy, **question)
    except (lpmdp.InfeasibleError, lpmdp.UnboundedError, lpmdp.UnsupportedError):
        return "no optimum"
    except lpmdp.ConvergenceError as error:
        return "out of time" if "time limit" in str(error) else "refused"
    assert not (own.falls_short or own.broken), "the optimal policy is called wrong"
    earned = [
        case.sign * v if fine else -inf
        for v, fine in zip(exact.values(weights, case.objective), exact.admitted(weights))
    ]
    scale = max(
        (size for p in exact.policies() for size in exact.values(p, f"|{case.objective}|") if isfinite(size)), default=0
    )
    if case.limits:
        _hold_verdict_to_limits(case, report, weights, sum(p * v for p, v in zip(exact.start, earned) if p))
    else:
        best = exact.optimal_values()
        shortfalls = [0 if b == e or not isfinite(b) else b - e if e == e else inf for b, e in zip(best, earned)]
        sizes = exact.values(
            exact.weights(lpmdp.solve(case.mdp, case.criterion, **case.question).policy), f"|{case.objective}|"
        )
        if report.ok:
            largest = [
                max(size, scale * (len(set(best)) < case.n or bool(large))) or min(1, scale) or 1 for size in sizes
            ]
            assert all(s <= 1.01e-6 * max(size, abs(b)) for s, size, b in zip(shortfalls, largest, best)), (
                "a bad policy passes"
            )
        if report.falls_short and all(map(isfinite, best)) and not large:
            assert any(shortfalls) or case.periods > 1, "an optimal policy is called wrong"
            assert report.mistakes, "no mistake is named"
        regret = sum(p * s for p, s in zip(exact.start, shortfalls) if p)
        assert (
            isnan(report.regret)
            or report.regret == regret
            or abs(report.regret - regret) <= 2e-3 * regret + 2e-6 * (scale or 1)
        ), "the regret is wrong"
    return (
        "unproven"
        if own.unproven or (report.unproven and not report.falls_short)
        else "passed"
        if report.ok
        else "failed"
    )


def _hold_verdict_to_limits(case, report, weights, earned):
    exact = case.exact
    for k, (name, how, bound) in enumerate(case.limits):
        over = exact.measure(weights, name) - Fraction(bound)
        excess = {"<=": over, ">=": -over, "==": abs(over)}[how]
        allowed = 1.001e-6 * abs(bound) + 1.001e-12 * exact.measure(weights, f"|{name}|")
        assert not report.ok or excess <= allowed, "a policy that breaks a limit passes"
        assert f"limit {k}" not in report.broken or not excess <= 0, "a limit that is met is called broken"
    if report.ok and (optimum := exact.optimum()) is not None:
        size = report.solution.evaluation.size_of(report.solution.question.objective)
        least = min(filter(None, map(abs, exact.metrics[case.objective])), default=0)
        assert optimum - earned <= 1.001e-6 * size + 2.001 * (1e-12 if size else 1e-10) * least, "a bad policy passes"


def judge_occupancy(case, large, rng):
    weights, table = random_policy(case, rng)
    evaluation = lpmdp.evaluate((large or case).mdp, large.spread(table) if large else table, case.criterion)
    try:
        occupancy = large.gathered(evaluation.occupancy) if large else evaluation.occupancy
    except lpmdp.ConvergenceError:
        return "refused"
    found = occupancy[..., case.mdp.pair_state, case.mdp.pair_action].ravel()
    true = case.exact.occupancy(weights)
    error = sum(abs(Fraction(x) - y) for x, y in zip(found, true))
    assert error <= evaluation.occupancy_error + 1e-15 * sum(true) * bool(large), "the occupancy is outside its bound"
    assert evaluation.occupancy_error <= 3e-6 * max(sum(true), 1), "the bound is too wide"
    return "measured"


def run(family, seed):
    """One trial of a family. Returns the kind of its numbers and its outcome."""
    rng, enlarge = random.Random(f"{family} {seed}"), family.startswith("large")
    case, options, extreme = (edge_trial if family.endswith("edge") else trial)(seed, "periods" in family)
    if family.endswith("occupancy"):
        case = replace(case, event=frozenset(), limits=[])
    large = Enlarged(case, rng.choice(SIZES), seed, regular=family.endswith("occupancy")) if enlarge else None
    if family.endswith("check"):
        outcome = judge_check(case, large, rng)
    elif family.endswith("occupancy"):
        outcome = judge_occupancy(case, large, rng)
    else:
        outcome = judge(case, large, **options if not large or (large.size < 2000 and options in LP_METHODS) else {})
    return "extreme" if extreme else "ordinary", outcome


FAMILIES = [
    kind + name
    for kind in ("", "periods-", "large-", "large-periods-")
    for name in ("solve", "edge", "check", "occupancy")
]


def main(count, first=0, *families):
    tally = Counter()
    for family in families or FAMILIES:
        for seed in range(int(first), int(first) + int(count)):
            try:
                numbers, outcome = run(family, seed)
            except Exception as error:
                numbers, outcome = "any", "WRONG"
                print(f"{family} {seed}: {kind_of(seed, 'periods' in family)}: {error!r}", flush=True)
            if outcome in ("refused", "unproven", "out of time"):
                print(f"{family} {seed}: {kind_of(seed, 'periods' in family)}, {numbers}: {outcome}", flush=True)
            tally[family, numbers, outcome] += 1
    for key, number in sorted(tally.items()):
        print(*key, number)
    return any(outcome == "WRONG" for *_, outcome in tally)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
