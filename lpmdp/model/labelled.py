"""Matches pandas objects to a model by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model.names import Names, Pairs, quoted, unknown

_BY_POSITION = "To read it by position, give its .to_numpy()."


def is_pandas(values: Any) -> bool:
    """Whether this is a Series or a DataFrame, without loading pandas."""
    return hasattr(values, "iloc")


def has_labels(values: Any) -> bool:
    """Whether this is a pandas object with labels of its own on some axis."""
    return is_pandas(values) and any(map(is_labelled, values.axes))


def is_labelled(index: Any) -> bool:
    """Whether an axis has other labels than the 0, 1, 2 and so on that pandas gives by default."""
    return not (index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index))))


def names_of(axes: Sequence[Any]) -> Any:
    """The names that the first labelled one of these axes gives, or ``None`` if there are no axes."""
    if not axes:
        return None
    labels = next(filter(is_labelled, axes), axes[0])
    numbers = range(len(labels))
    # Labels that are 0, 1, 2 and so on, in any order and perhaps as text, leave each thing its number.
    return numbers if set(map(str, labels)) == set(map(str, numbers)) else labels


def aligned(values: Any, *axes: Names | None) -> Any:
    """A pandas object in the model's order, on each axis that has names. Anything else is left as it is."""
    if not is_pandas(values) or values.ndim != len(axes):
        return values
    if any(names is not None and len(names) != size for names, size in zip(axes, values.shape)):
        return values  # the caller knows which shapes would do
    for axis, (names, index) in enumerate(zip(axes, values.axes)):
        if names is not None and _is_named(index, names):
            values = values.take(_order(index, names), axis=axis)
    return values


def aligned_matrix(matrix: Any, rows: Names, columns: Names) -> Any:
    """`aligned` for a matrix whose shape is known."""
    if not has_labels(matrix) or matrix.ndim != 2:
        return aligned(matrix, rows, columns)
    axes = zip(matrix.axes, (rows, columns))
    orders = [_order(index, names) if _is_named(index, names) else None for index, names in axes]
    moved = any(order is not None and (np.diff(order) < 0).any() for order in orders)
    if rows is columns and moved and any(order is None for order in orders):
        raise ModelError(
            "A matrix has its states on only one axis, in another order than the model's, so the order of the other "
            "axis is in doubt. Label both its rows and its columns."
        )
    return matrix.iloc[tuple(slice(None) if order is None else order for order in orders)]


def _is_named(index: Any, names: Names) -> bool:
    if len(index) == len(names) == 1:  # there is no order to get wrong
        return False
    return is_labelled(index) or (len(index) == len(names) and all(label in names for label in index))


def _positions(index: Any, names: Names) -> Ints:
    """The place of each label among the names. A label may be the name as text, as in the headings of a file."""
    labels = index.tolist()
    positions = list(map(names.find, labels))
    if None in positions:
        by_text = {str(name): position for position, name in enumerate(names)}
        positions = [by_text.get(str(label)) if found is None else found for label, found in zip(labels, positions)]
    if None in positions:
        error = unknown(names.kind, labels[positions.index(None)], names)
        naming = f"Name the model's {names.kind}s with {names.kind}s=. " * (names == range(len(names)))
        raise ModelError(f"A Series or DataFrame is matched by its labels. {error} {naming}{_BY_POSITION}")
    return np.array(positions, np.int64)


def _order(index: Any, names: Names) -> Ints:
    """The place of each name among the labels."""
    positions = _positions(index, names)
    counts = np.bincount(positions, minlength=len(names))
    for bad in np.flatnonzero(counts != 1)[:1]:
        raise ModelError(
            f"A Series or DataFrame has {counts[bad] or 'no'} labels for {names.kind} {quoted(names[bad])} on one "
            f"axis. Give each {names.kind} once; reindex(..., fill_value=0) adds those that are missing."
        )
    return np.argsort(positions)


def is_partial(values: Any, names: Names) -> bool:
    """Whether this is a Series with labels of its own, and fewer of them than there are names."""
    return has_labels(values) and values.ndim == 1 and len(values) < len(names)


