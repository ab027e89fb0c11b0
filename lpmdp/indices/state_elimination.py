"""Gittins indices by state elimination: the largest-remaining-index algorithm, with GTH pivots.

The index of ``s`` is the greatest ratio of expected reward to expected time, over the stopping rules that start there.
The state with the greatest ratio is eliminated, which adds its reward and time to the states that lead to it. No
probability is subtracted, so the discount may be as near 1 as it likes, or 1.

Each index ``w`` is then checked on the arm. Take values ``v >= 0`` with ``v[s] = 0``, and the residuals
``e = reward - w - interest * v - discount * G v``. Summed along a run, they show that no rule has a ratio above
``w + max(e)``, and that going on through a set outside which ``v = 0`` has at least ``w + min(e)`` over that set.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.indices.arm import Arm
from lpmdp.indices.delayed_updates import DelayedUpdates
from lpmdp.tolerances import EPSILON

_BATCH = 256  # indices in one product


class _Elimination(NamedTuple):
    """Step ``k`` eliminates ``order[k]``, whose equation is then ``rows[k] @ v = rewards[k] - index * times[k]``.

    ``step`` gives each state the step that sets its index. It is the state's own, except without interest: once a
    recurrent class has been eliminated, every remaining state that can reach it has that class's gain as its index.
    """

    order: Ints
    step: Ints
    rows: Floats
    rewards: Floats
    times: Floats


class _Reachability:
    """Which states each can reach by acting."""

    def __init__(self, arm: Arm):
        from scipy.sparse import csgraph, csr_array

        self._search, self._graph = csgraph.breadth_first_order, csr_array(arm.moves[1])
        self._reversed = self._graph.T.tocsr()
        self._component = csgraph.connected_components(self._graph, connection="strong")[1]
        self._known: dict[int, Mask] = {}

    def after(self, state: int) -> Mask:
        if (component := self._component[state]) not in self._known:
            monitor.check()
            self._known[component] = found = np.zeros(len(self._component), bool)
            found[self._search(self._graph, state, return_predecessors=False)] = True
        return self._known[component]

    def before(self, state: int) -> Ints:
        return np.asarray(self._search(self._reversed, state, return_predecessors=False))


def rested_indices(arm: Arm, tolerance: float) -> tuple[Floats, float]:
    """The indices of a rested arm, and a proven bound on their relative errors."""
    done = _eliminate(arm)
    indices, n = done.rewards / done.times, arm.n_states
    triangle = done.rows[:, done.order]
    errors, reach = np.full(n, np.inf), None
    for first in range(0, len(indices), _BATCH):
        monitor.check()
        steps = np.arange(first, min(first + _BATCH, len(indices)))
        above, below = _residual_bounds(arm, done, triangle, steps)
        states = np.flatnonzero((done.step >= first) & (done.step <= steps[-1]))
        rows, sizes = done.step[states] - first, np.maximum(np.abs(indices[steps]), arm.scale)
        errors[states] = (np.maximum(above, below).max(axis=1) / sizes)[rows]
        for state in states[~(errors[states] <= tolerance) | (done.order[done.step[states]] != states)]:
            # Only the states that it can reach count.
            reach, step = reach or _Reachability(arm), done.step[state]
            row, source = step - first, done.order[step]
            onward, inside = reach.after(state), reach.after(source)
            valid = state == source or (onward[source] and (below[row, inside] > -np.inf).all())
            worst = np.maximum(above[row, onward].max(), below[row, inside].max())
            errors[state] = worst / sizes[row] if valid else np.inf
    return indices[done.step], float(errors.max())


def _eliminate(arm: Arm) -> _Elimination:
    n = arm.n_states
    moves = DelayedUpdates(arm.discount * arm.moves[1])
    sums = np.array([arm.rewards[1], np.ones(n), np.full(n, arm.interest)])
    rewards, times, stopping = sums
    remaining, step, reach = np.ones(n, bool), np.zeros(n, int), None
    order: list[int] = []
    rows, kept = np.empty((n, n)), np.empty((n, 3))
    while remaining[state := int(np.where(remaining, rewards / times, -np.inf).argmax())]:
        k = len(order)
        order.append(state)
        remaining[state], step[state], kept[k] = False, k, sums[:, state]
        row = moves.row(state) * remaining
        pivot = row.sum() + stopping[state]
        rows[k] = -row
        rows[k, state] = pivot or 1
        if pivot:
            column = moves.column(state) * remaining / pivot
            moves.add(1.0, column, row)
            sums += kept[k, :, None] * column
        elif remaining.any():
            reach = reach or _Reachability(arm)
            leading = reach.before(state)
            step[leading[remaining[leading]]] = k
            remaining[leading] = False
    count = len(order)
    step[remaining] = count - 1  # only after an overflow, and the check then fails
    return _Elimination(np.array(order), step, rows[:count], kept[:count, 0], kept[:count, 1])


def _residual_bounds(arm: Arm, done: _Elimination, triangle: Floats, steps: Ints) -> tuple[Floats, Floats]:
    """For each of these steps, upper bounds on ``e`` in all states, and on ``-e`` in those eliminated so far."""
    count = steps[-1] + 1
    indices, earlier = (done.rewards[steps] / done.times[steps])[:, None], np.arange(count) - steps[:, None]
    right = np.where(earlier < 0, done.rewards[:count] - indices * done.times[:count], 0)
    values, eliminated = np.zeros((len(steps), arm.n_states)), np.zeros((len(steps), arm.n_states), bool)
    solved = dtrsm(1.0, triangle[:count, :count], right.T, overwrite_b=True).T
    values[:, done.order[:count]] = np.where(earlier < 0, np.maximum(solved, 0), 0)
    eliminated[:, done.order[:count]] = earlier <= 0
    flow = arm.outflow(values, first_action=1)[:, 0]
    residuals = arm.rewards[1] - indices - flow
    # No value is negative, so the terms of the flow add up to this in size.
    terms = np.abs(2 * arm.diagonal[1] * values - flow)
    rounding = arm.roundoff[1] * terms + 2 * EPSILON * (np.abs(arm.rewards[1]) + np.abs(indices))
    return residuals + rounding, np.where(eliminated, rounding - residuals, -np.inf)
