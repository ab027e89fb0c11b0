"""Projects an interior-point solver's flow onto the rows that bind.

Such a flow meets its equations only to about 1e-8, and has no exact zeros. Entries below a threshold are set to 0, and
the rest take the weighted least-squares correction ``x + X A' (A X A')^-1 (b - A x)`` with ``X = diag(x)``, which keeps
zeros at 0. The results are only candidates, and the caller checks each on the model.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.lp.statement import Statement

# Shares of the largest flow below which an entry may be only the solver's distance from 0. Each is tried in turn.
_THRESHOLDS = (0.0, 1e-10, 1e-8, 1e-6)
_RIDGE = 1e-13  # added to the scaled normal equations, whose rows may be dependent
_BINDING = 1e-7  # a row binds if its slack is within this share of the size of its terms


def projected(statement: Statement, flow: Floats) -> Iterator[Floats]:
    """Yields the flow as it is, and then its projection for each threshold."""
    flow = np.maximum(flow, 0)
    yield flow
    sizes = abs(statement.matrix) @ flow + np.abs(statement.right)
    binding = statement.sides * (statement.matrix @ flow - statement.right) >= -_BINDING * sizes
    matrix, right = statement.matrix.tocsr()[binding], statement.right[binding]
    for threshold in _THRESHOLDS:
        kept = np.where(flow > threshold * flow.max(), flow, 0)
        for _ in range(2):
            gram = matrix @ sp.diags_array(kept) @ matrix.T
            scale = sp.diags_array(1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1)))
            system = scale @ gram @ scale + _RIDGE * sp.eye_array(len(right))
            shift = monitor.interruptible(partial(spsolve, system.tocsc(), scale @ (right - matrix @ kept)))
            kept = kept * np.maximum(1 + matrix.T @ (scale @ shift), 0)
        yield kept
