"""Compiles kernels on first use, and runs them on all cores.

Kernels are serial and release the GIL, and an ordinary thread pool runs them over blocks. numba's own
``parallel=True`` kills forked children, or aborts under two Python threads, depending on its threading layer.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache, cached_property, partial
from time import perf_counter
from types import FunctionType
from typing import Any, TypeVar

from lpmdp.errors import ModelError

T = TypeVar("T")
R = TypeVar("R")

_LOAD_SECONDS = 0.5  # about what importing numba and loading a few kernels takes


class Kernel:
    """A function on plain arrays. Calling it runs compiled code; ``.python`` runs it as written, for small inputs.

    Its sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
    """

    interpreted_seconds = 0.0
    """The time that this process has spent in `interpret`."""

    def __init__(self, function: Callable[..., Any], **options: Any):
        self.python = function
        self._options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, **options}
        self._translations: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)

    def interpret(self, *arguments: Any) -> Any:
        """Runs it as written, and counts the time toward `interpreting_pays`."""
        began = perf_counter()
        result = self.python(*arguments)
        Kernel.interpreted_seconds += perf_counter() - began
        return result

    @property
    def signatures(self) -> set[Any]:
        """The types of arguments for which this process has compiled or loaded it. Each costs the first solve time."""
        return {*self._translations, *self._compiled.signatures}

    @cached_property
    def _compiled(self) -> Any:
        from lpmdp.backends.compiler import entry_point

        return entry_point(self._linked, self._options)

    @cached_property
    def _subroutine(self) -> Any:
        from lpmdp.backends.compiler import subroutine

        return subroutine(self._linked, self._options, self._translations)

    @cached_property
    def _linked(self) -> Callable[..., Any]:
        """A copy of the function that can call other kernels and the primitives below when it is compiled."""
        from lpmdp.backends import compiler

        scope = {**self.python.__globals__, **compiler.INTRINSICS}
        for name in self.python.__code__.co_names:
            if isinstance(scope.get(name), Kernel):
                scope[name] = scope[name]._subroutine
        return FunctionType(self.python.__code__, scope, self.python.__name__, self.python.__defaults__)


def interpreting_pays() -> bool:
    """Whether interpreted kernels have so far taken less time than loading compiled ones would.

    So one small solve never waits for numba, and a long series of them does not stay slow. Only a kernel whose results
    are the same to the bit either way may go by this.
    """
    return Kernel.interpreted_seconds < _LOAD_SECONDS


@contextmanager
def in_place_of_kernel() -> Iterator[None]:
    """Counts the time of NumPy code toward `interpreting_pays`, where a kernel could do its work."""
    began = perf_counter()
    yield
    Kernel.interpreted_seconds += perf_counter() - began


kernel = Kernel

lean_kernel = partial(Kernel, _nrt=False)
"""A kernel that allocates nothing, compiled without reference counting: threads would contend for the counts."""

scalar_kernel = partial(lean_kernel, fastmath={"contract", "nsz"})
"""A lean kernel whose sums keep their order. On short rows, vector code that gathers its operands is far slower."""


def prefetch(array: Any, index: Any) -> None:
    """In a compiled kernel, starts to load an entry that will soon be read. The index may be out of range."""


def copy_entries(target: Any, place: Any, source: Any, start: Any, count: Any) -> None:
    """Copies between two arrays of one type. numba takes far longer to compile an assignment to a slice."""
    target[place : place + count] = source[start : start + count]


def same_entries(one: Any, place: Any, other: Any, start: Any, count: Any) -> bool:
    """Whether runs of two arrays of one type are the same to the bit. On short runs a compiled loop is far slower."""
    return bool(one[place : place + count].tobytes() == other[start : start + count].tobytes())


def threads() -> int:
    """The cores that this process may use, or ``LPMDP_THREADS`` if that is set."""
    if chosen := os.environ.get("LPMDP_THREADS"):
        if not chosen.strip().isdecimal():
            raise ModelError(f"LPMDP_THREADS is {chosen!r}. Set it to a whole number, or unset it to use every core.")
        return max(1, int(chosen))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> Executor:
    """One pool for each process: a forked child inherits a pool but none of its threads."""
    from concurrent.futures import ThreadPoolExecutor  # not at the top: it fails once the main thread has ended

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lpmdp")


def in_parallel(work: Callable[[T], R], blocks: Sequence[T]) -> list[R]:
    """``work`` applied to every block at once. The calling thread takes the first."""
    others = [_submit(partial(work, block)) for block in blocks[1:]]
    return [work(blocks[0]), *(finish() for finish in others)]


def _submit(task: Callable[[], R]) -> Callable[[], R]:
    """Gives the task to the pool, and returns a function that waits for its result."""
    try:
        return _pool(os.getpid()).submit(task).result
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return task  # Python closes every pool when the main thread ends, so the caller runs it
