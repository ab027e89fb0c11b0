"""Relative value iteration and vanishing-discount policy iteration: the optimal gain of several end components.

For any relative values ``h``, a component's optimal gain lies between the least and the largest of its states'
``max(r + P h - h)``, and the greedy policy earns at least the least (Odoni's bounds). The loop narrows that interval.

Each round of policy iteration corrects ``h`` by solving a problem with a discount just below 1, whose rewards are the
advantages less the estimated gain. That needs no special care for periodic or multichain policies. The discount is
raised whenever the interval shrinks slowly. The sweeping methods correct ``h`` by damped backups instead.
"""

from functools import cached_property

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_small
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.iteration import iterate
from lpmdp.dp.stopping import SWEEPING, StagnationTest, StoppingRule, partial_sum
from lpmdp.dp.visits import FIRST_DISCOUNT_GAP, LAST_DISCOUNT_GAP
from lpmdp.errors import UnsupportedError
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import DEFAULT

_USUAL_DISCOUNT_GAP = 2.0**-28  # with a smaller 1 - discount the systems grow harder, and few chains need it
_NEGLIGIBLE_GAIN = 1e-40  # relative to h: without this floor, a gain of 0 would be refined until it underflows
_SHRINK = 0.01  # the factor by which one round tries to narrow the interval
_DAMPING = 0.75  # the aperiodicity transformation: a sweep that sometimes stays put cannot be periodic


class Groups:
    """A partition of the states into end components, given each state's label."""

    def __init__(self, labels: Ints):
        self.labels = labels
        self.count = int(labels.max()) + 1

    def greatest(self, per_state: Floats) -> Floats:
        if self.count == 1:
            return np.array([per_state.max()])
        order, firsts = self._sorted
        return np.maximum.reduceat(per_state[order], firsts)

    def least(self, per_state: Floats) -> Floats:
        return -self.greatest(-per_state)

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.labels, kind="stable")
        return order, np.searchsorted(self.labels[order], np.arange(self.count))


def relative_values(
    bellman: BellmanOperator,
    groups: Groups | None,
    reward: Floats,
    stopping: StoppingRule,
    bias: Floats | None = None,
    choice: Ints | None = None,
    enough: Floats | float = 0.0,
) -> tuple[Ints, Floats, Floats]:
    """An optimal choice in each state, each group's gain, and relative values that prove both.

    Without groups, the best gain is known to be 0 everywhere, and episodes may end. A gain need not be known more
    closely than ``enough``.
    """
    if groups is None or not bellman.has_choices or is_small(bellman.dynamics):
        return _narrow_gain_bounds(bellman, groups, reward, stopping, bias, choice, enough)
    # Where a group has only costs and can avoid them all, its gain is 0, which no relative tolerance would reach.
    graph, pair_state = bellman.graph, bellman.dynamics.pair_state
    costless = (reward == 0) & (groups.greatest(bellman.greatest(reward)) == 0)[groups.labels[pair_state]]
    if not costless.any() or not len(free := graph.staying(costless)):
        return _narrow_gain_bounds(bellman, groups, reward, stopping, bias, choice, enough)
    zero_gain = np.bincount(groups.labels[pair_state[free]], minlength=groups.count) > 0
    enough = enough + zero_gain * max(stopping.tolerance, DEFAULT) * groups.greatest(bellman.greatest(-reward))
    choice, gain, bias = _narrow_gain_bounds(bellman, groups, reward, stopping, bias, choice, enough)
    choice = choice.copy()
    choice[pair_state[free]] = free
    stranded = zero_gain[groups.labels] & ~graph.reaching(
        graph.states_of(graph.pair_mask(free)), graph.pair_mask(choice)
    )
    if stranded.any():
        toward = graph.attractor_policy(graph.pair_mask(free))
        choice = np.where(stranded & (toward >= 0), toward, choice)
    return choice, np.where(zero_gain, 0.0, gain), bias


