"""Keeps undiscounted policy iteration among the policies that end."""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.visits import stationary
from lpmdp.graph.analysis import Graph


class UnboundedRay(Exception):
    """A way to earn without bound: playing these pairs for ever, for these shares of the time.

    ``choice`` is a policy that has the loop as a closed class.
    """

    def __init__(self, choice: Ints, pairs: Ints, shares: Floats):
        self.choice, self.pairs, self.shares = choice, pairs, shares


def trapped(graph: Graph, pairs: Ints) -> Mask:
    """The states from which playing only these pairs can never end the episode."""
    played = graph.pair_mask(pairs)
    return ~graph.reaching(graph.owning(played & graph.terminating), played)


def keep_proper(bellman: BellmanOperator, reward: Floats, choice: Ints, proper: Ints, values: Floats) -> Ints:
    """``choice``, with the pairs of ``proper`` where it would never end. Raises `UnboundedRay` if that pays."""
    rise, error = bellman.advantages(np.zeros(len(reward)), values, choice)
    if ((rise > error) | bellman.graph.terminating[choice]).all():  # values cannot rise all the way round a loop
        return choice
    stuck = trapped(bellman.graph, choice)
    if not stuck.any():
        return choice
    if (reward[choice[stuck]] > 0).any():
        raise_best_loop(bellman.graph, reward, choice)
    return np.where(stuck, proper, choice)


def raise_best_loop(graph: Graph, reward: Floats, choice: Ints) -> None:
    """Raises the policy's most rewarding closed class, if any earns more than nothing."""
    classes, inside = graph.end_components(graph.pair_mask(choice))
    chain, pairs, states = graph.dynamics.restricted(inside)
    classes = classes[states]
    shares = stationary(chain, classes)
    gains = np.bincount(classes, shares * reward[pairs])
    if gains.max() > 0:
        best = classes == gains.argmax()
        raise UnboundedRay(choice, pairs[best], shares[best])
