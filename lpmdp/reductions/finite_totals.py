"""The qualitative analysis of the total reward: which pairs a policy with a finite total may play.

1. Keep the pairs with which a policy can be sure to reach the label ``until``, and to obey the ban.
2. Without ``until``, find the zero-reward end components, in which a policy may stay for ever.
3. Without limits, remove the states whose optimum is infinite or undefined. With limits, keep the policies whose totals
   are all finite, and refuse the question if another could compete.

Every finite optimum is kept. If the start has none, the error says which states are at fault.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.question import Row
from lpmdp.reductions.gain_signs import GainSigns, UndecidedGain, classify, viable_end_components
from lpmdp.reductions.presolve import Ban
from lpmdp.reductions.product import ProductMDP

_OTHER_CRITERIA = "Average(), Discounted(...) and Horizon(periods) are always defined."


class FiniteTotals:
    """The result of the analysis, over the states and pairs of the product. ``table`` has the rewards of each row.

    Attributes
    ----------
    allowed
        The pairs that are kept.
    in_end_component
        The pairs in end components, after step 1.
    zero_classes, zero_pairs
        The zero-reward end component of each state, or -1, and the pairs of those components.
    removed_values
        The value of each state that keeps no pair: an infinity, or NaN.
    signs
        The signs of the objective's gains in the end components, if they were needed and could be told.
    unsafe, omits_policies
        As in `Reduction`.
    """

    def __init__(
        self,
        product: ProductMDP,
        rows: Sequence[Row],
        table: Sequence[Floats],
        start: Floats,
        ban: Ban | None,
        until: str | None,
    ):
        self.graph = graph = product.graph
        self._product, self._until, self._starts = product, until, product.lift_start(start) > 0
        n_states, pair_state = product.dynamics.n_states, product.dynamics.pair_state
        has_limits = len(rows) > 1

        allowed = np.ones(len(pair_state), bool) if until is None else self._reaching_label()
        may_stay = np.ones(len(pair_state), bool) if ban is None else ~ban.not_for_ever
        self._obeying_ban: Mask | None = None
        self.unsafe: Mask | None = None
        if ban is not None:
            allowed = graph.almost_surely(graph.terminating | (may_stay & (until is None)), allowed & ~ban.never)
            self._obeying_ban, self.unsafe = allowed, ~graph.states_of(allowed)
            ban.require(self.unsafe, self._starts)
        if has_limits:  # an unreachable end component must not count against the limits
            allowed = allowed & graph.reachable(self._starts, allowed)[pair_state]

        if until is not None and ban is None:  # so far, each maximal end component has been kept or removed whole
            classes, inside = graph.end_components()
            inside = inside & allowed
        else:
            classes, inside = graph.end_components(allowed)
        self.in_end_component = inside
        self.zero_classes, self.zero_pairs = np.full(n_states, -1), np.zeros_like(inside)
        if until is None:
            zero_reward = inside & may_stay & ~np.any([row != 0 for row in table], axis=0)
            self.zero_classes, self.zero_pairs = (
                (classes, inside) if (zero_reward == inside).all() else graph.end_components(zero_reward)
            )

        self.allowed, self.removed_values = allowed, np.full(n_states, np.nan if has_limits else -np.inf)
        self.signs: GainSigns | None = None
        self.omits_policies = False
        if not (inside & ~self.zero_pairs).any():
            return
        if not has_limits:
            self.signs = self._decided_signs(table[0])
            self.allowed, self.removed_values = self._with_finite_optimum(allowed, self.signs)
        elif until is None:
            self.allowed, self.omits_policies = self._with_finite_totals(allowed, inside & may_stay, table, rows), True
        else:
            with suppress(UndecidedGain):  # the proof for the priced reward will then decide
                self.signs = classify(graph, inside & may_stay, table[0])

    def choice_where_removed(self) -> Ints:
        """A pair for each state that keeps none: toward a positive gain if there is one, or else toward an end."""
        graph, signs = self.graph, self.signs
        if self._obeying_ban is None and (self.removed_values[~graph.states_of(self.allowed)] == -np.inf).all():
            return graph.dynamics.offsets[:-1]  # no choice can help
        goals = graph.terminating | self.zero_pairs
        ending = graph.almost_surely(goals) if self._until is None else self._reaching_label()
        choice: Ints = np.maximum(graph.dynamics.offsets[:-1], graph.attractor_policy(goals & ending, ending))
        if self._obeying_ban is not None:
            obeying = graph.attractor_policy(goals & self._obeying_ban, self._obeying_ban)
            choice = np.where(obeying >= 0, obeying, choice)
        if self._until is None and signs is not None and signs.positive.any():
            positive = graph.attractor_policy(signs.positive, self._avoiding_losses(signs))
            choice = np.where(positive >= 0, positive, choice)
        return choice

    def _reaching_label(self) -> Mask:
        """The pairs that keep it possible to reach the label surely."""
        graph = self.graph
        allowed = ~self._product.ending_elsewhere
        if not allowed.all() or graph.end_components()[1].any():
            allowed = graph.almost_surely(graph.terminating, allowed)
        if (lost := self._starts & ~graph.states_of(allowed)).any():
            raise InfeasibleError(
                f"No policy is sure to reach {self._until!r} from {self._name(lost)}. Use Total() with "
                f"maximize=probability({self._until!r}) to see how near one comes, or start elsewhere."
            )
        return allowed

    def _decided_signs(self, reward: Floats) -> GainSigns:
        try:
            return classify(self.graph, self.in_end_component, reward)
        except UndecidedGain as undecided:
            raise undecided_gain_error(self._product.name(undecided.states)) from None

    def _avoiding_losses(self, signs: GainSigns) -> Mask:
        """Without ``until`` or limits: the pairs with which a policy can surely avoid a negative gain."""
        return self.graph.almost_surely(self.graph.terminating | self.zero_pairs | signs.positive | signs.cancelling)

    def _with_finite_optimum(self, allowed: Mask, signs: GainSigns) -> tuple[Mask, Floats]:
        """Without limits: the pairs of the states with a finite optimum, and the other states' values."""
        graph = self.graph
        safe = allowed if self._until else self._avoiding_losses(signs)
        gaining = graph.states_of(signs.positive)
        infinite = graph.reaching(gaining, safe)
        if (infinite & self._starts).any():
            component = graph.reachable(self._starts, safe) & gaining
            raise UnboundedError(
                f"The total has no bound: a policy can improve it for ever by looping through {self._name(component)}. "
                f"Limit that loop, or change the criterion: {_OTHER_CRITERIA}"
            )
        undefined = np.zeros_like(infinite)
        if self._until is None:
            cancelling = graph.states_of(signs.cancelling)
            gains_and_losses = graph.reaching(gaining) & ~graph.states_of(safe)
            undefined = graph.reaching(gains_and_losses | cancelling) & ~infinite
            if (undefined & self._starts).any():
                component = graph.reachable(self._starts) & (cancelling | gaining)
                raise UnsupportedError(
                    f"The total has no value: in {self._name(component)} gains and losses go on for ever, and neither "
                    f"wins. Use Total(until=label) if the episode must end. {_OTHER_CRITERIA}"
                )
        self._require_start(safe, self.in_end_component)
        finite = safe & ~(infinite | undefined)[graph.dynamics.pair_state]
        return finite, np.select([infinite, undefined], [np.inf, np.nan], -np.inf)

    def _with_finite_totals(self, allowed: Mask, inside: Mask, table: Sequence[Floats], rows: Sequence[Row]) -> Mask:
        """With limits: the pairs of the policies whose totals are all finite, if no other policy can compete."""
        graph = self.graph
        safe = graph.almost_surely(graph.terminating | self.zero_pairs, allowed)
        # An end component that can be left and that changes the objective is not refused here: the priced reward will
        # show whether staying in it loses.
        viable = viable_end_components(graph, inside, table, rows)
        viable = viable & ~safe | graph.end_components(viable & (table[0] == 0))[1]
        if (diverging := viable & np.any(table, axis=0)).any():
            raise UnsupportedError(
                f"A policy could stay for ever in {self._name(graph.states_of(diverging))}, "
                "where a total is infinite or has no value, without breaking a limit. Make those states terminal, or "
                f"use Total(until=label). {_OTHER_CRITERIA}"
            )
        if (self._starts & ~graph.states_of(safe)).any() and not table[0][inside].any():
            raise InfeasibleError(
                f"Every policy may stay for ever in {self._name(self._traps(safe, inside))}, which breaks a limit."
            )
        self._require_start(safe, inside)
        return safe & graph.reachable(self._starts, safe)[graph.dynamics.pair_state]

    def _require_start(self, safe: Mask, inside: Mask) -> None:
        if (self._starts & ~self.graph.states_of(safe)).any():
            policies, remedy = "every policy", "Make those states terminal, or start elsewhere."
            if self._obeying_ban is not None:
                policies, remedy = "every policy that meets the limits", "Loosen them, or make those states terminal."
            raise UnboundedError(
                f"The total is infinitely bad: {policies} may be caught for ever in a loop that costs, through "
                f"{self._name(self._traps(safe, inside))}. {remedy} {_OTHER_CRITERIA}"
            )

    def _traps(self, safe: Mask, inside: Mask) -> Mask:
        """The reachable states of end components from which no policy has a finite total."""
        return self.graph.reachable(self._starts) & self.graph.states_of(inside) & ~self.graph.states_of(safe)

    def _name(self, states: Mask) -> str:
        return self._product.name(np.flatnonzero(states))


def undecided_gain_error(states: str) -> UnsupportedError:
    return UnsupportedError(
        f"Looping through {states} gains or loses too little for float64 to tell which, so the total cannot be "
        f"proven. {_OTHER_CRITERIA}"
    )
