"""Limits that leave no room at all, decided on the graph.

``probability("pit") <= 0``, ``probability("goal") >= 1`` and a share of time of 1 are met only by policies that keep
off certain pairs. As rows of the LP their prices can pass any size, since a risk can be as small as a product of many
probabilities. So the pairs are removed instead, and the rows are left slack.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import InfeasibleError
from lpmdp.graph.analysis import Graph
from lpmdp.quantities import Event
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import CANCELLED, LIMIT


@dataclass(eq=False)
class Ban:
    """What some limits forbid, as masks over the pairs of a space.

    Attributes
    ----------
    never
        Pairs that may not be played. With a horizon it has a row for each period.
    not_for_ever
        Pairs that may be played, but only finitely often.
    sides
        For each limit row that this decides, counted from 0: 1 if it is a ceiling, and -1 if it is a floor.
    names
        The limits of those rows.
    """

    never: Mask
    not_for_ever: Mask
    sides: dict[int, int] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)

    def slackened(self, rows: Sequence[Row]) -> list[Row]:
        """The rows, with the bound of each decided one moved out of the way."""
        slack = list(rows)
        for index, side in self.sides.items():
            row = rows[index + 1]
            slack[index + 1] = row._replace(side=side, bound=row.bound + side * (1 + 2 * abs(row.bound)))
        return slack

    def require(self, unsafe: Mask, starts: Mask) -> None:
        """Raises unless the ban can be kept from every start."""
        if (starts & unsafe).any():
            raise InfeasibleError(f"No policy meets the limits {', '.join(map(repr, self.names))}.", self.names)

    def playable(self, graph: Graph, safe: Mask, period: int | None = None) -> Mask:
        """The safe pairs. A state that has none is never entered, and keeps those that are not banned, or else all."""
        pair_state, permitted = graph.dynamics.pair_state, ~(self.never if period is None else self.never[period])
        kept = safe | (permitted & ~graph.owning(safe)[pair_state])
        return kept | ~graph.owning(kept)[pair_state]

    def kept_by(self, product: ProductMDP, pairs: Ints, periods: int | None) -> bool:
        """Whether a policy that plays just these pairs, numbered on through the periods, keeps the ban."""
        if self.never.ravel()[pairs].any():
            return False
        if periods is not None or not self.not_for_ever[pairs].any():
            return True
        graph = Graph(product.dynamics)
        return not (graph.end_components(graph.pair_mask(pairs))[1] & self.not_for_ever).any()


def level_of(row: Row, side: int) -> Fraction:
    """The row as a ceiling on ``side`` times its terms."""
    return side * (Fraction(row.bound) - Fraction(row.quantity.constant))


def above_least(cost: Floats, level: Fraction, steps: Fraction, graph: Graph) -> tuple[Mask, Mask] | None:
    """If only the least cost in each of so many steps meets the level: the dearer pairs, and those ending too soon."""
    least = min(cost.min(), 0.0) if graph.terminating.any() else cost.min()  # an episode that has ended costs 0
    if not 0 <= Fraction(least) * steps - level <= LIMIT / 2 * abs(level):
        return None
    return cost > least, graph.terminating & (least < 0)


def allows_nothing(product: ProductMDP, row: Row, side: int, start: Floats) -> bool:
    """Whether the row is a ceiling of 0, to which just starting adds nothing."""
    return level_of(row, side) == 0 and _starts_with_nothing(product, row, start)


def certainty(product: ProductMDP, row: Row, side: int, start: Floats) -> tuple[Mask, Mask] | None:
    """If the row wants a prize surely: the pairs that may lose it, and the states in which it is still to be won.

    The prize is an event, or the most that a run can collect of an undiscounted quantity that is paid once.
    """
    quantity, prize, graph = row.quantity, -level_of(row, side), Graph(product.dynamics)
    if prize <= 0:
        return None
    gains = -side * product.gains(quantity)
    one_event = len(quantity.terms) == 1 and [prize] == [-side * weight for weight in quantity.events.values()]
    if not one_event and not (0 < gains.max() <= prize * (1 + CANCELLED) and _starts_with_nothing(product, row, start)):
        return None
    pending, pair_state = graph.reaching(graph.owning(gains > 0)), product.dynamics.pair_state
    if one_event:
        losing, hopeless = _losing_event(product, next(iter(quantity.events)), pending)
    else:
        # Each way out of the pending states must pay the whole prize. One that pays more could make up for a loss.
        termination = 0.0 if product.dynamics.termination is None else product.dynamics.termination
        due = float(prize) * pending[pair_state] * (product.dynamics.matrix @ (~pending).astype(float) + termination)
        if (gains > due * (1 + CANCELLED)).any() or prize not in _payments(product, row, side, gains):
            return None
        losing, hopeless = gains < due * (1 - CANCELLED), ~pending
    return losing | (hopeless & (product.entering(start) > 0))[pair_state], pending


def _losing_event(product: ProductMDP, event: Event, pending: Mask) -> tuple[Mask, Mask]:
    """The pairs after which an event that was still to come may never happen, and the states in which it cannot."""
    mdp, happens = product.mdp, event.happens(product.mdp)
    hopeless = ~(pending | product.tiled(happens))
    losing = product.dynamics.matrix @ hopeless.astype(float) > 0
    if mdp.endings is not None:
        losing |= product.tiled(mdp.endings @ (~happens).astype(float) > 0)
    return losing & pending[product.dynamics.pair_state], hopeless


def _payments(product: ProductMDP, row: Row, side: int, gains: Floats) -> list[float]:
    """The most that a pair pays, and the most that each term pays on one outcome. A mere ratio may be rounded down."""
    by_outcome, payments = product.mdp.outcomes.metrics, [float(gains.max())]
    for term, weight in row.quantity.terms.items():
        paid = by_outcome[term] if isinstance(term, str) and term in by_outcome else np.ones(1)
        payments.append(float((-side * weight * paid).max()))
    return payments


def _starts_with_nothing(product: ProductMDP, row: Row, start: Floats) -> bool:
    return not any(start[event.happens(product.mdp)].any() for event in row.quantity.events)
