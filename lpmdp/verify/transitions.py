"""Rows of transition probabilities, and every pass that the checker makes over them.

The advantage of a row in state ``s``, ``r + discount * P v - v(s)``, is computed as::

    r + discount * (sum p (v' - v(s)) - termination * v(s)) - (1 - discount) * v(s)

so nothing cancels where the discount is near 1 or a state is left rarely.

Rounding: in a row of ``n`` entries each term passes through at most ``n + 7`` roundings, in any order of summation. The
stored probabilities are within ``n + 8`` more of a row that sums to exactly 1. So the error is less than
``(n + 8) * epsilon`` of the terms' absolute sum. The same holds for ``r + discount * P v``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.model.communicator import Communicator
from lpmdp.verify.arithmetic import Arithmetic, Numbers, two_sum


@dataclass(eq=False)
class Transitions:
    """Row ``i`` belongs to ``state[i]``, and has ``begins[i]:ends[i]`` of ``targets`` and ``probabilities``.

    Two rows have the very same entries, or none in common. ``termination`` is each row's probability of ending the
    episode, and ``extra_roundings`` is what the rounding bound adds to a row's width. ``comm`` passes numbers between
    MPI processes, and does nothing on one machine.
    """

    begins: Ints
    ends: Ints
    targets: Ints
    probabilities: Numbers
    termination: Numbers | None
    state: Ints
    n_states: int
    arithmetic: Arithmetic
    comm: Communicator
    extra_roundings: int = 8

    def rows(self, chosen: Ints) -> Self:
        """The chosen rows, which must ascend."""
        termination = None if self.termination is None else self.termination[chosen]
        shared = self.n_states, self.arithmetic, self.comm, self.extra_roundings
        entries = self.begins[chosen], self.ends[chosen], self.targets, self.probabilities
        return type(self)(*entries, termination, self.state[chosen], *shared)

    def ending_at(self, rows: Mask) -> Self:
        """The same rows, except that these end the episode."""
        termination = self.arithmetic.zeros(len(rows)) if self.termination is None else self.termination.copy()
        ends, chosen = self.ends.copy(), np.flatnonzero(rows)
        ends[chosen], termination[chosen] = self.begins[chosen], 1
        return replace(self, ends=ends, termination=termination)

    def mixed(self, weights: Numbers, most_rows: int) -> Self:
        """One row for each state: the mean of its rows, of which none has more than ``most_rows``."""
        row, targets, probabilities = self._entries
        columns = int(targets.max(initial=0)) + 1
        keys = self.state[row].astype(np.int64) * columns + targets
        order = keys.argsort(kind="stable")
        keys = keys[order]
        firsts = np.flatnonzero(np.append(True, keys[1:] > keys[:-1]))[: len(keys)]
        merged = np.add.reduceat((probabilities * weights[row])[order], firsts)
        targets = targets[order[firsts]]
        ends = keys[firsts].searchsorted(np.arange(self.n_states + 1) * columns)
        termination = None
        if self.termination is not None:
            termination = self.arithmetic.add_up(self.state, weights * self.termination, self.n_states)
        entries = ends[:-1], ends[1:], targets, merged, termination
        shared = self.n_states, self.arithmetic, self.comm, self.extra_roundings + most_rows
        return type(self)(*entries, np.arange(self.n_states), *shared)

    @cached_property
    def terminating(self) -> Mask:
        return np.zeros(len(self.state), bool) if self.termination is None else self.termination > 0

    @cached_property
    def rounding(self) -> Any:
        """The relative error of the widest row, with that of shortening its result."""
        widest = int(self.comm.max(self.ends - self.begins))
        return (widest + self.extra_roundings) * self.arithmetic.epsilon + self.arithmetic.truncation

    def advantages(self, reward: Numbers, values: Numbers, discount: Any, sign_only: bool = False) -> Numbers:
        """An upper bound on each row's advantage. If ``sign_only``, one that is negative need not be close."""
        advantage, size, error = self.advantage_terms(reward, values, discount)
        return advantage + ((self._widths + self.extra_roundings) * self.arithmetic.epsilon * size + error)

    def residual(self, reward: Numbers, values: Numbers, discount: Any, chosen: Ints) -> Any:
        """An upper bound on each row's advantage, and for the chosen rows on its absolute value."""
        advantage, size, _ = self.advantage_terms(reward, values, discount)
        advantage[chosen] = abs(advantage[chosen])
        return advantage + (self._widths + self.extra_roundings) * self.arithmetic.epsilon * size

    def advantage_terms(self, reward: Numbers, values: Numbers, discount: Any) -> tuple[Numbers, Numbers, Any]:
        """Each row's advantage, the absolute sum of its terms, and any further error. ``values`` may have parts."""
        row, targets, probabilities = self._entries
        add_up, count = self.arithmetic.add_up, len(self.state)
        stop = 1 - discount if self.termination is None else 1 - discount + discount * self.termination
        if values.ndim == 1:
            own, error = values.take(self.state), 0
            differences = self.comm.extend(values)[targets] - own[row]
        else:
            own, sources = values.sum(axis=0)[self.state], self.state[row]
            differences = lost = 0 * probabilities
            for part in values:
                difference, lost_now = two_sum(self.comm.extend(part)[targets], -part[sources])
                differences, lost_later = two_sum(differences, difference)
                lost = lost + abs(lost_now) + abs(lost_later)
            own_error = len(values) * self.arithmetic.epsilon * abs(values).sum(axis=0)[self.state]
            error = 2 * add_up(row, probabilities * lost, count) + stop * own_error
        moves, stopped = probabilities * differences, stop * own
        size = abs(reward) + discount * add_up(row, abs(moves), count) + abs(stopped)
        if discount == 1:  # an episode may be so long that what underflows in each step adds up
            uneven = (add_up(row, differences != 0, count) > 0) | (self.terminating & (own != 0))
            size = size + self.arithmetic.underflow * uneven
        return reward + discount * add_up(row, moves, count) - stopped, size, error

    def expect(self, values: Numbers) -> Numbers:
        """``P v``."""
        row, targets, probabilities = self._entries
        return self.arithmetic.add_up(row, probabilities * self.comm.extend(values)[targets], len(self.state))

    def backup(self, reward: Numbers, following: Numbers, discount: Any, best: Numbers, rows: Ints) -> None:
        """Fills in each state's largest ``r + discount * P following``, and the first row that has it."""
        q = reward + self.expect(following if discount == 1 else discount * following)
        best[:] = np.maximum.reduceat(q, self.offsets[:-1])
        top = np.flatnonzero(~(q < best[self.state]))
        best[:], rows[:] = self.arithmetic.shortened(best), top[top.searchsorted(self.offsets[:-1])]

    def inflow(self, amounts: Numbers) -> Numbers:
        """What enters each state if these amounts, none negative, pass through the rows."""
        row, targets, probabilities = self._entries
        columns = len(self.comm.pad(np.zeros(self.n_states)))
        return self.comm.fold(self.arithmetic.add_up_closely(targets, amounts[row] * probabilities, columns))

    def highest(self, labels: Ints) -> Ints:
        """The highest label among each row's successors, and at least -1, which is what a row with none gets."""
        row, targets, _ = self._entries
        highest = np.full(len(self.state), -1, np.int64)
        np.maximum.at(highest, row, self.comm.extend(labels.astype(np.int64))[targets])
        return highest

    def may_enter(self, states: Mask) -> Mask:
        return self.highest(states.astype(np.int64)) > 0

    def may_descend(self, rank: Ints) -> Mask:
        """The rows that have a successor of lower rank than their own state."""
        depth = rank.max() - rank
        return np.asarray(self.highest(depth) > depth[self.state])

    @cached_property
    def offsets(self) -> Ints:
        return np.append(0, np.bincount(self.state, minlength=self.n_states).cumsum())

    @cached_property
    def _widths(self) -> Ints:
        return self.ends - self.begins

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Numbers]:
        """The row, the target and the probability of each entry."""
        row = np.arange(len(self.state)).repeat(self._widths)
        if len(row) == len(self.targets) and np.array_equal(self.ends, self._widths.cumsum()):  # every entry, in order
            return row, self.targets.astype(np.intp), self.probabilities
        position = np.arange(len(row)) + (self.ends - self._widths.cumsum())[row]
        return row, self.targets[position].astype(np.intp), self.probabilities[position]
