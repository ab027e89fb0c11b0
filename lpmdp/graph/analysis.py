"""Qualitative analysis of an MDP: reachability, almost-sure reachability and maximal end components.

The answers depend only on which transitions have positive probability, so they are exact. ``allowed`` is a mask over
the pairs that may be played; by default all may.

A distributed model supports only `reachable`, `distances`, `reaching`, `attractor_policy` and `clusters`. Each rank's
search stops at its ghost states, so the ranks exchange what they found and repeat until none finds more.
"""

from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Ints, Mask, Sparse
from lpmdp.backends.jit import Kernel, interpreting_pays
from lpmdp.backends.size import is_small
from lpmdp.backends.views import fixed, unsigned
from lpmdp.graph import searches
from lpmdp.model.dynamics import Dynamics

_SAMPLED_STATES = 500  # enough to tell which way most transitions lead
_PLAIN_ROUNDS = 2  # most decompositions end in these. Without pruning, each further one may remove just one state
_LEFT_BY_A_GOOD_PASS = 0.75  # share of the states: a pass that drops pairs is repeated while it leaves less
_MANY_LEFT = 0.25  # share of the states: with more left, pruning the whole graph costs less than further rounds


class Components(NamedTuple):
    """Strongly connected components, numbered so that every transition leads to the same or a lower number.

    ``labels`` has each state's. Component ``c`` has the states ``order[cuts[c]:cuts[c + 1]]``, in depth-first
    postorder: each follows its successors, except those that close a cycle.
    """

    labels: Ints
    order: Ints
    cuts: Ints


