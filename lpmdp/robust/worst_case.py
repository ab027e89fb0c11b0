"""The worst case of one policy, and the `Guarantee` that proves it.

The witness is the worst case of a reward that is lower by a small margin in each step. Its advantages are then positive
by that margin, which rounding cannot hide. States from which nothing is ever paid get none, so a risk of 0 is proven 0.
Where the value is an infinite gain, the witness is what remains if nature may stop there for a large price.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.dp.forcing import Accuracy
from lpmdp.dp.policy_iteration import Ending, policy_iteration
from lpmdp.dp.stopping import StoppingRule
from lpmdp.errors import ProofError
from lpmdp.linalg.solver_state import SolverState
from lpmdp.model.model_set import Rows
from lpmdp.policy.rule import DecisionRule
from lpmdp.robust.attractors import attractor, idle_states, may_reach, states_of
from lpmdp.robust.backups import Chain, WorstCase
from lpmdp.robust.loops import RestrictedNature
from lpmdp.robust.nature import Nature, finite
from lpmdp.tolerances import TERMS
from lpmdp.verify.game import Game
from lpmdp.verify.guarantees import Played, failing_states, guaranteed
from lpmdp.verify.proof import Component, Guarantee

NEARLY_ONE = 1 - 1e-6
"""A discount at which every policy can be evaluated, and most choices rank as they do without one."""

_GROWTHS = 2, 1.25, 4, 64, 4096  # of the margin: at first of the residual and its noise, and then after each failure
_CAPS = 16.0 ** np.arange(1, 9)  # times the largest value or payment


def proven_values(game: Game, rule: DecisionRule, guarantee: Guarantee) -> Floats:
    """What the checker finds the rule sure of, from the states that the guarantee has values for."""
    try:
        with np.errstate(all="ignore"):
            sure = guaranteed(game, Component(1.0, rule.pairs, rule.weights), guarantee)
    except ProofError:
        return np.full(guarantee.values.shape, -np.inf)
    return sure[..., : guarantee.values.shape[-1]]


class StationaryWorstCase:
    """Evaluates a rule against nature, which is left holding the worst rows of its pairs.

    Attributes
    ----------
    values
        For each state of the game. Those of the ``ended`` states are 0.
    """

    def __init__(
        self,
        nature: Nature,
        rule: DecisionRule,
        guess: Floats | None = None,
        tolerance: float = 0.0,
        ended: Mask | None = None,
        solver_state: SolverState | None = None,
    ):
        self.played, entries = nature.take(rule.pairs)
        self._whole = self.played.step
        self._idle = idle_states(self._whole if ended is None else self._whole.ending_at(ended))
        self.played.step = self._whole.ending_at(self._idle)
        self.rule = replace(rule, pairs=np.arange(len(rule.pairs)))
        self._ended, self._solver_state = ended, solver_state
        step, self._tolerance = self.played.step, tolerance
        guess = np.zeros(step.n_states) if guess is None else np.where(np.isfinite(guess), guess, 0)
        self._restricted = None
        if step.discount < 1 or attractor(step, states_of(step, ~step.going)).rank.min() >= 0:
            self.values = self._iterated(self.played, guess, StoppingRule(tolerance=tolerance, everywhere=True))
        else:
            self.played.step = replace(step, discount=NEARLY_ONE)
            self._iterated(self.played, guess, StoppingRule(tolerance=1e-6))
            self.played.step = step
            self._restricted = RestrictedNature(self.played, self.rule)
            self.values = self._restricted.least()
        self._rows = self.played.held()
        nature.put(entries, self._rows)

    @cached_property
    def chain(self) -> Chain:
        return Chain(Nature(self.played.step, self._rows), self.rule, self._solver_state)

    def guarantee(self, n_states: int) -> Guarantee:
        """With the least margin that passes. A state that may lead to an infinite loss gets no bound."""
        played, rule, step = self.played, self.rule, self.played.step
        unbounded = ~(self.values > -np.inf) | (False if self._ended is None else self._ended)
        unbounded = may_reach(self._whole, unbounded) if unbounded.any() else unbounded
        values, cap = self._capped()
        found = played.respond(rule.pairs, finite(values), finite(values))
        residual = np.minimum(rule.mean(found.advantage), cap - np.where(unbounded, 0, values))
        margin = np.where(unbounded | self._idle, 0, np.abs(residual) + 2 * rule.mean(found.noise))
        checker = Played(self._whole, rule.probabilities)
        for growth in _GROWTHS:
            if self._tolerance or self._restricted:  # errors then spread from state to state
                margin = np.where(self._idle, 0, margin.max())
            margin = growth * margin
            witness = np.where(unbounded, -np.inf, np.where(self._idle, 0, self._lowered(margin, cap)))
            whole = Nature(self._whole, Rows(played.rows, played.targets))
            thresholds = whole.respond(rule.pairs, finite(witness), finite(witness)).threshold
            advantages = checker.least_advantages(thresholds, witness, witness)
            if not failing_states(advantages, witness, step.discount).any():
                break
            margin += np.where(np.isfinite(advantages) & ~unbounded, -advantages, 0).clip(0)
        return Guarantee(self.values[:n_states], thresholds, witness)

    def _capped(self) -> tuple[Floats, Floats | float]:
        """The values with a cap on infinite gains, and that cap, which is so high that the finite values stay."""
        endless, known = self.values == np.inf, np.isfinite(self.values)
        if self._restricted is None or not endless.any():
            return self.values, np.inf
        size = np.abs(np.append(self.values[known], self._whole.payments)).max()
        for factor in _CAPS:
            values = self._restricted.solve(0.0, cap := np.where(endless, factor * size, np.inf))
            if (values[known] >= self.values[known] - TERMS * size).all():
                break
        return values, cap

    def _lowered(self, margin: Floats, cap: Floats | float) -> Floats:
        if self._restricted is not None:
            return self._restricted.solve(margin, cap)
        step = self.played.step
        if step.discount < 1 and self._tolerance:
            return self.values - margin / (1 - step.discount)
        lower = Nature(replace(step, reward=step.reward - margin[step.state]), self._rows)
        return self._iterated(lower, self.values, StoppingRule(residual=margin.max() / 4 * bool(self._tolerance)))

    def _iterated(self, played: Nature, guess: Floats, stopping: StoppingRule) -> Floats:
        backup = WorstCase(played, self.rule, self._solver_state)
        outcome = policy_iteration(backup, stopping, np.where(self._idle, 0, -guess))
        if outcome.ending is not Ending.FINISHED:
            outcome = policy_iteration(backup, stopping, np.zeros(len(guess)), outcome.policy, accuracy=Accuracy.EXACT)
        return np.where(self._idle, 0, -outcome.values)


class HorizonWorstCase:
    """The same by backward induction. Without a ``rule``, it finds the best one.

    Attributes
    ----------
    rows, q
        If they are to be kept: all of nature's rows in each period, and the Q-value of every pair against its worst.
    """

    def __init__(self, game: Game, rule: DecisionRule | None, keep_rows: bool = False, keep_q: bool = False):
        assert game.periods is not None
        n, n_pairs, every = game.n_states, game.n_pairs, np.arange(game.n_pairs)
        self.values, self.q = np.empty((game.periods + 1, n)), np.empty((game.periods * keep_q, n_pairs))
        self.values[-1], nothing = game.final, np.zeros(n)
        self.rows: list[Rows] = []
        rules, thresholds, nature = [], [], None
        for t in reversed(range(game.periods)):
            step, following = game.at(t), self.values[t + 1]
            fresh = nature is None or nature.step.sets is not step.sets
            nature = Nature(step) if nature is None or fresh else nature
            nature.step = step
            if keep_q:
                self.q[t] = nature.respond(every, nothing, following).advantage
            if rule is None:
                choice, found = nature.best(game.offsets, None, nothing, following)
                rules.append(DecisionRule(choice))
            else:
                rules.append(rule.block(t, n, n_pairs))
                found = nature.respond(rules[-1].pairs, nothing, following)
            self.values[t] = rules[-1].mean(found.advantage)
            thresholds.append(found.threshold)
            if keep_rows:
                same = not fresh and all(map(np.array_equal, self.rows[-1], (nature.rows, nature.targets)))
                self.rows.append(self.rows[-1] if same else nature.held())
        self.rows.reverse()
        self.rules, self._thresholds = rules[::-1], np.concatenate(thresholds[::-1])

    def guarantee(self, n_states: int) -> Guarantee:
        return Guarantee(self.values[:, :n_states], self._thresholds)
