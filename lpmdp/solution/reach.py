"""What can be reached from the start: by one policy, and, for the labels in a question's limits, by any."""

from collections.abc import Iterable, Iterator
from itertools import compress
from math import inf

import numpy as np

from lpmdp.arrays import Mask
from lpmdp.criteria import Criterion
from lpmdp.evaluation import Evaluation
from lpmdp.graph.analysis import Graph
from lpmdp.model.stages import superposed
from lpmdp.policy import MemoryPolicy
from lpmdp.quantities import Event, Quantity
from lpmdp.question import Question
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution.page import counted, named


def reached_states(evaluation: Evaluation) -> Mask:
    """``(periods or 1, S)``: the states that the policy may visit, however rarely. The graph decides, not float64."""
    mdp, criterion, layers = evaluation.mdp, evaluation.criterion, evaluation.policy.layers
    seen = np.zeros((criterion.periods or 1, mdp.n_states), bool)
    for component in compress(layers.policies, layers.weights > 0):
        policy = MemoryPolicy(layers.events, tuple(component)) if layers.events else component[0]
        product, rule = ProductMDP.of(policy, criterion.periods, criterion.ends(mdp))
        reached = product.reached(rule, criterion.periods, product.lift_start(evaluation.start) > 0)
        seen |= reached.reshape(len(seen), -1, mdp.n_states).any(axis=1)
    return seen


def unreached_labels(question: Question, criterion: Criterion, others: Iterable[Quantity] = ()) -> list[str]:
    """A sentence for each label in the limits, or in these other quantities, that no policy can reach."""
    quantities = [*(limit.quantity for limit in question.limits.values()), *others]
    terms = dict.fromkeys(term for quantity in quantities for term in quantity.terms)
    return [note for term in terms for note in _notes(question, criterion, term)]


def _notes(question: Question, criterion: Criterion, term: str | Event) -> Iterator[str]:
    mdp, moves = question.mdp, criterion.periods or inf
    ends = np.zeros(mdp.n_states, bool) if (until := criterion.ends(mdp)) is None else until
    if not isinstance(term, Event):
        if term in mdp.labels:
            # The state after the last decision counts only through terminal values.
            seen = moves if term in (getattr(criterion, "terminal_values", None) or {}) else moves - 1
            if reason := _why_unreached(question, criterion, term, ends, seen):
                yield f"{reason}, so expected({named(term)!r}) is always 0."
        return
    reason = _why_unreached(question, criterion, term.label, ends, moves)
    if term.avoid is not None and reason is None:
        before = _why_unreached(question, criterion, term.label, ends | mdp.labels[term.avoid], moves)
        reason = before and f"{before} before {named(term.avoid)!r}"
    if reason:
        yield f"{reason}, so {term} is always 0."
    elif term.avoid is not None and (reason := _why_unreached(question, criterion, term.avoid, ends, moves)):
        yield f"{reason}, so avoiding it changes nothing in {term}."


def _why_unreached(question: Question, criterion: Criterion, label: str, ends: Mask, moves: float) -> str | None:
    """Why no policy is in the label within so many moves, if none is. No move is made from the states ``ends``."""
    mdp = superposed(question.mdp)
    inside, graph, allowed = mdp.labels[label], Graph(mdp.dynamics), ~ends[mdp.pair_state]
    if not inside.any():
        return f"The label {named(label)!r} has no states"

    def fewest_moves(targets: Mask) -> float:
        distances = graph.distances(targets, allowed)[question.start > 0]
        return float(distances[distances >= 0].min()) if (distances >= 0).any() else inf

    needed = fewest_moves(inside)
    if mdp.endings is not None:  # arriving counts in the period of the move that ends the episode
        last = fewest_moves(graph.states_of(allowed & (mdp.endings @ inside.astype(float) > 0)))
        if last < (criterion.periods or inf):
            return None
    if needed < inf and needed <= moves:
        return None
    within = f" within {counted(criterion.periods, 'period')}" if criterion.periods and needed < inf else ""
    return f"No policy reaches {named(label)!r} from the start{within}"
