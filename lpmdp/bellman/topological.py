"""Topological value iteration for ``v = max_a (r + discount * P v)``.

Each strongly connected component is solved after those that it leads to, so a state on no cycle takes one backup. A
larger component is copied, with what its exits are worth folded into the rewards, and gets Gauss-Seidel sweeps. If
those contract slowly, restarted Anderson acceleration extrapolates from the latest of them.

The same pass finds upper bounds, as optimistic value iteration does: each sweep starts from the last values plus a
margin. If it then raises none, every state's value is at least its backup.
"""

from typing import Any, NamedTuple

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import lean_kernel, prefetch, scalar_kernel
from lpmdp.backends.size import THREADED_ENTRIES
from lpmdp.backends.views import ONE, arrays_of, fixed, unsigned
from lpmdp.linalg.orderings import TopologicalOrder
from lpmdp.model.dynamics import Dynamics

_BUDGET = 400  # sweeps of the whole model, which take about as long as policy iteration does
_BRIEF_BUDGET = 60  # sweeps of each component, if policy iteration follows anyway
_REDUCTION = 1e-9  # of the changes: a component is given up once it falls behind the pace that gains this in its budget
_LEEWAY = 4  # times the first sweeps' changes: where that pace starts
_PLAIN_SWEEPS = 6  # before any extrapolation: the first ones spread the values and change the policy
_SLOW = 0.5  # sweeps that leave more than this share of the change are worth extrapolating
_DEPTH = 5  # differences that Anderson acceleration gathers before it restarts; more save few sweeps
_AHEAD = 4  # states between the stages of prefetching
_NONE = np.zeros(0)


class Accuracy(NamedTuple):
    """A component is done once no sweep moves a value by more than ``absolute + relative * abs(value)``."""

    relative: float
    absolute: float = 0.0


class TopologicalIteration:
    def __init__(self, dynamics: Dynamics, discount: float, order: TopologicalOrder):
        self._dynamics, self._discount, self._order = dynamics, discount, order

    def sweep(self, reward: Floats, values: Floats, accuracy: Accuracy) -> None:
        """Improves the values in place, and leaves a component as soon as it converges slowly."""
        self._run(reward, values, accuracy, afresh=False)

    def solve(self, reward: Floats, accuracy: Accuracy) -> tuple[Ints, Floats] | None:
        """A greedy pair in each state and the values, or ``None`` if some component converges too slowly."""
        values = np.zeros(self._dynamics.n_states)
        choice = self._run(reward, values, accuracy, afresh=True)
        return None if choice is None else (choice, values)

    def upper_bound(self, reward: Floats, margins: Floats, rounding: float) -> Floats | None:
        """Values, none negative, that exceed their own backup by the share ``rounding``, or ``None``.

        Each state must have a pair whose reward is not negative. A state's margin is added once for each cycle through
        it, so smaller ones give a closer bound and take more sweeps.
        """
        values = np.zeros(self._dynamics.n_states)
        found = self._run(reward, values, Accuracy(rounding), True, margins, 1 + 3 * rounding)
        return None if found is None else values

    def _run(
        self,
        reward: Floats,
        values: Floats,
        accuracy: Accuracy,
        afresh: bool,
        margins: Floats = _NONE,
        scale: float = 1.0,
    ) -> Ints | None:
        dynamics, (order, cuts, largest) = self._dynamics, self._order
        n, pairs, entries = dynamics.n_states, dynamics.n_pairs, dynamics.matrix.nnz
        model = *arrays_of(dynamics), fixed(reward), float(self._discount), scale
        # Only as much of these is touched as the largest component needs.
        indices = (np.empty(size + 1, np.uint32) for size in (largest, pairs, entries, pairs))
        copy = *indices, np.empty(entries), np.empty(pairs), np.empty(largest)
        work = np.empty((3, largest)), np.empty((2, _DEPTH + 1, largest)), np.empty(largest, np.uint32)
        choice, place = np.empty(n, np.intp), np.zeros(n, np.uint32)
        rule = float(accuracy.relative), float(accuracy.absolute), bool(len(margins))

        def run() -> bool:
            blocks = unsigned(order), unsigned(cuts), place
            return bool(_components(model, blocks, copy, work, rule, afresh, fixed(margins), values, choice))

        return choice if (run() if entries < THREADED_ENTRIES else monitor.interruptible(run)) else None


