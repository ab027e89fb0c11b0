"""A policy's side of a proof, and the way back from a proof to the user's policy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, frozen
from lpmdp.criteria import Criterion, Total
from lpmdp.formulations import formulation_of
from lpmdp.formulations.evaluator import PolicyEvaluator
from lpmdp.graph.analysis import Graph
from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy, MemoryPolicy, Mixture, Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Question
from lpmdp.reductions.product import ProductMDP
from lpmdp.verify.proof import Component, Proof, Values


def evaluated(
    question: Question, criterion: Criterion, product: ProductMDP, policy: AnyPolicy, guesses: Sequence[Floats] = ()
) -> Iterator[tuple[Component, ...]]:
    """The policy with its values for the objective, limits and ratios, and then with the sizes of their terms too.

    ``guesses`` has a warm start for the objective and each limit, or is empty.
    """
    parts = zip(policy.weights.tolist(), policy.policies) if isinstance(policy, Mixture) else [(1.0, policy)]
    rules = [(weight, product.rule_of(part, criterion.periods)) for weight, part in parts if weight > 0]
    components = [Component(weight, rule.pairs, product.by_decision(rule).weights) for weight, rule in rules]
    if criterion.periods is not None:
        yield tuple(components)
        return
    quantities = [row.quantity for row in question.rows(None)] + question.ratio_parts
    evaluators = [formulation_of(criterion).evaluator(product, rule, question.start) for _, rule in rules]
    graph = product.graph
    components = [
        replace(
            part,
            totals=tuple(
                policy_values(evaluator, criterion, quantity, guess=guess)
                for quantity, guess in zip_longest(quantities, guesses)
            ),
            arrival=arrival(graph, product.ending_elsewhere, evaluator.rule)
            if criterion.ends(question.mdp) is not None
            else None,
        )
        for part, evaluator in zip(components, evaluators)
    ]
    yield tuple(components)

    def with_size(evaluator: PolicyEvaluator, quantity: Quantity, values: Values) -> Values:
        played = product.undiscounted_rewards(quantity)[evaluator.rule.pairs]
        if product.dynamics.comm.min(played) >= 0 or product.dynamics.comm.max(played) <= 0:
            return values
        return replace(values, size=policy_values(evaluator, criterion, quantity, absolute=True).below)

    sized = [
        replace(part, totals=tuple(with_size(evaluator, *total) for total in zip(quantities, part.totals)))
        for part, evaluator in zip(components, evaluators)
    ]
    if any(total.size is not None for part in sized for total in part.totals):
        yield tuple(sized)


def policy_values(
    evaluator: PolicyEvaluator,
    criterion: Criterion,
    quantity: Quantity,
    absolute: bool = False,
    guess: Floats | None = None,
) -> Values:
    values = evaluator.proven(quantity, absolute, guess)
    if not isinstance(criterion, Total):
        return values
    ranks = (evaluator.rank(),)
    return replace(values, above=replace(values.above, ranks=ranks), below=replace(values.below, ranks=ranks))


def policy_of(proof: Proof, mdp: MDP, periods: int | None) -> AnyPolicy:
    """The proof's policy in the user's form. It has a memory only if it plays differently for some memory."""

    def markov(pairs: Ints, probabilities: Floats | None) -> Policy:
        """With just these probabilities: dividing by their sum would round them away from those that were proven."""
        if probabilities is None:
            return Policy(mdp, DecisionRule(pairs), periods)
        period, pair = np.divmod(pairs, mdp.n_pairs)
        return Policy(mdp, DecisionRule(pairs, probabilities, period * mdp.n_states + mdp.pair_state[pair]), periods)

    def of_layer(layer: Floats) -> Policy:
        pairs = np.flatnonzero(layer)
        return markov(pairs, layer.ravel()[pairs] if len(pairs) > (periods or 1) * mdp.n_states else None)

    def played(part: Component) -> Policy | MemoryPolicy:
        if not proof.memory:
            return markov(part.pairs, part.probabilities)
        table = np.zeros((periods or 1, 1 << len(proof.memory), mdp.n_pairs))
        table.ravel()[part.pairs] = 1.0 if part.probabilities is None else part.probabilities
        layers: Floats = table.transpose(1, 0, 2) if periods else table[0]
        if (layers == layers[0]).all():
            return of_layer(layers[0])
        return MemoryPolicy(proof.memory, tuple(map(of_layer, layers)))

    if len(proof.policy) == 1:
        return played(proof.policy[0])
    return Mixture(frozen(np.array([part.weight for part in proof.policy])), tuple(map(played, proof.policy)))


def arrival(graph: Graph, ending_elsewhere: Mask, rule: DecisionRule) -> Ints:
    """Under ``Total(until=...)``: the rule's distance from the label, or -1 where it may never get there."""
    played = graph.pair_mask(rule.pairs)
    distance = graph.distances(graph.states_of(played & graph.terminating & ~ending_elsewhere), played)
    failing = (distance < 0) | graph.states_of(played & ending_elsewhere)
    return np.where(graph.reaching(failing, played), -1, distance)
