"""Grassmann-Taksar-Heyman (GTH) state elimination for sparse chains: an LU factorisation with no subtraction.

It factorises ``I - discount * P = (D - L)(I - U)``, taking each pivot in ``D`` as the sum of its state's exit rates.
Every entry of a solution then has a small *relative* error, however slowly the chain mixes or ends.

The bound: an entry of the inverse is a ratio of two sums of products with one rate from each row (the matrix-tree
theorem). So changing the rates of one row by a fraction ``e`` changes it by at most ``2 e``. Eliminating a state rounds
each rate of its predecessors four times, and ``L`` has an entry for each such predecessor.
"""

import heapq
from functools import cached_property, partial
from operator import mul
from typing import Any

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.jit import Kernel
from lpmdp.linalg.fill_in import fill_reducing_order
from lpmdp.tolerances import EPSILON, UNDERFLOW

_WORK_PER_ENTRY, _LEAST_WORK = 5000, 10**9  # multiplications: enough for a grid, and a few seconds on a random graph
_FILL_PER_ENTRY, _LEAST_FILL = 40, 10**7
_WORK_BETWEEN_CHECKS = 10**7
_INTERPRETED_STATES = 60  # with fewer, Python finishes before a compiled kernel has loaded

_DIGIT_BYTES = 6  # so that the difference of two digits is exact in float64

_exact_kernel = partial(Kernel, fastmath=False)


