"""The clock and progress display of a running solve.

Every long loop calls `check`, which finds the solve that it belongs to through a context variable.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from math import inf
from time import perf_counter
from typing import Any, Self, TypeVar

from lpmdp.errors import ConvergenceError
from lpmdp.threads import surviving_shutdown

T = TypeVar("T")

_QUIET_SECONDS = 1.0  # a solve that ends sooner shows nothing
_POLL_SECONDS = 0.02
_CANCEL_SECONDS = 0.5


class OutOfTime(ConvergenceError):
    """The time limit has passed. Unlike a loss of precision, no other method can make up for it."""


class Monitor:
    """Enforces the time limit of one solve, and records and displays its progress.

    Attributes
    ----------
    errors
        The error bound after each iteration.
    bounds
        The latest interval known to contain the optimum, with the objective signed so that it is maximised.
    """

    def __init__(self, time_limit: float | None = None, progress: bool | None = None):
        self.began = perf_counter()
        self.time_limit = inf if time_limit is None else time_limit
        self.errors: list[float] = []
        self.bounds = (-inf, inf)
        self._progress = progress
        self._bar: Any = None

    def __enter__(self) -> Self:
        self._outer = _current.get()
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)
        if self._bar is not None:
            self._bar.close()

    @property
    def seconds(self) -> float:
        return perf_counter() - self.began

    def check(self) -> None:
        seconds = self.seconds
        if seconds > self.time_limit:
            raise self.expired()
        if self._outer is not None:
            self._outer.check()
        elif self._progress or (self._progress is None and seconds > _QUIET_SECONDS):
            self._show()

    def expired(self) -> OutOfTime:
        return OutOfTime(f"The time limit of {self.time_limit:g} s ran out. Raise time_limit, or the tolerance.")

    def _show(self) -> None:
        if self._bar is None:
            if not (self._progress or (sys.stderr is not None and sys.stderr.isatty())):
                self._progress = False
                return
            from tqdm import tqdm

            self._bar = tqdm(bar_format="lpmdp: {elapsed}, iteration {n}{postfix}", leave=False, miniters=0)
        if self.errors:
            self._bar.set_postfix_str(f"error bound {self.errors[-1]:.1e}", refresh=not self._bar.postfix)
        self._bar.update(len(self.errors) - self._bar.n)


_current: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


def progress_bar(progress: bool | None, counter: str, total: int | None = None) -> Any:
    """The display for building a model. By default it appears on a terminal after a second."""
    from tqdm import tqdm

    shown = {"disable": None, "delay": _QUIET_SECONDS} if progress is None else {"disable": not progress}
    return tqdm(bar_format="lpmdp: {elapsed}, " + counter, total=total, leave=False, **shown)


def check() -> None:
    """Raises if the running solve is out of time."""
    if (monitor := _current.get()) is not None:
        monitor.check()


def report(error: float, bounds: tuple[float, float] | None = None) -> None:
    """Records one iteration of the running solve."""
    if (monitor := _current.get()) is not None:
        monitor.errors.append(error)
        monitor.bounds = bounds or monitor.bounds
        monitor.check()


def interruptible(call: Callable[[], T], cancel: Callable[[], object] | None = None) -> T:
    """Runs a long native call in a thread, so that Ctrl-C and the time limit need not wait for it.

    A call that does not heed ``cancel`` runs on in the background, until it ends or the process does.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            with surviving_shutdown():
                result = call()
            outcome.set_result(result)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="lpmdp native call", daemon=True)
    try:
        if not _started(thread):
            return call()
        while not wait([outcome], _POLL_SECONDS).done:
            check()
    except BaseException:
        if cancel is not None:
            cancel()
            if thread.is_alive():
                thread.join(_CANCEL_SECONDS)
        raise
    thread.join()
    return outcome.result()


def _started(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:  # from Python 3.12, no thread can start while the interpreter exits
        return False
    return True
