"""The checker must turn down a proof of which any part has been changed to claim something false."""

from dataclasses import replace

import numpy as np
import pytest
from questions import CRITERIA, binding_limit, model

from lpmdp import MDP, Average, Discounted, Horizon, ProofError, Total, expected, probability, solve, verify
from lpmdp.verify.proof import Component, Lost, Proof, TightLimit, Values, Witness

STATIONARY = [criterion for criterion in CRITERIA if criterion.periods is None]


@pytest.fixture(params=[(12, False), (12, True), (1500, False)], ids=["small", "exact", "large"])
def setting(request):
    return request.param


def refuses(reason, mdp, criterion, proof, **question):
    with pytest.raises(ProofError, match=reason):
        verify(mdp, criterion, proof, **question)


@pytest.mark.parametrize("criterion", STATIONARY, ids=repr)
@pytest.mark.parametrize("error", [1e-6, -1e-6, np.nan])
def test_wrong_values(criterion, setting, error):
    mdp = model(criterion, setting[0])
    proof = solve(mdp, criterion).proof
    verify(mdp, criterion, proof, exact=setting[1])
    (policy,), (total,) = proof.policy, proof.policy[0].totals
    shift = np.where(np.arange(mdp.n_states) == 3, error * np.abs(total.values).max(), 0)
    claimed = replace(total, values=total.values + shift)
    refuses(
        "does not hold", mdp, criterion, replace(proof, policy=(replace(policy, totals=(claimed,)),)), exact=setting[1]
    )
    claimed = replace(claimed, below=replace(total.below, values=-claimed.values))
    everywhere = proof.bound and replace(proof.bound, values=claimed.values)
    proof = replace(proof, policy=(replace(policy, totals=(claimed,)),), bound=everywhere)
    refuses("does not hold", mdp, criterion, proof, exact=setting[1])


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_wrong_policy(criterion, setting):
    n, exact = setting
    solution = solve(model(criterion, n), criterion)
    (policy,) = solution.proof.policy
    pairs, state = policy.pairs.copy(), solution.occupancy.reshape(-1, n, 3)[0].sum(axis=1)[: n // 2].argmax()
    pairs[state] = next(pair for pair in np.flatnonzero(solution.mdp.pair_state == state) if pair != pairs[state])
    proof = replace(solution.proof, policy=(replace(policy, pairs=pairs),))
    refuses("may be off|one more step", solution.mdp, criterion, proof, exact=exact)


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_wrong_prices_or_policy_under_limits(criterion, setting):
    mdp = model(criterion, setting[0])
    question = {"limits": binding_limit(mdp, criterion), "exact": setting[1]}
    proof = solve(mdp, criterion, limits=question["limits"]).proof
    verify(mdp, criterion, proof, **question)
    for factor in (1.2, 0.8, 0.0, -1.0, np.nan):
        refuses(
            "fall short|one more step|wrong sign",
            mdp,
            criterion,
            replace(proof, prices=factor * proof.prices),
            **question,
        )
    greedy = solve(mdp, criterion, limits=[expected("use") <= 1e6]).proof
    refuses("break the limit 'use'", mdp, criterion, replace(proof, policy=greedy.policy), **question)
    frugal = solve(mdp, criterion, limits=[expected("use") <= 0.95 * question["limits"][0].bound]).proof
    refuses("fall short", mdp, criterion, replace(proof, policy=frugal.policy), **question)
    refuses(
        "may meet the limits",
        mdp,
        criterion,
        replace(proof, claim="infeasible", bound=None, prices=0 * proof.prices),
        **question,
    )


def claim(pairs, values, **rest):
    """A proof that these pairs are optimal, with these values as its only witness."""
    values = np.array(values, float)
    witness = Witness(values, **rest)
    arrival = np.arange(len(values))[::-1]
    policy = Component(1.0, np.array(pairs), None, (Values(values, witness, Witness(-values, **rest)),), arrival)
    return Proof("optimal", policy=(policy,), bound=witness)


def wait_or_leave(payment):
    """In state 0, pair 0 waits for nothing and pair 1 leaves for the payment."""
    return MDP.from_pairs(
        [[1, 0], [0, 1], [0, 1]], [0, 0, 1], [0, 1, 0], [0, payment, 0], terminal=[1], labels={"end": [1]}, start=0
    )


@pytest.mark.parametrize("rank", [None, [0, 0], [1, 0], [0, 1]])
def test_a_fixed_point_of_the_bellman_equation_is_not_enough(rank):
    ranks = () if rank is None else (np.array(rank),)
    # Waiting for ever beats leaving at a cost, and does not earn the payment for leaving.
    refuses("may be off|neither lowers", wait_or_leave(-1), Total(), claim([1, 2], [-1, 0], ranks=ranks), exact=True)
    refuses("may be off|neither lowers", wait_or_leave(1), Total(), claim([0, 2], [1, 0], ranks=ranks), exact=True)
    refuses(
        "never reach|neither lowers",
        wait_or_leave(-1),
        Total(until="end"),
        claim([0, 2], [0, 0], ranks=ranks),
        exact=True,
    )
    leaving = claim([1, 2], [-1, 0], ranks=(np.array([1, 0]),))
    assert verify(wait_or_leave(-1), Total(until="end"), leaving, exact=True).upper == -1


def test_a_gain_needs_its_bias_and_its_class():
    mdp = MDP.from_pairs([[1, 0], [0, 1], [0, 1]], [0, 0, 1], [0, 1, 0], [1, 0, 3], start=0)
    for rank in ([0, 0], [1, 0], [0, 1]):
        for gains in ([1, 3], [1, 1]):
            refuses("does not hold", mdp, Average(), claim([0, 2], gains, bias=np.zeros(2), ranks=(np.array(rank),)))


def test_a_state_cannot_be_called_lost():
    mdp = wait_or_leave(1)
    for order in ([-1, 0], [0, -1], [1, 0], [0, 0]):
        proof = replace(claim([0, 2], [0, 0]), lost=Lost(np.array(order)))
        refuses("claimed to be lost", mdp, Total(), proof)
        refuses("claimed to be lost", mdp, Total(), replace(proof, claim="infeasible"))


def test_a_gaining_loop_cannot_be_said_to_cancel():
    mdp = MDP.from_pairs(
        [[1, 0], [0, 1], [0, 1]], [0, 0, 1], [0, 1, 0], [1e-20, 1, 0], terminal=[1], labels={"end": [1]}, start=0
    )
    proof = claim([1, 2], [1, 0], correction=np.array([1e-14, 0]))
    for pairs in ([True, False, False], [True, True, False]):
        refuses(
            "one more step|no loop",
            mdp,
            Total(until="end"),
            replace(proof, bound=replace(proof.bound, cancelling=np.array(pairs))),
        )


@pytest.mark.parametrize("criterion", [Discounted(0.5), Horizon(3), Total(), Average()], ids=repr)
def test_a_limit_with_room_cannot_forbid_pairs(criterion):
    mdp = MDP.from_pairs(
        [[1, 0], [0, 1], [0, 1]],
        [0, 0, 1],
        [0, 1, 0],
        [0, 1, 1 * (criterion == Average())],
        metrics={"risk": [0, 1, 1 * (criterion == Average())]},
        start=0,
    )
    proof = solve(mdp, criterion, limits=[expected("risk") <= 0]).proof
    assert proof.tight
    refuses("more room", mdp, criterion, proof, limits=[expected("risk") <= 0.5])
    for forged in (
        TightLimit(1, 1, 0.5),
        TightLimit(1, 1, 0.0, np.array([True, False])),
        TightLimit(1, -1),
        TightLimit(0, -1),
    ):
        refuses("does not hold", mdp, criterion, replace(proof, tight=(forged,)), limits=[expected("risk") <= 0.5])


def test_an_event_that_can_recur_needs_its_memory():
    mdp = MDP.from_pairs([[0.5, 0.5], [1, 0]], [0, 1], [0, 0], [1, 0], labels={"hit": [1]}, start=0)
    question = {"limits": [probability("hit") >= 0.9]}
    proof = solve(mdp, Horizon(4), **question).proof
    policy = Component(1.0, np.arange(8))
    for settled in ([False, False], [False, True], [True, True]):
        forgetful = replace(proof, memory=(), settled=((*proof.memory, np.array(settled)),), policy=(policy,))
        refuses("counted twice", mdp, Horizon(4), forgetful, **question)


@pytest.mark.parametrize("made_for", CRITERIA, ids=repr)
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_a_proof_for_another_question_is_refused_in_words(made_for, criterion):
    mdp = model(made_for, 12)
    limits = binding_limit(mdp, made_for)
    plain, limited = solve(mdp, made_for).proof, solve(mdp, made_for, limits=limits).proof
    refuses("does not hold", model(criterion, 15), criterion, plain)
    refuses("does not hold", model(criterion, 9), criterion, limited, limits=limits)
    refuses("does not hold", mdp, criterion, plain, limits=limits)
    refuses("does not hold", mdp, criterion, limited)
    refuses("does not hold", mdp, criterion, limited, limits={"a": limits[0], "b": limits[0]})


def test_a_solvers_bound_is_not_passed_off_as_proven():
    mdp = model(CRITERIA[0], 12)
    limits = binding_limit(mdp, CRITERIA[0])
    solution = solve(mdp, CRITERIA[0], limits=limits, deterministic=True)
    refuses("no bound on the optimum", mdp, CRITERIA[0], solution.proof, limits=limits)
    verify(mdp, CRITERIA[0], solution.randomised.proof, limits=limits)


def test_a_missing_bound_is_no_bound(setting):
    mdp, criterion = model(CRITERIA[0], setting[0]), CRITERIA[0]
    limits = binding_limit(mdp, criterion)
    proof = solve(mdp, criterion, limits=limits).proof
    refuses("fall short", mdp, criterion, replace(proof, bound=None), limits=limits, exact=setting[1])
    refuses("no bound", mdp, criterion, replace(proof, claim="Optimal"), limits=limits)


def test_a_loop_that_pays_does_not_count_as_arriving():
    mdp = MDP.from_pairs(
        np.eye(3)[[2, 1, 1, 2]], [0, 0, 1, 2], [0, 1, 0, 0], [1, 0, 1, 0], labels={"end": [2]}, start=0
    )
    proof = replace(
        claim([1, 2, 3], [1000, 1001, 0]), bound=Witness(np.array([2.0, 0, 0])), lost=Lost(np.array([-1, 0, -1]))
    )
    refuses("never reach", mdp, Total(until="end"), proof)


@pytest.mark.parametrize("criterion", [Discounted(0.5), Horizon(3), Total()], ids=repr)
@pytest.mark.parametrize("price", [-5e-324, -1e308, -1.0, 0.0])
@pytest.mark.parametrize("tight", [(), (TightLimit(1, -1, -1.0, np.array([True, False])),)], ids=["plain", "tight"])
@pytest.mark.parametrize("order", [None, np.array([1, 0]), np.array([127, 0], np.int8)], ids=["none", "lost", "int8"])
def test_no_price_or_order_makes_a_feasible_question_infeasible(criterion, price, tight, order):
    for payment in (0.4, 4.0):
        proof = Proof("infeasible", prices=np.array([price]), bound=Witness(), tight=tight)
        proof = replace(proof, lost=None if order is None else Lost(order))
        refuses("does not hold", wait_or_leave(payment), criterion, proof, limits=[expected("reward") >= payment])


@pytest.mark.parametrize("weight", [1e308, 5.0, 0.125, np.nan])
def test_probabilities_must_sum_to_one(weight):
    mdp, criterion = model(CRITERIA[0], 12), CRITERIA[0]
    limits = binding_limit(mdp, criterion)
    proof = solve(mdp, criterion, limits=limits).proof
    (policy,) = proof.policy
    for policies in (
        (replace(policy, weight=weight),) * 2,
        (replace(policy, probabilities=weight * policy.probabilities),),
    ):
        refuses("sum to 1", mdp, criterion, replace(proof, policy=policies), limits=limits)


@pytest.mark.parametrize(
    ("costs", "chances"), [([1, -1], [0.5, 0.5]), ([0, 0.4], [1, 5e-324])], ids=["size", "underflow"]
)
@pytest.mark.parametrize("exact", [False, True])
def test_an_endless_loop_cannot_excuse_a_broken_limit(costs, chances, exact):
    first = 1000.0 * (costs[0] != 0)
    mdp = MDP.from_pairs(np.eye(2)[[1, 1, 1]], [0, 1, 1], [0, 0, 1], 0.0, metrics={"cost": [first, *costs]}, start=0)
    ranked = Witness(ranks=(np.array([1, 0]),))
    cost = Values(np.array([first, 0]), ranked, ranked, replace(ranked, values=np.full(2, -1e300)) if first else None)
    policy = Component(1.0, np.arange(3), np.array([1.0, *chances]), (Values(np.zeros(2), ranked, ranked), cost))
    proof = Proof("optimal", policy=(policy,), prices=np.zeros(1), bound=Witness())
    refuses("one more step|may be infinite", mdp, Total(), proof, limits=[expected("cost") <= 1], exact=exact)
