"""Graphs of plans whose alpha vectors are known to be earned.

A plan takes an action, then hands over to another plan according to what is seen. Every graph here keeps, in all states,

    alpha_k <= r(., a_k) + discount * sum_z P(z, . | ., a_k) alpha_next(k, z)

and holds every plan's successors. By induction, acting on the highest vector at each belief then earns at least that
vector's height. Dropping a vector that another one hands over to would void this, so only unreachable ones are dropped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, bicgstab

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.pomdp.process import Process
from lpmdp.watch import check

MOST_STEPS = 200  # of each way to evaluate; what is then still uncertain comes off the vectors


@dataclass(frozen=True, eq=False)
class Plans:
    """For each plan: its alpha vector, its action, and its successor after each observation."""

    vectors: Floats
    actions: Ints
    successors: Ints

    def __len__(self) -> int:
        return len(self.actions)

    def joined(self, others: list[Self]) -> Self:
        """These plans and then the others, whose successors are already numbered for that order."""
        parts = [(plans.vectors, plans.actions, plans.successors) for plans in (self, *others)]
        return type(self)(*map(np.concatenate, zip(*parts)))

    def following(self, roots: Ints) -> tuple[Self, Ints]:
        """The plans that ``roots`` lead to, and the roots' numbers among them."""
        kept: Mask = np.zeros(len(self), dtype=bool)
        front = roots
        while len(front):
            kept[front] = True
            handed = self.successors[front].ravel()
            front = np.unique(handed[~kept[handed]])
        number = kept.cumsum() - 1
        return type(self)(self.vectors[kept], self.actions[kept], number[self.successors[kept]]), number[roots]


def evaluated(process: Process, guess: Plans, precision: float) -> Plans:
    """The same graph with vectors that are sure to be earned, and if possible within ``precision`` of what is."""
    follow, discount = _follower(process, guess), process.discount
    rewards, vectors = process.rewards[:, guess.actions].ravel(), guess.vectors.T.ravel()
    target = precision * (1 - discount)

    residual = rewards + follow(vectors) - vectors
    if (size := np.abs(residual).max()) > target:
        system = LinearOperator((len(rewards),) * 2, lambda x: x - follow(x), dtype=float)
        with np.errstate(all="ignore"):  # a breakdown is caught by comparing residuals
            step = size * bicgstab(system, residual / size, rtol=max(1e-14, target / size), maxiter=MOST_STEPS)[0]
            if np.ptp(residual - system @ step) < np.ptp(residual):
                vectors = vectors + step
    for _ in range(MOST_STEPS):
        previous, vectors = vectors, rewards + follow(vectors)
        if np.ptp(vectors - previous) <= target:
            break
    vectors += (vectors - previous).min() * discount / (1 - discount)  # after which no backup is below its vector
    return Plans(vectors.reshape(process.n_states, -1).T, guess.actions, guess.successors)


def _follower(process: Process, plans: Plans) -> Callable[[Floats], Floats]:
    """The linear map from values by state and plan to their discounted expectations a step earlier."""
    groups = []
    for action, (moves, sensor) in enumerate(process.by_action):
        taking = np.flatnonzero(plans.actions == action)
        groups.append(
            (taking, process.discount * moves, process.handover(sensor, plans.successors[taking], len(plans)))
        )

    def follow(values: Floats) -> Floats:
        check()
        earlier = np.empty((process.n_states, len(plans)))
        for taking, moves, handover in groups:
            earlier[:, taking] = moves @ (handover @ values).reshape(process.n_states, -1)
        return earlier.ravel()

    return follow
