"""What an InfeasibleError says, against exact fractions."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from exact import KINDS, random_case

import lpmdp
from lpmdp import MDP, Discounted, Horizon, each_period, expected, gallery, solve


def failure(mdp, criterion, **question):
    with pytest.raises(lpmdp.InfeasibleError) as error:
        solve(mdp, criterion, **question)
    return error.value


def judge(case):
    def holds(limits, ease=1e-9):
        names = {name for name, _, _ in case.limits}
        loose = [(name, "<=", 1e30) for name in names]  # the same policies count, whichever limits are kept
        return replace(case, objective="a", limits=[*limits, *loose]).exact.optimum(ease) is not None

    try:
        solve(case.mdp, case.criterion, **case.question)
    except lpmdp.InfeasibleError as caught:
        error = caught
    except (lpmdp.UnboundedError, lpmdp.UnsupportedError):
        return False
    else:
        return False
    if not error.clash:
        assert "sure to reach" in str(error)
        return False
    clash = [case.limits[int(name[-1])] for name in error.clash]
    assert not holds(clash, 0)
    assert all(holds(fewer) for fewer in combinations(case.limits, len(clash) - 1) if fewer)
    for k, (name, how, stated) in enumerate(case.limits):
        others, bound = [*case.limits[:k], *case.limits[k + 1 :]], error.relaxations.get(f"limit {k}")
        if bound is None:
            assert case.kind == "total" or not holds(others, 0)
            continue
        printed = float(re.search(rf"'limit {k}' from \S+ to (\S+) would be enough", str(error))[1])
        assert printed == pytest.approx(bound, rel=2e-5)
        assert holds([*others, (name, how, printed)])
        for enough in (bound, printed):
            with suppress(lpmdp.UnboundedError, lpmdp.UnsupportedError):  # under a total, for other reasons
                solve(case.mdp, case.criterion, **replace(case, limits=[*others, (name, how, enough)]).question)
        assert not holds([*others, (name, how, bound + 1e-4 * (stated - bound))], 0)
    return True


@pytest.mark.parametrize("kind", KINDS)
def test_the_clash_is_smallest_and_each_remedy_is_the_nearest(kind):
    assert sum(judge(random_case(seed, kind, 2 + seed % 3)) for seed in range(7 if kind == "horizon" else 14)) >= 2


def test_the_message():
    mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4], metrics={"cost": [1, 3]}, start=0)
    limits = {"output": expected("reward") >= 7, "budget": expected("cost") <= 4, "idle": expected("cost") >= 0}
    assert str(failure(mdp, Discounted(0.5), limits=limits)) == (
        "No policy meets the limits 'output' (reward >= 7) and 'budget' (cost <= 4) together: "
        "lowering 'output' from 7 to 5 would be enough; raising 'budget' from 4 to 5.33334 would be enough."
    )


def test_two_separate_clashes_have_no_single_remedy():
    mdp = MDP.from_pairs([[1.0]] * 3, [0] * 3, range(3), [1, 2, 3], metrics=dict(zip("abc", np.eye(3))), start=0)
    limits = {name: expected(name) <= 0.1 for name in "abc"} | {"output": expected("reward") >= 6.01}
    error = failure(mdp, Discounted(0.5), limits=limits)
    assert error.clash == ("output",) and not error.relaxations and "No one bound" in str(error)


@pytest.mark.parametrize("bound", [0.01, [0.5, 0.01, 0.01, 0.5]])
def test_a_limit_on_each_period(bound):
    shop, stockout = gallery.inventory(6, demand=2.0), each_period("stockout")
    profit = expected("reward") >= 0.98 * solve(shop, Horizon(4)).objective
    error = failure(shop, Horizon(4), limits={"service": stockout <= bound, "profit": profit})
    eased = np.array(error.relaxations["service"])
    assert solve(shop, Horizon(4), limits=[stockout <= eased.tolist(), profit]).objective >= profit.bound - 1e-7
    failure(shop, Horizon(4), limits=[stockout <= (eased - 1e-5 * (eased - bound)).tolist(), profit])


def test_a_remedy_leaves_the_objective_finite():
    rows = [[0, 0.9, 0.1], [0, 1, 0], [0, 1, 0], [0, 0, 1]]
    metrics = {"cost": [1, 2, 0, 1], "fuel": [0, 5, 0, 0]}
    mdp = lpmdp.MDP.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], metrics=metrics, terminal=[1], start=0)
    with pytest.raises(lpmdp.InfeasibleError, match="from -1 to 5 would be enough"):
        lpmdp.solve(mdp, lpmdp.Total(), limits=[lpmdp.expected("fuel") <= -1])
    with pytest.raises(lpmdp.UnboundedError, match="every policy that meets the limits"):
        lpmdp.solve(mdp, lpmdp.Total(), limits=[lpmdp.expected("fuel") <= 0])


@pytest.mark.parametrize("capacity", [80, 300])
def test_a_share_too_small_to_optimise_still_gets_a_remedy(capacity):
    queue = lpmdp.gallery.queue(capacity)
    with pytest.raises(lpmdp.InfeasibleError) as refusal:
        lpmdp.solve(queue, lpmdp.Average(), limits=[lpmdp.expected("full") <= 0])
    assert 0 < (bound := refusal.value.relaxations["full"]) < 2e-15
    assert lpmdp.solve(queue, lpmdp.Average(), limits=[lpmdp.expected("full") <= bound]).measure("full") <= bound