def _narrow_gain_bounds(
    bellman: BellmanOperator,
    groups: Groups | None,
    reward: Floats,
    stopping: StoppingRule,
    bias: Floats | None,
    choice: Ints | None,
    enough: Floats | float,
    least_gap: float = LAST_DISCOUNT_GAP,
) -> tuple[Ints, Floats, Floats]:
    """Narrows Odoni's bounds. It gives up if they shrink slowly although ``1 - discount`` is down to ``least_gap``."""
    n, method = bellman.dynamics.n_states, stopping.method
    if method == "gauss_seidel":
        raise UnsupportedError("Gauss-Seidel sweeps need not converge under Average(). Use method='value_iteration'.")
    bias = np.zeros(n) if bias is None else bias.copy()
    improve = bellman.improver(reward)
    stalled = StagnationTest(method, n)
    if is_small(bellman.dynamics):
        discount_gap = FIRST_DISCOUNT_GAP
    elif choice is None:
        discount_gap = 2.0**-10
    else:
        discount_gap = 2.0**-16
    last_size = np.inf
    discounted: BellmanOperator | None = None
    restarted = is_small(bellman.dynamics)  # a small model is solved exactly, and needs no shortest-path restart
    while True:
        new, residual, noise = improve(bias, choice)
        changes = n if choice is None else int(np.count_nonzero(new != choice))
        choice = new
        if groups is None:
            high = (np.abs(residual) - noise).max(keepdims=True)
            low = -high
        else:
            high, low = groups.greatest(residual - noise), groups.least(residual + noise)
        gain = (high + low) / 2
        converged = (high - low <= enough) & (np.asarray(enough) > 0)  # these groups are left as they are
        size, floor = float(((high - low) * ~converged).max()), float(noise.max())
        if stopping.final:
            monitor.report(max(size, 0.0))
        else:
            monitor.check()
        goal = (
            np.maximum(stopping.tolerance * np.abs(gain), max(stopping.residual, _NEGLIGIBLE_GAIN * np.abs(bias).max()))
            / 2
        )
        if (high - low <= np.maximum(goal, enough)).all():
            return choice, gain, bias
        if high.max() <= stopping.ceiling:
            return choice, high, bias
        slowing = size > last_size / 8 and discount_gap > LAST_DISCOUNT_GAP and method not in SWEEPING
        progressing = slowing or (size > 1e3 * floor and (changes > 0 or method in SWEEPING))
        if stalled(size, max(goal.max(), floor), progressing) or (slowing and discount_gap <= least_gap):
            return choice, gain, bias
        if (
            slowing
            and groups is not None
            and bellman.has_choices
            and discount_gap < FIRST_DISCOUNT_GAP
            and not restarted
        ):
            # Shortest-path restart. Some states are held in a region of slightly lower gain, and discounting would lead
            # them out only step by step.
            restarted = True
            good = residual >= (high - (high - low) / 4)[groups.labels]
            choice = bellman.graph.attractor_policy(bellman.graph.pair_mask(choice[good]))
            choice = np.where(choice >= 0, choice, new)
            evaluation_rule = StoppingRule(residual=size / 4)
            chain = bellman.for_rule(DecisionRule(choice))
            last_size = np.inf
            bias = _narrow_gain_bounds(
                chain, groups, reward[choice], evaluation_rule, bias, None, enough, _USUAL_DISCOUNT_GAP
            )[2]
            continue
        last_size = size
        state_gain = np.zeros(n) if groups is None else gain[groups.labels]
        if method in SWEEPING:
            sweeps = 0 if method == "value_iteration" else stopping.sweeps
            if sweeps:
                bias += partial_sum(bellman.policy_system(choice), residual - state_gain, sweeps, _DAMPING)
            else:
                bias += _DAMPING * (residual - state_gain)
        else:
            if discounted is None or slowing or discount_gap > _USUAL_DISCOUNT_GAP:
                discount_gap = discount_gap if discounted is None else max(discount_gap / 64, LAST_DISCOUNT_GAP)
                discounted = type(bellman)(bellman.dynamics, 1 - discount_gap, bellman.solver_state)
            excess = residual - state_gain
            if bellman.has_choices:
                excess = bellman.advantages(reward, bias)[0] - state_gain[bellman.dynamics.pair_state]
            if groups is not None and converged.any():
                excess[converged[groups.labels[bellman.dynamics.pair_state]]] = 0
            shrink = _SHRINK if changes > n / 1000 and bellman.has_choices else _SHRINK**2
            inner = StoppingRule(method, residual=size * shrink)
            choice, correction = iterate(discounted, excess, inner, choice=choice)
            bias += _centred(groups, correction)
        bias = _centred(groups, bias)


def _centred(groups: Groups | None, values: Floats) -> Floats:
    """The values with each group's best at 0. The states that matter are near the best, so they keep their digits."""
    return values if groups is None else values - groups.greatest(values)[groups.labels]
