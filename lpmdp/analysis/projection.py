"""Mends a flow from an interior-point solver, which meets its equations only to about 1e-8 and has no exact zeros."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.lp.statement import Statement

_DUST = (0.0, 1e-10, 1e-8, 1e-6)  # shares of the largest flow that may be only the solver's distance from a bound
_NEAR = 1e-7


def projected(statement: Statement, flow: Floats) -> Iterator[Floats]:
    """The flow, and then with ever more dust swept out and the rest scaled to meet each row that binds."""
    flow = np.maximum(flow, 0)
    yield flow
    sizes = abs(statement.matrix) @ flow + np.abs(statement.right)
    binding = statement.sides * (statement.matrix @ flow - statement.right) >= -_NEAR * sizes
    matrix, right = statement.matrix[binding], statement.right[binding]
    for dust in _DUST:
        kept = np.where(flow > dust * flow.max(), flow, 0)
        for _ in range(2):
            gram = matrix @ sp.diags_array(kept) @ matrix.T
            scale = sp.diags_array(1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1)))
            system = scale @ gram @ scale + 1e-13 * sp.eye_array(len(right))  # rows may be dependent
            shift = monitor.interruptible(partial(spsolve, system.tocsc(), scale @ (right - matrix @ kept)))
            kept = kept * np.maximum(1 + matrix.T @ (scale @ shift), 0)
        yield kept
