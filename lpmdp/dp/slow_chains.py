"""Witnesses for Markov chains that end or mix too slowly for values in float64 to have a small residual.

State elimination gives values with as many digits as the chain needs. Their advantages then err only by the rounding of
the differences between neighbours. Over a whole episode those differences add up to at most the number of states times
the values, however long it lasts, so a correction that covers them is small.
"""

from collections.abc import Callable

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.bounds import GainBound, with_room
from lpmdp.dp.relative_values import Groups
from lpmdp.linalg.state_elimination import StateElimination
from lpmdp.tolerances import EPSILON
from lpmdp.verify.arithmetic import Arithmetic
from lpmdp.verify.transitions import Transitions

_ROUNDS = 6
_MARGIN_GROWTH = 1000  # in each round: a state's own margin may be many digits below the rounding that reaches it


def long_enclosure(chain: BellmanOperator, reward: Floats, error_bound: Floats | float) -> tuple[Floats, Floats] | None:
    """A chain's values and a correction that bounds them from both sides, each in several rows, if they are found."""
    if (elimination := chain.elimination) is None:
        return None
    advantages = _advantages_of(chain)
    values = elimination.long_values(reward)
    gain = np.maximum(advantages(error_bound + reward, values), advantages(error_bound - reward, -values)).clip(0)
    # Where the values are level the gain is 0, and a margin is still needed for the last digits of the correction.
    margin = gain + EPSILON * elimination.values(gain)[0] / elimination.steps.max()
    for _ in range(_ROUNDS):
        correction = elimination.long_values(gain + margin)
        if ((excess := advantages(gain, correction)) <= 0).all():
            return values, correction
        # The excess doubles with the correction, so the margin must grow much faster in the states where it failed.
        margin = 2 * margin + _MARGIN_GROWTH * np.where(excess > 0, margin + excess, 0)
    return None


def long_gain_bound(
    chain: BellmanOperator, groups: Groups, cycles: StateElimination, references: Ints, reward: Floats
) -> GainBound:
    """An upper bound on the gain of each closed class. ``cycles`` is the chain that ends on entering a reference state.

    By the renewal-reward theorem the gain is the reward of one cycle divided by its length, and the bias is what is
    collected above the gain before the cycle ends.
    """

    def solved(reward: Floats, room: float) -> tuple[Floats, Floats]:
        gain = cycles.values(reward + room * np.abs(reward))[0][references] / cycles.steps[references]
        bias = cycles.long_values(reward - gain[groups.labels])
        bias[:, references] = 0
        return gain, bias

    advantages = _advantages_of(chain)
    gain, bias = solved(reward, 0.0)
    # What rounding leaves of the first bias is uneven but small, and a second one spreads it over all the states.
    left = _advantages_of(chain, room=2)(reward, bias) - gain[groups.labels]
    best = GainBound(groups.greatest(advantages(reward, bias)), bias)
    margin = np.abs(left)
    for _ in range(_ROUNDS):
        more, second = solved(left + margin, cycles.accuracy)
        both = np.vstack([bias, second])
        found = advantages(reward, both)
        best = best.least(GainBound(groups.greatest(found), both), groups)
        if ((excess := found - (gain + more + 4 * EPSILON * np.abs(gain))[groups.labels]) <= 0).all():
            break
        margin = 2 * margin + 16 * excess.clip(0)
    return best


def _advantages_of(chain: BellmanOperator, room: int = 1) -> Callable[[Floats, Floats], Floats]:
    """The checker's upper bound on the advantages, since only it takes values in several rows."""
    dynamics, matrix = chain.dynamics, chain.dynamics.matrix
    entries = matrix.indptr[:-1], matrix.indptr[1:], matrix.indices, matrix.data, dynamics.termination
    spare = room * int(with_room(chain).rounding / EPSILON)
    moves = Transitions(*entries, dynamics.pair_state, dynamics.n_states, Arithmetic(), dynamics.comm, spare)
    return lambda reward, values: moves.advantages(reward, values, chain.discount)
