"""Graphs of plans whose alpha vectors are known to be earned.

A plan takes an action, then hands over to another plan according to what is seen. Each graph keeps, in all states,

    alpha_k <= r(., a_k) + discount * sum_z P(z, . | ., a_k) alpha_next(k, z)

and holds every plan's successors. By induction, acting on the highest vector at each belief then earns at least that
vector's height. Dropping a vector that another one hands over to would void this, so only unreachable ones are dropped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.linalg.bicgstab import bicgstab
from lpmdp.linalg.solver import Budget
from lpmdp.model.communicator import SINGLE_PROCESS
from lpmdp.monitor import check
from lpmdp.pomdp.process import Process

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

    vectors = vectors + _correction(follow, rewards + follow(vectors) - vectors, target)
    for _ in range(MOST_STEPS):
        previous, vectors = vectors, rewards + follow(vectors)
        if np.ptp(vectors - previous) <= target:
            break
    vectors += (vectors - previous).min() * discount / (1 - discount)  # after which no backup is below its vector
    return Plans(vectors.reshape(process.n_states, -1).T, guess.actions, guess.successors)


def _correction(follow: Callable[[Floats], Floats], residual: Floats, target: float) -> Floats:
    """An ``x`` for which ``x - follow(x)`` is within about ``target`` of ``residual``, or else the best one found."""
    size = np.sqrt(np.square(residual).sum())
    if not np.ptp(residual) > target:
        return np.zeros_like(residual)
    with np.errstate(all="ignore"):  # a breakdown gives NaN, on which the solver restarts
        reduction, budget = target / size, Budget(2 * MOST_STEPS)
        return bicgstab(
            lambda x: x - follow(x), np.copy, residual, reduction, budget, 1, SINGLE_PROCESS, compiled=False
        ).solution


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
