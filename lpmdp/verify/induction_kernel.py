"""The greedy pass of `lpmdp.verify.induction` as one compiled loop for each period, on the model's own arrays.

It needs nothing set up, so it serves where the work of a period is too little to repay that: in a small model, and in
one whose matrices are each read once. Its results are those of `Transitions.backup` to the bit.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.backends.blocks import run, split
from lpmdp.backends.jit import interpreting_pays, lean_kernel
from lpmdp.backends.size import is_small
from lpmdp.backends.views import ONE, Index, fixed, unsigned
from lpmdp.model.periods import in_period, largest
from lpmdp.verify.problem import Problem

_WIDE = 16  # entries in a mean row, from which `CompiledTransitions` is quicker


def suits(problem: Problem) -> bool:
    """Whether the pass is on the model as it stands, in float64, and would be quicker here."""
    if problem.arithmetic.exact or problem.proof.memory or problem.stops is not None:
        return False
    dynamics = largest(problem.mdp.dynamics)
    if is_small(dynamics):
        return "numba" in sys.modules or not interpreting_pays()
    narrow = dynamics.row_number is None and dynamics.n_entries < _WIDE * dynamics.n_pairs
    return narrow and problem.mdp.periods is not None


def fill(
    problem: Problem, reward: Callable[[int], Floats], discount: float, values: Floats, pairs: Ints
) -> tuple[float, int]:
    """Fills in the values and the pairs before the last row of values. Returns the largest size and the widest row."""
    mdp, found, given = problem.mdp, [], None
    offsets, blocks = unsigned(mdp.dynamics.offsets), split(mdp.n_states, largest(mdp.dynamics).n_entries)
    for t in reversed(range(len(pairs))):
        monitor.check()
        if (now := reward(t)) is not given:
            given, earned = now, fixed(now)
        own = in_period(mdp.dynamics, t)
        matrix = own.stored if own.row_number is None else own.matrix
        terms = offsets, matrix.indptr, matrix.indices, matrix.data, earned, float(discount), t
        found += run(_backup, blocks, *terms, values, pairs)
    sizes, widths = zip(*found)
    return max(sizes), max(widths)


@partial(lean_kernel, fastmath=False)
def _backup(
    offsets: Index,
    ends: Ints,
    targets: Ints,
    probabilities: Floats,
    reward: Floats,
    discount: float,
    period: int,
    values: Floats,
    pairs: Ints,
    first: int,
    last: int,
) -> tuple[float, Any]:
    following, largest, widest = values[period + 1], 0.0, np.uint32(0)
    for state in range(np.uint32(first), np.uint32(last)):
        best, pick = -np.inf, offsets[state]
        for row in range(offsets[state], offsets[state + ONE]):
            begin, end, total = np.uint32(ends[row]), np.uint32(ends[row + ONE]), 0.0
            for k in range(begin, end):
                total += probabilities[k] * (discount * following[np.uint32(targets[k])])
            q, widest = reward[row] + total, max(widest, np.uint32(end - begin))
            best, pick = (q, row) if q > best else (best, pick)
        values[period, state], pairs[period, state] = best, period * len(reward) + pick
        largest = max(largest, abs(best))
    return largest, widest
