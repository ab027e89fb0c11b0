from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from vertices import case

import lpmdp
from lpmdp import L1, MDP, Discounted, Horizon, Total, expected, probability, solve, verify
from lpmdp.model.model_set import ModelSet
from lpmdp.verify.game import Game
from lpmdp.verify.guarantees import guaranteed
from lpmdp.verify.proof import Witness

TRY = MDP.from_pairs(
    [[0.7, 0.3], [0, 1]], [0, 0], [0, 1], metrics={"cost": [1, 3]}, terminal=[1], labels={"done": [1]}, start=0
)
SPOILED = [
    lambda own: None,
    np.ndarray.tolist,
    lambda own: own[None],
    lambda own: own[:-1],
    lambda own: own.astype(complex),
    lambda own: own * np.nan,
]


@cache
def honest():
    return solve(TRY, Total("done"), uncertainty=L1(0.2)).proof


def with_array(proof, name, change):
    if name in ("probabilities", "targets"):
        return replace(proof, member=replace(proof.member, **{name: (change(getattr(proof.member, name)[0]),)}))
    if name in ("pairs", "arrival"):
        return replace(proof, policy=replace(proof.policy, **{name: change(getattr(proof.policy, name))}))
    (sure,) = proof.guarantees
    return replace(proof, guarantees=(replace(sure, **{name: change(getattr(sure, name))}),))


@pytest.mark.parametrize("name", ["probabilities", "targets", "pairs", "arrival", "values", "thresholds", "witness"])
def test_a_malformed_array_is_refused(name):
    for change in SPOILED:
        with pytest.raises(lpmdp.ProofError):
            verify(TRY, Total("done"), with_array(honest(), name, change), uncertainty=L1(0.2))


def test_a_memory_that_the_question_does_not_need_is_refused():
    with pytest.raises(lpmdp.ProofError, match="other events"):
        verify(TRY, Total("done"), replace(honest(), memory=(*probability("done").events,) * 50), uncertainty=L1(0.2))


def test_an_overflow_leaves_no_value_that_a_slot_would_pass_over():
    own, criterion = case(0, "confidence"), Horizon(2)
    proof = solve(own.mdp, criterion, minimize=probability("risky"), uncertainty=own.uncertainty).proof
    (sure,) = with_array(proof, "thresholds", lambda own: own + 1.7e308).guarantees
    with np.errstate(all="ignore"):
        values = guaranteed(
            Game(ModelSet(own.mdp, own.uncertainty), criterion, -probability("risky")), proof.policy, sure
        )
    assert not np.isnan(values).any()


def test_a_huge_claim_does_not_round_the_bounds_away():
    mdp = MDP.from_pairs([[1, 0], [0, 1]], [0, 1], [0, 0], [1, -1], start=0)
    question = {"limits": [expected("reward") <= 5], "uncertainty": L1(0.1)}
    proof = solve(mdp, Discounted(0.5), **question).proof
    first, second = proof.guarantees
    first = replace(first, values=np.array([-1e20, -1e40]), witness=np.array([1, -1e40]))
    certificate = verify(
        mdp, Discounted(0.5), replace(proof, guarantees=(first, second)), maximize="reward", **question
    )
    assert certificate.lower <= 2 <= certificate.upper


def test_a_finite_value_needs_a_finite_bound_on_the_model():
    def model(reward):
        return MDP.from_pairs([[0, 0, 1]] * 3, [0, 1, 1], [0, 0, 1], [-1, -2, reward], terminal=[2], start=0)

    proof = solve(model(-3), Total(), uncertainty=L1(0.1)).proof
    (policy,) = proof.on_member.policy
    totals = replace(policy.totals[0], values=np.array([-1, -np.inf, 0]))
    bound = Witness(np.array([-1 + 1e-12, np.inf, 0]))
    proof = replace(proof, on_member=replace(proof.on_member, policy=(replace(policy, totals=(totals,)),), bound=bound))
    with pytest.raises(lpmdp.ProofError, match="one side only"):
        verify(model(-1), Total(), proof, uncertainty=L1(0.1))
