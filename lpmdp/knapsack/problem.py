"""The problem, an assignment of options to its units, and the moves from one assignment to another."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, spans
from lpmdp.model.draft import starts
from lpmdp.model.fleet import Units
from lpmdp.tolerances import CANCELLED


class NoAssignment(Exception):
    """None was found within the bounds of these ``rows``. If ``proven``, there is none.

    If ``least`` is given, there is one row, and even the options that use least of it use that much.
    """

    def __init__(self, rows: Mask, proven: bool, least: float | None = None):
        self.rows, self.proven, self.least = rows, proven, least


class Assignment(NamedTuple):
    """So many units of each row of `Knapsack.units` take an option. A row may have several entries."""

    row: Ints
    option: Ints
    count: Ints  # type: ignore[assignment]

    def merged(self) -> "Assignment":
        """One entry for each row and option, in that order, and none that is empty."""
        order = np.flatnonzero(self.count)
        order = order[np.lexsort((self.option[order], self.row[order]))]
        row, option = self.row[order], self.option[order]
        firsts = np.flatnonzero(np.append(True, (row[1:] != row[:-1]) | (option[1:] != option[:-1])))
        return Assignment(row[firsts], option[firsts], np.add.reduceat(self.count[order], firsts))

    def after(self, moves: "Moves", counts: Ints) -> "Assignment":
        """Once so many units have made each move."""
        left = self.count.copy()
        np.subtract.at(left, moves.entry, counts)
        row, option = np.append(self.row, self.row[moves.entry]), np.append(self.option, moves.option)
        count = np.append(left, counts)
        return Assignment(row[count > 0], option[count > 0], count[count > 0])


class Moves(NamedTuple):
    """A unit of an assignment's ``entry`` may take another ``option``, which adds ``gain`` and ``usage``.

    ``size`` is that of the unit, and ``count`` says how many such units there are.
    """

    entry: Ints
    option: Ints
    size: Floats
    count: Ints  # type: ignore[assignment]
    gain: Floats
    usage: Floats

    def take(self, chosen: Ints) -> "Moves":
        return Moves(*(array.take(chosen, axis=-1) for array in self))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Knapsack:
    """Maximise the units' total value, with their total usage of each row at most its bound.

    Attributes
    ----------
    units
        In the order of their classes, which ``units.state`` numbers without gaps.
    offsets
        A unit of class ``c`` takes one of the options ``offsets[c]:offsets[c + 1]``.
    value, usage
        ``(options,)`` and ``(rows, options)``, for each unit of size.
    """

    units: Units
    offsets: Ints
    value: Floats
    usage: Floats
    bounds: Floats

    @cached_property
    def owner(self) -> Ints:
        """The class of each option."""
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    @cached_property
    def mass(self) -> Floats:
        """The total size of each class."""
        return np.add.reduceat(self.units.mass, self.units.state.searchsorted(np.arange(len(self.offsets) - 1)))

    def best(self, score: Floats) -> Ints:
        """The first option of each class that has its highest score."""
        tops = np.flatnonzero(score == np.maximum.reduceat(score, self.offsets[:-1]).take(self.owner))
        return tops.take(tops.searchsorted(self.offsets[:-1]))

    def reduced_costs(self, prices: Floats) -> Floats:
        """What each option loses to the best of its class, if usage is paid for at these prices."""
        score = self.value - prices @ self.usage
        return np.asarray(np.maximum.reduceat(score, self.offsets[:-1]).take(self.owner) - score)

    def room(self, options: Ints, masses: Floats) -> Floats:
        """What is left of each bound if these options are taken. It forgives rounding, as in 0.1 + 0.2 <= 0.3."""
        terms = self.usage.take(options, axis=1) * masses
        return np.asarray(self.bounds - terms.sum(axis=1) + CANCELLED * np.abs(terms).sum(axis=1))

    def room_of(self, assignment: Assignment) -> Floats:
        return self.room(assignment.option, self.masses_of(assignment))

    def masses_of(self, assignment: Assignment) -> Floats:
        return np.asarray(self.units.size.take(assignment.row) * assignment.count)

    def without(self, placed: Assignment) -> tuple["Knapsack", Ints, Ints]:
        """The problem that is left once these rows are placed, and where its rows and options are in this one."""
        rows = np.setdiff1d(np.arange(len(self.units.state)), placed.row)
        classes, state = np.unique(self.units.state[rows], return_inverse=True)
        firsts, ends = self.offsets[classes], self.offsets[classes + 1]
        units, options = self.units.take(rows)._replace(state=state), spans(firsts, ends)[1]
        left = Knapsack(units, starts(ends - firsts), self.value[options], self.usage[:, options], self.room_of(placed))
        return left, rows, options

    def moves(self, assignment: Assignment) -> Moves:
        """Every other option of every entry."""
        classes = self.units.state.take(assignment.row)
        entry, option = spans(self.offsets.take(classes), self.offsets.take(classes + 1))
        other = np.flatnonzero(option != assignment.option.take(entry))
        entry, option = entry.take(other), option.take(other)
        before, size = assignment.option.take(entry), self.units.size.take(assignment.row.take(entry))
        gain = size * (self.value.take(option) - self.value.take(before))
        usage = size * (self.usage.take(option, axis=1) - self.usage.take(before, axis=1))
        return Moves(entry, option, size, assignment.count.take(entry), gain, usage)


def apportion(units: Units, owner: Ints, shares: Floats) -> Assignment:
    """Divides each class's total size among its options in these shares, to the nearest whole unit.

    ``owner`` has the class of each option. It and ``units.state`` ascend, and have the same classes.
    """
    options = np.flatnonzero(shares > 0)
    owner, shares = owner.take(options), shares.take(options)
    if len(owner) == 1 or (owner[1:] != owner[:-1]).all():
        return Assignment(np.arange(len(units.state)), options.take(owner.searchsorted(units.state)), units.count)
    first, end = units.state.searchsorted(owner), units.state.searchsorted(owner, "right")
    masses, counts, sums = np.append(0, units.mass.cumsum()), starts(units.count), np.append(0, shares.cumsum())
    share_so_far = sums[1:] - sums.take(owner.searchsorted(owner))
    cut = masses[first] + share_so_far * (masses[end] - masses[first])
    row = np.clip(masses.searchsorted(cut) - 1, first, end - 1)
    inside = np.clip(np.rint((cut - masses[row]) / units.size[row]), 0, units.count[row]).astype(np.int64)
    ends = np.where(np.diff(owner, append=-1) != 0, counts[end], counts[row] + inside)
    row, option, count = overlay(counts[1:], ends)
    return Assignment(row, options.take(option), count)


def overlay(ends: Ints, other_ends: Ints) -> tuple[Ints, Ints, Ints]:
    """Two divisions of one line into runs, as the pieces that they make: each one's run in both, and its length."""
    cuts = np.sort(np.concatenate([[0], ends, other_ends]), kind="stable")
    lengths = np.diff(cuts)
    cuts = cuts[1:][lengths > 0]
    return ends.searchsorted(cuts), other_ends.searchsorted(cuts), lengths[lengths > 0]
