"""The derivative of the optimum as a model moves in a straight line toward another, by the envelope theorem.

With the occupancy ``x``, the reward ``r`` less the limits at their prices, and the optimal values ``v`` of that reward,

    d optimum = sum over pairs of x * (d r + discount * d P v),

which is the occupancy times the change in the Bellman residual of ``v``. Under `Average` the bias takes the place of
``v``, and the visits to transient states add their change in the expected gain. `Kinks` finds where this fails.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Average, Criterion, Total
from lpmdp.errors import ModelError
from lpmdp.formulations import formulation_of
from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy, MemoryPolicy
from lpmdp.quantities import Event
from lpmdp.question import Question, require_model
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.time_change import time_change
from lpmdp.solution.kinks import Kinks
from lpmdp.solution.move import Dual, Move
from lpmdp.solution.residuals import Equations, Play, Worth


def derivative(question: Question, criterion: Criterion, policy: AnyPolicy, dual: Dual, other: MDP) -> float:
    """For the maximised objective. Raises an `UnsupportedError` where it can tell that there is none."""
    _require_alike(question, criterion, other)
    formulation, rows = formulation_of(criterion), question.rows(criterion.periods)
    product = formulation.product(question)
    formulation.product(replace(question, mdp=other))  # which raises if the question has no meaning there
    moved = ProductMDP(other, product.events, product.ends, time_change(other, criterion))
    move = Move(Equations(product, rows, criterion), Equations(moved, rows, criterion), dual)
    layers, plays, slope = policy.layers, [], 0.0
    for weight, parts in compress(zip(layers.weights, layers.policies), layers.weights > 0):
        rule = product.rule_of(
            MemoryPolicy(layers.events, tuple(parts)) if layers.events else parts[0], criterion.periods
        )
        plays.append((weight, Play(move.before, rule, question.start)))
    kinks = Kinks(move, [play for _, play in plays])
    for weight, play in plays:
        worth = Worth(move.values, play.worth(move.rewards).bias if isinstance(criterion, Average) else None)
        change = move.of_residuals(move.weights, worth)
        kinks.require_same_structure(play, worth, change)
        kinks.require_no_better_tie(play, worth, change)
        slope += weight * _total(move, play, worth, change)

    def use_of(row: int) -> tuple[float, float]:
        """The derivative of what the policy uses of a limit's row, and the size of its terms."""
        unit, totals = np.eye(1, len(rows), row)[0], np.zeros(2)
        for weight, play in plays:
            worth = play.worth(move.before.rewards(unit))
            change = move.of_residuals(unit, worth)
            totals += weight * np.array([_total(move, play, worth, change), (play.flow * np.abs(change)).sum()])
        return totals[0], totals[1]

    kinks.require_one_price(use_of)
    return float(slope)


def _total(move: Move, play: Play, worth: Worth, change: Floats) -> float:
    total = (play.flow * change).sum()
    if worth.bias is not None and (shift := move.of_gains(worth.values)).any():
        total += play.start @ play.worth(move.while_transient(play, shift), Total()).values[0]
    return float(total)


def _require_alike(question: Question, criterion: Criterion, other: MDP) -> None:
    require_model(other)
    mdp = question.mdp
    same_pairs = mdp.pairs is other.pairs or (
        np.array_equal(mdp.pair_state, other.pair_state)
        and np.array_equal(mdp.pair_action, other.pair_action)
        and (mdp.states, mdp.actions) == (other.states, other.actions)
    )
    quantities = [question.objective, *(limit.quantity for limit in question.limits.values())]
    terms = [term for quantity in quantities for term in quantity.terms]
    names = {name for term in terms for name in ((term.label, term.avoid) if isinstance(term, Event) else (term,))}
    names.add(getattr(criterion, "until", None))
    differences = {
        "its states, actions or their order": not same_pairs,
        "its terminal states": not np.array_equal(mdp.terminal, other.terminal),
        "its start": other.has_start
        and not any(np.array_equal(other.start, own) for own in (mdp.start, question.start)),
        "whether it has rates": (mdp.continuous_time is None) != (other.continuous_time is None),
    }
    for name in filter(None, names):
        if name in mdp.labels or name in other.labels:
            same = name in mdp.labels and name in other.labels and np.array_equal(mdp.labels[name], other.labels[name])
            differences[f"its label {name!r}"] = not same
    for what in compress(differences, differences.values()):
        raise ModelError(
            f"The other model differs in {what}, and only transitions and metrics can move along a line. Make it with "
            "mdp.replace(transitions=..., metrics=...), or build it with the same states= and options."
        )
