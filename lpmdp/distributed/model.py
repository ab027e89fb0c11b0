"""A model whose states are shared out among the ranks."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.distributed.blocks import Block, Piece, contents_of, require_alike, require_count
from lpmdp.distributed.ranks import Ranks
from lpmdp.distributed.world import world
from lpmdp.errors import ModelError
from lpmdp.model.by_state import require_no_negative, require_total_of_one, state_values
from lpmdp.model.names import Names, quoted


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """One rank's view of a model that `build` or `read` has shared out.

    Attributes
    ----------
    n_states, n_pairs, n_actions
        Of the whole model.
    states
        The range of states that this rank holds. It may be empty.
    rank, ranks
        This rank's number, and how many there are.
    """

    n_states: int
    n_pairs: int
    n_actions: int
    states: range
    rank: int
    ranks: int
    piece: Piece | None

    def own_values(self, values: Any, what: str) -> Floats:
        """This rank's part of a number for each state: a mapping, a function, or an array over its states or all."""
        if isinstance(values, Mapping):
            every = Names("state", range(self.n_states))
            numbered = ((self._number(every, state), value) for state, value in values.items())
            values = {state: value for state, value in numbered if state in self.states}
        elif isinstance(values, Sequence | np.ndarray) and np.ndim(values) and len(values) == self.n_states:
            values = values[self.states.start : self.states.stop]
        return state_values(Names("state", self.states), values, what)

    def start_vector(self, start: Any) -> Floats:
        """This rank's part of the first state's distribution. All ranks must call it."""

        def weights() -> Floats:
            if start is None:
                return np.zeros(0) if self.piece is None else (~self.piece.terminal).astype(float)
            if isinstance(start, Set):
                return self.own_values(dict.fromkeys(start, 1 / max(len(start), 1)), "the start")
            vector = self.own_values({start: 1} if np.isscalar(start) else start, "the start")
            require_no_negative(Names("state", self.states), vector)
            return vector

        vector = world().each("reading the start", weights)
        total = float(np.sum(world().share("adding up the start", vector.sum())))
        if start is not None:
            require_total_of_one(total)
        return frozen(vector / total if total else np.full(len(vector), 1 / self.n_states))

    def __repr__(self) -> str:
        return f"<Model with {self.n_states:,} states on {self.ranks} ranks; rank {self.rank} holds {self.states}>"

    @staticmethod
    def _number(every: Names, state: Any) -> int:
        if not isinstance(state, Integral):  # looking up any other name would list all the states
            raise ModelError(f"There is no state {quoted(state)}. They are numbered from 0 to {len(every) - 1}.")
        return every.index(state)


def build(n_states: int, block: Callable[[range], Block], *, cuts: Sequence[int] | None = None) -> Model:
    """A model of which each rank makes only its own block.

    Ranks exchange the values of the states that their rows lead to, so give neighbouring states nearby numbers.

    Parameters
    ----------
    n_states
        The number of states in the whole model. They are numbered from 0.
    block
        ``block(states)`` returns the `Block` for a range of states. It is not called on a rank that has none.
    cuts
        Rank ``k`` holds ``range(cuts[k], cuts[k + 1])``. By default the ranks have equal shares.
    """
    ranks = world()
    edges = ranks.each("build()", lambda: _edges(n_states, cuts, ranks.size))
    ranks.agree("the cuts", edges)
    states = range(*edges[ranks.rank : ranks.rank + 2])
    piece = ranks.each("making its block", lambda: Piece(block(states), states, n_states) if states else None)
    facts = piece and (contents_of(piece.metrics, piece.labels), piece.n_pairs, piece.n_actions, piece.terminal.any())
    held = {f"the block of rank {k}": item for k, item in enumerate(ranks.share("comparing blocks", facts)) if item}
    contents, pairs, actions, leaks = zip(*held.values())
    require_alike(dict(zip(held, contents)))
    if len(held) > 1:
        comm = ranks.group("solving", piece is not None)
        ranks.in_step("planning", piece, lambda own: own.join(Ranks(comm, states, own.ghosts), any(leaks)))
    return Model(int(n_states), sum(pairs), max(actions), states, ranks.rank, ranks.size, piece)


def _edges(n_states: int, cuts: Sequence[int] | None, ranks: int) -> list[int]:
    require_count(n_states)
    if cuts is None:
        return [int(n_states) * rank // ranks for rank in range(ranks + 1)]
    whole = np.shape(cuts) == (ranks + 1,) and all(isinstance(cut, Integral) for cut in cuts)
    if not (whole and cuts[0] == 0 and cuts[-1] == n_states and all(a <= b for a, b in pairwise(cuts))):
        raise ModelError(
            f"The cuts are {quoted(cuts)}. For {ranks} ranks, give {ranks + 1} whole numbers that rise from 0 to "
            f"{n_states}."
        )
    return [int(cut) for cut in cuts]
