"""The core problem (Balas and Zemel, 1980): an integer program over the few moves that the prices leave in doubt."""

from dataclasses import replace
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.knapsack.problem import Assignment, Knapsack, Moves, NoAssignment
from lpmdp.lp import highs
from lpmdp.model.fleet import Units
from lpmdp.tolerances import CANCELLED

_WIDTHS = 48, 512, 4096  # moves in a core. The wider ones serve only to find a first assignment within the bounds
_TARGETS = 6  # a core has moves to at least so many options, however many units tie
_LARGEST = 16  # rows of units that are kept whole while the others are divided
_NODES = 200  # of branch and bound
_EFFORT = 400_000  # nodes times moves, to find any assignment at all
_RANGE = 1000  # of an integer variable. Over millions, HiGHS can spend minutes in one node, deaf to interrupts
_OFFSET = 8  # many small units can make up for so many of the largest
_HEURISTICS = "feasibility_jump", "rins", "rens", "root_reduced_cost"  # each takes longer than so small a search
_QUICK: dict[str, Any] = {"presolve": "off"} | {f"mip_heuristic_run_{name}": False for name in _HEURISTICS}


def improve(knapsack: Knapsack, assignment: Assignment, reduced: Floats, gap: float, goal: float) -> Assignment:
    """The best assignment within the core, to within ``goal``. This one is ``gap`` short of the relaxation."""
    moves = knapsack.moves(assignment)
    moves = moves.take(np.flatnonzero(moves.size * reduced[moves.option] < gap))  # no better assignment has the others
    if not (moves.gain > 0).any():
        return assignment
    core = _core(moves, reduced, assignment, _WIDTHS[0])
    counts, _ = _solve(core, knapsack.room_of(assignment), goal, mip_max_nodes=_NODES, **_QUICK)
    if counts is None or core.gain @ counts <= 0:
        return assignment
    better = assignment.after(core, counts)
    return better if (knapsack.room_of(better) >= 0).all() else assignment


def place_largest(knapsack: Knapsack, assignment: Assignment, prices: Floats, goal: float) -> Assignment | None:
    """Options for the largest units alone, which are the best if the others can be divided.

    A core cannot find these, since many small units must make way for a large one. It is None if all fit in a core.
    """
    moves, units = knapsack.moves(assignment), knapsack.units
    if len(moves.gain) <= _WIDTHS[0]:
        return None
    weights = np.zeros(len(units.state))
    np.maximum.at(weights, assignment.row[moves.entry], prices @ np.abs(moves.usage))
    large = np.isin(assignment.row, np.argsort(weights, kind="stable")[1:][-_LARGEST:])
    whole = Assignment(*(array[large] for array in assignment))
    # All the others that take one option become one unit, of which any share may move.
    masses = add_up(assignment.option[~large], knapsack.masses_of(assignment)[~large], len(knapsack.value))
    options = np.flatnonzero(masses)
    pooled = Units(knapsack.owner[options], masses[options], np.ones_like(options))
    kept = units.take(whole.row)._replace(count=whole.count)
    both = Units._make(map(np.append, kept, pooled))
    entries = Assignment(np.arange(len(both.state)), np.append(whole.option, options), both.count)
    moves = replace(knapsack, units=both).moves(entries)
    divisible = moves.entry >= len(whole.row)
    counts, _ = _solve(moves, knapsack.room_of(assignment), goal, divisible, mip_max_nodes=_NODES, **_QUICK)
    return None if counts is None else whole.after(moves.take(np.flatnonzero(~divisible)), counts[~divisible])


def make_feasible(knapsack: Knapsack, assignment: Assignment, reduced: Floats, goal: float) -> Assignment:
    """An assignment within the bounds, from ever wider cores. Raises `NoAssignment` if it finds none."""
    moves, room = knapsack.moves(assignment), knapsack.room_of(assignment)
    involved = np.abs(moves.usage).any(axis=1) | (room < 0)
    moves = moves.take(np.flatnonzero(moves.usage.any(axis=0)))
    _require_multiples(knapsack, moves, room)
    for width in _WIDTHS if len(moves.gain) else ():
        whole = len(moves.gain) <= width
        core = moves if whole else _core(moves, reduced, assignment, width)
        margin, nodes = 0 * room, _EFFORT // max(len(core.gain), _WIDTHS[0])
        for _ in range(2):  # the second time without the excess that HiGHS allows itself
            counts, status = _solve(core, room - margin, goal, mip_max_nodes=_NODES)
            if counts is None and status != "Infeasible" and nodes > _NODES:
                counts, status = _solve(core, room - margin, goal, mip_max_nodes=nodes, mip_max_improving_sols=1)
            if counts is None:
                break
            found = assignment.after(core, counts)
            if not (broken := knapsack.room_of(found) < 0).any():
                return found
            margin = 10 * highs.INTEGER_TOLERANCE * broken * np.abs(core.usage).max(axis=1)
        if whole:
            exhaustive = not margin.any() and bool(moves.count.max() <= _RANGE)
            raise NoAssignment(involved, proven=exhaustive and status == "Infeasible")
    raise NoAssignment(involved, proven=False)


