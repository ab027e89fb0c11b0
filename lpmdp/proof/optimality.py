"""Proofs that a policy is optimal or feasible, or that none is.

Each function yields the cheapest proof first, and then fuller ones for as long as the checker asks for more.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Criterion, Discounted, Total
from lpmdp.dp.proper import UnboundedRay
from lpmdp.errors import ProofError
from lpmdp.formulations import formulation_of
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.formulations.pricing import DPResult
from lpmdp.graph.analysis import Graph
from lpmdp.policy import AnyPolicy
from lpmdp.policy.rule import DecisionRule
from lpmdp.proof.graph_witnesses import find_lost, recurrence_ranks, settled_states
from lpmdp.proof.policies import arrival, evaluated, policy_values
from lpmdp.question import Question
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.shortest_path import ShortestPath
from lpmdp.verify.arithmetic import Arithmetic
from lpmdp.verify.exclusion import costs_of
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Component, Proof, Values, Witness


def by_residual(dp_result: DPResult) -> Proof:
    """Under `Discounted` without limits: the proof that holds only the policy and its values."""
    return Proof("optimal", policy=(Component(1.0, dp_result.rule.pairs, None, (Values(dp_result.values),)),))


def without_limits(lp: OccupancyLP, dp_result: DPResult, goal: float, tolerance: float = 0.0) -> Iterator[Proof]:
    """Proofs that the result's rule is optimal in every state, to within about ``goal``.

    The first may instead bound each state to about the relative ``tolerance``.
    """
    product, criterion, reward = lp.product, lp.criterion, lp.pricing.reward([1.0])
    rule = lp.reduction.lift_rule(dp_result.rule)
    visited = None
    if product.copies > 1:  # the memory is dropped if it makes no difference from any of the model's states
        rule = product.rule_of(lp.reduction.policy(dp_result.rule, everywhere=True), lp.periods)
        visited = product.reached(rule, lp.periods, product.lift_start(np.ones(product.mdp.n_states)) > 0)
    outline = outline_of(lp)
    if lp.periods is not None:
        yield replace(outline, policy=(Component(1.0, rule.pairs),))
        return
    until = criterion.ends(product.mdp) is not None
    distance = arrival(lp.product.graph, product.ending_elsewhere, rule) if until else None

    def proof(above: Witness, below: Witness) -> Proof:
        if visited is not None:
            below = _only_in(visited, below)
        policy = Component(1.0, rule.pairs, None, (Values(values, above, below),), distance)
        return Proof("optimal", outline.memory, outline.settled, (policy,), None, above, (), outline.lost)

    def with_descent(below: Witness) -> Witness:
        return below if until else replace(below, ranks=_descent(lp, rule, below))

    if (quick := lp.pricing.quick_witnesses(reward, dp_result, tolerance)) is not None:
        values = lp.reduction.lift_values(dp_result.values)
        # These witnesses show progress at every step but those inside an end component.
        circling = isinstance(lp.reduction, ShortestPath) and lp.reduction.in_end_component.any()
        yield proof(quick[0], with_descent(quick[1]) if circling else quick[1])
    values = lp.reduction.lift_values(lp.pricing.with_exact_zeros(reward, dp_result, goal))
    if isinstance(criterion, Discounted):  # the contraction alone often proves enough
        yield proof(Witness(dp_result.values), Witness(-dp_result.values))
    above, below = lp.pricing.witnesses(reward, dp_result, goal, both_sides=True)
    if not isinstance(criterion, Total):
        yield proof(above, below)
        return
    if above.cancelling is None:
        below = with_descent(below)
        yield proof(above, below)
    above = _with_ranks(lp, outline, above, [1.0])
    if above.ranks:  # for free steps in states of negative value
        yield proof(above, below)
    evaluator = formulation_of(criterion).evaluator(product, rule, lp.question.start)
    own, finite = policy_values(evaluator, criterion, lp.rows[0].quantity), np.isfinite(values)
    yield proof(above, _only_in(finite, own.below))  # for shaped rewards, and for episodes too long for float64
    # The policy's own values have as many digits as it needs, and are a bound if no other action comes near.
    yield proof(replace(_only_in(finite, own.above), ranks=above.ranks), _only_in(finite, own.below))


def _only_in(states: Mask, witness: Witness) -> Witness:
    """The witness, claiming nothing of the other states."""
    return replace(witness, values=np.where(states, witness.values, np.nan))


def _descent(lp: OccupancyLP, rule: DecisionRule, below: Witness) -> tuple[Ints, ...]:
    """Under ``Total()``: the rule's distance to the end or to a state worth 0, if the witness may not show progress.

    That is so where a step leaves both the values and the correction as they are.
    """
    graph, matrix = lp.product.graph, lp.product.dynamics.matrix
    ends = graph.terminating[rule.pairs] | (below.values == 0)
    states = np.flatnonzero(~ends)
    following = matrix.indices[matrix.indptr[rule.pairs[states]]]
    assert below.correction is not None
    if not (
        (below.values[following] == below.values[states]) & (below.correction[following] == below.correction[states])
    ).any():
        return ()
    return (graph.distances(ends, graph.pair_mask(rule.pairs)).clip(0),)


def with_limits(
    lp: OccupancyLP,
    policy: AnyPolicy,
    prices: Floats,
    dp_result: DPResult,
    tolerance: float,
    guesses: Sequence[Floats] = (),
) -> Iterator[Proof]:
    """Proofs that the policy meets the limits, and that at these prices the result's values bound the optimum.

    ``guesses`` estimates the policy's values for each row in the reduced MDP, or is empty.
    """
    lifted = [np.append(guess, 0.0)[lp.reduction.state_from_product] for guess in guesses]
    sides = evaluated(lp.question, lp.criterion, lp.product, policy, lifted)
    components = next(sides)
    earned = 0.0
    for part in components if lp.periods is None else ():
        starts = lp.question.start > 0
        earned += part.weight * lp.comm.sum(lp.question.start[starts] * part.totals[0].values[: len(starts)][starts])
    for bound in lagrangian_bounds(lp, 1.0, prices, dp_result, tolerance * abs(earned + lp.constants[0]) / 2):
        yield replace(bound, policy=components)
    for components in sides:
        yield replace(bound, policy=components)


def lagrangian_bounds(
    lp: OccupancyLP, objective_weight: float, prices: Floats, dp_result: DPResult, goal: float
) -> Iterator[Proof]:
    """Proofs with no policy, of a bound at these prices. With no weight on the objective they claim infeasibility."""
    outline = replace(outline_of(lp, "optimal" if objective_weight else "infeasible"), prices=prices)
    weights, above = [objective_weight, *-prices], None
    if lp.periods is None:
        with suppress(UnboundedRay):
            above = lp.pricing.witnesses(lp.pricing.reward(weights), dp_result, goal, both_sides=False)[0]
    if above is not None and above.cancelling is not None and not objective_weight:
        _potential, unshaped, *_ = above.values  # only the objective is shaped
        above = Witness(unshaped, above.correction)
    if above is not None and lp.reduction.unsafe is not None:
        above = _only_in(~lp.reduction.unsafe, above)
    yield replace(outline, bound=above)
    if above is not None and isinstance(lp.criterion, Total) and lp.criterion.until is None:
        yield replace(outline, bound=_with_ranks(lp, outline, above, weights))


def of_policy(question: Question, criterion: Criterion, policy: AnyPolicy) -> Iterator[Proof]:
    """Proofs of what a policy earns, and that it meets the limits."""
    product = formulation_of(criterion).product(question)
    if not set(policy.layers.events) <= set(product.events):
        events = tuple(dict.fromkeys(product.events + policy.layers.events))
        product = ProductMDP(question.mdp, events, product.ends, product.change)
    for components in evaluated(question, criterion, product, policy):
        yield Proof("feasible", product.events, settled_states(question, product), components)


def infeasible_by_graph(question: Question, criterion: Criterion) -> Proof:
    """The proof that the graph alone leaves no policy from the start."""
    formulation, rows = formulation_of(criterion), question.rows(criterion.periods)
    product = formulation.product(question)
    ban = formulation.ban(product, rows, question.start, question.limits)
    tight = () if ban is None else tuple(ban.limits)
    proof = Proof(
        "infeasible", product.events, settled_states(question, product), (), np.zeros(len(rows) - 1), None, tight
    )
    if criterion.periods is not None:
        return proof
    return _with_lost(question, criterion, proof, product.graph, np.ones(product.dynamics.n_states, bool))


def outline_of(lp: OccupancyLP, claim: Literal["optimal", "infeasible"] = "optimal") -> Proof:
    """What every proof for this LP has: its memory, and what the graph excludes."""
    tight = () if lp.ban is None else tuple(lp.ban.limits)
    proof = Proof(claim, lp.product.events, settled_states(lp.question, lp.product), tight=tight)
    if lp.periods is not None or (outside := lp.reduction.unsolved) is None:
        return proof
    dynamics = lp.product.dynamics
    if not ((dynamics.matrix @ outside.astype(float) > 0) & ~outside[dynamics.pair_state]).any():
        return proof
    return _with_lost(lp.question, lp.criterion, proof, lp.product.graph, outside)


def _with_lost(question: Question, criterion: Criterion, proof: Proof, graph: Graph, candidates: Mask) -> Proof:
    with suppress(ProofError):  # the checker will say so again
        problem = Problem(question, criterion, proof, Arithmetic())
        return replace(
            proof, lost=find_lost(problem, graph, candidates, shape=not question.limits and proof.claim == "optimal")
        )
    return proof


def _with_ranks(lp: OccupancyLP, outline: Proof, above: Witness, weights: list[float]) -> Witness:
    """Under ``Total()``: the witness, with ranks for the pairs that earn nothing of the weighted reward."""
    if lp.criterion.ends(lp.product.mdp) is not None:
        return above
    problem = Problem(lp.question, lp.criterion, outline, Arithmetic())
    free = problem.priced(weights) == 0
    if lp.ban is not None:
        free &= ~lp.ban.never & ~lp.ban.not_for_ever
    return replace(above, ranks=recurrence_ranks(lp.product.graph, free, costs_of(problem))[0])