class Graph:
    """The searches of one model's transition graph, interpreted if the model is small and otherwise compiled."""

    def __init__(self, dynamics: Dynamics):
        self.dynamics, self.comm = dynamics, dynamics.comm
        self._small = is_small(dynamics) and interpreting_pays()

    @classmethod
    def of_chain(cls, transitions: Sparse) -> Self:
        """The graph of a square matrix, which has one row for each state."""
        return cls(Dynamics(transitions, np.arange(transitions.shape[0] + 1)))

    @cached_property
    def terminating(self) -> Mask:
        """The pairs that may end the episode."""
        termination = self.dynamics.termination
        return np.zeros(self.dynamics.n_pairs, bool) if termination is None else termination > 0

    def pair_mask(self, pairs: Ints) -> Mask:
        mask = np.zeros(self.dynamics.n_pairs, bool)
        mask[pairs] = True
        return mask

    def states_of(self, pairs: Mask) -> Mask:
        """The states that have one of these pairs."""
        if pairs.all():
            return np.ones(self.dynamics.n_states, bool)
        states = np.zeros(self.dynamics.n_states, bool)
        states[self.dynamics.pair_state.compress(pairs)] = True
        return states

    def reachable(self, sources: Mask, allowed: Mask | None = None) -> Mask:
        """The states that some policy may visit from the sources."""
        while True:
            seen = np.zeros(self.dynamics.matrix.shape[1], bool)
            self._run(
                searches.forward, self._successors, self._mask(allowed), np.flatnonzero(sources), seen, _queue(seen)
            )
            before, sources = sources, self.comm.fold(seen)
            if self.comm.size == 1 or self.comm.all(sources == before):
                return sources

    def breadth_first(self, roots: Ints | None = None) -> Ints:
        """All states in breadth-first order, restarting from the first root not yet found, or else the lowest state."""
        n = self.dynamics.n_states
        roots = np.arange(n) if roots is None else roots.astype(int)
        seen, order = np.zeros(n, bool), np.empty(n, np.int64)
        return order[: self._run(searches.forward, self._successors, self._mask(None), roots, seen, order)]

    def distances(self, targets: Mask, allowed: Mask | None = None) -> Ints:
        """The fewest steps in which each state may reach a target, or -1.

        On several ranks the result need not be the fewest steps, but it still falls along some path to a target.
        """

        def search(found: Mask) -> Ints:
            steps = self.comm.extend(found).astype(np.int32) - 1
            self._run(searches.backward, self._predecessors, self._mask(allowed), steps, _queue(steps))
            return steps[: len(found)]

        distance = search(targets)
        while self.comm.size > 1:
            further = search(distance >= 0)
            if not self.comm.any(further > 0):
                break
            distance = np.where(further > 0, further + int(self.comm.max(distance)), distance)
        return distance

    def reaching(self, targets: Mask, allowed: Mask | None = None) -> Mask:
        """The states from which some policy may reach a target."""
        return self.distances(targets, allowed) >= 0 if self.comm.any(targets) else targets.copy()

    def avoiding(self, forbidden: Mask, allowed: Mask | None = None) -> Mask:
        """The pairs with which a policy can stay out of the forbidden states, and on allowed pairs, for ever."""
        safe = self._mask(allowed) & ~forbidden.take(self.dynamics.pair_state)
        safe_counts = np.bincount(self.dynamics.pair_state.compress(safe), minlength=len(forbidden))
        self._run(searches.prune, self._predecessors, safe, safe_counts, _queue(safe_counts))
        return safe

    def staying(self, allowed: Mask) -> Ints:
        """One pair for each state from which a policy can keep to the allowed pairs for ever."""
        pairs = np.flatnonzero(self.avoiding(np.zeros(self.dynamics.n_states, bool), allowed))
        return pairs[np.diff(self.dynamics.pair_state[pairs], prepend=-1) > 0]

    def almost_surely(self, goals: Mask, allowed: Mask | None = None) -> Mask:
        """Almost-sure reachability: the pairs that keep a probability of 1 of playing one of the pairs ``goals``."""
        safe = self.avoiding(np.zeros(self.dynamics.n_states, bool), allowed)
        while True:
            lost = ~self.reaching(self.states_of(goals & safe), safe)
            if not (lost.take(self.dynamics.pair_state) & safe).any():
                return safe
            safe = self.avoiding(lost, safe)

    def attractor_policy(self, goals: Mask, allowed: Mask | None = None) -> Ints:
        """An attractor policy: for each state one of the pairs ``goals``, an allowed pair toward them, or else -1.

        Of the pairs that may reduce the distance, it takes the one with the least expected distance after the step.
        """
        allowed = self._mask(allowed)
        choice = np.full(self.dynamics.n_states, -1)
        distance = self.comm.extend(self.distances(self.states_of(goals), allowed))
        far = max(len(choice), int(distance.max()) + 1)
        self._run(
            searches.closest_pairs, self._successors, fixed(self.dynamics.matrix.data), allowed, distance, far, choice
        )
        pairs = np.flatnonzero(goals)[::-1]
        choice[self.dynamics.pair_state[pairs]] = pairs
        return choice

    @cached_property
    def condensation(self) -> Components:
        """The strongly connected components of the whole graph."""
        n, targets = self.dynamics.n_states, self.dynamics.matrix.indices
        # A search that starts at the end toward which transitions lead stays shallow, and reads memory in sequence.
        sample = np.arange(0, n, 1 + n // _SAMPLED_STATES)
        sample = sample[self._first_entries[sample] < len(targets)]
        rising = np.sign(targets[self._first_entries[sample]] - sample).sum() > 0
        roots = np.arange(n - 1, -1, -1, dtype=np.int32) if rising else np.arange(n, dtype=np.int32)
        return self._tarjan(np.zeros(0, bool), roots)

    def components(self) -> Ints:
        """Numbers the strongly connected components, so that every transition leads to the same or a lower number."""
        return self.condensation.labels

    def clusters(self, size: int, order: Ints | None) -> Ints:
        """Numbers groups of about ``size`` neighbouring states."""
        n = self.dynamics.n_states
        cluster = np.full(self.dynamics.matrix.shape[1], -1)
        cluster[n:] = n  # ghost states join no cluster
        self._run(
            searches.clusters,
            self._successors,
            np.arange(n) if order is None else order.astype(int),
            cluster,
            np.empty(size, np.int64),
        )
        return cluster[:n]

    def end_components(self, allowed: Mask | None = None) -> tuple[Ints, Mask]:
        """The maximal end components: the largest sets in which a policy can stay for ever and visit every state.

        Returns each state's component, counted from 0 (-1 for none), and the pairs that stay inside theirs.
        """
        return self._end_components if allowed is None or allowed.all() else self._decompose(allowed)

    def settling_order(self, classes: Ints, exits: Mask, blocked: Mask | None = None, ending: bool = True) -> Ints:
        """Ranks the states so that each pair of ``exits`` may lead to a lower rank, or if ``ending`` may terminate.

        The states of one of the ``classes`` share their rank. A ``blocked`` state gets -1, and so does any state for
        which that leaves no such rank.
        """
        n, pair_state = len(classes), self.dynamics.pair_state
        group = np.where(classes >= 0, classes + n, np.arange(n))
        exits = exits & ~self.terminating if ending else exits.copy()
        remaining = np.bincount(group[pair_state[exits]], minlength=2 * n)
        if blocked is not None:
            remaining[group[blocked]] = len(exits) + 1
        members = np.argsort(group, kind="stable")
        rank = np.full(n, -1)
        firsts = group[members].searchsorted(np.arange(2 * n + 1))
        self._run(searches.settle, self._predecessors, group, members, firsts, exits, remaining, rank, _queue(rank))
        return rank

    @cached_property
    def _end_components(self) -> tuple[Ints, Mask]:
        return self._decompose(self._mask(None))

    def _decompose(self, allowed: Mask) -> tuple[Ints, Mask]:
        """Finds strongly connected components and drops the pairs that leave theirs, until none does."""
        inside = allowed & ~self.terminating
        labels, order, _ = self.condensation
        labels = labels.copy()
        for rounds in count():
            changed, left = False, 2 * len(order) + 1
            while len(order) < _LEFT_BY_A_GOOD_PASS * left:
                changed |= self._run(searches.confine, self._successors, *self._indices(order), labels, inside)
                left, order = len(order), order[labels.take(order) >= 0]
            if not len(order) or (rounds and not changed):
                break
            if rounds >= _PLAIN_ROUNDS or len(order) > _MANY_LEFT * len(labels):
                inside = self.avoiding(np.zeros(len(labels), bool), inside)
                order = order[self.states_of(inside).take(order)]
            labels, order, _ = self._tarjan(inside.repeat(np.diff(self.dynamics.matrix.indptr)), order)
        classes, labels = np.full(len(labels), -1), labels.take(order)
        classes[order] = np.cumsum(np.diff(labels, prepend=labels[:1]) != 0)
        return classes, inside

    def _tarjan(self, usable: Mask, roots: Ints) -> Components:
        n = self.dynamics.n_states
        found, result, stacks = np.zeros(n, np.int32), np.empty((2, n + 1), np.int32), np.empty((4, n), np.int32)
        structure = *self._indices(self._first_entries), self._successors[2]
        number = self._run(searches.components, structure, usable, *self._indices(roots), found, result, stacks)
        found -= n + 1
        return Components(found, result[0, : result[1, number]], result[1, : number + 1])

    @cached_property
    def _first_entries(self) -> Ints:
        entries: Ints = self.dynamics.matrix.indptr.take(self.dynamics.offsets)
        return entries

    def _mask(self, allowed: Mask | None) -> Mask:
        return np.ones(self.dynamics.n_pairs, bool) if allowed is None else np.require(allowed, requirements=["C", "W"])

    def _run(self, search: Kernel, structure: tuple[Any, ...], *arguments: Any) -> Any:
        monitor.check()
        return (search.interpret if self._small else search)(*structure, *arguments)

    def _indices(self, *arrays: Ints) -> tuple[Any, ...]:
        return tuple(array.tolist() if self._small else unsigned(array) for array in arrays)

    @cached_property
    def _successors(self) -> tuple[Any, ...]:
        offsets, matrix = self.dynamics.offsets, self.dynamics.matrix
        if ghosts := matrix.shape[1] - self.dynamics.n_states:  # ghost states have no pairs
            offsets = np.pad(offsets, (0, ghosts), "edge")
        return self._indices(offsets, matrix.indptr, matrix.indices)

    @cached_property
    def _predecessors(self) -> tuple[Any, ...]:
        matrix = self.dynamics.matrix
        pattern = sp.csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape).tocsc()
        return self._indices(self.dynamics.pair_state, pattern.indptr, pattern.indices)


def _queue(by_state: Ints | Mask) -> Ints:
    """Scratch space for a search. A kernel that allocated it would take longer to compile."""
    return np.empty(len(by_state), np.int64)
