"""Shares a kernel's rows among the threads."""

from collections.abc import Callable
from typing import Any

from lpmdp.arrays import Ints
from lpmdp.backends.jit import in_parallel, threads
from lpmdp.backends.size import THREADED_ENTRIES

Blocks = list[tuple[int, int]]


def split(count: int, entries: int, ends: Ints | None = None) -> Blocks:
    """A range for each thread, holding equal shares of the entries if their running count is given."""
    if entries < THREADED_ENTRIES:
        return [(0, count)]
    parts = min(threads(), 2 * entries // THREADED_ENTRIES)
    cuts = [count * k // parts if ends is None else int(ends.searchsorted(ends[-1] // parts * k)) for k in range(parts)]
    return list(zip(cuts, [*cuts[1:], count]))


def run(kernel: Callable[..., Any], blocks: Blocks, *arguments: Any) -> list[Any]:
    """The kernel's result for each block, which it is given as its last two arguments."""
    if len(blocks) == 1:
        return [kernel(*arguments, *blocks[0])]
    return in_parallel(lambda block: kernel(*arguments, *block), blocks)
