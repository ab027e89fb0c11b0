"""The core problem (Balas and Zemel, 1980): an integer program over the few moves that the prices leave in doubt."""

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.knapsack.problem import Assignment, Knapsack, Moves, NoAssignment
from lpmdp.lp import highs

_WIDTHS = 48, 512, 4096  # moves in a core. The wider ones serve only to find a first assignment within the bounds
_TARGETS = 6  # a core has moves to at least so many options, however many units tie
_NODES = 200, 20_000  # of branch and bound: to better an assignment, and to find one
_HEURISTICS = "feasibility_jump", "rins", "rens", "root_reduced_cost"  # each takes longer than so small a search
_QUICK = {"presolve": "off"} | {f"mip_heuristic_run_{name}": False for name in _HEURISTICS}


def improve(knapsack: Knapsack, assignment: Assignment, reduced: Floats, gap: float, goal: float) -> Assignment:
    """The best assignment within the core, to within ``goal``. This one is ``gap`` short of the relaxation."""
    moves = knapsack.moves(assignment)
    moves = moves.take(np.flatnonzero(moves.size * reduced[moves.option] < gap))  # no better assignment has the others
    if not (moves.gain > 0).any():
        return assignment
    core = _core(moves, reduced, assignment, _WIDTHS[0])
    counts, _ = _solve(core, knapsack.room_of(assignment), goal, mip_max_nodes=_NODES[0], **_QUICK)
    if counts is None or core.gain @ counts <= 0:
        return assignment
    better = assignment.after(core, counts)
    return better if (knapsack.room_of(better) >= 0).all() else assignment


def make_feasible(knapsack: Knapsack, assignment: Assignment, reduced: Floats, goal: float) -> Assignment:
    """An assignment within the bounds, from ever wider cores. Raises `NoAssignment` if it finds none."""
    moves, room = knapsack.moves(assignment), knapsack.room_of(assignment)
    involved = np.abs(moves.usage).any(axis=1) | (room < 0)
    moves = moves.take(np.flatnonzero(moves.usage.any(axis=0)))
    for width in _WIDTHS if len(moves.gain) else ():
        whole = len(moves.gain) <= width
        core = moves if whole else _core(moves, reduced, assignment, width)
        margin = 0 * room
        for _ in range(2):  # the second time without the excess that HiGHS allows itself
            counts, status = _solve(core, room - margin, goal, mip_max_nodes=_NODES[1])
            if counts is None:
                break
            found = assignment.after(core, counts)
            if not (broken := knapsack.room_of(found) < 0).any():
                return found
            margin = 10 * highs.INTEGER_TOLERANCE * broken * np.abs(core.usage).max(axis=1)
        if whole:
            raise NoAssignment(involved, proven=status == "Infeasible" and not margin.any())
    raise NoAssignment(involved, proven=False)


def _core(moves: Moves, reduced: Floats, assignment: Assignment, width: int) -> Moves:
    """The moves that cost least at the prices, among an even sample of the sizes that can take each option."""
    order = np.argsort(moves.option, kind="stable")
    option = moves.option[order]
    first, end = option.searchsorted(option), option.searchsorted(option, "right")
    stride = -(-(end - first) * _TARGETS // width)
    moves = moves.take(order[(end - 1 - np.arange(len(order))) % stride == 0])
    loss = moves.size * (reduced[moves.option] - reduced[assignment.option[moves.entry]])
    return moves.take(np.argsort(loss, kind="stable")[:width])


def _solve(moves: Moves, room: Floats, goal: float, **options: object) -> tuple[Ints | None, str]:
    """How many units make each move, if HiGHS finds a way, and its status."""
    row_units, unit = np.abs(moves.usage).max(axis=1), np.abs(moves.gain).max() or 1
    row_units = np.where(row_units > 0, row_units, np.abs(room) + (room == 0))
    _, firsts, entries = np.unique(moves.entry, return_index=True, return_inverse=True)
    matrix = highs.Columns.with_groups(moves.usage / row_units[:, None], entries, 0)
    upper, count = np.append(room / row_units, moves.count[firsts]), moves.count.astype(float)
    problem = highs.Matrices(-moves.gain / unit, 0 * count, count, matrix, upper - np.inf, upper, count > 0)
    outcome = highs.solve(problem, None, **highs.gap_options(0, goal / unit), **options)
    if outcome.highs is None or not outcome.highs.getSolution().value_valid or outcome.status == "Infeasible":
        return None, outcome.status
    return np.rint(outcome.x).astype(np.int64), outcome.status
