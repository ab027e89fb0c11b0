"""Iterative aggregation and disaggregation, for a chain that is nearly completely decomposable.

Such a chain circles quickly within small blocks of states and seldom leaves them, as when some rates are a million
times the others. Sweeps then see only the quick moves. But the chain between the blocks, with each one's states
weighted by their visits, is an ordinary one. A round solves that chain, and then each block alone (Koury, McAllister
and Stewart). It leaves about as much of the error as the chance of leaving a block before mixing within it, and serves
BiCGSTAB as a preconditioner.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse, add_up, renumbered
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.bicgstab import bicgstab
from lpmdp.linalg.orderings import Orderings
from lpmdp.linalg.solver import Attempt, Budget
from lpmdp.linalg.sparse_lu import Factors
from lpmdp.linalg.system_matrix import SystemMatrix
from lpmdp.tolerances import UNDERFLOW

Solve = Callable[[Floats, float, bool], Floats]
"""Takes a right-hand side, the reduction of its residual, and whether the system is transposed."""
SolverFor = Callable[[SystemMatrix], Solve]

_RARE = 0.05  # of the chance of the likeliest move from the same state
_LARGEST_BLOCK = 1000  # states: a larger block may take long to factorise
_MOST_BLOCKS = 0.9  # for each state: with more, the lumped chain is hardly another
_LUMPED_REDUCTION = 1e-5  # a round seldom gains more digits
_ROUND_WORK = 25  # sweeps, most of them for the lumped chain


class Lumping:
    """BiCGSTAB preconditioned by such a round.

    Parameters
    ----------
    blocks, inside, leaving
        Each state's block, the transitions that stay in theirs, and each state's chance to leave it or to stop.
    solver_for
        Sets up the solvers of the lumped chain, which may itself be lumped again.
    """

    def __init__(self, matrix: SystemMatrix, blocks: Ints, inside: Mask, leaving: Floats, solver_for: SolverFor):
        self._matrix, self._blocks = matrix, blocks
        self._factors = Factors(_where(matrix.transitions, inside), matrix.discount, leaving)
        visits = self._factors.solve(np.ones(len(blocks)), True)
        # Scaled so that each block is left once, which makes the flows between blocks probabilities.
        self._weights = visits / add_up(blocks, visits * leaving)[blocks]
        exits, stop = _where(matrix.transitions, ~inside).tocoo(), add_up(blocks, self._weights * matrix.stop)
        amounts = matrix.discount * exits.data * self._weights[exits.row]
        flows = sp.csr_array((amounts, (blocks[exits.row], blocks[exits.col])), (len(stop), len(stop)))
        self._solve_lumped = solver_for(type(matrix)(flows, 1.0, stop, Orderings(Graph.of_chain(flows))))

    @classmethod
    def of(cls, matrix: SystemMatrix, solver_for: SolverFor) -> Self | None:
        """``None`` if the chain has few such blocks, has one that it never leaves, or lies on several ranks."""
        if matrix.comm.size > 1:
            return None
        blocks = nearly_closed_blocks(matrix.transitions)
        if blocks.max() + 1 > _MOST_BLOCKS * len(blocks):
            return None
        moves = matrix.transitions.tocoo()
        inside = blocks[moves.row] == blocks[moves.col]
        leaving = matrix.stop + matrix.discount * add_up(moves.row, moves.data * ~inside, len(blocks))
        return cls(matrix, blocks, inside, leaving, solver_for) if add_up(blocks, leaving).min() > UNDERFLOW else None

    def solve(self, right: Floats, reduction: float, transposed: bool, budget: Budget) -> Attempt:
        restriction, prolongation = (1.0, self._weights) if transposed else (self._weights, 1.0)
        multiply = partial(self._matrix.times, transposed=transposed)

        def precondition(vector: Floats) -> Floats:
            sums = add_up(self._blocks, restriction * vector)
            lumped = self._solve_lumped(sums, max(reduction / 2, _LUMPED_REDUCTION), transposed)
            correction: Floats = prolongation * lumped[self._blocks]
            return correction + self._factors.solve(vector - multiply(correction), transposed)

        return bicgstab(multiply, precondition, right, reduction, budget, _ROUND_WORK, self._matrix.comm)


def nearly_closed_blocks(transitions: Sparse) -> Ints:
    """Each state's block: a small closed class of the moves that are not rare, or else the state alone."""
    moves, n = transitions.tocoo(), transitions.shape[0]
    away, likeliest = moves.data * (moves.row != moves.col), np.zeros(n)
    np.maximum.at(likeliest, moves.row, away)
    usual = away > _RARE * likeliest[moves.row]
    labels = Graph.of_chain(_where(transitions, usual)).components()
    alone = np.bincount(labels) > _LARGEST_BLOCK
    alone[labels[moves.row[usual & (labels[moves.row] != labels[moves.col])]]] = True
    # Blocks are numbered by their first states, which keeps neighbours close.
    firsts = np.where(alone[labels], np.arange(n), np.unique(labels, return_index=True)[1][labels])
    return renumbered(firsts.astype(np.int32))


def _where(matrix: Sparse, kept: Mask) -> Sparse:
    """The matrix with only these of its entries."""
    ends = np.append(0, np.cumsum(kept))[matrix.indptr].astype(matrix.indptr.dtype)
    return sp.csr_array((matrix.data[kept], matrix.indices[kept], ends), matrix.shape)