class StateElimination:
    """The factors of one chain.

    Attributes
    ----------
    accuracy
        A bound on the relative error of each entry of a solution, if the right-hand side is not negative.
    steps
        The expected discounted length of an episode from each state.
    """

    def __init__(self, order: Ints, factors: tuple[Any, ...], exits: Floats, rounding: float):
        self._order, self._factors, self._exits = order, factors, exits
        starts, splits = factors[:2]
        lower = int((splits - starts[:-1]).sum())
        self.accuracy = (4 * lower + int(starts[-1])) * EPSILON + 3 * len(order) * rounding
        self.steps = self._solve(np.ones(len(order)), transposed=False)

    @classmethod
    def of(cls, matrix: Sparse, discount: float, stop: Floats | float, rounding: float) -> "StateElimination | None":
        """``None`` if the factors would be too large, or an episode lasts so long that underflow could matter.

        ``rounding`` bounds the relative error of the given probabilities.
        """
        n = matrix.shape[0]
        order = np.arange(n) if n <= _INTERPRETED_STATES else fill_reducing_order(matrix)
        rates = discount * matrix[order][:, order]
        chain = rates.indptr.astype(np.int64), rates.indices.astype(np.int64), rates.data
        starts, splits, seen = np.zeros(n + 1, np.int64), np.zeros(n, np.int64), np.full(n, -1)
        columns, entries = np.empty(0, np.int64), np.empty(0)
        pivots, row = np.empty(n), np.empty(n)
        exits = np.broadcast_to(stop, n)[order]
        done = work = 0
        while done < n:
            monitor.check()
            too_full = starts[done] > max(_FILL_PER_ENTRY * matrix.nnz, _LEAST_FILL)
            if too_full or work > max(_WORK_PER_ENTRY * matrix.nnz, _LEAST_WORK):
                return None
            if starts[done] + n > len(entries):
                room = 2 * (starts[done] + n)
                columns, entries = np.resize(columns, room), np.resize(entries, room)
            factors = starts, splits, columns, entries, pivots
            done, spent = _run(_eliminate, n, *chain, *factors, exits, row, seen, done, _WORK_BETWEEN_CHECKS)
            work += spent
        elimination = cls(order, factors, exits, rounding)
        return elimination if elimination.steps.max() * UNDERFLOW < EPSILON else None

    def values(self, reward: Floats, reward_error: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The total reward from each state, and a bound on its error."""
        gains, losses = (self._solve(np.maximum(sign * reward, 0), transposed=False) for sign in (1, -1))
        size = gains + losses
        error = self.accuracy * size + UNDERFLOW * self.steps * size.max()
        if np.any(reward_error):
            error += (1 + self.accuracy) * self._solve(np.broadcast_to(reward_error, len(reward)), transposed=False)
        return gains - losses, error

    def long_values(self, reward: Floats) -> Floats:
        """The total reward from each state, as rows whose exact sum has as many digits as the episodes' length needs.

        Values of a slow chain are nearly equal, and their residuals depend on their differences. So the back
        substitution is made in integers, and each row holds 48 bits of the result.
        """
        collected = reward[self._order].astype(float)
        _run(_substitute_forward, len(reward), *self._factors, collected)
        sizes = self._solve(np.abs(reward), transposed=False)
        least = sizes[sizes > 0].min(initial=1.0) * EPSILON**2 / self.steps.max()
        unit = max(int(np.frexp(max(least, UNDERFLOW))[1]), int(np.frexp(sizes.max())[1]) - 1000)
        totals = list(map(int, np.ldexp(collected, -unit).tolist()))
        for state, targets, weights, whole in self._integer_rows:
            totals[state] += sum(map(mul, weights, map(totals.__getitem__, targets))) // whole
        count = max(map(abs, totals)).bit_length() // (8 * _DIGIT_BYTES) + 1
        packed = b"".join(abs(total).to_bytes(count * _DIGIT_BYTES, "little") for total in totals)
        digits = np.frombuffer(packed, np.uint8).reshape(-1, count, _DIGIT_BYTES) @ 256.0 ** np.arange(_DIGIT_BYTES)
        signs = np.array([-1.0 if total < 0 else 1.0 for total in totals])
        rows = np.empty((count, len(totals)))
        rows[::-1, self._order] = signs * np.ldexp(digits, unit + 8 * _DIGIT_BYTES * np.arange(count)).T
        return rows

    @cached_property
    def _integer_rows(self) -> list[tuple[int, list[int], list[int], int]]:
        """The rows of ``U``, last first: a state, its targets, their chances as integers, and the whole."""
        starts, splits, columns, entries, _ = self._factors
        rows = []
        for state in reversed(range(len(splits))):
            later = slice(splits[state], starts[state + 1])
            ratios = [chance.as_integer_ratio() for chance in (*entries[later].tolist(), float(self._exits[state]))]
            common = max(denominator for _, denominator in ratios)
            weights = [numerator * (common // denominator) for numerator, denominator in ratios]
            rows.append((state, columns[later].tolist(), weights, sum(weights)))
        return rows

    def visits(self, start: Floats) -> Floats:
        """The expected discounted visits to each state."""
        return self._solve(start, transposed=True)

    def _solve(self, right: Floats, transposed: bool) -> Floats:
        ordered, solution = right[self._order].astype(float), np.empty(len(right))
        for kernel in [_substitute_transposed] if transposed else [_substitute_forward, _substitute_backward]:
            _run(kernel, len(right), *self._factors, ordered)
        solution[self._order] = ordered
        return solution


def _run(kernel: Kernel, n_states: int, *arguments: Any) -> Any:
    with np.errstate(all="ignore"):  # a pivot that underflows to 0 shows in `steps`
        return (kernel.python if n_states <= _INTERPRETED_STATES else kernel)(*arguments)


@_exact_kernel
def _eliminate(
    ends: Ints,
    targets: Ints,
    rates: Floats,
    starts: Ints,
    splits: Ints,
    columns: Ints,
    entries: Floats,
    pivots: Floats,
    exits: Floats,
    row: Floats,
    seen: Ints,
    first: int,
    most_work: int,
) -> tuple[int, int]:
    """Factorises rows from ``first`` on while there is room, and returns the next row and the multiplications made.

    Row ``i`` of ``L`` is stored in ``starts[i]:splits[i]``, and that of ``U`` from there to ``starts[i + 1]``.
    ``exits`` holds each state's probability of stopping. Once the state is eliminated, it holds the probability of
    stopping before any later state is reached.
    """
    n, work = len(pivots), 0
    for state in range(first, n):
        size = starts[state]
        if work > most_work or size + n > len(entries):
            return state, work
        earlier, later = [state], [state]  # the state itself ends the heap, and its own entry is never read
        seen[state], row[state] = state, 0.0
        sources, weights, factor = targets[ends[state] : ends[state + 1]], rates[ends[state] : ends[state + 1]], 1.0
        while True:
            for k in range(len(sources)):
                target = sources[k]
                if seen[target] != state:
                    seen[target], row[target] = state, 0.0
                    if target < state:
                        heapq.heappush(earlier, target)
                    else:
                        later.append(target)
                row[target] += factor * weights[k]
            work += len(sources)
            through = heapq.heappop(earlier)
            if through == state:
                break
            factor = row[through]
            columns[size], entries[size] = through, factor
            size += 1
            exits[state] += factor * exits[through]
            sources = columns[splits[through] : starts[through + 1]]
            weights = entries[splits[through] : starts[through + 1]]
        splits[state] = size

        pivot, lost = exits[state], 0.0  # a compensated sum, which rounds once however long it is
        for target in later[1:]:
            total = pivot + row[target]
            lost += min(pivot, row[target]) - (total - max(pivot, row[target]))
            pivot = total
        pivots[state] = pivot + lost
        exits[state] /= pivots[state]
        for target in later[1:]:
            columns[size], entries[size] = target, row[target] / pivots[state]
            size += 1
        starts[state + 1] = size
    return n, work


@_exact_kernel
def _substitute_forward(
    starts: Ints, splits: Ints, columns: Ints, entries: Floats, pivots: Floats, vector: Floats
) -> None:
    for state in range(len(vector)):
        for k in range(starts[state], splits[state]):
            vector[state] += entries[k] * vector[columns[k]]
        vector[state] /= pivots[state]


@_exact_kernel
def _substitute_backward(
    starts: Ints, splits: Ints, columns: Ints, entries: Floats, pivots: Floats, vector: Floats
) -> None:
    for state in range(len(vector) - 1, -1, -1):
        for k in range(splits[state], starts[state + 1]):
            vector[state] += entries[k] * vector[columns[k]]


@_exact_kernel
def _substitute_transposed(
    starts: Ints, splits: Ints, columns: Ints, entries: Floats, pivots: Floats, vector: Floats
) -> None:
    for state in range(len(vector)):
        for k in range(splits[state], starts[state + 1]):
            vector[columns[k]] += entries[k] * vector[state]
    for state in range(len(vector) - 1, -1, -1):
        vector[state] /= pivots[state]
        for k in range(starts[state], splits[state]):
            vector[columns[k]] += entries[k] * vector[state]
