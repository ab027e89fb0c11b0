"""The rows of a range of states: as the user gives them, and as a checked model of their own."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.by_state import numbers
from lpmdp.model.communicator import Communicator
from lpmdp.model.draft import MAX_INDEX, Draft, Normalize, checked_normalize, csr
from lpmdp.model.labelled import aligned, aligned_rows, labels_of_rows
from lpmdp.model.layouts import checked_indices, forbidden_rows, require_sound
from lpmdp.model.metrics import ByPeriod
from lpmdp.model.names import Names, Pairs, quoted
from lpmdp.model.options import with_rewards


@dataclass(frozen=True, eq=False)
class Block:
    """The rows of a range of states, given as to `MDP.from_pairs`. States keep the numbers of the whole model.

    Parameters
    ----------
    transitions
        A (sparse) matrix with a row for each state-action pair of the block, and a column for every state of the model.
    state_index, action_index
        The state and the action of each row.
    rewards, metrics
        One number, or an entry for each row or for each of the block's states, or `by_period` of these.
        A row whose reward is ``-inf`` is removed.
    labels, terminal
        Sets of the block's own states: their numbers, masks over the block, or predicates.
    normalize
        Whether to divide each row by its sum.
    """

    transitions: Any
    state_index: Any
    action_index: Any
    rewards: Any = None
    _: KW_ONLY
    metrics: Mapping[str, Any] | None = None
    labels: Mapping[str, Any] | None = None
    terminal: Any = None
    normalize: bool = False


class _Columns(Names):
    """The names of the block's states. Error messages also look up the ghost states' columns, which follow."""

    def __init__(self, states: range, ghosts: Ints):
        super().__init__("state", states)
        self.ghosts = ghosts

    def __getitem__(self, position: Any) -> Any:
        beyond = not isinstance(position, slice) and position >= len(self)
        return int(self.ghosts[position - len(self)]) if beyond else super().__getitem__(position)


class Piece(MDP):
    """A block that has passed the checks of any model. The columns after its own states are those of ``ghosts``."""

    ghosts: Ints

    def __init__(self, block: Block, states: range, n_states: int):
        if not isinstance(block, Block):
            raise ModelError(f"Expected a Block for the states in {states}, but got {type(block).__name__}.")
        if isinstance(block.transitions, ByPeriod):
            raise UnsupportedError("On several ranks, transitions cannot change by period. Use lpmdp.solve.")
        row_labels = labels_of_rows(block.state_index, block.action_index, block.transitions)
        matrix, ghosts = _renumbered(_matrix(aligned_rows(block.transitions, None, row_labels), n_states), states)
        action_index = aligned_rows(block.action_index, None, row_labels)
        state = checked_indices(block.state_index, "state_index", matrix.shape[0], states.stop, states.start)
        action = checked_indices(action_index, "action_index", matrix.shape[0], MAX_INDEX)
        actions = Names("action", range(int(action.max(initial=0)) + 1))
        pairs = Pairs(_Columns(states, ghosts), actions, state - states.start, action)
        metrics = with_rewards(block.metrics, block.rewards)
        removed = forbidden_rows(metrics.get("reward"), matrix, pairs, row_labels)
        draft = Draft(matrix, pairs, removed=removed, by_row=True, row_labels=row_labels)
        # A block holds only part of each column, so it cannot show that the whole matrix is transposed.
        normalize: Normalize = "rows" if checked_normalize(block.normalize) else False
        super().__init__(draft, metrics=metrics, labels=block.labels, terminal=block.terminal, normalize=normalize)
        vars(self)["ghosts"] = ghosts

    def join(self, comm: Communicator, leaky: bool) -> None:
        """Makes this one rank's part of a model. If an episode can end on any rank, all store ``termination``."""
        termination = (
            np.zeros(self.n_pairs) if leaky and self.dynamics.termination is None else self.dynamics.termination
        )
        structure = replace(
            self._structure, dynamics=replace(self.dynamics, termination=termination, comm=comm), outcomes=None
        )
        self.__setstate__((structure, dict(self.metrics), dict(self.labels), None, None))


def contents_of(metrics: Mapping[str, Floats], labels: Mapping[str, Any]) -> dict[str, str]:
    """What the blocks of one model must have in common."""
    kinds = {name: "metric" if m.ndim == 1 else f"metric for {len(m)} periods" for name, m in metrics.items()}
    return kinds | dict.fromkeys(labels, "label")


def require_count(n_states: object) -> None:
    if not isinstance(n_states, Integral) or n_states < 1:
        raise ModelError(f"n_states is {quoted(n_states)}. Give the number of states in the whole model, at least 1.")


def require_alike(contents: Mapping[str, Mapping[str, str]]) -> None:
    """Raises unless the blocks, by their descriptions, have the same contents."""
    (first, expected), *others = contents.items()
    for other, found in others:
        for name in sorted({*expected, *found}):
            if expected.get(name) != found.get(name):
                one, two = (f"a {kinds[name]}" if name in kinds else "missing" for kinds in (expected, found))
                raise ModelError(
                    f"{name!r} is {one} in {first}, but {two} in {other}. "
                    "Give every block the same metrics and labels, even where they are zero or empty."
                )


def _matrix(given: Any, n_states: int) -> Sparse:
    given = aligned(given, None, Names("state", range(n_states)))
    matrix: Any = given if sp.issparse(given) else numbers(given, "the transitions")
    if matrix.shape[1:] != (n_states,):
        raise ModelError(
            f"A block's transitions have shape {matrix.shape}. Give a row for each of its pairs, and a column for each "
            f"of the {n_states:,} states of the whole model."
        )
    matrix = matrix.tocsr() if sp.issparse(matrix) else sp.csr_array(matrix)
    require_sound(matrix, "the transitions")
    return matrix


def _renumbered(matrix: Sparse, states: range) -> tuple[Sparse, Ints]:
    """A copy with the block's states first and then its ghosts, and the former numbers of the ghosts."""
    size, width, n = matrix.indptr[-1], matrix.shape[1], len(states)
    columns, own = matrix.indices[:size], slice(states.start, states.stop)
    if width <= size:  # a table over all states is no larger than the block, and far quicker than sorting
        table = np.zeros(width, np.int32)
        table[columns], table[own] = 1, 0
        ghosts = np.flatnonzero(table)
        table[own], table[ghosts] = np.arange(n), n + np.arange(len(ghosts))
        renumbered = table[columns]
    else:
        outside = (columns < states.start) | (columns >= states.stop)
        ghosts, places = np.unique(columns[outside].astype(np.int64), return_inverse=True)
        renumbered = columns - states.start
        renumbered[outside] = n + places
    data: Floats = numbers(matrix.data[:size], "the transitions").copy()
    return csr(data, renumbered, matrix.indptr.copy(), n + len(ghosts)), ghosts
