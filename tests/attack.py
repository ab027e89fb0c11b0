"""Holds lpmdp's answers on random awkward models against exact fractions.

    python tests/attack.py COUNT [FIRST_SEED]

prints how each kind of question fared, and fails if any answer lies outside its certificate or breaks a limit.
"""

import sys
from collections import Counter
from fractions import Fraction
from math import inf, isfinite

from exact import KINDS, random_case

import lpmdp

LP_METHODS = [{"method": m, "warm_start": warm} for m in ("dual_lp", "primal_lp") for warm in (True, False)]
DP_METHODS = [
    {"method": m} for m in ("policy_iteration", "value_iteration", "gauss_seidel", "modified_policy_iteration")
]


def trial(seed):
    """The case and the options for one seed."""
    kind, limits, extreme = KINDS[seed % 5], [0, 0, 1, 2][seed // 5 % 4], seed // 20 % 2 == 1
    methods = [{}] * 4 + LP_METHODS + ([] if limits else DP_METHODS[:1] if extreme else DP_METHODS)
    options = methods[seed // 40 % len(methods)]
    if (kind, options.get("method")) == ("average", "gauss_seidel"):
        options = {}
    return random_case(seed, kind, limits, extreme), options, extreme


def judge(case, **options):
    """Solves the case, asserts that the outcome is right, and names it."""
    try:
        solution = lpmdp.solve(case.mdp, case.criterion, **case.question, **options, time_limit=10)
    except lpmdp.InfeasibleError:
        assert case.exact.optimum(ease=8e-10) is None, "called infeasible"
        return "infeasible"
    except lpmdp.UnboundedError:
        if case.limits:
            assert case.exact.optimum(ease=1e-9) in (inf, None) or _has_endless_policy(case), "called unbounded"
        else:
            values = case.exact.optimal_values()
            assert not all(isfinite(value) for value, p in zip(values, case.start) if p), "called unbounded"
        return "unbounded"
    except lpmdp.UnsupportedError:
        assert case.kind in ("total", "until"), "only a total may have no answer"
        return "unsupported"
    except lpmdp.ConvergenceError:
        return "refused"
    (_hold_to_limits if case.limits else _hold_to_values)(case, solution)
    earned, certificate = case.exact.earned(solution.policy, case.objective), solution.certificate
    assert abs(earned - Fraction(solution.objective)) <= certificate.gap, "the policy earns something else"
    return "solved"


def _hold_to_values(case, solution):
    exact, certificate = case.exact, solution.certificate
    best, values = exact.optimal_values(), solution.values[0] if case.periods else solution.values
    own = exact.values(exact.weights(solution.policy), case.objective)
    for state, value in enumerate(values):
        if isfinite(value):
            room = Fraction(certificate.value_error)
            assert abs(case.sign * Fraction(value) - best[state]) <= room, "a value is outside its certificate"
            assert abs(Fraction(value) - own[state]) <= room, "the policy is not optimal everywhere"
        else:
            assert value != value or case.sign * value == best[state], "a value is wrongly infinite"
    optimum = sum(p * value for p, value in zip(exact.start, best) if p)
    assert optimum <= case.sign * Fraction(certificate.bound), "the bound does not hold"


def _hold_to_limits(case, solution):
    exact = case.exact
    for name, how, bound in case.limits:
        over = exact.earned(solution.policy, name) - Fraction(bound)
        terms = exact.earned(solution.policy, f"|{name}|")
        excess = {"<=": over, ">=": -over, "==": abs(over)}[how]
        assert excess <= 1e-9 * abs(bound) + 1.001e-12 * terms, "a limit is broken"
        assert bound or how == ">=" or min(exact.metrics[name]) < 0 or over == 0, "a limit of 0 is broken"
    optimum = exact.optimum()
    assert optimum is None or optimum <= case.sign * Fraction(solution.certificate.bound), "the bound does not hold"
    if case.kind == "discounted":
        assert ((solution.policy.probabilities > 0).sum(axis=1) > 1).sum() <= len(case.limits), "not a vertex"


def _has_endless_policy(case):
    return any(not isfinite(case.exact.measure(policy, case.objective)) for policy in case.exact.policies())


def main(count, first=0):
    tally = Counter()
    for seed in range(first, first + count):
        case, options, extreme = trial(seed)
        try:
            outcome = judge(case, **options)
        except Exception as error:
            outcome = "WRONG"
            print(f"seed {seed}: {case.kind}, {len(case.limits)} limits, {options}: {error!r}", flush=True)
        tally["extreme" if extreme else "ordinary", case.kind, outcome] += 1
    for key, number in sorted(tally.items()):
        print(*key, number)
    return any(outcome == "WRONG" for *_, outcome in tally)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
