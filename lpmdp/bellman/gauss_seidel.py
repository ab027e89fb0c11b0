"""Gauss-Seidel value iteration for ``v = max_a (r + discount * P v)``.

A sweep backs up the states one by one, each from the values that the sweep has already updated. It contracts at least
as quickly as value iteration, and carries a value along any path that follows its order. Self-loops are solved exactly,
however rarely a state is left.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg.blas import dtrsv

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.backends.jit import scalar_kernel
from lpmdp.backends.size import is_small
from lpmdp.backends.views import ONE, Index, arrays_of, fixed, unsigned
from lpmdp.model.dynamics import Dynamics

_MOST_GUESSES = 20  # at a sweep's pairs. Nearly all need one or two, and the next sweep goes on from the last


class GaussSeidel:
    """Sweeps alternately forwards and backwards through ``order``, or through the states as they are numbered."""

    def __init__(self, dynamics: Dynamics, discount: float, reward: Floats, order: Ints | None):
        if order is not None:  # a renumbered copy is read in sequence
            dynamics, pairs = dynamics.reordered(order)
            reward = reward[pairs]
        self._dynamics, self._discount, self._reward, self._order = dynamics, discount, reward, order
        self._backward = False

    def sweep(self, values: Floats, count: int) -> None:
        """Makes ``count`` sweeps in place."""
        dynamics, order, n = self._dynamics, self._order, len(values)
        ordered = values if order is None else values[order]
        for _ in range(count):
            ordered = dynamics.comm.extend(ordered[:n])
            if is_small(dynamics):
                self._triangular[self._backward].sweep(ordered)
            else:
                terms = *arrays_of(dynamics), self._discount, fixed(self._reward)
                _sweep(*terms, ordered, self._directions[self._backward])
            self._backward = not self._backward
        if ordered is not values:
            values[slice(None) if order is None else order] = ordered[:n]

    def extrapolating_sweep(self, values: Floats) -> None:
        """A sweep each way, in place. If that moves all values in one direction, it extrapolates.

        An error that all states share would otherwise shrink only by about the discount. The same sweeps, from values
        that are all shifted alike, show what they leave of such an error in each state. The result is that for the
        largest shift after which they would still move every value in that direction.
        """
        comm, before = self._dynamics.comm, values.copy()
        self.sweep(values, 2)
        change = values - before
        least, most = comm.min(change), comm.max(change)
        if self._discount == 1 or least <= 0 <= most:
            return
        shift = (least if least > 0 else most) / (1 - self._discount)
        shifted = before + shift
        self.sweep(shifted, 2)
        shifted -= values
        # Each state's ratio is the shift over the one at which that state would stop moving.
        if (ratio := comm.max((shift - shifted) / change)) >= 1:  # only rounding makes it less
            values += shifted / ratio

    @cached_property
    def _directions(self) -> tuple[Index, Index]:
        forward = np.arange(self._dynamics.n_states, dtype=np.int32)
        return unsigned(forward), unsigned(forward[::-1])

    @cached_property
    def _triangular(self) -> list["_TriangularSweep"]:
        return [_TriangularSweep(self._dynamics, self._discount, self._reward, backward) for backward in (False, True)]


class _TriangularSweep:
    """A sweep in NumPy. Given the pair that it takes in each state, it is the solution of a triangular system.

    So it guesses the last sweep's pairs, solves, and tries again wherever another pair would have been better.
    """

    def __init__(self, dynamics: Dynamics, discount: float, reward: Floats, backward: bool):
        matrix, self._pair_state, self._firsts = dynamics.matrix, dynamics.pair_state, dynamics.offsets[:-1]
        rows = np.arange(dynamics.n_pairs).repeat(np.diff(matrix.indptr))
        jumps = self._pair_state[rows] - matrix.indices if backward else matrix.indices - self._pair_state[rows]
        away = add_up(rows, matrix.data * (jumps != 0), dynamics.n_pairs)
        rate = (1 - discount) + discount * (away if dynamics.termination is None else away + dynamics.termination)
        moves, rate = rate > 0, np.where(rate > 0, rate, 1.0)
        weights = discount * matrix.data / rate[rows]
        # A state that cannot move keeps its value, as if by a self-loop that reads the old one.
        still = ~np.logical_or.reduceat(moves, self._firsts)[self._pair_state]
        self._new, self._old = (
            sp.csr_array((weights * entries, matrix.indices, matrix.indptr), matrix.shape)
            for entries in (jumps < 0, (jumps > 0) | still[rows])
        )
        self._reward = np.where(moves, reward / rate, np.where(still, 0.0, -np.inf))
        self._lower = not backward
        self._guess(self._reward)

    def sweep(self, values: Floats) -> None:
        known = self._reward + self._old @ values
        for _ in range(_MOST_GUESSES):
            q = known + self._new @ dtrsv(self._system, known[self._choice], lower=self._lower, diag=True)
            values[:] = np.maximum.reduceat(q, self._firsts)
            if not (values > q[self._choice]).any():
                break
            self._guess(q)

    def _guess(self, q: Floats) -> None:
        best = np.flatnonzero(~(q < np.maximum.reduceat(q, self._firsts)[self._pair_state]))
        self._choice = best[best.searchsorted(self._firsts)]
        self._system = (-self._new[self._choice]).toarray(order="F")


@scalar_kernel
def _sweep(
    offsets: Index,
    ends: Index,
    columns: Index,
    data: Floats,
    termination: Floats,
    discount: float,
    reward: Floats,
    values: Floats,
    order: Index,
) -> None:
    for state in order:
        best = -np.inf
        for row in range(offsets[state], offsets[state + ONE]):
            total = 0.0
            away = termination[row] if len(termination) else 0.0
            for k in range(ends[row], ends[row + ONE]):
                p = data[k] * (columns[k] != state)
                total += p * values[columns[k]]
                away += p
            rate = away if discount == 1 else (1 - discount) + discount * away
            if rate > 0:
                best = max(best, (reward[row] + discount * total) * (1 / rate))
        if best > -np.inf:
            values[state] = best
