"""Presolve for limits whose bound is the best that any policy can attain.

``probability("pit") <= 0``, ``probability("goal") >= 1`` and a share of time of 1 hold exactly when a policy avoids
certain pairs, which a search of the graph finds. As rows of the LP their prices can be arbitrarily large, since a risk
can be as small as a product of many probabilities. So the pairs are removed instead, and the rows are made slack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import InfeasibleError
from lpmdp.graph.analysis import Graph
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.periods import stacked
from lpmdp.model.stages import ending_in, has_endings, stages_of
from lpmdp.quantities import Event
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import CANCELLED, LIMIT
from lpmdp.verify.proof import TightLimit

ALWAYS = slice(None)
"""Every period, in `Forbidden.never`."""


class Forbidden(NamedTuple):
    """What one row forbids, and why it leaves no room.

    Attributes
    ----------
    never
        Pairs that may not be played, each mask with its periods. A mask may have a row for each period.
    not_for_ever
        Pairs that may be played only finitely often.
    least, pending
        Either the least cost, which every step must pay, or the states in which a payoff is still to come.
    """

    never: Sequence[tuple[int | slice, Mask]]
    not_for_ever: Mask | None = None
    least: float = 0.0
    pending: Mask | None = None


class LeastCost(NamedTuple):
    """The least cost of a step, the pairs that cost more and, if it is negative, those that may end the episode."""

    least: float
    costlier: Mask
    ending_early: Mask


@dataclass(frozen=True, eq=False)
class Ban:
    """What some limits forbid, as masks over the pairs of the product MDP.

    Attributes
    ----------
    never
        Pairs that may not be played. With a horizon it has a row for each period.
    not_for_ever
        Pairs that may be played, but only finitely often.
    limits
        The rows that the ban enforces, each with the reason that it leaves no room.
    names
        The limits of those rows.
    """

    never: Mask
    not_for_ever: Mask
    limits: tuple[TightLimit, ...]
    names: tuple[str, ...]

    @classmethod
    def of(
        cls, found: Sequence[tuple[int, int, Forbidden]], rows: Sequence[Row], n_pairs: int, periods: int | None
    ) -> Self:
        """All that some rows forbid together. Each is given by its number, its side and what was found for it."""
        never, not_for_ever = np.zeros((periods, n_pairs) if periods else n_pairs, bool), np.zeros(n_pairs, bool)
        for _, _, forbidden in found:
            for when, pairs in forbidden.never:
                never[when] |= pairs if pairs.ndim == 1 else np.broadcast_to(pairs[:periods], never.shape)[when]
            if forbidden.not_for_ever is not None:
                not_for_ever |= forbidden.not_for_ever
        limits = tuple(TightLimit(row, side, forbidden.least, forbidden.pending) for row, side, forbidden in found)
        return cls(never, not_for_ever, limits, tuple(dict.fromkeys(rows[limit.row].name for limit in limits)))

    @property
    def sides(self) -> dict[int, int]:
        """For each of those rows, counted from the first limit's: 1 if it is a ceiling, and -1 if it is a floor."""
        return {limit.row - 1: limit.side for limit in self.limits}

    def with_slack_bounds(self, rows: Sequence[Row]) -> list[Row]:
        """The rows, with the bound of each one that the ban enforces moved so far that it cannot bind."""
        slack = list(rows)
        for index, side in self.sides.items():
            row = rows[index + 1]
            slack[index + 1] = row._replace(side=side, bound=row.bound + side * (1 + 2 * abs(row.bound)))
        return slack

    def require(self, unsafe: Mask, starts: Mask) -> None:
        """Raises unless the ban can be obeyed from every start."""
        if (starts & unsafe).any():
            raise InfeasibleError(f"No policy meets the limits {', '.join(map(repr, self.names))}.", self.names)

    def playable(self, graph: Graph, safe: Mask, period: int | None = None) -> Mask:
        """The safe pairs. A state that has none is never entered, and keeps those that are not banned, or else all."""
        pair_state = graph.dynamics.pair_state
        permitted = ~(self.never if period is None else self.never[period])
        kept = safe | (permitted & ~graph.states_of(safe)[pair_state])
        return kept | ~graph.states_of(kept)[pair_state]

    def obeyed_by(self, product: ProductMDP, pairs: Ints, periods: int | None) -> bool:
        """Whether a policy that plays just these pairs, numbered on through the periods, obeys the ban."""
        if self.never.ravel()[pairs].any():
            return False
        if periods is not None or not self.not_for_ever[pairs].any():
            return True
        graph = product.graph
        return not (graph.end_components(graph.pair_mask(pairs))[1] & self.not_for_ever).any()


