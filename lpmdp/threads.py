"""What it takes to leave native code running on a thread while the interpreter exits or forks."""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_state_address = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))
_libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
_running: set[tuple[int, int]] = set()  # the process and thread of each native call


def thread_state() -> dict[str, Any]:
    """The dictionary in which extension modules keep their data for the calling thread."""
    state: dict[str, Any] = ctypes.cast(_state_address(), ctypes.py_object).value
    return state


@contextmanager
def surviving_shutdown() -> Iterator[None]:
    """Lets the interpreter exit cleanly while this daemon thread is inside the block.

    Before Python 3.14, a daemon thread that asks for the GIL during shutdown is ended by ``pthread_exit``. On Linux
    that unwinds its stack, and C++ and Rust code then abort the process. A cleanup handler makes the thread sleep
    instead, as later versions of Python do.
    """
    state = thread_state()  # held, because SciPy raises a stray TypeError if it is freed during a factorisation
    handler = (ctypes.c_void_p * 8)()  # room for a struct _pthread_cleanup_buffer
    if unwinds := hasattr(_libc, "_pthread_cleanup_push"):
        _libc._pthread_cleanup_push(handler, _libc.pause, None)
    _running.add(call := (os.getpid(), threading.get_ident()))
    try:
        yield
    finally:
        _running.discard(call)
        if unwinds:
            _libc._pthread_cleanup_pop(handler, 0)
        del state


@atexit.register
def _skip_library_destructors() -> None:
    """OpenBLAS's destructor unmaps buffers that a running call still uses.

    If there is such a call, Python finishes its own shutdown as usual, and the process then ends with the same status.
    """
    if hasattr(_libc, "on_exit") and any(process == os.getpid() for process, _ in _running.copy()):
        _libc.on_exit(_libc._exit, None)
