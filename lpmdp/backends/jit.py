"""Compiles kernels on first use, and runs them on all cores.

Kernels are serial and release the GIL, and an ordinary thread pool runs them over blocks. numba's own
``parallel=True`` kills forked children, or aborts under two Python threads, depending on its threading layer.
"""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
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
        self._options = options

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)

    def interpret(self, *arguments: Any) -> Any:
        """Runs it as written, and counts the time toward `interpreting_pays`."""
        began = perf_counter()
        result = self.python(*arguments)
        Kernel.interpreted_seconds += perf_counter() - began
        return result

    @cached_property
    def _compiled(self) -> Any:
        import numba

        _announce_compilation()
        scope = {**self.python.__globals__, "prefetch": _prefetch_instruction()}
        for name in self.python.__code__.co_names:  # let it call the other kernels of its file
            if isinstance(scope.get(name), Kernel):
                scope[name] = scope[name]._compiled
        function = FunctionType(self.python.__code__, scope, self.python.__name__, self.python.__defaults__)
        options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, **self._options}
        compiler = partial(numba.njit, no_cfunc_wrapper=True, **options)
        try:
            return compiler(cache=True)(function)
        except RuntimeError:  # no cache folder is writable
            return compiler()(function)


def interpreting_pays() -> bool:
    """Whether interpreted kernels have so far taken less time than loading compiled ones would.

    So one small solve never waits for numba, and a long series of them does not stay slow. Only a kernel whose results
    are the same to the bit either way may go by this.
    """
    return Kernel.interpreted_seconds < _LOAD_SECONDS


kernel = Kernel

lean_kernel = partial(Kernel, _nrt=False, forceinline=True)
"""A kernel that allocates nothing, compiled without reference counting: threads would contend for the counts."""

scalar_kernel = partial(lean_kernel, fastmath={"contract", "nsz"})
"""A lean kernel whose sums keep their order. On short rows, vector code that gathers its operands is far slower."""


def prefetch(array: Any, index: Any) -> None:
    """In a compiled kernel, starts to load an entry that will soon be read. The index may be out of range."""


@cache
def _prefetch_instruction() -> Any:
    from llvmlite import ir
    from numba import extending, types
    from numba.core import cgutils

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every cache, as data

    return extending.intrinsic(lambda context, array, index: (types.void(array, types.intp), emit))


@cache
def _announce_compilation() -> None:
    """Prints one notice, if stderr is a terminal, when a kernel is not in numba's cache and has to be compiled."""
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        pending = True

        def on_start(self, compilation: Any) -> None:
            ours = str(compilation.data["dispatcher"].py_func.__module__).startswith("lpmdp.")  # it may be None
            if ours and self.pending and sys.stderr is not None and sys.stderr.isatty():
                self.pending = False
                print("lpmdp: compiling kernels for large models, once after installing...", file=sys.stderr)

        def on_end(self, compilation: Any) -> None:
            pass

    event.register("numba:compile", Notice())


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
