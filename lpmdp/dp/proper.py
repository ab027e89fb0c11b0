"""Keeps undiscounted policy iteration among the proper policies: those that terminate with probability 1.

If an improvement step closes a class of states, either that class has a positive gain, and the total reward is
unbounded, or the states that cannot terminate go back to the previous proper policy.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backups.maximum import Maximum
from lpmdp.backups.protocol import Residual
from lpmdp.bellman.compiled import bellman_for
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.poisson import PoissonEquation
from lpmdp.graph.analysis import Graph


class UnboundedRay(Exception):
    """An unbounded ray of the dual LP: playing ``pairs`` for ever, for these ``shares`` of the time, earns a gain.

    ``choice`` is a policy that has those pairs as a closed class.
    """

    def __init__(self, choice: Ints, pairs: Ints, shares: Floats):
        self.choice, self.pairs, self.shares = choice, pairs, shares


class ProperMaximum(Maximum):
    """The maximum over the proper policies. The first policy that it improves must be proper."""

    def improve(self, values: Floats, current: Ints | None, slack: float) -> tuple[Ints, Residual]:
        greedy, residual = super().improve(values, current, slack)
        if current is None or not residual.changes:
            return greedy, residual
        choice = keep_proper(self.bellman, self.reward, greedy, current, values)
        if choice is greedy:
            return greedy, residual
        advantage = self.bellman.advantages(self.reward, values, choice)[0]
        return choice, Residual(advantage, residual.noise, self.bellman.comm.count(choice != current))


def improper_states(graph: Graph, pairs: Ints) -> Mask:
    """The states from which playing only these pairs can never end the episode."""
    played = graph.pair_mask(pairs)
    return ~graph.reaching(graph.states_of(played & graph.terminating), played)


def stuck_states(bellman: BellmanOperator, choice: Ints, values: Floats) -> Mask:
    """`improper_states`, with no search if the values rise at each step: they cannot rise all the way round a loop."""
    rise, error = bellman.advantages(np.zeros(bellman.dynamics.n_pairs), values, choice)
    doubtful: Mask = ~((rise > error) | bellman.graph.terminating[choice])
    return improper_states(bellman.graph, choice) if doubtful.any() else doubtful


def keep_proper(bellman: BellmanOperator, reward: Floats, choice: Ints, proper: Ints, values: Floats) -> Ints:
    """``choice``, with the pairs of ``proper`` wherever it could never terminate.

    Raises `UnboundedRay` if one of its closed classes has a positive gain.
    """
    stuck = stuck_states(bellman, choice, values)
    if not stuck.any():
        return choice
    if (reward[choice[stuck]] > 0).any():
        raise_best_ray(bellman.graph, reward, choice)
    return np.where(stuck, proper, choice)


def raise_best_ray(graph: Graph, reward: Floats, choice: Ints) -> None:
    """Raises `UnboundedRay` for the policy's closed class of highest gain, if that gain is positive."""
    classes, inside = graph.end_components(graph.pair_mask(choice))
    chain, pairs, states = graph.dynamics.restricted(inside)
    classes = classes[states]
    shares = PoissonEquation(bellman_for(chain, 1.0), classes).stationary()
    gains = np.bincount(classes, shares * reward[pairs])
    if gains.max() > 0:
        best = classes == gains.argmax()
        raise UnboundedRay(choice, pairs[best], shares[best])
