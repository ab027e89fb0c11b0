"""Why a row of transitions is not a distribution, and what would mend it."""

from collections.abc import Callable

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, Sparse, add_up
from lpmdp.errors import ModelError
from lpmdp.model.by_state import ROW_TOLERANCE, normalize_advice
from lpmdp.model.names import Pairs, quoted

_ROUNDED = 0.02  # the share by which a rounded column of a transposed matrix may miss its sum
_RATES = 1.5  # a sum from which the row is hardly a slip in probabilities
_FAR = 0.1  # rows that miss that sum by this share were not rounded


def negative_entry(matrix: Sparse, pairs: Pairs, mention: Callable[[int], str]) -> ModelError:
    """The error for the first entry that is negative or NaN."""
    bad = int((matrix.data >= 0).argmin())
    row, target = int(matrix.indptr.searchsorted(bad, "right")) - 1, matrix.indices[bad]
    arrival = quoted(pairs.states[target])
    fault = f"In {mention(row)}, the probability of moving to {arrival} is {matrix.data[bad]:.10g}."
    entries = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
    on_diagonal = target == pairs.state[row] and np.isfinite(entries).all()
    if on_diagonal and abs(entries.sum()) <= ROW_TOLERANCE * -matrix.data[bad]:
        return ModelError(f"{fault} The row sums to 0, as in a generator of rates. If it is one, give rates=True.")
    return ModelError(f"{fault} Give a number from 0 to 1.")


def row_advice(entries: Floats, total: float) -> str:
    """What else the entries of a row that misses 1 may be. Rates that were normalised would lose their time."""
    return normalize_advice(entries, total) + " If they are rates, give rates=True." * bool(total >= _RATES)


def wrong_sums(matrix: Sparse, bad: Ints, sums: Floats, mention: Callable[[int], str], cause: str | None) -> ModelError:
    """The error for the rows ``bad``, which do not sum to 1. ``cause`` is from `transposition`."""
    total, entries = sums[bad[0]], matrix.data[matrix.indptr[bad[0]] : matrix.indptr[bad[0] + 1]]
    remedy = "Make them sum to 1." + row_advice(entries, total)
    if cause:
        remedy = cause
    elif total == 0:
        remedy = "Remove the action, or list the state in `terminal` if the episode ends there."
    elif len(rest := bad[1:][np.abs(sums[bad[1:]] + total - 1) <= ROW_TOLERANCE]):
        remedy = f"The rest may be in {mention(rest[0])}; if so, spell the names alike."
    others = f" ({len(bad):,} pairs miss 1.)" if len(bad) > 1 else ""
    return ModelError(f"The probabilities of {mention(bad[0])} sum to {total:.10g}, not 1. {remedy}{others}")


def transposition(matrix: Sparse, pairs: Pairs, action_axis: int | None, suspects: Mask) -> str | None:
    """What to do if the matrix of some action, as it was given, is transposed. It may be rounded, or in percent.

    Only the rows ``suspects`` count as evidence against their action.
    """
    n_states, n_actions = matrix.shape[1], len(pairs.actions)
    action = pairs.action.repeat(np.diff(matrix.indptr))
    full = np.flatnonzero(np.bincount(action, minlength=n_actions) >= n_states)  # the others have an empty column
    place = np.full(n_actions, len(full))
    place[full] = np.arange(len(full))
    with np.errstate(all="ignore"):
        column_sums = add_up(place[action] * n_states + matrix.indices, matrix.data, (len(full) + 1) * n_states)
        row_sums = matrix.sum(axis=1)[suspects]
        for whole in (1, 100):
            columns = np.abs(column_sums.reshape(-1, n_states)[:-1] / whole - 1).max(axis=1)
            rows = np.zeros(n_actions)
            np.maximum.at(rows, pairs.action[suspects], np.abs(row_sums / whole - 1))
            exact = (columns <= ROW_TOLERANCE) & (rows[full] > ROW_TOLERANCE)
            for found in np.flatnonzero(exact | ((columns <= _ROUNDED) & (rows[full] > _FAR)))[:1]:
                in_doubt = action_axis in (0, -3) and len(pairs.states) == n_actions
                return (
                    f"The columns of the matrix of action {quoted(pairs.actions[full[found]])} sum to "
                    f"{'' if exact[found] else 'about '}{whole} instead, so it is transposed. Give a row for each "
                    "state and a column for each next state; in a table, swap those two headings."
                    + " But if it is one array P[s, s', a], as in MATLAB and R, give action_axis=2."
                    * in_doubt
                )
    return None


def require_not_transposed(matrix: Sparse, pairs: Pairs, action_axis: int | None, suspects: Mask) -> None:
    """Dividing the rows of a transposed matrix by their sums would make a valid model, but not the one meant."""
    if cause := transposition(matrix, pairs, action_axis, suspects):
        raise ModelError(
            f"The rows are not normalized. {cause} If the rows are right, and the columns have that sum by chance, "
            "give normalize='rows'."
        )


def require_supported(counts: Sparse, support: Sparse, pairs: Pairs, mention: Callable[[int], str]) -> None:
    """Raises if a transition was observed that is said to be impossible."""
    for row, target in zip(*(counts - counts.multiply(support)).nonzero()):
        raise ModelError(
            f"In the log, {mention(int(row))} leads to {quoted(pairs.states[target])}, but `support` lacks that "
            "transition. Add it there under the same names, or correct the log."
        )
