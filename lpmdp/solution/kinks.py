"""Finds the moves of a model along which the optimum jumps or has a kink, so that the envelope theorem fails.

The theorem needs three things. The policy's closed classes, and what it must avoid, stay as they are. No policy that
ties with it gains more from the move. And the prices are unique, as far as the move touches their limits.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Average, Total
from lpmdp.errors import UnsupportedError
from lpmdp.graph.analysis import Graph
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.periods import in_period
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution.move import Move
from lpmdp.solution.residuals import Play, Worth
from lpmdp.tolerances import DEFAULT

_TIE = DEFAULT  # of a residual's terms: the values are no more accurate
_MATTERS = 1e-6  # of the derivative's terms: a smaller kink is no error worth a refusal
_REMEDY = "Solve a model a small step toward the other, and compare the objectives."


class Kinks:
    """Each test raises an `UnsupportedError`. There is a play for each part of a mixture."""

    def __init__(self, move: Move, plays: Sequence[Play]):
        self._move, self._plays, self._before = move, plays, move.before
        self._product, self._criterion = move.before.product, move.before.criterion
        self._tight = [] if move.dual.ban is None else [limit.row for limit in move.dual.ban.limits]
        self._binding = [row for row in (np.flatnonzero(move.dual.binding) + 1).tolist() if row not in self._tight]

    def require_same_structure(self, play: Play, worth: Worth, change: Floats) -> None:
        """That the policy may go on as it is, once it also makes the other model's transitions."""
        move, before, product = self._move, self._before, self._product
        seen = self._reached_on_the_way(play)
        used = play.pairs & (before.here(seen) > 0)
        self._refuse_states(
            seen & ~move.finite, "leads to {}, from which no policy has a finite optimum within the limits"
        )
        self._require_same_memory(used)
        if isinstance(self._criterion, Total) and self._criterion.until is not None:
            self._refuse_pairs(used & move.after.product.ending_elsewhere, "lets {} end the episode short of its goal")
        if isinstance(self._criterion, Total | Average):
            classes, chain = product.graph.end_components(play.pairs[0])[0], Graph(self._both_chains(play))
            joint = chain.end_components()[0]
            old, new = seen[0] & (classes >= 0), seen[0] & (joint >= 0)
            if isinstance(self._criterion, Average):
                old &= play.reached[0]
            links = np.unique(np.column_stack([joint[old], classes[old]]), axis=0)[:, 0]
            broken = old & ((joint < 0) | np.isin(joint, links[1:][np.diff(links) == 0]))
            self._refuse_states(broken, "opens the closed class of {}, where the policy would stay for ever")
            lasting = used & (before.here(new) > 0)
            if isinstance(self._criterion, Total):
                pays = (change != 0) | (move.rewards != 0)
                self._refuse_pairs(lasting & pays, "changes what is paid for ever in {}")
            else:
                used = lasting
                self._require_optimal_bias(chain.reaching(old) & new & ~old, worth)
        for row in self._tight:
            unit = np.eye(1, len(before.rows), row)[0]
            touched = used & (move.of_residuals(unit, play.worth(before.rewards(unit))) != 0)
            self._refuse_pairs(touched, f"changes what {{}} uses of the limit {self._name(row)}, which leaves no room")

    def require_no_better_tie(self, play: Play, worth: Worth, change: Floats) -> None:
        """That no other optimal policy gains more: the next round of policy iteration, on the tied pairs alone."""
        move, before, product = self._move, self._before, self._product
        advantage, size = before.residuals(move.rewards, worth)
        tied = play.pairs | (self._keeps_gain & (advantage >= -_TIE * size))
        if isinstance(self._criterion, Average):
            self._require_no_better_class(play, change)
            staying = tied[0] if move.dual.ban is None else tied[0] & ~move.dual.ban.not_for_ever
            rivals = product.graph.end_components(staying)[1] & (before.here(self._reachable) > 0)[None]
        else:
            pairs = np.flatnonzero(tied)
            period, pair = np.divmod(pairs, tied.shape[1])
            states = period * product.dynamics.n_states + product.dynamics.pair_state[pair]
            rule = DecisionRule.proportional(pairs, np.ones(len(pairs)), states)
            rivals = tied & (before.here(play.reach(rule, play.sources)) > 0)
        if isinstance(self._criterion, Total):
            loops = product.graph.end_components(rivals[0])[1]
            self._refuse_pairs(loops & (change > _TIE * size), "rewards {}, which a policy can repeat for nothing")
        if not (rivals & ~play.pairs).any() or (self._binding and not self._is_single(play)):
            return
        gain, size = self._advantages(play, self._at_new_prices(play, change))
        visits = before.here(np.add.reduceat(play.flow, product.dynamics.offsets[:-1], axis=1))
        visited = before.here(self._settled(play)) > 0
        matters = gain * np.where(visited, visits, 1) > _MATTERS * (play.flow * np.abs(change)).sum()
        self._refuse_pairs(
            rivals & ~play.pairs & matters & (gain > _MATTERS * size), "favours {}, which ties with the policy's action"
        )

    def require_one_price(self, use_of: Callable[[int], tuple[float, float]]) -> None:
        """That the policy randomises enough to keep all the binding limits that the move touches."""
        freedom = len(self._plays) - 1
        for play in self._plays:
            freedom += int(np.sum(play.pairs & (self._before.here(play.reached) > 0)) - play.reached.sum())
        if len(self._binding) <= freedom:
            return
        touched = [row for row in self._binding for slope, size in [use_of(row)] if abs(slope) > _MATTERS * size]
        if len(touched) > freedom:
            names = " and ".join(dict.fromkeys(map(self._name, touched)))
            raise _refusal(f"changes the use of {names} at a corner, where a limit has no one price")

    @cached_property
    def _keeps_gain(self) -> Mask:
        """The pairs that the ban allows and that lead to finite values, and under `Average` lose no gain."""
        move, before = self._move, self._before
        kept = (before.onward(1.0 * ~move.finite) == 0) & (before.here(move.finite) > 0)
        if move.dual.ban is not None:
            kept &= ~move.dual.ban.never
        if isinstance(self._criterion, Total) and self._criterion.until is not None:
            kept &= ~self._product.ending_elsewhere
        if isinstance(self._criterion, Average):
            kept &= before.drift(move.values)[0] * before.step >= -_TIE * np.abs(move.values).max()
        return np.asarray(kept)

    @cached_property
    def _reachable(self) -> Mask:
        return self._product.graph.reachable(self._plays[0].sources, self._keeps_gain[0] | self._plays[0].pairs[0])

    def _settled(self, play: Play) -> Mask:
        """The states that have some of the rule's occupancy."""
        if not isinstance(self._criterion, Average):
            return play.reached
        return np.asarray(play.reached & (self._product.graph.end_components(play.pairs[0])[0] >= 0))

    def _is_single(self, play: Play) -> bool:
        """Whether the policy's randomising alone settles how the prices move, with no choice among plans or classes."""
        if len(self._plays) > 1 or not isinstance(self._criterion, Average):
            return len(self._plays) == 1
        classes = self._product.graph.end_components(play.pairs[0])[0]
        ends = self._product.terminating[play.pairs[0] & (self._before.here(play.reached[0]) > 0)].any()
        return len(np.unique(classes[self._settled(play)[0]])) + bool(ends) == 1

    def _advantages(self, play: Play, rewards: Floats) -> tuple[Floats, Floats]:
        return self._before.residuals(rewards, play.worth(rewards))

    def _at_new_prices(self, play: Play, change: Floats) -> Floats:
        """The change, less the limits at the change in their prices: that which keeps the randomised pairs tied."""
        before = self._before
        counts = np.add.reduceat(play.pairs, self._product.dynamics.offsets[:-1], axis=1, dtype=int)
        mixed = play.pairs & (before.here((counts > 1) & self._settled(play)) > 0)
        if not self._binding or not mixed.any():
            return change
        units = np.eye(len(before.rows))[self._binding]
        columns = np.column_stack([self._advantages(play, before.rewards(unit))[0][mixed] for unit in units])
        sizes = np.abs(columns).max(axis=0) + np.finfo(float).tiny
        shifts = np.linalg.lstsq(columns / sizes, self._advantages(play, change)[0][mixed], _MATTERS)[0] / sizes
        return change - before.rewards(shifts @ units)

    def _require_no_better_class(self, play: Play, change: Floats) -> None:
        """Under `Average`, for the choices that decide where a run settles."""
        move, before = self._move, self._before
        shift, open_to_us = move.of_gains(move.values), self._keeps_gain & (before.here(self._reachable) > 0)
        repeatable = self._product.graph.end_components(open_to_us[0])[1]
        better = shift > _TIE * np.abs(move.values).max()
        self._refuse_pairs(repeatable & better, "opens a way to a higher gain from {}, which a policy can try for ever")
        if self._binding and not self._is_single(play):
            return
        gains = play.worth(self._at_new_prices(play, change)).values
        if shift.any():
            gains = gains + play.worth(move.while_transient(play, shift), Total()).values
        rise = shift + before.step * before.drift(gains)[0]
        size = np.abs(gains).max() + np.abs(shift).max() + (play.flow * np.abs(change)).sum()
        self._refuse_pairs(open_to_us & ~play.pairs & (rise > _MATTERS * size), "favours {}, which ties in its gain")

    def _require_optimal_bias(self, opened: Mask, worth: Worth) -> None:
        """A gain does not depend on what is done in states that are left for good, until the move leads back there."""
        if opened.any():
            advantage, size = self._before.residuals(self._move.rewards, worth)
            later = self._before.here(self._product.graph.reachable(opened, self._keeps_gain[0])) > 0
            wasteful = self._keeps_gain & later & (advantage > _MATTERS * size)
            self._refuse_pairs(wasteful, "leads to states that the policy leaves for good, where {} would do better")

    def _require_same_memory(self, used: Mask) -> None:
        """An event has no bit of memory if it cannot happen twice, which the other model must not change."""
        before, after, mdp = self._before, self._move.after, self._product.mdp
        events = {event for row in before.rows for event in row.quantity.events} - set(self._product.events)
        for event in events:
            later = ProductMDP(mdp, (), self._product.ends).following(event)
            outside = np.tile(self._product.tiled(1.0 * ~later), (before.periods, 1))
            unit = Quantity({event: 1.0})
            again = (np.atleast_2d(after.product.event_rewards(unit))[: before.periods] > 0) | (
                after.onward(outside) > 0
            )
            if (used & again & (before.here(self._product.tiled(later)) > 0)).any():
                raise UnsupportedError(
                    f"In the other model {event} can happen again once it is decided, and in this one it cannot, so "
                    f"the solution lacks the values that the derivative needs. {_REMEDY}"
                )

    def _both_chains(self, play: Play) -> Dynamics:
        """The rule's chain halfway along the move."""
        one, other = (play.rule.chain(own.product.dynamics) for own in (self._before, self._move.after))
        ends = [chain.termination for chain in (one, other) if chain.termination is not None]
        return Dynamics((one.matrix + other.matrix) / 2, one.offsets, np.sum(ends, axis=0) / 2 if ends else None)

    def _reached_on_the_way(self, play: Play) -> Mask:
        if self._criterion.periods is None:
            return Graph(self._both_chains(play)).reachable(play.sources)[None]
        seen = np.zeros_like(play.reached)
        seen[0] = play.sources
        for period in range(len(seen) - 1):
            pairs = np.flatnonzero(play.pairs[period] & (self._before.here(seen[period]) > 0))
            for own in (self._before, self._move.after):
                seen[period + 1, in_period(own.product.dynamics, period).rows(pairs).indices] = True
        return seen

    def _name(self, row: int) -> str:
        return repr(self._before.rows[row].name).replace("{", "{{").replace("}", "}}")

    def _refuse_states(self, states: Mask, reason: str) -> None:
        found: Ints = np.nonzero(states)[-1]
        if len(found):
            raise _refusal(reason.format(f"state {self._product.name(found)}"))

    def _refuse_pairs(self, pairs: Mask, reason: str) -> None:
        for pair in np.nonzero(pairs)[-1][:1]:
            raise _refusal(reason.format(self._product.mdp.pairs.mention(pair % self._product.mdp.n_pairs)))


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"The optimum may jump or have a kink here: the other model {reason}. {_REMEDY}")
