"""Turns probabilities into sums of rewards, on a POMDP whose hidden state also says which events are decided."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Sparse
from lpmdp.model import MDP
from lpmdp.pomdp.model import POMDP
from lpmdp.pomdp.simulation import by_state_and_action
from lpmdp.quantities import Quantity
from lpmdp.reductions.product import ProductMDP


class Augmented(NamedTuple):
    """A quantity as a discounted sum, on copies of the model. Every episode starts in the first copy.

    Attributes
    ----------
    rewards
        ``(S, A)``. A probability is earned as the chance of making its event happen, so the last move counts too.
    head_start
        What each state has of the quantity before any move: the constant, and events that happen just by being there.
    counting
        For each copy, whether expected metrics are earned there.
    """

    pomdp: POMDP
    rewards: Floats
    head_start: Floats
    counting: Floats
    discount: float


def augment(pomdp: POMDP, quantity: Quantity, discount: float) -> Augmented:
    """The smallest model on which the quantity is a plain sum: the given one, unless something must be remembered.

    An event that could be counted twice doubles the states. So does a discount on metrics beside a probability, which
    is never discounted: each step then moves, with a chance of ``1 - discount``, to a copy in which metrics earn 0.
    """
    mdp, earned = pomdp.mdp, by_state_and_action(pomdp, quantity)
    if not quantity.events:
        return Augmented(pomdp, earned, np.full(mdp.n_states, quantity.constant), np.ones(1), discount)
    space = ProductMDP.tracking(mdp, [quantity])
    chances = space.event_rewards(quantity).reshape(space.copies, -1)[:, pomdp.pair_rows.T]
    head_start, notes = [], []
    for memory in range(space.copies):
        decided = [event for bit, event in enumerate(space.events) if memory >> bit & 1]
        still_open = Quantity({e: weight for e, weight in quantity.events.items() if e not in decided})
        head_start.append(np.full(mdp.n_states, quantity.constant) + space.constant_term(still_open))
        notes.append(", ".join(f"{event} {'decided' if event in decided else 'open'}" for event in space.events))
    moves, counting = space.dynamics.matrix, np.ones(space.copies)
    if discount < 1 and quantity.metrics:
        moves = sparse.kron([[discount, 1 - discount], [0, 1]], moves, format="csr")
        chances, counting, head_start = np.tile(chances, (2, 1, 1)), np.repeat([1.0, 0.0], space.copies), 2 * head_start
        notes = [", ".join(filter(None, [note, word])) for word in ("counting", "discounted away") for note in notes]
    rewards = (chances + counting[:, None, None] * earned).reshape(-1, mdp.n_actions)
    model = pomdp if len(notes) == 1 else _copies(pomdp, moves, notes)
    return Augmented(model, rewards, np.concatenate(head_start), counting, 1.0)


def _copies(pomdp: POMDP, moves: Sparse, notes: list[str]) -> POMDP:
    """The POMDP over ``(state, note)``, given the moves of each copy's pairs. The sensor sees only the state."""
    mdp, count = pomdp.mdp, len(notes)
    product = MDP.from_pairs(
        moves,
        (np.arange(count)[:, None] * mdp.n_states + mdp.pair_state).ravel(),
        np.tile(mdp.pair_action, count),
        states=[(state, note) for note in notes for state in mdp.states],
        actions=mdp.actions,
        terminal=np.tile(mdp.terminal, count),
    )
    rows = np.tile(np.arange(mdp.n_states), count)
    sensors = [pomdp.sensor[rows + action * mdp.n_states] for action in range(mdp.n_actions)]
    return POMDP(product, sensors, pomdp.observations)
