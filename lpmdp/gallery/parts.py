"""What the ready-made models share."""

from typing import Any, Unpack

import numpy as np

from lpmdp.arrays import Ints
from lpmdp.errors import ModelError
from lpmdp.model.listed import draft_from_outcomes
from lpmdp.model.mdp import MDP
from lpmdp.model.names import Names, Pairs
from lpmdp.model.options import Options
from lpmdp.model.outcomes import Outcomes


def tabulated(
    state: Ints, action: Ints, targets: Ints, chances: Any, *, states: Any, actions: Any, **options: Unpack[Options]
) -> MDP:
    """A model whose pairs all have the same number of outcomes: a row of ``targets`` and of ``chances`` each.

    A metric that is shaped like ``targets`` has a value for each outcome.
    """
    metrics = options.pop("metrics", None) or {}
    paid = {name: np.asarray(values, float).ravel() for name, values in metrics.items() if np.ndim(values) == 2}
    offsets = np.arange(0, targets.size + 1, targets.shape[1])
    probability = np.broadcast_to(chances, targets.shape).astype(float).ravel()
    pairs = Pairs(Names("state", states), Names("action", actions), state, action)
    draft = draft_from_outcomes(pairs, Outcomes(offsets, targets.ravel(), probability, metrics=paid))
    draft.metrics, draft.by_row = {**metrics, **draft.metrics}, True
    return MDP(draft, **options)


def ragged(counts: Ints) -> tuple[Ints, Ints]:
    """The state and the action of each pair, where state ``s`` has the first ``counts[s]`` actions."""
    state = np.arange(len(counts)).repeat(counts)
    return state, np.arange(len(state)) - (counts.cumsum() - counts)[state]


def check_count(least: int, **counts: Any) -> None:
    """Refuses a size that is not a whole number of at least ``least``."""
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < least:
            raise ModelError(f"{name} is {count!r}. Give a whole number, at least {least}.")


def check_probability(most: float = 1.0, **chances: float) -> None:
    """Refuses a probability outside 0 to ``most``."""
    for name, chance in chances.items():
        if not 0 <= chance <= most:
            raise ModelError(f"{name} is {chance!r}. Give a probability from 0 to {most:g}.")
