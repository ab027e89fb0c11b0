"""Keeps the ranks together, so that a failure on one never leaves the others waiting."""

import atexit
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from math import inf
from typing import Any, TypeVar

from lpmdp.backends.jit import threads
from lpmdp.errors import LpmdpError, ModelError, UnsupportedError

T = TypeVar("T")
Own = TypeVar("Own")

_GRACE_SECONDS = 10.0  # an error that every rank raises reaches the slowest within this time
_EXIT = "the end of its script"


def mpi() -> Any:
    """mpi4py's ``MPI`` module. The first call starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"lpmdp.distributed needs mpi4py and an MPI library ({error}). Install them with: "
            "pip install mpi4py mpich. Leave out mpich if the machines have their own MPI."
        ) from None
    return MPI


class World:
    """All the ranks of the job, on communicators that the user's own messages cannot reach."""

    def __init__(self) -> None:
        self.comm = mpi().COMM_WORLD.Dup()
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self._groups: dict[tuple[str, tuple[bool, ...]], Any] = {}
        self._ended: ModelError | None = None
        if self.size > 1:
            neighbours = self.comm.Split_type(mpi().COMM_TYPE_SHARED).size
            os.environ.setdefault("LPMDP_THREADS", str(max(1, min(threads(), (os.cpu_count() or 1) // neighbours))))
            atexit.register(self._leave)

    def each(self, task: str, work: Callable[[], T]) -> T:
        """Does this rank's share of a task that needs no messages. If any rank fails, all raise its error."""
        try:
            result = work()
        except Exception as error:
            self._meet(task, error)
            raise
        self._meet(task)
        return result

    def agree(self, what: str, item: object) -> None:
        """Raises on every rank unless all that have an item have the same."""
        items = enumerate(self.share(f"comparing {what}", item))
        given = [(rank, other) for rank, other in items if other is not None]
        for (one, first), (rank, other) in pairwise(given):
            if other != first:
                raise ModelError(f"Rank {one} has {what} {first}, but rank {rank} has {other}. Give all the same.")

    def share(self, task: str, item: T) -> list[T]:
        """Each rank's item, provided that all have come to the same task."""
        if self._ended is not None:
            raise self._ended
        _rest(self.comm.Ibarrier())
        tasks, items = zip(*self.comm.allgather((task, item)))
        for rank, other in enumerate(tasks):
            if other != tasks[0]:
                error = ModelError(
                    f"Rank 0 has come to {tasks[0]}, but rank {rank} to {other}. "
                    "Every rank must make the same calls to lpmdp.distributed, in the same order."
                )
                self._ended = error if _EXIT in tasks else None
                raise error
        return list(items)

    def group(self, purpose: str, member: bool) -> Any:
        """A communicator for the ranks that ask to be members. The others must not use theirs."""
        key = purpose, tuple(self.share(f"forming a group for {purpose}", member))
        if key not in self._groups:  # MPI has room for only a few thousand
            self._groups[key] = self.comm.Split(int(member), self.rank)
        return self._groups[key]

    def in_step(self, task: str, own: Own | None, work: Callable[[Own], T]) -> T | None:
        """Does work that exchanges messages, on what this rank owns. One that owns nothing waits for the others.

        lpmdp's own errors follow from numbers that the workers share, so all of them raise together. After any other
        error the rest are waiting for a message that will never come, and the job is ended.
        """
        workers = self.group("errors", own is not None)

        def guarded() -> T | None:
            try:
                return None if own is None else work(own)
            except BaseException as error:
                if workers.size == 1 or (isinstance(error, LpmdpError) and _rest(workers.Ibarrier(), _GRACE_SECONDS)):
                    raise
                traceback.print_exception(error)
                _abort()
                raise

        return self.each(task, guarded)

    def collect(self, item: T, root: int) -> list[T]:
        """Each rank's item on the root. Unlike MPI's plain gather, this takes more than 2 GB."""
        from mpi4py.util.pkl5 import Intracomm

        return list(Intracomm(self.comm).gather(item, root) or ())

    def _meet(self, task: str, own: Exception | None = None) -> None:
        errors = self.share(task, None if own is None else _portable(own))
        for rank, error in enumerate(errors):
            if error is not None:
                if own is not None and (type(own), str(own)) == (type(error), str(error)):
                    return
                error.add_note(f"This was raised on rank {rank}.")
                raise error from None

    def _leave(self) -> None:
        """Tells any ranks that are waiting for this one that it will not come."""
        if not mpi().Is_finalized():
            with suppress(ModelError):
                self.share(_EXIT, None)


@cache
def world() -> World:
    return World()


def end_all_on_exception() -> None:
    """Makes an uncaught exception end every rank. Python alone would wait at exit for the others to finish."""
    show = sys.excepthook

    def hook(*exception: Any) -> None:
        show(*exception)
        module = sys.modules.get("mpi4py.MPI")
        if module and module.Is_initialized() and not module.Is_finalized() and module.COMM_WORLD.size > 1:
            _abort()

    sys.excepthook = hook


def _abort() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # mpiexec drops output that it has not yet passed on
    mpi().COMM_WORLD.Abort(1)


def _rest(request: Any, seconds: float = inf) -> bool:
    """Whether the request completes in time. MPI's own wait would keep a core busy."""
    began = time.perf_counter()
    while not request.Test():
        if (waited := time.perf_counter() - began) > seconds:
            return False
        time.sleep(min(waited / 100, 0.01))
    return True


def _portable(error: Exception) -> Exception:
    """The error, or just its message if it cannot be sent to another rank."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return copy
