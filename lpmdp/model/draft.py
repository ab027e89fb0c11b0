"""What every constructor and reader produces, and the checks that turn it into a model's dynamics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse, frozen, read_only
from lpmdp.errors import ModelError
from lpmdp.model.by_state import ROUNDING, ROW_TOLERANCE
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.names import Pairs, nearest, quoted
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.rates import ContinuousTime
from lpmdp.model.row_faults import negative_entry, require_not_transposed, require_supported, transposition, wrong_sums

MAX_INDEX = 2**31 - 1  # of states, pairs and transitions: indices take 32 bits
Normalize = bool | Literal["rows"]  # "rows" divides even those of a matrix that looks transposed


@dataclass
class Draft:
    """A model as it was given: unchecked, with its rows in any order.

    Attributes
    ----------
    matrix
        CSR with a row for each of ``pairs``, repeats and zeros allowed. The model takes it over and may change it.
    ends
        Which entries of ``matrix`` end the episode wherever they arrive.
    removed
        Which rows have a reward of minus infinity, and so are no part of the model.
    by_outcome
        Whether a metric has a value for each entry of ``matrix``, so that repeated entries must be kept apart.
    by_row, row_labels
        Whether the user knows these rows, and so may give a metric with one entry for each; and their pandas index.
    action_axis
        Which axis of a three-dimensional metric is the action, if that is known.
    locate_row, locate_state
        Where in a file or table a row begins, or a state is first mentioned, such as ``"line 7"``.
    structure
        The checked transitions, if the builder has made them already. It knew the terminal states.
    has_rates
        Whether the entries of ``matrix`` are rates.
    total_rates, accruals
        In continuous time, each row's total rate once ``matrix`` has probabilities, and metrics per unit of time.
    counts, support, bounds
        As in `Structure`, with the rows of ``matrix``.
    """

    matrix: Sparse
    pairs: Pairs
    metrics: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Any] = field(default_factory=dict)
    start: Any = None
    terminal: Mask | None = None
    ends: Mask | None = None
    removed: Mask | None = None
    discount: float | None = None
    by_outcome: bool = False
    by_row: bool = False
    row_labels: Any = None
    action_axis: int | None = None
    locate_row: Callable[[int], str] | None = None
    locate_state: Callable[[int], str] | None = None
    structure: "Structure | None" = None
    has_rates: bool = False
    total_rates: Floats | None = None
    accruals: Mapping[str, Any] = field(default_factory=dict)
    counts: Sparse | None = None
    support: Sparse | None = None
    bounds: tuple[Sparse, Sparse] | None = None


@dataclass(frozen=True)
class Structure:
    """Checked transitions, sorted by state and action.

    Attributes
    ----------
    outcomes
        Kept only for metrics by outcome. Its arrays may be `Packed`, so read them through `all_outcomes`.
    source, outcome_source
        Each pair's row in the draft, if they differ; and each outcome's entry there, for metrics by outcome.
    counts, support, bounds
        What the transitions were estimated from, and their lower and upper bounds. All are shaped like them.
    """

    pairs: Pairs
    dynamics: Dynamics
    terminal: Mask
    endings: Sparse | None
    outcomes: Outcomes | None = None
    source: Ints | None = None
    outcome_source: Ints | None = None
    continuous_time: ContinuousTime | None = None
    counts: Sparse | None = None
    support: Sparse | None = None
    bounds: tuple[Sparse, Sparse] | None = None

    def all_outcomes(self) -> Outcomes:
        """Those that are kept, or else one for each transition."""
        return Outcomes.of(self.dynamics.matrix, self.endings) if self.outcomes is None else self.outcomes.unpacked()


def csr(data: Floats, columns: Ints, indptr: Ints, n_columns: int) -> Sparse:
    """A matrix on these arrays, with 32-bit indices."""
    if max(len(data), len(indptr), n_columns) > MAX_INDEX:
        raise ModelError(f"A model holds at most {MAX_INDEX:,} states, pairs and transitions. Make this one smaller.")
    arrays = data, columns.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    return sp.csr_array(arrays, shape=(len(indptr) - 1, n_columns))


def starts(counts: Ints | Mask) -> Ints:
    """Where each run of these lengths begins, and where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def row_sums(data: Floats, indptr: Ints) -> Floats:
    """The sum of each row, added pairwise so that long rows stay accurate."""
    filled = indptr[1:] > indptr[:-1]
    with np.errstate(over="ignore", invalid="ignore"):  # the caller reports sums that are not finite
        if filled.all():
            return np.add.reduceat(data, indptr[:-1])
        sums = np.zeros(len(filled))
        sums[filled] = np.add.reduceat(data, indptr[:-1][filled])
    return sums


