"""A posteriori error bounds on values, from Bellman residuals, for a model that is discounted or terminates.

Let ``a`` be the advantages of values ``v``. Every policy that ends earns ``v`` plus what it collects of ``a``. So if
some ``w`` has ``a + discount * P w <= w`` for every pair, ``v + w`` is feasible for the primal LP and bounds the
optimum. This module finds such a ``w``, which `lpmdp.verify` then checks again with its own arithmetic.
"""

from contextlib import suppress
from copy import copy
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backups.maximum import exact_zeros
from lpmdp.bellman.compiled import bellman_for
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.bellman.topological import TopologicalIteration
from lpmdp.dp.accelerations import topological_accuracy
from lpmdp.dp.iteration import iterate
from lpmdp.dp.poisson import PoissonEquation
from lpmdp.dp.proper import UnboundedRay, keep_proper
from lpmdp.dp.relative_values import Groups, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.graph.analysis import Graph
from lpmdp.graph.quotient import Quotient
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EPSILON, NOISE

_ROUNDS = 6
_GAIN_ROOM = 32 * EPSILON
_MARGIN_OVER_RESIDUAL = 8  # a bound whose margin stands clear of the residuals needs a third fewer sweeps
_BOTH_SUMS = 4  # times an advantage's rounding: it is rounded again beside corrections that may cancel it
_PLATEAU_WIDTHS = (4e-15, 1e-13, 1e-11)  # relative differences within which values are merged as equal, tried in turn
_FAR_LARGER = 1e4  # about the range of those widths, so that a scale this much larger merges further values


class Bound(NamedTuple):
    """``values + correction`` is feasible for the primal LP, and lies at most ``error`` above the values proposed."""

    values: Floats
    correction: Floats
    error: Floats

    def at(self, states: Ints) -> "Bound":
        return Bound(self.values[states], self.correction[states], self.error[states])


def with_room(bellman: BellmanOperator) -> BellmanOperator:
    """The operator with a wider allowance for rounding, so that what it proves also passes the checker's own sums."""
    wider = copy(bellman)
    wider.rounding = 1.25 * (bellman.rounding + 6 * EPSILON)
    return wider


def enclose(
    bellman: BellmanOperator,
    reward: Floats,
    choice: Ints,
    values: Floats,
    goal: float,
    loops: bool = False,
    error_bound: Floats | float = 0.0,
    both_sides: bool = True,
    scale: float = 0.0,
) -> tuple[Bound, Bound]:
    """A bound on the optimal values, and one on the policy's values for the negated reward.

    Cheap bounds come first, and the first within ``goal`` is returned. The last resort bounds each state on
    its own scale. The policy must be proper; ``loops`` says that some others are not. ``error_bound`` is the
    uncertainty of the rewards. If ``goal`` is meant for the start, whose values have the size ``scale``, a far larger
    value may err in proportion, and a far smaller one need not be told from its neighbours.
    """
    n, comm = len(values), bellman.comm

    def symmetric(correction: Floats) -> tuple[Bound, Bound]:
        return _symmetric(values, correction, correction.clip(0))

    if bellman.discount < 1:
        excess, shortfall = with_room(bellman).residuals(reward, values, choice)
        size = max(comm.max(excess), -comm.min(shortfall), 0.0)
        size += comm.max_scalar(error_bound if isinstance(error_bound, float) else error_bound.max())
        if (bound := size / (1 - bellman.discount) * (1 + 8 * bellman.rounding)) <= goal:
            return symmetric(np.full(n, bound))
    advantage, error = with_room(bellman).advantages(reward, values)
    error += error_bound
    gain, loss = advantage + error, error[choice] - advantage[choice]

    either = gain.copy()
    either[choice] = played = np.maximum(gain[choice], loss)
    if comm.max(either) <= 0:
        return symmetric(np.zeros(n))
    if (both := _cheap_bound(bellman, either, choice, values, played, np.abs(reward[choice]), goal, loops)) is not None:
        return symmetric(both)
    above = _upper_bound(bellman, reward + error_bound, gain, choice, values, goal, loops, scale)
    if not both_sides:
        return above, symmetric(np.full(n, np.inf))[1]
    chain = bellman.for_rule(DecisionRule(choice)) if bellman.has_choices else bellman
    return above, _upper_bound(chain, (error_bound - reward)[choice], loss, np.arange(n), -values, goal, False, scale)


def enclose_topologically(
    bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, tolerance: float
) -> tuple[Bound, Bound] | None:
    """The bounds of `enclose` by one topological pass, if there is such an order and the pass converges.

    Each state's margin is relative to its own value, so values of any size get the same number of digits. If a value
    should be exactly 0 and is not, there is no result.
    """
    if (order := bellman.solver_state.orderings.topological) is None:
        return None
    wider = with_room(bellman)
    gain, error = wider.advantages(reward, values)
    gain.put(choice, np.abs(gain.take(choice)))
    error *= _BOTH_SUMS
    gain += error
    margins = np.abs(values)
    margins *= _MARGIN_OVER_RESIDUAL * topological_accuracy(bellman, StoppingRule(tolerance=tolerance)).relative
    iteration = TopologicalIteration(bellman.dynamics, bellman.discount, order)
    correction = iteration.upper_bound(gain, margins, wider.rounding)
    if correction is None or exact_zeros(bellman, reward, choice, values, correction) is not None:
        return None
    return _symmetric(values, correction, correction)


