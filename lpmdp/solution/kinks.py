"""Finds the moves of a model along which the optimum has a kink, since the LP's solution or its prices are not unique.

The slope toward the other model is that of the optimal policy which gains most, at the optimal prices which gain least.
So the policy at hand must pass one more round of policy iteration, on the tied pairs and for the change in the
residuals. Where it randomises, the prices shift so that those choices stay tied, and that must settle them.
"""

from collections.abc import Sequence

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average
from lpmdp.policy.rule import DecisionRule
from lpmdp.solution.move import MATTERS, TIE, Move, refusal
from lpmdp.solution.residuals import Play, Worth

_RARE = 1e-9  # a choice with a smaller probability is the rounding of a corner


def require_no_kink(move: Move, plays: Sequence[Play], worths: Sequence[Worth], changes: Sequence[Floats]) -> None:
    """Raises an `UnsupportedError`. There is a play for each part of a mixture."""
    shifts = _price_shifts(move, plays, changes)
    for play, worth, change in zip(plays, worths, changes):
        tied = play.pairs | move.tied(worth)
        if (tied & ~play.pairs).any() or worth.bias is not None:
            _require_no_better_tie(move, play, tied, change - move.before.rewards(shifts))


def _require_no_better_tie(move: Move, play: Play, tied: Mask, rewards: Floats) -> None:
    before, dynamics, graph = move.before, move.before.product.dynamics, move.before.product.graph
    worth, scale = play.worth(rewards), (play.flow * np.abs(rewards)).sum()
    if isinstance(before.criterion, Average):
        within = before.of_states(graph.reachable(play.sources, move.keeps_gain[0] | play.pairs[0]))
        gains, rise = _gains(move, play, worth, move.of_gains(move.values))
        better = rise > MATTERS * (np.abs(gains).max() + np.abs(rise).max() + scale)
        move.refuse_pairs(within & move.keeps_gain & ~play.pairs & better, "favours a tie in the gain, at")
        staying = tied[0] if move.dual.ban is None else tied[0] & ~move.dual.ban.not_for_ever
        rivals = (graph.end_components(staying)[1] & within)[None]
    else:
        period, pair = np.divmod(pairs := np.flatnonzero(tied), dynamics.n_pairs)
        states = period * dynamics.n_states + dynamics.pair_state[pair]
        rivals = tied & before.of_states(play.reach(DecisionRule.proportional(pairs, np.ones(len(pairs)), states)))
    advantage, size = before.residuals(rewards, worth)
    visits = before.here(np.add.reduceat(play.flow, dynamics.offsets[:-1], axis=1))
    matters = advantage * np.where(before.of_states(play.settled), visits, 1) > MATTERS * scale
    better = matters & (advantage > MATTERS * size)
    move.refuse_pairs(rivals & ~play.pairs & better, "favours an action that ties with the policy's, at")


def _gains(move: Move, play: Play, worth: Worth, shift: Floats) -> tuple[Floats, Floats]:
    """Under `Average`, each state's gain with what transient visits add of ``shift``, and each pair's rise in it."""
    gains = worth.values + play.until_settled(shift)
    return gains, shift + move.before.step * move.before.drift(gains)[0]


def _price_shifts(move: Move, plays: Sequence[Play], changes: Sequence[Floats]) -> Floats:
    """The derivative of each row's price."""
    before, rows, shifts = move.before, move.binding, np.zeros(len(move.weights))
    if not rows:
        return shifts
    units = (before.rewards(move.unit(row)) for row in rows)
    matrix = np.column_stack([_imbalances(move, plays, [unit] * len(plays), 0 * unit) for unit in units])
    sizes = np.abs(matrix).max(axis=0)
    matrix /= (sizes := np.where(sizes > 0, sizes, 1))
    inverse = np.linalg.pinv(matrix, MATTERS)
    shifts[rows] = inverse @ _imbalances(move, plays, changes, move.of_gains(move.values)) / sizes
    undetermined = np.eye(len(rows)) - inverse @ matrix
    loose = np.flatnonzero(np.abs(undetermined).max(axis=0) > MATTERS)
    uses, terms = np.reshape([_use(move, plays, rows[k]) / sizes[k] for k in loose], (-1, 2)).T
    unsettled = loose[np.abs(undetermined[np.ix_(loose, loose)] @ uses) > MATTERS * terms.sum()]
    # A price of 0 cannot fall below that. The limit would come loose, and the policy would change.
    sides = np.array([before.rows[row].side for row in rows])
    free = np.abs(move.weights[rows]) * sizes <= TIE * np.abs(move.objective).max()
    falling = np.flatnonzero(free & (sides * shifts[rows] < -MATTERS * np.abs(shifts).max()))
    if names := dict.fromkeys(repr(before.rows[rows[k]].name) for k in (*unsettled, *falling)):
        raise refusal(f"moves the limit {' and '.join(names)} at a corner, where it has no one price")
    return shifts


def _imbalances(move: Move, plays: Sequence[Play], rewards: Sequence[Floats], shift: Floats) -> Floats:
    """What these rewards give each of the policy's random choices over the others: in a state, or among the plans."""
    before, parts, totals = move.before, [np.zeros(1)], []
    for play, own in zip(plays, rewards):
        worth = play.worth(own)
        advantage, size = before.residuals(own, worth)
        mixed = np.zeros(play.pairs.size, bool)
        mixed[play.rule.pairs] = (play.rule.probabilities > _RARE) & (play.rule.probabilities < 1 - _RARE)
        mixed = mixed.reshape(play.pairs.shape) & (play.weight > _RARE)
        parts.append(_significant(advantage, size)[mixed & before.of_states(play.settled)])
        values = worth.values
        if worth.bias is not None:
            values, rise = _gains(move, play, worth, shift)
            parts.append(_significant(rise, np.abs(own).max())[mixed & before.of_states(play.reached & ~play.settled)])
        totals += [play.at_start(values)] * (play.weight > _RARE)
    return np.concatenate([*parts, _significant(np.diff(totals), np.abs(totals).max())])


def _significant(amounts: Floats, sizes: Floats | float) -> Floats:
    return np.where(np.abs(amounts) > TIE * sizes, amounts, 0)


def _use(move: Move, plays: Sequence[Play], row: int) -> Floats:
    """The derivative of what the policy uses of a limit's row, and the size of its terms."""
    totals = np.zeros(2)
    for play in plays:
        worth = play.worth(move.before.rewards(move.unit(row)))
        change = move.of_residuals(move.unit(row), worth)
        totals += play.weight * np.array([move.slope(play, worth, change), (play.flow * np.abs(change)).sum()])
    return totals