def _require_multiples(knapsack: Knapsack, moves: Moves, room: Floats) -> None:
    """Raises if all moves are multiples of a whole step, and no multiple lies between a ceiling and its floor."""
    for row in np.flatnonzero(room < 0):
        usage, opposite = moves.usage[row], (knapsack.usage == -knapsack.usage[row]).all(axis=1)
        if not (opposite.any() and usage.any()) or (usage % 1).any() or np.abs(usage).max() > 2**53:
            continue
        step = np.gcd.reduce(usage.astype(np.int64), initial=0)
        rounding = (
            2 * CANCELLED * knapsack.mass @ np.maximum.reduceat(np.abs(knapsack.usage[row]), knapsack.offsets[:-1])
        )
        if (room[row] + rounding) // step * step < -room[opposite].min() - rounding:
            raise NoAssignment(opposite | (np.arange(len(room)) == row), proven=True)


def _core(moves: Moves, reduced: Floats, assignment: Assignment, width: int) -> Moves:
    """The moves that cost least at the prices, among an even sample of the sizes that can take each option."""
    order = np.argsort(moves.option, kind="stable")
    option = moves.option[order]
    first, end = option.searchsorted(option), option.searchsorted(option, "right")
    stride = -(-(end - first) * _TARGETS // width)
    moves = moves.take(order[(end - 1 - np.arange(len(order))) % stride == 0])
    loss = moves.size * (reduced[moves.option] - reduced[assignment.option[moves.entry]])
    return moves.take(np.argsort(loss, kind="stable")[:width])


def _solve(
    moves: Moves, room: Floats, goal: float, divisible: Mask | None = None, **options: Any
) -> tuple[Ints | None, str]:
    """How many units make each move, if HiGHS finds a way, and its status."""
    row_units, unit = np.abs(moves.usage).max(axis=1), np.abs(moves.gain).max() or 1
    row_units = np.where(row_units > 0, row_units, np.abs(room) + (room == 0))
    _, firsts, entries = np.unique(moves.entry, return_index=True, return_inverse=True)
    usage, room = moves.usage / row_units[:, None], room / row_units
    move, lot = _lots(usage, moves.count, _OFFSET - room.min(initial=0))
    matrix = highs.Columns.with_groups(usage[:, move], entries[move], 0)
    matrix = matrix._replace(data=matrix.data * lot.repeat(np.diff(matrix.indptr)))
    upper, most = np.append(room, moves.count[firsts]), np.minimum(moves.count[move] // lot, _RANGE).astype(float)
    integer = most > 0 if divisible is None else ~divisible[move]
    problem = highs.Matrices(-moves.gain[move] * lot / unit, 0 * most, most, matrix, upper - np.inf, upper, integer)
    outcome = highs.solve(problem, None, **highs.gap_options(0, goal / unit), **options)
    if outcome.highs is None or not outcome.highs.getSolution().value_valid or outcome.status == "Infeasible":
        return None, outcome.status
    counts = np.zeros(len(moves.count), np.int64)
    np.add.at(counts, move, lot * np.rint(outcome.x).astype(np.int64))
    return counts, outcome.status


def _lots(usage: Floats, count: Ints, reach: float) -> tuple[Ints, Ints]:
    """Each variable's move, and how many units it moves at a time: enough for its range to cover ``reach``."""
    least = np.where(usage != 0, np.abs(usage), np.inf).min(axis=0)
    lot = np.ceil(np.minimum(count, reach / least) / _RANGE).astype(np.int64)
    coarse = np.flatnonzero(lot > 1)
    return np.append(np.arange(len(count)), coarse), np.append(np.ones_like(count), lot[coarse])
