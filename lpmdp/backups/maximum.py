"""The ordinary backup, ``T v = max_a (r + discount * P v)``. A policy is the pair that it plays in each state."""

from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backups.protocol import Backup, Residual
from lpmdp.bellman.gauss_seidel import GaussSeidel
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.linalg.policy_system import PolicySystem


class Maximum(Backup[Ints]):
    def __init__(self, bellman: BellmanOperator, reward: Floats):
        self.bellman, self.reward = bellman, reward
        self._improve = bellman.improver(reward)

    def improve(self, values: Floats, current: Ints | None, slack: float) -> tuple[Ints, Residual]:
        choice, residual, noise = self._improve(values, current, slack)
        changes = self.bellman.n_states if current is None else self.bellman.comm.count(choice != current)
        return choice, Residual(residual, noise, changes)

    def reward_of(self, policy: Ints) -> Floats:
        return self.reward[policy]

    def system_of(self, policy: Ints) -> PolicySystem:
        return self.bellman.policy_system(policy)

    def exact_zeros(self, policy: Ints, values: Floats, error: Floats | float) -> Ints | None:
        return exact_zeros(self.bellman, self.reward, policy, values, error)

    def gauss_seidel(self, values: Floats) -> None:
        self.sweeper.extrapolating_sweep(values)

    @cached_property
    def sweeper(self) -> GaussSeidel:
        bellman = self.bellman
        return GaussSeidel(bellman.dynamics, bellman.discount, self.reward, bellman.solver_state.orderings.local)


def exact_zeros(
    bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, error: Floats | float
) -> Ints | None:
    """The states from which the policy reaches no reward, or ``None`` if none of their values needs setting to 0.

    The graph is searched only if some state with no reward has a non-zero value within ``error`` of 0.
    """
    earning, comm = reward[choice] != 0, bellman.comm
    if comm.all(earning) or not comm.any(~earning & (values != 0) & (np.abs(values) <= error)):
        return None
    zeros = np.flatnonzero(~bellman.graph.reaching(earning, bellman.graph.pair_mask(choice)))
    return zeros if comm.any(values[zeros]) else None
