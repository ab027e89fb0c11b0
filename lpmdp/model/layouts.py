"""Drafts from arrays: three-dimensional, a matrix for each action, or a row for each pair."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.errors import ModelError
from lpmdp.model.by_state import numbers
from lpmdp.model.draft import MAX_INDEX, Draft, csr, starts
from lpmdp.model.labelled import (
    aligned,
    aligned_rows,
    has_labels,
    is_labelled,
    is_pandas,
    is_stacked,
    labels_of_rows,
    listed_by_action,
    names_of,
    row_order,
    unstacked,
)
from lpmdp.model.metric_tables import is_table
from lpmdp.model.names import Names, Pairs, quoted


def is_matrix_list(values: Any, action_axis: int | None = None) -> bool:
    """Whether this is a sequence or a mapping of matrices, one for each action, as opposed to one of numbers."""
    if isinstance(values, Mapping):
        first = next(iter(values.values()), None)
        return getattr(first, "ndim", 0) == 2 or (isinstance(first, list) and any(map(np.iterable, first[:1])))
    boxed = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    if not (boxed or isinstance(values, list | tuple)):
        return False
    if not len(values) or getattr(values[0], "ndim", 0) != 2:
        return False
    square = values[0].shape[0] == values[0].shape[1]  # else the list runs over states
    return ((square or has_labels(values[0])) and not action_axis) or any(map(sp.issparse, values))


def own_matrix(matrix: Any, what: str) -> Sparse:
    """A CSR copy of a dense or sparse matrix."""
    if not sp.issparse(matrix):
        matrix = numbers(matrix, what)
    if matrix.ndim != 2:
        raise ModelError(f"Expected a matrix for {what}, but found shape {matrix.shape}.")
    if not sp.issparse(matrix):
        stored = matrix != 0
        columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)[stored]
        return csr(matrix[stored], columns, starts(np.count_nonzero(stored, axis=1)), matrix.shape[1])
    matrix = matrix.tocsr()
    require_sound(matrix, what)
    size = matrix.indptr[-1]
    data, columns = numbers(matrix.data[:size], what).copy(), matrix.indices[:size].astype(np.int32)
    return csr(data, columns, matrix.indptr.copy(), matrix.shape[1])


def require_sound(matrix: Sparse, what: str) -> None:
    """Raises unless a CSR matrix's indices lie within it, which SciPy does not check."""
    columns, indptr = matrix.indices[: matrix.indptr[-1]], matrix.indptr
    if len(columns) and (columns.min() < 0 or columns.max() >= matrix.shape[1] or (indptr[1:] < indptr[:-1]).any()):
        raise ModelError(f"The sparse matrix for {what} has indices outside its shape {matrix.shape}. Build it again.")


def by_action(matrices: Any, what: str) -> Sparse:
    """Square matrices, one below the other."""
    blocks = [own_matrix(matrix, what) for matrix in matrices]
    size = blocks[0].shape[0]
    for action, block in enumerate(blocks):
        if block.shape != (size, size):
            raise ModelError(
                f"Matrix {action} of {what} has shape {block.shape}, not {(size, size)}. "
                "A list holds one square matrix for each action; give anything else as one 3-D array."
            )
    stacked = sp.vstack(blocks, format="csr")
    return csr(stacked.data, stacked.indices, stacked.indptr, size)


def state_first(array: Floats, action_axis: int | None, what: str) -> Floats:
    """A view of a three-dimensional array as ``[state, action, next state]``."""
    shape = array.shape
    fitting = [axis for axis in range(3) if array.ndim == 3 and shape[axis - 1] == shape[axis - 2]]
    if not fitting:
        raise ModelError(
            f"Found shape {shape} for {what}. Give three axes, two of them as long as the number of states, "
            "or use MDP.from_pairs for a matrix with a row for each state-action pair."
            + " If the first axis is the period, give by_period of the array."
            * (array.ndim == 4)
        )
    if action_axis is None:
        if len(fitting) > 1 and shape[0] > 1:
            raise ModelError(
                f"The shape {shape} of {what} does not show which axis is the action. "
                "Give MDP.from_arrays action_axis=1 for [s, a, s'], action_axis=0 for [a, s, s'], or action_axis=2 for "
                "[s, s', a], as in MATLAB and R."
            )
        action_axis = fitting[0]
    elif action_axis not in (*fitting, *(axis - 3 for axis in fitting)):
        raise ModelError(
            f"action_axis={quoted(action_axis)} does not fit the shape {shape} of {what}. Use {fitting[0]}."
        )
    return array.transpose(((1, 0, 2), (0, 1, 2), (0, 2, 1))[int(action_axis)])


