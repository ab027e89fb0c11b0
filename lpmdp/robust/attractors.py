"""Where a run may go and must go, when nature can give some transitions no probability at all."""

from typing import NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Ints, Mask
from lpmdp.model.draft import csr
from lpmdp.robust import kernels
from lpmdp.verify.game import Step


class Attractor(NamedTuple):
    """For each state, its rank or -1, and a row that leads to lower ranks."""

    rank: Ints
    choice: Ints


def attractor(step: Step, seeds: Mask, allowed: Mask | None = None, forced: bool = True) -> Attractor:
    """The states from which the ``allowed`` rows may reach the seeds: whatever nature does, or else if it helps."""
    monitor.check()
    sets, n, count = step.sets, step.n_states, int(seeds.sum())
    takes = np.where(sets.lower > 0 if forced else sets.upper > 0, np.inf, sets.upper)
    if sets.slots is not None:  # nature can move a slot to another state
        takes[sets.in_slot] = 0
    incoming = csr(takes, sets.targets, sets.indptr, n).tocsc()
    found, queue = Attractor(np.full(n, -1), np.full(n, -1)), np.zeros(n, np.int64)
    queue[:count], found.rank[seeds] = np.flatnonzero(seeds), np.arange(count)
    room = sets.sums(sets.upper) + sets.extra - 1 + 3 * sets.rounding
    rows = step.state.copy(), step.going & (True if allowed is None else allowed), room, sets.widths.astype(np.int64)
    kernel = kernels.for_size(kernels.attract, len(takes))
    kernel((incoming.indptr, incoming.indices, incoming.data), *rows, queue, count, tuple(found))
    return found


def states_of(step: Step, rows: Mask) -> Mask:
    return np.bincount(step.state[rows], minlength=step.n_states) > 0


def may_enter(step: Step, states: Mask) -> Mask:
    """The rows that nature can make enter these states."""
    sets = step.sets
    return step.going & sets.any(states[sets.worst_targets(-states.astype(float))] & (sets.upper > 0))


def may_reach(step: Step, states: Mask) -> Mask:
    """These states, and those from which nature can lead there."""
    while True:  # only slots need a second round
        reaching = attractor(step, states, forced=False).rank >= 0
        states = reaching | states_of(step, may_enter(step, reaching))
        if (states == reaching).all():
            return states


def idle_states(step: Step) -> Mask:
    """Those from which nothing is ever paid, whatever nature does."""
    paying = step.reward != 0
    if step.pay is not None:
        paying |= step.going & step.sets.any(step.pay != 0)
    states = states_of(step, paying)
    return ~(states if (states | states_of(step, ~step.going)).all() else may_reach(step, states))


def arrival_ranks(played: Step, astray: Mask) -> Ints:
    """Ranks that show from which states a policy surely ends, and not ``astray``. The others have -1."""
    rank = attractor(played, states_of(played, ~played.going) & ~astray).rank
    return rank if rank.min() >= 0 else np.where(may_reach(played, rank < 0), -1, rank)


def winning_region(step: Step, astray: Mask) -> tuple[Ints, Ints]:
    """The round in which each state is found lost, or 0 if some policy surely arrives from it; and that policy.

    From a lost state, nature can enter one that was lost earlier, or else keep away from all that were not yet lost.
    """
    goal, lost_in, allowed = states_of(step, ~step.going) & ~astray, np.zeros(step.n_states, np.int64), None
    while True:
        rank, choice = attractor(step, goal, allowed)
        if not (fresh := (rank < 0) & (lost_in == 0)).any():
            return lost_in, choice
        lost_in[fresh] = lost_in.max() + 1
        allowed = ~may_enter(step, lost_in > 0) & (lost_in == 0)[step.state]