@scalar_kernel
def _components(
    model: Any,
    blocks: Any,
    copy: Any,
    work: Any,
    rule: Any,
    afresh: bool,
    margins: Floats,
    values: Floats,
    choice: Ints,
) -> bool:
    """Solves each component in turn. If ``afresh`` it ignores the values given, and stops at the first that fails.

    The copy has the rows that may stay in the component. Of the others each state keeps only the best, as its exit.
    Self-loops are solved exactly, however rarely a state is left.
    """
    offsets, ends, columns, data, termination, reward, discount, scale = model
    order, cuts, place = blocks
    first_row, first_entry, targets, pairs, weights, constants, exits = copy
    local, raised, picks = work[0][0], work[0][1], work[2]
    first_row[0] = first_entry[0] = 0
    unspent = _BUDGET * len(order)
    for part in range(len(cuts) - 1):
        begin, size = cuts[part], cuts[part + 1] - cuts[part]
        for i in range(size if size > 1 else 0):
            place[order[begin + i]] = begin + i + 1
        rows = entries = 0
        level = np.inf  # what leaving is worth where that is nearest to 0, which bounds values of one sign
        for i in range(size):
            state, best = order[begin + i], -np.inf
            if begin + i + 3 * _AHEAD < len(order):  # the order may jump about in memory
                far, nearer, near = (
                    order[begin + i + 3 * _AHEAD],
                    order[begin + i + 2 * _AHEAD],
                    order[begin + i + _AHEAD],
                )
                prefetch(offsets, far)
                prefetch(choice, far)
                prefetch(ends, offsets[nearer])
                prefetch(reward, offsets[nearer])
                prefetch(termination, offsets[nearer])
                prefetch(data, ends[offsets[near]])
                prefetch(columns, ends[offsets[near]])
            choice[state] = offsets[state]
            for pair in range(offsets[state], offsets[state + ONE]):
                total = staying = 0.0
                leaving = termination[pair] if len(termination) else 0.0
                first = entries
                for k in range(ends[pair], ends[pair + ONE]):
                    if columns[k] == state:
                        continue
                    if size > 1 and place[columns[k]] > begin:
                        targets[entries], weights[entries] = place[columns[k]] - begin - 1, data[k]
                        staying += data[k]
                        entries += 1
                    else:
                        total += data[k] * values[columns[k]]
                        leaving += data[k]
                total, leaving = reward[pair] + discount * total, (1 - discount) + discount * leaving
                if size > 1 and abs(total) < abs(level) * leaving:
                    level = total / leaving
                factor = scale / (leaving + discount * staying)
                if entries > first:
                    for k in range(first, entries):
                        weights[k] *= discount * factor
                    constants[rows], pairs[rows], first_entry[rows + 1] = total * factor, pair, entries
                    rows += 1
                elif leaving > 0 and total * factor > best:
                    best, choice[state] = total * factor, pair
                elif leaving + staying == 0 and total > 0 and afresh:  # a self-loop that gains for ever
                    return False
            exits[i], first_row[i + 1] = best, rows
        if size == 1:
            if exits[0] > -np.inf:
                values[order[begin]] = exits[0]
            continue
        for i in range(size):
            local[i] = level if afresh and abs(level) < np.inf else values[order[begin + i]]
        for i in range(size if len(margins) else 0):
            raised[i] = margins[order[begin + i]]
        budget = max(unspent // size, 1) if afresh else _BRIEF_BUDGET
        done, sweeps, diverged = _converge(copy, work, rule, size, budget)
        if afresh and not done:
            return False
        unspent -= sweeps * size
        for i in range(0 if diverged else size):
            values[order[begin + i]] = local[i]
            if picks[i] < rows:
                choice[order[begin + i]] = pairs[picks[i]]
    return True


@scalar_kernel
def _converge(copy: Any, work: Any, rule: Any, size: int, budget: int) -> tuple[bool, int, bool]:
    """Sweeps the copy of a component until it is done or is given up. Returns which, and the number of sweeps.

    It also returns whether the values have diverged, as extrapolation can where a component is almost never left.
    """
    first_row, first_entry, targets, _, weights, constants, exits = copy
    values, margins, before, picks = work[0][0], work[0][1], work[0][2], work[2]
    relative, absolute, raising = rule
    sweeps, gathered = 0, -1
    last, least, due, first_due, pace = np.inf, np.inf, 0.0, 0.0, _REDUCTION ** (1 / budget)
    while True:
        for i in range(size if raising else 0):
            values[i] += margins[i]
        change, moving = 0.0, False
        for i in range(np.uint32(size)):
            best, pick = exits[i], first_row[size]
            for row in range(first_row[i], first_row[i + ONE]):
                q = constants[row]
                for k in range(first_entry[row], first_entry[row + ONE]):
                    q += weights[k] * values[targets[k]]
                best, pick = (q, row) if q > best else (best, pick)
            margin = margins[i] if raising else 0.0
            moved = abs(best - values[i] + margin)
            values[i], picks[i] = best, pick
            change += moved
            moving |= not moved <= margin + absolute + relative * abs(best)
        sweeps += 1
        least, due = min(least, change), due * pace
        if sweeps <= _PLAIN_SWEEPS // 2:
            least, due = change, max(due, _LEEWAY * change)
            first_due = due
        if not moving or not least < due:
            diverged = not change < np.inf or (moving and change > first_due)
            return not (moving or diverged), sweeps, diverged
        if sweeps % 2 == 0 and sweeps >= _PLAIN_SWEEPS and (gathered >= 0 or change > _SLOW * last):
            if gathered >= 0:
                _extrapolate(values[:size], before[:size], work[1], gathered)
            gathered += 1
            for i in range(size):
                before[i] = values[i]
        last = change


@lean_kernel
def _extrapolate(values: Floats, before: Floats, history: Floats, gathered: int) -> None:
    """A step of Anderson acceleration, in place, for sweeps that have led from ``before`` to ``values``.

    ``history`` has the differences between successive changes, made orthonormal, and between successive values,
    combined alike. Its last rows have the latest change and values. The step is the combination that changes least.
    """
    changes, results, size = history[0], history[1], len(values)
    latest, slot = changes[_DEPTH], (gathered - 1) % _DEPTH
    for i in range(size):
        change = values[i] - before[i]
        changes[slot, i], results[slot, i] = change - latest[i], values[i] - results[_DEPTH, i]
        latest[i], results[_DEPTH, i] = change, values[i]
    for old in range(slot + 1 if gathered else 0):
        overlap = share = 0.0
        for i in range(size):
            overlap += changes[old, i] * changes[slot, i]
            share += changes[old, i] * latest[i]
        if old < slot:
            for i in range(size):
                changes[slot, i] -= overlap * changes[old, i]
                results[slot, i] -= overlap * results[old, i]
                values[i] -= share * results[old, i]
        else:
            inverse = 1 / np.sqrt(overlap) if overlap > 0 else 0.0
            for i in range(size):
                changes[slot, i] *= inverse
                results[slot, i] *= inverse
                values[i] -= share * inverse * results[slot, i]
