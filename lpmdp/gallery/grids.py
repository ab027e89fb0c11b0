"""A slippery gridworld of any layout."""

from collections.abc import Sequence

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.gallery.parts import check_probability, tabulated
from lpmdp.model import MDP
from lpmdp.model.metrics import ByNextState

_DEFAULT = ("...G", "...P", "....", "S...")
_MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
_TILES = ".#SGPFH"


def gridworld(
    layout: str | Sequence[str] | None = None,
    *,
    slip: float = 0.1,
    goal_reward: float = 1.0,
    pit_reward: float = -1.0,
    step_reward: float = 0.0,
) -> MDP:
    """A robot that moves up, right, down or left, and sometimes slips to one side.

    States are ``(row, column)``, with row 0 on top. A move into a wall or off the edge stays put. The labels
    ``"goal"`` and ``"pit"`` mark the terminal states.

    Parameters
    ----------
    layout
        Rows of ``.`` (floor), ``#`` (wall), ``S`` (start), ``G`` (goal) and ``P`` (pit), as a list or as lines of
        text. FrozenLake's ``F`` and ``H`` also serve for floor and pit. The default is 4 by 4, with the goal top
        right, the pit below it and the start bottom left.
    slip
        The probability of going to each side of the direction meant.
    goal_reward, pit_reward, step_reward
        Paid on the move that enters a goal, on the move that enters a pit, and on every move.

    Examples
    --------
    >>> gridworld(["S#G", "..."]).states
    [(0, 0), (0, 2), (1, 0), (1, 1), (1, 2)]
    """
    check_probability(slip=slip, most=0.5)
    tiles = _tiles(_DEFAULT if layout is None else layout)
    cells = np.argwhere(tiles != "#")
    own, tile = np.arange(len(cells)), tiles[tiles != "#"]
    number = np.full(np.add(tiles.shape, 2), -1)  # with a wall all round
    number[1:-1, 1:-1][tiles != "#"] = own
    ahead = np.column_stack(
        [number[cells[:, 0] + 1 + down, cells[:, 1] + 1 + right] for down, right in _MOVES.values()]
    )
    ahead = np.where(ahead < 0, own[:, None], ahead)
    targets = np.stack([ahead, np.roll(ahead, 1, axis=1), np.roll(ahead, -1, axis=1)], axis=2).reshape(-1, 3)
    chances = np.array([1 - 2 * slip, slip, slip])
    goal, pit, start = tile == "G", (tile == "P") | (tile == "H"), tile == "S"
    return tabulated(
        *np.divmod(np.arange(len(targets)), len(_MOVES)),
        targets,
        chances,
        states=cells,
        actions=list(_MOVES),
        metrics={"reward": ByNextState(step_reward + goal_reward * goal + pit_reward * pit)},
        labels={"goal": goal, "pit": pit},
        terminal=goal | pit,
        start=start / start.sum() if start.any() else None,
    )


def _tiles(layout: str | Sequence[str]) -> np.ndarray:
    lines = layout.splitlines() if isinstance(layout, str) else ["".join(row) for row in layout]
    rows = [row for line in lines if (row := "".join(line.split()))]
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ModelError(f"Row {number} of the layout has {len(row)} cells, and row 0 has {len(rows[0])}.")
        if strange := set(row) - set(_TILES):
            raise ModelError(f"Row {number} of the layout has {min(strange)!r}. Use . # S G and P.")
    if not any(row.strip("#") for row in rows):
        raise ModelError("The layout has no cell to stand on. Give rows such as 'S..G'.")
    return np.array(rows).view("U1").reshape(len(rows), -1)
