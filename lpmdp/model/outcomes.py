"""A draft from a flat list of outcomes, as tables, functions and environments give them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.model.draft import Draft, csr
from lpmdp.model.metrics import Earnings, averaged
from lpmdp.model.names import Names, Pairs


def draft_from_outcomes(
    pairs: Pairs,
    indptr: Ints,
    target: Ints,
    probability: Floats,
    metrics: Mapping[str, Floats],
    ends: Mask | None = None,
) -> Draft:
    """Pair ``i`` has the outcomes ``indptr[i]:indptr[i + 1]``, and those marked in ``ends`` end the episode."""

    def matrix(data: Floats) -> Any:
        return csr(data, target.astype(np.int32), indptr.astype(np.int32), len(pairs.states))

    means = {name: Earnings(averaged(values, probability, indptr)) for name, values in metrics.items()}
    if ends is None or not ends.any():
        return Draft(matrix(probability.copy()), pairs, means)
    endings = matrix(np.where(ends, probability, 0))
    return Draft(matrix(np.where(ends, 0, probability)), pairs, means, endings=endings)


def in_natural_order(kind: str, found: Sequence[Any], codes: Ints) -> tuple[Names, Ints]:
    """Distinct names, ascending if all are integers and else as found, with ``codes`` renumbered to match."""
    if not all(type(name) is int for name in found):
        return Names(kind, found), codes
    order = sorted(range(len(found)), key=found.__getitem__)
    ascending = [found[position] for position in order]
    span = range(ascending[0], ascending[-1] + 1) if found else range(0)
    return Names(kind, span if span.stop - span.start == len(found) else ascending), np.argsort(order)[codes]
