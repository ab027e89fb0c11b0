"""Greedy repair of an assignment that breaks a bound, and greedy use of the room that one leaves.

Each round sorts the moves by their efficiency, and makes as many of the first ones as it can.
"""

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.knapsack.problem import Assignment, Knapsack, Moves

_ROUNDS = 50  # what is left to do shrinks geometrically, so this is only a guard


def repair(knapsack: Knapsack, assignment: Assignment, prices: Floats) -> Assignment:
    """Lowers the total excess over the bounds, at the least loss for each unit of it, for as long as a move can."""
    units = np.abs(knapsack.usage).max(axis=1, keepdims=True)
    units[units == 0] = 1

    def excess(room: Floats) -> Floats:
        return np.asarray((np.maximum(-room, 0) / units).sum(axis=0))

    for _ in range(_ROUNDS):
        monitor.check()
        room = knapsack.room_of(assignment)[:, None]
        if (room >= 0).all():
            break
        moves = knapsack.moves(assignment)
        relief = excess(room) - excess(room - moves.usage)
        helping = np.flatnonzero(relief > 0)
        if not len(helping):
            break
        loss = (prices * (room[:, 0] >= 0)) @ moves.usage - moves.gain
        moves = _in_order(moves.take(helping), loss[helping] / relief[helping])
        with np.errstate(divide="ignore", invalid="ignore"):
            mending = np.where((room < 0) & (moves.usage < 0), np.ceil(room / moves.usage), np.inf).min(axis=0)
        counts = np.maximum(np.minimum(mending, _fitting(moves, np.where(room < 0, np.inf, room))), 1).astype(np.int64)
        made = np.append(np.diff(excess(room - (moves.usage * counts).cumsum(axis=1))) < 0, False).argmin() + 1
        assignment = assignment.after(moves.take(np.arange(made)), counts[:made])
    return assignment


def fill(knapsack: Knapsack, assignment: Assignment, prices: Floats) -> Assignment:
    """Makes the moves that gain most for the room that they take, until none fits. All bounds hold, then as now."""
    room = knapsack.room_of(assignment)[:, None]
    for _ in range(_ROUNDS):
        monitor.check()
        moves = knapsack.moves(assignment)
        moves = moves.take(np.flatnonzero((moves.gain > 0) & (moves.usage <= room).all(axis=0)))
        if not len(moves.gain):
            break
        moves = _in_order(moves, prices @ moves.usage / moves.gain)
        counts = _fitting(moves, room).astype(np.int64)
        made = np.append(((moves.usage * counts).cumsum(axis=1) <= room).all(axis=0), False).argmin()
        filled = assignment.after(moves.take(np.arange(made)), counts[:made])
        room = knapsack.room_of(filled)[:, None]
        if not made or (room < 0).any():  # by rounding
            break
        assignment = filled
    return assignment


def _in_order(moves: Moves, rank: Floats) -> Moves:
    """The first move of each entry, by rank."""
    order: Ints = np.argsort(rank, kind="stable")
    return moves.take(order[np.sort(np.unique(moves.entry[order], return_index=True)[1])])


def _fitting(moves: Moves, room: Floats) -> Floats:
    """How many units can make each move alone."""
    times = np.divide(room, moves.usage, out=np.full(moves.usage.shape, np.inf), where=moves.usage > 0)
    return np.asarray(np.minimum(np.floor(times.min(axis=0)), moves.count))
