"""The derivative of the optimum as a model moves in a straight line toward another, by the envelope theorem.

With the occupancy ``x``, the reward ``r`` less the limits at their prices, and the optimal values ``v`` of that reward,

    d optimum = sum over pairs of x * (d r + discount * d P v),

which is the occupancy times the change in the Bellman residual of ``v``. Under `Average` the bias takes the place of
``v``, and the visits to transient states add their change in the expected gain. The modules `jumps` and `kinks`
find where this fails.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from lpmdp.criteria import Average, Criterion
from lpmdp.errors import ModelError
from lpmdp.formulations import formulation_of
from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy, MemoryPolicy
from lpmdp.quantities import Event
from lpmdp.question import Question, require_model
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.time_change import time_change
from lpmdp.solution.jumps import require_no_jump
from lpmdp.solution.kinks import require_no_kink
from lpmdp.solution.perturbation import Dual, Perturbation
from lpmdp.solution.residuals import Equations, FixedPolicy, ValueFunction


def derivative(question: Question, criterion: Criterion, policy: AnyPolicy, dual: Dual, other: MDP) -> float:
    """For the maximised objective. Raises an `UnsupportedError` where it can tell that there is none."""
    _require_alike(question, criterion, other)
    formulation, rows = formulation_of(criterion), question.rows(criterion.periods)
    product = formulation.product(question)
    formulation.product(replace(question, mdp=other))  # which raises if the question has no meaning there
    moved = ProductMDP(other, product.events, product.ends, time_change(other, criterion))
    before = Equations(product, rows, criterion)
    layers, policies = policy.layers, []
    for weight, rules in compress(zip(layers.weights.tolist(), layers.policies), layers.weights > 0):
        plan = MemoryPolicy(layers.events, tuple(rules)) if layers.events else rules[0]
        policies.append(FixedPolicy(before, product.rule_of(plan, criterion.periods), question.start, weight))
    flow = np.sum([own.weight * own.flow for own in policies], axis=0)
    delta = Perturbation(before, Equations(moved, rows, criterion), dual, flow)
    averaged = isinstance(criterion, Average)
    biases = [own.evaluate(delta.rewards).bias if averaged else None for own in policies]
    functions = [ValueFunction(delta.values, bias) for bias in biases]
    changes = [delta.of_residuals(delta.weights, function) for function in functions]
    parts = list(zip(policies, functions, changes))
    for part in parts:
        require_no_jump(delta, *part)
    require_no_kink(delta, policies, functions, changes)
    return sum(own.weight * delta.slope(own, function, change) for own, function, change in parts)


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
