"""What staying for ever in a model's end components does to an undiscounted sum."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.bellman.compiled import bellman_for, bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.criteria.stationary import chain_values
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import iterate
from lpmdp.dp.proper import UnboundedRay
from lpmdp.dp.relative_values import Groups, enclose_gains, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.graph.analysis import Graph
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Row
from lpmdp.reductions.quotient import Quotient
from lpmdp.tolerances import CANCELLED, CANCELLED_ON_OWN_SCALE


class Loops(NamedTuple):
    """Masks over the pairs. Every other way of staying for ever earns nothing at all, or loses without bound."""

    rich: Mask
    """A policy that earns without bound, with one pair for each of its states."""
    balanced: Mask
    """Loops whose rewards cancel, to within rounding."""
    potential: Floats
    """Values for which every balanced pair has no advantage."""
    potential_error: Floats
    """How far they may be from values for which that is exactly so."""


class TooFaint(Exception):
    """A loop through these states gains or loses too little for float64 to tell which."""

    def __init__(self, states: Ints):
        self.states = states


def classify(graph: Graph, inside: Mask, reward: Floats) -> Loops:
    """Sorts the loops among the pairs ``inside`` end components. Only those of mixed sign need any arithmetic."""
    dynamics = graph.dynamics
    loops = Loops(np.zeros_like(inside), np.zeros_like(inside), *np.zeros((2, dynamics.n_states)))
    if not (inside & (reward > 0)).any():
        return loops
    free = graph.end_components(inside & (reward >= 0))[1]
    choice = graph.approach(free & (reward > 0), free)
    loops.rich[choice[choice >= 0]] = True

    # Each round keeps the loops that seem to cancel, and the next looks at them on their own scale.
    suspects = inside
    while True:
        classes, mixed = graph.end_components(
            suspects & ~graph.reaching(graph.owning(loops.rich), inside)[dynamics.pair_state]
        )
        mixed = mixed & np.isin(classes, classes[dynamics.pair_state[mixed & (reward > 0)]])[dynamics.pair_state]
        if not mixed.any():
            return loops
        part, pairs, states = dynamics.restricted(mixed)
        bellman, groups = bellman_for(part, 1.0), Groups(np.unique(classes[states], return_inverse=True)[1])
        paying, tight, bias = _best_loops(bellman, groups, reward[pairs])
        if tight.all() and not len(paying):
            try:
                paying, bias, error = _cancelling(bellman, groups, reward[pairs], bias)
            except TooFaint as faint:
                raise TooFaint(states[faint.states]) from None
            if not len(paying):
                loops.balanced[pairs], loops.potential[states], loops.potential_error[states] = True, bias, error
                return loops
        loops.rich[pairs[paying]] = True
        suspects = graph.pair_mask(pairs[tight])


def _best_loops(bellman: BellmanOperator, groups: Groups, reward: Floats) -> tuple[Ints, Mask, Floats]:
    """The best policy's pairs where it clearly gains, the pairs that do not clearly lose, and relative values."""
    choice, _, bias = relative_values(bellman, groups, reward, StoppingRule())
    low = enclose_gains(bellman, groups, reward, choice, bias, np.inf)[0]
    advantage, error = bellman.advantages(reward, bias)
    error = CANCELLED * (error / bellman.rounding + np.abs(bias)[bellman.dynamics.pair_state])
    gaining = (low > groups.greatest(error[choice]))[groups.labels]
    return choice[gaining], advantage >= -error, bias


def _cancelling(bellman: BellmanOperator, groups: Groups, reward: Floats, bias: Floats) -> tuple[Ints, Floats, Floats]:
    """Proves that every loop cancels on the scale of its own rewards, or returns the pairs of one that pays.

    Then come the potential and its error bound. Relative values alone prove less: their rounding, which the largest
    reward of a component sets, can hide all that a small loop earns.
    """
    graph, pair_state = bellman.graph, bellman.dynamics.pair_state
    idle_classes, idle = graph.end_components(reward == 0)
    members, potential = idle_classes >= 0, bias.copy()
    if members.any():  # so that a loop with no rewards has no advantages either
        potential[members] = Groups(idle_classes[members]).greatest(bias[members])[idle_classes[members]]
    advantage, error = bellman.advantages(reward, potential)
    allowance = CANCELLED_ON_OWN_SCALE * error / bellman.rounding
    if not (np.abs(advantage) <= allowance).all():
        if len(paying := _paying_loop(graph, idle_classes, idle, advantage - allowance)):
            return paying, potential, error
        if len(losing := _paying_loop(graph, idle_classes, idle, -advantage - allowance)):
            raise TooFaint(pair_state[losing])

    # An exact potential differs from this one by the advantages collected on any way to one state of the component.
    anchors = bellman.dynamics.offsets[np.unique(groups.labels, return_index=True)[1]]
    way = graph.approach(graph.pair_mask(anchors))
    arrived = graph.pair_mask(anchors)[way]
    chain = bellman_like(bellman, DecisionRule(way).chain(bellman.dynamics).ending_at(arrived))
    collected = chain_values(chain, np.where(arrived, 0.0, (np.abs(advantage) + error)[way]))
    return np.zeros(0, np.intp), potential, collected.values + collected.error


def _paying_loop(graph: Graph, idle_classes: Ints, idle: Mask, reward: Floats) -> Ints:
    """The pairs of a loop with a positive gain, or none if the best total with a choice to stop is proven finite."""
    classes, alone = idle_classes.copy(), idle_classes < 0
    classes[alone] = idle_classes.max() + 1 + np.arange(alone.sum())
    quotient = Quotient(graph, classes, idle, rests=True)
    bellman, own = bellman_for(quotient.dynamics, 1.0), np.append(reward, 0.0)[quotient.pairs]
    try:
        choice, values = iterate(bellman, own, StoppingRule(), choice=quotient.dynamics.offsets[:-1].copy(), loops=True)
    except UnboundedRay as loop:
        played = quotient.lift(loop.choice)
        return played[np.isin(quotient.image, quotient.dynamics.pair_state[loop.pairs])]
    with suppress(UnboundedRay):
        if np.isfinite(enclose(bellman, own, choice, values, float(np.abs(own).max()), loops=True)[0]).all():
            return np.zeros(0, np.intp)
    raise TooFaint(np.arange(len(classes)))


def tempting(graph: Graph, inside: Mask, table: Sequence[Floats], rows: Sequence[Row]) -> Mask:
    """The end components left once every pair is removed whose endless use would surely ruin some row."""
    pair_state = graph.dynamics.pair_state
    while True:
        classes, inside = graph.end_components(inside)
        ruinous = np.zeros_like(inside)
        for values, row in zip(table, rows):
            for side in (row.side,) if row.side else (1, -1):
                redeemed = np.isin(classes, classes[pair_state[inside & (side * values < 0)]])
                ruinous |= inside & (side * values > 0) & ~redeemed[pair_state]
        if not ruinous.any():
            return inside
        inside = inside & ~ruinous