def draft_from_arrays(
    transitions: Any,
    rewards: Any,
    action_axis: int | None,
    available: Any,
    states: Iterable[Any] | None,
    actions: Iterable[Any] | None,
) -> Draft:
    """The rows of the available actions. ``rewards`` is read here only for the actions that it removes."""
    what = "the transitions"
    listed = is_matrix_list(transitions, action_axis)
    if listed:
        if action_axis:
            raise ModelError("A mapping, or a list of sparse matrices, has one for each action. Leave out action_axis.")
        transitions, states, actions = _matched(transitions, states, actions)
        matrix, action_axis = by_action(transitions, what), 0
        n_states, n_actions = matrix.shape[1], len(transitions)
    elif sp.issparse(transitions):
        raise ModelError("Give a list with one sparse matrix for each action, or use MDP.from_pairs for a single one.")
    else:
        cube = state_first(numbers(transitions, what), action_axis, what)
        n_states, n_actions = cube.shape[:2]
        matrix = own_matrix(cube.reshape(n_states * n_actions, n_states), what)
    state_names = Names.checked("state", states, n_states)
    action_names = Names.checked("action", actions, n_actions)
    allowed = np.ones((n_states, n_actions), bool)
    if available is not None:
        flags = numbers(aligned(available, state_names, action_names), "`available`")
        if flags.shape != allowed.shape or not ((flags == 0) | (flags == 1)).all():
            raise ModelError(f"`available` must hold True and False in shape {allowed.shape}; it has {flags.shape}.")
        allowed = flags == 1
    if listed:
        matrix = _state_by_state(matrix)
    if is_table(rewards, state_names, action_names):
        rewards = None
    elif is_matrix_list(rewards, action_axis):
        rewards = listed_by_action(rewards, action_names, state_names, state_names)
    elif is_stacked(rewards, state_names):
        rewards = unstacked(rewards.index, numbers(rewards, "metric 'reward'"), state_names, action_names)
    removed = _forbidden(aligned(rewards, state_names, action_names), matrix, allowed.shape, action_axis)[allowed]
    if not allowed.all():
        matrix = matrix[np.flatnonzero(allowed)]
    matrix = csr(matrix.data, matrix.indices, matrix.indptr, n_states) if matrix.indptr.itemsize > 4 else matrix
    return Draft(matrix, Pairs(state_names, action_names, *allowed.nonzero()), removed=removed, action_axis=action_axis)


def _matched(matrices: Any, states: Any, actions: Any) -> tuple[list[Any], Names | None, Names]:
    """A matrix for each action in the model's order, and the names. Keys and labels give those that are not given."""
    keyed = isinstance(matrices, Mapping)
    actions = Names.checked("action", matrices if keyed and actions is None else actions, len(matrices))
    given = list(matrices.values() if keyed else matrices)
    if states is None:
        frames = list(filter(is_pandas, given))
        states = names_of([axis for frame in frames for axis in frame.axes])
    names = Names.checked("state", states)
    return listed_by_action(matrices, actions, names, names), None if states is None else names, actions


def _state_by_state(stacked: Sparse) -> Sparse:
    """The rows of `by_action`, reordered so that each state's are together."""
    return stacked[np.arange(stacked.shape[0]).reshape(-1, stacked.shape[1]).T.ravel()]


def _forbidden(rewards: Any, matrix: Sparse, shape: tuple[int, ...], action_axis: int | None) -> Mask:
    """The pairs whose reward is minus infinity, for every next state or for one that can occur."""
    what, none = "metric 'reward'", np.zeros(shape, bool)
    if is_matrix_list(rewards, action_axis):
        rows = by_action(rewards, what) == -np.inf
        if rows.shape != matrix.shape or not rows.nnz:
            return none
        rows = _state_by_state(rows)
    elif isinstance(rewards, list | tuple) or hasattr(rewards, "__array__"):
        banned: Any = numbers(rewards, what) == -np.inf
        if banned.shape == shape:
            return np.asarray(banned)
        if sorted(banned.shape) != sorted((*shape, shape[0])) or not banned.any():
            return none
        rows = state_first(banned, action_axis if shape[0] == shape[1] else None, what).reshape(matrix.shape)
    else:
        return none
    return np.asarray((rows.sum(axis=1) == shape[0]) | (matrix.multiply(rows).sum(axis=1) > 0)).reshape(shape)


