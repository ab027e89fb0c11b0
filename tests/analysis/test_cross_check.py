import json

import pytest
from exact import KINDS, random_case

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, cross_check, expected, gallery
from lpmdp.lp.whole import Scaled


def judge(case):
    try:
        result = cross_check(case.mdp, case.criterion, **case.question)
    except (lpmdp.InfeasibleError, lpmdp.UnboundedError, lpmdp.UnsupportedError):
        return False
    assert result.ok, result
    return True


@pytest.mark.parametrize("kind", KINDS)
def test_the_methods_agree(kind):
    assert sum(judge(random_case(seed, kind, seed % 3)) for seed in range(12)) >= 4


def verdicts(result):
    return {witness.method: witness.verdict for witness in result.witnesses}


@pytest.mark.parametrize("limits", [[], [expected("cost") <= 4]])
def test_a_repair_does_not_hide_a_wrong_lp(monkeypatch, limits):
    honest = Scaled.solve

    def wrong(self, form, start):
        assert start is None, "the LPs start cold"
        answer = honest(self, form, start)
        return answer._replace(values=answer.values * 1.01, flow=answer.flow[::-1]) if form == "dual" else answer

    monkeypatch.setattr(Scaled, "solve", wrong)
    result = cross_check(gallery.garnet(10), Discounted(0.9), limits=limits)
    assert not result.ok and verdicts(result)["primal_lp"] == verdicts(result)["value_iteration"] == "agrees"
    assert result.solutions["dual_lp"].objective == pytest.approx(result.reference.objective)
    assert "disagrees, repaired" in str(result) and json.loads(json.dumps(result.to_dict()))["ok"] is False


def test_methods_that_do_not_apply():
    assert verdicts(cross_check(gallery.queue(4), Average()))["gauss_seidel"] == "skipped"
    assert list(verdicts(cross_check(gallery.forest(), Horizon(3)))) == ["primal_lp", "dual_lp", "backward_induction"]


def test_a_method_that_would_take_too_long():
    mdp = MDP.from_pairs([[1.0, 0], [0, 1.0]], [0, 1], [0, 0], [1, 2])
    result = cross_check(mdp, Discounted(1 - 1e-6))
    assert result.ok and verdicts(result)["value_iteration"] == "unfinished" and "iterations" in str(result)
