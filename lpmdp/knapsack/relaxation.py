"""The linear relaxation, in which a class may be divided in any shares. Its size does not depend on the units."""

from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.knapsack.problem import Knapsack, NoAssignment
from lpmdp.lp import highs
from lpmdp.tolerances import CANCELLED, TERMS

_CUTS = 200  # each about halves the classes that are in doubt, so this is only a guard
_SOLVERS = "ipm", "simplex"  # the second needs a pivot for each class, but near ties do not stall it


class Relaxed(NamedTuple):
    """Each option's share of its class, and each row's price."""

    shares: Floats
    prices: Floats


def relax(knapsack: Knapsack) -> Relaxed:
    """Raises `NoAssignment` if it can prove that no shares are within the bounds."""
    best, shares = knapsack.best(knapsack.value), np.zeros(len(knapsack.value))
    broken = np.flatnonzero(knapsack.room(best, knapsack.mass) < 0)
    if not len(broken):
        shares[best] = 1
        return Relaxed(shares, np.zeros(len(knapsack.bounds)))
    for row in broken.tolist():
        relaxed = _one_row(knapsack, row, best)
        taken = np.flatnonzero(relaxed.shares)
        room = knapsack.room(taken, relaxed.shares[taken] * knapsack.mass[knapsack.owner[taken]])
        if (np.delete(room, row) >= 0).all():
            return relaxed
    return _several_rows(knapsack)


def _one_row(knapsack: Knapsack, row: int, dear: Ints) -> Relaxed:
    """Kelley's cutting planes on the dual, between the choices ``dear``, which break the row, and some that do not."""
    mass, value, usage = knapsack.mass, knapsack.value, knapsack.usage[row]
    cheap, only = knapsack.best(-usage), np.arange(len(knapsack.bounds)) == row
    least, room = float(mass @ usage.take(cheap)), knapsack.room(cheap, mass)[row]
    if room < 0:
        raise NoAssignment(only, proven=True, least=least)
    bound = least + room
    for _ in range(_CUTS):
        extra = mass * (usage.take(dear) - usage.take(cheap))
        price = mass @ (value.take(dear) - value.take(cheap)) / (extra.sum() or 1)
        score = value - price * usage
        best = knapsack.best(score)
        if mass @ (score.take(best) - score.take(dear)) <= TERMS * price * extra.sum():
            break
        cheap, dear = (cheap, best) if mass @ usage.take(best) > bound else (best, dear)
    # The classes in which the two differ now tie, so all but one of them can take one or the other.
    room = bound - mass @ usage.take(cheap) - (extra.cumsum() - extra)
    raised = np.clip(np.divide(room, extra, out=np.ones(len(extra)), where=extra > 0), 0, 1)
    shares = np.zeros(len(value))
    shares[cheap] = 1 - raised
    shares[dear] += raised
    return Relaxed(shares, price * only)


def _several_rows(knapsack: Knapsack) -> Relaxed:
    mass, n_rows = knapsack.mass[knapsack.owner], len(knapsack.bounds)
    usage, value = mass * knapsack.usage, mass * knapsack.value
    row_units, unit = np.abs(usage).max(axis=1), np.abs(value).max() or 1
    row_units[row_units == 0] = 1
    ones = np.ones(len(knapsack.mass))

    def solved(cost: Floats, n_slacks: int, allowance: Floats | float = 0) -> tuple[highs.Outcome, Floats]:
        """A slack is at most 0, so it lets its row be exceeded."""
        matrix = highs.Columns.with_groups(usage / row_units[:, None], knapsack.owner, n_slacks)
        is_slack = np.arange(len(cost)) >= len(value)
        bounds = np.where(is_slack, -np.inf, 0), np.where(is_slack, 0, np.inf)
        rows = np.append(np.full(n_rows, -np.inf), ones), np.append(knapsack.bounds / row_units + allowance, ones)
        for solver in _SOLVERS:
            outcome = highs.solve(highs.Matrices(cost, *bounds, matrix, *rows), None, presolve="off", solver=solver)
            if outcome.optimal or outcome.status == "Infeasible":
                break
        return outcome, np.maximum(-outcome.duals[:n_rows], 0) / row_units

    outcome, prices = solved(-value / unit, 0)
    if outcome.optimal:
        return Relaxed(outcome.x, unit * prices)
    outcome, weights = solved(np.append(0 * value, -np.ones(n_rows)), n_rows)
    if not outcome.optimal:
        raise NoAssignment(np.ones(n_rows, bool), proven=False)
    # By Farkas's lemma, this weighted sum of the rows is broken even by the options that use least of it.
    terms = usage[:, knapsack.best(-weights @ knapsack.usage)]
    sizes = np.maximum.reduceat(np.abs(usage), knapsack.offsets[:-1], axis=1).sum(axis=1)
    if weights @ (terms.sum(axis=1) - knapsack.bounds) > 2 * CANCELLED * weights @ sizes:
        raise NoAssignment(weights > 0, proven=True)
    # The bounds leave no room, to within rounding.
    outcome, prices = solved(-value / unit, 0, 10 * highs.TOLERANCE - outcome.x[len(value) :])
    if not outcome.optimal:
        raise NoAssignment(np.ones(n_rows, bool), proven=False)
    return Relaxed(outcome.x, unit * prices)
