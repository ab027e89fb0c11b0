"""A policy that looks only at the current state, and perhaps the period."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np

from lpmdp.arrays import Floats, Ints, frozen
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.names import quoted
from lpmdp.policy.layers import Layers, Runnable
from lpmdp.policy.rule import DecisionRule
from lpmdp.policy.tables import by_state_and_action

_SHOWN = 6  # states in a repr


class Policy(Runnable):
    """A distribution over actions in every state. ``policy[state]`` is ``{action: probability}``.

    Attributes
    ----------
    periods
        The number of periods that it has a plan for, or ``None`` if it is stationary. Arrays then gain a leading axis.
    rule
        The played pairs. Those of period ``t`` are numbered from ``t * mdp.n_pairs``.
    """

    def __init__(self, mdp: MDP, rule: DecisionRule, periods: int | None = None):
        self.mdp, self.rule, self.periods = mdp, rule, periods

    @classmethod
    def from_pair_probabilities(cls, mdp: MDP, probabilities: Floats) -> Self:
        """From ``(n_pairs,)`` or ``(periods, n_pairs)`` weights that have a positive one in every state."""
        pairs = np.flatnonzero(probabilities)
        owners = pairs // mdp.n_pairs * mdp.n_states + mdp.pair_state[pairs % mdp.n_pairs]
        rule = DecisionRule.proportional(pairs, probabilities.ravel()[pairs], owners)
        return cls(mdp, rule, len(probabilities) if probabilities.ndim == 2 else None)

    @property
    def deterministic(self) -> bool:
        """Whether it plays one action in every state."""
        return self.rule.weights is None

    @property
    def randomised_states(self) -> Ints:
        """The positions of the states in which it ever plays more than one action."""
        owners = self.rule.owners
        return np.zeros(0, int) if owners is None else np.unique(owners[1:][np.diff(owners) == 0] % self.mdp.n_states)

    @property
    def layers(self) -> "Layers[Policy]":
        return Layers(np.ones(1), (), [[self]])

    @property
    def extent(self) -> str:
        """Text that says how many states and periods it covers."""
        counts = {"state": self.mdp.n_states, "period": self.periods}
        return " and ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count)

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
            raise UnsupportedError(
                f"The policy randomises in {mdp.name_states(self.randomised_states)}, so it has no single action "
                "there. Use policy[state] or policy.probabilities, or solve with deterministic=True."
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
        return self.choices(self.mdp.state_index(state))

    __iter__ = None  # Python would otherwise iterate by asking for the states 0, 1, 2...

    def choices(self, position: int, period: int = 0) -> dict[Any, float]:
        """``{action: probability}`` for the state at a position in ``mdp.states``."""
        mdp, rule, period = self.mdp, self.rule, 0 if self.periods is None else period
        if rule.weights is None:
            return {mdp.actions[mdp.pair_action[int(rule.pairs[period * mdp.n_states + position]) % mdp.n_pairs]]: 1.0}
        ends = mdp.dynamics.offsets[position : position + 2].astype(rule.pairs.dtype) + period * mdp.n_pairs
        played = slice(*rule.pairs.searchsorted(ends))
        actions = mdp.pair_action[rule.pairs[played] % mdp.n_pairs]
        return {mdp.actions[action]: weight for action, weight in zip(actions, rule.weights[played].tolist())}

    def __repr__(self) -> str:
        def entry(position: int) -> str:
            state, tidy = self.mdp.states.labelled(position), self.mdp.actions.tidy
            choices = {tidy(action): float(f"{weight:.4g}") for action, weight in self.choices(position).items()}
            return f"{quoted(state)}: {quoted(choices if len(choices) > 1 else next(iter(choices)))}"

        n = self.mdp.n_states
        entries = ", ".join([*map(entry, range(min(n, _SHOWN))), *["..."] * (n > _SHOWN)])
        kind = "deterministic" if self.deterministic else "randomised"
        return f"<{kind} Policy over {self.extent}{', at first' * (self.periods is not None)}: {{{entries}}}>"
