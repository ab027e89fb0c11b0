"""The Bellman operator for large models, on compiled kernels and all cores, with action elimination.

Policy improvement keeps an upper bound on each pair's ``r + discount * P v``. When the values change by ``d``, no pair
gains more than ``discount * max(d)``, so one scalar, the drift, keeps all bounds valid. A pair whose bound is below the
current pair's value cannot be the best, and its row is not read.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.backends.blocks import Blocks, run, split
from lpmdp.backends.size import is_small
from lpmdp.backends.views import Index, Rows, fixed, rows_of, termination_of, unsigned
from lpmdp.bellman import advantage_kernels, backup_kernels
from lpmdp.bellman.backup_kernels import Shared
from lpmdp.bellman.reference import BellmanOperator, Improver, Step
from lpmdp.bellman.shared_rows import with_shared_rows
from lpmdp.linalg import products
from lpmdp.linalg.orderings import SAMPLE
from lpmdp.linalg.policy_system import COMPILED_SOLVERS, PolicySystem, SparseSystem
from lpmdp.linalg.solver_state import SolverState
from lpmdp.linalg.system_matrix import CompiledSystemMatrix
from lpmdp.model.dynamics import Dynamics
from lpmdp.tolerances import NOISE

_PLAIN_BACKUP_MARGIN = 32  # a plain backup is used only if its rounding is this many times below the slack
_STALE_DRIFT = 1e3  # times the values: past it, rounding at an earlier, larger scale would spoil the bounds
_FEW_ENTRIES = 40  # transitions per state: with fewer, action elimination does not repay its upkeep
_FEW_RIVALS = 0.15  # share of the pairs: a row that is picked out takes several times as long as one read in order
_NOT_SHARED = products.ALL_ROWS, fixed(np.zeros(0))


def bellman_for(dynamics: Dynamics, discount: float, solver_state: SolverState | None = None) -> BellmanOperator:
    """The Bellman operator that suits a model's size: NumPy if it is small, and otherwise compiled."""
    return (BellmanOperator if is_small(dynamics) else CompiledBellman)(dynamics, float(discount), solver_state)


def bellman_like(bellman: BellmanOperator, dynamics: Dynamics) -> BellmanOperator:
    """The operator for a submodel of ``bellman``'s model, whose probabilities carry the same rounding error."""
    if dynamics is bellman.dynamics:
        return bellman
    part = bellman_for(dynamics, bellman.discount)
    part.rounding = bellman.rounding
    return part


def _largest(values: Floats) -> float:
    return float(max(values.max(), -values.min()))