def as_mapping(series: Any, names: Names) -> dict[Any, Any]:
    """A Series as ``{name: value}``."""
    _require_no_repeats(series.index)
    return dict(zip(map(names.__getitem__, _positions(series.index, names).tolist()), series.tolist()))


def is_stacked(values: Any, states: Names) -> bool:
    """Whether this is a Series labelled by ``(state, action)``, as opposed to by states that are tuples."""
    two_levels = is_pandas(values) and values.ndim == 1 and values.index.nlevels == 2
    return two_levels and not any(label in states for label in values.index)


def unstacked(index: Any, values: Floats, states: Names, actions: Names) -> Floats:
    """Values labelled by ``(state, action)`` as a matrix, with NaN for the pairs that have none."""
    _require_no_repeats(index)
    if [str(name).casefold() for name in index.names] == ["action", "state"]:
        index = index.swaplevel()
    places = []
    for level, names in enumerate((states, actions)):
        codes, labels = index.get_level_values(level).factorize(use_na_sentinel=False)
        by_position = len(labels) == len(names) and not _is_named(labels, names)
        places.append(codes if by_position else _positions(labels, names)[codes])
    matrix = np.full((len(states), len(actions)), np.nan)
    matrix[tuple(places)] = values
    return matrix


def _require_no_repeats(index: Any) -> None:
    for label in index[index.duplicated()][:1]:
        raise ModelError(f"A Series has the label {quoted(label)} more than once. Give each label once.")


def listed_by_action(matrices: Any, actions: Names, rows: Names, columns: Names) -> list[Any]:
    """A list of matrices, or ``{action: matrix}``, as a list in the order of the actions, each matched by name."""
    if isinstance(matrices, Mapping):
        given = np.bincount(actions.indices(matrices), minlength=len(actions))
        if not given.all():
            raise ModelError(f"There is no matrix for action {quoted(actions[given.argmin()])}. Give one for each.")
        matrices = [matrices[action] for action in actions]
    return [aligned_matrix(matrix, rows, columns) for matrix in matrices]


def labels_of_rows(*columns: Any) -> Any:
    """The index of the first Series among these, or ``None``."""
    return next((column.index for column in columns if is_pandas(column)), None)


def aligned_rows(values: Any, pairs: Pairs | None, row_labels: Any) -> Any:
    """A pandas object with a row for each of ``pairs``, in their order. Anything else is left as it is.

    Its labels may be ``row_labels``, which other arguments gave to the same rows; the pairs; or their states.
    """
    if not is_pandas(values) or not is_labelled(values.index):
        return values
    if (order := row_order(values.index, pairs, row_labels)) is not None:
        return values.take(order)
    if values.index.dtype.kind in "iu" and values.index.is_monotonic_increasing and row_labels is None:
        return values  # row numbers, with gaps where a filter dropped some
    raise ModelError(
        f"A Series or DataFrame with a row for each pair has labels such as {quoted(values.index[0])}, which do not "
        f"match the rows. Label it by (state, action), or like the other arguments. {_BY_POSITION}"
    )


def row_order(index: Any, pairs: Pairs | None, row_labels: Any) -> Ints | None:
    """The place of each row among these labels, if they name the rows in one of the ways of `aligned_rows`."""
    if row_labels is not None and index.equals(row_labels):
        return np.arange(len(index))
    labels = index.tolist()
    order = None if row_labels is None else _permutation(labels, row_labels.tolist())
    if order is None and pairs is not None:
        order = _permutation(labels, list(pairs))
        if order is None:
            order = _permutation(labels, [state for state, _ in pairs])
    return order


def _permutation(labels: Sequence[Any], wanted: Sequence[Any]) -> Ints | None:
    if labels == wanted:
        return np.arange(len(labels))
    places = {label: place for place, label in enumerate(labels)}
    if len(places) == len(labels) == len(wanted) and places.keys() == set(wanted):
        return np.array([places[label] for label in wanted])
    return None
