"""The parametric simplex method on an arm's LP, with the subsidy as the parameter.

Under one policy, the slack of each state's other action is a line in the subsidy. The first line to fall to 0 gives the
next breakpoint, and that state switches its action: a principal pivot on the tableau ``A_other @ inv(A_own)``, which is
a rank-one update. An indexable arm takes one pivot for each state, so ``O(n**3)`` in all.

Nothing here is trusted. It proposes policies and values, and `lpmdp.indices.intervals` proves what it can of them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dgetrf, dgetrs

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.indices.arm import Arm
from lpmdp.indices.delayed_updates import DelayedUpdates
from lpmdp.tolerances import TERMS

_SMALL_PIVOT = 1e-4  # it would cost four digits, so a state that ties is tried first
_SLOW_STATES = 1500  # from here a call to LAPACK is long enough to be worth interrupting


class Path:
    """The policies that seem optimal as the subsidy rises, starting from acting everywhere.

    Parameters
    ----------
    timed
        Whether to keep what `hitting_times` needs.

    Attributes
    ----------
    subsidies, weights
        The points that bound the policies' intervals. The first and last are the directions -1 and 1, in which the
        rewards have the weight 0. The others are breakpoints, where they have the weight 1.
    acting
        A row for each policy. Policy ``k`` lies between the points ``k`` and ``k + 1``.
    switches
        The last subsidy at which each state switched.
    """

    def __init__(self, arm: Arm, timed: bool):
        self._arm, self.timed, n = arm, timed, arm.n_states
        self._acting = np.ones(n, bool)
        self._set_up()
        self._slacks: list[Floats] = []
        self._responses: list[Floats] = []
        self._references: list[int] = []
        self._policies: list[Mask] = []
        self.switches = np.zeros(n)
        self.subsidies = np.array([-1.0, *self._follow(), 1.0])
        self.weights = np.ones(len(self.subsidies))
        self.weights[0] = self.weights[-1] = 0
        self.acting = np.array(self._policies)

    def values(self, points: slice) -> Floats:
        """A row of values for each of these points, up to a constant."""
        arm, acting = self._arm, self.acting.take(np.arange(len(self.subsidies))[points], axis=0, mode="clip")
        right = self.weights[points, None] * arm.rewards[1] - self.subsidies[points, None] * arm.work[1]
        right += np.array(self._slacks[points]) * ~acting
        return self._solve(right)

    def hitting_times(self, policies: slice) -> tuple[Ints, Floats]:
        """For each of these policies, a state that it often visits, and a multiple of the mean times to get there."""
        references = np.array(self._references[policies])
        own = references[:, None] == np.arange(self._arm.n_states)
        visits = self._solve(np.where(self.acting[policies], own, self._responses[policies]))
        return references, visits[own][:, None] - visits

    def _set_up(self) -> None:
        """The gain takes the place of the first state's value, which is 0. The tableau's last row gives the gain."""
        arm, n = self._arm, self._arm.n_states
        own, other = np.empty((n, n)), np.zeros((n + 1, n))
        for action, system in enumerate((other[:n], own)):
            np.multiply(arm.moves[action], -arm.discount, out=system)
            system.flat[:: n + 1] = arm.diagonal[action]
            system[:, 0] = 1
        other[n, 0] = 1
        self._factors = self._native(partial(dgetrf, own.T, overwrite_a=True))[:2]
        tableau = self._native(partial(dgetrs, *self._factors, other.T, overwrite_b=True))[0].T
        self._level, self._fall = (np.einsum("ij,j", tableau, part[1]) for part in (arm.rewards, arm.work))
        self._level[:n] -= arm.rewards[0]
        self._fall[:n] -= arm.work[0]
        self._tableau = DelayedUpdates(tableau)

    def _follow(self) -> list[float]:
        """Pivots to the end, and returns the breakpoints. A slack is ``level - subsidy * fall``."""
        n, fixed = self._arm.n_states, np.flatnonzero(~self._arm.free)
        level, fall, ratios = self._level[:n], self._fall[:n], np.empty(n)
        threshold = np.zeros(n)
        threshold[fixed] = np.inf
        for _ in range(n if len(fixed) else 0):  # resting may lead to more work than acting does
            if fall[state := int((fall + threshold).argmin())] + threshold[state] > -TERMS:
                break
            self._pivot(state, self._tableau.column(state))
        self._record(fall.copy())
        breakpoints, subsidy = [], -np.inf
        for _ in range(2 * n + 20):  # only an arm that is far from indexable, or rounding, takes more
            ratios.fill(np.inf)
            np.divide(level, fall, out=ratios, where=fall > threshold)
            state = int(ratios.argmin())
            if not ratios[state] < np.inf:
                break
            subsidy, column = max(subsidy, ratios.item(state)), self._tableau.column(state)
            if column[state] < _SMALL_PIVOT:
                tied = np.flatnonzero(ratios <= subsidy + TERMS * abs(subsidy)).tolist()
                state = max(tied, key=lambda s: self._tableau.column(s)[s])
                column = self._tableau.column(state)
            if not column[state] > 0:
                break
            breakpoints.append(subsidy)
            self.switches[state] = subsidy
            slack = level - subsidy * fall
            self._pivot(state, column)
            self._record(slack)
        if not breakpoints:  # two directions alone say nothing of the rewards
            self._record(level.copy())
        self._slacks.append(-fall)
        return breakpoints or [0.0]

    def _pivot(self, state: int, column: Floats) -> None:
        row, factor = self._tableau.row(state), -1 / column[state]
        column[state] += 1
        row[state] -= 1
        self._tableau.add(factor, column, row)
        for line in (self._level, self._fall):
            daxpy(column, line, len(line), factor * line[state])
        self._acting[state] = not self._acting[state]

    def _record(self, slack: Floats) -> None:
        """Keeps the current policy, with the slacks at the start of its interval."""
        self._slacks.append(slack)
        self._policies.append(self._acting.copy())
        if self.timed:
            self._references.append(int(self._tableau.row(self._arm.n_states).argmax()))
            self._responses.append(self._tableau.column(self._references[-1])[:-1])

    def _solve(self, right: Floats) -> Floats:
        """Solves with the matrix of acting everywhere, for each row."""
        values: Floats = dgetrs(*self._factors, right.T, trans=1, overwrite_b=True)[0].T
        values[:, 0] = 0
        return values

    def _native(self, call: Callable[[], Any]) -> Any:
        return monitor.interruptible(call) if self._arm.n_states >= _SLOW_STATES else call()
