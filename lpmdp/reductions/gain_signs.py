"""Classifies end components by the sign of their optimal gain, which decides whether an undiscounted total is finite.

A positive gain makes the total infinite, and with a negative gain no optimal policy stays. If non-zero rewards cancel
to a gain of 0, there is a potential ``h`` with ``r + P h - h = 0`` on the component, and shaping by it gives a
zero-reward end component. The graph decides wherever the rewards have one sign. Elsewhere the sign is proven by bounds
on the gain, and rewards count as cancelling to within `CANCELLED` and `CANCELLED_ON_OWN_SCALE`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.bellman.compiled import bellman_for, bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.bounds import enclose, enclose_gains, with_room
from lpmdp.dp.chain_values import chain_values
from lpmdp.dp.iteration import iterate
from lpmdp.dp.proper import UnboundedRay
from lpmdp.dp.relative_values import Groups, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.graph.analysis import Graph
from lpmdp.graph.quotient import Quotient
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Row
from lpmdp.tolerances import CANCELLED, CANCELLED_ON_OWN_SCALE

_EXACT_BITS = 30  # well above the rounding of a solved potential


class GainSigns(NamedTuple):
    """The result of `classify`. Every other way of staying for ever has only zero rewards, or a negative gain."""

    positive: Mask
    """The pairs of a policy with a positive gain, one for each of its states."""
    cancelling: Mask
    """The pairs of the end components whose rewards cancel, to within rounding."""
    potential: Floats
    """A potential ``h`` with ``r + P h - h = 0`` on the cancelling pairs."""
    potential_error: Floats
    """Rows to add to it, which lift it above an exact potential and leave no pair more than its share of rounding."""


class UndecidedGain(Exception):
    """An end component on these states has a gain too near 0 for float64 to tell its sign."""

    def __init__(self, states: Ints):
        self.states = states


def classify(graph: Graph, inside: Mask, reward: Floats) -> GainSigns:
    """Classifies the end components among the pairs ``inside``. Only those of mixed sign need any arithmetic."""
    dynamics = graph.dynamics
    found = GainSigns(
        np.zeros_like(inside), np.zeros_like(inside), np.zeros(dynamics.n_states), np.zeros((3, dynamics.n_states))
    )
    if not (inside & (reward > 0)).any():
        return found
    nonnegative = graph.end_components(inside & (reward >= 0))[1]
    choice = graph.attractor_policy(nonnegative & (reward > 0), nonnegative)
    found.positive[choice[choice >= 0]] = True

    # Each round keeps the pairs that seem to cancel, and the next examines them on the scale of their own rewards.
    candidates = inside
    while True:
        unbounded = graph.reaching(graph.states_of(found.positive), inside)
        classes, mixed = graph.end_components(candidates & ~unbounded[dynamics.pair_state])
        mixed = mixed & np.isin(classes, classes[dynamics.pair_state[mixed & (reward > 0)]])[dynamics.pair_state]
        if not mixed.any():
            return found
        part, pairs, states = dynamics.restricted(mixed)
        bellman = bellman_for(part, 1.0)
        groups = Groups(np.unique(classes[states], return_inverse=True)[1])
        gaining, tight, bias = _solve_gains(bellman, groups, reward[pairs])
        if tight.all() and not len(gaining):
            try:
                gaining, bias, error = _prove_cancelling(bellman, groups, reward[pairs], bias)
            except UndecidedGain as undecided:
                raise UndecidedGain(states[undecided.states]) from None
            if not len(gaining):
                found.cancelling[pairs] = True
                found.potential[states] = bias
                found.potential_error[:, states] = error
                return found
        found.positive[pairs[gaining]] = True
        candidates = graph.pair_mask(pairs[tight])


def _solve_gains(bellman: BellmanOperator, groups: Groups, reward: Floats) -> tuple[Ints, Mask, Floats]:
    """The optimal pairs where the gain is proven positive, the pairs with no clear disadvantage, and the bias."""
    choice, _, bias = relative_values(bellman, groups, reward, StoppingRule())
    low = -enclose_gains(bellman, groups, reward, choice, bias, np.inf)[1].gain
    advantage, error = bellman.advantages(reward, bias)
    error = CANCELLED * (error / bellman.rounding + np.abs(bias)[bellman.dynamics.pair_state])
    gaining = (low > groups.greatest(error[choice]))[groups.labels]
    return choice[gaining], advantage >= -error, bias


def _prove_cancelling(
    bellman: BellmanOperator, groups: Groups, reward: Floats, bias: Floats
) -> tuple[Ints, Floats, Floats]:
    """Proves that every end component cancels on the scale of its own rewards, or finds one with a positive gain.

    Returns the pairs of that one, if any, then the potential and its error bound. The bias alone proves less: its
    rounding error is set by the largest reward of a maximal component, and can hide the gain of a small one inside.
    """
    graph, pair_state = bellman.graph, bellman.dynamics.pair_state
    zero_classes, zero_pairs = graph.end_components(reward == 0)
    members = zero_classes >= 0
    potential = bias.copy()
    if members.any():  # a potential that is constant on a zero-reward end component leaves its rewards at 0
        potential[members] = Groups(zero_classes[members]).greatest(bias[members])[zero_classes[members]]
    anchor_states = np.unique(groups.labels, return_index=True)[1]
    potential = _without_rounding(bellman, reward, potential - potential[anchor_states][groups.labels], potential)
    advantage, error = bellman.advantages(reward, potential)
    allowed_error = CANCELLED_ON_OWN_SCALE * error / bellman.rounding
    if not (np.abs(advantage) <= allowed_error).all():
        if len(gaining := _positive_component(graph, zero_classes, zero_pairs, advantage - allowed_error)[0]):
            return gaining, potential, error
        if len(negative := _positive_component(graph, zero_classes, zero_pairs, -advantage - allowed_error)[0]):
            raise UndecidedGain(pair_state[negative])

    # The checker allows a pair only a share of its own reward, so the rounding is moved to the pairs that have one.
    spread = np.zeros((2, len(potential)))
    excess = np.add(*with_room(bellman).advantages(reward, potential)) - CANCELLED_ON_OWN_SCALE * 0.99 * np.abs(reward)
    if (excess > 0).any():
        with suppress(UndecidedGain):
            spread = _positive_component(graph, zero_classes, zero_pairs, excess)[1]

    # An exact potential differs from this one by the advantages collected on the way to a fixed anchor state.
    anchors = bellman.dynamics.offsets[anchor_states]
    toward_anchor = graph.attractor_policy(graph.pair_mask(anchors))
    arrived = graph.pair_mask(anchors)[toward_anchor]
    chain = bellman_like(bellman, DecisionRule(toward_anchor).chain(bellman.dynamics).ending_at(arrived))
    collected = chain_values(chain, np.where(arrived, 0.0, (np.abs(advantage) + error)[toward_anchor]))
    distance = groups.greatest(collected.values + collected.error)[groups.labels]
    return np.zeros(0, np.intp), potential, np.vstack([distance, spread])


def _without_rounding(bellman: BellmanOperator, reward: Floats, anchored: Floats, otherwise: Floats) -> Floats:
    """The potential in few binary digits, if the rewards cancel it exactly, as whole numbers do."""
    unit = np.ldexp(1.0, int(np.frexp(np.abs(anchored).max())[1]) - _EXACT_BITS)
    short = np.round(anchored / unit) * unit
    return otherwise if bellman.advantages(reward, short)[0].any() else short


def _positive_component(graph: Graph, zero_classes: Ints, zero_pairs: Mask, reward: Floats) -> tuple[Ints, Floats]:
    """The pairs of an end component with a positive gain, or none and the proof that there is no such component.

    The proof is a finite bound on the optimal stopping problem, in which every state may also end the episode.
    """
    classes = zero_classes.copy()
    alone = zero_classes < 0
    classes[alone] = zero_classes.max() + 1 + np.arange(alone.sum())
    quotient = Quotient(graph, classes, zero_pairs, stay_actions=True)
    bellman = bellman_for(quotient.dynamics, 1.0)
    quotient_reward = np.append(reward, 0.0)[quotient.pairs]
    try:
        choice, values = iterate(
            bellman, quotient_reward, StoppingRule(), choice=quotient.dynamics.offsets[:-1].copy(), loops=True
        )
    except UnboundedRay as ray:
        played = quotient.lift(ray.choice)
        return played[np.isin(quotient.image, quotient.dynamics.pair_state[ray.pairs])], np.zeros((2, len(classes)))
    with suppress(UnboundedRay):
        goal = float(np.abs(quotient_reward).max())
        bound = enclose(bellman, quotient_reward, choice, values, goal, loops=True, both_sides=False)[0]
        if np.isfinite(bound.error).all():
            return np.zeros(0, np.intp), np.vstack([bound.values, bound.correction])[:, quotient.image]
    raise UndecidedGain(np.arange(len(classes)))


def viable_end_components(graph: Graph, inside: Mask, table: Sequence[Floats], rows: Sequence[Row]) -> Mask:
    """The end components in which a policy might stay for ever without making some row infinitely bad.

    A pair is removed if it worsens a row and no pair of its component improves that row, until there is no such pair.
    """
    pair_state = graph.dynamics.pair_state
    while True:
        classes, inside = graph.end_components(inside)
        diverging = np.zeros_like(inside)
        for values, row in zip(table, rows):
            for side in (row.side,) if row.side else (1, -1):
                offset = np.isin(classes, classes[pair_state[inside & (side * values < 0)]])
                diverging |= inside & (side * values > 0) & ~offset[pair_state]
        if not diverging.any():
            return inside
        inside = inside & ~diverging
