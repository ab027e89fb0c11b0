"""Turns a draft whose entries are rates into its jump chain, and its metrics into amounts for each decision."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, frozen
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model.by_state import ROW_TOLERANCE
from lpmdp.model.draft import Draft, Structure, csr, row_sums, starts
from lpmdp.model.metrics import ByOutcome, Earnings, Metric
from lpmdp.model.names import quoted
from lpmdp.model.rates import TIME, ContinuousTime
from lpmdp.pickling import ReadOnlyMapping

_SLOWEST, _FASTEST = 1e-100, 1e100  # so that no product or ratio of two rates or durations overflows


def jump_chain(draft: Draft, terminal: Mask) -> Draft:
    """The draft with each row divided by its total rate. A row that has none gets a loop, which pays nothing."""
    matrix, pairs = draft.matrix, draft.pairs
    if draft.ends is not None:
        raise ModelError("With rates, an episode ends only in a terminal state. Lead the events that end it to one.")
    row = np.arange(len(pairs)).repeat(np.diff(matrix.indptr))
    in_use = ~terminal[pairs.state] & (True if draft.removed is None else ~draft.removed)
    given = np.where(in_use[row], matrix.data, 0.0)
    diagonal = (given < 0) & (matrix.indices == pairs.state[row])
    rates = np.where(diagonal, 0.0, given)
    if not (valid := (rates >= 0) & (rates < np.inf)).all():
        entry = int(valid.argmin())
        raise ModelError(
            f"{_place(draft, row[entry])} leads to {quoted(pairs.states[matrix.indices[entry]])} at the rate "
            f"{rates[entry]:.10g}. Give a finite rate that is not negative."
        )
    totals = row_sums(rates, matrix.indptr)
    _require_generator(draft, totals, row_sums(np.where(diagonal, -given, 0.0), matrix.indptr))
    require_moderate(draft, totals)
    idle = totals == 0
    places, probabilities = matrix.indptr[:-1][idle], rates / np.where(idle, 1, totals)[row]
    looped = np.insert(probabilities, places, 1), np.insert(matrix.indices, places, pairs.state[idle])
    chain = csr(*looped, matrix.indptr + starts(idle), matrix.shape[1])
    metrics = {name: _with_loops(values, places, idle) for name, values in draft.metrics.items()}
    return replace(draft, matrix=chain, metrics=metrics, has_rates=False, total_rates=totals)


def require_moderate(draft: Draft, totals: Floats) -> None:
    if (extreme := (totals != 0) & ~((totals >= _SLOWEST) & (totals <= _FASTEST))).any():
        raise ModelError(
            f"{_place(draft, extreme.argmax())} has a total rate of {totals[extreme][0]:.3g}. Choose a unit of time "
            f"in which it lies between {_SLOWEST:g} and {_FASTEST:g}."
        )


def per_decision(
    structure: Structure, lumps: Mapping[str, Metric], accruals: Mapping[str, Metric]
) -> tuple[Structure, dict[str, Metric]]:
    """The structure that keeps these lump sums and amounts per unit of time, and the metrics that they add up to."""
    if TIME in lumps or TIME in accruals:
        raise ModelError(f"A model with rates has its own metric {TIME!r}. Give yours another name.")
    if any(metric.by_pair.ndim > 1 for metric in (*lumps.values(), *accruals.values())):
        raise no_periods()
    assert structure.continuous_time is not None
    clock = Metric((~structure.terminal[structure.pairs.state]).astype(float))
    parts = ({name: frozen(m.by_pair) for name, m in kind.items()} for kind in (lumps, {**accruals, TIME: clock}))
    time = ContinuousTime(structure.continuous_time.rates, *map(ReadOnlyMapping, parts))
    metrics = {}
    for name in dict.fromkeys([*time.lumps, *time.accruals]):
        metrics[name] = Metric(time.per_decision(name), lumps[name].by_outcome if name in lumps else None)
        if not np.isfinite(metrics[name].by_pair).all():
            raise ModelError(f"The metric {name!r} passes the range of float64 between two events. Scale it down.")
    return replace(structure, continuous_time=time), metrics


def by_kind(metrics: Mapping[str, Metric]) -> tuple[dict[str, Metric], dict[str, Metric]]:
    """Those that are lump sums, and those that accrue."""
    lumps = {name: metric for name, metric in metrics.items() if metric.by_event}
    return lumps, {name: metric for name, metric in metrics.items() if name not in lumps}


def no_periods() -> UnsupportedError:
    return UnsupportedError(
        "A model with rates has no periods. Make the season a variable that changes at some rate, or give "
        "probabilities for steps of one length."
    )


def _require_generator(draft: Draft, totals: Floats, diagonal: Floats) -> None:
    """Raises unless each negative entry on the diagonal cancels the rest of its row."""
    if (wrong := (diagonal > 0) & ~(np.abs(diagonal - totals) <= ROW_TOLERANCE * totals)).any():
        row = int(wrong.argmax())
        raise ModelError(
            f"{_place(draft, row)} keeps its state at the negative rate {-diagonal[row]:.10g}, and its other rates sum "
            f"to {totals[row]:.10g}. Only a generator's diagonal may be negative, and then each row sums to 0. Correct "
            "that rate or set it to 0, or transpose the matrix if its columns sum to 0."
        )


def _with_loops(metric: Any, places: Ints, idle: Mask) -> Any:
    if isinstance(metric, ByOutcome):
        return replace(metric, entries=np.insert(metric.entries, places, 0))
    return replace(metric, rows=np.where(idle, 0, metric.rows)) if isinstance(metric, Earnings) else metric


def _place(draft: Draft, row: Any) -> str:
    source = draft.locate_row and draft.locate_row(int(row))
    text = draft.pairs.mention(int(row)) + (f" (from {source})" if source else "")
    return text[0].upper() + text[1:]
