"""Turns batches of outcomes into a draft: a plain list of them, or a finished model that never holds them all."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.model.by_state import ROUNDING
from lpmdp.model.draft import Draft, Structure, csr, row_sums, starts
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.listed import draft_from_outcomes
from lpmdp.model.metrics import Metric
from lpmdp.model.names import Pairs
from lpmdp.model.outcomes import Outcomes
from lpmdp.model.packed import Block, Packed
from lpmdp.model.row_store import RowStore
from lpmdp.model.stepping import Batch

_TYPICAL = 16  # pairs by which a batch's outcomes are put in order


def listed_draft(pairs: Pairs, batches: Iterable[Batch]) -> Draft:
    """The draft with an entry for each outcome."""

    def flat(blocks: Iterable[NDArray[Any]], dtype: Any) -> Any:
        return np.concatenate([block.T.ravel() for block in blocks], dtype=dtype)

    parts = list(batches)
    counts = np.concatenate([np.full(part.probability.shape[1], len(part.probability)) for part in parts])
    metrics = {
        name: flat((part.metrics.get(name, 0 * part.probability) for part in parts), float)
        for name in dict.fromkeys(name for part in parts for name in part.metrics)
    }
    arrays = flat((part.next_state for part in parts), np.int32), flat((part.probability for part in parts), float)
    return draft_from_outcomes(pairs, Outcomes(starts(counts), *arrays, None, metrics))


def merged(batch: Batch, n_states: int) -> Sparse:
    """The batch's rows of transitions, as `Dynamics` has them."""
    count, size = batch.probability.shape
    # Outcomes mostly lead to states in the same order for all pairs, and then no row needs sorting.
    order = batch.next_state[:, :: 1 + size // _TYPICAL].sum(axis=1).argsort(kind="stable")
    data, columns = batch.probability[order].T.ravel(), batch.next_state[order].T.ravel()
    rows = csr(data, columns, np.arange(size + 1) * count, n_states)
    if not batch.all_possible:
        rows.eliminate_zeros()
    rows.sum_duplicates()
    sums = row_sums(rows.data, rows.indptr)
    if (rounded := np.abs(sums - 1) > ROUNDING).any():
        rows.data /= np.where(rounded, sums, 1).repeat(np.diff(rows.indptr))
    return rows


class _Paid(NamedTuple):
    """One metric in one batch. It has no block if all the outcomes of each pair pay the same."""

    means: Floats
    block: Block | None = None


class _Part(NamedTuple):
    """What is kept of one batch."""

    row_number: Ints
    counts: Ints
    probability: Block
    next_state: Block
    metrics: dict[str, _Paid]


def settled_draft(pairs: Pairs, terminal: Mask, batches: Iterable[Batch], store: RowStore) -> Draft:
    """The draft of a finished structure, whose outcomes are packed. The terminal states have none of the ``pairs``."""
    parts = [_kept(batch, store, len(terminal)) for batch in batches]
    ended = np.flatnonzero(terminal)
    places = pairs.state.searchsorted(ended)

    def joined(arrays: Iterable[NDArray[Any]], at_the_end: Any = 0) -> NDArray[Any]:
        whole = np.concatenate(list(arrays))
        return np.insert(whole, places, at_the_end) if len(ended) else whole

    pairs = Pairs(pairs.states, pairs.actions, joined([pairs.state], ended), joined([pairs.action]))
    dynamics = _dynamics(store.matrix(), joined((part.row_number for part in parts), store.n_rows), pairs, terminal)
    offsets, chances = starts(joined(part.counts for part in parts)), [part.probability for part in parts]

    def packed(blocks: Iterable[Block], dtype: Any = float) -> Any:
        return Packed(list(blocks), chances, int(offsets[-1]), dtype)

    metrics = {}
    for name in dict.fromkeys(name for part in parts for name in part.metrics):
        paid = [part.metrics.pop(name, _Paid(np.zeros(len(part.counts)))) for part in parts]
        differs = any(own.block for own in paid)
        by_outcome = packed(own.block or Block.of(own.means[None]) for own in paid) if differs else None
        metrics[name] = Metric(joined(own.means for own in paid), by_outcome)
    outcomes = None
    if any(metric.by_outcome is not None for metric in metrics.values()):
        outcomes = Outcomes(offsets, packed((part.next_state for part in parts), np.int32), packed(chances))
    return Draft(dynamics.stored, pairs, metrics, structure=Structure(pairs, dynamics, terminal, None, outcomes))


def _kept(batch: Batch, store: RowStore, n_states: int) -> _Part:
    count, size = batch.probability.shape
    counts = np.full(size, count, np.int32) if batch.all_possible else batch.possible.sum(axis=0, dtype=np.int32)
    metrics = {name: _paid(batch, amounts) for name, amounts in batch.metrics.items()}
    return _Part(
        store.add(merged(batch, n_states)), counts, Block.of(batch.probability), Block.of(batch.next_state), metrics
    )


def _paid(batch: Batch, amounts: NDArray[Any]) -> _Paid:
    """As in `averaged`, the mean is exactly the amount where all outcomes pay the same."""
    if not batch.all_possible:
        amounts = np.where(batch.possible, amounts, np.take_along_axis(amounts, batch.first_possible, axis=0))
    lowest, highest = amounts.min(axis=0), amounts.max(axis=0)
    if (lowest == highest).all():
        return _Paid(lowest.astype(float))
    with np.errstate(all="ignore"):  # what is not finite is reported by name later
        means = np.einsum("ij,ij->j", batch.probability, amounts)
    return _Paid(means.clip(lowest, highest), Block.of(amounts))


def _dynamics(rows: Sparse, row_number: Ints, pairs: Pairs, terminal: Mask) -> Dynamics:
    """The number after the last of the ``rows`` stands for an empty one."""
    offsets, ended = starts(np.bincount(pairs.state)), terminal[pairs.state]
    termination = ended.astype(float) if terminal.any() else None
    rows = csr(rows.data, rows.indices, np.append(rows.indptr, rows.nnz), len(terminal))
    shared = Dynamics(rows, offsets, termination, row_number=row_number)
    if rows.shape[0] > np.count_nonzero(~ended) and (np.diff(row_number[~ended]) == 1).all():  # none is shared
        return Dynamics(csr(rows.data, rows.indices, starts(shared.widths()), len(terminal)), offsets, termination)
    return shared if shared.saves_half else Dynamics(shared.matrix, offsets, termination)