def normalized(matrix: Sparse) -> Sparse:
    """The matrix with each row divided by its sum. A row that no such division would mend stays as it is."""
    sums = row_sums(matrix.data, matrix.indptr)
    mendable = np.isfinite(sums) & (sums > 0) & (row_sums(matrix.data < 0, matrix.indptr) == 0)
    data = matrix.data / np.where(mendable, sums, 1).repeat(np.diff(matrix.indptr))
    return csr(data, matrix.indices, matrix.indptr, matrix.shape[1])


def checked_normalize(given: Any) -> Normalize:
    """The option as the user gave it. Any text is true, so ``"columns"`` would otherwise divide the rows."""
    if not isinstance(given, str):
        return bool(given)
    if given != "rows":
        raise ModelError(f"`normalize` is {quoted(given)}. Give True, False or 'rows'.")
    return "rows"


def settle(draft: Draft, terminal: Mask, normalize: Normalize = False) -> Structure:
    """Sorts and checks the draft's rows, and empties those of terminal states."""
    if draft.structure is not None:
        return draft.structure
    if normalize:
        if normalize != "rows":
            in_use = ~terminal[draft.pairs.state] & (True if draft.removed is None else ~draft.removed)
            require_not_transposed(draft.matrix, draft.pairs, draft.action_axis, in_use)
        draft = replace(draft, matrix=normalized(draft.matrix))
    pairs, offsets, source = _sorted(draft, terminal)

    def mention(row: int) -> str:
        place = draft.locate_row and draft.locate_row(row if source is None else int(source[row]))
        return pairs.mention(row) + (f" (from {place})" if place else "")

    ended = terminal[pairs.state] if terminal.any() else None
    outcomes, outcome_source, endings = None, None, None
    if draft.by_outcome or draft.ends is not None:
        outcomes, outcome_source = _outcomes(draft, source, ended, terminal)
        matrix, endings = _matrices(outcomes, draft.matrix.shape[1])
    else:
        matrix = _rows(draft.matrix, source, ended)
    matrix = _tidy(matrix, pairs, mention)
    endings = None if endings is None else _tidy(endings, pairs, mention)
    sums = row_sums(matrix.data, matrix.indptr)
    if endings is not None:
        sums += row_sums(endings.data, endings.indptr)
    if ended is not None:
        sums[ended] = 1
    miss = np.abs(sums - 1)
    if (worst := miss.max()) > ROW_TOLERANCE + ROUNDING:
        bad = np.flatnonzero(miss > ROW_TOLERANCE + ROUNDING)
        cause = transposition(draft.matrix, draft.pairs, draft.action_axis, draft.pairs.action == pairs.action[bad[0]])
        raise wrong_sums(matrix, bad, sums, mention, cause)
    if worst > ROUNDING:
        sums[miss <= ROUNDING] = 1
        for part in [matrix] if endings is None else [matrix, endings]:
            part.data /= np.repeat(sums, np.diff(part.indptr))
    termination = None if ended is None else ended.astype(float)
    if endings is not None:
        termination = row_sums(read_only(endings).data, endings.indptr) + (0 if termination is None else termination)
    dynamics = Dynamics(read_only(matrix), frozen(offsets), None if termination is None else frozen(termination))
    if not draft.by_outcome or _same_as_entries(outcomes, matrix):
        outcomes = None
    time = None
    if draft.total_rates is not None:
        rates = draft.total_rates if source is None else draft.total_rates[source]
        time = ContinuousTime(frozen(np.where(terminal[pairs.state], 0.0, rates)))

    def carried(given: Sparse | None) -> Sparse | None:
        if given is None:
            return None
        rows = _rows(given, source, ended)
        return _tidy(csr(rows.data, rows.indices, rows.indptr, rows.shape[1]), pairs, mention)

    counts, support = carried(draft.counts), carried(draft.support)
    if counts is not None and support is not None:
        require_supported(counts, support, pairs, mention)
    bounds = draft.bounds and (carried(draft.bounds[0]), carried(draft.bounds[1]))
    return Structure(
        pairs, dynamics, frozen(terminal), endings, outcomes, source, outcome_source, time, counts, support, bounds
    )


