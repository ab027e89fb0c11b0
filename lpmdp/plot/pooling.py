"""Pools the states that share a cell of a picture, each with the weight of its occupancy."""

from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.plot.layout import Layout
from lpmdp.plot.subject import Subject

_SAME = 1e-7  # relative: values that differ by less are equal for a picture
_RARE = 1e-200  # the weight of a state that is reached, but too seldom for float64


class Pool:
    """The states of the layout's periods, as one flat list. All results have the layout's shape.

    Attributes
    ----------
    present, reached
        The cells that hold a state, and those that hold one which the policy may visit.
    """

    def __init__(self, subject: Subject, layout: Layout, counted: Mask | None = None):
        mdp, evaluation, periods = subject.mdp, subject.evaluation, list(layout.periods)
        self._subject, self._layout = subject, layout
        cells = np.array([layout.cells(period, mdp.n_states) for period in periods])
        self._kept = (cells >= 0) & (True if counted is None else counted)
        self._cells = cells[self._kept]
        flow = np.atleast_2d(evaluation.pair_occupancy_or_nan)
        self._visits = np.array([np.add.reduceat(flow[t], mdp.dynamics.offsets[:-1]) for t in periods])[self._kept]
        reached = subject.reached[periods][self._kept]
        self.present, self.reached = self._sum(np.ones(len(reached))) > 0, self._sum(reached) > 0
        # In a cell that is never reached, all states count alike.
        weights = np.where(self.reached.ravel()[self._cells], np.fmax(self._visits, _RARE) * reached, 1.0)
        self._weights = weights / self._sum(weights).ravel()[self._cells]

    @classmethod
    def of_values(cls, subject: Subject, layout: Layout) -> tuple["Pool", Layout]:
        """Values of different periods cover different spans, so unless they are drawn apart only the first counts.

        Terminal states stay out of an average.
        """
        if not layout.shows_periods:
            hidden = tuple(name for name in layout.hidden if name in subject.mdp.variables or name == "state")
            layout = replace(layout, periods=layout.periods[:1], hidden=hidden)
        return cls(subject, layout, subject.live if layout.hidden else None), layout

    def visits(self) -> Floats:
        return np.where(self.present, self._sum(np.maximum(self._visits, 0)), np.nan)

    def mean(self, numbers: Floats) -> Floats:
        """Of a number for each period and state. It is NaN where there is no state, or no weight to settle it."""
        own = np.atleast_2d(numbers)[list(self._layout.periods)][self._kept]
        with np.errstate(invalid="ignore"):
            means = self._sum(np.where(self._weights > 0, self._weights * own, 0))
            differs = ~np.isclose(own, means.ravel()[self._cells], _SAME, 0)
        return np.where(self._is_settled(self._sum(differs) > 0), means, np.nan)

    def actions(self, label: Ints) -> "Shares":
        """How often each cell plays each label, given that of each action."""
        subject, mdp = self._subject, self._subject.mdp
        entry = np.where(self._kept, self._kept.cumsum().reshape(self._kept.shape) - 1, -1)
        parts = []
        for period, entries in zip(self._layout.periods, entry):
            shares = subject.shares(period)
            pairs = np.flatnonzero((shares > 0) & (entries[mdp.pair_state] >= 0))
            parts.append((entries[mdp.pair_state[pairs]], label[mdp.pair_action[pairs]], shares[pairs]))
        entries, labels, shares = map(np.concatenate, zip(*parts))
        counts, width = self._weights[entries] > 0, int(label.max()) + 1
        entries, labels, shares = entries[counts], labels[counts], shares[counts]
        keys, key = np.unique(self._cells[entries] * width + labels, return_inverse=True)
        cells, size = keys // width, self._layout.size
        varied = (np.bincount(cells, minlength=size) > 1).reshape(self._layout.shape)
        randomised = varied & (self._sum(np.bincount(entries, minlength=len(self._cells)) > 1) > 0)
        known = self._is_settled(varied).ravel()[cells]
        amounts = add_up(key, shares * self._weights[entries], len(keys))
        return Shares(self._layout.shape, cells[known], keys[known] % width, amounts[known], randomised)

    def _is_settled(self, differs: Mask) -> Mask:
        """States that differ in a hidden variable, and are all unvisited, have no mean. Merged neighbours have."""
        return self.present & (self.reached | ~differs | (not self._layout.hidden))

    def _sum(self, amounts: Floats | Mask) -> Floats:
        return add_up(self._cells, amounts, self._layout.size).reshape(self._layout.shape)


class Shares:
    """The share of each label that is played in each cell, as flat lists, and the cells where a state randomises."""

    def __init__(self, shape: tuple[int, ...], cells: Ints, labels: Ints, amounts: Floats, randomised: Mask):
        self._shape, self._cells, self._labels, self._amounts = shape, cells, labels, amounts
        self.used, self.randomised = np.unique(labels), randomised
        self.are_pure = not (np.diff(cells) == 0).any()

    def mean(self, by_label: Floats) -> Floats:
        table = self._table(0.0)
        table += add_up(self._cells, self._amounts * by_label[self._labels], table.size).reshape(self._shape)
        return table

    def likeliest(self) -> Floats:
        """As a position in ``used``."""
        order = np.lexsort((-self._amounts, self._cells))
        firsts, table = order[np.diff(self._cells, prepend=-1) > 0], self._table(0.0)
        table.ravel()[self._cells[firsts]] = self.used.searchsorted(self._labels[firsts])
        return table

    def _table(self, value: float) -> Floats:
        table = np.full(self._shape, np.nan)
        table.ravel()[self._cells] = value
        return table
