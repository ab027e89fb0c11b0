"""The matrix ``A = I - discount * P`` of one policy, and its products with vectors in SciPy and on compiled kernels."""

from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Sparse
from lpmdp.backends.blocks import Blocks, run, split
from lpmdp.backends.views import Index, fixed, rows_of
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.orderings import Orderings
from lpmdp.linalg.products import ALL_ROWS, multiply, next_term, scatter


class SystemMatrix:
    """``I - discount * P``, with products in SciPy.

    Parameters
    ----------
    transitions
        ``P``, with a row for each state of this rank.
    stop
        The row sums of ``A``: one float, ``1 - discount``, if no state ends the episode. Solvers form the diagonal from
        it, which avoids the cancellation in ``1 - p``.
    model_orderings
        The orderings of the model whose policy this is.
    """

    def __init__(self, transitions: Sparse, discount: float, stop: Floats | float, model_orderings: Orderings):
        self.transitions, self.discount, self.stop = transitions, discount, stop
        self.model_orderings, self.comm = model_orderings, model_orderings.graph.comm

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        """``discount * P`` times a vector."""
        moved: Floats = (self._transpose if transposed else self.transitions) @ vector
        moved *= self.discount
        return moved

    def times(self, vector: Floats, transposed: bool = False) -> Floats:
        """``A`` times a vector."""
        return vector - self.step(vector, transposed)

    def next_term(self, term: Floats, total: Floats, transposed: bool) -> tuple[Floats, float, float]:
        """Adds a term of the Neumann series to the total, and returns the next with its least and greatest entry."""
        total += term
        following = self.step(term, transposed)
        return following, self.comm.min(following), self.comm.max(following)

    @cached_property
    def orderings(self) -> Orderings:
        """The model's orderings, or this policy's own if the model is too wide to search."""
        if self.comm.size > 1 or not self.model_orderings.wide:
            return self.model_orderings
        return Orderings(Graph.of_chain(self.transitions))

    @cached_property
    def rows(self) -> tuple[Index, Index, Floats]:
        """``P`` as kernels take it."""
        return rows_of(self.transitions)

    @cached_property
    def _transpose(self) -> Sparse:
        return self.transitions.T


class CompiledSystemMatrix(SystemMatrix):
    """The same on compiled kernels, all cores and all ranks."""

    def step(self, vector: Floats, transposed: bool = False) -> Floats:
        return self._product(vector, transposed, self.discount, 0.0)

    def times(self, vector: Floats, transposed: bool = False) -> Floats:
        return self._product(vector, transposed, -self.discount, 1.0)

    def next_term(self, term: Floats, total: Floats, transposed: bool) -> tuple[Floats, float, float]:
        if transposed:
            return super().next_term(term, total, transposed)
        comm, following = self.comm, np.empty(len(term))
        terms = *self.rows, self.discount, fixed(comm.extend(term)), total, following
        lows, highs = zip(*run(next_term, self._blocks, *terms))
        return following, -comm.max_scalar(-min(lows)), comm.max_scalar(max(highs))

    def _product(self, vector: Floats, transposed: bool, factor: float, identity_factor: float) -> Floats:
        """``identity_factor * vector + factor * P vector``."""
        if transposed:
            result = self.comm.pad(identity_factor * vector)
            scatter(*self.rows, ALL_ROWS, factor, fixed(vector), result)
            return self.comm.fold(result)
        result, vector = np.empty(len(vector)), self.comm.extend(vector)
        run(multiply, self._blocks, *self.rows, ALL_ROWS, factor, identity_factor, fixed(vector), result)
        return result

    @cached_property
    def _blocks(self) -> Blocks:
        return split(self.transitions.shape[0], self.transitions.nnz, self.transitions.indptr)
