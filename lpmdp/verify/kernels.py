"""The passes of `Transitions` as compiled loops, for large models in float64. They share nothing with the solvers'.

``matrix`` is ``(begins, ends, targets, probabilities)``, and each thread takes the rows from ``first`` to ``last``.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.blocks import Blocks, run, split
from lpmdp.backends.jit import lean_kernel, prefetch, scalar_kernel
from lpmdp.backends.views import ONE, Index, fixed, unsigned
from lpmdp.tolerances import EPSILON, UNDERFLOW
from lpmdp.verify.transitions import Transitions

Matrix = tuple[Index, Index, Index, Floats]

_WIDE = 16  # entries from which a row is worth summing by vector code
_SKIPPABLE = 6  # entries from which skipping a row saves more than the test costs
_AHEAD = np.uint32(16)  # rows between a prefetch and its use
_CACHE_LINE = 8  # probabilities
_NONE, _NO_ROWS = np.zeros(0), unsigned(np.zeros(0, np.int32))


class CompiledTransitions(Transitions):
    def advantages(self, reward: Floats, values: Floats, discount: float, sign_only: bool = False) -> Any:
        if values.ndim > 1:
            return super().advantages(reward, values, discount)
        values, upper = fixed(self.comm.extend(values)), np.empty(len(self.state))
        most = largest = np.inf  # bounds on discount * P v and on the size of a value, by which rows are skipped
        if sign_only and len(self.state) > self.n_states:
            most = discount * (values.max() if self.termination is None else values.max(initial=0))
            largest = max(abs(values.max()), abs(values.min()), UNDERFLOW)
        termination = fixed(_NONE if self.termination is None else self.termination)
        number, means = _NO_ROWS, _NONE
        if most < np.inf and self._shared:
            number, means = self._shared[1], self._shared[0]._means(values)
        rows = unsigned(self.state), termination, fixed(reward), number, fixed(means)
        numbers = float(discount), 1.0 - discount, float(most), float(largest), self.extra_roundings
        run(_advantages, self._blocks, self._matrix, rows, numbers, values, upper)
        return upper

    def residual(self, reward: Floats, values: Floats, discount: float, chosen: Ints) -> Any:
        upper = self.advantages(reward, values, discount, sign_only=True)
        upper[chosen] = np.maximum(upper[chosen], self.rows(chosen).advantages(-reward[chosen], -values, discount))
        return upper

    def expect(self, values: Floats) -> Floats:
        return self._means(fixed(self.comm.extend(values)))

    def backup(self, reward: Floats, following: Floats, discount: float, best: Floats, rows: Ints) -> None:
        offsets, blocks, wide = self._states
        terms = offsets, fixed(reward), float(discount), fixed(self.comm.extend(following))
        if self._shared is None:
            run(_backup, blocks, self._matrix, terms, wide, best, rows)
        else:
            distinct, number = self._shared
            run(_shared_backup, blocks, number, (*terms[:3], fixed(distinct._means(terms[3]))), best, rows)

    def highest(self, labels: Ints) -> Ints:
        if self._shared:
            return self._shared[0].highest(labels).take(self._shared[1])
        highest = np.empty(len(self.state), np.int64)
        run(_highest, self._blocks, self._matrix, fixed(self.comm.extend(labels.astype(np.int64))), highest)
        return highest

    def _means(self, values: Floats) -> Floats:
        if self._shared:
            return self._shared[0]._means(values).take(self._shared[1])
        means = np.empty(len(self.state))
        run(_expect, self._blocks, self._matrix, values, means)
        return means

    @cached_property
    def _shared(self) -> tuple[Self, Index] | None:
        """If most rows have the entries of another: one row of each kind, and the number of each row's kind."""
        if self._work < 2 * len(self.targets) or not self._work:
            return None
        table, (chosen, number) = np.zeros(len(self.targets) + 1, np.uint32), np.empty((2, len(self.state)), np.uint32)
        return self.rows(chosen[: _number_rows(self._matrix, table, chosen, number)]), fixed(number)

    @cached_property
    def _matrix(self) -> Matrix:
        return unsigned(self.begins), unsigned(self.ends), unsigned(self.targets), fixed(self.probabilities)

    @cached_property
    def _work(self) -> int:
        return int(self.ends.sum() - self.begins.sum())

    @cached_property
    def _states(self) -> tuple[Index, Blocks, bool]:
        return unsigned(self.offsets), split(self.n_states, self._work), bool(self._widths.max() >= _WIDE)

    @cached_property
    def _blocks(self) -> Blocks:
        return split(len(self.state), self._work)


@lean_kernel
def _number_rows(matrix: Matrix, table: Index, chosen: Index, number: Index) -> int:
    """Rows are of one kind if they begin at one entry, or are empty. ``table`` holds one more than each number."""
    count = 0
    for row in range(len(number)):
        key = matrix[0][row] if matrix[1][row] > matrix[0][row] else np.uint32(len(table) - 1)
        if not table[key]:
            chosen[count], table[key] = row, count + 1
            count += 1
        number[row] = table[key] - ONE
    return count


