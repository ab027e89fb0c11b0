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
    A limit such as ``expected("down") <= 0`` still lets a run be down ever more rarely. That run stays in one end
    component, where ``u`` is constant, and gains no more than the best end component of allowed pairs inside it.

A policy is a model with one action in each state, and a lower bound is an upper bound for the negated reward.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.criteria import Average
from lpmdp.tolerances import CANCELLED_ON_OWN_SCALE
from lpmdp.verify.arithmetic import Numbers
from lpmdp.verify.durations import per_decision, per_unit
from lpmdp.verify.exclusion import costs_of, forbidden, lost_states, recurrent
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Witness
from lpmdp.verify.transitions import Transitions


def excess(
    problem: Problem,
    moves: Transitions,
    reward: Numbers,
    witness: Witness,
    reference: Numbers,
    playable: Mask | None = None,
    may_stay: Mask | None = None,
    costs: Callable[[], Sequence[Numbers]] | None = None,
    per: Numbers | None = None,
) -> Any:
    """How far the best that a policy collects may lie above ``reference``: one number, or one for each state.

    It is infinite where the witness claims nothing. A policy plays only ``playable`` pairs, plays only ``may_stay``
    ones for ever, and keeps the ``costs`` finite. An average is for each unit of ``per``, if that is given.
    """
    discount = problem.discount
    is_average = isinstance(problem.criterion, Average)
    terms, unclaimed = _terms_of(problem, witness, reference)
    if unclaimed is not None:
        playable = _both(playable, ~unclaimed[moves.state])
        problem.require(not (playable & moves.may_enter(unclaimed)).any(), "a state that matters has no bound")

    # The advantages of one term are the rewards for the next.
    advantage = 0 * reward if is_average else reward
    for number, term in enumerate(terms, 1):
        advantage = moves.advantages(advantage, term, discount, sign_only=number == len(terms))
    if playable is not None:
        advantage = np.where(playable, advantage, -1)
    worst = problem.greatest(advantage)
    problem.require(worst <= 0 or (discount < 1 and worst < np.inf), "a value is below what one more step would give")

    parts = [part for term in terms for part in (term if term.ndim > 1 else [term])]
    if discount < 1:
        shift = max(worst, 0) / (1 - discount)
    else:
        staying = _both(playable, _both(may_stay, ~moves.terminating))
        if not is_average:
            staying = staying & (advantage == 0)
        if witness.ranks and staying.any():
            staying = recurrent(problem, moves, staying, witness.ranks, costs() if costs else ())
        shift = _staying_shift(problem, moves, reward, witness, parts, staying, per) if staying.any() else 0
    above = _sum_up(problem, [parts[0] - reference, *parts[1:], shift])
    return above if unclaimed is None else np.where(unclaimed, np.inf, above)


def _terms_of(problem: Problem, witness: Witness, default: Numbers) -> tuple[list[Numbers], Any]:
    """The witness's values and correction, with 0 where it claims nothing, and those states if there are any."""
    given = [witness.values if witness.values.size else None, witness.correction]
    arrays = [problem.checked_array(term, "f", ndim=2) for term in given if term is not None]
    unclaimed = None
    if not all(problem.comm.all(np.isfinite(array)) for array in arrays):
        unclaimed = ~np.isfinite(np.vstack(arrays)).all(axis=0)
        arrays = [np.where(unclaimed, 0.0, array) for array in arrays]
    terms = [problem.arithmetic.numbers(array) for array in arrays]
    return terms if witness.values.size else [default, *terms], unclaimed


def _staying_shift(
    problem: Problem,
    moves: Transitions,
    reward: Numbers,
    witness: Witness,
    parts: list[Numbers],
    staying: Mask,
    per: Numbers | None,
) -> Any:
    """The least constant that lifts the sum of the parts to what a run is paid for settling among these pairs."""
    payment = 0
    if isinstance(problem.criterion, Average):
        bias = problem.checked_array(witness.bias, "f", ndim=2)
        problem.require(np.isfinite(bias).all(), "a bias is not finite")
        payment = moves.advantages(reward, problem.arithmetic.numbers(bias), 1)[staying]
        if per is not None:
            payment = per_unit(payment, per[staying], moves.extra_roundings, problem.arithmetic)
    states = moves.state[staying]
    shortfall = _sum_up(problem, [*(-part[states] for part in parts), payment]).max()
    problem.require(shortfall < np.inf, "a gain is not finite")
    return max(shortfall, 0)


def residual_bound(problem: Problem, values: Numbers, pairs: Ints) -> Any:
    """Under `Discounted`: how far the values may be from both the optimum and those of playing just these pairs."""
    residuals = problem.moves.residual(problem.rewards(problem.rows[0].quantity), values, problem.discount, pairs)
    return problem.greatest(residuals) / (1 - problem.discount) * (1 + 2 * problem.arithmetic.epsilon)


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
        reward = problem.priced(weights)
        if proof.bound.cancelling is not None and not problem.arithmetic.exact:
            reward = reward - weights[0] * _cancelling_allowance(problem, proof.bound.cancelling)
        if problem.per is not None:
            reward = per_decision(reward, problem.per, problem.arithmetic)
        restrictions = playable, may_stay, lambda: costs_of(problem)
        above = excess(problem, problem.moves, reward, proof.bound, reference, *restrictions, problem.per)
    return above if lost is None else np.where(lost, -np.inf, above)


def _both(first: Mask | None, second: Mask | None) -> Any:
    """The intersection of two sets, where ``None`` stands for everything."""
    return second if first is None else first if second is None else first & second


def _sum_up(problem: Problem, parts: list[Any]) -> Any:
    """A sum rounded up, with room for two more roundings of each part."""
    return reduce(add, parts) + (len(parts) + 1) * problem.arithmetic.epsilon * reduce(add, map(abs, parts))


def _cancelling_allowance(problem: Problem, pairs: Mask) -> Numbers:
    """Rewards such as 0.1 + 0.2 - 0.3 round to a loop with a tiny gain, which would make the total infinite.

    So in float64 the bound is for the model in which the rewards of these pairs, which must keep to their own states,
    are lower by a tiny share of themselves.
    """
    moves = problem.moves
    inside = np.bincount(moves.state[problem.checked_array(pairs, "b", len(moves.state))], minlength=moves.n_states) > 0
    closed = not (pairs & (moves.terminating | moves.may_enter(~inside))).any()
    problem.require(closed and problem.until is not None, "a pair that is said to cancel is on no loop")
    return CANCELLED_ON_OWN_SCALE * abs(problem.rewards(problem.rows[0].quantity)) * pairs
