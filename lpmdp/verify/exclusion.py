"""The graph's part of a proof: which pairs no competing policy plays, or plays for ever.

A policy competes if it meets the limits exactly, is sure to reach ``until``, and has no chance of a total that is
infinitely bad for a limit or, unless infeasibility is claimed, for the objective.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from lpmdp.arrays import Ints, Mask
from lpmdp.criteria import Average, Total
from lpmdp.question import Row
from lpmdp.tolerances import CANCELLED
from lpmdp.verify.arithmetic import Numbers
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Lost, TightLimit
from lpmdp.verify.transitions import Transitions


def recurrent(
    problem: Problem, moves: Transitions, pairs: Mask, ranks: Sequence[Ints], costs: Sequence[Numbers]
) -> Mask:
    """Narrows a set that holds every pair that a competing policy may play infinitely often.

    A run that never ends settles in an end component. Suppose that each of its pairs either may lower a rank, or keeps
    it. The states of least rank then have only pairs that keep it, so the whole component has that one rank.

    If no pair of one rank has a negative cost, playing one with a positive cost for ever makes that cost infinite.
    """
    pairs = pairs & ~moves.terminating
    for rank in map(problem.checked_rank, ranks):
        rows = np.flatnonzero(pairs)
        left = moves.rows(rows)
        own, keeping = rank[left.state], ~left.may_descend(rank)
        problem.require(not (keeping & (left.highest(rank) > own)).any(), "a pair neither lowers a rank nor keeps it")
        pairs[rows] = without_divergent(keeping, own, [cost[rows] for cost in costs])
    return pairs


def without_divergent(pairs: Mask, groups: Ints, costs: Sequence[Numbers]) -> Mask:
    """The pairs, less those that add to a cost which no other pair of their group takes from."""
    for cost in costs:
        may_be_refunded = np.isin(groups, groups[pairs & ~(cost >= 0)])
        pairs = pairs & (may_be_refunded | ~(cost > 0))
    return pairs


def costs_of(problem: Problem) -> list[Numbers]:
    """Under ``Total()``: the quantities, by pair, that a competing policy cannot let grow without bound."""
    if not isinstance(problem.criterion, Total) or problem.until is not None:
        return []
    rows = problem.rows[1:] if problem.proof.claim == "infeasible" else problem.rows
    sides = [(row, side) for row in rows for side in ([row.side] if row.side else [1, -1])]
    return [side * problem.metric_rewards(row.quantity, 1) for row, side in sides]  # a probability is always finite


def forbidden(problem: Problem) -> tuple[Mask, Mask]:
    """The pairs that a competing policy never plays, and those that it plays only finitely often.

    Under `Average` the second kind may go on, but with no share of the time.
    """
    never, finitely = np.zeros((2, len(problem.moves.state)), bool)
    if problem.until is not None:
        never |= problem.ending_astray
        finitely[:] = True
    for limit in problem.proof.tight:
        cost = limit.side * problem.rewards(tight_row(problem, limit)[0].quantity)
        if limit.pending is not None:
            problem.require(isinstance(problem.criterion, Total), "only a total can demand a payoff surely")
            never |= losing_payoff(problem, limit, cost)
            finitely |= limit.pending[problem.moves.state]
        elif isinstance(problem.criterion, Average):
            finitely |= above_least(problem, limit, cost, 1)
        elif isinstance(problem.criterion, Total):
            problem.require(limit.least == 0, "a total has no fixed number of steps")
            never |= above_least(problem, limit, cost, 1)
        else:
            problem.require(problem.discount > 0, "with a discount of 0 a limit leaves later steps free")
            never |= above_least(problem, limit, cost, 1 / (1 - Fraction(problem.discount)))
        never |= problem.moves.terminating & (limit.least < 0)  # an episode that has ended costs 0, which is too much
    return never, finitely


def tight_row(problem: Problem, limit: TightLimit) -> tuple[Row, Fraction]:
    """The limit's row, and its exact bound as a ceiling on ``side`` times its terms."""
    known = 0 < limit.row < len(problem.rows) and limit.side in (1, -1) and (limit.pending is None or limit.least == 0)
    problem.require(known and problem.rows[limit.row].side in (0, limit.side), "it was made for other limits")
    row = problem.rows[limit.row]
    return row, limit.side * (Fraction(row.bound) - Fraction(row.quantity.constant))


