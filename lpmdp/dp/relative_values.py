"""Relative value iteration and vanishing-discount policy iteration: the optimal gain of several end components.

For any relative values ``h``, a component's optimal gain lies between the least and the largest of its states'
``max(r + P h - h)``, and the greedy policy earns at least the least (Odoni's bounds). The loop narrows that interval.

Each round of policy iteration corrects ``h`` by solving a problem with a discount just below 1, whose rewards are the
advantages less the estimated gain. That needs no special care for periodic or multichain policies. The discount is
raised whenever the interval shrinks slowly. The sweeping methods correct ``h`` by damped backups instead.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_modest
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.accelerations import heading_for
from lpmdp.dp.damped_sweeps import DAMPING, swept_bias
from lpmdp.dp.iteration import iterate
from lpmdp.dp.poisson import LAST_DISCOUNT_GAP
from lpmdp.dp.policy_iteration import partial_sum
from lpmdp.dp.stopping import NEAR_NOISE, SWEEPING, StagnationTest, StoppingRule
from lpmdp.dp.zero_cost import zero_cost_pairs
from lpmdp.errors import UnsupportedError
from lpmdp.tolerances import DEFAULT, EPSILON

FIRST_DISCOUNT_GAP = 2.0**-22
"""The first ``1 - discount`` of a small model. It shrinks while convergence is slow."""

_GAP_STEP = 64  # divides 1 - discount from one round to the next: few rounds, each with a good start
_USUAL_GAP = FIRST_DISCOUNT_GAP / _GAP_STEP  # with less the systems grow harder, and few chains need it
_SHRINK = 0.01  # the factor by which a round tries to narrow the interval: squared once the policy has settled
_SLOW = 1 / 8  # a round that leaves more of the interval is held up by its discount
_NEGLIGIBLE_GAIN = 1e-40  # relative to h: without this floor, a gain of 0 would be refined until it underflows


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
    if stopping.method == "gauss_seidel":
        raise UnsupportedError("Gauss-Seidel sweeps need not converge under Average(). Use method='value_iteration'.")
    pair_state, free = bellman.dynamics.pair_state, None
    if groups is not None and bellman.compiled and bellman.has_choices:
        only_costs = groups.greatest(bellman.greatest(reward)) == 0
        free = zero_cost_pairs(bellman, (reward == 0) & only_costs[groups.labels[pair_state]])
    if groups is None or free is None:
        return _GainIteration(bellman, groups, reward, enough).run(stopping, bias, choice)

    # A group with such pairs has a gain of 0, which its other states share if they are led to those pairs.
    zero_gain = np.bincount(groups.labels[pair_state[free]], minlength=groups.count) > 0
    enough = enough + zero_gain * max(stopping.tolerance, DEFAULT) * groups.greatest(bellman.greatest(-reward))
    choice, gain, bias = _GainIteration(bellman, groups, reward, enough).run(stopping, bias, choice)
    choice = choice.copy()
    choice[pair_state[free]] = free
    targets = bellman.graph.states_of(bellman.graph.pair_mask(free))
    stranded = zero_gain[groups.labels] & ~bellman.graph.reaching(targets, bellman.graph.pair_mask(choice))
    if stranded.any():
        choice = np.where(stranded, heading_for(bellman, targets, choice), choice)
    return choice, np.where(zero_gain, 0.0, gain), bias


def vanishing_gain(bellman: BellmanOperator, reward: Floats) -> float:
    """A gain below the rounding of the rewards, whose own digits are not sought on a large model with choices.

    Relative values cannot tell two regions apart by so little, and trying takes far longer than the rest of the solve.
    """
    return EPSILON * float(np.abs(reward).max()) if bellman.has_choices and not is_modest(bellman.dynamics) else 0.0


class _GainIteration:
    """One run of `relative_values`."""

    def __init__(self, bellman: BellmanOperator, groups: Groups | None, reward: Floats, enough: Floats | float):
        self.bellman, self.groups, self.reward, self.enough = bellman, groups, reward, enough

    def run(self, stopping: StoppingRule, bias: Floats | None, choice: Ints | None) -> tuple[Ints, Floats, Floats]:
        """Narrows Odoni's bounds, for as long as rounding lets them shrink."""
        bellman, groups, n = self.bellman, self.groups, self.bellman.n_states
        sweeping = stopping.method in SWEEPING
        if bias is None and stopping.method == "auto" and stopping.tolerance and groups is not None:
            bias = self._swept(groups, stopping.tolerance)
        bias = np.zeros(n) if bias is None else bias.copy()
        improve, stagnation = bellman.improver(self.reward), StagnationTest(stopping.method, n)
        # Iterative solvers need a good start for a discount near 1, so a large model approaches it in steps.
        gap = FIRST_DISCOUNT_GAP * _GAP_STEP ** (0 if not bellman.compiled else 2 if choice is None else 1)
        waits = bellman.dynamics.waits if bellman.compiled else None
        pace = 1.0 if waits is None else 1 / float(np.median(waits))  # what counts is the discount for each move
        gap, usual_gap = (max(pace * own, LAST_DISCOUNT_GAP) for own in (gap, _USUAL_GAP))
        discounted: BellmanOperator | None = None
        vanishing = vanishing_gain(bellman, self.reward) if stopping.tolerance else 0.0
        most = self.reward.max()
        last_size = least_size = np.inf
        best = None
        while True:
            previous, (choice, residual, noise) = choice, improve(bias, choice)
            changes = n if previous is None else int(np.count_nonzero(choice != previous))
            low, high = self._bounds(residual, noise)
            gain, width = (high + low) / 2, high - low
            finished = (width <= self.enough) & (np.asarray(self.enough) > 0)  # these groups are left as they are
            size, floor = float((width * ~finished).max()), float(noise.max())
            if stopping.final:
                monitor.report(max(size, 0.0))
            else:
                monitor.check()
            least_goal = max(stopping.residual, _NEGLIGIBLE_GAIN * np.abs(bias).max())
            goal = np.maximum(stopping.tolerance * np.abs(gain), least_goal) / 2
            if ((width <= np.maximum(goal, self.enough)) | (np.maximum(high.clip(max=most), -low) < vanishing)).all():
                return choice, gain, bias

            # With a discount this near 1 a solve may lose every digit, and further rounds would only diverge.
            if size < least_size and not sweeping:
                least_size, best = size, (choice.copy(), gain, bias.copy())
            elif best is not None and gap < usual_gap and not size <= NEAR_NOISE**2 * least_size:
                return best

            slow = not sweeping and size > _SLOW * last_size and gap > LAST_DISCOUNT_GAP
            moving = slow or (size > NEAR_NOISE * floor and (changes > 0 or sweeping))
            if stagnation.has_stalled(size, max(goal.max(), floor), moving):
                return choice, gain, bias

            last_size = size
            excess = residual - self._by_state(gain)
            if stopping.method == "value_iteration":
                bias += DAMPING * excess
            elif sweeping:
                bias += partial_sum(bellman.policy_system(choice), excess, stopping.sweeps, DAMPING)
            else:
                if discounted is None or slow or gap > usual_gap:
                    gap = gap if discounted is None else max(gap / _GAP_STEP, LAST_DISCOUNT_GAP)
                    discounted = bellman.with_discount(1 - gap)
                if bellman.has_choices:
                    excess = (
                        bellman.advantages(self.reward, bias)[0] - self._by_state(gain)[bellman.dynamics.pair_state]
                    )
                if finished.any():
                    excess[self._by_state(finished)[bellman.dynamics.pair_state]] = 0
                shrink = _SHRINK if changes and bellman.has_choices else _SHRINK**2
                inner = StoppingRule(stopping.method, residual=size * shrink)
                choice, correction = iterate(discounted, excess, inner, choice=None if previous is None else choice)
                bias += _centred(groups, correction)
            bias = _centred(groups, bias)

    def _swept(self, groups: Groups, tolerance: float) -> Floats | None:
        """Relative values from `swept_bias`, if it meets the tolerance with room for rounding."""

        def open_width(residual: Floats) -> float:
            low, high = groups.least(residual), groups.greatest(residual)
            narrow = high - low <= np.maximum(tolerance * np.abs(high + low) / 8, self.enough)
            return float(((high - low) * ~narrow).max())

        bias = swept_bias(self.bellman, self.reward, open_width)
        return None if bias is None else _centred(groups, bias)

    def _bounds(self, residual: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Odoni's bounds for each group, as far as rounding shows them. Without groups they lie around 0."""
        if self.groups is None:
            high = (np.abs(residual) - noise).max(keepdims=True)
            return -high, high
        return self.groups.least(residual + noise), self.groups.greatest(residual - noise)

    def _by_state(self, per_group: NDArray[Any]) -> NDArray[Any]:
        return per_group.repeat(self.bellman.n_states) if self.groups is None else per_group[self.groups.labels]


def _centred(groups: Groups | None, values: Floats) -> Floats:
    """The values with each group's best at 0. The states that matter are near the best, so they keep their digits."""
    return values if groups is None else values - groups.greatest(values)[groups.labels]
