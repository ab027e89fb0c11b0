"""The order in which to sweep a model's states, and what a factorisation in that order would cost."""

import numpy as np

from lpmdp.arrays import Ints, Sparse
from lpmdp.engine.graph import Graph
from lpmdp.model.dynamics import Dynamics

_SAMPLE = 2000


def sweep_order(dynamics: Dynamics) -> Ints | None:
    """Neighbours next to each other, and components after those that they lead to. ``None`` keeps the model's order."""
    n, matrix = dynamics.n_states, dynamics.matrix
    if matrix.nnz > 100 * n:
        # Wide rows cross the model in a few steps from any order, and reading them all would cost more than it saves.
        return None
    graph = Graph(dynamics)
    local = np.median(_jumps(matrix, matrix.indptr[dynamics.offsets], None)) <= n / 16
    order = None if local else graph.breadth_first()
    component = graph.components()
    if np.bincount(component).max() > n / 2:
        return order
    return np.argsort(component, kind="stable") if order is None else order[np.argsort(component[order], kind="stable")]


def factorisation_cost(matrix: Sparse, order: Ints | None) -> float:
    """Roughly how many products with a square matrix its sparse factorisation is worth.

    The band that holds most entries stands for a separator, whose dense factorisation dominates.
    """
    band = float(np.quantile(_jumps(matrix, matrix.indptr, order), 0.9))
    return 300 + band**3 / max(matrix.nnz, 1) / 4


def _jumps(matrix: Sparse, ends: Ints, order: Ints | None) -> Ints:
    """How far a sample of the transitions move in the order, given where each state's entries end."""
    if matrix.nnz == 0:
        return np.zeros(1, int)
    entries = np.random.default_rng(0).integers(matrix.nnz, size=_SAMPLE).astype(ends.dtype)
    sources, targets = ends.searchsorted(entries, side="right") - 1, matrix.indices[entries]
    if order is not None:
        rank = np.empty(len(order), np.intp)
        rank[order] = np.arange(len(order))
        sources, targets = rank[sources], rank[targets]
    jumps = np.abs(sources - targets)
    return jumps[jumps > 0] if jumps.any() else jumps
