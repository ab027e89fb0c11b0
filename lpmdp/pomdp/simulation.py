"""Runs a policy that sees only the observations, in many episodes at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Ints, Mask, Sparse, frozen
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.pickling import Picklable
from lpmdp.policy.sampling import Sampler
from lpmdp.pomdp.model import POMDP
from lpmdp.pomdp.policy import BeliefPolicy
from lpmdp.quantities import Event, Quantity, as_quantity, expected


@dataclass(frozen=True, eq=False)
class Episodes(Picklable):
    """What happened, as positions in the model's names, with a row for each episode.

    Attributes
    ----------
    states
        ``(episodes, steps + 1)``. An episode that reaches a terminal state stays there.
    actions, observations
        ``(episodes, steps)``: what was done, and then seen.
    outcomes
        Like ``actions``: positions in ``pomdp.mdp.outcomes``, or -1 in a terminal state.
    """

    pomdp: POMDP
    states: Ints
    actions: Ints
    observations: Ints
    outcomes: Ints

    def returns(self, metric: Quantity | str = "reward", discount: float = 1.0) -> Floats:
        """Each episode's discounted sum, where a step earns what the outcome that it drew pays."""
        quantity, mdp, states = as_quantity(metric), self.pomdp.mdp, self.states[:, :-1]
        earned = by_state_and_action(self.pomdp, quantity)[states, self.actions]
        if quantity.metrics.keys() & mdp.outcomes.metrics.keys():
            moved = self.outcomes >= 0
            earned[moved] = _by_outcome(mdp, quantity)[self.outcomes[moved]]
        earned[:, 1:][mdp.terminal[states[:, :-1]]] = 0  # a terminal state pays once
        happened = sum(weight * self._happened(event) for event, weight in quantity.events.items())
        return np.asarray(earned @ discount ** np.arange(states.shape[1]) + happened + quantity.constant)

    def _happened(self, event: Event) -> Mask:
        first = event.decided(self.pomdp.mdp)[self.states].argmax(axis=1)
        return np.asarray(event.happens(self.pomdp.mdp)[self.states[np.arange(len(first)), first]])

    def history(self, episode: int) -> list[tuple[Any, Any]]:
        """One episode's ``(action, observation)`` steps by name, as `POMDP.filter` takes them."""
        steps = zip(self.actions[episode], self.observations[episode])
        return [(self.pomdp.mdp.actions[action], self.pomdp.observations[seen]) for action, seen in steps]


def _by_outcome(mdp: MDP, quantity: Quantity) -> Floats:
    """What each of the model's outcomes pays of a quantity."""
    outcomes = mdp.outcomes
    paid = np.zeros(len(outcomes))
    for name, weight in quantity.metrics.items():
        own = outcomes.metrics.get(name)
        paid += weight * (outcomes.spread(expected(name).per_pair(mdp)) if own is None else own)
    return paid


def by_state_and_action(pomdp: POMDP, quantity: Quantity) -> Floats:
    """What each state and action earns of a quantity's expected metrics, as an ``(S, A)`` array."""
    earned = quantity.per_pair(pomdp.mdp)
    if earned.ndim > 1:
        raise UnsupportedError(f"{quantity} changes by period. Under partial observation, put the period in the state.")
    return np.ascontiguousarray(earned[pomdp.pair_rows.T])


def simulate(
    pomdp: POMDP, policy: BeliefPolicy, *, episodes: int, steps: int, start: Any = None, seed: Any = None
) -> Episodes:
    """Draws episodes, from the policy's own start unless another is given.

    The world is ``pomdp``, and the beliefs follow the policy's own model. So a policy can be tried in a world that
    differs from the one it was made for, as long as the names are the same.
    """
    if not isinstance(pomdp, POMDP) or not isinstance(policy, BeliefPolicy):
        raise ModelError("simulate takes a POMDP and then the .policy of a solution from lpmdp.pomdp.solve.")
    own, n_states = policy.pomdp, pomdp.mdp.n_states
    if (own.mdp.states, own.mdp.actions, own.observations) != (pomdp.mdp.states, pomdp.mdp.actions, pomdp.observations):
        raise ModelError("The policy was made for other states, actions or observations. Solve this model first.")
    if not all(isinstance(count, int | np.integer) and count > 0 for count in (episodes, steps)):
        raise ModelError(f"Found {episodes!r} episodes of {steps!r} steps. Give whole numbers from 1 up.")
    if policy.periods is not None and steps > policy.periods:
        raise ModelError(f"The policy makes {policy.periods} decisions, not {steps}. Simulate at most that many steps.")
    random, beliefs = np.random.default_rng(seed), own.belief_rows(policy.start if start is None else start)
    move, sense = _moving(pomdp, random), _drawing(pomdp.sensor, random)
    held: Ints = np.zeros(episodes, dtype=np.intp)  # episodes with one history share one belief
    states, actions, observations, outcomes = [_drawing(beliefs, random)(held)], [], [], []
    own, beliefs = policy.augmented, policy.belief_rows(beliefs)  # with any memory that the policy needs
    for period in range(steps):
        chosen = policy.choose(beliefs, period)
        actions.append(chosen[held])
        outcome, state = move(states[-1], actions[-1])
        outcomes.append(outcome)
        states.append(state)
        observations.append(sense(actions[-1] * n_states + states[-1]))
        histories, held = np.unique(held * len(own.observations) + observations[-1], return_inverse=True)
        before, seen = np.divmod(histories, len(own.observations))
        beliefs = own.observed(own.predicted(beliefs[before], chosen[before]), chosen[before], seen)
    return Episodes(pomdp, *(frozen(np.column_stack(steps)) for steps in (states, actions, observations, outcomes)))


def _moving(pomdp: POMDP, random: np.random.Generator) -> Callable[[Ints, Ints], tuple[Ints, Ints]]:
    """Draws an outcome and its next state, from given states and actions. A terminal state stays as it is."""
    outcomes = pomdp.mdp.outcomes
    sample = Sampler(outcomes.probability, outcomes.offsets, random)

    def move(states: Ints, actions: Ints) -> tuple[Ints, Ints]:
        live, drawn, following = ~pomdp.mdp.terminal[states], np.full(len(states), -1, np.int32), states.copy()
        drawn[live] = sample(pomdp.pair_rows[actions[live], states[live]])
        following[live] = outcomes.next_state[drawn[live]]
        return drawn, following

    return move


def _drawing(matrix: Sparse, random: np.random.Generator) -> Callable[[Ints], Ints]:
    """Draws a column from given rows of a stochastic matrix."""
    matrix = sparse.csr_array(matrix)
    sample, columns = Sampler(matrix.data, matrix.indptr, random), matrix.indices.astype(np.intp)
    return lambda rows: columns[sample(rows)]
