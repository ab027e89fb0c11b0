"""Two backups for `policy_iteration`: nature's against one policy, and the best pair against nature."""

from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backups.protocol import Backup, Residual
from lpmdp.bellman.compiled import bellman_for
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.linalg.policy_system import PolicySystem
from lpmdp.linalg.solver_state import SolverState
from lpmdp.model.dynamics import Dynamics
from lpmdp.policy.rule import DecisionRule
from lpmdp.robust.nature import Nature


class Chain:
    """The Markov chain of a rule and nature's present rows. ``rule`` numbers the rows of ``played``."""

    def __init__(self, played: Nature, rule: DecisionRule, solver_state: SolverState | None = None):
        step = played.step
        self.dynamics: Dynamics = rule.chain(played.dynamics(np.append(0, np.bincount(step.state).cumsum())))
        self.reward, self._discount, self._solver_state = rule.mean(played.rewards()), step.discount, solver_state

    @cached_property
    def bellman(self) -> BellmanOperator:
        return bellman_for(self.dynamics, self._discount, self._solver_state)

    @cached_property
    def system(self) -> PolicySystem:
        return self.bellman.policy_system(np.arange(self.dynamics.n_states))


class WorstCase(Backup[Chain]):
    """Nature's MDP for one policy, in which it maximises the negated reward. So the values are negated too."""

    def __init__(self, played: Nature, rule: DecisionRule, solver_state: SolverState | None = None):
        self._played, self._rule, self._solver_state = played, rule, solver_state
        self.first = Chain(played, rule, solver_state)
        self.bellman = self.first.bellman

    def improve(self, values: Floats, current: Chain | None, slack: float) -> tuple[Chain, Residual]:
        found, rule = self._played.respond(self._rule.pairs, -values, -values), self._rule
        changes = int(np.count_nonzero(found.changed))
        chain = Chain(self._played, rule, self._solver_state) if changes else current or self.first
        return chain, Residual(-rule.mean(found.advantage), rule.mean(found.noise), changes)

    def reward_of(self, policy: Chain) -> Floats:
        return -policy.reward

    def system_of(self, policy: Chain) -> PolicySystem:
        return policy.system


class Maximin(Backup[Ints]):
    """``T v = max_a min_q (r + discount * q . v)``. A policy is its pairs, against the rows that nature holds."""

    def __init__(self, nature: Nature, bellman: BellmanOperator, solver_state: SolverState | None):
        self._nature, self.bellman, self._solver_state = nature, bellman, solver_state
        self._system: PolicySystem | None = None

    def improve(self, values: Floats, current: Ints | None, slack: float) -> tuple[Ints, Residual]:
        choice, found = self._nature.best(self.bellman.dynamics.offsets, current, values, values)
        if changes := int(np.count_nonzero(found.changed)):
            self._system = None
        return choice, Residual(found.advantage, found.noise, changes)

    def reward_of(self, policy: Ints) -> Floats:
        return self._nature.rewards()[policy]

    def system_of(self, policy: Ints) -> PolicySystem:
        if self._system is None:
            chain = self._nature.dynamics(np.arange(len(policy) + 1), policy)
            bellman = bellman_for(chain, self.bellman.discount, self._solver_state)
            self._system = bellman.policy_system(np.arange(len(policy)))
        return self._system
