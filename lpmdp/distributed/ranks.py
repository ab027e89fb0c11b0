"""The MPI communicator: reductions over the ranks, and the halo exchange of ghost states' values."""

import os
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.distributed.world import mpi
from lpmdp.model.communicator import Communicator, T
from lpmdp.monitor import Monitor

_give_way = getattr(os, "sched_yield", lambda: None)


class Ranks(Communicator):
    """Every rank receives all the others' numbers and combines them itself, so all get the same bits, NaN included.

    Parameters
    ----------
    comm
        The ranks that have states, in the order of their blocks.
    states, ghosts
        The numbers of this rank's states, and in ascending order of the others that its rows lead to.

    Attributes
    ----------
    clock
        Holds the time limit. Clocks differ, so it is checked only in collective calls, against the furthest clock.
    """

    def __init__(self, comm: Any, states: range, ghosts: Ints):
        self._comm, self.size, self.rank = comm, comm.size, comm.rank
        self._test = mpi().Request.Testall
        self.clock = Monitor()
        self._own, self._ghosts = len(states), len(ghosts)
        cuts = [*ghosts.searchsorted(self.gather(states.start)).tolist(), len(ghosts)]
        asked = comm.alltoall([ghosts[first:last] for first, last in pairwise(cuts)])
        self._sources = [
            (rank, slice(self._own + first, self._own + last))
            for rank, (first, last) in enumerate(pairwise(cuts))
            if first < last
        ]
        self._targets = [(rank, _index(wanted - states.start)) for rank, wanted in enumerate(asked) if len(wanted)]

    def max(self, array: Floats | Ints) -> float:
        return self.max_scalar(super().max(array) if array.size else -inf)

    def min(self, array: Floats) -> float:
        return -self.max_scalar(-super().min(array) if array.size else -inf)

    def sum(self, array: Floats) -> float:
        return self.add(super().sum(array))

    def count(self, array: Mask | Floats) -> int:
        return self.add(super().count(array))

    def any(self, array: Mask | Floats) -> bool:
        return self.any_rank(super().any(array))

    def all(self, array: Mask | Floats) -> bool:
        return not self.any_rank(not super().all(array))

    def add(self, part: T) -> T:
        own = np.asarray(part)
        total: Any = self._everyone(own.ravel()).sum(axis=1).reshape(own.shape).astype(own.dtype)
        result: T = total if isinstance(part, np.ndarray) else total.tolist()
        return result

    def max_scalar(self, number: float) -> float:
        return super().max(self._everyone([number]))

    def any_rank(self, holds: bool) -> bool:
        return self.max_scalar(holds) > 0

    def gather(self, item: T) -> list[T]:
        self._everyone([])  # synchronise first: this wait yields the core, and allgather's does not
        return list(self._comm.allgather(item))

    def join(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(self.gather(array), axis=-1)

    def span(self, length: int) -> slice:
        first = int(self._everyone([length])[0, : self.rank].sum())
        return slice(first, first + length)

    def top(self, values: Floats, count: int) -> Ints:
        best = super().top(values, count)
        joined = self.join(values[best])
        chosen = np.zeros(len(joined), bool)
        chosen[np.argsort(-joined, kind="stable")[:count]] = True
        return best[chosen[self.span(len(best))]]

    def extend(self, values: NDArray[Any]) -> NDArray[Any]:
        extended = np.empty((self._own + self._ghosts, *values.shape[1:]), values.dtype)
        extended[: self._own] = values
        self._exchange(
            [(rank, extended[wanted]) for rank, wanted in self._targets],
            [(rank, extended[place]) for rank, place in self._sources],
        )
        return extended

    def pad(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([values, np.zeros(self._ghosts, values.dtype)])

    def fold(self, amounts: NDArray[Any]) -> NDArray[Any]:
        arriving = [(rank, np.empty_like(amounts[wanted])) for rank, wanted in self._targets]
        self._exchange([(rank, amounts[place]) for rank, place in self._sources], arriving)
        for (_, wanted), (_, part) in zip(self._targets, arriving):
            amounts[wanted] += part
        own = amounts[: self._own]
        return own.copy() if self._ghosts > self._own / 8 else own  # a view would keep the ghosts' memory

    def _exchange(self, outgoing: list[tuple[int, NDArray[Any]]], incoming: list[tuple[int, NDArray[Any]]]) -> None:
        if self.clock.time_limit < inf:  # backward induction would otherwise never look at the clock
            self._everyone([])
        requests = [self._comm.Irecv(buffer, rank) for rank, buffer in incoming]
        self._wait(requests + [self._comm.Isend(buffer, rank) for rank, buffer in outgoing])

    def _everyone(self, numbers: Any) -> Floats:
        """All-gathers these numbers, with a column for each rank, and checks the time limit."""
        own, table = np.empty(len(numbers) + 1), np.empty((self.size, len(numbers) + 1))
        own[0], own[1:] = self.clock.seconds, numbers
        self._wait([self._comm.Iallgather(own, table)])
        if self.clock.time_limit < inf and table[:, 0].max() > self.clock.time_limit:
            raise self.clock.expired()
        return np.ascontiguousarray(table.T[1:])

    def _wait(self, requests: list[Any]) -> None:
        """MPI's own wait never gives up the core, which is ruinous where there are more ranks than cores."""
        while not self._test(requests):
            _give_way()


def _index(positions: Ints) -> Ints | slice:
    """Ascending positions, as a slice if they have no gaps: that is sent without a copy."""
    first, last = int(positions[0]), int(positions[-1]) + 1
    return slice(first, last) if last - first == len(positions) else positions.astype(np.intp)
