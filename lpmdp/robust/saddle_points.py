"""Proposes a policy and a model of the set that are each the best response to the other.

With a discount, Newton's method on the `Maximin` backup nearly always finds them. It can cycle, and without a discount
a tie may hide a better loop from either player. So strategy iteration follows, first for the policy (Hoffman and Karp,
1966), and if that is not enough, for nature. Where all rewards have one sign, one of the two reaches the optimum.
"""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.bellman.compiled import bellman_for
from lpmdp.dp.iteration import iterate
from lpmdp.dp.policy_iteration import policy_iteration
from lpmdp.dp.stopping import StoppingRule
from lpmdp.model.model_set import Rows
from lpmdp.policy.rule import DecisionRule
from lpmdp.robust.attractors import arrival_ranks, winning_region
from lpmdp.robust.backups import Maximin
from lpmdp.robust.nature import HUGE, Nature, finite
from lpmdp.robust.worst_case import NEARLY_ONE, HorizonWorstCase, StationaryWorstCase
from lpmdp.tolerances import TERMS
from lpmdp.verify.game import Game
from lpmdp.verify.proof import Component, Guarantee

_ALTERNATIONS = 3
_IMPROVEMENTS = 500  # each player needs few, so this is only a guard
_SHARE = 0.05  # of the tolerance, for the values: the witness and the bound need the rest
_ROUGH = 1e-3  # the tolerance of a first guess


class Proposal(NamedTuple):
    """``rows`` has an item for each period."""

    rule: DecisionRule
    values: Floats
    rows: list[Rows]
    guarantee: Callable[[int], Guarantee]


def component_of(game: Game, rule: DecisionRule) -> Component:
    """A rule as a proof holds it."""
    until = game.criterion.ends(game.mdp) is not None
    arrival = arrival_ranks(game.at(0).take(rule.pairs)[0], game.astray) if until else None
    return Component(1.0, rule.pairs, rule.weights, arrival=arrival)


def proposals(
    game: Game, stopping: StoppingRule, best_response: Callable[[list[Rows]], tuple[Ints, Floats]]
) -> Generator[Proposal, None, None]:
    """Ever better ones. ``best_response`` gives the optimal pairs and values of the model with these rows."""
    if game.periods is not None:
        found = HorizonWorstCase(game, None, keep_rows=True)
        yield Proposal(DecisionRule.joined(found.rules, game.n_pairs), found.values, found.rows, found.guarantee)
        return
    players = _Players(game)
    choice, values = players.by_newton(replace(stopping, tolerance=_SHARE * stopping.tolerance))
    yield (latest := players.improved(choice, values, _SHARE * stopping.tolerance, evaluate_only=game.discount < 1))
    if game.criterion.ends(game.mdp) is None and not (latest.values > -np.inf).all():
        yield (latest := players.by_slight_discount(choice, values))
        choice, values = latest.rule.pairs, latest.values
    for _ in range(_ALTERNATIONS):
        yield (latest := players.improved(choice, values, 0.0))
        rows = latest.rows
        for _ in range(_IMPROVEMENTS):
            choice, values = best_response(rows)
            ordering = players.ordering(values)
            if not players.nature.respond(np.arange(game.n_pairs), ordering, ordering).changed.any():
                break
            rows = [players.nature.held()]
        yield players.improved(choice, values, 0.0, evaluate_only=True)._replace(rows=rows)


class _Players:
    def __init__(self, game: Game):
        self._game, self._step = game, game.at(0)
        self.nature = Nature(self._step)
        self._lost_in: Ints = np.zeros(game.n_states, np.int64)
        sets, own = self._step.sets, game.mdp.dynamics
        as_given = sets.member is own.matrix.data and (self._step.going == (sets.widths > 0)).all()
        dynamics = own if as_given else Nature(self._step).dynamics(game.offsets)
        self._nominal = bellman_for(dynamics, NEARLY_ONE if game.discount == 1 else game.discount)
        self._solver_state = self._nominal.solver_state if sets.slots is None and sets.member.all() else None
        self._arriving: Ints | None = None
        if game.criterion.ends(game.mdp) is not None:
            self._lost_in, arriving = winning_region(self._step, game.astray)
            self._arriving = np.maximum(arriving, game.offsets[:-1])

    def by_newton(self, stopping: StoppingRule) -> tuple[Ints, Floats]:
        """From the optimum of the given model. Without a discount it is only a guess."""
        nature, rough = self.nature, StoppingRule(tolerance=_ROUGH)
        choice, values = iterate(self._nominal, nature.rewards(), rough)
        nature.step = replace(self._step, discount=self._nominal.discount)
        backup = Maximin(nature, self._nominal, self._solver_state)
        outcome = policy_iteration(backup, stopping if self._game.discount < 1 else rough, values, choice)
        nature.step = self._step
        return outcome.policy, outcome.values

    def by_slight_discount(self, choice: Ints, values: Floats) -> Proposal:
        """States with an infinite loss all tie, so there both players follow the optimum of a discounted game."""
        game, nature, discounted = self._game, self.nature, replace(self._step, discount=NEARLY_ONE)
        nature.step = discounted
        for _ in range(_IMPROVEMENTS):
            values, before = StationaryWorstCase(nature, DecisionRule(choice), values).values, choice
            choice, _ = nature.best(game.offsets, before, values, values, TERMS * np.abs(values).max())
            if (choice == before).all():
                break
        nature.step = self._step
        found = self.improved(choice, values, 0.0)
        nature.step = discounted
        nature.respond(np.flatnonzero(~(found.values > -np.inf)[game.state]), values, values)
        nature.step = self._step
        return found._replace(rows=[nature.held()])

    def improved(self, choice: Ints, values: Floats, tolerance: float, evaluate_only: bool = False) -> Proposal:
        """The policy changes only where that is strictly better, so its worst case never falls."""
        game, nature, lost = self._game, self.nature, self._lost_in > 0
        if self._arriving is not None:
            choice = np.where(arrival_ranks(self._step.take(choice)[0], game.astray) < 0, self._arriving, choice)
        seen = set()
        for _ in range(_IMPROVEMENTS):
            rule = DecisionRule(choice)
            worst = StationaryWorstCase(
                nature, rule, values, tolerance, lost if lost.any() else None, self._solver_state
            )
            values = worst.values = np.where(lost, -np.inf, worst.values)
            if evaluate_only:
                break
            ordering, scale = self.ordering(values), np.abs(values[np.isfinite(values)]).max(initial=0)
            better, _ = nature.best(
                game.offsets, choice, ordering, ordering, TERMS * scale if game.discount == 1 else 0
            )
            seen.add(hash(choice.tobytes()))
            choice = np.where(lost | (values == np.inf), choice, better)
            if hash(choice.tobytes()) in seen:
                break
        if lost.any():
            nature.respond(np.flatnonzero(lost[game.state]), self.ordering(values), self.ordering(values))
        return Proposal(rule, values, [nature.held()], worst.guarantee)

    def ordering(self, values: Floats) -> Floats:
        """The values, where a state that was lost earlier is worse than one that was lost later."""
        return np.where(self._lost_in > 0, HUGE * (self._lost_in - self._lost_in.max() - 2), finite(values))
