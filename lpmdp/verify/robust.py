"""The two sides of a proof for a set of models.

The policy's guarantees bound from below what it earns on every model, and show that it meets the limits on all of them.
Such a policy is also feasible on any one model of the set, and earns there at least what it is sure of. So the plain
optimum of one model, checked by `lpmdp.verify.check`, bounds them all from above.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Average, Criterion
from lpmdp.errors import ProofError
from lpmdp.model import MDP
from lpmdp.model.model_set import ModelSet, Rows
from lpmdp.question import Question, Row
from lpmdp.tolerances import EPSILON, LIMIT, TERMS
from lpmdp.verify.check import check
from lpmdp.verify.game import Game, memory_for
from lpmdp.verify.guarantees import Played, guaranteed, require
from lpmdp.verify.proof import Member, RobustProof
from lpmdp.verify.verdict import Certificate, Refusal, Verdict

_SUM_TERMS = 64  # NumPy adds pairwise, so a sum of any length rounds no more often


def as_floor(row: Row) -> Row:
    """A ceiling, as a floor on the negated quantity."""
    return row if row.side < 0 else row._replace(quantity=-row.quantity, side=-1, bound=-row.bound)


def checked_member(models: ModelSet, member: Member, periods: int | None) -> MDP:
    """The model that has these rows, if they are in the sets."""
    require(len(member.order) == (periods or 1), "it was made for another number of periods")
    stages = [Rows(*rows) for rows in zip(member.probabilities, member.targets)]
    for number, sets in dict.fromkeys((number, models.at(t)) for t, number in enumerate(member.order)):
        require(0 <= number < len(stages), "it names rows that it lacks")
        rows, targets = stages[number]
        require(rows.shape == targets.shape == sets.targets.shape and sets.holds(rows), "its model is not in the set")
        if targets is not sets.targets:
            in_slot = np.arange(len(targets)) >= sets.spread(
                sets.indptr[1:] - (0 if sets.slots is None else sets.slots)
            )
            keys = np.sort(sets.spread(np.arange(len(sets.widths))) * sets.block + targets)
            fits = (targets == sets.targets) | (in_slot & (targets >= 0) & (targets < sets.block))
            require(fits.all() and np.diff(keys).all(), "its model has other transitions than the set")
    return models.member([stages[number] for number in member.order], periods)


def verdict_on(
    question: Question, criterion: Criterion, models: ModelSet, proof: RobustProof, tolerance: float
) -> Verdict:
    """The findings on a whole proof."""
    try:
        require(not isinstance(criterion, Average), "no proof covers an average over a set of models")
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
    mdp, sign, n, policy = question.mdp, question.sign, question.mdp.n_states, proof.policy
    rows = list(map(as_floor, question.rows(criterion.periods)))
    require(policy is not None and len(proof.guarantees) == len(rows), "it was made for other limits")
    require(not question.ratios and all(limit.relation != "==" for limit in question.limits.values()), _UNSUPPORTED)
    needed = {event for row in rows for event in memory_for(mdp, criterion, row.quantity)}
    labels = {label for event in proof.memory for label in event} - {None}
    require(needed <= set(proof.memory) and labels <= mdp.labels.keys(), "it remembers other events")
    assert policy is not None
    games = [Game(models, criterion, row.quantity, proof.memory, row.period) for row in rows]
    sure = [guaranteed(game, policy, own)[..., :n] for game, own in zip(games, proof.guarantees)]
    claimed = [own.values for own in proof.guarantees]
    require(all(np.shape(one) == other.shape for one, other in zip(claimed, sure)), "it was made for another model")
    if criterion.ends(mdp) is not None:
        require(policy.arrival is not None, "the policy may never reach the label")
        assert policy.arrival is not None
        sure[0] = np.where(Played.of(games[0], policy)[0].arrives(policy.arrival, games[0].astray)[:n], sure[0], -inf)

    def from_start(values: Sequence[Floats]) -> Floats:
        return np.array([at_start(question.start, own) + row.quantity.constant for own, row in zip(values, rows)])

    earned, sizes = from_start(claimed), np.array([at_start(question.start, np.abs(own)) for own in sure])
    sizes += [abs(row.quantity.constant) for row in rows]
    least = from_start(sure) - min(len(np.flatnonzero(question.start)) + 2, _SUM_TERMS) * EPSILON * sizes
    require(np.isfinite(least[0]) and np.isfinite(earned[0]), "the policy is sure of no finite amount")
    for row, use in zip(rows[1:], least[1:]):
        require(use >= row.bound - LIMIT * abs(row.bound), f"the policy may break the limit {row.name!r}")

    values, bound = claimed[0], sign * above.certificate.bound
    errors = np.abs(values - sure[0])
    if not question.limits:  # the policy must be optimal from every state
        happened = sum(weight * event.happens(mdp) for event, weight in rows[0].quantity.events.items())
        most = above.values[..., :n] + happened
        errors = np.maximum(errors, most - values + np.broadcast_to(above.errors, above.values.shape)[..., :n])
        require(((values == most) | np.isfinite(values)).all(), "a value is infinite on one side only")
    finite = np.isfinite(values)
    errors = np.where(finite, errors, 0)
    error, allowed = errors.max(), tolerance * np.abs(values[finite]).max() + _negligible(games[0])
    failure = None if error <= allowed else f"the values may be off by {error:.3g}, and {allowed:.3g} is allowed"
    short = max(earned[0] - least[0], 0.0)
    gap, kind = max(bound - earned[0], short), "bounds" if question.limits else "duality"
    objective = float(sign * earned[0] + 0)
    certificate = Certificate.around(objective, sign, float(gap), float(short), float(error), kind)
    usage = {}
    for name, limit in question.limits.items():
        own = np.array([amount for amount, row in zip(earned[1:], rows[1:]) if row.name == name])
        usage[name] = (-own if limit.relation == "<=" else own)[slice(None) if limit.each_period else 0] + 0.0
    tight, passing = bool(gap <= tolerance * sizes[0]), tolerance * error / allowed if allowed else inf
    return Verdict(above.proof, objective, certificate, failure, Refusal.GAP, tight, passing, values, errors, usage)


_UNSUPPORTED = "no proof covers a ratio or an equality over a set of models"


def at_start(start: Floats, values: Floats) -> float:
    """The mean of the first period's values, which may be infinite elsewhere."""
    states = np.flatnonzero(start)
    return float((start[states] * np.atleast_2d(values)[0, states]).sum())


def _negligible(game: Game) -> float:
    """An error that passes even if all values are 0: a tiny share of the smallest payment."""
    step = game.at(0)
    sizes = np.abs(step.reward if step.pay is None else np.append(step.reward, step.pay))
    return TERMS * float(sizes[sizes > 0].min()) if sizes.any() else 0.0
