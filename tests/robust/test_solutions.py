from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import linprog
from vertices import KINDS, case, least_q

import lpmdp
from lpmdp import L1, MDP, Average, Discounted, Horizon, Intervals, Total, by_period, expected, probability, solve
from lpmdp.cli import main


def test_wide_rows_on_the_compiled_kernel_against_natures_lp():
    rng, n = np.random.default_rng(0), 60
    P, R = rng.dirichlet(np.ones(n), (n, 2)), rng.random((n, 2))
    plan = solve(MDP.from_arrays(P, R), Discounted(0.9), uncertainty=L1(0.3))
    for state in (0, 17):
        for action, row in enumerate(P[state]):  # a row is p + up - down
            bounds = [(0, None)] * n + [(0, p) for p in row]
            moved = linprog(
                np.append(plan.values, -plan.values), [np.ones(2 * n)], [0.3], [[1] * n + [-1] * n], [0], bounds
            )
            assert plan.q[state, action] == pytest.approx(R[state, action] + 0.9 * (row @ plan.values + moved.fun))
    assert plan.q.max(axis=1) == pytest.approx(plan.values)
    assert np.abs(plan.worst_case.transitions - P.reshape(-1, n)).sum(axis=1).max() <= 0.3 + 1e-12


def test_transitions_and_metrics_by_period():
    rows = [np.array([[[p, 1 - p]], [[0, 1]]]) for p in (0.5, 0.8, 0.5)]
    mdp = MDP.from_arrays(
        by_period(rows), metrics={"reward": by_period([[1, 0], [2, 0], [4, 0]])}, start=0, action_axis=1
    )
    plan = solve(mdp, Horizon(3, terminal_values={"reward": [10, 0]}), uncertainty=L1(0.2))
    assert plan.objective == pytest.approx(1 + 0.4 * (2 + 0.7 * (4 + 0.4 * 10)))
    assert plan.worst_case.at(1).transitions[0, 0] == pytest.approx(0.7)


def test_a_free_try_that_nature_can_foil_for_ever_does_not_arrive():
    options = {"metrics": {"cost": [0, 3]}, "terminal": [1], "labels": {"done": [1]}, "start": 0}
    mdp = MDP.from_pairs([[0.7, 0.3], [0, 1]], [0, 0], [0, 1], **options)
    assert [solve(mdp, Total("done"), uncertainty=L1(radius)).objective for radius in (0.5, 0.6)] == [
        0,
        pytest.approx(3),
    ]


@pytest.mark.parametrize("criterion", [Discounted(0.9), Horizon(3), Total()], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_proof_holds_and_a_changed_one_does_not(kind, criterion, tmp_path):
    own = case(0, kind)
    question = {"maximize": probability("goal") if criterion == Total() else "gain", "uncertainty": own.uncertainty}
    plan = solve(own.mdp, criterion, **question)
    lpmdp.write_result(plan, tmp_path / "proof.npz")
    proof = lpmdp.read_proof(tmp_path / "proof.npz")
    assert lpmdp.verify(own.mdp, criterion, proof, **question).bound == pytest.approx(plan.certificate.bound)
    (sure,) = proof.guarantees
    higher = replace(sure, values=sure.values + 0.01, witness=None if sure.witness is None else sure.witness + 0.01)
    rows = tuple(np.roll(rows, 1) for rows in proof.member.probabilities)
    for wrong in (
        replace(proof, guarantees=(higher,)),
        replace(proof, member=replace(proof.member, probabilities=rows)),
    ):
        with pytest.raises(lpmdp.ProofError):
            lpmdp.verify(own.mdp, criterion, wrong, **question)
    with pytest.raises(lpmdp.ProofError, match="same `uncertainty`"):
        lpmdp.verify(own.mdp, criterion, proof, maximize=question["maximize"])


def test_check_grades_by_the_worst_case():
    mdp = MDP.from_pairs(
        [[0, 1, 0], [0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], [0, 0, 1, 2], [0, 1, 0, 0], [1, 1.5, 1, 0], start=0
    )
    assert solve(mdp, Discounted(0.5)).objective == pytest.approx(2)
    report = lpmdp.check(mdp, Discounted(0.5), policy=[1, 0, 0], uncertainty=L1(0.4))
    assert report.regret == pytest.approx(0.2) and [mistake[:3] for mistake in report.mistakes] == [(0, 1, 0)]
    own = case(0, "l1")
    question = {"maximize": "gain", "uncertainty": own.uncertainty}
    values = solve(own.mdp, Discounted(0.9), **question).values
    q = np.append(least_q(own, own.paid["gain"], 0.9 * values), [0, 0])
    assert lpmdp.check(own.mdp, Discounted(0.9), values=values, q=q, **question).ok
    assert not lpmdp.check(own.mdp, Discounted(0.9), values=values + 1e-3, **question).ok


@pytest.mark.parametrize(
    ("criterion", "options", "words"),
    [
        (Average(), {}, "needs Discounted"),
        (Total(), {"method": "dual_lp"}, "Leave out method="),
        (Total(), {"maximize": expected("gain") / expected("cost")}, "use the difference"),
        (Total(), {"limits": [expected("cost") == 1]}, "floor and a ceiling"),
        (Horizon(2), {"maximize": expected("gain") + probability("risky")}, "Make 'risky' terminal"),
        (Total(), {"uncertainty": L1([0, 0, -1, 0, 0, 0, 0, 0])}, "radius of state 1, action 0 is -1"),
        (Total(), {"uncertainty": Intervals(np.zeros((8, 5)), np.full((8, 5), 0.1))}, "state 0, action 0 admit no"),
        (Total(), {"uncertainty": lpmdp.Confidence(0.9)}, "state 0, action 0 has no counts"),
        (Total(), {"uncertainty": 0.1}, r"Give L1\(radius\)"),
        (Total(), {"time_limit": 0}, "time limit"),
    ],
)
def test_refusals(criterion, options, words):
    with pytest.raises(lpmdp.LpmdpError, match=words):
        solve(case(0, "l1").mdp.nominal(), criterion, **{"maximize": "prize", "uncertainty": L1(0.1)} | options)


@pytest.mark.parametrize("suffix", ["drn", "umb", "npz"])
def test_a_models_own_intervals_are_stored_and_are_the_default(suffix, tmp_path):
    own, question = case(0, "intervals"), {"maximize": probability("goal")}
    lpmdp.write(
        own.mdp.nominal().replace(metrics=dict.fromkeys(own.paid), uncertainty=own.uncertainty),
        path := tmp_path / f"model.{suffix}",
    )
    mdp, wanted = lpmdp.read(path), solve(own.mdp, Horizon(3), uncertainty=own.uncertainty, **question).objective
    assert solve(mdp, Horizon(3), **question).objective == pytest.approx(wanted)
    assert solve(mdp.nominal(), Horizon(3), **question).objective > wanted + 1e-3
    printed = CliRunner().invoke(main, ["solve", str(path), "--horizon", "3", "--maximize", "P(goal)"]).output
    assert f"Objective: {wanted:.6g}" in printed
    with pytest.raises(lpmdp.UnsupportedError, match=r"mdp\.nominal\(\)"):
        lpmdp.frontier(mdp, Horizon(3), against="cost", **question)
