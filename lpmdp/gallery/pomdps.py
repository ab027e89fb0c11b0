"""Small partially observed models."""

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.pomdp.model import POMDP


def tiger(accuracy: float = 0.85) -> POMDP:
    """A tiger waits behind one of two doors (Kaelbling, Littman and Cassandra, 1998).

    Listening costs 1 and is right with probability ``accuracy``. Opening the tiger's door costs 100 and the other
    pays 10; either way the tiger is then placed afresh.

    Examples
    --------
    >>> tiger().update([0.5, 0.5], "listen", "hear-left")
    array([0.85, 0.15])
    """
    afresh = np.full((2, 2), 0.5)
    mdp = MDP.from_arrays(
        [np.eye(2), afresh, afresh],
        [[-1, -100, 10], [-1, 10, -100]],
        states=["tiger-left", "tiger-right"],
        actions=["listen", "open-left", "open-right"],
        discount=0.95,
    )
    hearing = np.array([[accuracy, 1 - accuracy], [1 - accuracy, accuracy]])
    return POMDP(mdp, [hearing, afresh, afresh], observations=["hear-left", "hear-right"])


def corridor(cells: int = 5, doors: tuple[int, ...] = (1, 3), accuracy: float = 0.9, slip: float = 0.2) -> POMDP:
    """A robot that does not know where it is in a corridor, and should stop at the last door.

    It senses ``"door"`` or ``"wall"``, rightly with probability ``accuracy``. Going ``"left"`` or ``"right"`` fails
    with probability ``slip``, and at the ends. To ``"stay"`` pays 1 at the last door and costs 1 anywhere else.

    Examples
    --------
    >>> corridor().filter([(None, "door"), ("right", "wall"), ("right", "door")]).belief.round(3).tolist()
    [0.001, 0.03, 0.026, 0.816, 0.128]
    """
    if not len(doors) or not all(door in range(cells) for door in doors):
        raise ModelError(f"The doors are at {doors}. Give at least one, each in a cell from 0 to {cells - 1}.")
    here = np.eye(cells)
    left, right = (slip * here + (1 - slip) * here[(np.arange(cells) + way).clip(0, cells - 1)] for way in (-1, 1))
    rewards = np.zeros((cells, 3))
    rewards[:, 2] = 2 * here[max(doors)] - 1
    mdp = MDP.from_arrays([left, right, here], rewards, action_axis=0, actions=["left", "right", "stay"], discount=0.95)
    door = np.where(np.isin(np.arange(cells), doors), accuracy, 1 - accuracy)
    return POMDP(mdp, np.column_stack([1 - door, door]), observations=["wall", "door"])