def _symmetric(values: Floats, correction: Floats, error: Floats) -> tuple[Bound, Bound]:
    return Bound(values, correction, error), Bound(-values, correction, error)


def _upper_bound(
    bellman: BellmanOperator,
    reward: Floats,
    gain: Floats,
    choice: Ints,
    values: Floats,
    goal: float,
    loops: bool,
    scale: float,
) -> Bound:
    """The best bound found on the optimum, for values whose advantages are at most ``gain``."""
    nothing = np.full(len(values), np.inf)
    found = [Bound(values, nothing, nothing)]
    has_free_steps = bellman.discount == 1 and not reward.all()

    def plateaus_suffice(scale: float, goal: float) -> bool:
        sizes = np.abs(values) + scale
        allowed = goal / (2 * scale) * sizes if scale else goal
        for tie in _PLATEAU_WIDTHS:
            if (merged := _quotient_bound(bellman, reward, values, tie * sizes, goal)) is None:
                break
            found.append(merged)
            if (merged.error <= allowed).all():
                return True
        return False

    if has_free_steps and plateaus_suffice(scale, goal):
        return found[-1]
    try:
        correction = _solved_bound(bellman, gain, choice, values, goal, loops)
        found.append(Bound(values, correction, correction.clip(0)))
    except UnboundedRay as loop:
        # A loop with no positive reward is unbounded only through the margins that were added for rounding.
        if not np.isfinite(found[-1].error).all() and reward[loop.pairs].max() > 0:
            raise
    if has_free_steps and scale and not any(np.isfinite(bound.error).all() for bound in found):
        # Values near the start's may be too small to bound on their own scale. On that of the largest they are level.
        largest = float(np.abs(values).max())
        if largest > _FAR_LARGER * scale:
            plateaus_suffice(largest, goal / scale * largest)
    return min(found[::-1], key=lambda bound: bellman.comm.max(bound.error))


def _quotient_bound(
    bellman: BellmanOperator, reward: Floats, values: Floats, ties: Floats, goal: float
) -> Bound | None:
    """A bound from the quotient model that merges states of nearly equal value, or ``None`` if that gives none.

    On such a plateau a policy can stay for so long that no per-step margin for rounding is small enough. Letting it
    move freely within the plateau removes those steps, and can only raise the optimum.
    """
    order = np.argsort(values)
    classes: Ints = np.empty(len(values), np.intp)
    classes[order] = np.cumsum(np.diff(values[order], prepend=values[order[0]]) > ties[order])
    if classes.max() == len(values) - 1:
        return None
    first = Quotient(bellman.graph, classes, np.zeros(len(reward), bool))
    graph = Graph(first.dynamics)
    reward = reward[first.pairs]
    classes, inside = graph.end_components(reward == 0)
    if not inside.any():
        return None
    second = Quotient(graph, classes, inside)
    reward = reward[second.pairs]
    image = second.image[first.image]
    merged = bellman_for(second.dynamics, 1.0)
    merged.rounding += bellman.rounding
    top = np.full(merged.dynamics.n_states, -np.inf)
    np.maximum.at(top, image, values)
    choice = merged.graph.attractor_policy(merged.graph.terminating)
    loops = bool(merged.graph.end_components()[1].any())
    try:
        choice = keep_proper(merged, reward, merged.improver(reward)(top, choice).choice, choice, top)
        gain = np.add(*with_room(merged).advantages(reward, top))
        correction = _solved_bound(merged, gain, choice, top, goal, loops)[image]
    except UnboundedRay:
        return None
    return Bound(top[image], correction, (correction.clip(0) + (top[image] - values)) * (1 + NOISE))


def _cheap_bound(
    bellman: BellmanOperator,
    gain: Floats,
    choice: Ints,
    values: Floats,
    played: Floats,
    earned: Floats,
    goal: float,
    loops: bool,
) -> Floats | None:
    """A ``w`` within the goal that a few passes can find, or ``None``.

    ``played`` bounds the magnitude of the policy's own advantages, and ``earned`` is the magnitude of its rewards.
    """
    inexact, comm = played > 0, bellman.comm
    if comm.all(earned[inexact]):
        # Where every step earns something, and all of one sign, a multiple of the values will do.
        with np.errstate(over="ignore", invalid="ignore"):  # such a bound is not within the goal
            ratio = comm.max_scalar((bellman.greatest(gain)[inexact] / earned[inexact]).max(initial=0.0))
            bound: Floats = 2 * ratio * np.abs(values)
        if comm.max(bound) <= goal and _proves(bellman, gain, bound, choice):
            return bound
    margin = comm.max(gain)
    if bellman.discount == 1 and 4 * margin < goal:
        with suppress(UnboundedRay):
            stopping = StoppingRule(residual=margin / 2, give_up_above=10 * goal)
            bound = iterate(bellman, gain + margin, stopping, choice=choice, loops=loops)[1]
            if comm.max(bound) <= goal and _proves(bellman, gain, bound, choice):
                return bound
    return None


