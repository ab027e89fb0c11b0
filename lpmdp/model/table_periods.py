"""A table's ``period`` column, which gives each period its own rows.

A column of that name can also be a metric. It is one if the table is a whole model without it: if no pair is listed
under two periods, or the rows of each that is sum to 1 all together.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import ModelError
from lpmdp.model.by_state import ROUNDING, ROW_TOLERANCE
from lpmdp.model.cells import distinct
from lpmdp.model.columns import heading_key
from lpmdp.model.draft import Draft, csr
from lpmdp.model.headings import METRIC, MODEL_PERIOD, PERIOD
from lpmdp.model.metrics import ByOutcome, ByPeriod, Earnings
from lpmdp.model.names import Pairs, quoted
from lpmdp.model.periods import missing_period


def take_periods(
    cells: Mapping[str, Any],
    numbers: dict[str, Floats],
    rows: Pairs,
    chances: Floats,
    ended: Mask | None,
    place: Callable[[int], str],
) -> Ints | None:
    """Each row's period, if the table has periods. Their column is then taken out of ``numbers``.

    ``rows`` and ``chances`` have each row's pair and probability, and ``ended`` marks the rows of terminal states.
    """
    heading = MODEL_PERIOD if MODEL_PERIOD in cells else next((h for h in cells if heading_key(h) == PERIOD), None)
    if heading is None:
        return None
    codes, found = distinct(cells[heading])
    _, first, pair = np.unique(rows.state * len(rows.actions) + rows.action, return_index=True, return_inverse=True)
    if heading != MODEL_PERIOD:
        repeated = np.bincount(pair, codes != codes[first][pair]) > 0
        whole = np.abs(np.bincount(pair, chances) - 1) <= ROW_TOLERANCE + ROUNDING
        if not (repeated & ~whole & (True if ended is None else ~ended[first])).any():
            return None
    advice = f" If the column is a metric, rename it {METRIC + PERIOD!r}."
    period = numbers.pop(heading, np.full(len(codes), -1.0))
    blank = np.array([cell is None for cell in found])[codes]
    for row in np.flatnonzero(blank | (period < 0) | (period != period.round()))[:1].tolist():
        cell = "blank" if blank[row] else quoted(found[codes[row]])
        raise ModelError(f"In {place(row)}, the period is {cell}. Give a whole number, counting from 0.{advice}")
    _require_every_period(period, pair, lambda k: f"{rows.mention(first[k])} (see {place(first[k])})", advice)
    return period.astype(np.int64)


def _require_every_period(period: Floats, pair: Ints, mention: Callable[[int], str], advice: str) -> None:
    listed, code = np.unique(period, return_inverse=True)
    for gap in np.flatnonzero(listed != np.arange(len(listed)))[:1].tolist():
        raise ModelError(
            f"Period {gap} is missing for {mention(0)}, and for all others: the next is {listed[gap]:.15g}. Number the "
            f"periods from 0, with no gaps.{advice}"
        )
    owner, present = np.divmod(np.unique(pair * len(listed) + code), len(listed))
    for short in np.flatnonzero(np.bincount(owner) < len(listed))[:1].tolist():
        absent = np.setdiff1d(np.arange(len(listed)), present[owner == short])
        raise missing_period(int(absent[0]), mention(short), advice)


def split_by_period(draft: Draft, periods: int) -> ByPeriod:
    """A draft for each period, from one that lists the same pairs once for each, period after period."""
    matrix, n_pairs, locate = draft.matrix, len(draft.pairs) // periods, draft.locate_row
    pairs = Pairs(draft.pairs.states, draft.pairs.actions, draft.pairs.state[:n_pairs], draft.pairs.action[:n_pairs])

    def part(period: int) -> Draft:
        rows, indptr = slice(period * n_pairs, (period + 1) * n_pairs), matrix.indptr[period * n_pairs :][: n_pairs + 1]
        entries = slice(indptr[0], indptr[-1])

        def metric(whole: Earnings | ByOutcome) -> Earnings | ByOutcome:
            arrival = None if whole.states is None else whole.states.reshape(periods, -1)[period]
            if isinstance(whole, Earnings):
                return Earnings(whole.rows[rows], arrival)
            return ByOutcome(whole.entries[entries], arrival)

        return replace(
            draft,
            matrix=csr(
                matrix.data[entries].copy(), matrix.indices[entries].copy(), indptr - indptr[0], matrix.shape[1]
            ),
            pairs=pairs,
            metrics={name: metric(whole) for name, whole in draft.metrics.items()},
            ends=None if draft.ends is None else draft.ends[entries],
            locate_row=locate and (lambda row: locate(rows.start + row)),
        )

    return ByPeriod(tuple(map(part, range(periods))))
