"""A policy's slacks in decimals of any length or in fractions, by sparse Grassmann-Taksar-Heyman elimination.

The rewards are shifted so that none is negative, and the elimination subtracts nothing. So every total has a relative
error of ``O(n**3)`` roundings, however slowly the chain mixes, and no residual need be checked.
"""

from decimal import Decimal, getcontext
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lpmdp import monitor
from lpmdp.indices.arm import Arm

Number: TypeAlias = Any  # a Decimal or a Fraction

_ROUNDINGS = 100  # times n**3: each of n steps puts about n roundings into a ratio of polynomials of degree n
_STATE_OPERATIONS = 40  # what each state costs, beside its transitions


class SeveralClasses(Exception):
    """Without interest, the policy has more than one recurrent class."""


class Slacks(NamedTuple):
    """Each free state's other action loses ``level - subsidy * fall``. The errors bound those of every state."""

    lines: dict[int, tuple[Number, Number]]
    level_error: Number
    fall_error: Number


class _Row(NamedTuple):
    """Where a state goes next, and what it collects until then. A recurrent class's last state has a ``gain``."""

    onward: dict[int, Number]
    stopping: Number
    reward: Number
    work: Number
    time: Number
    gain: tuple[Number, Number] | None = None


class PreciseArm:
    """An arm with a current policy, which at first acts everywhere.

    Attributes
    ----------
    operations
        About how many products have been taken.
    """

    def __init__(self, arm: Arm, interest: Fraction, number: type[Number]):
        n, linked = arm.n_states, arm.moves.any(axis=0)
        order = np.argsort(linked.sum(axis=0) > 4 * linked.sum() / n, kind="stable")  # hubs last, against fill-in
        self._place: list[int] = np.argsort(order).tolist()
        self._order, self._free = order.tolist(), np.flatnonzero(arm.free).tolist()
        self._error = _ROUNDINGS * n**3 * Decimal(10) ** (1 - getcontext().prec) if number is Decimal else 0
        self._zero, self._interest = number(0), number(interest.numerator) / interest.denominator
        discount, least = number(arm.discount), number(arm.rewards.min())

        def row(action: int, state: int) -> _Row:
            monitor.check()
            moves = arm.moves[action, state]
            onward = {self._place[s]: discount * number(moves[s]) for s in np.flatnonzero(moves * (discount > 0))}
            reward, work = number(arm.rewards[action, state]) - least, number(arm.work[action, state])
            return _Row(onward, self._interest, reward, work, number(1))

        self._pairs = [(row(0, state), row(1, state)) for state in range(n)]
        self._eliminated: list[_Row] = []
        self._leaving = 2 * (self._interest + number(arm.leaving.max())) + 1
        self._largest = number(arm.rewards.max()) - least
        self.acting, self.operations = [True] * n, 0

    def switch(self, state: int) -> None:
        self.acting[state] = not self.acting[state]
        del self._eliminated[self._place[state] :]

    def slacks(self) -> Slacks:
        for state in self._order[len(self._eliminated) :]:
            self._eliminated.append(self._eliminate(self._pairs[state][self.acting[state]]))
        gains = [row.gain for row in self._eliminated if row.gain]
        if len(gains) > 1:
            raise SeveralClasses
        gain, share = gains[0] if gains else (0, 0)
        rewards, works, times = self._totals()
        level_error = self._error * self._leaving * (max(rewards) + gain * max(times) + self._largest)
        fall_error = self._error * self._leaving * (max(works) + share * max(times) + 1)
        if gains:
            rewards = [reward - gain * time for reward, time in zip(rewards, times)]
            works = [work - share * time for work, time in zip(works, times)]
        lines = {}
        for state in self._free:
            other, own = self._pairs[state][not self.acting[state]], self._place[state]
            level = gain + self._interest * rewards[own] - other.reward
            fall = share + self._interest * works[own] - other.work
            for place, chance in other.onward.items():
                level += chance * (rewards[own] - rewards[place])
                fall += chance * (works[own] - works[place])
            lines[state] = level, fall
            self.operations += _STATE_OPERATIONS + 2 * len(other.onward)
        return Slacks(lines, level_error, fall_error)

    def _eliminate(self, row: _Row) -> _Row:
        """Substitutes the earlier states into the next one's row, and divides by the chance of leaving it."""
        monitor.check()
        own, onward, (stopping, reward, work, time) = len(self._eliminated), dict(row.onward), row[1:5]
        zero = self._zero
        while (first := min(onward, default=own)) < own:
            chance, earlier = onward.pop(first), self._eliminated[first]
            for place, further in earlier.onward.items():
                onward[place] = onward.get(place, zero) + chance * further
            stopping, reward = stopping + chance * earlier.stopping, reward + chance * earlier.reward
            work, time = work + chance * earlier.work, time + chance * earlier.time
            self.operations += len(earlier.onward) + 8
        onward.pop(own, None)
        if not (pivot := sum(onward.values(), stopping)):
            return _Row({}, zero + 1, zero, zero, zero, gain=(reward / time, work / time))
        onward = {place: chance / pivot for place, chance in onward.items()}
        return _Row(onward, stopping / pivot, reward / pivot, work / pivot, time / pivot)

    def _totals(self) -> tuple[list[Number], ...]:
        """The reward, work and time from each place: discounted, or else until the state that has the gain."""
        rewards, works, times = totals = tuple([self._zero] * len(self._order) for _ in range(3))
        for own, (onward, _, reward, work, time, _) in reversed(list(enumerate(self._eliminated))):
            for place, chance in onward.items():
                reward, work = reward + chance * rewards[place], work + chance * works[place]
                if not self._interest:
                    time += chance * times[place]
            rewards[own], works[own], times[own] = reward, work, time
            self.operations += 3 * len(onward)
        return totals
