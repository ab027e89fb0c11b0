"""A policy that looks only at the current state, and perhaps the period."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.policy.rule import Rule
from lpmdp.policy.tables import by_state_and_action


class Policy:
    """A distribution over actions in every state. ``policy[state]`` is ``{action: probability}``.

    Attributes
    ----------
    periods
        The number of periods that it has a plan for, or ``None`` if it is stationary. Arrays then gain a leading axis.
    rule
        The played pairs. Those of period ``t`` are numbered from ``t * mdp.n_pairs``.
    """

    def __init__(self, mdp: MDP, rule: Rule, periods: int | None = None):
        self.mdp, self.rule, self.periods = mdp, rule, periods

    @classmethod
    def from_pair_probabilities(cls, mdp: MDP, probabilities: Floats) -> Self:
        """From ``(n_pairs,)`` or ``(periods, n_pairs)`` weights that have a positive one in every state."""
        pairs = np.flatnonzero(probabilities)
        owners = pairs // mdp.n_pairs * mdp.n_states + mdp.pair_state[pairs % mdp.n_pairs]
        rule = Rule.proportional(pairs, probabilities.ravel()[pairs], owners)
        return cls(mdp, rule, len(probabilities) if probabilities.ndim == 2 else None)

    @property
    def deterministic(self) -> bool:
        """Whether it plays one action in every state."""
        return self.rule.weights is None

    @cached_property
    def pair_probabilities(self) -> Floats:
        """The probability of each of ``mdp.pairs``."""
        table = np.zeros(self.mdp.n_pairs if self.periods is None else (self.periods, self.mdp.n_pairs))
        table.ravel()[self.rule.pairs] = self.rule.probabilities
        return frozen(table)

    @cached_property
    def probabilities(self) -> Floats:
        """``(S, A)``: the probability of each action in each state."""
        return by_state_and_action(self.mdp, self.pair_probabilities, 0.0, "policy.pair_probabilities")

    @property
    def actions(self) -> list[Any]:
        """One action for each state, or a list of them for each period. A randomised policy has none."""
        mdp = self.mdp
        if not self.deterministic:
            mixed = np.unique(np.flatnonzero(np.bincount(self.rule.states) > 1) % mdp.n_states)
            raise UnsupportedError(
                f"The policy randomises in {mdp.name_states(mixed)}, so it has no single action there. "
                "Use policy[state] or policy.probabilities, or solve with deterministic=True."
            )
        names = np.fromiter(mdp.actions, object, mdp.n_actions)[mdp.pair_action[self.rule.pairs % mdp.n_pairs]]
        listed: list[Any] = (names if self.periods is None else names.reshape(self.periods, -1)).tolist()
        return listed

    def at(self, period: int) -> "Policy":
        """The stationary policy that is played in one period, counted from 0."""
        if self.periods is None:
            return self
        if not isinstance(period, int | np.integer) or not -self.periods <= period < self.periods:
            raise ModelError(f"There is no period {period!r}. They are numbered from 0 to {self.periods - 1}.")
        return Policy(self.mdp, self.rule.block(int(period) % self.periods, self.mdp.n_states, self.mdp.n_pairs))

    def __getitem__(self, state: Hashable) -> dict[Any, float]:
        if self.periods is not None:
            raise UnsupportedError("This policy depends on the period. Use policy.at(period)[state].")
        mdp, rule, index = self.mdp, self.rule, self.mdp.state_index(state)
        played = slice(*rule.pairs.searchsorted(mdp.dynamics.offsets[index : index + 2]))
        weights = [1.0] if rule.weights is None else rule.weights[played].tolist()
        return {mdp.actions[action]: weight for action, weight in zip(mdp.pair_action[rule.pairs[played]], weights)}

    __iter__ = None  # Python would otherwise iterate by asking for the states 0, 1, 2...

    def __repr__(self) -> str:
        kind = "deterministic" if self.deterministic else "randomised"
        periods = "" if self.periods is None else f" and {self.periods:,} periods"
        return f"<{kind} Policy over {self.mdp.n_states:,} states{periods}>"
