"""The engine for large models: the same primitives as compiled kernels, on all cores."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.engine import kernels
from lpmdp.engine.bellman import Engine, Improver, Step
from lpmdp.engine.chain import Chain, SparseChain
from lpmdp.engine.jit import in_parallel, threads
from lpmdp.engine.kernels import fixed, unsigned
from lpmdp.engine.krylov import Preconditioned
from lpmdp.engine.ordering import factorisation_cost
from lpmdp.engine.size import THREADED_ENTRIES, is_small
from lpmdp.model.dynamics import Dynamics
from lpmdp.tolerances import NOISE

_NOTHING = np.zeros(0)
_NO_CHOICE = fixed(np.zeros(0, np.intp))
_PATIENCE = 3000  # products for one Krylov solve when there is no other way


def engine_for(dynamics: Dynamics, discount: float) -> Engine:
    """The engine that suits a model's size."""
    return (Engine if is_small(dynamics) else CompiledEngine)(dynamics, float(discount))


def _blocks(count: int, entries: int, ends: Ints | None = None) -> list[tuple[int, int]]:
    """A range for each thread, holding equal shares of the entries if their running count is given."""
    parts = max(1, min(threads(), 2 * entries // THREADED_ENTRIES))
    cuts = [count * k // parts if ends is None else int(ends.searchsorted(ends[-1] // parts * k)) for k in range(parts)]
    return list(zip(cuts, [*cuts[1:], count]))


def _run(kernel: Callable[..., Any], blocks: list[tuple[int, int]], *arguments: Any) -> None:
    in_parallel(lambda block: kernel(*arguments, *block), blocks)


class CompiledEngine(Engine):
    def expect(self, values: Floats, pairs: Ints | None = None) -> Floats:
        result = np.empty(self.dynamics.n_pairs if pairs is None else len(pairs))
        blocks = _blocks(len(result), self.dynamics.matrix.nnz * len(result) // self.dynamics.n_pairs)
        rows = _NO_CHOICE if pairs is None else fixed(pairs.astype(np.intp, copy=False))
        _run(kernels.multiply, blocks, *self._arrays[1:4], rows, self.discount, fixed(values), result)
        return result

    def inflow(self, pairs: Ints, amounts: Floats) -> Floats:
        result = np.zeros(self.dynamics.matrix.shape[1])
        kernels.scatter(*self._arrays[1:4], fixed(pairs.astype(np.intp, copy=False)), self.discount * amounts, result)
        return result

    def advantages(self, reward: Floats, values: Floats, pairs: Ints | None = None) -> tuple[Floats, Floats]:
        dynamics = self.dynamics
        owners = dynamics.owner if pairs is None else dynamics.owner[pairs]
        rows = unsigned(np.arange(dynamics.n_pairs, dtype=np.int32) if pairs is None else pairs)
        result, error = np.empty(len(rows)), np.empty(len(rows))
        blocks = _blocks(len(rows), dynamics.matrix.nnz * len(rows) // dynamics.n_pairs)
        _run(kernels.advantages, blocks, *self._terms(reward, values), rows, unsigned(owners), result, error)
        return result, error

    def residuals(self, reward: Floats, values: Floats, choice: Ints) -> tuple[Floats, Floats]:
        excess = np.empty(len(values))
        drift = self._rise(values)
        step = self._improve(reward, values, reward.copy(), drift, choice, 0.0, excess)
        return excess, step.residual - step.noise

    def improver(self, reward: Floats) -> Improver:
        caps, drift, earlier = reward.copy(), 0.0, np.zeros(self.dynamics.n_states)

        def improve(values: Floats, current: Ints | None) -> Step:
            nonlocal drift, earlier
            drift += self._rise(values - earlier)
            if abs(drift) > 1e3 * np.abs(values).max():  # rounding at an earlier, larger scale would spoil the caps
                caps[:], drift = reward, self._rise(values)
            earlier = values.copy()
            return self._improve(reward, values, caps, drift, current, NOISE, _NOTHING)

        return improve

    def backup(self, reward: Floats, following: Floats, values: Floats, choice: Ints, offset: int) -> None:
        terms = *self._arrays[:4], self.discount, fixed(reward), fixed(following)
        _run(kernels.backup, self._blocks, *terms, values, choice, offset)

    def _rise(self, change: Floats) -> float:
        """The most that ``discount * P v`` can rise when the values change so."""
        most = float(change.max())
        return self.discount * (most if self.dynamics.leak is None else max(most, 0.0))

    def _improve(
        self,
        reward: Floats,
        values: Floats,
        caps: Floats,
        drift: float,
        current: Ints | None,
        tie: float,
        excess: Floats,
    ) -> Step:
        n = len(values)
        step = Step(np.empty(n, np.intp), np.empty(n), np.empty(n))
        scale = 2 * max(values.max(), -values.min()) + abs(drift)
        kept = _NO_CHOICE if current is None else fixed(current)
        _run(kernels.improve, self._blocks, *self._terms(reward, values), caps, drift, scale, tie, kept, *step, excess)
        return step

    def _terms(self, reward: Floats, values: Floats) -> tuple[Any, ...]:
        return *self._arrays, self.discount, 1 - self.discount, self.rounding, fixed(reward), fixed(values)

    def _chain(self, choice: Ints) -> Chain:
        matrix = self._rows(choice) if self.has_choices else self.dynamics.matrix
        return CompiledChain(matrix, self.discount, self._stops(choice), self.experience)

    def _rows(self, choice: Ints) -> Sparse:
        ends = np.zeros(len(choice) + 1, np.int32)
        np.cumsum(self._widths[choice], out=ends[1:])
        columns, data = np.empty(ends[-1], np.int32), np.empty(ends[-1])
        blocks = _blocks(len(choice), len(data), ends)
        _run(
            kernels.copy_rows, blocks, *self._arrays[1:4], fixed(choice), unsigned(ends), columns.view(np.uint32), data
        )
        return sp.csr_array((data, columns, ends), shape=(len(choice), self.dynamics.matrix.shape[1]))

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return kernels.arrays_of(self.dynamics)

    @cached_property
    def _blocks(self) -> list[tuple[int, int]]:
        dynamics = self.dynamics
        work = dynamics.matrix.indptr[dynamics.offsets] + 3 * dynamics.offsets  # a row costs about three entries
        return _blocks(dynamics.n_states, int(work[-1]), work)


class CompiledChain(SparseChain):
    """Threads the sweeps, and tries a preconditioned Krylov method before it factorises."""

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        if transposed:
            return super().step(vector, transposed)
        result = np.empty(self.matrix.shape[0])
        _run(kernels.multiply, self._blocks, *self._arrays, _NO_CHOICE, self.discount, fixed(vector), result)
        return result

    def _by_factors(self, right: Floats, reduction: float, transposed: bool) -> Floats:
        experience = self.experience
        if not experience.factorise:
            solution, converged = self._preconditioned.solve(right, reduction, transposed, 150)
            if converged:
                return solution
            cost = factorisation_cost(self.matrix, experience.order)
            solution, converged = self._preconditioned.solve(
                right, reduction, transposed, min(cost, _PATIENCE), solution
            )
            if converged or cost > _PATIENCE:
                return solution
            experience.factorise = True
        return super()._by_factors(right, reduction, transposed)

    @cached_property
    def _preconditioned(self) -> Preconditioned:
        return Preconditioned(self._arrays, self.discount, self.stop, self.experience.order)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        return unsigned(self.matrix.indptr), unsigned(self.matrix.indices), fixed(self.matrix.data)

    @cached_property
    def _blocks(self) -> list[tuple[int, int]]:
        return _blocks(self.matrix.shape[0], self.matrix.nnz, self.matrix.indptr)
