"""The rows that nature holds at present, and how it changes them in response to values."""

from typing import Any, NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backends.blocks import run, split
from lpmdp.backends.size import THREADED_ENTRIES
from lpmdp.backends.views import fixed, rows_of, unsigned
from lpmdp.linalg import products
from lpmdp.model.draft import csr
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.model_set import Rows
from lpmdp.robust import kernels
from lpmdp.verify.game import Step

HUGE = 1e200
"""Stands for an infinite loss, where states are only compared."""

_HUGE_GAIN = 1e120  # far less, since no chance of an infinite gain makes up for one of an infinite loss

_WORK = 8  # the time that an entry takes here, in those of a matrix product


class Response(NamedTuple):
    """For each pair: its advantage, how much of that rounding could explain, its threshold, and if its row changed."""

    advantage: Floats
    noise: Floats
    threshold: Floats
    changed: Mask


class Nature:
    """It holds a row from each set of a step. ``step`` may be replaced by another that has the same sets."""

    def __init__(self, step: Step, held: Rows | None = None):
        self.step, sets = step, step.sets
        rows, targets = held or (sets.member, sets.targets)
        self.rows, self.targets = fixed(rows), targets if sets.slots is None else targets.copy()

    def respond(self, pairs: Ints, own: Floats, following: Floats) -> Response:
        """Gives these pairs their worst rows. An advantage is ``r + discount * q . following - own``."""
        monitor.check()
        step, sets, count = self.step, self.step.sets, len(pairs)
        targets = sets.worst_targets(following)
        found = Response(np.empty(count), np.empty(count), np.empty(count), np.empty(count, bool))
        bounds: Any = sets.indptr.astype(np.int32, copy=False), sets.lower, sets.upper, sets.extra
        payments: Any = step.state, step.reward, np.zeros(0) if step.pay is None else step.pay, step.going
        given = (
            (*map(fixed, bounds), sets.widest),
            tuple(map(fixed, payments)),
            step.discount,
            (fixed(own), fixed(following)),
        )
        held = unsigned(self.targets), self._writable()
        blocks = split(count, _WORK * len(targets) * count // len(step.state))
        kernel = kernels.for_size(kernels.respond, len(targets))
        run(kernel, blocks, *given, unsigned(targets), held, fixed(pairs.astype(np.intp, copy=False)), tuple(found))
        if sets.slots is not None:
            moved = np.zeros(len(step.state), bool)
            moved[pairs[found.changed]] = True
            np.copyto(self.targets, targets, where=sets.spread(moved))
        return found

    def best(
        self, offsets: Ints, current: Ints | None, own: Floats, following: Floats, slack: float = 0.0
    ) -> tuple[Ints, Response]:
        """The best pair in each state against its worst row. ``current`` stays unless another wins by over ``slack``.

        A pair's held row bounds its advantage from above, so most pairs need no response.
        """
        step, firsts = self.step, offsets[:-1]
        hope = self.rewards() + self._expect(following) * step.going
        choice = argmax(hope, firsts, step.state) if current is None else current.copy()
        found = self.respond(choice, own, following)
        bar = found.advantage + found.noise + slack
        hope[choice] = -np.inf
        rivals = np.flatnonzero(hope > (bar + own - 4 * step.sets.rounding.max() * np.abs(own))[step.state])
        others, states = self.respond(rivals, own, following), step.state[rivals]
        winners = np.flatnonzero(others.advantage - others.noise > bar[states])
        winners = winners[np.argsort(others.advantage[winners], kind="stable")]  # the last of a state counts
        states = states[winners]
        choice[states] = rivals[winners]
        for whole, part in zip(found, others._replace(changed=np.ones(len(rivals), bool))):
            whole[states] = part[winners]
        return choice, found

    def _expect(self, values: Floats) -> Floats:
        """``discount * q . values`` for every held row."""
        step, count = self.step, len(self.step.state)
        matrix = csr(self.rows, self.targets, step.sets.indptr, step.n_states)
        if len(self.rows) < THREADED_ENTRIES:
            return np.asarray(matrix @ (step.discount * values))
        result, blocks = np.empty(count), split(count, len(self.rows))
        run(products.multiply, blocks, *rows_of(matrix), products.ALL_ROWS, step.discount, 0.0, fixed(values), result)
        return result

    def rewards(self) -> Floats:
        """What each row is expected to pay."""
        step = self.step
        return step.reward if step.pay is None else step.reward + step.going * step.sets.sums(self.rows * step.pay)

    def dynamics(self, offsets: Ints, pairs: Ints | None = None) -> Dynamics:
        """The model with the held rows, of these pairs or of all."""
        sets, going = self.step.sets, self.step.going if pairs is None else self.step.going[pairs]
        matrix = csr(self.rows, self.targets, sets.indptr, self.step.n_states)
        matrix = matrix.copy() if pairs is None else matrix[pairs]
        if not going.all():
            matrix.data *= going.repeat(np.diff(matrix.indptr))
        return Dynamics(sets.canonical(matrix), offsets, None if going.all() else (~going).astype(float))

    def take(self, pairs: Ints) -> tuple["Nature", Ints]:
        """Nature for these pairs alone, and their entries here."""
        step, entries = self.step.take(pairs)
        return Nature(step, Rows(self.rows[entries], self.targets[entries])), entries

    def put(self, entries: Ints | Mask, rows: Rows) -> None:
        self._writable()[entries] = rows.probabilities
        if self.step.sets.slots is not None:
            self.targets[entries] = rows.targets

    def held(self) -> Rows:
        """The rows as they are now."""
        self.rows = fixed(self.rows)
        return Rows(self.rows, self.targets if self.step.sets.slots is None else self.targets.copy())

    def _writable(self) -> Floats:
        """Rows that are shared are read-only, and are copied before the first change."""
        if not self.rows.flags.writeable:
            self.rows = self.rows.copy()
        return self.rows


def finite(values: Floats) -> Floats:
    """With huge numbers for infinities. A total that has no value counts as the worst."""
    return np.nan_to_num(values, nan=-HUGE, posinf=_HUGE_GAIN, neginf=-HUGE)


def argmax(scores: Floats, firsts: Ints, state: Ints) -> Ints:
    """Each state's first pair of the highest score."""
    tops = np.flatnonzero(~(scores < np.maximum.reduceat(scores, firsts)[state]))
    return tops[tops.searchsorted(firsts)]
