"""Simulated episodes, and what they add up to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, frozen
from lpmdp.criteria import Discount, discount_of
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.policy.columns import named_frame
from lpmdp.quantities import Event, Quantity, as_quantity, expected, probability
from lpmdp.solution.page import Page, Table, counted, figure, named
from lpmdp.solution.samples import Samples, standard_error

MOST_STEPS = 250_000_000  # over all episodes: 1 GB, or 2 GB with the outcomes


class Stretch(NamedTuple):
    """Steps from ``first`` on, in which the same episodes ran. ``pairs`` has a row for each step.

    ``outcomes`` is like it, with -1 in a terminal state. It is kept only if the model has a metric by outcome.
    ``durations`` has the time that each step took, if the model has rates.
    """

    first: int
    episodes: Ints
    pairs: Ints
    outcomes: Ints | None
    durations: Floats | None = None

    @property
    def steps(self) -> Ints:
        return np.arange(self.first, self.first + len(self.pairs))[:, None]


@dataclass(frozen=True, eq=False, repr=False)
class Trajectories(Samples):
    """Simulated episodes. A step earns what the outcome that it drew pays.

    Attributes
    ----------
    lengths
        The number of decisions in each episode.
    ended
        Whether each episode came to an end, as opposed to running out of steps.
    last_states
        The position in ``mdp.states`` at which each episode stopped.
    """

    mdp: MDP
    steps: int
    discount: Discount
    lengths: Ints
    ended: Mask
    last_states: Ints
    _stretches: list[Stretch]
    _arrived: Mask  # by one of the model's endings

    def totals(self, quantity: Quantity | str) -> Floats:
        """Each episode's discounted sum of a metric or label. For a `probability` it is 1 or 0, undiscounted."""
        quantity, mdp = as_quantity(quantity), self.mdp
        totals = np.full(len(self.lengths), quantity.constant)
        for term, weight in quantity.terms.items():
            if isinstance(term, Event):
                totals += weight * self._happened(term)
            elif (time := mdp.continuous_time) is not None and (term in mdp.labels or term in mdp.metrics):
                accrual = mdp.labels[term][mdp.pair_state] if term in mdp.labels else time.accruals.get(term)
                totals += 0 if accrual is None else weight * self._accrued(term, accrual)
                totals += weight * self._sum(term, time.lumps[term]) if term in time.lumps else 0
            elif term in mdp.labels:
                arrived = self._arrived & mdp.labels[term][self.last_states]
                arrivals = arrived * discount_of(self.discount, term) ** self.lengths
                totals += weight * (self._sum(term, mdp.labels[term][mdp.pair_state]) + arrivals)
            else:
                totals += weight * self._sum(term, expected(term).per_pair(mdp))
        return totals

    @cached_property
    def states(self) -> Ints:
        """``(episodes, steps + 1)``: positions in ``mdp.states``. An episode that has ended stays where it is."""
        return self._laid_out(self.last_states[:, None], self.steps + 1, self.mdp.pair_state)

    @cached_property
    def actions(self) -> Ints:
        """``(episodes, steps)``: positions in ``mdp.actions``, or -1 once the episode has ended."""
        mdp = self.mdp
        return self._laid_out(-1, self.steps, np.where(mdp.terminal[mdp.pair_state], -1, mdp.pair_action))

    def to_frame(self) -> Any:
        """A DataFrame with a row for each decision: ``episode``, ``step``, ``state``, ``action`` and ``next_state``.

        With rates it also has the ``duration`` until the next event.
        """
        mdp, ends = self.mdp, self.lengths.cumsum()
        pairs, timed = np.empty(ends[-1], np.int32), {"duration": np.empty(ends[-1])} if mdp.continuous_time else {}
        for stretch in self._stretches:
            decided = stretch.steps < self.lengths[stretch.episodes]
            rows = ((ends - self.lengths)[stretch.episodes] + stretch.steps)[decided]
            pairs[rows] = stretch.pairs[decided]
            if stretch.durations is not None:
                timed["duration"][rows] = stretch.durations[decided]
        episode, following = np.arange(len(ends)).repeat(self.lengths), np.roll(mdp.pair_state[pairs], -1)
        following[ends[self.lengths > 0] - 1] = self.last_states[self.lengths > 0]
        return named_frame(
            mdp,
            {
                "episode": episode,
                "step": np.arange(len(pairs)) - (ends - self.lengths)[episode],
                "state": mdp.pair_state[pairs],
                "action": mdp.pair_action[pairs],
                "next_state": following,
                **timed,
            },
        )

    def _page(self) -> Page:
        mdp, rows = self.mdp, []
        metrics = [name for name, values in mdp.metrics.items() if values.ndim == 1 or len(values) >= self._longest]
        for quantity in [*map(expected, [*metrics, *mdp.labels]), *map(probability, mdp.labels)]:
            totals = self.totals(quantity)
            rows.append([named(quantity), figure(totals.mean()), figure(standard_error(totals), 2)])
        head = f"{counted(len(self.lengths), 'episode')} of up to {counted(self.steps, 'step')}"
        head += f", of which {self.ended.sum():,} ended" * bool(self.ended.any())
        total = "total" if self.discount == 1 else f"total at discount {self.discount}"
        return Page([[head, *[Table([total, "mean", "standard error"], rows)] * bool(rows)]])

    @property
    def _longest(self) -> int:
        return max((stretch.first + len(stretch.pairs) for stretch in self._stretches[-1:]), default=0)

    def _sum(self, name: str, earned: Any) -> Floats:
        if earned.ndim == 2 and len(earned) < self._longest:
            raise ModelError(
                f"The metric {name!r} is given for {len(earned)} periods. Simulate at most that many steps."
            )
        totals = np.zeros(len(self.lengths))
        for stretch, times in self._timed_stretches():
            paid = _at_each_step(earned, stretch.steps, stretch.pairs)
            if stretch.outcomes is not None:
                for rows, stage in self._stages(stretch):
                    if (by_outcome := stage.outcomes.metrics.get(name)) is not None:
                        steps, drawn = stretch.steps[rows], stretch.outcomes[rows]
                        paid[rows] = np.where(drawn < 0, paid[rows], _at_each_step(by_outcome, steps, drawn))
            totals[stretch.episodes] += (discount_of(self.discount, name) ** times * paid).sum(axis=0)
        return totals

    def _accrued(self, name: str, accrual: Any) -> Floats:
        """What adds up per unit of time. In a terminal state it counts once."""
        mdp, discount, totals = self.mdp, discount_of(self.discount, name), np.zeros(len(self.lengths))
        for stretch, ends in self._timed_stretches():
            spans: Any = stretch.durations
            begins = np.maximum(ends - spans, 0)
            if discount < 1:
                spans = np.expm1(np.log(discount) * spans) / np.log(discount) if discount else 0 * spans
            spans = np.where(mdp.terminal[mdp.pair_state[stretch.pairs]], 1, spans)
            totals[stretch.episodes] += (discount**begins * spans * accrual[stretch.pairs]).sum(axis=0)
        return totals

    def _timed_stretches(self) -> Iterator[tuple[Stretch, Any]]:
        """Each stretch, with when its steps pay: their numbers, or with rates the times of their events."""
        clock = np.zeros(len(self.lengths))
        for stretch in self._stretches:
            if stretch.durations is None:
                yield stretch, stretch.steps
            else:
                times = clock[stretch.episodes] + stretch.durations.cumsum(axis=0)
                clock[stretch.episodes] = times[-1]
                yield stretch, times

    def _stages(self, stretch: Stretch) -> list[tuple[slice, MDP]]:
        """The rows of a stretch, each with the model whose outcomes they drew."""
        if self.mdp.periods is None:
            return [(slice(None), self.mdp)]
        return [(slice(row, row + 1), self.mdp.at(stretch.first + row)) for row in range(len(stretch.pairs))]

    def _happened(self, event: Event) -> Mask:
        happens, decided = event.happens(self.mdp), event.decided(self.mdp)
        deciding, outcome = decided[self.mdp.pair_state], self.last_states.copy()
        for stretch in reversed(self._stretches):
            marks = deciding.take(stretch.pairs)
            hit = np.flatnonzero(marks.any(axis=0))
            outcome[stretch.episodes[hit]] = self.mdp.pair_state[stretch.pairs[marks[:, hit].argmax(axis=0), hit]]
        return happens[outcome]

    def _laid_out(self, otherwise: Any, width: int, by_pair: Ints) -> Ints:
        if len(self.lengths) * self.steps > MOST_STEPS:
            raise UnsupportedError(f"An array of {len(self.lengths):,} by {width:,} would be huge. Use to_frame().")
        table = np.full((len(self.lengths), width), otherwise, np.int32)
        for first, episodes, pairs, *_ in self._stretches:
            table[episodes, first : first + len(pairs)] = by_pair[pairs.T]
        return frozen(table)


def _at_each_step(values: Floats, steps: Ints, places: Ints) -> Floats:
    return values.take(places) if values.ndim == 1 else values[steps, places]
