"""Finds the ranks and sets that let the checker confirm the graph's claims in one pass each."""

from collections.abc import Sequence

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.bellman.compiled import bellman_for
from lpmdp.dp.relative_values import Groups, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.graph.analysis import Graph
from lpmdp.quantities import Event
from lpmdp.question import Question
from lpmdp.reductions.product import ProductMDP
from lpmdp.verify.exclusion import costs_of, forbidden, without_divergent
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Lost


def settled_states(question: Question, product: ProductMDP) -> tuple[tuple[Event, Mask], ...]:
    """For each of the question's events that the product does not remember: the states that may follow its decision."""
    quantities = [question.objective, *(limit.quantity for limit in question.limits.values())]
    events = dict.fromkeys(event for quantity in quantities for event in quantity.events if event not in product.events)
    plain = ProductMDP(product.mdp, (), product.ends) if product.events else product
    return tuple((event, plain.following(event)) for event in events)


def recurrence_ranks(graph: Graph, pairs: Mask, costs: Sequence[Floats]) -> tuple[tuple[Ints, ...], Mask]:
    """Ranks with which `lpmdp.verify.exclusion.recurrent` narrows these pairs as far as it can, and what remains."""
    ranks, pair_state = [], graph.dynamics.pair_state
    pairs = pairs & ~graph.terminating
    while pairs.any():
        classes, inside = graph.end_components(pairs)
        ranks.append(graph.settling_order(classes, pairs & ~inside))
        pairs = without_divergent(inside, classes[pair_state], costs)
        if (pairs == inside).all():
            break
    return tuple(ranks), pairs


def find_lost(problem: Problem, graph: Graph, candidates: Mask, shape: bool) -> Lost:
    """The states among these from which no policy competes. If ``shape``, a loop of both signs counts by gain."""
    pair_state = graph.dynamics.pair_state
    never, finitely = forbidden(problem)
    pairs, costs, potential = candidates[pair_state] & ~never, costs_of(problem), None
    ranks, viable = recurrence_ranks(graph, pairs & ~finitely, costs)
    if shape and costs and (viable & (costs[0] > 0)).any():
        potential = _bias(graph, viable, -costs[0])
        costs.append(-problem.moves.advantages(-costs[0], potential, 1))
        ranks, viable = recurrence_ranks(graph, pairs & ~finitely, costs)
    classes, inside = graph.end_components(pairs)
    order = graph.settling_order(classes, pairs & ~inside, ~candidates | graph.states_of(viable), ending=False)
    return Lost(order, ranks, potential)


def _bias(graph: Graph, inside: Mask, reward: Floats) -> Floats:
    """Relative values in these end components. Where the optimal gain is negative, so are all of their advantages."""
    part, pairs, states = graph.dynamics.restricted(inside)
    groups = Groups(graph.end_components(inside)[0][states])
    bias = np.zeros(graph.dynamics.n_states)
    bias[states] = relative_values(bellman_for(part, 1.0), groups, reward[pairs], StoppingRule())[2]
    return bias
