"""A draft from a flat list of outcomes, as tables, functions and environments give them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.model.draft import Draft, csr, starts
from lpmdp.model.metrics import ByOutcome, Earnings
from lpmdp.model.names import Names, Pairs
from lpmdp.model.outcomes import Outcomes


def draft_from_outcomes(pairs: Pairs, outcomes: Outcomes) -> Draft:
    """The draft takes over the arrays. Each of the outcomes' metrics has one value for each outcome."""
    outcomes = _possible(outcomes)
    matrix = csr(outcomes.probability, outcomes.next_state, outcomes.offsets, len(pairs.states))
    metrics = {name: _metric(outcomes, values) for name, values in outcomes.metrics.items()}
    ends = outcomes.ends if outcomes.ends is not None and outcomes.ends.any() else None
    by_outcome = any(isinstance(metric, ByOutcome) for metric in metrics.values())
    return Draft(matrix, pairs, metrics, ends=ends, by_outcome=by_outcome)


def _possible(outcomes: Outcomes) -> Outcomes:
    """Without the outcomes of probability 0, whatever they pay."""
    kept = outcomes.probability != 0
    if kept.all():
        return outcomes
    return Outcomes(
        starts(kept)[outcomes.offsets],
        outcomes.next_state[kept],
        outcomes.probability[kept],
        None if outcomes.ends is None else outcomes.ends[kept],
        {name: values[kept] for name, values in outcomes.metrics.items()},
    )


def _metric(outcomes: Outcomes, values: Floats) -> ByOutcome | Earnings:
    if outcomes.differ(values):
        return ByOutcome(values)
    firsts, filled = outcomes.offsets[:-1], np.diff(outcomes.offsets) > 0
    by_row = np.zeros(len(firsts))
    by_row[filled] = values[firsts[filled]]
    return Earnings(by_row)


def in_natural_order(kind: str, found: Sequence[Any], codes: Ints) -> tuple[Names, Ints]:
    """Distinct names, ascending if all are integers and else as found, with ``codes`` renumbered to match."""
    if not all(type(name) is int for name in found):
        return Names(kind, found), codes
    order = sorted(range(len(found)), key=found.__getitem__)
    ascending = [found[position] for position in order]
    span = range(ascending[0], ascending[-1] + 1) if found else range(0)
    return Names(kind, span if span.stop - span.start == len(found) else ascending), np.argsort(order)[codes]