def _solved_bound(
    bellman: BellmanOperator, gain: Floats, choice: Ints, values: Floats, goal: float, loops: bool
) -> Floats:
    """Finds ``w`` as the optimal values for the rewards ``gain`` plus a margin, raised until the check passes."""
    slack = goal * (1 - bellman.discount) / 4  # a residual that adds little to the bound wherever it is
    give_up_above = max(np.abs(values).max() / 100, 1e10 * np.abs(gain[choice]).max()) or np.inf
    stopping = StoppingRule(residual=slack / 2, give_up_above=give_up_above if bellman.discount == 1 else np.inf)
    margin, bound = np.full(len(choice), slack), None
    for _ in range(_ROUNDS):
        choice, bound = iterate(
            bellman, gain + margin[bellman.dynamics.pair_state], stopping, None, bound, choice, loops
        )
        excess = with_room(bellman).residuals(gain, bound, choice)[0]
        if bellman.comm.all(excess <= 0):
            return bound
        if bellman.comm.max(bound) > stopping.give_up_above:
            break
        margin = 2 * margin + 4 * (np.maximum(excess, 0) + bellman.improver(gain)(bound, choice).noise)
    if bellman.discount < 1:
        assert bound is not None
        return bound + bellman.comm.max(excess) / (1 - bellman.discount) * (1 + NOISE)
    return np.full(len(choice), np.inf)


def _proves(bellman: BellmanOperator, gain: Floats, bound: Floats, choice: Ints) -> bool:
    """Whether ``gain + discount * P bound <= bound`` holds for every pair, whatever the rounding."""
    return bellman.comm.all(with_room(bellman).residuals(gain, bound, choice)[0] <= 0)


class GainBound(NamedTuple):
    """An upper bound on each group's gain, and the relative values that show it: one row, or several to be added."""

    gain: Floats
    bias: Floats

    @property
    def padded(self) -> Floats:
        """The bound with room for the checker's comparison of it with each pair's ``r + P h - h``."""
        return self.gain + _GAIN_ROOM * np.abs(self.gain)

    def least(self, other: "GainBound", groups: Groups) -> "GainBound":
        """The better of two bounds in each group."""
        better = ~(self.gain <= other.gain)
        if not better.any():
            return self
        rows = max(len(self.bias), len(other.bias))
        mine, theirs = (np.pad(bound.bias, [(0, rows - len(bound.bias)), (0, 0)]) for bound in (self, other))
        return GainBound(np.where(better, other.gain, self.gain), np.where(better[groups.labels], theirs, mine))


def plain_gain_bound(bellman: BellmanOperator, groups: Groups, best_reward: Floats) -> GainBound:
    """The bound for a bias of 0: no gain exceeds the best reward."""
    best = groups.greatest(best_reward)
    return GainBound(best + with_room(bellman).rounding * np.abs(best), np.zeros((1, len(best_reward))))


def enclose_gains(
    bellman: BellmanOperator,
    groups: Groups,
    reward: Floats,
    choice: Ints,
    bias: Floats,
    goal: Floats | float,
    error_bound: Floats | float = 0.0,
    poisson: PoissonEquation | None = None,
) -> tuple[GainBound, GainBound]:
    """Odoni's bounds in each group: on the optimal gain, and on the policy's gain for the negated reward.

    A Markov chain may come with its ``poisson`` equation, whose factors are then used again.
    """
    excess, shortfall = with_room(bellman).residuals(reward, bias, choice)
    high = GainBound(groups.greatest(excess + error_bound), bias[None])
    low = GainBound(groups.greatest(error_bound - shortfall), -bias[None])
    if (done := high.gain + low.gain <= goal).all():
        return high, low
    enough = np.where(done, np.inf, goal / 8)

    def refined(operator: BellmanOperator, gain: Floats, first: Ints | None, bound: GainBound) -> GainBound:
        """The rounding of large relative values hides the gain. A second set, for their advantages, recovers it."""
        guess = None if poisson is None else poisson.bias(gain)
        best, _, correction = relative_values(operator, groups, gain, StoppingRule(), guess, first, enough)
        excess = with_room(operator).residuals(gain, correction, best)[0]
        return bound.least(GainBound(groups.greatest(excess), np.vstack([bound.bias, correction])), groups)

    advantage, error = with_room(bellman).advantages(reward, bias)
    chain = bellman.for_rule(DecisionRule(choice))
    return (
        refined(bellman, advantage + error + error_bound, choice, high),
        refined(chain, (error + error_bound - advantage)[choice], None, low),
    )
