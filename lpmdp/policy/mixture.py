"""A policy that tosses one coin at the start."""

from dataclasses import dataclass

from lpmdp.arrays import Floats
from lpmdp.model import MDP
from lpmdp.policy.markov import Policy
from lpmdp.policy.memory import MemoryPolicy


@dataclass(frozen=True, eq=False)
class Mixture:
    """Draws one of ``policies`` with the probabilities ``weights``, and follows it for the whole episode."""

    weights: Floats
    policies: tuple[Policy | MemoryPolicy, ...]

    @property
    def mdp(self) -> MDP:
        return self.policies[0].mdp

    @property
    def periods(self) -> int | None:
        return self.policies[0].periods
