"""Every kind of policy in one form, and the controller that runs it step by step."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.model import MDP
from lpmdp.model.names import quoted
from lpmdp.pickling import Picklable
from lpmdp.quantities import Event


class Markov(Protocol):
    """What a controller needs of a policy that has no memory and tosses no coin at the start."""

    mdp: MDP
    periods: int | None

    def choices(self, position: int, period: int = 0) -> dict[Any, float]: ...


M = TypeVar("M", bound=Markov)


def flags_of(mdp: MDP, events: Sequence[Event]) -> Ints:
    """For each state, a number whose bit ``k`` says whether being there decides ``events[k]``."""
    flags = np.zeros(mdp.n_states, np.int32)
    for bit, event in enumerate(events):
        flags[event.decided(mdp)] |= 1 << bit
    return flags


def generator(seed: Any) -> np.random.Generator:
    """NumPy's generator for a user's seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"The seed is {quoted(seed)}. Give a whole number from 0 up, a Generator or None.") from None


@dataclass(frozen=True, eq=False)
class Layers(Generic[M]):
    """A component is drawn by ``weights`` at the start. With that memory, it plays ``policies[component][memory]``."""

    weights: Floats
    events: tuple[Event, ...]
    policies: Sequence[Sequence[M]]

    @property
    def flat(self) -> list[M]:
        """The policies, numbered by ``component * 2**len(events) + memory``."""
        return [policy for component in self.policies for policy in component]

    def remembering(self, events: Sequence[Event]) -> list[M]:
        """What the first component plays for each memory of these events, which must include its own."""
        bits = [events.index(event) for event in self.events]
        memories = range(1 << len(events))
        return [self.policies[0][sum((m >> bit & 1) << k for k, bit in enumerate(bits))] for m in memories]


class Runnable(Picklable, ABC):
    """What the three kinds of policy share."""

    @property
    @abstractmethod
    def layers(self) -> Layers[Any]:
        """The policy as a mixture of policies with a memory."""

    def controller(self, seed: Any = None) -> "Controller":
        """A function from the current state to an action, which keeps the period, the memory and the coin toss.

        Call it once for each step, and call its ``reset()`` before each new episode.
        """
        return Controller(self.layers, seed)


class Composite(Runnable):
    """A policy that is made of others."""

    policies: Sequence[Any]

    @property
    def mdp(self) -> MDP:
        mdp: MDP = self.policies[0].mdp
        return mdp

    @property
    def periods(self) -> int | None:
        return max(policy.periods or 0 for policy in self.policies) or None


class Controller:
    """Runs a policy in a real system or an environment: ``action = controller(state)``.

    Attributes
    ----------
    period
        The number of actions given in this episode.

    Examples
    --------
    >>> from lpmdp import Discounted, gallery, solve
    >>> controller = solve(gallery.gridworld(), Discounted(0.95)).policy.controller(seed=0)
    >>> controller((3, 0)), controller((0, 2))
    ('up', 'right')
    """

    def __init__(self, layers: Layers[Markov], seed: Any = None):
        self._layers, self._random, self._mdp = layers, generator(seed), layers.policies[0][0].mdp
        self._flags = flags_of(self._mdp, layers.events)
        self.reset()

    def reset(self) -> None:
        """Begins a new episode. The random numbers go on from where they were."""
        self.period, self._memory = 0, 0
        self._policies = self._layers.policies[self._draw(self._layers.weights.tolist())]

    def act(self, state: Hashable) -> Any:
        """The action to take now."""
        index, policy = self._mdp.state_index(state), self._policies[self._memory]
        if self.period == policy.periods:
            raise ModelError(f"The policy's {policy.periods} periods are over. Call reset() to begin a new episode.")
        choices = policy.choices(index, self.period)
        self.period += 1
        self._memory |= int(self._flags[index])
        return list(choices)[self._draw(list(choices.values()))]

    __call__ = act

    def __repr__(self) -> str:
        return f"<Controller in period {self.period:,}>"

    def _draw(self, weights: list[float]) -> int:
        if len(weights) == 1:
            return 0
        sums = np.cumsum(weights)
        return int(sums.searchsorted(self._random.random() * sums[-1], "right"))
