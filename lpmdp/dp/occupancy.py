"""A Markov chain's occupancy measure, by iterative refinement, with a proven bound on the sum of its errors.

If visits ``x`` have the flow residual ``b = start + discount * x P - x``, their errors sum to at most ``|b| @ t``,
where ``t`` bounds the expected length of an episode from each state. That bound is tried first, with ``b`` summed
exactly. A chain that mixes or ends too slowly for it is solved by GTH state elimination, whose error does not depend on
``t``.
"""

from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask, add_up
from lpmdp.bellman.compiled import bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.forcing import SOLVE_MARGIN
from lpmdp.dp.iteration import iterate
from lpmdp.dp.stopping import StoppingRule
from lpmdp.dp.visits import Unmeasurable, visits
from lpmdp.errors import ConvergenceError
from lpmdp.monitor import OutOfTime
from lpmdp.tolerances import EPSILON, EVALUATION, OCCUPANCY

_REFINEMENTS = 3  # a solve that has not reached the bound by then is too ill-conditioned to reach it
_LONGEST_EPISODE = 1e14  # beyond this, rounding the lengths changes them by a good part of a step


class Occupancy(NamedTuple):
    """Visits or shares of time, and a proven bound on the sum of their absolute errors."""

    flow: Floats
    error: float


def proven_visits(
    chain: BellmanOperator,
    start: Floats,
    guess: Floats | None = None,
    ends: Mask | None = None,
    entrywise: bool = False,
) -> Occupancy:
    """The discounted visits of a chain that is discounted or ends. Raises `Unmeasurable` if they cannot be proven.

    Given ``ends``, some states in which the chain stops, the error bound is for those alone. If ``entrywise``, even
    the rarest state's visits have a small relative error.
    """
    if chain.discount < 1 and not entrywise and (found := _by_residual(chain, start, guess, ends)) is not None:
        return found
    if chain.comm.size > 1:
        raise Unmeasurable

    # A state that is never entered must not spoil the bound, however long an episode would last from there.
    dynamics, _, states = chain.dynamics.restricted(chain.graph.reachable(start > 0))
    reached = bellman_like(chain, dynamics)
    flow = np.zeros(len(start))
    start, ends = start[states], None if ends is None else ends[states]
    guess = None if guess is None else guess[states]
    found = _by_residual(reached, start, guess, ends) if chain.discount == 1 and not entrywise else None
    flow[states], error = found or _by_elimination(reached, start, ends)
    return Occupancy(flow, error)


def _by_elimination(chain: BellmanOperator, start: Floats, ends: Mask | None) -> Occupancy:
    if chain.elimination is None or chain.elimination.accuracy > OCCUPANCY:
        raise Unmeasurable
    flow = chain.elimination.visits(start)
    return Occupancy(flow, chain.elimination.accuracy * float(flow.sum() if ends is None else flow[ends].sum()))


def _by_residual(chain: BellmanOperator, start: Floats, guess: Floats | None, ends: Mask | None) -> Occupancy | None:
    """An iterative or direct solve, corrected until the bound is small, or ``None`` if it stays large."""
    comm = chain.comm
    try:
        # A unit of residual flow stops at most once, so it adds at most 1 to the visits to `ends`.
        lengths = _episode_lengths(chain) if ends is None else np.ones(len(start))
        if lengths is None:
            return None
        flow = visits(chain, start) if guess is None else guess
    except OutOfTime:
        raise
    except ConvergenceError:
        return None
    total = comm.sum(flow if ends is None else start)
    # Rounding the flow along a transition amounts to perturbing its probability. The effect is bounded both through the
    # number of states and through the episode lengths, so the smaller bound is taken.
    rounding = 3 * chain.rounding * min(chain.n_states * total, comm.sum(flow * lengths))
    if not rounding <= OCCUPANCY * total:
        return None

    imbalance, first_error = _imbalance(chain, flow, start)
    system = chain.policy_system(np.arange(len(start)))
    correction = np.zeros(len(start))
    residual, error = imbalance, first_error
    for refinement in range(_REFINEMENTS + 1):
        if (bound := 2 * comm.sum((np.abs(residual) + error) * lengths)) <= EVALUATION * total:
            return Occupancy(np.maximum(flow + correction, 0), bound + rounding + EPSILON * total)
        if refinement == _REFINEMENTS or not np.isfinite(bound):
            break
        correction += system.solve(residual, EVALUATION * total / bound / SOLVE_MARGIN**2, transposed=True)
        residual, error = _imbalance(chain, correction, imbalance)
        error += first_error + 2 * chain.rounding * np.abs(correction)
    return None


def _episode_lengths(chain: BellmanOperator) -> Floats | None:
    """A proven bound on the expected discounted number of steps from each state, if one is found."""
    ones = np.ones(chain.dynamics.n_states)
    if chain.discount < 1:
        return ones / (1 - chain.discount)
    only, lengths = iterate(chain, 2 * ones, StoppingRule(residual=0.5, give_up_above=_LONGEST_EPISODE))
    return lengths if (chain.residuals(ones, lengths, only)[0] <= 0).all() else None


def _imbalance(chain: BellmanOperator, flow: Floats, supply: Floats) -> tuple[Floats, Floats]:
    """The flow residual, what enters each state less what leaves it, and a bound on the rounding of that sum.

    Each amount is split into a multiple of one power of two, and a remainder. The multiples add up exactly.
    """
    matrix, comm, n = chain.dynamics.matrix, chain.comm, len(flow)
    widths = np.diff(matrix.indptr)
    sources, targets = np.arange(n).repeat(widths), matrix.indices.astype(np.intp)
    amounts = flow[sources] * (chain.discount * matrix.data) * (targets != sources), flow * chain.stop, supply
    splitter = np.ldexp(4.0, np.frexp(comm.sum(np.abs(flow)) + comm.sum(np.abs(supply)))[1])
    multiples = [(amount + splitter) - splitter for amount in amounts]

    def net(moves: Floats, stops: Floats, supplied: Floats) -> Floats:
        entering: Floats = comm.fold(add_up(targets, moves, matrix.shape[1]))
        return supplied + entering - add_up(sources, moves, n) - stops

    imbalance = net(*multiples) + net(*(amount - multiple for amount, multiple in zip(amounts, multiples)))
    terms = comm.fold(add_up(targets, np.ones(len(targets)), matrix.shape[1])) + widths + 2
    return imbalance, EPSILON * np.abs(imbalance) + (terms * EPSILON) ** 2 * splitter
