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
from lpmdp.bellman.reference import BellmanOperator, Improver, Step
from lpmdp.linalg import products
from lpmdp.linalg.policy_system import COMPILED_SOLVERS, PolicySystem, SparseSystem
from lpmdp.linalg.solver_state import SolverState
from lpmdp.linalg.system_matrix import CompiledSystemMatrix
from lpmdp.model.dynamics import Dynamics

_PLAIN_BACKUP_MARGIN = 32  # a plain backup is used only if its rounding is this many times below the slack
_STALE_DRIFT = 1e3  # times the values: past it, rounding at an earlier, larger scale would spoil the bounds
_FEW_ENTRIES = 40  # transitions per state: with fewer, action elimination does not repay its upkeep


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

    def expect(self, values: Floats, pairs: Ints | None = None) -> Floats:
        result = np.empty(self.dynamics.n_pairs if pairs is None else len(pairs))
        blocks = split(len(result), self.dynamics.matrix.nnz * len(result) // self.dynamics.n_pairs)
        rows = products.ALL_ROWS if pairs is None else fixed(pairs.astype(np.intp, copy=False))
        values = fixed(self.comm.extend(values))
        run(products.multiply, blocks, *self._arrays[1:4], rows, self.discount, 0.0, values, result)
        return result

    def inflow(self, pairs: Ints, amounts: Floats) -> Floats:
        result = np.zeros(self.dynamics.matrix.shape[1])
        products.scatter(
            *self._arrays[1:4], fixed(pairs.astype(np.intp, copy=False)), self.discount, fixed(amounts), result
        )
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
        excess, shortfall = np.empty((2, len(values)))
        values = self.comm.extend(values)
        limits = self._max_rise(values), 3 * _largest(values)
        run(
            advantage_kernels.residuals,
            self._blocks,
            *self._terms(reward, values),
            *limits,
            fixed(choice),
            excess,
            shortfall,
        )
        return excess, shortfall

    def improver(self, reward: Floats) -> Improver:
        q_bounds, drift = reward.copy(), 0.0
        previous_values = np.zeros(self.dynamics.matrix.shape[1])
        # Elimination pays only if there are many rows to skip, and it skips none while most actions are changing.
        prefer_plain = few_entries = self.dynamics.matrix.nnz < _FEW_ENTRIES * self.dynamics.n_states

        def improve(values: Floats, current: Ints | None, slack: float = 0.0) -> Step:
            nonlocal drift, previous_values, prefer_plain
            n = len(values)
            values = self.comm.extend(values)
            largest = _largest(values)
            kept = fixed(self.best(q_bounds) if current is None else current)
            step = Step(np.empty(n, np.intp), np.empty(n), np.empty(n))
            if prefer_plain and _PLAIN_BACKUP_MARGIN * self.rounding * largest < slack:
                terms = *self._arrays[:4], self.discount, self.rounding, fixed(reward), fixed(values)
                run(backup_kernels.plain_backup, self._blocks, *terms, q_bounds, kept, *step)
                drift = 0.0
            else:
                drift += self._max_rise(values - previous_values)
                if abs(drift) > _STALE_DRIFT * largest:
                    q_bounds[:], drift = reward, self._max_rise(values)
                bounds = q_bounds, drift, 2 * largest + abs(drift)
                run(advantage_kernels.improve, self._blocks, *self._terms(reward, values), *bounds, kept, *step)
            previous_values = values.copy()
            prefer_plain = few_entries or np.count_nonzero(step.choice != kept) > n / 2
            return step

        return improve

    def backup(self, reward: Floats, following: Floats, values: Floats, choice: Ints, offset: int) -> None:
        terms = *self._arrays[:4], self.discount, fixed(reward), fixed(self.comm.extend(following))
        run(backup_kernels.backup, self._blocks, *terms, values, choice, offset)

    def best(self, per_pair: Floats) -> Ints:
        choice = np.empty(self.dynamics.n_states, np.intp)
        run(backup_kernels.argmax, self._blocks, self._arrays[0], fixed(per_pair), choice)
        return choice

    def _max_rise(self, change: Floats) -> float:
        """The most that any entry of ``discount * P v`` can rise when ``change`` is added to the values."""
        most = float(change.max())
        return self.discount * (most if self.dynamics.termination is None else max(most, 0.0))

    def _terms(self, reward: Floats, values: Floats) -> tuple[Any, ...]:
        return *self._arrays, self.discount, 1 - self.discount, self.rounding, fixed(reward), fixed(values)

    def _system(self, choice: Ints) -> PolicySystem:
        transitions = self._rows(choice) if self.has_choices else self.dynamics.matrix
        matrix = CompiledSystemMatrix(transitions, self.discount, self._stops(choice), self.solver_state.orderings)
        return SparseSystem(matrix, self.linear_solvers, self.solver_state, self.solves)

    def _rows(self, choice: Ints) -> Sparse:
        ends = np.zeros(len(choice) + 1, np.int32)
        np.cumsum(self._widths[choice], out=ends[1:])
        columns, data = np.empty(ends[-1], np.int32), np.empty(ends[-1])
        blocks = split(len(choice), len(data), ends)
        run(
            products.copy_rows, blocks, *self._arrays[1:4], fixed(choice), unsigned(ends), columns.view(np.uint32), data
        )
        return sp.csr_array((data, columns, ends), shape=(len(choice), self.dynamics.matrix.shape[1]))

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return arrays_of(self.dynamics)

    @cached_property
    def _blocks(self) -> Blocks:
        dynamics = self.dynamics
        work = dynamics.matrix.indptr[dynamics.offsets] + 2 * dynamics.offsets  # a row also has a reward and a bound
        return split(dynamics.n_states, int(work[-1]), work)
