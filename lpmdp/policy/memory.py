"""A policy that remembers which events have been decided."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.policy.layers import Composite, Layers
from lpmdp.policy.markov import Policy
from lpmdp.quantities import Event


@dataclass(frozen=True, eq=False, repr=False)
class MemoryPolicy(Composite):
    """Plays ``policies[memory]``, where bit ``k`` of the memory says that an earlier state decided ``events[k]``."""

    events: tuple[Event, ...]
    policies: tuple[Policy, ...]

    def __post_init__(self) -> None:
        if len(self.policies) != 1 << len(self.events):
            raise ModelError(f"Found {len(self.policies)} policies. Give {1 << len(self.events)}: one for each memory.")

    @property
    def deterministic(self) -> bool:
        """Whether it plays one action in every state, given its memory."""
        return all(policy.deterministic for policy in self.policies)

    @property
    def layers(self) -> Layers[Policy]:
        return Layers(np.ones(1), self.events, [self.policies])

    def at(self, period: int) -> "MemoryPolicy":
        """What is played in one period, counted from 0."""
        return MemoryPolicy(self.events, tuple(policy.at(period) for policy in self.policies))

    def __getitem__(self, state: object) -> NoReturn:
        raise UnsupportedError(
            f"This policy's action also depends on whether {self._remembered} is decided. "
            "Use policy.policies[memory][state], or run it with policy.controller()."
        )

    def __repr__(self) -> str:
        return f"<MemoryPolicy over {self.policies[0].extent}, remembering {self._remembered}>"

    @property
    def _remembered(self) -> str:
        return " and ".join(map(str, self.events))