def ceiling_of(row: Row, side: int) -> Fraction:
    """The row's bound, exactly, as a ceiling on ``side`` times its terms."""
    return side * (Fraction(row.bound) - Fraction(row.quantity.constant))


def above_least_cost(cost: Floats, ceiling: Fraction, steps: Fraction, terminating: Mask) -> LeastCost | None:
    """The least cost and the pairs to forbid, if the ceiling needs that cost in each of ``steps`` steps."""
    least = min(cost.min(), 0.0) if terminating.any() else cost.min()  # an episode that has ended costs 0
    if not 0 <= Fraction(least) * steps - ceiling <= LIMIT / 2 * abs(ceiling):
        return None
    return LeastCost(float(least), cost > least, terminating & (least < 0))


def is_zero_ceiling(product: ProductMDP, row: Row, side: int, start: Floats) -> bool:
    """Whether the row is a ceiling of 0, and none of its events holds at the start."""
    return ceiling_of(row, side) == 0 and _no_event_at_start(product, row, start)


def almost_sure_target(product: ProductMDP, row: Row, side: int, start: Floats) -> tuple[Mask, Mask] | None:
    """If the row demands a payoff surely: the pairs that may lose it, and the states in which it is still to come.

    The payoff is that of an event, or the most that a run can collect of an undiscounted quantity that is paid once.
    """
    quantity = row.quantity
    payoff = -ceiling_of(row, side)
    if payoff <= 0:
        return None
    gains = -side * product.undiscounted_rewards(quantity)
    one_event = len(quantity.terms) == 1 and [payoff] == [-side * weight for weight in quantity.events.values()]
    if not one_event and not (0 < gains.max() <= payoff * (1 + CANCELLED) and _no_event_at_start(product, row, start)):
        return None
    pending = product.graph.reaching(product.graph.states_of(np.atleast_2d(gains).max(axis=0) > 0))
    pair_state = product.dynamics.pair_state
    if one_event:
        losing, lost = _losing_event(product, next(iter(quantity.events)), pending)
    else:
        # Each way out of the pending states must pay the whole payoff. One that pays more could make up for a loss.
        def leaving(dynamics: Dynamics) -> Floats:
            termination = 0.0 if dynamics.termination is None else dynamics.termination
            return dynamics.expect((~pending).astype(float)) + termination

        due = float(payoff) * pending[pair_state] * stacked(product.dynamics, leaving)
        if (gains > due * (1 + CANCELLED)).any() or payoff not in _payments(product, row, side, gains):
            return None
        losing, lost = gains < due * (1 - CANCELLED), ~pending
    return losing | (lost & (product.lift_start(start) > 0))[pair_state], pending


def _losing_event(product: ProductMDP, event: Event, pending: Mask) -> tuple[Mask, Mask]:
    """The pairs after which an event that was still to come may never happen, and the states in which it cannot."""
    mdp = product.mdp
    happens = event.happens(product.mdp)
    lost = ~(pending | product.tiled(happens))
    losing = stacked(product.dynamics, lambda dynamics: dynamics.expect(lost.astype(float)) > 0)
    if has_endings(mdp):
        losing |= product.tiled(ending_in(mdp, ~happens) > 0)
    return losing & pending[product.dynamics.pair_state], lost


def _payments(product: ProductMDP, row: Row, side: int, gains: Floats) -> list[float]:
    """The most that a pair pays, and the most that each term pays on one outcome.

    The payoff must be one of these exactly: a ratio of reward to probability may have been rounded down.
    """
    payments = [float(gains.max())]
    for by_outcome in (stage.outcomes.metrics for stage in stages_of(product.mdp)):
        for term, weight in row.quantity.terms.items():
            paid = by_outcome[term] if isinstance(term, str) and term in by_outcome else np.ones(1)
            payments.append(float((-side * weight * paid).max()))
    return payments


def _no_event_at_start(product: ProductMDP, row: Row, start: Floats) -> bool:
    return not any(start[event.happens(product.mdp)].any() for event in row.quantity.events)
