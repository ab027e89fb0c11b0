"""Splits a kernel's rows into blocks, and runs one block on each thread."""

from collections.abc import Callable
from typing import Any

from lpmdp.arrays import Ints
from lpmdp.backends.jit import in_parallel, threads
from lpmdp.backends.size import THREADED_ENTRIES

Blocks = list[tuple[int, int]]


def split(count: int, entries: int, ends: Ints | None = None) -> Blocks:
    """Splits ``range(count)`` into a block for each thread, or leaves it whole if there are few ``entries``.

    Given ``ends``, the cumulative number of entries, blocks have equal numbers of entries rather than of rows.
    """
    if entries < THREADED_ENTRIES:
        return [(0, count)]
    parts = min(threads(), 2 * entries // THREADED_ENTRIES)
    cuts = [count * k // parts if ends is None else int(ends.searchsorted(ends[-1] // parts * k)) for k in range(parts)]
    return list(zip(cuts, [*cuts[1:], count]))


def run(kernel: Callable[..., Any], blocks: Blocks, *arguments: Any) -> list[Any]:
    """Runs the kernel on every block, whose bounds become its last two arguments, and returns the results."""
    if len(blocks) == 1:
        return [kernel(*arguments, *blocks[0])]
    return in_parallel(lambda block: kernel(*arguments, *block), blocks)
