"""What staying for ever in a model's end components does to an undiscounted sum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.dp.relative import Groups, enclose_gains, relative_values
from lpmdp.dp.search import Search
from lpmdp.engine.compiled import engine_for
from lpmdp.engine.graph import Graph
from lpmdp.question import Row
from lpmdp.tolerances import CANCELLED


class Loops(NamedTuple):
    """Masks over the pairs. Every other way of staying for ever earns nothing at all, or loses without bound."""

    rich: Mask
    """A policy that earns without bound, with one pair for each of its states."""
    balanced: Mask
    """Loops whose rewards cancel, to within rounding."""
    potential: Floats
    """Values for which every balanced pair has no advantage."""


def classify(graph: Graph, inside: Mask, reward: Floats) -> Loops:
    """Sorts the loops among the pairs ``inside`` end components. Only those of mixed sign need any arithmetic."""
    dynamics = graph.dynamics
    loops = Loops(np.zeros_like(inside), np.zeros_like(inside), np.zeros(dynamics.n_states))
    if not (inside & (reward > 0)).any():
        return loops
    free = graph.end_components(inside & (reward >= 0))[1]
    choice = graph.approach(free & (reward > 0), free)
    loops.rich[choice[choice >= 0]] = True

    classes, mixed = graph.end_components(inside & ~graph.reaching(choice >= 0, inside)[dynamics.owner])
    mixed &= np.isin(classes, classes[dynamics.owner[mixed & (reward > 0)]])[dynamics.owner]
    if not mixed.any():
        return loops
    part, pairs, states = dynamics.restricted(mixed)
    engine, groups = engine_for(part, 1.0), Groups(np.unique(classes[states], return_inverse=True)[1])
    choice, _, bias = relative_values(engine, groups, reward[pairs], Search())
    low = enclose_gains(engine, groups, reward[pairs], choice, bias, np.inf)[0]
    advantage, error = engine.advantages(reward[pairs], bias)
    error = CANCELLED * (error / engine.rounding + np.abs(bias)[part.owner])
    gaining = (low > groups.greatest(error[choice]))[groups.labels]
    loops.rich[pairs[choice[gaining]]] = True

    classes, tight = engine.graph.end_components((advantage >= -error) & ~gaining[part.owner])
    tight &= np.isin(classes, classes[part.owner[tight & (reward[pairs] != 0)]])[part.owner]
    loops.balanced[pairs[tight]] = True
    loops.potential[states] = bias * engine.graph.owning(tight)
    return loops


def tempting(graph: Graph, inside: Mask, table: Sequence[Floats], rows: Sequence[Row]) -> Mask:
    """The end components left once every pair is removed whose endless use would surely ruin some row."""
    owner = graph.dynamics.owner
    while True:
        classes, inside = graph.end_components(inside)
        ruinous = np.zeros_like(inside)
        for values, row in zip(table, rows):
            for side in (row.side,) if row.side else (1, -1):
                redeemed = np.isin(classes, classes[owner[inside & (side * values < 0)]])
                ruinous |= inside & (side * values > 0) & ~redeemed[owner]
        if not ruinous.any():
            return inside
        inside = inside & ~ruinous
