"""The question as rewards on the product of the model with a memory of events.

A probability is an expected total: a pair earns its chance of entering the label while the event is undecided. An event
with a bit of memory earns only while that bit is clear. For any other, the proof shows that it cannot happen twice.
"""

from collections.abc import Callable, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from lpmdp.arrays import Ints, Mask, Sparse
from lpmdp.backends.size import is_small
from lpmdp.criteria import Criterion
from lpmdp.errors import ProofError
from lpmdp.model import MDP
from lpmdp.quantities import Event, Quantity, label_mask
from lpmdp.question import Question
from lpmdp.verify.arithmetic import Arithmetic, Numbers
from lpmdp.verify.durations import Durations
from lpmdp.verify.kernels import CompiledTransitions
from lpmdp.verify.proof import Proof
from lpmdp.verify.transitions import Transitions

_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}
_LARGEST = 1e300  # no sum of two such numbers overflows
_SUM_TERMS = 24  # NumPy's pairwise sum rounds a term under 48 times, which also covers the start's own rounding


class _Layout(NamedTuple):
    """What the `Transitions` of all periods have in common, with the widest rounding. It has no probabilities."""

    state: Ints
    n_states: int
    rounding: Any


class Problem:
    """One question in one arithmetic.

    Attributes
    ----------
    moves
        The product's transitions, with a row for each of its pairs. If they change by period, only ``at(t)`` has them.
    stops
        The model's states in which the sum stops, besides the terminal ones.
    rows
        The objective as it is maximised, and then the limits.
    per
        If an average is per unit of some metric, what each pair takes of it. Rewards are then per unit too.
    """

    def __init__(self, question: Question, criterion: Criterion, proof: Proof, arithmetic: Arithmetic):
        self.question, self.criterion, self.proof, self.arithmetic = question, criterion, proof, arithmetic
        self.mdp = mdp = question.mdp
        self.comm, self.rows = mdp.dynamics.comm, question.rows(criterion.periods)
        self.discount = arithmetic.number(criterion.common_discount)
        self.until: str | None = getattr(criterion, "until", None)
        self.copies = 1 << len(proof.memory)
        self.stops = criterion.ends(mdp)
        terms = [] if question.limits else list(question.objective.terms)
        if self.stops is None and len(terms) == 1 and isinstance(terms[0], Event):
            self.stops = terms[0].decided(mdp)  # nothing that follows can change the one probability
        self._rewards: dict[int, Numbers] = {}
        self.start = arithmetic.numbers(question.start)
        if arithmetic.exact:
            self.start = self.start / self.start.sum()
        self._starts = self.start.nonzero()[0]
        self._weights = self.start[self._starts]
        self.sum_rounding = _SUM_TERMS * arithmetic.epsilon
        self.start_rounding = min((self.comm.add(len(self._starts)) + 2) * arithmetic.epsilon, self.sum_rounding)
        criterion.accept_model(mdp)
        is_timed = mdp.continuous_time is not None or getattr(criterion, "per", None) is not None
        self._durations = Durations(mdp, criterion, arithmetic) if is_timed else None
        self.per = None if self._durations is None or self._durations.per is None else self.tiled(self._durations.per)
        if mdp.periods is None:
            self._read(mdp)
        elif proof.memory:
            self.at(0)  # which checks the memory before anything is copied for it

    @cached_property
    def moves(self) -> Transitions:
        first, periods = self.at(0).moves, dict.fromkeys(self._periods)
        for period in periods:
            period.moves.offsets = first.offsets
        return cast(Transitions, _Layout(first.state, first.n_states, max(own.moves.rounding for own in periods)))

    def at(self, period: int) -> "Problem":
        """The problem with the transitions of one period. Its metrics are still those of all."""
        return self._periods[period] if self._periods else self

    def require(self, holds: Any, failure: str) -> None:
        if self.comm.any_rank(not holds):
            raise ProofError(failure)

    def checked_array(self, array: Any, kind: str, length: int | None = None, ndim: int = 1) -> Any:
        """An array of the proof, if it has this kind of entry for each state, or else ``length`` of them."""
        length = self.moves.n_states if length is None else length
        fits = isinstance(array, np.ndarray) and array.dtype.kind == kind and 0 < array.ndim <= ndim
        self.require(fits and array.shape[-1] == length, "it was made for a model of another size, or another question")
        return array.astype(_TYPES[kind], copy=False)

    def greatest(self, array: Numbers) -> Any:
        """The largest entry on any MPI process, or infinity if one is NaN."""
        if isinstance(array, np.ndarray):
            hidden_nan = self.arithmetic.exact and (array != array).any()  # among objects, argmax may pass over it
            array = np.nan if hidden_nan else array.item(array.argmax())
        return self.comm.max_scalar(np.inf if array != array else array)

    def checked_rank(self, array: Ints | None) -> Ints:
        rank: Ints = self.checked_array(array, "i")
        self.require(rank.min() >= -1 and rank.max() < len(rank), "a rank is out of range")
        return rank

    def require_moderate(self, array: Numbers) -> None:
        self.require(self.greatest(abs(array)) < _LARGEST, "its numbers are beyond float64")

    def tiled(self, array: Any) -> Any:
        return array if self.copies == 1 else np.tile(array, self.copies)

    def at_start(self, values: Any) -> Any:
        """The mean over the start of an array by state, or of one number."""
        if not isinstance(values, np.ndarray):
            return values
        return self.comm.add(np.add.reduce(self._weights * values[self._starts]))

    def constant(self, quantity: Quantity) -> tuple[Any, Any]:
        """What the start gives before any step, by a constant or an event that is true there, and its terms' size."""
        terms = [self.arithmetic.number(quantity.constant)]
        for event, weight in quantity.events.items():
            terms.append(self.at_start(self.arithmetic.numbers(weight * event.happens(self.mdp))))
        return sum(terms), sum(map(abs, terms))

    def rewards(self, quantity: Quantity) -> Numbers:
        """What each pair earns of a row's quantity, under a criterion that treats all periods alike."""
        if id(quantity) not in self._rewards:
            earned = self.event_rewards(quantity) if quantity.events else None
            if earned is None or quantity.metrics:
                metrics = self.metric_rewards(quantity, self.discount)
                earned = metrics if earned is None else metrics + earned
            self._rewards[id(quantity)] = earned
        return self._rewards[id(quantity)]

    def metric_rewards(self, quantity: Quantity, discount: Any) -> Numbers:
        """What each pair earns of the expected metrics, with a leading axis if they vary by period."""
        mdp, numbers = self.mdp, self.arithmetic.numbers
        parts = []
        for name, weight in quantity.metrics.items():
            if name in mdp.metrics:
                part = numbers(mdp.metrics[name][: self.criterion.periods if mdp.metrics[name].ndim > 1 else None])
            else:
                part = self._visits(numbers(label_mask(mdp, name)), discount)
            parts.append(self._times(weight, self._durations.reward(name, part) if self._durations else part))
        earned = sum(parts[1:], parts[0]) if parts else self.arithmetic.zeros(mdp.n_pairs)
        if self.stops is not None and parts:  # a terminal state still pays what it pays on arrival
            earned = np.where((self.stops & ~mdp.terminal)[mdp.pair_state], 0, earned)
        return self.tiled(earned)

    def event_rewards(self, quantity: Quantity) -> Numbers:
        weighted = [self._times(weight, self.arrivals(event)) for event, weight in quantity.events.items()]
        return sum(weighted[1:], weighted[0])

    def arrivals(self, event: Event) -> Numbers:
        """Each pair's chance of making the event happen, with a leading axis if the transitions change by period."""
        if self._periods:
            return self._by_period(lambda period: period.arrivals(event))
        if event not in self._arrivals:
            mdp, decided, memory = self.mdp, event.decided(self.mdp), self.proof.memory
            inside = self.arithmetic.numbers(event.happens(mdp))
            chance = self._plain.expect(inside)
            if self._endings:
                chance += self._endings.expect(inside)
            over = decided if self.stops is None else decided | self.stops
            chance[over[mdp.pair_state]] = 0
            if event not in memory:
                settled = self.checked_array(dict(self.proof.settled).get(event), "b", mdp.n_states)
                later = np.flatnonzero(settled[mdp.pair_state])
                closed = settled[decided].all() and not self._plain.rows(later).may_enter(~settled).any()
                self.require(closed and not chance[later].any(), f"{event} could be counted twice")
            bit = 1 << memory.index(event) if event in memory else 0
            by_memory = [0 * chance if copy & bit else chance for copy in range(self.copies)]
            self._arrivals[event] = np.concatenate(by_memory) if memory else chance
        return self._arrivals[event]

    @cached_property
    def ending_astray(self) -> Mask:
        """Under ``Total(until=...)``, the pairs that may end the episode without having reached the label."""
        assert self.stops is not None
        return self.ending_outside(self.stops)

    def ending_outside(self, states: Mask) -> Mask:
        """The pairs that may end the episode anywhere but in these states of the model."""
        mdp = self.mdp
        final = mdp.terminal if self.stops is None else mdp.terminal | self.stops
        ending = (final & ~states)[mdp.pair_state]
        if self._endings:
            ending |= self._endings.may_enter(~states) & ~final[mdp.pair_state]
        return np.asarray(self.tiled(ending))

    def priced(self, weights: Sequence[Any]) -> Numbers:
        """Each pair's weighted sum of the rows, rounded up."""
        used = [(self.rewards(row.quantity), weight) for row, weight in zip(self.rows, weights) if weight]
        return self.combined(*zip(*used)) if used else self.arithmetic.zeros(len(self.moves.state))

    def combined(self, arrays: Sequence[Numbers], weights: Sequence[Any]) -> Numbers:
        """A weighted sum, rounded up. A single term rounds only once, which the passes allow for."""
        used = [(array, weight) for array, weight in zip(arrays, weights) if weight]
        if len(used) == 1 and abs(used[0][1]) == 1:
            return used[0][0] if used[0][1] == 1 else -used[0][0]
        if not used:
            return 0 * arrays[0]
        terms = [weight * array for array, weight in used]
        size = sum(map(abs, terms))
        self.require_moderate(size)
        underflow = self.arithmetic.smallest * sum(array != 0 for array, _ in used)
        return sum(terms) + ((len(terms) > 1) * len(terms) * self.arithmetic.epsilon * size + underflow)

    def _times(self, weight: float, array: Numbers) -> Numbers:
        return array if weight == 1 else self.arithmetic.number(weight) * array

    def _visits(self, inside: Numbers, discount: Any) -> Numbers:
        """What each pair earns of a label. Arriving there by an ending counts too."""
        if any(period._endings for period in self._periods):
            return self._by_period(lambda period: period._visits(inside, discount))
        endings = None if self._periods else self._endings
        return inside[self.mdp.pair_state] + (endings.expect(discount * inside) if endings else 0)

    def _by_period(self, function: Callable[["Problem"], Numbers]) -> Numbers:
        found = {period: function(period) for period in dict.fromkeys(self._periods)}
        return np.stack([found[period] for period in self._periods])

    def _read(self, stage: MDP) -> Self:
        self._plain, self._endings = self._read_model(stage)
        self._periods = []
        self.moves = self._product(stage) if self.proof.memory else self._plain
        self._arrivals: dict[Event, Numbers] = {}
        return self

    @cached_property
    def _periods(self) -> "list[Problem]":
        stages = list(map(self.mdp.at, range(self.criterion.periods or 0)))
        read = {
            key: shallow_copy(self)._read(stage) for key, stage in {stage.dynamics: stage for stage in stages}.items()
        }
        return [read[stage.dynamics] for stage in stages]

    def _read_model(self, mdp: MDP) -> tuple[Transitions, Transitions | None]:
        """The model's transitions, and those that end the episode in a state that is not terminal."""
        arithmetic = self.arithmetic
        kind = Transitions if arithmetic.exact or is_small(mdp.dynamics) else CompiledTransitions

        def read(matrix: Sparse, termination: Any, rows: Any = slice(None)) -> Transitions:
            entries = matrix.indptr[:-1][rows], matrix.indptr[1:][rows], matrix.indices, arithmetic.numbers(matrix.data)
            return kind(*entries, termination, mdp.pair_state, mdp.n_states, arithmetic, self.comm)

        dynamics = mdp.dynamics
        if (
            dynamics.row_number is None or arithmetic.exact or self.proof.memory or mdp.continuous_time
        ):  # those change a pair's entries
            moves = read(dynamics.matrix, dynamics.termination)
        else:
            moves = read(dynamics.stored, dynamics.termination, dynamics.row_number)
        endings = None if mdp.endings is None else read(mdp.endings, None)
        if arithmetic.exact:  # each row is divided by its exact sum
            ones = arithmetic.zeros(mdp.n_states) + 1
            ending = ones[mdp.pair_state] * mdp.terminal[mdp.pair_state] + (endings.expect(ones) if endings else 0)
            sums = moves.expect(ones) + ending

            def normalised(rows: Transitions) -> Transitions:
                return replace(rows, probabilities=rows.probabilities / sums.repeat(rows.ends - rows.begins))

            moves = replace(normalised(moves), termination=ending / sums if ending.any() else None)
            endings = endings and normalised(endings)
        moves = self._durations.transitions(moves) if self._durations else moves
        return moves if self.stops is None else moves.ending_at(self.stops[mdp.pair_state]), endings

    def _product(self, mdp: MDP) -> Transitions:
        """A copy of the model for each memory. Leaving a state sets the bits of the events that it decides."""
        plain = self._plain
        labels = {label for event in self.proof.memory for label in event} - {None}
        self.require(labels <= mdp.labels.keys(), "it remembers a label that the model lacks")
        self.require(self.copies * max(len(plain.targets), mdp.n_pairs, 1000) <= 2**29, "it remembers too many events")
        bits = sum(event.decided(mdp).astype(np.int64) << bit for bit, event in enumerate(self.proof.memory))
        bits = np.asarray(bits)[mdp.pair_state].repeat(np.diff(mdp.transitions.indptr))
        copy = np.arange(self.copies)[:, None]
        return replace(
            plain,
            begins=(copy * len(bits) + plain.begins).ravel(),
            ends=(copy * len(bits) + plain.ends).ravel(),
            targets=((copy | bits) * mdp.n_states + plain.targets).ravel(),
            probabilities=self.tiled(plain.probabilities),
            termination=None if plain.termination is None else self.tiled(plain.termination),
            state=(copy * mdp.n_states + plain.state).ravel(),
            n_states=self.copies * mdp.n_states,
        )
