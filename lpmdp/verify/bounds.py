"""Weak duality under `Discounted`, `Total` and `Average`: one check, for the optimum and for a policy's own values.

Let ``u`` be a witness's values plus its correction. Over ``n`` steps, any policy collects ``u(start) - E u(X_n)`` plus
the advantages of the pairs that it plays.

Discounted
    If no advantage exceeds ``e``, then ``u + e / (1 - discount)`` bounds the optimum.
Total
    No advantage may be positive. A run that ends then has nothing left of ``u``. One that plays a negative advantage
    for ever is infinitely bad. Any other settles among the recurrent pairs, so ``u`` must be at least 0 there.
Average
    A run that settles among some pairs gains at most their largest ``r + P h - h``, for any bias ``h``, since the terms
    in ``h`` telescope (Odoni's bound). So the gain is a total in which steps earn nothing and settling pays that much,
    and the same check applies: ``P u <= u``, and ``u`` is at least that payment on the recurrent pairs.

A policy is a model with one action in each state, and a lower bound is an upper bound for the negated reward.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average
from lpmdp.tolerances import CANCELLED_ON_OWN_SCALE
from lpmdp.verify.arithmetic import Numbers
from lpmdp.verify.exclusion import costs_of, forbidden, lost_states, recurrent
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Component, Values, Witness
from lpmdp.verify.transitions import Transitions


class Estimate(NamedTuple):
    """A policy's values by state, a bound on their errors, and a lower bound on its total of absolute rewards."""

    values: Numbers
    error: Any
    size: Numbers


def excess(
    problem: Problem,
    moves: Transitions,
    reward: Numbers,
    witness: Witness,
    reference: Numbers,
    playable: Mask | None = None,
    may_stay: Mask | None = None,
    costs: Callable[[], Sequence[Numbers]] = list,
    must_end: bool = False,
) -> Any:
    """How far the best that a policy collects may lie above ``reference``: one number, or one for each state.

    It is infinite where the witness claims nothing. A policy plays only ``playable`` pairs, plays only ``may_stay``
    ones for ever, and keeps the ``costs`` finite. If ``must_end``, the witness must also show that no policy stays.
    """
    arithmetic, discount, average = problem.arithmetic, problem.discount, isinstance(problem.criterion, Average)
    terms = [problem.sized(witness.values, "f", ndim=2)]
    terms += [] if witness.correction is None else [problem.sized(witness.correction, "f", ndim=2)]
    unclaimed = None
    if not all(problem.comm.all(np.isfinite(term)) for term in terms):
        unclaimed = ~np.isfinite(np.vstack(terms)).all(axis=0)
        terms = [np.where(unclaimed, 0.0, term) for term in terms]
        playable = ~unclaimed[moves.state] if playable is None else playable & ~unclaimed[moves.state]
        problem.require(not (playable & moves.may_enter(unclaimed)).any(), "a state that matters has no bound")
    terms = [arithmetic.numbers(term) for term in terms]

    slack = 0 * reward if average else reward
    for term in terms:
        slack = moves.advantages(slack, term, discount, sign_only=term is terms[-1])
    if witness.cancelling is not None and not arithmetic.exact:
        slack = slack - _cancelling_allowance(problem, moves, witness.cancelling, reward, terms[0])
    if playable is not None:
        slack = np.where(playable, slack, -1)
    worst = slack.max() if arithmetic.exact else problem.comm.max(slack)
    problem.require(worst <= 0 or (discount < 1 and worst < np.inf), "a value is below what one more step would give")

    if discount < 1:
        shift = max(worst, 0) / (1 - discount) * (1 + 2 * arithmetic.epsilon)
    else:
        staying = ~moves.terminating & (slack == 0) if not average else np.ones(len(slack), bool)
        for allowed in (playable, may_stay):
            staying = staying if allowed is None else staying & allowed
        staying = recurrent(problem, moves, staying, witness.ranks, costs() if witness.ranks else ())
        problem.require(not (must_end and staying.any()), f"the policy may never reach {problem.until!r}")
        shift = 0
        if staying.any():
            payment: Numbers = 0
            if average:
                bias = problem.sized(witness.bias, "f", ndim=2)
                problem.require(np.isfinite(bias).all(), "a bias is not finite")
                payment = moves.advantages(reward, arithmetic.numbers(bias), discount)[staying]
            negated = [-part[moves.state[staying]] for term in terms for part in np.atleast_2d(term)]
            shift = max(_sum_up(problem, [*negated, payment]).max(), 0)
            problem.require(shift < np.inf, "a gain is not finite")

    parts = [part for term in terms for part in (term if term.ndim > 1 else [term])]
    above = _sum_up(problem, [parts[0] - reference, *parts[1:], shift])
    return above if unclaimed is None else np.where(unclaimed, np.inf, above)