class CompiledBellman(BellmanOperator):
    compiled = True
    linear_solvers = COMPILED_SOLVERS
    _latest_rows: tuple[Ints, tuple[Any, ...]] | None = None

    def expect(self, values: Floats, pairs: Ints | None = None) -> Floats:
        values = self.comm.extend(values)
        if pairs is None:
            return self._compact.by_pair(self._expect(values, products.ALL_ROWS))
        return self._expect(values, self._places(pairs)) if len(pairs) else np.empty((0, *values.shape[1:]))

    def _expect(self, values: Floats, rows: Index) -> Floats:
        """For these stored rows, or all if none is named."""
        stored = self._compact.stored
        result = np.empty((len(rows) or stored.shape[0], *values.shape[1:]))
        blocks = split(len(result), stored.nnz * len(result) // stored.shape[0])
        values = fixed(values)
        if values.ndim == 1:
            run(products.multiply, blocks, *self._matrix, rows, self.discount, 0.0, values, result)
        else:
            run(products.multiply_matrix, blocks, *self._matrix, rows, self.discount, values, result)
        return result

    def inflow(self, pairs: Ints, amounts: Floats) -> Floats:
        result = np.zeros(self._n_columns)
        products.scatter(*self._matrix, self._places(pairs), self.discount, fixed(amounts), result)
        return self.comm.fold(result)

    def advantages(self, reward: Floats, values: Floats, pairs: Ints | None = None) -> tuple[Floats, Floats]:
        dynamics = self.dynamics
        states = dynamics.pair_state if pairs is None else dynamics.pair_state[pairs]
        pairs = unsigned(np.arange(dynamics.n_pairs, dtype=np.int32) if pairs is None else pairs)
        result, error = np.empty(len(pairs)), np.empty(len(pairs))
        blocks = split(len(pairs), dynamics.n_entries * len(pairs) // dynamics.n_pairs)
        terms = self._terms(reward, self.comm.extend(values))
        run(advantage_kernels.advantages, blocks, *terms, pairs, self._places(pairs), unsigned(states), result, error)
        return result, error

    def residuals(self, reward: Floats, values: Floats, choice: Ints) -> tuple[Floats, Floats]:
        shortfall, error = self.advantages(reward, values, choice)
        values = self.comm.extend(values)
        bounds = reward.copy(), self._max_rise(values), 3 * _largest(values)
        highest = self._improve(reward, values, bounds, choice, value_noise=0.0, doubt=1.0)
        return highest.residual + highest.noise, shortfall - error

    def improver(self, reward: Floats) -> Improver:
        q_bounds, drift = reward.copy(), 0.0
        previous_values = np.zeros(self._n_columns)

        def improve(values: Floats, current: Ints | None, slack: float = 0.0) -> Step:
            nonlocal drift, previous_values
            n = len(values)
            values = self.comm.extend(values)
            largest = _largest(values)
            kept = fixed(self.best(q_bounds) if current is None else current)
            drift += self._max_rise(values - previous_values)
            if _PLAIN_BACKUP_MARGIN * self.rounding * largest < slack and not self._eliminates(q_bounds, drift, values):
                step = Step(np.empty(n, np.intp), np.empty(n), np.empty(n))
                terms = self._offsets, self._matrix, self.discount, self.rounding, fixed(reward), fixed(values)
                run(backup_kernels.plain_backup, self._blocks, *terms, self._shared(values), q_bounds, kept, *step)
                drift = 0.0
            else:
                if abs(drift) > _STALE_DRIFT * largest:
                    q_bounds[:], drift = reward, self._max_rise(values)
                bounds = q_bounds, drift, 2 * largest + abs(drift)
                step = self._improve(reward, values, bounds, kept, NOISE, doubt=-1.0)
            previous_values = values.copy()
            return step

        return improve

    def backup(self, reward: Floats, following: Floats, values: Floats, choice: Ints, offset: int) -> None:
        following, results = fixed(self.comm.extend(following)), (values, choice, offset)
        if self._compact.row_number is None:
            terms = *self._matrix, self.discount, fixed(reward), following
            run(backup_kernels.backup, self._blocks, self._offsets, *terms, *results)
        else:
            shared = self._shared(following)
            run(backup_kernels.shared_backup, self._blocks, self._offsets, shared, fixed(reward), *results)

    def best(self, per_pair: Floats) -> Ints:
        choice = np.empty(self.dynamics.n_states, np.intp)
        run(backup_kernels.argmax, self._blocks, self._offsets, fixed(per_pair), choice)
        return choice

    def _improve(
        self, reward: Floats, values: Floats, bounds: tuple[Any, ...], current: Ints, value_noise: float, doubt: float
    ) -> Step:
        n = len(current)
        step = Step(np.empty(n, np.intp), np.empty(n), np.empty(n))
        survivors, owners = np.empty((2, len(reward)), np.uint32)
        scratch = survivors, fixed(survivors), owners, np.empty(n)
        terms = self._offsets, *self._terms(reward, values), self._shared(values), *bounds, value_noise, doubt
        held = self._matrix, self._places(current)
        if self._latest_rows is not None and np.array_equal(self._latest_rows[0], current):
            held = self._latest_rows[1], unsigned(np.arange(n, dtype=np.int32))  # side by side, they are read sooner
        run(advantage_kernels.improve, self._blocks, *terms, fixed(current), *held, *scratch, *step)
        return step

    def _eliminates(self, q_bounds: Floats, drift: float, values: Floats) -> bool:
        """Whether action elimination would beat a plain backup, to judge by a sample of the pairs."""
        if self._few_entries or self._compact.row_number is not None:
            return False
        pairs, states = self._sample
        rivals = np.count_nonzero(q_bounds[pairs] + drift >= values[states]) / len(pairs) - len(values) / len(q_bounds)
        return bool(rivals < _FEW_RIVALS)

    @cached_property
    def _sample(self) -> tuple[Ints, Ints]:
        pairs = (SAMPLE * self.dynamics.n_pairs).astype(np.intp)
        return pairs, self.dynamics.offsets.searchsorted(pairs, side="right") - 1

    def _shared(self, values: Floats) -> Shared:
        """Takes the values with those of the ghost states."""
        if (number := self._compact.row_number) is None:
            return _NOT_SHARED
        return unsigned(number), fixed(self._expect(values, products.ALL_ROWS))

    def _places(self, pairs: Ints) -> Index:
        return unsigned(self._compact.places(pairs))

    def _max_rise(self, change: Floats) -> float:
        """The most that any entry of ``discount * P v`` can rise when ``change`` is added to the values."""
        most = float(change.max())
        return self.discount * (most if self.dynamics.termination is None else max(most, 0.0))

    def _terms(self, reward: Floats, values: Floats) -> tuple[Any, ...]:
        numbers = self.discount, 1 - self.discount, self.rounding
        return self._matrix, self._termination, *numbers, fixed(reward), fixed(values)

    def _system(self, choice: Ints) -> PolicySystem:
        transitions = self._rows(choice) if self.has_choices else self.dynamics.matrix
        matrix = CompiledSystemMatrix(transitions, self.discount, self._stops(choice), self.solver_state.orderings)
        return SparseSystem(matrix, self.linear_solvers, self.solver_state, self.solves)

    def _rows(self, choice: Ints) -> Sparse:
        """A policy's transitions. Those that the latest policy shares are copied from it, where they lie together."""
        before, old = self._latest_rows or (-1, self._matrix)
        changed = np.flatnonzero(choice != before)
        ends = np.zeros(len(choice) + 1, np.int32)
        np.cumsum(self._widths[choice], out=ends[1:])
        columns, data = np.empty(ends[-1], np.int32), np.empty(ends[-1])
        replaced = unsigned(changed), self._places(choice[changed])
        new = unsigned(ends), columns.view(np.uint32), data
        run(products.replace_rows, split(len(changed) + 1, len(data)), self._matrix, old, *replaced, *new)
        self._latest_rows = choice.copy(), tuple(map(fixed, new))
        return sp.csr_array((data, columns, ends), shape=(len(choice), self._n_columns))

    @cached_property
    def _few_entries(self) -> bool:
        return not self.has_choices or self.dynamics.n_entries < _FEW_ENTRIES * self.dynamics.n_states

    @cached_property
    def _compact(self) -> Dynamics:
        return self.dynamics if self._few_entries else with_shared_rows(self.dynamics)

    @cached_property
    def _matrix(self) -> Rows:
        return rows_of(self._compact.stored)

    @cached_property
    def _offsets(self) -> Index:
        return unsigned(self.dynamics.offsets)

    @cached_property
    def _termination(self) -> Floats:
        return termination_of(self.dynamics)

    @property
    def _n_columns(self) -> int:
        return int(self.dynamics.stored.shape[1])

    @cached_property
    def _blocks(self) -> Blocks:
        dynamics = self._compact
        work = 2 * dynamics.offsets  # a pair has a reward and a bound
        if dynamics.row_number is None:
            work = work + dynamics.matrix.indptr[dynamics.offsets]
        return split(dynamics.n_states, int(work[-1]), work)