@lean_kernel
def _wide_product(targets: Index, probabilities: Floats, values: Floats) -> float:
    total, run = 0.0, values[targets[0] :]
    if targets[-1] - targets[0] == len(targets) - 1:  # consecutive targets need not be read
        for k in range(len(targets)):
            total += probabilities[k] * run[k]
    else:
        for k in range(len(targets)):
            total += probabilities[k] * values[targets[k]]
    return total


@scalar_kernel
def _product(matrix: Matrix, row: int, values: Floats, wide: bool) -> float:
    """One row's product with the values. Where no row is ``wide``, leaving out the test for that saves a third."""
    begin, end, targets, probabilities = matrix[0][row], matrix[1][row], matrix[2], matrix[3]
    if wide and end - begin >= _WIDE:
        return float(_wide_product(targets[begin:end], probabilities[begin:end], values))
    total = 0.0
    for k in range(begin, end):
        total += probabilities[k] * values[targets[k]]
    return total


@lean_kernel
def _wide_sums(probabilities: Floats, run: Floats, own: float) -> tuple[float, float, bool]:
    total, size, uneven = 0.0, 0.0, False
    for k in range(len(probabilities)):
        move = probabilities[k] * (run[k] - own)
        total, size, uneven = total + move, size + abs(move), uneven | (run[k] != own)
    return total, size, uneven


@scalar_kernel
def _advantages(matrix: Matrix, rows: Any, numbers: Any, values: Floats, upper: Floats, first: int, last: int) -> None:
    begins, ends, targets, probabilities = matrix
    state, termination, reward, number, means = rows
    discount, complement, most, largest, spare = numbers
    for row in range(np.uint32(first), np.uint32(last)):
        begin, end, own = begins[row], ends[row], values[state[row]]
        rounding, ahead = (end - begin + spare) * EPSILON, begins[row + _AHEAD if row + _AHEAD < last else row]
        prefetch(targets, ahead)
        prefetch(probabilities, ahead)
        prefetch(probabilities, ahead + _CACHE_LINE)
        if end - begin >= _SKIPPABLE and most < np.inf:  # most rows are so far from best that a coarser bound will do
            rest = reward[row] - own + rounding * (abs(reward[row]) + 2 * largest)
            if len(number):
                upper[row] = rest + discount * means[number[row]]
            else:
                upper[row] = rest + most if rest + most < 0 else rest + discount * _product(matrix, row, values, True)
            if upper[row] < 0:
                continue
        if end - begin >= _WIDE and targets[end - ONE] - targets[begin] == end - ONE - begin:
            total, size, uneven = _wide_sums(probabilities[begin:end], values[targets[begin] :], own)
        else:
            total, size, uneven = 0.0, 0.0, False
            for k in range(begin, end):
                move = probabilities[k] * (values[targets[k]] - own)
                total, size, uneven = total + move, size + abs(move), uneven | (values[targets[k]] != own)
        ending = termination[row] if len(termination) else 0.0
        stopped = (complement + discount * ending) * own
        size = abs(reward[row]) + discount * size + abs(stopped)
        size += UNDERFLOW * ((discount == 1) & (uneven | ((ending != 0) & (own != 0))))
        upper[row] = reward[row] + discount * total - stopped + rounding * size


@scalar_kernel
def _expect(matrix: Matrix, values: Floats, means: Floats, first: int, last: int) -> None:
    for row in range(np.uint32(first), np.uint32(last)):
        means[row] = _product(matrix, row, values, True)


@scalar_kernel
def _best(matrix: Matrix, terms: Any, state: int, wide: bool) -> tuple[float, int]:
    offsets, reward, discount, following = terms
    best, pick = -np.inf, offsets[state]
    for row in range(offsets[state], offsets[state + ONE]):
        q = reward[row] + discount * _product(matrix, row, following, wide)
        best, pick = (q, row) if q > best else (best, pick)
    return best, pick


@scalar_kernel
def _backup(matrix: Matrix, terms: Any, wide: bool, best: Floats, rows: Ints, first: int, last: int) -> None:
    for state in range(np.uint32(first), np.uint32(last)):
        best[state], rows[state] = _best(matrix, terms, state, True) if wide else _best(matrix, terms, state, False)


@scalar_kernel
def _shared_backup(number: Index, terms: Any, best: Floats, rows: Ints, first: int, last: int) -> None:
    offsets, reward, discount, means = terms
    for state in range(np.uint32(first), np.uint32(last)):
        top, pick = -np.inf, offsets[state]
        for row in range(offsets[state], offsets[state + ONE]):
            q = reward[row] + discount * means[number[row]]
            top, pick = (q, row) if q > top else (top, pick)
        best[state], rows[state] = top, pick


@scalar_kernel
def _highest(matrix: Matrix, labels: Ints, highest: Ints, first: int, last: int) -> None:
    begins, ends, targets, _ = matrix
    for row in range(np.uint32(first), np.uint32(last)):
        top = -1
        for k in range(begins[row], ends[row]):
            top = max(top, labels[targets[k]])
        highest[row] = top
