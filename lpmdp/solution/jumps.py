"""Finds the perturbations of a model that change its graph so that the optimum jumps, however small the step.

The envelope theorem needs the policy's closed classes, and whatever it must avoid, to stay as they are. Without a
discount it also needs that no policy can wait for a new transition to happen.
"""

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average, Total
from lpmdp.errors import UnsupportedError
from lpmdp.graph.analysis import Graph
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.periods import in_period
from lpmdp.quantities import Quantity
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution.perturbation import REMEDY, Perturbation
from lpmdp.solution.residuals import FixedPolicy, ValueFunction


def require_no_jump(delta: Perturbation, policy: FixedPolicy, function: ValueFunction, change: Floats) -> None:
    """Raises an `UnsupportedError` unless the rule may go on as it is, once it also makes the other model's moves."""
    before, criterion = delta.before, delta.before.criterion
    seen = _reached_on_the_way(delta, policy)
    used = policy.played & before.of_states(seen)
    delta.refuse_states(seen & ~delta.finite, "leads to", "from which no policy has a finite optimum within the limits")
    _require_same_memory(delta, used)
    if isinstance(criterion, Total | Average):
        lasting, joined = _lasting(delta, policy, seen[0])
        if isinstance(criterion, Average):
            used = used & before.of_states(lasting)
            _require_optimal_bias(delta, joined, function)
        else:
            units = np.eye(len(delta.weights))
            pays = np.any([own.rewards(unit) != 0 for own in (before, delta.after) for unit in units], axis=0)
            pays |= change != 0
            delta.refuse_pairs(used & pays & before.of_states(lasting), "changes what is paid for ever in")
            if criterion.until is not None:
                delta.refuse_pairs(used & delta.after.product.ending_elsewhere, "may end short of the goal after")
        _require_no_waiting(delta, policy, function, change)
    for row in delta.banning:
        touched = used & (delta.of_residuals(delta.unit(row), policy.evaluate(before.rewards(delta.unit(row)))) != 0)
        delta.refuse_pairs(touched, f"changes the use of the limit {before.rows[row].name!r}, which leaves no room, in")


def _lasting(delta: Perturbation, policy: FixedPolicy, seen: Mask) -> tuple[Mask, Mask]:
    """The recurrent states on the way, and those of them that were transient. No class may leak or join another."""
    classes, joint = policy.classes, Graph(_both_chains(delta, policy)).end_components()[0]
    old, new = seen & (classes >= 0), seen & (joint >= 0)
    links = np.unique(np.column_stack([joint[old], classes[old]]), axis=0)[:, 0]
    broken = old & ((joint < 0) | np.isin(joint, links[1:][np.diff(links) == 0]))
    delta.refuse_states(broken, "opens the closed class of", "where the policy would stay for ever")
    return new, new & ~old


def _require_no_waiting(delta: Perturbation, policy: FixedPolicy, function: ValueFunction, change: Floats) -> None:
    """A policy can repeat a loop that costs it nothing until a transition happens, however rare that is."""
    before, graph, ours, theirs = delta.before, delta.before.product.graph, *delta.dynamics
    reachable = graph.reachable(policy.sources)
    if not reachable.all():
        reachable = Graph(_halfway(ours, theirs)).reachable(policy.sources)
    within, lost = before.of_states(reachable)[None], ~before.of_states(delta.finite)
    if (within & lost).any():
        delta.refuse_pairs(within & lost & _leaves(theirs, ours), "may open a way out of a trap, by")
    if isinstance(before.criterion, Average):
        loops = graph.end_components((within & delta.keeps_gain)[0])[1]
        better = delta.of_gains(delta.values) > delta.gain_error
        delta.refuse_pairs(loops & better, "opens a way to a higher gain, which a policy can try for ever, from")
    else:
        loops = graph.end_components((within & delta.tied(function))[0])[1]
        if loops.any():
            gains = (change > 0) | ((change == 0) & _leaves(theirs, ours))
            delta.refuse_pairs(loops & gains, "changes a loop that a policy can repeat for nothing, at")


def _leaves(theirs: Dynamics, ours: Dynamics) -> Mask:
    """The pairs that have a new successor."""
    return np.asarray(((theirs.matrix > 0) > (ours.matrix > 0)).sum(axis=1) > 0)


def _require_optimal_bias(delta: Perturbation, joined: Mask, function: ValueFunction) -> None:
    """A gain does not depend on what is done in states that are left for good, unless the other model leads back."""
    if joined.any():
        later = delta.before.of_states(delta.before.product.graph.reachable(joined, delta.keeps_gain[0]))
        advantage, error = delta.advantages(function)
        wasteful = delta.keeps_gain & later & (advantage > error)
        delta.refuse_pairs(wasteful, "leads back to states that the policy leaves for good, where it passes over")


def _require_same_memory(delta: Perturbation, used: Mask) -> None:
    """An event has no bit of memory if it cannot happen twice, which the other model must not change."""
    before, after, product = delta.before, delta.after, delta.before.product
    for event in {event for row in before.rows for event in row.quantity.events} - set(product.events):
        later = product.tiled(ProductMDP(product.mdp, (), product.ends).following(event))
        happens = np.atleast_2d(after.product.event_rewards(Quantity({event: 1.0})))[: before.periods] > 0
        strays = after.onward(np.tile(1.0 * ~later, (before.periods, 1))) > 0
        if (used & before.of_states(later) & (happens | strays)).any():
            raise UnsupportedError(
                f"In the other model {event} can happen again once it is decided, and in this one it cannot, so the "
                f"solution lacks the values that the derivative needs. {REMEDY}"
            )


def _halfway(one: Dynamics, other: Dynamics) -> Dynamics:
    ends = [own.termination for own in (one, other) if own.termination is not None]
    return Dynamics((one.matrix + other.matrix) / 2, one.offsets, np.sum(ends, axis=0) / 2 if ends else None)


def _both_chains(delta: Perturbation, policy: FixedPolicy) -> Dynamics:
    return _halfway(*map(policy.rule.chain, delta.dynamics))


def _reached_on_the_way(delta: Perturbation, policy: FixedPolicy) -> Mask:
    if delta.before.criterion.periods is None:
        return Graph(_both_chains(delta, policy)).reachable(policy.sources)[None]
    seen = np.zeros_like(policy.reached)
    seen[0] = policy.sources
    for period in range(len(seen) - 1):
        pairs = np.flatnonzero(policy.played[period] & delta.before.of_states(seen[period]))
        for dynamics in delta.dynamics:
            seen[period + 1, in_period(dynamics, period).rows(pairs).indices] = True
    return seen