def above_least(problem: Problem, limit: TightLimit, cost: Numbers, steps: Any) -> Mask:
    """The pairs that cost more than ``limit.least``, if paying just that for so many steps uses up the whole limit."""
    row, ceiling = tight_row(problem, limit)
    least = problem.arithmetic.number(limit.least)
    is_least = (
        np.isfinite(limit.least) and (cost >= least).all() and not (least > 0 and problem.moves.terminating.any())
    )
    problem.require(
        is_least and Fraction(least) * steps >= ceiling and not _has_head_start(problem, row),
        f"the limit {row.name!r} leaves more room than it claims",
    )
    return np.asarray(cost > least)


def losing_payoff(problem: Problem, limit: TightLimit, cost: Numbers) -> Mask:
    """The pairs that may lose a payoff which the limit demands surely.

    The payoff comes at most once, as the run leaves the pending states for good. So every way out must pay it in full,
    and the run must not begin outside them without it.
    """
    row, ceiling = tight_row(problem, limit)
    moves, pending, payoff = problem.moves, problem.checked_array(limit.pending, "b"), -ceiling
    inside, events = pending[moves.state], row.quantity.events
    holds = payoff > 0 and not (~inside & (moves.may_enter(pending) | (cost < 0))).any()
    if len(row.quantity.terms) == len(events) == 1 and payoff == -limit.side * Fraction(*events.values()):
        happens = next(iter(events)).happens(problem.mdp)
        holds = holds and not (pending & problem.tiled(happens)).any()
        lost = ~pending & ~problem.tiled(happens)
        losing = moves.may_enter(lost) | problem.ending_outside(happens)
    else:
        leaving = moves.expect(problem.arithmetic.numbers(~pending))
        due = problem.arithmetic.number(payoff) * (
            leaving if moves.termination is None else leaving + moves.termination
        )
        # The model stores each pair's mean payment, rounded. In float64 that mean is taken as it was meant. The
        # presolve allows `CANCELLED` either way, and the margins here lie on both sides of that so as to agree with it.
        slack = (0 if problem.arithmetic.exact else 2 * CANCELLED) * due
        holds = holds and not (inside & (-cost > due + slack)).any() and not _has_head_start(problem, row)
        lost, losing = ~pending, -cost < due - slack / 4
    problem.require(holds, f"the limit {row.name!r} leaves more room than it claims")
    begins_lost = lost & np.pad(problem.question.start > 0, (0, len(lost) - problem.mdp.n_states))
    return np.asarray((losing & inside) | begins_lost[moves.state])


def lost_states(problem: Problem, lost: Lost, never: Mask, finitely: Mask) -> Mask:
    """The states from which no policy competes, by induction on their order.

    Each of their pairs is forbidden, or may lead to an earlier lost state, or surely keeps to the same place in the
    order. A run that plays only the last kind settles there, and `recurrent` shows that a competing one does not.
    """
    order = problem.checked_rank(lost.order)
    rows = np.flatnonzero((order >= 0)[problem.moves.state] & ~never)
    moves, costs = problem.moves.rows(rows), [cost[rows] for cost in costs_of(problem)]
    if lost.potential is not None:  # shaping changes a total by a bounded amount
        problem.require(costs and problem.proof.claim == "optimal", "only an objective's total can be shaped")
        problem.require_moderate(problem.checked_array(lost.potential, "f"))
        costs.append(-moves.advantages(-costs[0], problem.arithmetic.numbers(lost.potential), 1))
    staying = ~moves.may_descend(np.where(order >= 0, order, len(order)))
    escapes = moves.terminating | moves.may_enter(order < 0) | (moves.highest(order) > order[moves.state])
    problem.require(
        not (staying & escapes).any()
        and not recurrent(problem, moves, staying & ~finitely[rows], (order, *lost.ranks), costs).any(),
        "a policy may do well from a state that is claimed to be lost",
    )
    return order >= 0


def _has_head_start(problem: Problem, row: Row) -> bool:
    return any(problem.question.start[event.happens(problem.mdp)].any() for event in row.quantity.events)
