"""Policies that act on a belief, and the controller that keeps the belief for them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse, frozen
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.pickling import Picklable
from lpmdp.pomdp.envelope import best_vectors
from lpmdp.pomdp.model import POMDP, is_batch
from lpmdp.pomdp.tracking import Tracker


class BeliefPolicy(Picklable):
    """Takes the action of the alpha vector that is best at the belief.

    From any belief it is sure to earn `value`, though it was tuned only for those that its start leads to.

    Attributes
    ----------
    periods
        The number of decisions under `Horizon`, each with its own vectors; otherwise ``None``.
    start
        The belief that it was solved for.
    augmented
        The model whose states the vectors cover. It is ``pomdp``, unless a `probability` makes the past matter. Its
        states are then ``(state, memory)``, and after period 0 a belief must be over those.
    """

    def __init__(
        self,
        pomdp: POMDP,
        augmented: POMDP,
        stages: Sequence[tuple[Floats, Ints]],
        periods: int | None,
        sign: int,
        start: Floats,
    ):
        self.pomdp, self.augmented, self.periods, self.start, self._sign = pomdp, augmented, periods, start, sign
        self._stages = [(frozen(np.asfortranarray(vectors)), actions) for vectors, actions in stages]

    def __repr__(self) -> str:
        count = sum(len(actions) for _, actions in self._stages)
        over = "" if self.periods is None else f" over {self.periods:,} period{'s' * (self.periods != 1)}"
        return f"<BeliefPolicy with {count:,} alpha vector{'s' * (count != 1)}{over}>"

    def action(self, belief: Any, period: int = 0) -> Any:
        """The action for a belief, or a list of them for a batch."""
        chosen = [self.pomdp.mdp.actions[action] for action in self.choose(self.belief_rows(belief, period), period)]
        return chosen if is_batch(belief) else chosen[0]

    def value(self, belief: Any, period: int = 0) -> Any:
        """What the policy is sure to earn (or at most to cost) from a belief on, or an array of that for a batch."""
        values = self._sign * best_vectors(self.belief_rows(belief, period), self._stage(period)[0])[1]
        return values if is_batch(belief) else float(values[0])

    def vectors(self, period: int = 0) -> Floats:
        """The alpha vectors: a row for each plan, with what it earns from each state."""
        return self._sign * self._stage(period)[0]

    def vector_actions(self, period: int = 0) -> list[Any]:
        """The action of each of `vectors`."""
        return [self.pomdp.mdp.actions[action] for action in self._stage(period)[1]]

    def controller(self, start: Any = None) -> "Controller":
        """Runs the policy step by step, from its own start unless another is given."""
        return Controller(self, self.start if start is None else start)

    def belief_rows(self, belief: Any, period: int = 0) -> Sparse:
        """One belief or a batch, checked, as CSR rows over the states of ``augmented``."""
        if self.augmented is self.pomdp:
            return self.pomdp.belief_rows(belief)
        with suppress(ModelError):
            return self.augmented.belief_rows(belief)
        rows = self.pomdp.belief_rows(belief)
        if period:
            raise UnsupportedError(
                "After period 0 this policy depends on what may have happened earlier, which a belief over the states "
                "does not say. Run it with policy.controller(), or give a belief over policy.augmented.mdp.states."
            )
        rows.resize(rows.shape[0], self.augmented.mdp.n_states)
        return rows

    def choose(self, rows: Sparse, period: int) -> Ints:
        """The numbers of the actions for checked beliefs."""
        vectors, actions = self._stage(period)
        return actions[best_vectors(rows, vectors)[0]]

    def _stage(self, period: int) -> tuple[Floats, Ints]:
        if self.periods is None:
            return self._stages[0]
        if not isinstance(period, int | np.integer) or not 0 <= period < self.periods:
            raise ModelError(
                f"There is no period {period!r}: the policy makes {self.periods} decisions, counted from 0."
            )
        return self._stages[period]


class Controller:
    """Tracks the belief itself: take ``action``, pass what is then seen to `observe`, and repeat."""

    def __init__(self, policy: BeliefPolicy, start: Any):
        first = policy.belief_rows(policy.pomdp.mdp.start_vector(start))
        self.policy, self._tracker = policy, Tracker(policy.augmented, first.toarray()[0])

    @property
    def belief(self) -> Floats:
        """The ``(S,)`` distribution of the model's state."""
        return np.asarray(self._tracker.belief.reshape(-1, self.policy.pomdp.mdp.n_states).sum(axis=0))

    @property
    def period(self) -> int:
        """The steps taken so far."""
        return self._tracker.steps

    @property
    def action(self) -> Any:
        """What to do now."""
        return self.policy.action(self._tracker.belief, self.period)

    def observe(self, observation: Any, action: Any = None) -> None:
        """Moves on a step. Give ``action`` only if another was taken than the one advised."""
        self._tracker.step(self.action if action is None else action, observation)
