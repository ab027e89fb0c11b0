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
from lpmdp.backends.views import arrays_of, fixed, unsigned
from lpmdp.bellman import advantage_kernels, backup_kernels
from lpmdp.bellman.backup_kernels import Shared
from lpmdp.bellman.reference import BellmanOperator, Improver, Step
from lpmdp.bellman.shared_rows import shared_rows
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
        number, distinct = self._shared(values) if pairs is None else _NOT_SHARED
        return distinct.take(number) if len(number) else self._expect(values, pairs)

    def _expect(self, values: Floats, pairs: Ints | None) -> Floats:
        result = np.empty((self.dynamics.n_pairs if pairs is None else len(pairs), *values.shape[1:]))
        blocks = split(len(result), self.dynamics.matrix.nnz * len(result) // self.dynamics.n_pairs)
        rows = products.ALL_ROWS if pairs is None else unsigned(pairs)
        values = fixed(values)
        if values.ndim == 1:
            run(products.multiply, blocks, *self._arrays[1:4], rows, self.discount, 0.0, values, result)
        else:
            run(products.multiply_matrix, blocks, *self._arrays[1:4], rows, self.discount, values, result)
        return result

    def inflow(self, pairs: Ints, amounts: Floats) -> Floats:
        result = np.zeros(self.dynamics.matrix.shape[1])
        products.scatter(*self._arrays[1:4], unsigned(pairs), self.discount, fixed(amounts), result)
        return self.comm.fold(result)

    def advantages(self, reward: Floats, values: Floats, pairs: Ints | None = None) -> tuple[Floats, Floats]:
        dynamics = self.dynamics
        states = dynamics.pair_state if pairs is None else dynamics.pair_state[pairs]
        rows = unsigned(np.arange(dynamics.n_pairs, dtype=np.int32) if pairs is None else pairs)
        result, error = np.empty(len(rows)), np.empty(len(rows))
        blocks = split(len(rows), dynamics.matrix.nnz * len(rows) // dynamics.n_pairs)
        terms = self._terms(reward, self.comm.extend(values))
        run(advantage_kernels.advantages, blocks, *terms, rows, unsigned(states), result, error)
        return result, error

    def residuals(self, reward: Floats, values: Floats, choice: Ints) -> tuple[Floats, Floats]:
        shortfall, error = self.advantages(reward, values, choice)
        values = self.comm.extend(values)
        bounds = reward.copy(), self._max_rise(values), 3 * _largest(values)
        highest = self._improve(reward, values, bounds, choice, value_noise=0.0, doubt=1.0)
        return highest.residual + highest.noise, shortfall - error

    def improver(self, reward: Floats) -> Improver:
        q_bounds, drift = reward.copy(), 0.0
        previous_values = np.zeros(self.dynamics.matrix.shape[1])

        def improve(values: Floats, current: Ints | None, slack: float = 0.0) -> Step:
            nonlocal drift, previous_values
            n = len(values)
            values = self.comm.extend(values)
            largest = _largest(values)
            kept = fixed(self.best(q_bounds) if current is None else current)
            drift += self._max_rise(values - previous_values)
            if _PLAIN_BACKUP_MARGIN * self.rounding * largest < slack and not self._eliminates(q_bounds, drift, values):
                step = Step(np.empty(n, np.intp), np.empty(n), np.empty(n))
                terms = self._arrays[0], self._arrays[1:4], self.discount, self.rounding, fixed(reward), fixed(values)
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
        terms = *self._arrays[:4], self.discount, fixed(reward), fixed(self.comm.extend(following))
        run(backup_kernels.backup, self._blocks, *terms, values, choice, offset)

    def best(self, per_pair: Floats) -> Ints:
        choice = np.empty(self.dynamics.n_states, np.intp)
        run(backup_kernels.argmax, self._blocks, self._arrays[0], fixed(per_pair), choice)
        return choice

    def _improve(
        self, reward: Floats, values: Floats, bounds: tuple[Any, ...], current: Ints, value_noise: float, doubt: float
    ) -> Step:
        n = len(current)
        step = Step(np.empty(n, np.intp), np.empty(n), np.empty(n))
        survivors, owners = np.empty((2, len(reward)), np.uint32)
        scratch = survivors, fixed(survivors), owners, np.empty(n)
        terms = self._arrays[0], *self._terms(reward, values), self._shared(values), *bounds, value_noise, doubt
        held = self._arrays[1:4], unsigned(current)
        if self._latest_rows is not None and np.array_equal(self._latest_rows[0], current):
            held = self._latest_rows[1], unsigned(np.arange(n, dtype=np.int32))  # side by side, they are read sooner
        run(advantage_kernels.improve, self._blocks, *terms, fixed(current), *held, *scratch, *step)
        return step

    def _eliminates(self, q_bounds: Floats, drift: float, values: Floats) -> bool:
        """Whether action elimination would beat a plain backup, to judge by a sample of the pairs."""
        if self._few_entries or shared_rows(self.dynamics) is not None:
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
        if self._few_entries or (shared := shared_rows(self.dynamics)) is None:
            return _NOT_SHARED
        return shared.number, fixed(self._expect(values, shared.distinct))

    def _max_rise(self, change: Floats) -> float:
        """The most that any entry of ``discount * P v`` can rise when ``change`` is added to the values."""
        most = float(change.max())
        return self.discount * (most if self.dynamics.termination is None else max(most, 0.0))

    def _terms(self, reward: Floats, values: Floats) -> tuple[Any, ...]:
        numbers = self.discount, 1 - self.discount, self.rounding
        return self._arrays[1:4], self._arrays[4], *numbers, fixed(reward), fixed(values)

    def _system(self, choice: Ints) -> PolicySystem:
        transitions = self._rows(choice) if self.has_choices else self.dynamics.matrix
        matrix = CompiledSystemMatrix(transitions, self.discount, self._stops(choice), self.solver_state.orderings)
        return SparseSystem(matrix, self.linear_solvers, self.solver_state, self.solves)

    def _rows(self, choice: Ints) -> Sparse:
        """A policy's transitions. Those that the latest policy shares are copied from it, where they lie together."""
        before, old = self._latest_rows or (-1, self._arrays[1:4])
        changed = np.flatnonzero(choice != before)
        ends = np.zeros(len(choice) + 1, np.int32)
        np.cumsum(self._widths[choice], out=ends[1:])
        columns, data = np.empty(ends[-1], np.int32), np.empty(ends[-1])
        replaced = unsigned(changed), unsigned(choice[changed])
        new = unsigned(ends), columns.view(np.uint32), data
        run(products.replace_rows, split(len(changed) + 1, len(data)), self._arrays[1:4], old, *replaced, *new)
        self._latest_rows = choice.copy(), tuple(map(fixed, new))
        return sp.csr_array((data, columns, ends), shape=(len(choice), self.dynamics.matrix.shape[1]))

    @cached_property
    def _few_entries(self) -> bool:
        return not self.has_choices or self.dynamics.matrix.nnz < _FEW_ENTRIES * self.dynamics.n_states

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return arrays_of(self.dynamics)

    @cached_property
    def _blocks(self) -> Blocks:
        dynamics = self.dynamics
        work = dynamics.matrix.indptr[dynamics.offsets] + 2 * dynamics.offsets  # a row also has a reward and a bound
        return split(dynamics.n_states, int(work[-1]), work)
