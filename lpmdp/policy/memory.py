"""A policy that remembers which events have been decided."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.model import MDP
from lpmdp.policy.markov import Policy
from lpmdp.quantities import Event


def flags_of(mdp: MDP, events: Sequence[Event]) -> Ints:
    """For each state, a number whose bit ``k`` says whether being there decides ``events[k]``."""
    flags = np.zeros(mdp.n_states, np.int32)
    for bit, event in enumerate(events):
        flags[event.decided(mdp)] |= 1 << bit
    return flags


@dataclass(frozen=True, eq=False)
class MemoryPolicy:
    """Plays ``policies[memory]``, where bit ``k`` of the memory says that an earlier state decided ``events[k]``."""

    events: tuple[Event, ...]
    policies: tuple[Policy, ...]

    @property
    def mdp(self) -> MDP:
        return self.policies[0].mdp

    @property
    def periods(self) -> int | None:
        return self.policies[0].periods