def optimum_excess(problem: Problem, weights: Sequence[Any], reference: Numbers) -> Any:
    """How far a competing policy's weighted sum of the rows may lie above ``reference``. It is -inf in lost states."""
    proof, playable, may_stay, lost = problem.proof, None, None, None
    if proof.tight or proof.lost is not None or problem.until is not None:
        never, finitely = forbidden(problem)
        playable, may_stay = ~never, ~finitely
        if proof.lost is not None:
            lost = lost_states(problem, proof.lost, never, finitely)
            playable &= ~problem.moves.may_enter(lost) & ~lost[problem.moves.state]
    above: Any = np.inf
    if proof.bound is not None:
        used = [(row, weight) for row, weight in zip(problem.rows, weights) if weight] or [(problem.rows[0], 0)]
        reward = problem.combined([problem.rewards(row.quantity) for row, _ in used], [weight for _, weight in used])
        above = excess(
            problem, problem.moves, reward, proof.bound, reference, playable, may_stay, lambda: costs_of(problem)
        )
    return above if lost is None else np.where(lost, -np.inf, above)


class Chain:
    """The Markov chain of one stationary policy."""

    def __init__(self, problem: Problem, policy: Component):
        self._problem, self._policy = problem, policy
        self.played, self._weights, self._most_rows = played_rows(problem, policy.pairs, policy.probabilities)
        self.moves = self.played if self._weights is None else self.played.mixed(self._weights, self._most_rows)

    def excess(self, reward: Numbers, witness: Witness, reference: Numbers, must_end: bool = False) -> Any:
        """`excess` for this policy, given the reward of each pair that it plays."""
        problem = self._problem
        if self._weights is not None:
            rounded_up = self._weights * (reward + (self._most_rows + 2) * problem.arithmetic.epsilon * abs(reward))
            reward = problem.arithmetic.add_up(self.played.state, rounded_up, self.moves.n_states)
        above = excess(problem, self.moves, reward, witness, reference, must_end=must_end)
        if must_end and problem.until is not None:
            astray = problem.ending_outside(problem.mdp.labels[problem.until])[self._policy.pairs]
            claimed = np.broadcast_to(above < np.inf, self.moves.n_states)[self.played.state]
            problem.require(not (astray & claimed).any(), f"the policy may miss {problem.until!r}")
        return above

    def estimate(self, pair_rewards: Numbers, claimed: Values) -> Estimate:
        problem, reward = self._problem, pair_rewards[self._policy.pairs]
        values = finite_part(problem, claimed.values)
        error = np.maximum(self.excess(reward, claimed.above, values), self.excess(-reward, claimed.below, -values))
        error = np.where(np.isfinite(claimed.values), error, np.inf)
        size = np.maximum(abs(values) - error, 0)
        if claimed.size is not None:
            size = np.maximum(size, -self.excess(-abs(reward), claimed.size, 0 * values))
        return Estimate(values, error, size)


def played_rows(problem: Problem, pairs: Any, probabilities: Floats | None) -> tuple[Transitions, Numbers | None, int]:
    """The rows of a decision rule, their probabilities if it randomises, and the most rows that one state has."""
    moves, arithmetic = problem.moves, problem.arithmetic
    if problem.comm.any_rank(probabilities is not None) and probabilities is None:
        probabilities = np.ones(len(pairs))
    problem.sized(pairs, "i", moves.n_states if probabilities is None else len(pairs))
    problem.require(len(pairs) and pairs.min() >= 0 and pairs.max() < len(moves.state), "the model lacks a played pair")
    played = moves.rows(pairs)
    if probabilities is None:
        problem.require((played.state == np.arange(len(pairs))).all(), "the policy needs one pair in each state")
        return played, None, 0
    counts = np.bincount(played.state, minlength=moves.n_states)
    positive = (problem.sized(probabilities, "f", len(pairs)) > 0) & (probabilities <= 1)
    problem.require(positive.all() and counts.all() and (np.diff(pairs) > 0).all(), "the policy is not a distribution")
    weights = arithmetic.numbers(probabilities)
    weights = weights / arithmetic.add_up(played.state, weights, moves.n_states)[played.state]
    return played, weights, int(problem.comm.max(counts))


def finite_part(problem: Problem, values: Floats) -> Numbers:
    """Claimed values, with 0 in place of those that are not finite."""
    finite = np.isfinite(problem.sized(values, "f"))
    return problem.arithmetic.numbers(values if finite.all() else np.where(finite, values, 0.0))


def _sum_up(problem: Problem, parts: list[Any]) -> Any:
    return sum(parts) + len(parts) * problem.arithmetic.epsilon * sum(map(abs, parts))


def _cancelling_allowance(problem: Problem, moves: Transitions, pairs: Mask, reward: Numbers, values: Numbers) -> Any:
    """Rewards such as 0.1 + 0.2 - 0.3 round to a loop with a tiny gain. They are taken as they were meant."""
    inside = np.bincount(moves.state[problem.sized(pairs, "b", len(reward))], minlength=moves.n_states) > 0
    closed = not (pairs & (moves.terminating | moves.may_enter(~inside))).any()
    problem.require(closed and problem.until is not None and moves is problem.moves, "a cancelling pair is on no loop")
    return CANCELLED_ON_OWN_SCALE * moves.advantage_terms(reward, values, 1)[1] * pairs
