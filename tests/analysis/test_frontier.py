"""Frontiers and the ranges of prices, against exact fractions."""

from dataclasses import replace
from fractions import Fraction
from math import inf

import numpy as np
import pytest
from exact import KINDS, random_case

import lpmdp
from lpmdp import MDP, Discounted, Horizon, each_period, expected, frontier, gallery, solve


def judge(case):
    """The case's last limit names the quantity to trade off."""
    *others, (name, _, _) = case.limits
    question = case.question
    against = question["limits"].pop(f"limit {len(others)}").quantity

    def optimum(level, ease=1e-12):
        return replace(case, limits=[*others, (name, "<=", level)]).exact.optimum(ease)

    try:
        curve = frontier(case.mdp, case.criterion, against=against, **question)
    except lpmdp.InfeasibleError:
        assert optimum(1e9, 0) is None
        return 0
    except (lpmdp.UnboundedError, lpmdp.UnsupportedError):
        assert case.kind in ("total", "until")
        return 0
    levels, objectives = np.array(curve.corners).T * [[1], [case.sign]]
    assert curve.error == 0 and (np.diff(levels) > 0).all() and (np.diff(objectives) > 0).all()
    assert (np.diff(np.diff(objectives) / np.diff(levels)) < -1e-9).all(), "a point on a straight piece"
    for level in [*levels, *(levels[1:] + levels[:-1]) / 2, levels[-1] + 1000]:
        assert np.interp(level, levels, objectives) == pytest.approx(float(optimum(level + 1e-13)), abs=1e-7)
    assert optimum(levels[0] - 1e-6) is None
    return len(levels)


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_enumeration(kind, others):
    assert max(judge(random_case(seed, kind, others + 1)) for seed in range(30 if kind == "until" else 12)) >= 2


def test_any_point_has_a_certified_policy():
    mdp, criterion = gallery.queue(6), lpmdp.Average()
    curve = frontier(mdp, criterion, minimize="length", against="effort", limits=[expected("effort") >= 0.05])
    levels, objectives = np.array(curve.corners).T
    for level in np.linspace(levels[0], levels[-1], 5):
        plan = curve.at(level)
        assert plan.objective == pytest.approx(np.interp(level, levels, objectives), rel=1e-7)
        assert plan.limits[curve.name].value <= level * (1 + 1e-9) and plan.certificate.kind == "duality"
    with pytest.raises(lpmdp.InfeasibleError):
        curve.at(0.01)
    assert curve.to_frame()["level"].tolist() == levels.tolist() and f"{len(levels)} corners, exact" in str(curve)


def test_stops_within_its_stated_error():
    mdp = gallery.garnet(60, 4)
    exact, rough = (frontier(mdp, Discounted(0.9), against="cost", tolerance=t) for t in (None, 0.01))
    levels, objectives = np.array(exact.corners).T
    assert len(rough.corners) < len(levels) / 2 and 0 < rough.error <= 0.01 * np.ptp(objectives)
    assert 0 < (objectives - np.interp(levels, *np.array(rough.corners).T)).max() <= rough.error
    assert np.array(rough.corners)[[0, -1]] == pytest.approx(np.array(exact.corners)[[0, -1]])


def test_needs_a_start():
    with pytest.raises(lpmdp.ModelError, match="start"):
        frontier(MDP.from_arrays(np.eye(2)[:, None], [1, 2], metrics={"c": 1}), Discounted(0.5), against="c")


def judge_ranges(case):
    try:
        solution = solve(case.mdp, case.criterion, **case.question)
    except lpmdp.LpmdpError:
        return 0
    for k, (name, how, bound) in enumerate(case.limits):
        limit = solution.limits[f"limit {k}"]

        def shortfall(level, k=k, name=name, how=how, bound=bound, limit=limit):
            limits = [*case.limits[:k], (name, how, level), *case.limits[k + 1 :]]
            best = replace(case, limits=limits).exact.optimum(Fraction(1e-13))
            return inf if best is None else case.sign * (solution.objective + limit.price * (level - bound)) - best

        for end, outward in zip(limit.price_range, (-1, 1)):
            assert outward * (end - bound) >= 0
            inside = bound + outward * 100 if abs(end) == inf else bound + 0.999 * (end - bound)
            assert abs(inside - bound) < 1e-9 or abs(shortfall(inside)) < 1e-7
            assert abs(end) == inf or shortfall(end + outward * 0.01) > 1e-11
    return 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_price_holds_over_its_range_and_no_further(kind):
    assert sum(judge_ranges(random_case(seed, kind, 1 + seed % 2)) for seed in range(14)) >= 3


def test_each_period_has_its_own_range():
    shop, stockout, bounds = gallery.inventory(6, demand=2.0), each_period("stockout"), np.full(3, 0.1)
    plan = solve(shop, Horizon(3), limits=[stockout <= 0.1])
    limit = plan.limits["stockout"]
    assert limit.price[-1] > 0
    for end in limit.price_range:
        bounds[-1] = end[-1]
        moved = solve(shop, Horizon(3), limits=[stockout <= bounds.tolist()]).objective
        assert end[-1] != 0.1 and moved == pytest.approx(plan.objective + limit.price[-1] * (end[-1] - 0.1))


def treatments():
    """Per step: nothing, a drug, surgery and a quack. With a discount of 0.5 every total is doubled."""
    metrics = {"cost": [1, 2, 6, 5], "qaly": [2, 4, 5, 1]}
    return MDP.from_pairs([[1.0]] * 4, [0] * 4, range(4), metrics=metrics, start=0)


def test_a_frontier_against_something_of_which_more_is_better():
    curve = frontier(treatments(), Discounted(0.5), against=expected("qaly") + 1, more_is_better=True)
    assert np.array(curve.corners) == pytest.approx(np.array([(11, 12), (9, 4), (5, 2)]))
    assert curve.slopes == pytest.approx([4, 0.5]) and curve.to_frame()["slope"].tolist() == pytest.approx([4, 0.5, 0])
    assert (curve.at(10).objective, curve.at(10).limits["qaly"].price) == pytest.approx((8, 4))
    assert curve.at(0).objective == pytest.approx(2) and curve.to_dict()["more_is_better"] is True
    assert "More qaly + 1 is taken to be better" in str(curve) and "qaly + 1 >= its level" in str(curve)
    with pytest.raises(lpmdp.InfeasibleError):
        curve.at(11.1)


def test_a_frontier_says_that_less_is_better():
    curve = frontier(treatments(), Discounted(0.5), against="qaly")
    assert np.array(curve.corners) == pytest.approx(np.array([(2, 10), (4, 2)]))
    assert "Less qaly is taken to be better" in str(curve) and curve.to_dict()["more_is_better"] is False


def test_the_picture_shades_the_levels_above_the_highest_floor():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    curve = frontier(treatments(), Discounted(0.5), against="qaly", more_is_better=True)
    ax = lpmdp.plot.frontier(curve, figure.subplots())
    assert ax.get_xlabel() == "floor on qaly" and ax.patches[0].get_bbox().xmin == pytest.approx(10)
