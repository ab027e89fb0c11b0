"""States as the cells of a grid, and actions as arrows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.stages import superposed
from lpmdp.plot.canvas import matplotlib, merged, paint, text

_SPARSEST = 20  # cells for each state
_WRITTEN = 10  # cells across, up to which text fits in them
_ARROWS = 40
WALL = "0.45"


@dataclass(frozen=True, eq=False)
class Grid:
    """Each state's row and column, counted from ``corner``."""

    mdp: MDP
    rows: Ints
    columns: Ints
    shape: tuple[int, int]
    corner: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, mdp: MDP, shape: Any) -> "Grid | None":
        """The grid of a given shape, filled row by row, or that of states named ``(row, column)``."""
        n = mdp.n_states
        if shape is not None:
            if (
                np.shape(shape) != (2,)
                or not all(isinstance(k, int | np.integer) and k > 0 for k in shape)
                or np.prod(shape) != n
            ):
                raise ModelError(
                    f"The shape {shape!r} does not fit {n:,} states. Give (rows, columns) of that many cells."
                )
            return cls(mdp, *np.divmod(np.arange(n), shape[1]), (shape[0], shape[1]))
        source = mdp.states.source
        if mdp.variables:
            return None
        if not isinstance(source, np.ndarray):
            if not all(type(s) is tuple and len(s) == 2 and type(s[0]) is type(s[1]) is int for s in source):
                return None
            source = np.array(source)
        if source.shape != (n, 2) or source.dtype.kind not in "iu":
            return None
        (top, left), (bottom, right) = source.min(axis=0).tolist(), source.max(axis=0).tolist()
        size = bottom - top + 1, right - left + 1
        if size[0] * size[1] > _SPARSEST * n:
            return None
        rows, columns = (source.astype(np.int64) - [top, left]).T
        return cls(mdp, rows, columns, size, (top, left))

    @property
    def roomy(self) -> bool:
        """Whether text fits in the cells."""
        return max(self.shape) <= _WRITTEN

    @property
    def text_size(self) -> float:
        return min(10, 65 / max(self.shape))

    def paint(self, ax: Any, by_state: Floats, cmap: Any, **style: Any) -> Any:
        """Colours each cell. Walls, and states whose number is not finite, are grey."""
        shown = np.isfinite(by_state)
        table = merged(self.rows[shown], self.columns[shown], by_state[shown], self.shape, mean=True)
        return self.show(ax, table, cmap, **style)

    def show(self, ax: Any, table: Any, cmap: Any, **style: Any) -> Any:
        """Draws a table of the cells, with their coordinates."""
        square = max(self.shape) <= 12 * min(self.shape)
        image, ticker = (
            paint(ax, table, self.shape, cmap, WALL, aspect="equal" if square else "auto", **style),
            matplotlib("ticker"),
        )
        for axis, first in zip((ax.yaxis, ax.xaxis), self.corner):
            axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(lambda place, _, first=first: f"{place + first:.0f}")
        return image

    def moves(self) -> Floats | None:
        """Where each action heads, as the nearest of eight directions, if arrows can show that and tell them apart."""
        mdp = superposed(self.mdp)
        if max(self.shape) > _ARROWS or mdp.n_actions > 9:
            return None
        steps = (mdp.transitions if mdp.endings is None else mdp.transitions + mdp.endings).tocoo()
        state, action = mdp.pair_state[steps.row], mdp.pair_action[steps.row]
        shift = np.array([self.rows[steps.col] - self.rows[state], self.columns[steps.col] - self.columns[state]])
        # Steps against an edge, and jumps such as a fall from a cliff, say nothing about the direction.
        weights = steps.data * (np.abs(shift).max(axis=0) <= 1)
        if weights.sum() < 0.6 * steps.data.sum():
            return None
        down, right = (np.bincount(action, weights * part, mdp.n_actions) for part in shift)
        angle = np.round(np.arctan2(down, right) / (np.pi / 4)) * (np.pi / 4)
        moving = np.hypot(down, right) > 0.1 * np.bincount(action, weights, mdp.n_actions)
        moves = np.column_stack([np.sin(angle), np.cos(angle)]).round(6) * moving[:, None] + 0.0
        return moves if len(np.unique(moves, axis=0)) == mdp.n_actions else None

    def point(self, ax: Any, shares: Floats, moves: Floats) -> None:
        """Draws each played action as an arrow, or as a dot if it stays, with a size that grows with its share."""
        mdp = self.mdp
        pairs = np.flatnonzero((shares > 0) & ~mdp.terminal[mdp.pair_state])
        state, share, move = mdp.pair_state[pairs], shares[pairs], moves[mdp.pair_action[pairs]]
        centre, still = np.column_stack([self.columns[state], self.rows[state]]), ~move.any(axis=1)
        # A sure action crosses its cell. Shared ones leave from the middle, with areas in proportion to their shares.
        outline = np.array([[0, 0.08], [0.55, 0.08], [0.55, 0.27], [1, 0], [0.55, -0.27], [0.55, -0.08], [0, -0.08]])
        sure = share == 1
        size, back = np.where(sure, 0.66, 0.55 * np.sqrt(share).clip(0.2, 0.88)), 0.5 * sure
        along, across = move[:, None, ::-1], move[:, None, :] * [-1, 1]
        arrows = (outline[:, :1] - back[:, None, None]) * along + outline[:, 1:] * across
        turn = np.linspace(0, 2 * np.pi, 7, endpoint=False)
        arrows[still] = 0.2 * np.column_stack([np.cos(turn), np.sin(turn)])
        shapes = centre[:, None] + size[:, None, None] * arrows
        colours = np.where(sure, "black", "crimson").tolist()
        ax.add_collection(matplotlib("collections").PolyCollection(shapes, facecolors=colours), autolim=False)

    def mark_ends(self, ax: Any, above: bool = False) -> None:
        """Names each terminal cell by its label, perhaps above its number, or with no room for that crosses it."""
        mdp, ended = self.mdp, np.flatnonzero(self.mdp.terminal)
        if self.roomy:
            for state in ended:
                name = next((name for name, mask in mdp.labels.items() if mask[state]), "end")
                place = self.columns[state], self.rows[state] - 0.3 * above
                style = {"size": self.text_size * (0.8 if above else 1), "bbox": {"fc": "w", "lw": 0, "pad": 1}}
                ax.text(*place, text(name, 7), ha="center", va="center", weight="bold", **style)
        elif max(self.shape) <= _ARROWS and not above:
            ax.scatter(self.columns[ended], self.rows[ended], (150 / max(self.shape)) ** 2, "k", "x", linewidths=1)
