"""The game for one quantity: a policy picks a pair, and nature then picks its row, to make the quantity least.

Its states and pairs are the model's, once for each memory. An event pays in the state where it happens, unless the
memory says that it was decided before. Every payment is rounded down.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Criterion, Horizon, discount_of
from lpmdp.model import MDP
from lpmdp.model.model_set import ModelSet
from lpmdp.model.periods import row_of
from lpmdp.model.row_sets import RowSets
from lpmdp.model.stages import stage_of
from lpmdp.quantities import Event, Quantity, expected
from lpmdp.tolerances import EPSILON


@dataclass(frozen=True, eq=False)
class Step:
    """One period. Each row pays its ``reward``, and if it is ``going``, moves and pays that entry's ``pay``."""

    sets: RowSets
    state: Ints
    reward: Floats
    pay: Floats | None
    going: Mask
    discount: float
    n_states: int

    @property
    def payments(self) -> Floats:
        """All that a row or an entry pays."""
        return self.reward if self.pay is None else np.append(self.reward, self.pay)

    def take(self, rows: Ints) -> tuple[Self, Ints]:
        """These rows, and the entries that they have here."""
        sets, entries = self.sets.take(rows)
        own = self.state[rows], self.reward[rows], None if self.pay is None else self.pay[entries], self.going[rows]
        return type(self)(sets, *own, self.discount, self.n_states), entries

    def ending_at(self, states: Mask) -> Self:
        """The same, except that in these states nothing moves or pays."""
        kept = ~states[self.state]
        return replace(self, going=self.going & kept, reward=self.reward * kept)


def ends_of(mdp: MDP, criterion: Criterion) -> Mask:
    return mdp.terminal if (until := criterion.ends(mdp)) is None else mdp.terminal | until


def memory_for(mdp: MDP, criterion: Criterion, quantity: Quantity) -> list[Event]:
    """The events that must be remembered. None need be if the run can stop when the only term is decided."""
    if len(quantity.terms) == 1 and criterion.ends(mdp) is None:
        return []
    return [event for event in quantity.events if not ends_of(mdp, criterion)[event.decided(mdp)].all()]


class Game:
    """For the sum of the quantity, or for its amount in one ``period``. ``memory`` must hold all of `memory_for`.

    Attributes
    ----------
    discount
        That of each step. If it is 1 although the criterion has one, the payments are discounted to period 0.
    """

    def __init__(
        self,
        models: ModelSet,
        criterion: Criterion,
        quantity: Quantity,
        memory: Sequence[Event] = (),
        period: int | None = None,
    ):
        self.models, self.criterion, self.quantity, self.period = models, criterion, quantity, period
        self.mdp = mdp = models.mdp
        criterion.accept(mdp, quantity)
        assert set(memory_for(mdp, criterion, quantity)) <= set(memory)
        self.memory, self.copies = tuple(memory), 1 << len(memory)
        self.n_states, self.n_pairs = self.copies * mdp.n_states, self.copies * mdp.n_pairs
        self.periods = criterion.periods if period is None else period + 1
        self.discount = 1.0 if quantity.events or period is not None else criterion.common_discount
        copy = np.arange(self.copies)[:, None]
        self.state = (copy * mdp.n_states + mdp.pair_state).ravel().astype(np.int32)
        self.offsets = np.append((copy * mdp.n_pairs + mdp.dynamics.offsets[:-1]).ravel(), self.n_pairs)
        self._ends = ends_of(mdp, criterion)
        for event in quantity.events.keys() - set(memory):
            self._ends = self._ends | event.decided(mdp)
        self._going = ~np.tile(self._ends[mdp.pair_state], self.copies)
        self._sets: dict[RowSets, RowSets] = {}

    def at(self, period: int) -> Step:
        return self._stationary if self._is_stationary else self._step(period)

    @cached_property
    def final(self) -> Floats:
        """What each state pays after the last decision."""
        terms = self._event_terms()
        if isinstance(horizon := self.criterion, Horizon) and self.period is None:
            for name, values in (horizon.terminal_values or {}).items():
                amounts = self.mdp.state_values(values, f"the terminal values of {name!r}")
                terms.append(self._weight(name, horizon.periods) * np.tile(amounts, self.copies))
        return _rounded_down(terms, self.n_states)

    @cached_property
    def astray(self) -> Mask:
        """Under ``Total(until=...)``, the states in which the episode ends short of the label."""
        until = self.criterion.ends(self.mdp)
        assert until is not None
        return np.tile(self.mdp.terminal & ~until, self.copies)

    @cached_property
    def _is_stationary(self) -> bool:
        mdp, names = self.mdp, self.quantity.metrics
        steady = all(self._weight(name, 0) == self._weight(name, 1) for name in names)
        same = mdp.periods is None and all(name in mdp.labels or mdp.metrics[name].ndim == 1 for name in names)
        return steady and same and self.period is None

    @cached_property
    def _stationary(self) -> Step:
        return self._step(0)

    def _step(self, period: int) -> Step:
        mdp, models, sets = self.mdp, self.models, self.models.at(period)
        paying = (~self._ends | mdp.terminal)[mdp.pair_state]  # a terminal state still pays what it pays on arrival
        terms, pays, sizes = [paid[self.state] for paid in self._event_terms()], [], []
        for name in self.quantity.metrics if self.period in (None, period) else ():
            weight, means = self._weight(name, period), row_of(expected(name).per_pair(mdp), period) * paying
            if models.by_outcome(name, period):
                means = means * (sets.widths == 0)
                pays.append(np.tile(weight * models.paid(name, period), self.copies))
                sizes.append(np.tile(abs(weight) * models.paid(name, period, absolute=True), self.copies))
            terms.append(np.tile(weight * means, self.copies))
        pay = None
        if pays:
            outcomes = int(np.diff(stage_of(mdp, period).outcomes.offsets).max())
            pay = np.sum(pays, axis=0) - (outcomes + len(pays) + 4) * EPSILON * np.sum(sizes, axis=0)
        reward = _rounded_down(terms, self.n_pairs)
        return Step(self._remembering(sets), self.state, reward, pay, self._going, self.discount, self.n_states)

    def _weight(self, name: str, period: int) -> float:
        discount = 1.0 if self.period is not None else discount_of(getattr(self.criterion, "discount", 1.0), name)
        return self.quantity.metrics.get(name, 0.0) * (1.0 if discount == self.discount else discount**period)

    def _event_terms(self) -> list[Floats]:
        terms = []
        for event, weight in self.quantity.events.items():
            bit = 1 << self.memory.index(event) if event in self.memory else 0
            terms.append(np.outer(np.arange(self.copies) & bit == 0, weight * event.happens(self.mdp)).ravel())
        return terms

    def _remembering(self, sets: RowSets) -> RowSets:
        """Leaving a state sets the bits of the events that it decides."""
        if self.memory and sets not in self._sets:
            bits = sum(event.decided(self.mdp).astype(int) << bit for bit, event in enumerate(self.memory))
            self._sets[sets] = sets.copied(np.arange(self.copies)[:, None] | np.asarray(bits)[self.mdp.pair_state])
        return self._sets.get(sets, sets)


def _rounded_down(terms: list[Floats], length: int) -> Floats:
    """A single term has only the rounding of its weight, which every bound on an advantage allows for."""
    if len(terms) <= 1:
        return terms[0] if terms else np.zeros(length)
    return np.asarray(np.sum(terms, axis=0) - (len(terms) + 3) * EPSILON * np.abs(terms).sum(axis=0))
