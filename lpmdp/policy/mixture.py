"""A policy that tosses one coin at the start."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from lpmdp.arrays import Floats, frozen
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model.by_state import ROUNDING, ROW_TOLERANCE, numbers
from lpmdp.model.names import quoted
from lpmdp.policy.layers import Composite, Layers
from lpmdp.policy.markov import Policy
from lpmdp.policy.memory import MemoryPolicy


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Composite):
    """Draws one of ``policies`` with the probabilities ``weights``, and follows it for the whole episode."""

    weights: Floats
    policies: tuple[Policy | MemoryPolicy, ...]

    def __post_init__(self) -> None:
        weights = numbers(self.weights, "a mixture's weights").copy()
        miss = abs(weights.sum() - 1)
        if weights.shape != (len(self.policies),) or not (miss <= ROW_TOLERANCE and weights.min() >= 0):
            raise ModelError(
                f"The mixture's weights are {quoted(weights.tolist())}. "
                f"Give a probability for each of its {len(self.policies)} policies, with a sum of 1."
            )
        if not all(isinstance(policy, Policy | MemoryPolicy) for policy in self.policies):
            raise ModelError("A mixture is made of lpmdp's own policies. Make each with as_policy(mdp, policy).")
        object.__setattr__(self, "weights", frozen(weights if miss <= ROUNDING else weights / weights.sum()))
        object.__setattr__(self, "policies", tuple(self.policies))

    @property
    def deterministic(self) -> bool:
        """Whether no coin need ever be tossed."""
        drawn = np.flatnonzero(self.weights)
        return len(drawn) == 1 and self.policies[int(drawn[0])].deterministic

    @property
    def layers(self) -> Layers[Policy]:
        parts = [policy.layers for policy in self.policies]
        events = tuple(dict.fromkeys(event for part in parts for event in part.events))
        return Layers(self.weights, events, [part.remembering(events) for part in parts])

    def at(self, period: int) -> "Mixture":
        """What is played in one period, counted from 0."""
        return Mixture(self.weights, tuple(policy.at(period) for policy in self.policies))

    def __getitem__(self, state: object) -> NoReturn:
        raise UnsupportedError(
            "This policy's action also depends on a coin toss at the start. "
            "Use policy.weights with policy.policies[number][state], or run it with policy.controller()."
        )

    def __repr__(self) -> str:
        weights = ", ".join(f"{weight:.4g}" for weight in self.weights)
        return f"<Mixture of {len(self.policies)} policies over {self.layers.flat[0].extent}, with weights {weights}>"
