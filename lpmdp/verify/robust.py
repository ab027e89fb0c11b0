"""The two sides of a proof for a set of models.

The policy's guarantees bound from below what it earns on every model, and show that it meets the limits on all of them.
Such a policy is also feasible on any one model of the set, and earns there at least what it is sure of. So the plain
optimum of one model, checked by `lpmdp.verify.check`, bounds them all from above.
"""

from dataclasses import replace
from math import inf
from typing import Literal

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Average, Criterion
from lpmdp.errors import ProofError
from lpmdp.model import MDP
from lpmdp.model.model_set import ModelSet, Rows
from lpmdp.quantities import Limit
from lpmdp.question import Question, Row
from lpmdp.tolerances import EPSILON, LIMIT, TERMS
from lpmdp.verify.check import check
from lpmdp.verify.game import Game, memory_for
from lpmdp.verify.guarantees import Played, checked, guaranteed, require
from lpmdp.verify.proof import Member, RobustProof
from lpmdp.verify.verdict import Certificate, Refusal, Verdict

_SUM_TERMS = 64  # NumPy adds pairwise, so a sum of any length rounds no more often


def as_floor(row: Row) -> Row:
    """A ceiling, as a floor on the negated quantity."""
    return row if row.side < 0 else row._replace(quantity=-row.quantity, side=-1, bound=-row.bound)


def at_start(start: Floats, values: Floats) -> float:
    """The mean of the first period's values, which may be infinite elsewhere."""
    states = np.flatnonzero(start)
    with np.errstate(invalid="ignore"):
        return float((start[states] * np.atleast_2d(values)[0, states]).sum())


def checked_member(models: ModelSet, member: Member, periods: int | None) -> MDP:
    """The model that has these rows, if they are in the sets."""
    require(len(member.order) == (periods or 1), "it was made for another number of periods")
    stages = [Rows(checked(rows, "f"), checked(to, "i")) for rows, to in zip(member.probabilities, member.targets)]
    require(all(isinstance(own, int) and 0 <= own < len(stages) for own in member.order), "it names rows that it lacks")
    for number, sets in dict.fromkeys((number, models.at(t)) for t, number in enumerate(member.order)):
        rows, targets = stages[number]
        require(rows.shape == targets.shape == sets.targets.shape and sets.holds(rows), "its model is not in the set")
        require(sets.admits(targets), "its model has other transitions than the set")
    return models.member([stages[number] for number in member.order], periods)


def verdict_on(
    question: Question, criterion: Criterion, models: ModelSet, proof: RobustProof, tolerance: float
) -> Verdict:
    """The findings on a whole proof."""
    try:
        require(not isinstance(criterion, Average), "no proof covers an average over a set of models")
        with np.errstate(all="ignore"):
            model = checked_member(models, proof.member, criterion.periods)
    except ProofError as error:
        return Verdict.failed(proof.on_member, question.sign, str(error), Refusal.GAP)
    above = check(replace(question, mdp=model), criterion, proof.on_member, tolerance)
    return check_robust(question, criterion, models, proof, above, tolerance)


def check_robust(
    question: Question, criterion: Criterion, models: ModelSet, proof: RobustProof, above: Verdict, tolerance: float
) -> Verdict:
    """`verdict_on`, given the findings ``above`` on ``proof.on_member``, for the model of `checked_member`."""
    try:
        require(above.failure is None, f"on its own model, {above.failure}")
        if above.proof.claim == "infeasible":
            return above
        require(above.proof.claim == "optimal", "it has no bound")
        with np.errstate(all="ignore"):  # every test is written so that NaN fails it
            return _judged(question, criterion, models, proof, above, tolerance)
    except ProofError as error:
        return Verdict.failed(above.proof, question.sign, str(error), Refusal.GAP)


