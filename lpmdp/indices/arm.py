"""A bandit arm as dense arrays, in one form for every criterion.

A policy's values ``h`` and its gain ``g`` solve ``g + interest * h + discount * G h = rewards - subsidy * work``, where
``G h`` is the sum of ``moves * (h[s] - h[s'])``. Charging the subsidy for acting ranks policies just as paying it for
resting does. With interest, ``h`` is the discounted value less the constant ``g / interest``, so it stays small as the
discount nears 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dgemm  # NumPy's BLAS has its own threads, which would compete with LAPACK's

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Average, ContinuouslyDiscounted, Criterion, Discounted
from lpmdp.errors import UnsupportedError
from lpmdp.model import MDP
from lpmdp.quantities import Quantity
from lpmdp.tolerances import EPSILON

MAX_STATES = 5000
"""An arm of this size takes about 1.5 GB, whether it is sparse or not."""


@dataclass(frozen=True, eq=False)
class Arm:
    """The first axis of each array is the action: 0 rests and 1 acts. A state with one action has it twice.

    Attributes
    ----------
    moves
        The probability or rate of going to each other state. The diagonal is 0, which avoids the cancellation in
        ``1 - p``. If the episode can end, it does so in an added last state, which is absorbing and earns nothing.
    work
        1 where the action is the active one, and else 0.
    interest
        ``1 - discount``, except with rates: there the discount is 1, and this is the rate of interest.
    """

    moves: Floats
    rewards: Floats
    work: Floats
    discount: float
    interest: float

    @property
    def n_states(self) -> int:
        return len(self.rewards[0])

    @cached_property
    def free(self) -> Mask:
        """The states that have both actions."""
        return np.asarray(self.work[1] > self.work[0])

    @cached_property
    def leaving(self) -> Floats:
        return np.asarray(self.moves.sum(axis=2))

    @cached_property
    def diagonal(self) -> Floats:
        return self.interest + self.discount * self.leaving

    @cached_property
    def roundoff(self) -> Floats:
        """A bound on the rounding error of each pair's `outflow`, relative to the size of its terms."""
        return np.asarray(EPSILON / 2 * ((self.moves > 0).sum(axis=2) + 8))

    @cached_property
    def rounding(self) -> float:
        """The same for all pairs, relative to the largest value."""
        return float(2 * (self.roundoff * self.diagonal).max())

    @cached_property
    def is_rested(self) -> bool:
        """Whether every state can rest, and then stays as it is and earns nothing."""
        return not (self.leaving[0].any() or self.rewards[0].any()) and bool(self.free.all())

    @cached_property
    def scale(self) -> float:
        """The size below which an index counts as near 0: the lower quartile of the rewards' distances from the least.

        Only distinct rewards count, and the least is by absolute value, so penalties and offsets do not inflate it.
        """
        sizes = sorted(set(np.abs(self.rewards).ravel().tolist()))
        return float(sizes[(len(sizes) + 2) // 4] - sizes[0] if len(sizes) > 1 else sizes[0] or 1.0)

    def outflow(self, values: Floats, first_action: int = 0) -> Floats:
        """``interest * h + discount * G h`` for each row ``h`` of the values, with the shape (row, action, state)."""
        own = self.diagonal[first_action:] * values[:, None]
        moves = self.moves[first_action:].reshape(-1, self.n_states)
        flat = dgemm(-self.discount, moves.T, values.T, 1.0, own.reshape(len(values), -1).T, True, overwrite_c=True)
        return np.asarray(flat.T.reshape(own.shape))


def restless_arm(mdp: MDP, criterion: Criterion, objective: Quantity, active: int) -> Arm:
    """The arm of a model with two actions. Once the episode has ended, both do the same."""
    offsets = mdp.dynamics.offsets
    ends = np.array([offsets[:-1], offsets[1:] - 1])
    pairs = ends if active else ends[::-1]
    work = np.where(mdp.terminal, [[0.0], [1.0]], mdp.pair_action[pairs] == active)
    return _arm(mdp, criterion, objective, pairs, work)


def rested_arm(mdp: MDP, criterion: Criterion, objective: Quantity) -> Arm:
    """The arm that follows a chain when it acts, and waits when it rests."""
    pairs = np.tile(mdp.dynamics.offsets[:-1], (2, 1))
    arm = _arm(mdp, criterion, objective, pairs, np.repeat([[0.0], [1.0]], mdp.n_states, axis=1))
    arm.moves[0], arm.rewards[0] = 0, 0
    return arm


def _arm(mdp: MDP, criterion: Criterion, objective: Quantity, pairs: Ints, work: Floats) -> Arm:
    if mdp.n_states > MAX_STATES:
        raise UnsupportedError(
            f"The arm has {mdp.n_states:,} states. Indices need dense matrices, so they take at most {MAX_STATES:,}. "
            "Use fewer states, or solve the model at the subsidies that matter."
        )
    discount = criterion.common_discount
    interest = criterion.interest if isinstance(criterion, ContinuouslyDiscounted) else 1 - discount
    durations = _durations(mdp, criterion)
    rewards = objective.per_pair(mdp, discount) if durations is None else _reward_rates(mdp, objective, durations)
    if not np.isfinite(rewards).all():
        raise UnsupportedError(f"The objective {objective} overflows. Give it in larger units.")
    n, ending = mdp.n_states, mdp.dynamics.termination
    moves, rewards = mdp.transitions.toarray()[pairs], rewards[pairs]
    moves.reshape(2, -1)[:, :: n + 1] = 0
    if ending is not None:
        moves, rewards = np.pad(moves, [(0, 0), (0, 1), (0, 1)]), np.pad(rewards, [(0, 0), (0, 1)])
        moves[:, :n, n] = ending[pairs]
        work = np.column_stack([work, [0.0, 1.0]])
    if durations is not None:
        moves[:, :n] /= durations[pairs][:, :, None]
    return Arm(moves, rewards, work, discount, interest)


def _durations(mdp: MDP, criterion: Criterion) -> Floats | None:
    """How long each pair takes, or ``None`` if all take one step."""
    if isinstance(criterion, Average):
        return None if criterion.per is None else criterion.durations(mdp)
    if isinstance(criterion, Discounted):
        return None
    if isinstance(criterion, ContinuouslyDiscounted) and mdp.continuous_time is not None:
        return mdp.continuous_time.durations
    raise UnsupportedError(f"An index needs Discounted(discount) or Average(), not {criterion}.")


def _reward_rates(mdp: MDP, objective: Quantity, durations: Floats) -> Floats:
    from lpmdp.reductions.time_change import TimeChange

    rates = TimeChange(mdp, durations).rewards(objective)
    if len(paying := mdp.pair_state[mdp.terminal[mdp.pair_state] & (rates != 0)]):
        raise UnsupportedError(
            f"This index is per unit of time, and the terminal {mdp.name_states(paying)} pays at once. "
            "Put that amount on the transitions that lead there."
        )
    return rates