def draft_from_pairs(
    transitions: Any,
    state_index: Any,
    action_index: Any,
    rewards: Any,
    states: Iterable[Any] | None,
    actions: Iterable[Any] | None,
) -> Draft:
    """One row for each pair, as given. ``rewards`` is read here only for the pairs that it removes."""
    row_labels = labels_of_rows(state_index, action_index)
    frame = transitions if is_pandas(transitions) and transitions.ndim == 2 else None
    if frame is not None:
        states = Names.checked("state", names_of([frame.columns]) if states is None else states)
        transitions = aligned(frame, None, states)
    matrix = own_matrix(transitions, "the transitions")
    n_rows, n_states = matrix.shape
    state_names = Names.checked("state", states, n_states)
    action_names = None if actions is None else Names.checked("action", actions)
    most_actions = MAX_INDEX if action_names is None else len(action_names)
    state = checked_indices(state_index, "state_index", n_rows, n_states)
    action = checked_indices(aligned_rows(action_index, None, row_labels), "action_index", n_rows, most_actions)
    if action_names is None:
        action_names = Names("action", range(int(action.max(initial=0)) + 1))
    pairs = Pairs(state_names, action_names, state, action)
    if frame is not None and is_labelled(frame.index):
        if (order := row_order(frame.index, pairs, row_labels)) is not None:
            matrix = _rows_in_order(matrix, order)
        else:
            _require_own_states(frame.index.get_level_values(0), pairs)
            row_labels = frame.index if row_labels is None or not is_labelled(row_labels) else row_labels
    removed = forbidden_rows(rewards, matrix, pairs, row_labels)
    return Draft(matrix, pairs, removed=removed, by_row=True, row_labels=row_labels)


def forbidden_rows(rewards: Any, matrix: Sparse, pairs: Pairs, row_labels: Any) -> Mask | None:
    """`_forbidden` for a reward by row, by state and action, or by row and next state."""
    what, states, actions = "metric 'reward'", pairs.states, pairs.actions
    listed = isinstance(rewards, list | tuple) or hasattr(rewards, "__array__")
    if not listed or is_matrix_list(rewards) or is_table(rewards, states, actions):
        return None
    if not (numbers(rewards, what) == -np.inf).any():
        return None
    if is_stacked(rewards, states):
        rewards = unstacked(rewards.index, numbers(rewards, what), states, actions)
    if np.shape(rewards) == (len(states), len(actions)):
        return np.asarray(numbers(aligned(rewards, states, actions), what)[pairs.state, pairs.action] == -np.inf)
    if np.shape(rewards) not in ((len(pairs),), matrix.shape):
        return None
    banned: Any = numbers(aligned(aligned_rows(rewards, pairs, row_labels), None, states), what) == -np.inf
    return np.asarray(banned if banned.ndim == 1 else banned.all(axis=1) | (matrix.multiply(banned).sum(axis=1) > 0))


def _require_own_states(labels: Any, pairs: Pairs) -> None:
    """Raises if the rows are labelled with other states than their pairs have. Integers may be row numbers."""
    if labels.dtype.kind in "iu" or not all(label in pairs.states for label in labels):
        return
    for row in np.flatnonzero(pairs.states.indices(labels) != pairs.state)[:1]:
        raise ModelError(
            f"Row {row} of the transitions is labelled {quoted(labels[row])}, but the indices make it "
            f"{pairs.mention(row)}. Label the rows by the model's (state, action), or put them in the same order."
        )


def _rows_in_order(matrix: Sparse, order: Ints) -> Sparse:
    rows = matrix[order]
    return csr(rows.data, rows.indices, rows.indptr, rows.shape[1])


def checked_indices(given: Any, what: str, n_rows: int, count: int, least: int = 0) -> Ints:
    """A whole number from ``least`` and below ``count`` for each row."""
    index: Any = given if isinstance(given, np.ndarray) and given.dtype.kind == "i" else numbers(given, what)
    if index.shape != (n_rows,):
        raise ModelError(f"{what} has shape {index.shape}. Give one entry for each of the {n_rows} rows.")
    whole = index.dtype.kind == "i"
    if n_rows and not (index.min() >= least and index.max() < count and (whole or (index == index.round()).all())):
        bad = ((index >= least) & (index < count) & (index == index.round())).argmin()
        raise ModelError(f"{what} is {index[bad]:.15g} in row {bad}. Give a whole number from {least} to {count - 1}.")
    return np.asarray(index) if whole else np.asarray(index, np.int64)