def _judged(
    question: Question, criterion: Criterion, models: ModelSet, proof: RobustProof, above: Verdict, tolerance: float
) -> Verdict:
    rows = list(map(as_floor, question.rows(criterion.periods)))
    games = _games(question, criterion, models, proof, rows)
    sure = _sure_values(games, proof)
    claimed = [checked(own.values, "f", proven.shape) for own, proven in zip(proof.guarantees, sure)]
    earned, least, sizes = np.transpose([_from_start(question.start, *own) for own in zip(rows, claimed, sure)])
    require(np.isfinite(least[0]) and np.isfinite(earned[0]), "the policy is sure of no finite amount")
    for row, use in zip(rows[1:], least[1:]):
        require(use >= row.bound - LIMIT * abs(row.bound), f"the policy may break the limit {row.name!r}")

    values, finite = claimed[0], np.isfinite(claimed[0])
    errors = np.abs(values - sure[0])
    if not question.limits:
        errors = np.maximum(errors, _shortfalls(question.mdp, rows[0], values, above))
    errors = np.where(finite, errors, 0)
    error, allowed = errors.max(), tolerance * np.abs(values[finite]).max() + _negligible(games[0])
    failure = None if error <= allowed else f"the values may be off by {error:.3g}, and {allowed:.3g} is allowed"

    # Both ends are the proven numbers themselves: a distance from the claimed objective could lose their digits.
    sign, short = question.sign, max(earned[0] - least[0], 0.0)
    low, high = np.minimum(least[0], earned[0]), np.maximum(sign * above.certificate.bound, earned[0] + short)
    objective, floor, bound = (float(sign * own + 0) for own in (earned[0], low, high))
    gap = float(high - earned[0])
    kind: Literal["bounds", "duality"] = "bounds" if question.limits else "duality"
    certificate = Certificate(bound, gap, float(error), kind, min(floor, bound), max(floor, bound))
    tight, passing = bool(gap <= tolerance * sizes[0]), tolerance * error / allowed if allowed else inf
    usage = {
        name: _use(limit, earned[1:][[row.name == name for row in rows[1:]]]) for name, limit in question.limits.items()
    }
    return Verdict(above.proof, objective, certificate, failure, Refusal.GAP, tight, passing, values, errors, usage)


def _games(
    question: Question, criterion: Criterion, models: ModelSet, proof: RobustProof, rows: list[Row]
) -> list[Game]:
    """One for each row, with the proof's memory."""
    mdp, memory = question.mdp, proof.memory
    is_linear = not question.ratios and all(limit.relation != "==" for limit in question.limits.values())
    require(is_linear, "no proof covers a ratio or an equality over a set of models")
    require(proof.policy is not None and len(proof.guarantees) == len(rows), "it was made for other limits")
    needed = {event for row in rows for event in memory_for(mdp, criterion, row.quantity)}
    asked = {event for row in rows for event in row.quantity.events}
    require(needed <= set(memory) <= asked and len(set(memory)) == len(memory), "it remembers other events")
    return [Game(models, criterion, row.quantity, memory, row.period) for row in rows]


def _sure_values(games: list[Game], proof: RobustProof) -> list[Floats]:
    """What the policy is proven to collect in each game from each of the model's states."""
    policy, first, n = proof.policy, games[0], games[0].mdp.n_states
    assert policy is not None
    sure = [guaranteed(game, policy, own)[..., :n] for game, own in zip(games, proof.guarantees)]
    if first.criterion.ends(first.mdp) is not None:
        sure[0] = np.where(Played.of(first, policy)[0].arrives(policy.arrival, first.astray)[:n], sure[0], -inf)
    return sure


def _from_start(start: Floats, row: Row, claimed: Floats, sure: Floats) -> tuple[float, float, float]:
    """What is claimed of a row, a proven bound below it, and the size of that bound's terms."""
    constant = row.quantity.constant
    size = at_start(start, np.abs(sure)) + abs(constant)
    rounding = min(len(np.flatnonzero(start)) + 2, _SUM_TERMS) * EPSILON * size
    return at_start(start, claimed) + constant, at_start(start, sure) + constant - rounding, size


def _shortfalls(mdp: MDP, objective: Row, values: Floats, above: Verdict) -> Floats:
    """Without limits: how much more than these values any policy may earn from each state, on the proof's model."""
    n = mdp.n_states
    happened = sum(weight * event.happens(mdp) for event, weight in objective.quantity.events.items())
    most, errors = above.values[..., :n] + happened, np.atleast_1d(above.errors)[..., :n]
    agree = (values == most) | (np.isfinite(values) & np.isfinite(most))
    require(agree.all(), "a value is infinite on one side only")
    return np.asarray(most - values + errors)


def _use(limit: Limit, amounts: Floats) -> Floats:
    """The limit's worst use, from what is sure of its rows as floors."""
    amounts = (-amounts if limit.relation == "<=" else amounts) + 0.0
    return amounts if limit.each_period else amounts[0]


def _negligible(game: Game) -> float:
    """An error that passes even if all values are 0: a tiny share of the smallest payment."""
    sizes = np.abs(game.at(0).payments)
    return TERMS * float(sizes[sizes > 0].min()) if sizes.any() else 0.0