def _sorted(draft: Draft, terminal: Mask) -> tuple[Pairs, Ints, Ints | None]:
    """The pairs in order, with one more for each terminal state that has none; its source is row 0."""
    given = draft.pairs
    states, actions = given.states, given.actions
    if not len(given):
        raise ModelError("The model has no transitions. Give at least one state an action.")
    state, action = given.state.astype(np.int32), given.action.astype(np.int32)
    rows = np.flatnonzero(~draft.removed) if draft.removed is not None and draft.removed.any() else None
    if rows is not None:
        state, action = state[rows], action[rows]
    counts = np.bincount(state, minlength=len(states))
    if rows is not None and not counts.all():
        rows = np.append(rows, np.full(np.count_nonzero(counts == 0), len(given)))
    idle = np.flatnonzero(counts == 0)
    if len(idle):
        if len(stuck := idle[~terminal[idle]]):
            raise _no_action(draft, stuck)
        state, action = np.append(state, idle.astype(np.int32)), np.append(action, np.zeros(len(idle), np.int32))
        counts[idle] = 1
    same, source = state[1:] == state[:-1], rows
    if len(idle) or not ((state[1:] > state[:-1]) | (same & (action[1:] > action[:-1]))).all():
        key = state.astype(np.int64) * len(actions) + action
        source = np.argsort(key, kind="stable")
        state, action, repeats = state[source], action[source], np.flatnonzero(np.diff(key[source]) == 0)
        source = source if rows is None else rows[source]
        if len(repeats):
            first, second = source[repeats[0] : repeats[0] + 2]
            raise ModelError(f"Rows {first} and {second} are both {given.mention(first)}. Give each pair one row.")
        source[source >= len(given)] = 0
    return Pairs(states, actions, frozen(state), frozen(action)), starts(counts), source


def _no_action(draft: Draft, stuck: Ints) -> ModelError:
    states, place, guess = draft.pairs.states, "", []
    if draft.counts is None and stuck[0] in draft.pairs.state:
        return ModelError(
            f"Every reward of state {quoted(states[stuck[0]])} is -inf, which removes all its actions. Give one of "
            "them a finite reward, or list the state in `terminal` if the episode ends there."
        )
    if draft.locate_state:  # in a table, a misspelt next state looks like a state with no action
        place = f" (see {draft.locate_state(int(stuck[0]))})"
        if isinstance(states[stuck[0]], str):
            guess = nearest(states[stuck[0]], map(states.__getitem__, np.setdiff1d(draft.pairs.state, stuck).tolist()))
    where = f"state {states.mention(stuck)}{place}. " + "".join(f"Did you mean {quoted(name)}? " for name in guess)
    if draft.counts is not None:
        return ModelError(
            f"The log never leaves {where}List it in `terminal` if the episode ends there, or if nothing after it is "
            "to count. Or else add rows that leave it."
        )
    return ModelError(
        f"No action is available in {where}Give every state an action, or list those where the episode ends in "
        "`terminal`."
    )


def _rows(matrix: Sparse, source: Ints | None, ended: Mask | None) -> Sparse:
    """The rows in their final order, with nothing in those that have ended."""
    if source is not None:
        matrix = matrix[source]
    if ended is None:
        return matrix if source is None else csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])
    counts = np.diff(matrix.indptr)
    kept = np.repeat(~ended, counts)
    return csr(matrix.data[kept], matrix.indices[kept], starts(counts * ~ended), matrix.shape[1])


def _outcomes(draft: Draft, source: Ints | None, ended: Mask | None, terminal: Mask) -> tuple[Outcomes, Ints]:
    """The entries of `_rows`, with repeats kept apart, and the place of each in the draft."""
    given = draft.matrix
    places = np.arange(len(given.data), dtype=np.int32)
    rows = _rows(sp.csr_array((places, given.indices, given.indptr), given.shape), source, ended)
    places, probability = rows.data, given.data[rows.data]
    sums = row_sums(probability, rows.indptr)
    miss = np.abs(sums - 1)
    if (rounded := (miss > ROUNDING) & (miss <= ROW_TOLERANCE + ROUNDING)).any():  # `settle` refuses the others
        probability /= np.where(rounded, sums, 1).repeat(np.diff(rows.indptr))
    # An ending that arrives in a terminal state is an ordinary transition.
    ends = None if draft.ends is None else draft.ends[places] & ~terminal[rows.indices]
    return Outcomes(rows.indptr, rows.indices, probability, ends if ends is not None and ends.any() else None), places


def _matrices(outcomes: Outcomes, n_states: int) -> tuple[Sparse, Sparse | None]:
    """New matrices of the outcomes that go on and of those that end the episode."""
    offsets, next_state, probability = outcomes.offsets, outcomes.next_state, outcomes.probability
    if outcomes.ends is None:
        return csr(probability.copy(), next_state.copy(), offsets.copy(), n_states), None
    going_on, ending = (
        csr(probability[kept], next_state[kept], starts(kept)[offsets], n_states)
        for kept in (~outcomes.ends, outcomes.ends)
    )
    return going_on, ending


def _same_as_entries(outcomes: Outcomes | None, matrix: Sparse) -> bool:
    return outcomes is not None and np.array_equal(outcomes.next_state, matrix.indices)


def _tidy(matrix: Sparse, pairs: Pairs, mention: Callable[[int], str]) -> Sparse:
    """Checks the entries, then sorts them, adds repeats and drops zeros."""
    least = matrix.data.min(initial=1.0)
    if not least >= 0:
        raise negative_entry(matrix, pairs, mention)
    matrix.sum_duplicates()
    if least == 0:
        matrix.eliminate_zeros()
    return matrix
