"""The best long-run average in each of several end components at once.

For any ``h``, a component's optimal gain lies between the least and the largest of its states' ``max(r + P h - h)``,
and the greedy policy earns at least the least (Odoni). The loop narrows that range. Each round solves, for what
``h`` still lacks, a problem with a discount just below 1. That needs no care for periods or for several closed classes.
The discount is raised whenever the range shrinks slowly.
"""

from functools import cached_property

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_small
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.iteration import iterate
from lpmdp.dp.stopping import SWEEPING, StagnationTest, StoppingRule, partial_sum
from lpmdp.dp.visits import FIRST_FADE, LAST_FADE
from lpmdp.errors import UnsupportedError
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import DEFAULT

_USUAL_FADE = 2.0**-28  # beyond this the systems grow harder, and few chains mix slowly enough to need it
_NOTHING = 1e-40  # of the relative values: a gain of 0 would otherwise be chased until it underflows
_SHRINK = 0.01  # how far one round tries to narrow the range
_DAMPING = 0.75  # a sweep that stays put some of the time cannot be periodic


class Groups:
    """A partition of the states, given each one's group."""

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
        return _narrowed(bellman, groups, reward, stopping, bias, choice, enough)
    # Where a group has only costs and can avoid them all, its gain is 0, which no relative tolerance would reach.
    graph, pair_state = bellman.graph, bellman.dynamics.pair_state
    idle = (reward == 0) & (groups.greatest(bellman.greatest(reward)) == 0)[groups.labels[pair_state]]
    if not idle.any() or not len(free := graph.staying(idle)):
        return _narrowed(bellman, groups, reward, stopping, bias, choice, enough)
    settled = np.bincount(groups.labels[pair_state[free]], minlength=groups.count) > 0
    enough = enough + settled * max(stopping.tolerance, DEFAULT) * groups.greatest(bellman.greatest(-reward))
    choice, gain, bias = _narrowed(bellman, groups, reward, stopping, bias, choice, enough)
    choice = choice.copy()
    choice[pair_state[free]] = free
    lost = settled[groups.labels] & ~graph.reaching(graph.owning(graph.pair_mask(free)), graph.pair_mask(choice))
    if lost.any():
        choice = np.where(lost & ((toward := graph.approach(graph.pair_mask(free))) >= 0), toward, choice)
    return choice, np.where(settled, 0.0, gain), bias


def _narrowed(
    bellman: BellmanOperator,
    groups: Groups | None,
    reward: Floats,
    stopping: StoppingRule,
    bias: Floats | None,
    choice: Ints | None,
    enough: Floats | float,
    fades: float = LAST_FADE,
) -> tuple[Ints, Floats, Floats]:
    """The loop. It gives up rather than raise the discount nearer to 1 than ``fades``, if that is given."""
    n, method = bellman.dynamics.n_states, stopping.method
    if method == "gauss_seidel":
        raise UnsupportedError("Gauss-Seidel sweeps need not converge under Average(). Use method='value_iteration'.")
    bias = np.zeros(n) if bias is None else bias.copy()
    improve, stalled = bellman.improver(reward), StagnationTest(method, n)
    fade, last = FIRST_FADE if is_small(bellman.dynamics) else 2.0**-10 if choice is None else 2.0**-16, np.inf
    faded: BellmanOperator | None = None
    rerouted = is_small(bellman.dynamics)  # a small model's exact solves need no help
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
        idle = (high - low <= enough) & (np.asarray(enough) > 0)  # these groups are left as they are
        size, floor = float(((high - low) * ~idle).max()), float(noise.max())
        if stopping.final:
            monitor.report(max(size, 0.0))
        else:
            monitor.check()
        goal = np.maximum(stopping.tolerance * np.abs(gain), max(stopping.residual, _NOTHING * np.abs(bias).max())) / 2
        if (high - low <= np.maximum(goal, enough)).all():
            return choice, gain, bias
        if high.max() <= stopping.ceiling:
            return choice, high, bias
        slowing = size > last / 8 and fade > LAST_FADE and method not in SWEEPING
        busy = slowing or (size > 1e3 * floor and (changes > 0 or method in SWEEPING))
        if stalled(size, max(goal.max(), floor), busy) or (slowing and fade <= fades):
            return choice, gain, bias
        if slowing and groups is not None and bellman.has_choices and fade < FIRST_FADE and not rerouted:
            # Some states are held in a slightly worse regime. Discounting would lead them out only step by step.
            rerouted, good = True, residual >= (high - (high - low) / 4)[groups.labels]
            choice = bellman.graph.approach(bellman.graph.pair_mask(choice[good]))
            choice = np.where(choice >= 0, choice, new)
            following = StoppingRule(residual=size / 4)
            chain, last = bellman.under(DecisionRule(choice)), np.inf
            bias = _narrowed(chain, groups, reward[choice], following, bias, None, enough, _USUAL_FADE)[2]
            continue
        last, level = size, np.zeros(n) if groups is None else gain[groups.labels]
        if method in SWEEPING:
            sweeps = 0 if method == "value_iteration" else stopping.sweeps
            bias += (
                partial_sum(bellman.chain(choice), residual - level, sweeps, _DAMPING)
                if sweeps
                else _DAMPING * (residual - level)
            )
        else:
            if faded is None or slowing or fade > _USUAL_FADE:
                fade = fade if faded is None else max(fade / 64, LAST_FADE)
                faded = type(bellman)(bellman.dynamics, 1 - fade, bellman.solver_state)
            excess = residual - level
            if bellman.has_choices:
                excess = bellman.advantages(reward, bias)[0] - level[bellman.dynamics.pair_state]
            if groups is not None and idle.any():
                excess[idle[groups.labels[bellman.dynamics.pair_state]]] = 0
            inner = StoppingRule(
                method, residual=size * (_SHRINK if changes > n / 1000 and bellman.has_choices else _SHRINK**2)
            )
            choice, more = iterate(faded, excess, inner, choice=choice)
            bias += _centred(groups, more)
        bias = _centred(groups, bias)


def enclose_gains(
    bellman: BellmanOperator,
    groups: Groups,
    reward: Floats,
    choice: Ints,
    bias: Floats,
    goal: Floats | float,
    error_bound: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """Proven bounds in each group: below the policy's gain, and above the optimal one."""
    excess, shortfall = bellman.residuals(reward, bias, choice)
    low, high = groups.least(shortfall - error_bound), groups.greatest(excess + error_bound)
    if (done := high - low <= goal).all():
        return low, high
    enough = np.where(done, np.inf, 0.0)
    # Rounding of large relative values hides the gain. A second set, solved for what the first leaves, shows it.
    advantage, error = bellman.advantages(reward, bias)
    gain, own = advantage + error + error_bound, (advantage - error - error_bound)[choice]
    best, _, more = relative_values(bellman, groups, gain, StoppingRule(), None, choice, enough)
    high = np.minimum(high, groups.greatest(bellman.residuals(gain, more, best)[0]))
    chain = bellman.under(DecisionRule(choice))
    only, _, more = relative_values(chain, groups, own, StoppingRule(), None, None, enough)
    return np.maximum(low, groups.least(chain.residuals(own, more, only)[1])), high


def _centred(groups: Groups | None, values: Floats) -> Floats:
    """The values with each group's best at 0. The states that matter are near the best, so they keep their digits."""
    return values if groups is None else values - groups.greatest(values)[groups.labels]
